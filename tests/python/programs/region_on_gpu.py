"""Records one region after another on a GPU of 1 GiB. CUDA is started inside the first."""

import torch
from region_checks import MIB, measured_roles, memory_of, phase_peaks, raises, summary_of, warning_codes

import highwater


def block(mebibytes):
    return torch.empty(mebibytes * MIB, dtype=torch.uint8, device="cuda")


with highwater.record() as unused:
    pass
assert not torch.cuda.is_initialized()

with highwater.record() as first:
    block(100)
assert first.peak_bytes == 100 * MIB
assert summary_of(first)["coverage"]["has_time"]
assert not torch._C._cuda_isHistoryEnabled()

model = torch.nn.Linear(1024, 1024, bias=False, device="cuda")
with highwater.record() as idle:
    pass
assert measured_roles(memory_of(summary_of(idle), "cuda:0")["live_at_peak"]) == {"parameters": 4 * MIB}
assert warning_codes(summary_of(idle)) == []

optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
for _ in range(2):
    torch.cuda.reset_peak_memory_stats()
    with highwater.record() as recording:
        highwater.mark("train")
        optimizer.zero_grad()
        model(torch.ones(8, 1024, device="cuda")).sum().backward()
        optimizer.step()
        held_bytes = torch.cuda.memory_allocated()
        highwater.mark("eval")
        block(40)
    summary = summary_of(recording, at="eval")
    memory = memory_of(summary, "cuda:0")
    assert recording.peak_bytes == torch.cuda.max_memory_allocated() == held_bytes + 40 * MIB
    assert phase_peaks(memory)["train"] < phase_peaks(memory)["eval"] == recording.peak_bytes
    roles = measured_roles(memory["live_at"])
    assert [roles[role] for role in ("parameters", "gradients", "optimizer-state")] == [4 * MIB] * 3
    assert (summary["coverage"]["memory"], summary["coverage"]["last_timed_step"]) == ("whole-run", 1)
    assert "history-starts-late" not in warning_codes(summary)

with raises(torch.OutOfMemoryError), highwater.record() as failed:
    blocks = [block(300) for _ in range(4)]
[failure] = memory_of(summary_of(failed), "cuda:0")["ooms"]
assert (failure["requested_bytes"], failure["survived"]) == (300 * MIB, False)

# The program's own history goes on, and what it holds from before the region is not the region's.
torch.cuda.memory._record_memory_history(stacks="python")
block(200)
with highwater.record() as recording:
    block(20)
assert recording.peak_bytes == torch.cuda.memory_allocated() + 20 * MIB
assert torch._C._cuda_isHistoryEnabled()
