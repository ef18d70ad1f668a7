"""Scripts that know nothing of Highwater, against their frameworks' own figures."""

import sys
from pathlib import Path

import pytest
from conftest import (
    PROGRAMS,
    execute,
    files_written,
    measured_roles,
    memory_of,
    printed_json,
    python,
    record,
    report,
    warning_codes,
)

LOOP_WITHOUT_STEPS = """
import time, torch
weights = torch.ones(512, 512)
for _ in range(300):
    torch.ones(64, 512).mm(weights)
    time.sleep(0.01)
"""


def test_pytorch_has_the_peak_of_a_profile_from_the_first_line_and_exact_roles():
    plain = execute(*python("train_torch.py"))
    result = record(python("train_torch.py"), "--dataflow")
    assert result.stdout == plain.stdout
    assert result.stderr.startswith(plain.stderr + "highwater: wrote") and "Peak on cpu" in result.stderr
    assert files_written() == ["recording.highwater"]

    summary = report("recording.highwater", "--at", "backward")
    cpu = memory_of(summary, "cpu")
    peak = printed_json(execute(*python("torch_peak.py", PROGRAMS / "train_torch.py")))
    assert cpu["peak"]["allocated_bytes"] == pytest.approx(peak, rel=0.001)
    # The batch of images and its labels were saved for the backward pass, and the loop still holds them.
    batch_bytes = 32 * (3 * 32 * 32 * 4 + 8)
    assert measured_roles(cpu["live_at"]) == printed_json(plain)["sizes"] | {"activations": batch_bytes}
    assert summary["time"]["steps"]["count"] == 3
    assert summary["graph"]["data_edges"] > 0
    assert "train_torch.py:" in cpu["live_at_peak"]["largest"][0]["site"]
    assert warning_codes(summary) <= {"partly-joined"}


@pytest.mark.every_pytorch
def test_a_steps_flops_are_those_of_pytorchs_own_counter():
    expected = printed_json(record(python("counted.py", "cpu"), "--steps", 2))
    assert report()["time"]["roofline"]["step_flops"] == expected["flops"]


def test_a_program_of_one_step_is_recorded_whole():
    record(python("train_torch.py", 1))
    peak = printed_json(execute(*python("torch_peak.py", PROGRAMS / "train_torch.py", 1)))
    assert memory_of(report(), "cpu")["peak"]["allocated_bytes"] == pytest.approx(peak, rel=0.001)


def test_without_steps_the_window_ends_by_time():
    record([sys.executable, "-c", LOOP_WITHOUT_STEPS], "--seconds", 0.3)
    summary = report()
    [products] = [op for op in summary["time"]["top_ops"] if op["name"] == "aten::mm"]
    assert 0 < products["count"] < 300
    assert memory_of(summary, "cpu")["end"]["events"] == 1 + 300 * 4


def test_data_loader_workers_write_nothing():
    record(python("train_torch.py", 6, "workers"))
    assert files_written() == ["recording.highwater"]


def test_torchrun_gives_a_file_for_each_rank():
    launcher = [Path(sys.executable).with_name("torchrun"), "--standalone", "--local-addr=127.0.0.1"]
    record([*launcher, "--nproc-per-node=2", PROGRAMS / "train_torch.py"], "-o", "job/")
    paths = sorted(Path("job").iterdir())
    assert [path.name for path in paths] == ["rank0.highwater", "rank1.highwater"]
    first, second = map(report, paths)
    assert (first["rank"], second["rank"]) == (0, 1)
    # The second has twice the batch.
    first_peak = memory_of(first, "cpu")["peak"]["allocated_bytes"]
    second_peak = memory_of(second, "cpu")["peak"]["allocated_bytes"]
    assert second_peak > 1.5 * first_peak


def test_a_program_keeps_its_own_profiler():
    result = record(python("train_torch.py", 6, "profile"))
    assert "profiler of its own" in " ".join(result.stderr.split())
    assert "own-profiler" in warning_codes(report())
