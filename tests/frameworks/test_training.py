"""Scripts that know nothing of Highwater, against their frameworks' own figures."""

import sys
from pathlib import Path

import pytest
from conftest import PROGRAMS, codes, device, execute, measured_roles, python, record, report, said, written


def test_pytorch_has_the_peak_of_a_profile_from_the_first_line_and_exact_roles():
    plain, done = execute(*python("train_torch.py")), record(python("train_torch.py"))
    assert done.stdout == plain.stdout
    assert done.stderr.startswith(plain.stderr + "highwater: wrote") and "Peak on cpu" in done.stderr
    assert written() == ["recording.highwater"]

    found = report("recording.highwater", "--at", "backward")
    cpu = device(found, "cpu")
    peak = said(execute(*python("torch_peak.py", PROGRAMS / "train_torch.py")))
    assert cpu["peak"]["allocated_bytes"] == pytest.approx(peak, rel=0.001)
    assert measured_roles(cpu["live_at"]) == said(plain)["sizes"]
    assert found["time"]["steps"]["count"] == 3
    assert found["graph"]["data_edges"] > 0
    assert "train_torch.py:" in cpu["live_at_peak"]["largest"][0]["site"]
    assert codes(found) <= {"partly-joined"}


def test_a_program_of_one_step_is_recorded_whole():
    record(python("train_torch.py", 1))
    peak = said(execute(*python("torch_peak.py", PROGRAMS / "train_torch.py", 1)))
    assert device(report(), "cpu")["peak"]["allocated_bytes"] == pytest.approx(peak, rel=0.001)


def test_without_an_optimizer_the_window_ends_by_time():
    loop = "import time, torch\nm = torch.nn.Linear(512, 512)\nfor _ in range(300): m(torch.ones(64, 512)); time.sleep(0.01)"
    record([sys.executable, "-c", loop], "--seconds", 0.3)
    found = report()
    [products] = [op for op in found["time"]["top_ops"] if op["name"] == "aten::addmm"]
    assert 0 < products["count"] < 300
    assert measured_roles(device(found, "cpu")["live_at_peak"]) == {"parameters": 4 * 513 * 512}


def test_data_loader_workers_write_nothing():
    record(python("train_torch.py", 6, "workers"))
    assert written() == ["recording.highwater"]


def test_torchrun_gives_a_file_for_each_rank():
    launcher = [Path(sys.executable).with_name("torchrun"), "--standalone", "--local-addr=127.0.0.1"]
    record([*launcher, "--nproc-per-node=2", PROGRAMS / "train_torch.py"], "-o", "job/")
    paths = sorted(Path("job").iterdir())
    assert [path.name for path in paths] == ["rank0.highwater", "rank1.highwater"]
    first, second = map(report, paths)
    assert (first["rank"], second["rank"]) == (0, 1)
    # The second has twice the batch.
    assert device(second, "cpu")["peak"]["allocated_bytes"] > 1.5 * device(first, "cpu")["peak"]["allocated_bytes"]


def test_a_program_keeps_its_own_profiler():
    done = record(python("train_torch.py", 6, "profile"))
    assert "profiler of its own" in " ".join(done.stderr.split())
    assert "own-profiler" in codes(report())


def test_tensorflow_has_the_peak_of_its_allocator():
    peak = said(record(python("train_tensorflow.py")))
    found = report()
    assert max(memory["peak"]["allocated_bytes"] for memory in found["memory"]) == peak > 0
    assert any("MatMul" in op["name"] for op in found["time"]["top_ops"])


def test_jax_has_the_peak_of_its_compiler():
    peak = said(record(python("train_jax.py")))
    found = report()
    assert device(found, "xla:jit_step")["peak"]["reserved_bytes"] == pytest.approx(peak, rel=0.001)
    assert found["time"]["top_ops"]
    assert len({memory["device"] for memory in found["memory"]}) == len(found["memory"])
