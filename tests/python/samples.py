"""Sample files, and the command's answers to compare the package's with."""

import json
import shutil
import subprocess
from pathlib import Path

from highwater import _command

ROOT = Path(__file__).resolve().parents[2]
OOM = ROOT / "examples/oom-fragmented.pickle.gz"
BATCH_2 = ROOT / "examples/resnet18-b2.pt.trace.json.gz"
BATCH_2_GRAPH = ROOT / "examples/resnet18-b2.et.json.gz"
BATCH_4 = ROOT / "examples/resnet18-b4.pt.trace.json.gz"
STREAMS = ROOT / "tests/fixtures/pytorch/streams.pickle.gz"
MODEL = ROOT / "tests/fixtures/onnx/dense.onnx"
MLP = ROOT / "tests/fixtures/tensorflow/mlp.runmeta.pb"
GRAPH = ROOT / "tests/fixtures/tensorflow/mlp.graphdef.pb"


def command(*arguments):
    return subprocess.run([_command.path(), *map(str, arguments)], capture_output=True, text=True, check=False)


def answer(subcommand, *arguments):
    result = command(subcommand, "--json", *arguments)
    assert result.returncode in (0, 1), result.stderr
    return json.loads(result.stdout)


def make_job(first_rank=MLP):
    """A folder with three ranks, of which the last ran out of memory."""
    Path("job").mkdir()
    for rank, source in enumerate([first_rank, STREAMS, OOM]):
        shutil.copy(source, f"job/rank{rank}.bin")
    return Path("job")
