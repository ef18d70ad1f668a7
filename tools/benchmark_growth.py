"""Runs `replay --find-capacity` and `fit` on awkward inputs of size N and 10N, and prints their CPU times.

Time that grows as n log n gives a ratio of 10 to 15, and quadratic time one of 100. A search for the smallest device
can give more than 15 where the small input's answer is among the first sizes that it tries.
"""

import argparse
import hashlib
import os
import pickle
import random
import resource
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmark_import import BINARY

KIB = 1 << 10
MIB = 1 << 20
GROWTH = 10
SMALL_SEGMENT_BYTES = 2 * MIB
FIRST_ADDRESS = 1 << 40
# `fit` exits with 1 if nothing fits, which is an answer too.
ANSWER_STATUSES = (0, 1)

COMMANDS = {
    "highwater": "replay --find-capacity --allocator highwater",
    "pytorch": "replay --find-capacity --allocator pytorch",
    "expandable": "replay --find-capacity --allocator pytorch --conf expandable_segments:True",
    "collecting": "replay --find-capacity --allocator pytorch --memory-fraction 0.9 "
    "--conf garbage_collection_threshold:0.5,max_split_size_mb:32",
    "bfc": "replay --find-capacity --allocator bfc",
    "fit": "fit --capacity 1TiB",
}


def streams(count: int) -> Iterator[str]:
    """Streams take turns, and each keeps its latest block while it makes the next."""
    rounds = 50
    sizes = random.Random(0)
    for turn in range(rounds):
        for stream in range(count):
            yield f"a {stream}-{turn} {sizes.randrange(KIB, 8 * MIB)} {stream}"
            if turn > 0:
                yield f"f {stream}-{turn - 1}"


def empty_cache_calls(count: int) -> Iterator[str]:
    """Each step leaves a block behind, and a hole that no later request fits, and then empties the cache."""
    for step in range(count):
        yield f"a scratch {64 * KIB + 16 * step}"
        yield f"a {step} {600 * KIB}"
        yield "f scratch"
        yield "e"


def holes_of(count: int, block_bytes: int) -> Iterator[str]:
    """Every second block is freed, and the requests that follow are too large for the holes."""
    for block in range(2 * count):
        yield f"a {block} {block_bytes}"
    for block in range(0, 2 * count, 2):
        yield f"f {block}"
    for block in range(count):
        yield f"a larger-{block} {block_bytes * 3 // 2}"


def small_holes(count: int) -> Iterator[str]:
    return holes_of(count, 4 * KIB)


def large_holes(count: int) -> Iterator[str]:
    """These holes span whole pages, which a full device takes back."""
    return holes_of(count, 41 * MIB)


def caught_failures(count: int) -> dict[str, Any]:
    """A snapshot with many live blocks and holes, whose program survives a failed request at every step."""
    block_bytes = 4 * KIB
    events: list[dict[str, Any]] = []

    def log(action: str, address: int, size: int) -> None:
        events.append({"action": action, "addr": address, "size": size, "stream": 0, "frames": []})

    addresses = range(FIRST_ADDRESS, FIRST_ADDRESS + 4 * count * block_bytes, block_bytes)
    for address in addresses:
        if address % SMALL_SEGMENT_BYTES == 0:
            log("segment_alloc", address, SMALL_SEGMENT_BYTES)
        log("alloc", address, block_bytes)
    for address in addresses[::2]:
        log("free_completed", address, block_bytes)
    for _ in range(count):
        events.append({"action": "oom", "device_free": 0, "size": 64 * MIB, "stream": 0, "frames": []})
        log("alloc", FIRST_ADDRESS, block_bytes)
        log("free_completed", FIRST_ADDRESS, block_bytes)
    for address in addresses[1::2]:
        log("free_completed", address, block_bytes)
    for address in addresses[:: SMALL_SEGMENT_BYTES // block_bytes]:
        log("segment_free", address, SMALL_SEGMENT_BYTES)
    return {"segments": [], "device_traces": [events]}


def as_trace(lines: Callable[[int], Iterator[str]]) -> Callable[[int], bytes]:
    return lambda count: "\n".join(lines(count)).encode()


class InputKind(NamedTuple):
    make_file: Callable[[int], bytes]
    small_count: int


INPUTS = {
    "streams": InputKind(as_trace(streams), 100),
    "empty-cache": InputKind(as_trace(empty_cache_calls), 3_000),
    "caught-failures": InputKind(lambda count: pickle.dumps(caught_failures(count)), 2_000),
    "small-holes": InputKind(as_trace(small_holes), 10_000),
    "large-holes": InputKind(as_trace(large_holes), 500),
}


class Run(NamedTuple):
    cpu_seconds: float
    # A digest of the output, by which two builds can be compared. It is empty if the command did not finish.
    answer: str

    def __str__(self) -> str:
        return f"{' ' if self.answer else '>'}{self.cpu_seconds:6.2f} s"


def run(binary: Path, command: str, path: Path, limit_seconds: int) -> Run:
    words = [str(binary.resolve()), *command.split(), "--json", path.name]
    with subprocess.Popen(words, cwd=path.parent, stdout=subprocess.PIPE) as process:
        resource.prlimit(process.pid, resource.RLIMIT_CPU, (limit_seconds, limit_seconds))
        assert process.stdout is not None
        digest = hashlib.sha256(process.stdout.read()).hexdigest()[:6]
        _, status, usage = os.wait4(process.pid, 0)
    has_answered = os.waitstatus_to_exitcode(status) in ANSWER_STATUSES
    return Run(usage.ru_utime + usage.ru_stime, digest if has_answered else "")


def benchmark(name: str, folder: Path, arguments: argparse.Namespace) -> None:
    kind = INPUTS[name]
    counts = [kind.small_count, kind.small_count * GROWTH]
    paths = [folder / f"{name}-{count}" for count in counts]
    for count, path in zip(counts, paths, strict=True):
        path.write_bytes(kind.make_file(count))

    print(f"{name}, {counts[0]:,} to {counts[1]:,}")
    for command in arguments.commands:
        small, large = (run(arguments.binary, COMMANDS[command], path, arguments.limit) for path in paths)
        ratio = large.cpu_seconds / small.cpu_seconds
        print(f"  {command:10} {small} {large} {ratio:6.1f} times   {small.answer} {large.answer}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=list(INPUTS))
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    parser.add_argument("--binary", type=Path, default=BINARY)
    parser.add_argument("--limit", type=int, default=60, help="stop a command after this many seconds of CPU time")
    parser.add_argument("--folder", type=Path, help="keep the inputs in this folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.inputs:
            benchmark(name, arguments.folder or Path(scratch), arguments)


if __name__ == "__main__":
    main()
