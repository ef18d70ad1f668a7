"""Gives `torch.cuda.memory_stats`, and all that is built on it, the figures of Highwater's allocator."""

import ctypes
from typing import Any

import torch

# PyTorch's allocator has these, and ours has nothing like them. They read as 0, as they do under `cudaMallocAsync`.
ABSENT_POOLS = ["small_pool", "large_pool"]
ABSENT_POOLED_STATISTICS = ["segment", "inactive_split", "inactive_split_bytes"]
ABSENT_STATISTICS = ["oversize_allocations", "oversize_segments"]


class Counter(ctypes.Structure):
    """The struct `highwater_counter` of `highwater_allocator.h`, with PyTorch's names for its fields."""

    _fields_ = (
        ("current", ctypes.c_uint64),
        ("peak", ctypes.c_uint64),
        ("allocated", ctypes.c_uint64),
        ("freed", ctypes.c_uint64),
    )

    def to_dict(self) -> dict[str, int]:
        return {"current": self.current, "peak": self.peak, "allocated": self.allocated, "freed": self.freed}

    def by_pool(self) -> dict[str, dict[str, int]]:
        return {"all": self.to_dict(), **{pool: Counter().to_dict() for pool in ABSENT_POOLS}}


class Counters(ctypes.Structure):
    """The struct `highwater_counters`."""

    _fields_ = (
        ("blocks", Counter),
        ("requested_bytes", Counter),
        ("allocated_bytes", Counter),
        ("reserved_bytes", Counter),
        ("device_allocs", ctypes.c_uint64),
        ("device_frees", ctypes.c_uint64),
        ("retries", ctypes.c_uint64),
        ("failures", ctypes.c_uint64),
    )


def nested_statistics(counters: Counters) -> dict[str, Any]:
    return {
        "allocation": counters.blocks.by_pool(),
        "active": counters.blocks.by_pool(),
        "requested_bytes": counters.requested_bytes.by_pool(),
        "allocated_bytes": counters.allocated_bytes.by_pool(),
        "active_bytes": counters.allocated_bytes.by_pool(),
        "reserved_bytes": counters.reserved_bytes.by_pool(),
        "num_device_alloc": counters.device_allocs,
        "num_device_free": counters.device_frees,
        "num_alloc_retries": counters.retries,
        "num_ooms": counters.failures,
        "num_sync_all_streams": 0,
        "max_split_size": -1,
        **{name: Counter().by_pool() for name in ABSENT_POOLED_STATISTICS},
        **{name: Counter().to_dict() for name in ABSENT_STATISTICS},
    }


def replace_statistics(library: ctypes.CDLL) -> None:
    # torch.compile hashes these, so they must be plain Python functions and not those of a C library.
    def get_statistics(device: int) -> dict[str, Any]:
        counters = Counters()
        library.highwater_get_counters(device, ctypes.byref(counters))
        return nested_statistics(counters)

    def reset_peaks(device: int) -> None:
        library.highwater_reset_peaks(device)

    def reset_totals(device: int) -> None:
        library.highwater_reset_totals(device)

    replacements = {
        "_cuda_memoryStats": get_statistics,
        "_cuda_resetPeakMemoryStats": reset_peaks,
        "_cuda_resetAccumulatedMemoryStats": reset_totals,
        # `torch.accelerator` would go on asking PyTorch's own allocator.
        "_accelerator_isAllocatorInitialized": torch.cuda.is_initialized,
        "_accelerator_emptyCache": torch.cuda.empty_cache,
        "_accelerator_getDeviceStats": get_statistics,
        "_accelerator_resetPeakStats": reset_peaks,
        "_accelerator_resetAccumulatedStats": reset_totals,
    }
    for name, replacement in replacements.items():
        if hasattr(torch._C, name):
            setattr(torch._C, name, replacement)
