import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from browsing import browser, page, static_site  # noqa: F401

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("HIGHWATER", ROOT / "target/release/highwater"))
STAND_IN = ROOT / "target/stand-in"
FIXTURES = ROOT / "tests/fixtures"
RESNET = ROOT / "examples/resnet50.runmeta.pb.gz"
OOM = ROOT / "examples/oom-fragmented.pickle.gz"
MLP = FIXTURES / "tensorflow/mlp.runmeta.pb"
STREAMS = FIXTURES / "pytorch/streams.pickle.gz"


def run(*args, status=0, **options):
    done = subprocess.run([BINARY, *map(str, args)], capture_output=True, timeout=300, check=False, **options)
    assert done.returncode == status, done.stderr.decode()
    return done


def ask(*args, **options):
    return json.loads(run(*args, "--json", **options).stdout)


def snapshot_with_site(filename):
    entry = {"action": "alloc", "addr": 0, "size": 512, "frames": [{"filename": filename, "line": 1, "name": "f"}]}
    return {"segments": [], "device_traces": [[entry]]}


@pytest.fixture
def stand_in(monkeypatch):
    """Makes the stand-in driver the GPU, even beside a real one."""
    if sys.platform != "linux":
        pytest.skip("the stand-in driver is built only on Linux")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(STAND_IN))


@pytest.fixture(params=["cpu", "stand-in", *(["real GPU"] if shutil.which("nvidia-smi") else [])])
def device(request):
    """A value for --device."""
    if request.param == "stand-in":
        request.getfixturevalue("stand_in")
    return "cpu" if request.param == "cpu" else "cuda"


@pytest.fixture(autouse=True)
def away_from_home(tmp_path, monkeypatch):
    """Keeps what the command writes by default out of the checkout and the user's cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HIGHWATER_TUNE_CACHE", str(tmp_path / "tuning.json"))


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
