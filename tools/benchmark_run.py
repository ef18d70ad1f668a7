"""Times `highwater run` beside ONNX Runtime, each on one thread, what recording adds, and what tuning gains.

Run it with the tests' Python. The two take turns, so that a busy spell of the machine falls on both.
"""

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import onnx
import reference_models
from reference_models import Arrays

ROOT = Path(__file__).resolve().parents[1]
ROUNDS = 7
STEPS = 5


def report(arguments: list[str], folder: Path) -> Any:
    command = [str(ROOT / "target/release/highwater"), "run", *arguments, "--threads=1", f"--steps={STEPS}", "--json"]
    return json.loads(subprocess.check_output(command, cwd=folder))["recordings"][0]


def step_seconds(arguments: list[str], folder: Path) -> float:
    return float(report(arguments, folder)["time"]["steps"]["median_ns"]) / 1e9


def bench(arguments: list[str]) -> None:
    words = [word for word in arguments if word != "--input"]
    subprocess.run(["cargo", "bench", "--quiet", "--bench", "executor", "--", *words], cwd=ROOT, check=True)


def tuned(recording: Any) -> int:
    return sum(tuning["measured"] > 0 for tuning in recording["tuning"])


def compare(name: str, model: onnx.ModelProto, inputs: Arrays, folder: Path) -> None:
    arguments = reference_models.save(model, inputs, folder)
    session = reference_models.peer(model)

    def theirs() -> float:
        started = time.perf_counter()
        session.run(None, inputs)
        return time.perf_counter() - started

    def ours() -> float:
        return step_seconds([*arguments, "--tune", "off"], folder)

    theirs()
    rounds = [(ours(), statistics.median(theirs() for _ in range(STEPS))) for _ in range(ROUNDS)]
    ratio = statistics.median(own / other for own, other in rounds)
    own, other = (1e3 * statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"{name}: {own:.1f} ms, ONNX Runtime {other:.1f} ms, ratio {ratio:.2f}", flush=True)
    bench(arguments)


def compare_tuning(model: onnx.ModelProto, inputs: Arrays, folder: Path) -> None:
    arguments = [*reference_models.save(model, inputs, folder), "--cache", str(folder / "tuning.json")]
    started, first = time.perf_counter(), report(arguments, folder)
    print(f"  the first run tunes {tuned(first)} shapes, and takes {time.perf_counter() - started:.0f} s")
    print(f"  the second run tunes {tuned(report(arguments, folder))}", flush=True)
    bench(["--tuned", str(folder / "tuning.json"), *reference_models.save(model, inputs, folder)])


def main() -> None:
    subprocess.run(["cargo", "build", "--quiet", "--release"], cwd=ROOT, check=True)
    with tempfile.TemporaryDirectory() as folder:
        compare("ResNet-50", *reference_models.light("resnet50"), Path(folder))
        compare_tuning(*reference_models.light("resnet50"), Path(folder))
        compare("MiniLM", *reference_models.minilm(), Path(folder))


if __name__ == "__main__":
    main()
