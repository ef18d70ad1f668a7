"""Records one region after another on the CPU. PyTorch is imported inside the first."""

import gc
import os
import sys

from region_checks import MIB, measured_roles, memory_of, phase_peaks, process_state, raises, summary_of, warning_codes

import highwater

os.environ["CUDA_VISIBLE_DEVICES"] = ""
with highwater.record() as first:
    import torch

    torch.ones(64, 32) @ torch.ones(32, 16)
assert first.peak_bytes == 4 * (64 * 32 + 32 * 16 + 64 * 16)
assert summary_of(first)["time"]["roofline"]["step_flops"] == 2 * 64 * 32 * 16


def block(mebibytes):
    return torch.empty(mebibytes * MIB, dtype=torch.uint8)


def pytorch_state():
    hooks = dict(sys.modules["torch.optim.optimizer"]._global_optimizer_post_hooks)
    functions = (torch.utils.swap_tensors, torch.autograd.profiler._enable_profiler, torch.cuda._lazy_init)
    return process_state(), hooks, functions, torch._C._autograd._profiler_enabled(), len(torch.cuda._queued_calls)


def check_phases():
    kept = block(1)
    with highwater.record() as recording:
        for name, mebibytes in [("small", 1), ("large", 8), ("backward", 1), ("small", 2)]:
            highwater.mark(name)
            block(mebibytes)
    del kept
    memory = memory_of(summary_of(recording, at="small"), "cpu")
    assert phase_peaks(memory) == {"small": 3 * MIB, "large": 9 * MIB, "backward": 2 * MIB}
    assert (memory["peak_phase"], memory["live_at"]["bytes"]) == ("large", 3 * MIB)
    with raises(highwater.HighwaterError, 'no phase named "smal"; the phases are small, large, backward'):
        recording.report(at="smal")
    recording.save("phases.highwater")


def check_older_memory():
    """NumPy's memory is not PyTorch's, but a tensor that NumPy has only looked at is."""
    import numpy

    freed = block(4)
    shown = block(2)
    views = [shown.numpy(), shown[:16], torch.from_numpy(numpy.zeros(MIB))]
    with highwater.record() as idle:
        pass
    with highwater.record() as recording:
        del freed
        block(3)
    del views
    assert (idle.peak_bytes, recording.peak_bytes) == (6 * MIB, 6 * MIB)
    assert memory_of(summary_of(recording, at="end"), "cpu")["live_at"]["bytes"] == 2 * MIB


def check_training():
    model = torch.nn.Linear(512, 512, bias=False)
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)

    def step():
        optimizer.zero_grad()
        model(torch.ones(8, 512)).sum().backward()
        optimizer.step()

    step()
    before = pytorch_state()
    for steps in (1, 5):
        with highwater.record() as recording:
            for _ in range(steps):
                step()
        assert pytorch_state() == before
        summary = summary_of(recording, at=0)
        roles = measured_roles(memory_of(summary, "cpu")["live_at"])
        assert roles == {"parameters": MIB, "gradients": MIB, "optimizer-state": MIB}
        coverage = summary["coverage"]
        assert (coverage["memory"], coverage["steps"], coverage["last_timed_step"]) == (
            "whole-run",
            steps,
            min(steps, 3),
        )
        assert summary["time"]["roofline"]["step_flops"] >= 2 * 2 * 8 * 512 * 512
        assert warning_codes(summary) == []


def check_failure():
    with raises(RuntimeError, "allocate"), highwater.record() as recording:
        block(1 << 30)
    [failure] = memory_of(summary_of(recording), "cpu")["ooms"]
    assert (failure["requested_bytes"], failure["survived"]) == (1 << 50, False)


def check_own_profiler():
    with torch.autograd.profiler.profile() as profile, highwater.record() as recording:
        block(1)
    assert "aten::empty" in {event.name for event in profile.function_events}
    assert (recording.peak_bytes, warning_codes(summary_of(recording))) == (MIB, ["own-profiler"])


def check_compiled_mark():
    @torch.compile(backend="eager", fullgraph=True)
    def double(value):
        highwater.mark("inside")
        return 2 * value

    assert double(torch.ones(1)) == 2
    with highwater.record():
        assert double(torch.ones(1)) == 2


for check in (check_phases, check_older_memory, check_training, check_failure, check_own_profiler, check_compiled_mark):
    gc.collect()
    check()
