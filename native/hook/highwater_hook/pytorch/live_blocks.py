"""Tells the tracker of the blocks that are live when a region begins."""

from typing import Any

import torch

from ..instances import find_instances
from ..interpreter import WORD_BYTES, word_at
from . import history
from .tensors import block_address, dense_tensors
from .tracker import Tracker


def add_live_blocks(tracker: Tracker) -> None:
    with torch._C.DisableTorchFunction():
        own_deleter = deleter_of(torch.empty(1, device="cpu"), tracker)
        # That tensor was the hook's own.
        tracker.restart()
        tensors = largest_tensors_by_address()
        for address, tensor in tensors.items():
            # Nothing would report the free of NumPy's memory, a file's, or shared or pinned memory.
            if tensor.is_cpu and deleter_of(tensor, tracker) == own_deleter:
                tracker.add_older_block(None, address, tensor.untyped_storage().nbytes(), if_whole(tensor))
        if not torch.cuda.is_initialized():
            return
        for segment in history.take_snapshot()["segments"]:
            address = segment["address"]
            for block in segment["blocks"]:
                if block["state"] == "active_allocated":
                    tracker.add_older_block(segment["device"], address, block["size"], if_whole(tensors.get(address)))
                address += block["size"]


def largest_tensors_by_address() -> dict[int, Any]:
    """A tensor for each block that Python can reach."""
    tensors = dense_tensors(find_instances(torch.Tensor))
    # Asking any other tensor for its gradient gives a warning.
    tensors += dense_tensors([tensor.grad for tensor in tensors if not tensor._is_view() and tensor.is_leaf])
    tensors.sort(key=lambda tensor: tensor.nbytes)
    return {block_address(tensor): tensor for tensor in tensors if block_address(tensor)}


def if_whole(tensor: Any) -> Any:
    """The shape of a part of a block would mislead."""
    return tensor if tensor is not None and tensor.nbytes == tensor.untyped_storage().nbytes() else None


def deleter_of(tensor: Any, tracker: Tracker) -> int:
    """The function that frees the block. It follows the address in a storage, before or after the address once more."""
    address_field = tensor.untyped_storage()._cdata + tracker.tensor_layout.data
    following = word_at(address_field + WORD_BYTES)
    return word_at(address_field + 2 * WORD_BYTES) if following == word_at(address_field) else following
