"""Measures what `highwater record` costs PyTorch, inside and outside its window, against the same program run alone.

Run it with the Python of `tests/run frameworks`. The allocation figures use the stand-in driver, which that builds.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmark_import import BINARY

STAND_IN = Path(__file__).resolve().parent.parent / "target/stand-in"
ROUNDS = 3
STEPS = 40
# The profiler's window: the three steps after the first.
WINDOW = slice(1, 4)


def train() -> list[float]:
    """The seconds of each step of a small transformer."""
    import torch

    torch.set_num_threads(1)
    model = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True), 4)
    optimizer, inputs = torch.optim.AdamW(model.parameters()), torch.randn(8, 128, 256)
    seconds = []
    for _ in range(STEPS):
        began = time.perf_counter()
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()
        seconds.append(time.perf_counter() - began)
    return seconds


def allocate() -> list[float]:
    """The seconds that it takes to make and free a tensor on the GPU."""
    import torch

    seconds = []
    for _ in range(STEPS):
        began = time.perf_counter()
        for size in range(1, 5001):
            torch.empty(size * 64, device="cuda")
        seconds.append((time.perf_counter() - began) / 5000)
    return seconds


def run(program: str, flags: list[str] | None) -> list[float]:
    stand_in = {"LD_LIBRARY_PATH": str(STAND_IN), "LD_PRELOAD": str(STAND_IN / "libcuda.so.1")}
    environment = os.environ | (stand_in if program == "allocate" else {})
    with tempfile.TemporaryDirectory() as folder:
        recorder = [] if flags is None else [str(BINARY), "record", "-o", folder, *flags, "--"]
        command = [*recorder, sys.executable, __file__, program]
        done = subprocess.run(command, env=environment, capture_output=True, check=True)
    seconds: list[float] = json.loads(done.stdout)
    return seconds


def main() -> None:
    rounds = [(run("train", None), run("train", [])) for _ in range(ROUNDS)]
    step = min(statistics.median(alone[1:]) for alone, _ in rounds)
    # Opening and closing the window fall into the steps at its ends, so the median shows it running.
    inside = min(statistics.median_low(recorded[WINDOW]) for _, recorded in rounds)
    outside = min(statistics.median(recorded[WINDOW.stop :]) for _, recorded in rounds)
    once = min(sum(recorded[: WINDOW.stop]) for _, recorded in rounds) - min(sum(it[: WINDOW.stop]) for it, _ in rounds)
    print(f"A step takes {step * 1e3:.0f} ms alone, {inside / step:.2f} times that in the window, ", end="")
    print(f"and {outside / step:.2f} times after it. The window costs {once:.1f} s in all.")

    alone = min(statistics.median(run("allocate", None)) for _ in range(ROUNDS))
    print(f"A GPU tensor takes {alone * 1e6:.2f} µs to make and free.")
    for allocator in ("pytorch", "highwater"):
        recorded = min(statistics.median(run("allocate", ["--allocator", allocator])) for _ in range(ROUNDS))
        print(f"  Recorded with --allocator {allocator}: {recorded / alone:.2f} times that")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps({"train": train, "allocate": allocate}[sys.argv[1]]()))
    else:
        main()
