"""Notes which blocks are the program's parameters, gradients, optimizer state and KV cache, and whose they are."""

import re
import sys
import time
import weakref
from typing import Any, NamedTuple

import torch

from ..instances import find_instances
from ..notes import Role, RoleLabel
from ..session import Session
from .names import ModuleNames
from .tensors import block_address, dense_tensor, dense_tensors, first_element_address, table_of
from .tracker import Tracker

# What models call the buffers and attributes in which they keep keys and values, as in `k_cache` or `cache_v`.
KV_CACHE_NAME = re.compile(r"_?((k|v|kv|key|value)_?cache|cache_?(k|v|kv|key|value))s?")
KERAS_OPTIMIZER_MODULE = "keras.src.optimizers.base_optimizer"
# The labels of a model with very many tensors would otherwise take gigabytes. An address takes about 50 bytes.
MAX_LABELLED_ADDRESSES = 500_000


class OwnedTensor(NamedTuple):
    value: Any
    module: str | None


def is_compilers_module(module: Any) -> bool:
    """The modules in which `torch.compile` keeps its graphs hold the program's tensors as if they were their own."""
    return "_param_name_to_source" in vars(module) or type(module).__name__ == "FakeRootModule"


class Labeller:
    def __init__(self, session: Session, tracker: Tracker | None) -> None:
        self.session = session
        self.tracker = tracker
        # A weak reference to a tensor would stop PyTorch from swapping it, so tensors are reached through their owners.
        self.names = ModuleNames(tracker)
        self.optimizers_by_id: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.keras_optimizers: list[weakref.ref[Any]] = []
        self.module_numbers: dict[str, int] = {}
        # The name of each parameter's module, by the parameter's id, as of the last time that all roles were labelled.
        self.parameter_modules: dict[int, str | None] = {}

    def search(self) -> None:
        """Looks through all of the program's objects for its modules and optimizers."""
        keras = sys.modules.get(KERAS_OPTIMIZER_MODULE)
        keras_classes = () if keras is None else (keras.BaseOptimizer,)
        owners = find_instances(torch.nn.Module, torch.optim.Optimizer, *keras_classes)
        self.keras_optimizers = [weakref.ref(owner) for owner in owners if issubclass(type(owner), keras_classes)]
        for owner in owners:
            if issubclass(type(owner), torch.optim.Optimizer):
                self.optimizers_by_id[id(owner)] = owner
        modules = [owner for owner in owners if issubclass(type(owner), torch.nn.Module)]
        trained_ids = {id(parameter) for parameter in self.trained_parameters()}
        self.names.add([module for module in modules if not is_compilers_module(module)], trained_ids)

    def meet_optimizer(self, optimizer: Any) -> None:
        """Labels the state of an optimizer that has taken its first step, since it may be gone before the next label."""
        self.optimizers_by_id[id(optimizer)] = optimizer
        self.label("optimizer-state", self.state_of(optimizer))

    def live_optimizers(self) -> list[Any]:
        optimizers = [reference() for reference in self.optimizers_by_id.valuerefs()]
        # An optimizer that only wraps another one has no groups of its own.
        return [optimizer for optimizer in optimizers if optimizer is not None and "param_groups" in vars(optimizer)]

    def trained_parameters(self) -> list[Any]:
        groups = [group for optimizer in self.live_optimizers() for group in optimizer.param_groups]
        return [parameter for group in groups for parameter in group["params"]]

    def label_gradients(self) -> list[RoleLabel]:
        with torch._C.DisableTorchFunction():
            leaves = [parameter for parameter in self.trained_parameters() if parameter.is_leaf]
            return self.label("gradients", [self.owned_like(leaf, leaf.grad) for leaf in leaves])

    def label_all(self) -> list[RoleLabel]:
        with torch._C.DisableTorchFunction():
            weights, caches = self.module_tensors()
            self.parameter_modules = {id(weight.value): weight.module for weight in reversed(weights)}
            weights += [self.owned_like(parameter, parameter) for parameter in self.trained_parameters()]
            if self.tracker is not None:
                tensors = [dense_tensor(weight.value) for weight in weights]
                self.tracker.set_weights([block_address(tensor) for tensor in tensors if tensor is not None])

            labels = self.label("parameters", weights) + self.label("kv-cache", caches)
            labels += self.label("optimizer-state", self.optimizer_state()) + self.label_gradients()
        self.forget_old_labels(kept_count=len(labels))
        return labels

    def forget_old_labels(self, kept_count: int) -> None:
        labels = self.session.notes.labels
        address_count = sum(len(label["addresses"]) for label in list(labels))
        while address_count > MAX_LABELLED_ADDRESSES and len(labels) > kept_count:
            address_count -= len(labels.popleft()["addresses"])

    def owned_like(self, parameter: Any, value: Any) -> OwnedTensor:
        return OwnedTensor(value, self.parameter_modules.get(id(parameter)))

    def module_tensors(self) -> tuple[list[OwnedTensor], list[OwnedTensor]]:
        """The parameters and buffers of all live modules, and apart from those their KV caches."""
        weights = []
        caches: list[OwnedTensor] = []
        for module in self.names.live_modules():
            name = self.names.of(module)
            weights += [OwnedTensor(value, name) for value in table_of(module, "_parameters").values()]
            for attribute, value in table_of(module, "_buffers").items():
                kind = caches if KV_CACHE_NAME.fullmatch(attribute) else weights
                kind.append(OwnedTensor(value, name))
            for attribute, value in list(vars(module).items()):
                if "cache" in attribute and KV_CACHE_NAME.fullmatch(attribute):
                    caches.append(OwnedTensor(value, name))
        return weights, caches

    def cpu_weight_bytes(self) -> int:
        """At least this much memory holds the weights on the CPU. Several weights may be views of one block."""
        bytes_by_block: dict[int, int] = {}
        with torch._C.DisableTorchFunction():
            weights, _caches = self.module_tensors()
            for tensor in dense_tensors(weight.value for weight in weights):
                if tensor.is_cpu and tensor.is_contiguous():
                    address = block_address(tensor)
                    end = (tensor.storage_offset() + tensor.numel()) * tensor.element_size()
                    bytes_by_block[address] = max(end, bytes_by_block.get(address, 0))
        # A weight whose memory has been released has the address 0.
        return sum(size for address, size in bytes_by_block.items() if address)

    def optimizer_state(self) -> list[OwnedTensor]:
        state = []
        for optimizer in self.live_optimizers():
            state += self.state_of(optimizer)
        for reference in self.keras_optimizers:
            # The public `value` would initialise a variable that has none.
            state += [OwnedTensor(variable._value, None) for variable in getattr(reference(), "_variables", [])]
        return state

    def state_of(self, optimizer: Any) -> list[OwnedTensor]:
        """All that an optimizer keeps for its parameters. Not every value is a tensor."""
        state = []
        for parameter, values in table_of(optimizer, "state").items():
            if not isinstance(values, dict):
                continue
            for value in list(values.values()):
                # L-BFGS keeps lists of tensors.
                items = value if type(value) is list else [value]
                state += [self.owned_like(parameter, item) for item in items]
        return state

    def label(self, role: Role, owned_tensors: list[OwnedTensor]) -> list[RoleLabel]:
        """Adds a label for each device to the notes, and returns these labels."""
        modules_by_device: dict[Any, dict[int, int]] = {}
        for owned in owned_tensors:
            tensor = dense_tensor(owned.value)
            if tensor is not None:
                modules = modules_by_device.setdefault(tensor.device, {})
                modules.setdefault(first_element_address(tensor), self.number_of(owned.module))

        now_ns = time.time_ns()
        labels = [
            RoleLabel(
                time_ns=now_ns, device=str(device), role=role, addresses=list(found), modules=list(found.values())
            )
            for device, found in modules_by_device.items()
        ]
        self.session.notes.labels.extend(labels)
        return labels

    def number_of(self, module: str | None) -> int:
        if module is None:
            return 0
        listed = self.session.notes.modules
        # A forked child begins with new notes.
        if not listed:
            self.module_numbers.clear()
        if module not in self.module_numbers:
            listed.append(module)
            self.module_numbers[module] = len(listed)
        return self.module_numbers[module]
