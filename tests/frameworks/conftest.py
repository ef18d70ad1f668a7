import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("HIGHWATER", ROOT / "target/release/highwater"))
PROGRAMS = Path(__file__).parent / "programs"
MIB = 1 << 20


def execute(*command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, check=False, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def python(program, *arguments):
    return [sys.executable, PROGRAMS / program, *arguments]


def record(command, *flags, **options):
    return execute(BINARY, "record", *flags, "--", *command, **options)


def said(done):
    """A program's last line is what it knows to be true."""
    return json.loads(done.stdout.splitlines()[-1])


def report(path="recording.highwater", *flags):
    [found] = json.loads(execute(BINARY, "report", path, "--json", *flags).stdout)["recordings"]
    return found


def device(found, name):
    [memory] = [memory for memory in found["memory"] if memory["device"] == name]
    return memory


def codes(found):
    return {warning["code"] for warning in found["warnings"]}


def measured_roles(live):
    return {role["role"]: role["bytes"] for role in live["roles"] if role["basis"] == "measured"}


def written():
    return sorted(path.name for path in Path().iterdir())


@contextlib.contextmanager
def recording(command, *flags):
    """Gives the command's process once the program has said that it is under way."""
    command = list(map(str, [BINARY, "record", *flags, "--", *command]))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
        try:
            process.program = int(process.stdout.readline())
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_for_file(process):
    assert any("highwater: wrote" in line for line in process.stderr)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
