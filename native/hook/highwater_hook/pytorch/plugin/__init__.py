"""Puts Highwater's allocator under PyTorch, and answers the questions that PyTorch would put to its own."""

import ctypes
import os
from collections.abc import Callable
from pathlib import Path

import torch

from ...session import Session
from ...settings import HISTORY_EVENTS
from ..tracker import Tracker
from .graph_trees import GraphTrees
from .statistics import replace_statistics

# These are PyTorch's `reportMemoryUsageToProfiler` and `reportOutOfMemoryToProfiler`.
REPORTING_SYMBOLS = [
    b"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE",
    b"_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE",
]

FailureCallback = ctypes.CFUNCTYPE(None)
# The library may call a callback for as long as the process lives, so none may be garbage collected.
live_callbacks: list[object] = []


def function_address(library: ctypes.CDLL, name: str) -> int | None:
    return ctypes.cast(library[name], ctypes.c_void_p).value


def write_history(library: ctypes.CDLL, path: Path) -> None:
    if library.highwater_write_recording(os.fsencode(path)) != 0:
        raise OSError(library.highwater_last_error().decode())


def replace_allocator(library: ctypes.CDLL, library_path: str) -> None:
    pluggable = torch.cuda.memory.CUDAPluggableAllocator(
        library_path, "highwater_torch_allocate", "highwater_torch_free"
    )
    allocator = pluggable.allocator()
    allocator.set_record_stream_fn(function_address(library, "highwater_record_stream"))
    allocator.set_reset_fn(function_address(library, "highwater_empty_cache"))
    allocator.set_begin_allocate_to_pool(function_address(library, "highwater_torch_begin_pool"))
    allocator.set_end_allocate_to_pool_fn(function_address(library, "highwater_torch_end_pool"))
    allocator.set_release_pool(function_address(library, "highwater_torch_release_pool"))
    torch.cuda.memory.change_current_allocator(pluggable)
    # If this fails, only `cudnn.benchmark` is affected, and PyTorch's own error then names the cause.
    library.highwater_torch_answer_cache_info()


def report_blocks_to(library: ctypes.CDLL, tracker: Tracker) -> None:
    functions = [tracker.memory_replacement(symbol) for symbol in REPORTING_SYMBOLS]
    if all(functions):
        library.highwater_torch_report_to(*map(ctypes.c_void_p, functions))


def install(session: Session, library_path: str, tracker: Tracker | None, on_out_of_memory: Callable[[], None]) -> None:
    library = ctypes.CDLL(library_path)
    library.highwater_last_error.restype = ctypes.c_char_p
    if not hasattr(torch._C, "_cuda_customAllocator"):
        session.warn(
            "allocator-not-replaced", "This PyTorch was built without CUDA, so --allocator highwater had no effect."
        )
        return
    replace_allocator(library, library_path)
    replace_statistics(library)
    GraphTrees(library).replace_functions()
    if tracker is not None:
        report_blocks_to(library, tracker)

    callback = FailureCallback(on_out_of_memory)
    live_callbacks.append(callback)
    library.highwater_start_recording(ctypes.c_size_t(HISTORY_EVENTS), callback)

    def on_cuda_initialized() -> None:
        session.memory_writers["history"] = lambda path: write_history(library, path)

    torch.cuda._lazy_call(session.guarded(on_cuda_initialized))
