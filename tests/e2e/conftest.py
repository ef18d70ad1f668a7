import contextlib
import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("HIGHWATER", ROOT / "target/release/highwater"))
FIXTURES = ROOT / "tests/fixtures"
RESNET = ROOT / "examples/resnet50.runmeta.pb.gz"
OOM = ROOT / "examples/oom-fragmented.pickle.gz"
MLP = FIXTURES / "tensorflow/mlp.runmeta.pb"
STREAMS = FIXTURES / "pytorch/streams.pickle.gz"


def run(*args, status=0, **options):
    done = subprocess.run([BINARY, *map(str, args)], capture_output=True, timeout=120, check=False, **options)
    assert done.returncode == status, done.stderr.decode()
    return done


def ask(*args, **options):
    return json.loads(run(*args, "--json", **options).stdout)


def snapshot_with_site(filename):
    entry = {"action": "alloc", "addr": 0, "size": 512, "frames": [{"filename": filename, "line": 1, "name": "f"}]}
    return {"segments": [], "device_traces": [[entry]]}


@pytest.fixture
def view(tmp_path):
    """Starts `highwater view` away from the checkout, and gives its address."""
    with contextlib.ExitStack() as stack:

        def start(*files, **options):
            command = [BINARY, "view", "--no-open", *files]
            server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, cwd=tmp_path, **options))
            stack.callback(server.kill)
            return server.stdout.readline().decode().strip()

        yield start
