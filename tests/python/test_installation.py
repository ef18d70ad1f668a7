"""The installed package has its command and its types."""

import subprocess
import sys
from pathlib import Path

import highwater
from highwater import _command

USER_PROGRAM = """\
import highwater

recording = highwater.open(["a", "b"])
peak: int | None = recording.peak_bytes
recording.fit(1.5)
"""


def test_the_command_is_found_without_the_path(monkeypatch):
    monkeypatch.delenv("HIGHWATER", raising=False)
    monkeypatch.setenv("PATH", "")
    assert Path(_command.path()) == Path(sys.prefix, "bin/highwater").resolve()
    assert subprocess.check_output([_command.path(), "--version"], text=True) == f"highwater {highwater.__version__}\n"


def test_a_type_checker_sees_the_types():
    Path("user.py").write_text(USER_PROGRAM)
    result = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "user.py"], capture_output=True, text=True, check=False
    )
    [error] = [line for line in result.stdout.splitlines() if ": error:" in line]
    assert error.startswith('user.py:5: error: Argument 1 to "fit" of "Recording" has incompatible type "float"')
