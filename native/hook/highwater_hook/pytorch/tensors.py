"""Looks at a PyTorch program's tensors, without changing them."""

from collections.abc import Iterable
from typing import Any

import torch


def dense_tensor(value: Any) -> Any:
    """The value, if it is a tensor with one block of memory. A sharded tensor stands for this process's shard.

    The caller must have disabled `__torch_function__`, through which a subclass would see the hook's questions.
    """
    if not issubclass(type(value), torch.Tensor):
        return None
    tensor: Any = value if has_own_memory(value) else getattr(value, "_local_tensor", None)
    if not has_own_memory(tensor) or tensor.layout is not torch.strided:
        return None
    if not torch._C._has_storage(tensor) or tensor.is_meta or tensor.is_nested or torch._is_functional_tensor(tensor):
        return None
    try:
        block_address(tensor)
    except RuntimeError:
        # PyTorch guards some memory, such as a CUDA graph's output that a later run has overwritten.
        return None
    return tensor


def has_own_memory(value: Any) -> bool:
    """A subclass that dispatches ops itself is mostly a wrapper around other tensors."""
    kind = type(value)
    return issubclass(kind, torch.Tensor) and kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__


def dense_tensors(values: Iterable[Any]) -> list[Any]:
    return [tensor for tensor in map(dense_tensor, values) if tensor is not None]


def block_address(tensor: Any) -> int:
    """Where the storage of a dense tensor begins. `data_ptr` would make a copy-on-write tensor copy itself."""
    return int(torch._C._data_address(tensor))


def first_element_address(tensor: Any) -> int:
    return block_address(tensor) + int(tensor.storage_offset() * tensor.element_size())


def table_of(owner: object, name: str) -> dict[Any, Any]:
    """A copy of one of an object's dictionaries. A wrapped object may lack what plain ones have."""
    table = vars(owner).get(name)
    if isinstance(table, torch.jit._script.OrderedDictWrapper):
        return dict(table.items())
    return dict(table) if isinstance(table, dict) else {}
