"""The CPU's blocks that are older than a window, for systems on which only the profiler sees the CPU's memory."""

import time
import weakref
from typing import Any

import torch

from ..instances import find_instances
from ..notes import OlderBlock
from .tensors import block_address, dense_tensors


def cpu_storages() -> dict[int, Any]:
    """The storage of every CPU tensor that Python can reach, by its address."""
    with torch._C.DisableTorchFunction():
        tensors = dense_tensors(find_instances(torch.Tensor))
        tensors += dense_tensors([tensor.grad for tensor in tensors if tensor.is_leaf])
        return {block_address(tensor): tensor.untyped_storage() for tensor in tensors if tensor.is_cpu}


class OlderCpuBlocks:
    """Lists the blocks that the CPU holds at this moment, and notes when each one is freed."""

    def __init__(self) -> None:
        self.blocks: list[OlderBlock] = []
        self.finalizers: list[Any] = []
        for address, storage in cpu_storages().items():
            # A storage that cannot be resized is NumPy's or a file's, and not from PyTorch's allocator.
            if storage.resizable() and storage.nbytes():
                self.watch(address, storage)

    def watch(self, address: int, storage: Any) -> None:
        block = OlderBlock(address=address, bytes=storage.nbytes(), freed_ns=None)
        finalizer = weakref.finalize(storage, note_free, block)
        finalizer.atexit = False
        self.blocks.append(block)
        self.finalizers.append(finalizer)

    def stop_watching(self) -> None:
        for finalizer in self.finalizers:
            finalizer.detach()


def note_free(block: OlderBlock) -> None:
    block["freed_ns"] = time.time_ns()
