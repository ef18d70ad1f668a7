"""Compares a whole `highwater report` with Python merely loading the file, in CPU time and peak memory.

A file that Python has no reader for is measured alone. An XPlane needs a Python that has TensorFlow.
Name only pickles that you trust: Python runs what is in them.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

BINARY = Path(__file__).resolve().parents[1] / "target/release/highwater"
# The Python module that loads a file, by the file's extension.
PYTHON_READERS = {".json": "json", ".pickle": "pickle"}
XPLANE_SUFFIX = ".xplane.pb"
# Importing TensorFlow takes longer than parsing, so this program times the parsing itself.
PARSE_XPLANE = """
import sys, time
from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace
data = open(sys.argv[1], "rb").read()
start = time.process_time()
space = XSpace.FromString(data)
print(time.process_time() - start)
"""
ROUNDS = 3
KIB = 1024
MB = 1e6


class ResourceUsage(NamedTuple):
    cpu_seconds: float
    peak_bytes: int


def measure_once(command: list[str]) -> ResourceUsage:
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{command} failed")
    return ResourceUsage(cpu_seconds=usage.ru_utime + usage.ru_stime, peak_bytes=usage.ru_maxrss * KIB)


def measure_fastest(command: list[str]) -> ResourceUsage:
    """Runs the command several times, and returns the usage of the run that took the least CPU time."""
    return min(measure_once(command) for _ in range(ROUNDS))


def measure_python_load(module: str, path: Path) -> ResourceUsage:
    program = f"import sys, {module}; {module}.load(open(sys.argv[1], 'rb'))"
    return measure_fastest([sys.executable, "-c", program, str(path)])


def measure_xplane_parsing(path: Path) -> float:
    """Returns the least CPU time, in seconds, that Python's protobuf takes to parse the file."""
    command = [sys.executable, "-c", PARSE_XPLANE, str(path)]
    return min(float(subprocess.check_output(command)) for _ in range(ROUNDS))


def compare_with_protobuf(path: Path, report: ResourceUsage) -> None:
    if importlib.util.find_spec("tensorflow") is None:
        print("  This Python has no TensorFlow, so it cannot parse the file for comparison.")
        return
    parsing_seconds = measure_xplane_parsing(path)
    print(
        f"  {report.cpu_seconds / parsing_seconds:.2f} of the {parsing_seconds:.2f} s that protobuf takes to parse it"
    )


def compare_with_load(module: str, path: Path, report: ResourceUsage) -> None:
    load = measure_python_load(module, path)
    time_ratio = load.cpu_seconds / report.cpu_seconds
    memory_ratio = load.peak_bytes / report.peak_bytes
    print(f"  1/{time_ratio:.1f} of {module}.load's time, 1/{memory_ratio:.1f} of its memory")


def benchmark(path: Path, compare_with_python: bool) -> None:
    report = measure_fastest([str(BINARY), "report", "--json", str(path)])
    file_bytes = path.stat().st_size
    print(
        f"{path.name}, {file_bytes / MB:.0f} MB: {report.cpu_seconds:.2f} s, "
        f"{report.peak_bytes / MB:.0f} MB, {report.peak_bytes / file_bytes:.2f} of the file"
    )

    if not compare_with_python:
        return
    if path.name.endswith(XPLANE_SUFFIX):
        compare_with_protobuf(path, report)
    elif path.suffix in PYTHON_READERS:
        compare_with_load(PYTHON_READERS[path.suffix], path, report)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--alone", action="store_true", help="do not compare with Python")
    arguments = parser.parse_args()
    for path in arguments.files:
        benchmark(path, compare_with_python=not arguments.alone)


if __name__ == "__main__":
    main()
