"""Lets the program swap tensors while the hook's profiler runs.

The profiler has a weak reference to each op's inputs and each module's parameters, and PyTorch refuses to swap such a
tensor. The profiler only compares their addresses, so it is safe to hide these references for the moment of a swap.
"""

import contextlib
import ctypes
import os
import threading
from collections.abc import Iterator
from typing import Any

import torch

from ..deferred_signals import handlers_deferred

# A tensor's C++ object begins with a pointer to its methods, and then has its counts of strong and weak references.
WEAK_COUNT_OFFSET = 12
# Newer versions of PyTorch keep a flag in the count's highest bit.
WEAK_COUNT_MASK = (1 << 31) - 1
# All strong references together count as one weak one.
OWN_WEAK_COUNT = 1


@contextlib.contextmanager
def weak_references_hidden(tensor: Any) -> Iterator[None]:
    with torch._C.DisableTorchFunction():
        count = ctypes.c_uint32.from_address(tensor._cdata + WEAK_COUNT_OFFSET)
        hidden = (count.value & WEAK_COUNT_MASK) - OWN_WEAK_COUNT if is_weak_count(count, tensor) else 0
    count.value -= hidden
    try:
        yield
    finally:
        count.value += hidden


def is_weak_count(count: ctypes.c_uint32, tensor: Any) -> bool:
    """Checks that this version of PyTorch keeps the count where it is expected."""
    before = count.value
    reference = torch._C._WeakTensorRef(tensor)
    after = count.value
    del reference
    return after == before + 1


class SwapPermit:
    def __init__(self) -> None:
        self.swap_natively = torch._C._swap_tensor_impl
        self.renew_lock()
        os.register_at_fork(after_in_child=self.renew_lock)

    def renew_lock(self) -> None:
        # If the profiler dropped a reference while it was hidden, the tensor would be freed.
        self.lock = threading.RLock()

    def begin(self) -> None:
        torch._C._swap_tensor_impl = self.swap

    @contextlib.contextmanager
    def ending(self) -> Iterator[None]:
        """The profiler must be stopped, and its results dropped, inside this block."""
        with self.lock:
            try:
                yield
            finally:
                torch._C._swap_tensor_impl = self.swap_natively

    def swap(self, first: Any, second: Any) -> None:
        # A signal's handler may stop the profiler on this very thread, which the lock would not prevent.
        with handlers_deferred(), self.lock, weak_references_hidden(first), weak_references_hidden(second):
            self.swap_natively(first, second)


SWAP_PERMIT = SwapPermit()
