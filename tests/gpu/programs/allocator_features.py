"""Uses one of PyTorch's features that lean on its allocator: `allocator_features.py NAME IS_CARD_REAL`."""

import gc
import json
import sys

import torch

MIB = 1 << 20
# This keeps a stream busy for about a tenth of a second.
SLEEP_CYCLES = 200_000_000
is_card_real = sys.argv[2] == "True"


def block(mib):
    return torch.empty(mib * MIB, dtype=torch.uint8, device="cuda")


def assert_all(tensor, value):
    """The virtual GPU computes nothing."""
    if is_card_real:
        assert bool((tensor == value).all()), f"{tensor} is not all {value}"


def statistics():
    held = block(64)
    block(32)
    stats = torch.cuda.memory_stats()
    assert (stats["allocated_bytes.all.current"], stats["allocated_bytes.all.peak"]) == (held.nbytes, 96 * MIB)
    assert (stats["allocation.all.current"], stats["allocation.all.allocated"]) == (1, 2)
    assert (stats["num_alloc_retries"], stats["num_ooms"]) == (0, 0)
    assert "98304 KiB" in torch.cuda.memory_summary()

    torch.cuda.reset_accumulated_memory_stats()
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == 0
    if hasattr(getattr(torch, "accelerator", None), "max_memory_allocated"):
        assert torch.accelerator.max_memory_allocated() == 96 * MIB
        torch.accelerator.reset_peak_memory_stats()
        torch.accelerator.reset_accumulated_memory_stats()
        torch.accelerator.empty_cache()
        assert torch.accelerator.max_memory_allocated() == torch.accelerator.memory_reserved() == held.nbytes
    return {"keys": len(stats)}


def streams():
    """A block that a slow stream has yet to read must not be given to the next request."""
    side = torch.cuda.Stream()
    source = block(64).fill_(1)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(SLEEP_CYCLES)
        copy = source.clone()
    source.record_stream(side)
    del source
    later = block(64).fill_(2)
    torch.cuda.synchronize()
    assert_all(copy, 1)
    assert_all(later, 2)
    return {}


def graphs():
    """A graph's temporaries stay its own between replays, and are given back with it."""
    source = torch.ones(16 * MIB, device="cuda")
    torch.cuda.synchronize()
    before_bytes = torch.cuda.memory_reserved()
    first = torch.cuda.CUDAGraph()
    second = torch.cuda.CUDAGraph()
    with torch.cuda.graph(first):
        temporary = source * 2
        result = temporary + 1
        temporary_address = temporary.data_ptr()
        del temporary
    with torch.cuda.graph(second, pool=first.pool()):
        doubled = result * 2
    assert doubled.data_ptr() == temporary_address, "graphs that share a pool did not share its memory"

    torch.cuda.empty_cache()
    bystanders = [torch.zeros_like(source) for _ in range(4)]
    source.fill_(3)
    first.replay()
    second.replay()
    assert_all(doubled, 14)
    for bystander in bystanders:
        assert bystander.data_ptr() != temporary_address
        assert_all(bystander, 0)

    held_bytes = torch.cuda.memory_reserved()
    del first, second, result, doubled, bystanders, bystander
    gc.collect()
    torch.cuda.empty_cache()
    # The capture's seed and offset keep one page.
    assert torch.cuda.memory_reserved() <= before_bytes + 2 * MIB
    return {"held_bytes": held_bytes}


def full_card():
    """Fills the card, frees every other block, and asks for nearly all that was freed in one piece."""
    block(1).fill_(0).eq(0).all().item()
    blocks = []
    try:
        while True:
            blocks.append(block(256).fill_(1))
    except torch.OutOfMemoryError as error:
        message = str(error)
    assert message.startswith("CUDA out of memory"), message

    del blocks[::2]
    large = block(256 * (len(blocks) - 2)).fill_(2)
    assert_all(large[-MIB:], 2)
    for kept in blocks:
        assert_all(kept[-MIB:], 1)
    return {"message": message, "large_bytes": large.nbytes}


print(json.dumps(globals()[sys.argv[1]]()))
