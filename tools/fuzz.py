"""Fuzzes each of our parsers, from seeds made of the fixtures. It needs cargo-fuzz, and keeps its work in target/fuzz."""

import argparse
import gzip
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / "target/fuzz"
LONGEST_SEED = 80_000
TENSORFLOW = "TensorflowRunMetadata,TensorflowStepStats,TensorflowCostGraph,TensorflowGraph"


class Parser(NamedTuple):
    formats: str
    seeds: list[str]


PARSERS = {
    "pickle": Parser("PytorchSnapshot", ["tests/fixtures/pytorch/*.pickle.gz", "examples/*.pickle.gz"]),
    "trace-events": Parser(
        "Kineto,Chrome,OnnxruntimeProfile", ["examples/*.trace.json.gz", "tests/**/*_profile.json.gz"]
    ),
    "execution-trace": Parser("ExecutionTrace", ["examples/*.et.json.gz"]),
    "alloc-trace": Parser("AllocTrace", ["tests/fixtures/*/*.trace.gz"]),
    "highwater": Parser("Highwater", ["tests/fixtures/highwater/*.gz"]),
    "xplane": Parser("Xplane", ["tests/fixtures/xla/*.xplane.pb.gz"]),
    "hlo": Parser("Hlo", ["tests/fixtures/xla/*.hlo.pb.gz"]),
    "onnx": Parser("Onnx", ["tests/fixtures/onnx/*.onnx*"]),
    "tensorflow": Parser(TENSORFLOW, ["tests/fixtures/tensorflow/*.pb*"]),
    "tensorflow-text": Parser(TENSORFLOW, ["tests/fixtures/tensorflow/*.pbtxt.gz"]),
    "compression": Parser("AllocTrace", []),
    "settings": Parser("", ["tests/fixtures/highwater/tuning-*.json"]),
}
TRACE = b"a 1 512\nf 1\n"
ZSTD_FRAME = bytes([0x28, 0xB5, 0x2F, 0xFD, 0x20, len(TRACE), len(TRACE) << 3 | 1, 0, 0]) + TRACE
WRITTEN_SEEDS = {
    "compression": [gzip.compress(TRACE), ZSTD_FRAME * 2, b"\x50\x2a\x4d\x18\x01\0\0\0." + ZSTD_FRAME],
    "settings": [b"24.5GiB", b"250ms", b"max_split_size_mb:128,roundup_power2_divisions:[256:1,>:4]"],
}


def small_parts(data: bytes) -> Iterator[bytes]:
    """The file if it is short, or else a few stretches of a JSON trace."""
    if len(data) <= LONGEST_SEED:
        yield data
    elif data.lstrip()[:1] in b"[{":
        trace = json.loads(data)
        trace = {"traceEvents": trace} if isinstance(trace, list) else trace
        key = "nodes" if "nodes" in trace else "traceEvents"
        for start in range(0, len(trace[key]), len(trace[key]) // 8):
            yield json.dumps({**trace, key: trace[key][start : start + 20]}).encode()
        yield json.dumps({**trace, key: trace[key][:: len(trace[key]) // 40]}).encode()


def seeds(name: str) -> Iterator[bytes]:
    yield from WRITTEN_SEEDS.get(name, [])
    for path in (path for pattern in PARSERS[name].seeds for path in ROOT.glob(pattern)):
        yield from small_parts(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())


def fuzz(name: str, seconds: int) -> bool:
    corpus, log = WORK / "corpus" / name, WORK / f"{name}.log"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds(name)):
        (corpus / f"seed-{number}").write_bytes(seed)
    [program] = WORK.glob(f"*/release/{'settings' if name == 'settings' else 'recordings'}")
    flags = [f"-max_total_time={seconds}", "-timeout=10", f"-artifact_prefix={WORK}/{name}-", "-reload=0"]
    with log.open("wb") as output:
        environment = os.environ | {"FORMATS": PARSERS[name].formats}
        done = subprocess.run([program, corpus, *flags], env=environment, stderr=output, check=False)
    print(f"{name}: {log.read_bytes().splitlines()[-1].decode() if done.returncode == 0 else f'FAILED; see {log}'}")
    return done.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parsers", nargs="*", help=f"some of {', '.join(PARSERS)}; all by default")
    parser.add_argument("--seconds", type=int, default=600, help="for each parser")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    # core has no unsafe code, so a sanitizer would only slow it down.
    build = ["cargo", "fuzz", "build", "--sanitizer=none", "--fuzz-dir=tests/fuzz", f"--target-dir={WORK}"]
    subprocess.run(build, cwd=ROOT, check=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        sys.exit(not all(list(pool.map(lambda name: fuzz(name, arguments.seconds), arguments.parsers or PARSERS))))


if __name__ == "__main__":
    main()
