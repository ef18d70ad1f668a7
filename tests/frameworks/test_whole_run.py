"""A recording has the peak of the whole run, says what it covers, and takes bounded room."""

import sys

import pytest
from conftest import (
    BINARY,
    MIB,
    execute,
    files_written,
    memory_of,
    printed_json,
    python,
    record,
    report,
    site_marked,
    warning_codes,
)

FAKE_TRAINING = """
import torch
with torch._subclasses.FakeTensorMode():
    model = torch.nn.Linear(50_000, 50_000)
    model(torch.ones(8, 50_000)).sum().backward()
"""
# Only a debugging build of Python has this function, and the tracker does not know such a build's structs.
UNTRACKED_TRAINING = """
import runpy, sys
sys.gettotalrefcount = None
runpy.run_path(sys.argv.pop())
"""


@pytest.mark.every_pytorch
def test_the_peak_of_threads_loaded_tensors_and_forked_children_outlasts_the_latest_events():
    record(python("whole_run/hidden_peak.py"), "--events", 100)
    assert files_written() == ["recording.highwater", "recording.process2.highwater"]
    summary = report("recording.highwater", "--at", "end")
    cpu = memory_of(summary, "cpu")
    assert cpu["peak"]["allocated_bytes"] == 112 * MIB
    assert cpu["live_at_peak"]["largest"][0]["site"] == site_marked("whole_run/hidden_peak.py", "peak")
    assert cpu["live_at"]["bytes"] == 16 * 16 * 4
    coverage = summary["coverage"]
    assert (coverage["memory"], coverage["steps"]) == ("peak-and-latest", 200)
    assert (coverage["first_timed_step"], coverage["last_timed_step"]) == (2, 4)
    [products] = [op for op in summary["time"]["top_ops"] if op["name"] == "aten::mm"]
    assert products["count"] == 3
    execute(BINARY, "report", "recording.highwater", "--max-peak", "100MiB", status=1)

    assert memory_of(report("recording.process2.highwater"), "cpu")["peak"]["allocated_bytes"] == 50 * MIB


@pytest.mark.every_pytorch
def test_a_window_of_very_many_ops_is_cut_short():
    figures = printed_json(record(python("whole_run/tiny_ops.py"), "--steps", 2))
    assert figures["extra_bytes"] < 500_000_000 and figures["file_bytes"] < 200_000_000
    summary = report()
    assert "window-full" in warning_codes(summary) and summary["coverage"]["steps"] == 3
    [additions] = [op for op in summary["time"]["top_ops"] if op["name"] == "aten::add"]
    assert 1000 < additions["count"] < 300_000


@pytest.mark.every_pytorch
def test_fake_tensors_get_a_pointer_to_dry_runs():
    result = record([sys.executable, "-c", FAKE_TRAINING])
    assert "highwater dry-run" in result.stderr and files_written() == []


def test_without_the_tracker_the_profiled_steps_are_recorded():
    record([sys.executable, "-c", UNTRACKED_TRAINING, python("train_torch.py")[1]])
    summary = report()
    assert "not-tracked" in warning_codes(summary) and summary["coverage"]["memory"] == "while-profiled"
    untracked_peak = memory_of(summary, "cpu")["peak"]["allocated_bytes"]
    record(python("train_torch.py"))
    assert untracked_peak == pytest.approx(memory_of(report(), "cpu")["peak"]["allocated_bytes"], rel=0.001)


@pytest.mark.every_pytorch
def test_a_range_that_outlasts_its_window_does_not_end_in_the_next(monkeypatch):
    # The first window's memory then goes back to the system, so that any use of it crashes.
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "16384")
    record(python("whole_run/native_ranges.py"))
    summary = report()
    assert "recorder-fault" not in warning_codes(summary)
    assert (summary["coverage"]["first_timed_step"], summary["coverage"]["last_timed_step"]) == (2, 4)


@pytest.mark.every_pytorch
def test_no_swap_of_tensors_and_no_native_range_fails_because_of_a_window():
    record(python("whole_run/swaps_and_ranges.py"))
    summary = report()
    assert "recorder-fault" not in warning_codes(summary)
    assert (summary["coverage"]["first_timed_step"], summary["coverage"]["last_timed_step"]) == (3, 5)


@pytest.mark.every_pytorch
def test_a_program_that_recompiles_in_every_step_is_told_so():
    record(python("whole_run/recompiles.py"))
    [finding] = [finding for finding in report()["findings"] if finding["kind"] == "recompilation"]
    assert "3 times in 3 steps" in finding["message"]


def test_an_evaluation_after_the_window_has_the_peak_of_a_profile_of_the_whole_run():
    program = python("whole_run/late_peak.py")
    record(program)
    peak = printed_json(execute(*python("torch_peak.py", program[1])))
    assert memory_of(report(), "cpu")["peak"]["allocated_bytes"] == peak > 3 * 64 * MIB
