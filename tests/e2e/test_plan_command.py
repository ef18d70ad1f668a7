"""What `highwater plan` does before PyTorch runs. tests/frameworks has the rest."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import BINARY, run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a dry run needs Linux")


def refusal(*arguments):
    return run("plan", "--gpu", "t4", *arguments, status=2).stderr.decode()


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["--batch", "8", "--", "true"], "--batch needs {batch}"),
        (["--vary", "seq", "--", "true", "{tokens}"], "--vary seq needs {seq}"),
        (["--vary", "seq", "--", "true", "{seq}", "{batch}"], "give {batch} its value with --batch"),
        (["--vary", "seq=0", "--", "true", "{seq}"], "a number from 1 up"),
        (["--vary", "width", "--model", "gpt2"], "--vary takes batch or seq"),
        (["--train", "lora", "--", "true"], "cannot be used with"),
        (["--", "./absent"], "./absent cannot be run"),
    ],
)
def test_a_question_that_cannot_be_asked_is_told_why(arguments, advice):
    assert advice in refusal(*arguments)


def test_the_placeholders_are_filled_and_a_failing_program_shows_its_error():
    Path("train.py").write_text("import json, sys\nprint('loading')\nraise KeyError(json.dumps(sys.argv[1:]))")
    message = refusal("--vary", "seq=64", "--batch", "3", "--", sys.executable, "train.py", "-t={seq}", "{batch}", "{}")
    assert "loading" in message
    assert message.splitlines()[-1].endswith(f"nothing can be planned: KeyError: '{json.dumps(['-t=64', '3', '{}'])}'")


def test_ctrl_c_ends_a_trial_that_ignores_it_and_leaves_no_files():
    os.mkfifo("started")
    os.mkdir("scratch")
    source = "import os, signal, time\nsignal.signal(2, signal.SIG_IGN)\n"
    Path("train.py").write_text(source + "with open('started', 'w') as f: f.write(str(os.getpid()))\ntime.sleep(600)")
    command = [BINARY, "plan", "--gpu", "t4", "--", sys.executable, "train.py"]
    environment = {**os.environ, "TMPDIR": os.path.abspath("scratch")}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as plan:
        program_id = int(Path("started").read_text())
        plan.send_signal(signal.SIGINT)
        assert "stopped before its first trial had finished" in plan.stderr.read()
    assert plan.returncode == 2
    assert not Path(f"/proc/{program_id}").exists()
    assert os.listdir("scratch") == []
