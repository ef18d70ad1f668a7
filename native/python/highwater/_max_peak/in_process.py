"""Records a test in pytest's own process, on the devices that the machine has."""

import contextlib
import gc
import sys

import pytest

from .._errors import HighwaterError
from .._recording import Recording
from .._region import record
from . import outcomes
from .limits import Limit, describe_breach
from .names import recording_path

NOTHING_RECORDED = "The test allocated no tensors that Highwater can see."


class RecordedTest:
    def __init__(self, item: pytest.Item, marker: pytest.Mark) -> None:
        self.item = item
        self.marker = marker
        self.is_running = False
        self.region = contextlib.ExitStack()
        self.size: str | None = None
        self.recording: Recording | None = None
        # What keeps the check from being made. It is reported once the test has run.
        self.error: Exception | None = None

    def start(self) -> None:
        try:
            self.size = Limit.of_marker(self.marker).size
            free_earlier_tests()
            self.recording = self.region.enter_context(record())
            self.is_running = True
        except (HighwaterError, OSError) as error:
            self.error = error

    def stop(self) -> None:
        self.is_running = False
        try:
            self.region.close()
        except (HighwaterError, OSError) as error:
            self.error = error

    def judge(self, report: pytest.TestReport) -> None:
        try:
            breach = self.find_breach()
        except (HighwaterError, OSError) as error:
            if outcomes.has_run_cleanly(report):
                outcomes.fail_unchecked(report, error)
            return
        if breach is not None and outcomes.has_run_cleanly(report):
            outcomes.fail_over_limit(report, breach)

    def find_breach(self) -> str | None:
        with recording_path(self.item) as path:
            if self.error is not None:
                raise self.error
            if self.recording is None or self.size is None or not self.recording.peak_bytes:
                raise HighwaterError(NOTHING_RECORDED)
            self.recording.save(path)
            return describe_breach(path, self.size)


def free_earlier_tests() -> None:
    """Frees the tensors that only garbage holds, or the traceback of the last failure, so that they do not count."""
    for name in ("last_exc", "last_type", "last_value", "last_traceback"):
        vars(sys).pop(name, None)
    gc.collect()
