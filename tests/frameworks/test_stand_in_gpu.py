"""The real PyTorch, on the stand-in driver."""

import os
import signal
import sys

import pytest
from conftest import (
    MIB,
    ROOT,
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

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in driver is built only on Linux")
PLUG_IN = ("--allocator", "highwater")
either_allocator = pytest.mark.parametrize("flags", [(), PLUG_IN], ids=["pytorch", "highwater"])


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(ROOT / "target/stand-in"))
    monkeypatch.setenv("LD_PRELOAD", str(ROOT / "target/stand-in/libcuda.so.1"))


def gpu(path="recording.highwater", *flags):
    return memory_of(report(path, *flags), "cuda:0")


def test_running_out_leaves_a_recording_that_names_the_cause():
    result = record(python("stand_in.py", "fragmented"), status=1)
    assert "torch.OutOfMemoryError" in result.stderr and "Out of memory: " in result.stderr
    [oom] = gpu()["ooms"]
    assert (oom["cause"], oom["requested_bytes"], oom["allocated_bytes"]) == ("fragmentation", 200 * MIB, 520 * MIB)
    assert "stand_in.py:" in oom["site"]


def test_the_plug_in_serves_what_fragments_pytorchs_allocator():
    record(python("stand_in.py", "fragmented"), *PLUG_IN)
    assert gpu()["ooms"] == []
    assert "allocator-replaced" in warning_codes(report())


@either_allocator
def test_a_failure_that_is_caught_and_then_leaves_the_history_has_its_own_file(flags):
    kind, message = printed_json(record(python("stand_in.py", "caught"), "--events", 50, *flags))
    assert kind == "OutOfMemoryError" and message.startswith("CUDA out of memory")
    assert gpu()["ooms"] == [] and gpu()["end"]["events"] <= 50
    [oom] = gpu("recording.oom.highwater")["ooms"]
    assert (oom["cause"], oom["requested_bytes"]) == ("capacity", 600 * MIB)


@either_allocator
def test_memory_outside_the_framework_is_a_cause(flags):
    record(python("stand_in.py", "crowded"), *flags)
    [oom] = gpu()["ooms"]
    assert (oom["cause"], oom["outside_bytes"], oom["device_bytes"]) == ("outside", 700 * MIB, 1024 * MIB)


@either_allocator
def test_steps_roles_and_the_peak_on_a_gpu(flags):
    peak, _ = printed_json(record(python("stand_in.py", "training"), *flags))
    memory = gpu()
    assert memory["peak"]["allocated_bytes"] == peak == 128 * MIB
    roles = {"parameters": 16 * MIB, "gradients": 16 * MIB, "optimizer-state": 32 * MIB}
    assert measured_roles(memory["live_at_peak"]) == roles
    assert (memory["steps"]["count"], memory["outside_bytes"]) == (8, 100 * MIB)


@either_allocator
def test_a_killed_process_leaves_what_it_last_wrote_out(flags):
    with running_under_record(python("stand_in.py", "waiting"), *flags) as process:
        process.send_signal(signal.SIGUSR2)
        wait_for_file(process)
        os.kill(process.program_id, signal.SIGKILL)
        process.communicate(timeout=120)
    assert gpu()["peak"]["requested_bytes"] == 100 * MIB
    assert "unfinished" in warning_codes(report())


def test_the_plug_in_serves_tensors():
    addresses, allocated = printed_json(record(python("stand_in.py", "served"), *PLUG_IN))
    large, empty, small = addresses
    assert empty == 0
    assert large % 256 == 0 and small % 256 == 0
    assert not large <= small < large + 3 * MIB
    peak = gpu()["peak"]
    assert (peak["requested_bytes"], peak["allocated_bytes"]) == (3 * MIB + 4000, allocated)


def test_the_plug_in_holds_a_block_until_the_other_stream_is_done():
    first, while_busy, afterwards = printed_json(record(python("stand_in.py", "delayed"), *PLUG_IN))
    assert while_busy != first == afterwards
