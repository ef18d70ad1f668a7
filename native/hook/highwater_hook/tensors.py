"""Finds a PyTorch program's tensors, without keeping any of them alive."""

import gc
import time
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, compress, repeat, starmap
from typing import Any

from .notes import Label, OlderBlock, Role


def instances(*kinds: type) -> list[Any]:
    # All in C, so that no other thread runs while we hold the objects that it is still building.
    objects: list[Any] = []
    fill: Iterator[Any] = filter(None, map(objects.extend, starmap(gc.get_objects, [()])))
    found = compress(objects, map(issubclass, map(type, objects), repeat(kinds)))
    # The list holds itself, and would keep every tensor alive until the next collection.
    clear: Iterator[Any] = filter(None, starmap(objects.clear, [()]))
    return list(chain(fill, found, clear))


class Tensors:
    def __init__(self, torch: Any) -> None:
        self.torch = torch
        # A weak reference to a tensor would stop PyTorch from swapping it, so these stand for their tensors.
        self.modules: list[weakref.ref[Any]] = []
        self.optimizers: list[weakref.ref[Any]] = []

    def search(self) -> None:
        module, optimizer = self.torch.nn.Module, self.torch.optim.Optimizer
        found = instances(module, optimizer)
        self.modules = [weakref.ref(it) for it in found if isinstance(it, module)]
        self.optimizers = [weakref.ref(it) for it in found if isinstance(it, optimizer)]

    def dense(self, values: Iterable[Any]) -> Iterator[Any]:
        """Those that are tensors with one block of memory. A sharded tensor stands for this process's shard."""
        kinds, strided = (self.torch.Tensor, self.torch.nn.Parameter), self.torch.strided
        for value in values:
            tensor = value if type(value) in kinds else getattr(value, "_local_tensor", None)
            if tensor is not None and tensor.layout is strided and self.torch._C._has_storage(tensor):
                yield tensor

    def labels(self, only_gradients: bool = False) -> list[Label]:
        now = time.time_ns()
        # Scripted and wrapped modules may lack what a plain one has.
        modules = [vars(it) for reference in self.modules if (it := reference()) is not None]
        optimizers: list[Any] = [it for reference in self.optimizers if hasattr(it := reference(), "param_groups")]
        trained = [tensor for it in optimizers for group in it.param_groups for tensor in group["params"]]
        by_role: dict[Role, Iterable[Any]] = {"gradients": [tensor.grad for tensor in trained]}
        if not only_gradients:
            weights = [
                it for module in modules for key in ("_parameters", "_buffers") for it in values(module.get(key))
            ]
            by_role["parameters"] = trained + weights
            by_role["optimizer-state"] = [
                it for own in optimizers for state in values(own.state) for it in values(state)
            ]
        labels = []
        for role, tensors in by_role.items():
            addresses = defaultdict(set)
            for tensor in self.dense(tensors):
                addresses[tensor.device].add(tensor.data_ptr())
            labels += [
                Label(time_ns=now, device=str(at), role=role, addresses=list(it)) for at, it in addresses.items()
            ]
        return labels

    def cpu_blocks(self) -> tuple[list[OlderBlock], list[Any]]:
        """Those that Python can reach, and the finalizers that note when each is freed."""
        tensors = list(self.dense(instances(self.torch.Tensor)))
        tensors += self.dense([tensor.grad for tensor in tensors if tensor.is_leaf])
        storages = {(it := tensor.untyped_storage()).data_ptr(): it for tensor in tensors if tensor.is_cpu}
        blocks, finalizers = [], []
        for address, storage in storages.items():
            # The others are NumPy's, or a file's.
            if storage.resizable() and storage.nbytes():
                blocks.append(OlderBlock(address=address, bytes=storage.nbytes(), freed_ns=None))
                finalizers.append(weakref.finalize(storage, note_free, blocks[-1]))
                finalizers[-1].atexit = False
        return blocks, finalizers


def values(table: object) -> list[Any]:
    return list(table.values()) if isinstance(table, dict) else []


def note_free(block: OlderBlock) -> None:
    block["freed_ns"] = time.time_ns()
