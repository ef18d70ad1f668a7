"""`record` on real training programs, on the virtual GPU and without a dry run's hook."""

import json
import signal
from pathlib import Path

import pytest
from conftest import (
    BINARY,
    MIB,
    TIMEOUT_SECONDS,
    execute,
    measured_roles,
    memory_of,
    printed_json,
    python,
    record,
    report,
    running_under_record,
    wait_for_file,
    warning_codes,
)

pytestmark = pytest.mark.every_pytorch

# The profiler's window opens and closes within this many steps.
STEPS = 8


def assert_has_the_training(device, figures):
    summary = report()
    assert "recorder-fault" not in warning_codes(summary), summary["warnings"]
    memory = memory_of(summary, device)
    assert memory["peak"]["allocated_bytes"] == figures["peak"]
    assert memory["steps"]["count"] == STEPS
    # The batch is tiny, so the peak is within the optimizer's update.
    roles = measured_roles(memory["live_at_peak"])
    assert roles["parameters"] == roles["gradients"] == roles["optimizer-state"] == figures["parameter_bytes"]


def recorded_ops():
    time = report()["time"]
    return {op["name"] for op in time["top_ops"]} if time else set()


def test_the_virtual_gpu_is_as_strict_as_a_real_one(virtual_gpu):
    virtual_gpu(count=3)
    assert printed_json(execute(*python("on_gpu/strictness.py"))) == {
        "counted_by_nvml": 3,
        "started_by_nvml": False,
        "counted_by_driver": 2,
        "contexts_at_start": [],
        "contexts_after_tensor": [1],
        "contexts_after_synchronize": [0, 1],
        "ran_out": True,
        "profiled": True,
    }


def test_a_program_can_choose_its_gpus_late(virtual_gpu):
    virtual_gpu(count=3)
    plain = printed_json(execute(*python("on_gpu/late_choice.py")))
    assert printed_json(record(python("on_gpu/late_choice.py"))) == plain
    assert plain == {"had_started": False, "devices": 1, "by_driver": 1}


def test_training_on_the_second_gpu_is_recorded_and_leaves_the_first_alone(virtual_gpu):
    virtual_gpu(count=2)
    figures = printed_json(record(python("on_gpu/training.py", "cuda:1", STEPS)))
    assert_has_the_training("cuda:1", figures)
    assert any(figures["was_profiled"]) and not figures["was_profiled"][-1]
    assert recorded_ops()
    assert figures["contexts"] == [1]


def test_with_memory_only_the_profiler_never_starts(virtual_gpu):
    virtual_gpu()
    figures = printed_json(record(python("on_gpu/training.py", "cuda:0", STEPS), "--memory-only"))
    assert figures["was_profiled"] == [False] * STEPS
    assert recorded_ops() == set()
    assert_has_the_training("cuda:0", figures)


def test_a_save_imports_nothing(virtual_gpu):
    virtual_gpu()
    with running_under_record(python("on_gpu/waiting.py")) as process:
        process.send_signal(signal.SIGUSR2)
        wait_for_file(process)
        assert memory_of(report(), "cuda:0")["peak"]["allocated_bytes"] == 100 * MIB
        Path("go-on").touch()
        output, _ = process.communicate(timeout=TIMEOUT_SECONDS)
    assert json.loads(output) == {"imported": [], "has_inductor": False}


def test_an_early_peak_outlasts_the_history(virtual_gpu):
    virtual_gpu()
    peak = printed_json(record(python("on_gpu/early_peak.py"), "--events", 200))
    summary = report()
    assert memory_of(summary, "cuda:0")["peak"]["allocated_bytes"] == peak > 300 * MIB
    execute(BINARY, "report", "recording.highwater", "--max-peak", "300MiB", status=1)
    assert "recorder-fault" not in warning_codes(summary), summary["warnings"]
    assert summary["coverage"]["steps"] == 1000
    assert len(memory_of(report("recording.end.highwater"), "cuda:0")["ooms"]) == 1
