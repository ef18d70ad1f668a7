"""Times `import highwater`, and compares `highwater.open(FILE).report()` with `highwater report --json FILE`.

Run it with the Python in which the wheel is installed. It exits with 1 if either is slower than its target.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

from highwater import _command

ROUNDS = 7
MAX_IMPORT_SECONDS = 0.050
MAX_TIME_RATIO = 1.10


def python_seconds(setup: str, statement: str) -> float:
    """Each run has a new process, as the command has, so that no memory is at hand from an earlier run."""
    program = f"import time; {setup}; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    return float(subprocess.check_output([sys.executable, "-c", program]))


def command_seconds(path: Path) -> float:
    command = [_command.path(), "report", "--json", str(path)]
    start = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def time_ratio(path: Path) -> float:
    """The two take turns, so that a busy machine slows both. The fastest run of each counts."""
    command_times = []
    package_times = []
    for _ in range(ROUNDS):
        command_times.append(command_seconds(path))
        package_times.append(python_seconds("import highwater", f"highwater.open({str(path)!r}).report()"))
    ratio = min(package_times) / min(command_times)
    print(f"{path.name}: command {min(command_times):.3f} s, package {min(package_times):.3f} s, ratio {ratio:.2f}")
    return ratio


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    files = parser.parse_args().files

    import_seconds = min(python_seconds("pass", "import highwater") for _ in range(ROUNDS))
    print(f"import highwater: {import_seconds * 1000:.1f} ms")
    worst_ratio = max(time_ratio(path) for path in files)
    return int(import_seconds > MAX_IMPORT_SECONDS or worst_ratio > MAX_TIME_RATIO)


if __name__ == "__main__":
    sys.exit(main())
