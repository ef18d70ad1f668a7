"""Compares a whole `highwater report` with Python merely loading the file, in CPU time and peak memory.

A file that Python has no reader for is measured alone. Name only pickles that you trust: Python runs what is in them.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

BINARY = Path(__file__).resolve().parents[1] / "target/release/highwater"
READERS = {".json": "json", ".pickle": "pickle"}
ROUNDS = 3


def usage(command: list[str]) -> tuple[float, int]:
    """The least CPU seconds of several runs, and that run's peak bytes."""
    results = []
    for _ in range(ROUNDS):
        _, status, used = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        if status:
            sys.exit(f"{command} failed")
        results.append((used.ru_utime + used.ru_stime, used.ru_maxrss * 1024))
    return min(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--alone", action="store_true", help="leave Python out")
    arguments = parser.parse_args()
    for path in arguments.files:
        (seconds, peak), size = usage([str(BINARY), "report", "--json", str(path)]), path.stat().st_size
        print(f"{path.name}, {size / 1e6:.0f} MB: {seconds:.2f} s, {peak / 1e6:.0f} MB, {peak / size:.2f} of the file")
        if (module := READERS.get(path.suffix)) and not arguments.alone:
            load = f"import sys, {module}; {module}.load(open(sys.argv[1], 'rb'))"
            their_seconds, their_peak = usage([sys.executable, "-c", load, str(path)])
            print(f"  1/{their_seconds / seconds:.1f} of {module}.load's time, 1/{their_peak / peak:.1f} of its memory")


if __name__ == "__main__":
    main()
