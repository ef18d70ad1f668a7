"""Measures what a busy machine does to the tuner's picks for SqueezeNet. Run it with the tests' Python.

Each pick is costed by a further tuning on a quiet machine, so that no tuning is judged by its own timings.
"""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import reference_models

ROOT = Path(__file__).resolve().parents[1]
BINARY = ROOT / "target/release/highwater"
BUSY_PROCESSES = 4
ROUNDS = 3


@contextlib.contextmanager
def busy_machine() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for _ in range(BUSY_PROCESSES):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(process.kill)
        yield


def tune(arguments: list[str], folder: Path) -> Any:
    command = [str(BINARY), "run", *arguments, "--threads=1", "--steps=1", "--no-cache", "--json"]
    return json.loads(subprocess.check_output(command, cwd=folder))["recordings"][0]["tuning"]


def cost_ns(tunings: Any, judge: Any) -> int:
    total_ns = 0
    for tuning, judged in zip(tunings, judge, strict=True):
        times_ns = {candidate["name"]: candidate["time_ns"] for candidate in judged["candidates"]}
        total_ns += times_ns[tuning["fastest"]]
    return total_ns


def main() -> None:
    with tempfile.TemporaryDirectory() as folder_name:
        folder = Path(folder_name)
        arguments = reference_models.save(*reference_models.light("squeezenet"), folder)
        ratios = []
        for _ in range(ROUNDS):
            quiet = tune(arguments, folder)
            with busy_machine():
                busy = tune(arguments, folder)
            judge = tune(arguments, folder)
            ratios.append(cost_ns(busy, judge) / cost_ns(quiet, judge))
            print(f"The busy picks for {len(busy)} shapes cost {ratios[-1]:.3f} times the quiet ones.", flush=True)
        print(f"The mean is {statistics.mean(ratios):.3f}.")


if __name__ == "__main__":
    main()
