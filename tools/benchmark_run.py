"""Times `highwater run` beside ONNX Runtime, each on one thread, and what recording adds.

Run it with the tests' Python. The two take turns, so that a busy spell of the machine falls on both.
"""

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import onnx
import reference_models
from reference_models import Arrays

ROOT = Path(__file__).resolve().parents[1]
ROUNDS = 7
STEPS = 5


def compare(name: str, model: onnx.ModelProto, inputs: Arrays, folder: Path) -> None:
    arguments = reference_models.save(model, inputs, folder)
    session = reference_models.peer(model)

    def theirs() -> float:
        started = time.perf_counter()
        session.run(None, inputs)
        return time.perf_counter() - started

    def ours() -> float:
        flags = ["--threads", "1", "--steps", str(STEPS), "--json"]
        printed = subprocess.check_output([ROOT / "target/release/highwater", "run", *arguments, *flags], cwd=folder)
        return float(json.loads(printed)["recordings"][0]["time"]["steps"]["median_ns"]) / 1e9

    theirs()
    rounds = [(ours(), statistics.median(theirs() for _ in range(STEPS))) for _ in range(ROUNDS)]
    ratio = statistics.median(own / other for own, other in rounds)
    own, other = (1e3 * statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"{name}: {own:.1f} ms, ONNX Runtime {other:.1f} ms, ratio {ratio:.2f}", flush=True)
    files = [word for word in arguments if word != "--input"]
    subprocess.run(["cargo", "bench", "--quiet", "--bench", "executor", "--", *files], cwd=ROOT, check=True)


def main() -> None:
    subprocess.run(["cargo", "build", "--quiet", "--release"], cwd=ROOT, check=True)
    with tempfile.TemporaryDirectory() as folder:
        compare("ResNet-50", *reference_models.light("resnet50"), Path(folder))
        compare("MiniLM", *reference_models.minilm(), Path(folder))


if __name__ == "__main__":
    main()
