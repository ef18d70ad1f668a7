"""Fuzzes each of our parsers, from seeds made of the fixtures. It needs cargo-fuzz, and keeps its work in target/fuzz."""

import argparse
import gzip
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
WORK_FOLDER = ROOT / "target/fuzz"
# An input that takes longer than this counts as a hang.
INPUT_TIMEOUT_SECONDS = 10

# A longer JSON trace is cut into several short runs of events, and one sample from its whole length.
LONGEST_SEED_BYTES = 80_000
RUNS_PER_TRACE = 8
EVENTS_PER_RUN = 20
EVENTS_PER_SAMPLE = 40


def uncompressed_zstd_frame(content: bytes) -> bytes:
    """A frame that holds fewer than 32 bytes as they are, so that no zstd library is needed."""
    magic = b"\x28\xb5\x2f\xfd"
    single_segment_flag = 0x20
    last_block_flag = 1
    frame_header = bytes([single_segment_flag, len(content)])
    block_header = bytes([len(content) << 3 | last_block_flag, 0, 0])
    return magic + frame_header + block_header + content


SHORT_TRACE = b"a 1 512\nf 1\n"
GZIP_MEMBER = gzip.compress(SHORT_TRACE)
ZSTD_FRAME = uncompressed_zstd_frame(SHORT_TRACE)
ZSTD_SKIPPABLE_FRAME = b"\x50\x2a\x4d\x18\x01\0\0\0."
TEXT_SAVED_MODEL = b"""saved_model_schema_version: 1 meta_graphs {
  graph_def { node { name: "x" op: "Placeholder" } node { name: "y" op: "f" input: "x" } library { function {
    signature { name: "f" input_arg { name: "x" } output_arg { name: "y" type: DT_FLOAT } }
    node_def { name: "a" op: "Neg" input: "x" } ret { key: "y" value: "a:y:0" } } } }
  signature_def { key: "main" value { outputs { key: "y" value { name: "y:0" } } } } }"""
TENSORFLOW_FORMATS = "TensorflowRunMetadata,TensorflowStepStats,TensorflowCostGraph,TensorflowGraph"


class FuzzedParser(NamedTuple):
    # The variants of `Format` that the run keeps to, with commas between them.
    formats: str
    seed_patterns: Sequence[str] = ()
    literal_seeds: Sequence[bytes] = ()
    # The program in tests/fuzz/fuzz_targets.
    target: str = "recordings"


PARSERS = {
    "pickle": FuzzedParser("PytorchSnapshot", ["tests/fixtures/pytorch/*.pickle.gz", "examples/*.pickle.gz"]),
    "trace-events": FuzzedParser(
        "Kineto,Chrome,OnnxruntimeProfile", ["examples/*.trace.json.gz", "tests/**/*_profile.json.gz"]
    ),
    "execution-trace": FuzzedParser("ExecutionTrace", ["examples/*.et.json.gz"]),
    "alloc-trace": FuzzedParser("AllocTrace", ["tests/fixtures/*/*.trace.gz"]),
    "highwater": FuzzedParser("Highwater", ["tests/fixtures/highwater/*.gz"]),
    "xplane": FuzzedParser("Xplane", ["tests/fixtures/xla/*.xplane.pb.gz"]),
    "hlo": FuzzedParser("Hlo", ["tests/fixtures/xla/*.hlo.pb.gz"]),
    "onnx": FuzzedParser("Onnx", ["tests/fixtures/onnx/*.onnx*"]),
    "tensorflow": FuzzedParser(TENSORFLOW_FORMATS, ["tests/fixtures/tensorflow/*.pb*"]),
    "tensorflow-text": FuzzedParser(TENSORFLOW_FORMATS, ["tests/fixtures/tensorflow/*.pbtxt.gz"]),
    "saved-model": FuzzedParser(
        "TensorflowSavedModel", ["tests/fixtures/tensorflow/*.saved_model.pb.gz"], [TEXT_SAVED_MODEL]
    ),
    "jax-memory": FuzzedParser("JaxMemoryProfile", ["tests/fixtures/xla/*.prof.gz"]),
    "snapshot-page": FuzzedParser("PytorchSnapshot", ["tests/fixtures/pytorch/*.html.gz"]),
    "compression": FuzzedParser(
        "AllocTrace",
        literal_seeds=[GZIP_MEMBER, GZIP_MEMBER * 2 + bytes(16), ZSTD_FRAME * 2, ZSTD_SKIPPABLE_FRAME + ZSTD_FRAME],
    ),
    "settings": FuzzedParser(
        formats="",
        seed_patterns=["tests/fixtures/highwater/tuning-*.json"],
        literal_seeds=[b"24.5GiB", b"250ms", b"max_split_size_mb:128,roundup_power2_divisions:[256:1,>:4]"],
        target="settings",
    ),
}


