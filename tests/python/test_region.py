"""`highwater.record` and `highwater.mark`. Each program in `programs/` makes its own checks, in a process of its own."""

import importlib.util
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import highwater
from highwater import _command

PROGRAMS = Path(__file__).parent / "programs"
VIRTUAL_GPU = Path(__file__).parents[2] / "tools/virtual_gpu.py"
MIB = 1 << 20
TIMEOUT_SECONDS = 600


def execute(folder, *command, **variables):
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", **variables}
    options = {"capture_output": True, "text": True, "timeout": TIMEOUT_SECONDS}
    result = subprocess.run(command, cwd=folder, env=environment, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def run_silently(folder, program, **variables):
    result = execute(folder, sys.executable, PROGRAMS / program, **variables)
    assert result.stdout + result.stderr == ""


def test_a_region_without_a_framework_is_empty_and_leaves_nothing(tmp_path):
    run_silently(tmp_path, "region_without_framework.py", TMPDIR=str(tmp_path))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("name", "error"), [(3, TypeError), ("", ValueError), ("a\nb", ValueError)])
def test_a_bad_name_is_refused_even_without_a_recording(name, error):
    with pytest.raises(error, match="a phase's name must be"):
        highwater.mark(name)


def test_under_the_command_a_region_runs_but_has_no_recording(tmp_path):
    program = "import highwater\nwith highwater.record() as recording:\n    print('ran')\nprint(recording)"
    result = execute(tmp_path, _command.path(), "record", "--", sys.executable, "-c", program)
    assert result.stdout.startswith("ran\n<highwater.Recording: this region has no recording of its own")


@pytest.mark.torch
def test_regions_on_the_cpu(tmp_path):
    run_silently(tmp_path, "region_on_cpu.py")

    screen = execute(tmp_path, _command.path(), "report", "phases.highwater", "--at", "small").stdout
    words = " ".join(screen.split())
    assert 'in the phase "large"' in words
    assert "Peaks of the phases: small 3.00 MiB, large 9.00 MiB, backward 2.00 MiB." in words


@pytest.mark.torch
def test_regions_on_a_gpu(tmp_path):
    if sys.platform != "linux" or shutil.which("rustc") is None:
        pytest.skip("the virtual GPU is built only on Linux, with rustc")
    virtual_gpu = runpy.run_path(str(VIRTUAL_GPU))
    variables = virtual_gpu["variables"](virtual_gpu["build"](tmp_path), 1, 1024 * MIB)
    run_silently(tmp_path, "region_on_gpu.py", CUDA_VISIBLE_DEVICES="0", **variables)


@pytest.mark.torch
def test_regions_of_jax(tmp_path):
    if importlib.util.find_spec("jax") is None:
        pytest.skip("JAX is not installed beside PyTorch")
    run_silently(tmp_path, "region_of_jax.py", JAX_PLATFORMS="cpu")


@pytest.mark.torch
@pytest.mark.parametrize(
    ("command", "device"), [(["record", "--memory-only"], "cpu"), (["dry-run", "--gpu", "a100-40gb"], "cuda")]
)
def test_the_commands_know_the_phases(tmp_path, command, device):
    program = [sys.executable, PROGRAMS / "marked.py", device]
    execute(tmp_path, _command.path(), *command, "-o", "marked.highwater", "--", *program)

    memories = highwater.open(tmp_path / "marked.highwater").report()["recordings"][0]["memory"]
    [memory] = [memory for memory in memories if memory["device"].startswith(device)]
    peaks = [(phase["name"], phase["peak"]["allocated_bytes"]) for phase in memory["phases"]]
    assert peaks == [("load", 2 * MIB), ("train", 42 * MIB), ("eval", 22 * MIB)]
    assert memory["peak_phase"] == "train"
