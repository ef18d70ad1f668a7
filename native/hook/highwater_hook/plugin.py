"""Puts Highwater's allocator under PyTorch, and answers what PyTorch would ask of its own."""

import ctypes
import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .pytorch_history import EVENTS
from .session import Session

KINDS = ("requested", "allocated", "reserved")
FailureCallback = ctypes.CFUNCTYPE(None)
# The library calls it for as long as the process lives.
callbacks: list[object] = []


class Stats(ctypes.Structure):
    _fields_ = tuple((f"{kind}_{when}", ctypes.c_uint64) for when in ("current", "peak") for kind in KINDS)


def install(torch: Any, session: Session, path: str, on_failure: Callable[[], None]) -> None:
    library = ctypes.CDLL(path)
    library.highwater_last_error.restype = ctypes.c_char_p

    def address(name: str) -> int | None:
        return ctypes.cast(library[name], ctypes.c_void_p).value

    def dump(file: Path) -> None:
        if library.highwater_write_recording(os.fsencode(file)) != 0:
            raise OSError(library.highwater_last_error().decode())

    def memory_stats(device: int) -> dict[str, Any]:
        stats = Stats()
        library.highwater_get_stats(device, ctypes.byref(stats))
        sizes = {kind: {when: getattr(stats, f"{kind}_{when}") for when in ("current", "peak")} for kind in KINDS}
        named: dict[str, Any] = defaultdict(dict)
        for kind, size in {**sizes, "active": sizes["allocated"]}.items():
            named[f"{kind}_bytes"]["all"] = size
        return dict(named)

    def on_gpu() -> None:
        session.dump_history = dump

    if not hasattr(torch._C, "_cuda_customAllocator"):
        session.warn("allocator-not-replaced", "This PyTorch was built without CUDA, so its allocator is its own.")
        return
    plugged = torch.cuda.memory.CUDAPluggableAllocator(path, "highwater_torch_allocate", "highwater_free")
    hooks = plugged.allocator()
    hooks.set_record_stream_fn(address("highwater_record_stream"))
    hooks.set_reset_fn(address("highwater_empty_cache"))
    hooks.set_begin_allocate_to_pool(address("highwater_torch_refuse_pool"))
    torch.cuda.memory.change_current_allocator(plugged)
    torch._C._cuda_memoryStats = memory_stats
    # The compiler hashes these functions, which it cannot do with one of a C library.
    torch._C._cuda_resetPeakMemoryStats = lambda device: library.highwater_reset_peaks(device)
    callbacks.append(FailureCallback(on_failure))
    library.highwater_start_recording(ctypes.c_size_t(EVENTS), callbacks[-1])
    torch.cuda._lazy_call(session.guarded(on_gpu))
