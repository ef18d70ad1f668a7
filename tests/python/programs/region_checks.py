"""What the programs that record regions share."""

import contextlib
import os
import signal
import sys
import threading

import highwater

MIB = 1 << 20


def process_state():
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    return handlers, threading.enumerate(), list(sys.meta_path), list(sys.path), dict(os.environ), sys.getprofile()


@contextlib.contextmanager
def raises(kind, words=""):
    try:
        yield
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__} was raised")


def summary_of(recording, **options):
    assert isinstance(recording, highwater.Recording)
    [summary] = recording.report(**options)["recordings"]
    return summary


def memory_of(summary, device):
    [memory] = [memory for memory in summary["memory"] if memory["device"] == device]
    return memory


def measured_roles(live):
    return {role["role"]: role["bytes"] for role in live["roles"] if role["basis"] == "measured"}


def warning_codes(summary):
    return [warning["code"] for warning in summary["warnings"]]


def phase_peaks(memory):
    return {phase["name"]: phase["peak"]["allocated_bytes"] for phase in memory["phases"]}
