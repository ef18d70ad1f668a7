"""Each package, installed away from the checkout."""

import os
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
from conftest import ROOT, execute, python


def assert_works(command):
    assert "fragmentation" in execute(command, "report", ROOT / "examples/oom-fragmented.pickle.gz").stdout
    model = ROOT / "tests/fixtures/onnx/dense.onnx"
    assert "A step takes" in execute(command, "run", model, "--dim", "batch=4", "--no-cache").stdout
    view = [command, "view", "--no-open", "dense.highwater"]
    with subprocess.Popen(view, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().partition("?")[0]
            without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert without_proxy.open(address + "worker_bg.wasm").read(4) == b"\0asm"
        finally:
            server.kill()
    if sys.platform == "linux":
        verdict = execute(command, "dry-run", "--gpu", "t4", "--", *python("dry_run/values.py")).stdout
        assert "Fits: it needs" in verdict


def install_built_wheel():
    subprocess.run([ROOT / "tools/build-wheel", "--out", Path.cwd()], check=True)
    execute("env/bin/pip", "install", "--no-index", "--find-links", ".", "highwater-profiler")


def install_from_source():
    # With the wheel's compilers and folder, little has to be compiled again.
    script = 'source tests/toolchain.sh && need_manylinux_compilers && CARGO_TARGET_DIR=target/manylinux "$0" install .'
    subprocess.run(["bash", "-c", script, Path("env/bin/pip").absolute()], cwd=ROOT, check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="the stand-in driver is built only on Linux")
@pytest.mark.parametrize("install", [install_built_wheel, install_from_source])
def test_pip_installs_the_package_the_command_and_the_allocator_library(install, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{Path(sys.executable).parent}")
    monkeypatch.setenv("HIGHWATER_BUILD_PROFILE", "dev")
    execute(sys.executable, "-m", "venv", "env")
    install()
    show = "import highwater, sys; print(highwater.open(sys.argv[1]))"
    assert "ran out" in execute("env/bin/python", "-c", show, ROOT / "examples/oom-fragmented.pickle.gz").stdout
    assert Path("env/include/highwater_allocator.h").is_file()
    assert_works("env/bin/highwater")

    monkeypatch.setenv("LD_LIBRARY_PATH", str(ROOT / "target/stand-in"))
    monkeypatch.setenv("LD_PRELOAD", str(ROOT / "target/stand-in/libcuda.so.1"))
    result = execute("env/bin/highwater", "record", "--allocator", "highwater", "--", *python("stand_in.py", "served"))
    assert "Highwater's allocator served this run" in result.stderr


def test_cargo_installs_the_last_commit():
    reuse_build = ["--debug", "--target-dir", ROOT / "target"]
    subprocess.run(
        ["cargo", "install", "--git", ROOT.as_uri(), "--locked", "--root", "home", *reuse_build, "highwater"],
        check=True,
    )
    assert_works("home/bin/highwater")