def excerpts_of_json_trace(content: bytes) -> Iterator[bytes]:
    trace = json.loads(content)
    if isinstance(trace, list):
        trace = {"traceEvents": trace}
    events_key = "nodes" if "nodes" in trace else "traceEvents"
    events = trace[events_key]

    run_starts = range(0, len(events), len(events) // RUNS_PER_TRACE)
    excerpts = [events[start : start + EVENTS_PER_RUN] for start in run_starts]
    excerpts.append(events[:: len(events) // EVENTS_PER_SAMPLE])
    for excerpt in excerpts:
        yield json.dumps({**trace, events_key: excerpt}).encode()


def seeds_from_file(path: Path) -> Iterator[bytes]:
    """A short file is a seed as it is. A long one gives seeds only if it is a JSON trace."""
    content = path.read_bytes()
    if path.suffix == ".gz":
        content = gzip.decompress(content)
    if len(content) <= LONGEST_SEED_BYTES:
        yield content
    elif content.lstrip().startswith((b"[", b"{")):
        yield from excerpts_of_json_trace(content)


def seeds_of(parser: FuzzedParser) -> Iterator[bytes]:
    yield from parser.literal_seeds
    for pattern in parser.seed_patterns:
        for path in ROOT.glob(pattern):
            yield from seeds_from_file(path)


def fuzz(name: str, seconds: int) -> bool:
    """Fuzzes one parser, and returns whether no failure was found."""
    parser = PARSERS[name]
    corpus = WORK_FOLDER / "corpus" / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds_of(parser)):
        (corpus / f"seed-{number}").write_bytes(seed)

    [program] = WORK_FOLDER.glob(f"*/release/{parser.target}")
    flags = [
        f"-max_total_time={seconds}",
        f"-timeout={INPUT_TIMEOUT_SECONDS}",
        f"-artifact_prefix={WORK_FOLDER}/{name}-",
        "-reload=0",
    ]
    environment = os.environ | {"FORMATS": parser.formats}
    log_path = WORK_FOLDER / f"{name}.log"
    with log_path.open("wb") as log:
        result = subprocess.run([program, corpus, *flags], env=environment, stderr=log, check=False)

    if result.returncode != 0:
        print(f"{name}: FAILED; see {log_path}")
        return False
    summary = log_path.read_bytes().splitlines()[-1].decode()
    print(f"{name}: {summary}")
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parsers", nargs="*", help=f"some of {', '.join(PARSERS)}; all by default")
    parser.add_argument("--seconds", type=int, default=600, help="how long to fuzz each parser")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many parsers to fuzz at once")
    arguments = parser.parse_args()

    # core has no unsafe code, so a sanitizer would only slow it down.
    build = ["cargo", "fuzz", "build", "--sanitizer=none", "--fuzz-dir=tests/fuzz", f"--target-dir={WORK_FOLDER}"]
    subprocess.run(build, cwd=ROOT, check=True)

    names = arguments.parsers or list(PARSERS)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        passed = list(pool.map(lambda name: fuzz(name, arguments.seconds), names))
    if not all(passed):
        sys.exit(1)


if __name__ == "__main__":
    main()
