"""Reduces a profile to the distinct calls that work on the GPU's tensors. The command works out what each one costs."""

import functools
import math
from collections import Counter
from typing import Any, NamedTuple

import torch

from ..notes import CallNotes, StepCallNotes

# The names of the hook's own ranges.
GROUP_PREFIX = "highwater::group "
GRAPH_REPLAY = "CUDAGraph.replay"
# This ends the name of each range in which the compiler is at work. It runs ops to trace them, and to time them.
COMPILER_SUFFIX = "(dynamo_timed)"
COLLECTIVE_PREFIX = "c10d::"
# These change only a tensor's description, or allocate it, although their schemas do not call them views.
NO_WORK = {
    *("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided", "resize_", "set_"),
    *("_unsafe_view", "as_strided_", "squeeze_", "unsqueeze_", "t_", "transpose_", "detach_", "record_stream"),
}

TensorMetadata = torch._C._profiler._TensorMetadata
OP_EVENT = torch._C._profiler._EventType.TorchOp


class TensorArgument(NamedTuple):
    dtype: Any
    shape: tuple[int, ...]
    # An expanded tensor has fewer elements in memory than its shape says. For any other this is None.
    stored_elements: int | None


class Group(NamedTuple):
    ranks: int
    name: str


class ProfiledCall(NamedTuple):
    op: str
    arguments: tuple[Any, ...]
    inner: tuple[int, ...]
    group: Group | None


def group_label(group: Any) -> str:
    try:
        name = group.group_name
    except RuntimeError:
        # A group that the program has built by hand has no name.
        name = ""
    return f"{GROUP_PREFIX}{group.size()} {name}"


class CallTable:
    def __init__(self) -> None:
        # The position of each distinct call. A dictionary keeps them in that order.
        self.positions: dict[ProfiledCall, int] = {}
        self.outermost: Counter[int] = Counter()
        self.gpus: set[int] = set()
        # The flat events of the profile that is being read, by id. Only these have the arguments that are lists of numbers.
        self.flat_events: dict[int, Any] = {}

    def add_profile(self, results: Any) -> None:
        self.flat_events = {event.correlation_id(): event for event in results.events()}
        try:
            self.outermost.update(self.calls_in(results.experimental_event_tree(), None))
        finally:
            self.flat_events = {}

    def calls_in(self, events: list[Any], group: Group | None) -> list[int]:
        calls = []
        for event in events:
            if event.tag == OP_EVENT:
                calls += self.calls_of(event, group)
        return calls

    def calls_of(self, event: Any, group: Group | None) -> list[int]:
        """The event's own call, or those inside it if it is only a range or a wrapper."""
        name = event.name
        if name.endswith(COMPILER_SUFFIX):
            return []
        if name == GRAPH_REPLAY:
            return [self.position_of(ProfiledCall(name, (), (), None))]
        if name.startswith(GROUP_PREFIX):
            ranks, _, group_name = name.removeprefix(GROUP_PREFIX).partition(" ")
            return self.calls_in(event.children, Group(int(ranks), group_name))

        # What the fake backend does inside a collective is not what a real one would do.
        is_collective = name.startswith(COLLECTIVE_PREFIX)
        inner = [] if is_collective else self.calls_in(event.children, group)
        if not can_do_work(name):
            return inner
        inputs = event.extra_fields.inputs
        gpus = gpus_of(inputs)
        if not gpus:
            return inner
        self.gpus |= gpus
        call = ProfiledCall(name, self.arguments_of(event, inputs), tuple(inner), group if is_collective else None)
        return [self.position_of(call)]

    def arguments_of(self, event: Any, inputs: list[Any]) -> tuple[Any, ...]:
        if None in inputs and (flat_event := self.flat_events.get(event.correlation_id)) is not None:
            concrete_inputs = flat_event.concrete_inputs()
            if len(concrete_inputs) == len(inputs):
                pairs = zip(inputs, concrete_inputs, strict=True)
                inputs = [concrete if value is None else value for value, concrete in pairs]
        return tuple(argument_of(value) for value in inputs)

    def position_of(self, call: ProfiledCall) -> int:
        return self.positions.setdefault(call, len(self.positions))

    def to_notes(self) -> StepCallNotes:
        calls = [
            CallNotes(
                op=call.op,
                arguments=[to_json(argument) for argument in call.arguments],
                inner=list(call.inner),
                ranks=call.group.ranks if call.group else None,
                group=call.group.name if call.group else None,
            )
            for call in self.positions
        ]
        return StepCallNotes(calls=calls, outermost=list(self.outermost.items()))


@functools.cache
def can_do_work(name: str) -> bool:
    """Whether this is an op or a compiled kernel that may compute. A view, such as `to`, leaves any copy to another op."""
    namespace, separator, op = name.partition("::")
    if not separator:
        return name.startswith("triton_")
    if name.startswith(COLLECTIVE_PREFIX):
        return True
    if namespace == "aten" and op in NO_WORK:
        return False
    # A node of the backward pass is named like an op, but has no schema.
    schemas = torch._C._jit_get_schemas_for_operator(name) if op.isidentifier() else []
    return any(produces_values(schema) and has_own_kernel(schema) for schema in schemas)


def produces_values(schema: Any) -> bool:
    aliases = [argument.alias_info for argument in schema.arguments if argument.alias_info is not None]
    if aliases:
        return any(alias.is_write for alias in aliases)
    return any("Tensor" in str(result.type) for result in schema.returns)


def has_own_kernel(schema: Any) -> bool:
    """A composite op only calls others, or nothing at all, as `dropout` does outside training."""
    name = f"{schema.name}.{schema.overload_name}" if schema.overload_name else schema.name
    if not torch._C._dispatch_has_kernel(name):
        return False
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
    return bool(has_kernel("CUDA") or not has_kernel("CompositeImplicitAutograd"))


def gpus_of(inputs: list[Any]) -> set[int]:
    gpus = set()
    for value in inputs:
        if isinstance(value, list):
            gpus |= gpus_of(value)
        # A fake tensor, or one that wraps others as a DTensor does, has a device but no memory.
        elif isinstance(value, TensorMetadata) and value.storage_data_ptr and (device := value.device).type == "cuda":
            gpus.add(device.index)
    return gpus


def argument_of(value: Any) -> Any:
    if isinstance(value, TensorMetadata):
        return tensor_argument(value)
    if isinstance(value, list):
        return tuple(argument_of(element) for element in value)
    # No op's cost depends on a float, and each learning rate would make a call of its own.
    return int(value) if isinstance(value, int) else None


def tensor_argument(tensor: Any) -> TensorArgument:
    shape = tuple(tensor.sizes)
    strides = tensor.strides
    stored_elements = None
    if 0 in strides:
        stored_elements = math.prod(size for size, stride in zip(shape, strides, strict=True) if stride)
    return TensorArgument(tensor.dtype, shape, stored_elements)


def to_json(argument: Any) -> Any:
    if isinstance(argument, TensorArgument):
        return {**argument._asdict(), "dtype": str(argument.dtype).removeprefix("torch.")}
    if isinstance(argument, tuple):
        return [to_json(element) for element in argument]
    return argument
