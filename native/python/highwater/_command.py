"""Finds and runs the `highwater` command that was installed with this package."""

import codecs
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import IO

from ._errors import HighwaterError

_DISTRIBUTION = "highwater-profiler"
_NAME = "highwater.exe" if os.name == "nt" else "highwater"
_EXIT_LIMIT_BROKEN = 1
_MESSAGE_PREFIX = "highwater: "
_USAGE_ERROR_PREFIX = "error: "
_POLL_SECONDS = 0.1
# A program that is told to stop gets this long to write its recording and end.
_STOP_SECONDS = 10
_KEPT_CHARACTERS = 1 << 16


def path() -> str:
    """The command's path. The variable HIGHWATER overrides it. An environment need not be activated."""
    if chosen := os.environ.get("HIGHWATER"):
        return chosen
    # `pip install --target` puts the command beside the package.
    for candidate in [*_installed_commands(), Path(__file__).parent.parent / "bin" / _NAME]:
        if candidate.is_file():
            return str(candidate.resolve())
    if found := shutil.which(_NAME):
        return found
    raise HighwaterError(f"the highwater command was not found; install {_DISTRIBUTION} again")


def _installed_commands() -> list[Path]:
    try:
        files = metadata.files(_DISTRIBUTION) or []
    except metadata.PackageNotFoundError:
        return []
    return [Path(file.locate()) for file in files if file.name == _NAME]


def run(arguments: Sequence[str]) -> bytes:
    """Returns the command's standard output, and copies its standard error to `sys.stderr` as it comes.

    A broken limit is an answer. Any other failure raises the command's message.
    """
    # A pipe would stay open for as long as any process lives that the program has left behind.
    with (
        tempfile.TemporaryFile() as output,
        tempfile.NamedTemporaryFile(mode="ab") as log,
        open(log.name, "rb") as log_reader,
    ):
        relay = _Relay(log_reader)
        try:
            process = subprocess.Popen([path(), *arguments], stdout=output, stderr=log)
        except OSError as error:
            raise HighwaterError(f"{path()}: cannot be run: {error.strerror}") from None
        try:
            while not _has_ended(process, _POLL_SECONDS):
                relay.copy()
        finally:
            _stop(process)
            relay.copy()
        if process.returncode not in (0, _EXIT_LIMIT_BROKEN):
            raise HighwaterError(_message(relay.last_text, process.returncode))
        output.seek(0)
        return output.read()


class _Relay:
    """Copies a growing file to `sys.stderr`, which in a notebook is not the process's own standard error."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self.last_text = ""

    def copy(self) -> None:
        text = self._decoder.decode(self._file.read())
        self.last_text = (self.last_text + text)[-_KEPT_CHARACTERS:]
        if text and sys.stderr is not None:
            sys.stderr.write(text)
            sys.stderr.flush()


def _has_ended(process: subprocess.Popen[bytes], within_seconds: float) -> bool:
    try:
        process.wait(within_seconds)
    except subprocess.TimeoutExpired:
        return False
    return True


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Ends a command that is still running, as after Ctrl-C. It passes the signal on to its programs."""
    process.terminate()
    if not _has_ended(process, _STOP_SECONDS):
        process.kill()
        process.wait()


def _message(standard_error: str, status: int) -> str:
    if status > 0:
        if standard_error.startswith(_USAGE_ERROR_PREFIX):
            first_paragraph = standard_error.partition("\n\n")[0]
            return " ".join(first_paragraph.removeprefix(_USAGE_ERROR_PREFIX).split())
        # The program's last line may have no end, as with a progress bar.
        for line in reversed(standard_error.splitlines()):
            if _MESSAGE_PREFIX in line:
                return line.partition(_MESSAGE_PREFIX)[2]
        return f"the highwater command failed with status {status}"
    return f"the highwater command was ended by signal {-status}"
