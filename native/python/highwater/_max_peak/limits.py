"""Reads a test's marker, and checks a recording against it."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from .. import _quiet_command
from .._errors import HighwaterError

USAGE = 'Write max_peak("2GiB"), max_peak(gpu="a100-80gb") or max_peak("2GiB", gpu="a100-80gb", gpus=8).'
LISTED_HOLDERS = 10
LIMIT_BROKEN_STATUS = 1
# A line that begins like this is in a paragraph about memory.
MEMORY_LINE = re.compile(
    r"^(Does not fit|Out of memory|Leak|Live |Other peaks|Coverage|Warning|This is a dry run)", re.MULTILINE
)


@dataclass(frozen=True)
class Limit:
    size: str | None
    gpu: str | None
    gpus: int

    @classmethod
    def of_marker(cls, marker: pytest.Mark) -> "Limit":
        try:
            limit = cls.of_arguments(*marker.args, **marker.kwargs)
        except TypeError:
            raise HighwaterError(f"The marker has an argument that it does not take. {USAGE}") from None
        if limit.size is None and limit.gpu is None:
            raise HighwaterError(f"The marker has neither a size nor a card. {USAGE}")
        if limit.gpu is None and limit.gpus != 1:
            raise HighwaterError(f"The marker has a number of cards, but names no card. {USAGE}")
        if limit.size is not None:
            check_flag("report", f"--max-peak={limit.size}")
        if limit.gpu is not None:
            check_flag("dry-run", f"--gpu={limit.gpu}")
            check_flag("dry-run", f"--gpus={limit.gpus}")
        return limit

    @classmethod
    def of_arguments(cls, size: str | int | None = None, *, gpu: str | None = None, gpus: int = 1) -> "Limit":
        return cls(None if size is None else str(size), gpu, gpus)


def check_flag(command: str, flag: str) -> None:
    """Has the command judge a value. It reads the flags before `--help`, and then does no work."""
    result = _quiet_command.run(command, flag, "--help")
    if result.returncode != 0:
        complaint = result.stderr.partition("\n")[0]
        _flag, _, cause = complaint.partition("': ")
        raise HighwaterError(f"The marker's value {flag.partition('=')[2]!r} is wrong: {cause or complaint}")


def report_on(path: Path, *flags: str) -> subprocess.CompletedProcess[str]:
    result = _quiet_command.run("report", f"--rows={LISTED_HOLDERS}", *flags, "--", path.name, folder=path.parent)
    if result.returncode not in (0, LIMIT_BROKEN_STATUS):
        raise HighwaterError(result.stderr.replace(f"highwater: {path.name}: ", "").strip())
    return result


def describe_breach(path: Path, size: str) -> str | None:
    """Returns None if the recording's peak is within the size."""
    result = report_on(path, f"--max-peak={size}")
    if result.returncode == 0:
        return None
    return result.stderr.replace(f"highwater: {path.name}: ", "") + about_memory(result.stdout)


def about_memory(report: str) -> str:
    """The paragraphs of a report that explain its peak, with their caveats. The rest is mostly about time."""
    paragraphs = [paragraph for paragraph in report.split("\n\n") if MEMORY_LINE.search(paragraph)]
    return "".join(f"\n{paragraph.rstrip()}\n" for paragraph in paragraphs).rstrip()
