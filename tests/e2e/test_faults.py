"""Limits, full disks, closed pipes and Ctrl-C."""

import gzip
import os
import resource
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import BINARY, FIXTURES, MLP, RESNET, run
from playwright.sync_api import expect

PAST_LIMITS = {
    "nodes": lambda: (FIXTURES / "tensorflow/mlp.costgraph.pb").read_bytes() * 30 + b"\x0a\x00" * (1 << 22),
    "unpacks to over": lambda: gzip.compress(b'{"traceEvents": [], "x": "' + b" " * (100 << 20)),
    "deep": lambda: b'{"traceEvents": [{"ph": "X", "args": {"x": ' + b"[" * 1000,
    "1 PiB": lambda: b"a 1 9000000000000000000\n",
}


@pytest.mark.parametrize("reason", PAST_LIMITS)
def test_a_file_past_a_limit_is_refused_natively_and_in_the_browser(reason, page, view):
    Path("input").write_bytes(PAST_LIMITS[reason]())
    message = run("report", "input", status=2).stderr.decode().removeprefix("highwater: ").strip()
    assert "past Highwater's limit" in message and reason in message
    page.goto(view())
    page.set_input_files("input[type=file]", "input")
    expect(page.get_by_role("alert")).to_have_text(message)


def test_a_full_disk_leaves_the_older_file_and_no_draft():
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    Path("out").write_text("older")
    done = run("export", RESNET, "--to", "chrome", "-o", "out", preexec_fn=limit, status=2)
    assert b"out: cannot be written" in done.stderr
    assert (os.listdir(), Path("out").read_text()) == (["out"], "older")


def test_a_closed_pipe_ends_quietly():
    command = [BINARY, "export", RESNET, "--to", "chrome", "-o", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(1)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_ctrl_c_leaves_only_whole_files():
    Path("job").mkdir()
    for rank in range(500):
        Path(f"job/rank{rank}").symlink_to(MLP)
    os.mkfifo("never")
    # A job in the background would inherit that the signal is ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    command = [BINARY, "export", "job", "never", "--to", "parquet", "-o", "tables"]
    with subprocess.Popen(command) as process:
        while not any(Path("tables").glob("spans/*/*/part-*")):
            assert process.poll() is None
        process.send_signal(signal.SIGINT)
        assert process.wait() == -signal.SIGINT
    files = [path for path in Path("tables").rglob("*") if path.is_file()]
    assert all(path.suffix == ".parquet" and path.read_bytes().endswith(b"PAR1") for path in files)
