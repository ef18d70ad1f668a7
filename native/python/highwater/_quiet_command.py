"""Runs the command for its text, without letting any of it reach the user."""

import subprocess
from pathlib import Path

from . import _command


def run(*arguments: str, folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    """Reports name a file as it was given, so a caller gives only the file's name, and its folder apart."""
    return subprocess.run(
        [_command.path(), *arguments],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
