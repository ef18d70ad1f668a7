"""What `highwater dry-run` does before PyTorch runs. tests/frameworks has the rest."""

import re
import sys
from pathlib import Path

import pytest
from conftest import ROOT, run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a dry run needs Linux")


def refusal(source, gpu="t4"):
    Path("train.py").write_text(source)
    return run("dry-run", "--gpu", gpu, "--", sys.executable, "train.py", status=2).stderr.decode()


def test_an_unknown_card_lists_those_of_the_manual():
    manual = (ROOT / "docs/cards.md").read_text()
    message = run("report", "--gpu", "rtx9999", "-", status=2).stderr.decode()
    assert re.search(r"It knows (.*)", message).group(1).split(", ") == re.findall(r"\n\| `([\w-]+)` \|", manual)

    listed = re.search(r"It can imitate (.*?)\. ", refusal("", gpu="mi300x")).group(1).split(", ")
    assert listed == re.findall(r"\n\| `([\w-]+)` \| [^|]+ \| \d+ MiB", manual)
    assert {"t4", "rtx4090", "a100-80gb", "h100", "b200"} <= set(listed)


@pytest.mark.parametrize(
    ("version", "cuda", "advice"),
    [("2.11.0+cpu", None, "built without CUDA"), ("2.3.1", "12.1", "2.4 or later"), ("2.6.0", "11.8", "12 or 13")],
)
def test_an_unsuitable_pytorch_is_told_what_to_install(version, cuda, advice):
    Path("torch.py").write_text(f"__version__ = {version!r}\nclass version:\n    cuda = {cuda!r}\n")
    message = refusal("import torch\nopen('trained', 'w')")
    assert advice in message and "pip install" in message
    assert not Path("trained").exists()


def test_a_program_without_gpu_work_gets_no_verdict():
    assert "put nothing on the GPU" in refusal("print('hello')")
    assert "failed (exit status: 3)" in refusal("raise SystemExit(3)")


def test_the_driver_and_nvml_are_the_virtual_gpus_whatever_the_machine_has():
    source = """
import ctypes, sys
count = ctypes.c_int()
name = ctypes.create_string_buffer(99)
ctypes.CDLL("libnvidia-ml.so.1").nvmlDeviceGetCount_v2(ctypes.byref(count))
ctypes.CDLL("libcuda.so").cuDeviceGetName(name, 99, 0)
function = ctypes.c_void_p()
ctypes.CDLL(None).cudaGetDriverEntryPoint(b"cuMulticastCreate", ctypes.byref(function), 0, None)
print(count.value, name.value.decode(), ctypes.CFUNCTYPE(ctypes.c_int)(function.value)(), file=sys.stderr)
"""
    message = refusal(source, gpu="RTX 4090")
    assert "1 NVIDIA GeForce RTX 4090 801" in message
    assert "the program called cuMulticastCreate, which the virtual GPU does not support" in message
