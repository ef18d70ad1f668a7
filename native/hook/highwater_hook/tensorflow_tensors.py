"""Samples TensorFlow's variables and the results of its functions. The allocator's total gives the rest."""

import math
import weakref
from collections import defaultdict
from dataclasses import dataclass
from types import FrameType
from typing import Any

from .keras import KerasVariables
from .sampled_blocks import BlockKind, DeviceSample, Label, SampledBlocks, lines_of

# The types whose elements have no fixed size.
UNSIZED_TYPES = {"string", "resource", "variant"}
# References to freed results are cleared out when the list has doubled, but not while it is shorter than this.
LEAST_RESULTS_TO_CLEAR = 1_000


@dataclass
class Tracked:
    """A variable or a tensor. What is known of it is read at the first sample that it lives to see."""

    reference: weakref.ref[Any]
    stack: int
    device: str = ""
    kind: BlockKind | None = None
    is_differentiated: bool = False


class TensorFlowTensors:
    def __init__(self, context: Any, eager_tensor_type: type, keras_variables: KerasVariables) -> None:
        self.context = context
        self.eager_tensor_type = eager_tensor_type
        self.keras_variables = keras_variables
        self.blocks = SampledBlocks()
        self.variables: dict[int, Tracked] = {}
        self.results: list[Tracked] = []
        self.results_after_clearing = LEAST_RESULTS_TO_CLEAR
        self.stacks_by_lines: dict[tuple[Any, ...], int] = {}

    def add_variable(self, variable: object, frame: FrameType) -> None:
        self.variables[id(variable)] = Tracked(weakref.ref(variable), self.stack_of(frame))

    def add_older_variable(self, variable: Any) -> None:
        """No tape is seen in a function that was traced before a region, so a trainable variable is taken to be trained."""
        self.variables[id(variable)] = Tracked(weakref.ref(variable), 0, is_differentiated=bool(variable.trainable))

    def mark_differentiated(self, variable: object) -> bool:
        """Returns whether this is a variable at all."""
        # A variable of Keras wraps one of TensorFlow, and a distributed variable has one for each device.
        inner_variable = getattr(variable, "_value", variable)
        parts = [self.variables.get(id(part)) for part in getattr(inner_variable, "_values", [inner_variable])]
        for tracked in parts:
            if tracked is not None:
                tracked.is_differentiated = True
        return any(parts)

    def add_results(self, results: list[object], frame: FrameType) -> None:
        tensors = [result for result in results if type(result) is self.eager_tensor_type]
        if not tensors:
            return
        stack = self.stack_of(frame)
        self.results.extend(Tracked(weakref.ref(tensor), stack) for tensor in tensors)
        if len(self.results) > 2 * self.results_after_clearing:
            self.clear_freed()

    def stack_of(self, frame: FrameType) -> int:
        lines = lines_of(frame)
        key = tuple(lines)
        if key not in self.stacks_by_lines:
            self.stacks_by_lines[key] = self.blocks.stack_of(lines)
        return self.stacks_by_lines[key]

    def clear_freed(self) -> None:
        self.results = [tracked for tracked in self.results if tracked.reference() is not None]
        self.results_after_clearing = max(len(self.results), LEAST_RESULTS_TO_CLEAR)
        for key, tracked in list(self.variables.items()):
            if tracked.reference() is None:
                del self.variables[key]

    def initialized_context(self) -> Any:
        # Asking about memory would set up the devices, if the program has not done so.
        context = self.context.context_safe()
        return context if context is not None and context._initialized else None

    def host_peak_bytes(self) -> int:
        context = self.initialized_context()
        return 0 if context is None else sample_device(context, "CPU:0", []).allocator_peak_bytes

    def sample(self) -> dict[str, DeviceSample]:
        context = self.initialized_context()
        if context is None:
            return {}
        self.clear_freed()
        kinds_by_device = self.tracked_kinds()
        samples = {}
        for device in context.list_logical_devices():
            name = device_name(device.name)
            samples[f"tensors on {name.lower()}"] = sample_device(context, name, kinds_by_device[name])
        return samples

    def tracked_kinds(self) -> defaultdict[str, list[BlockKind]]:
        """The variables come first."""
        kinds_by_device = defaultdict(list)
        labels = self.keras_variables.labels()
        for key, tracked in list(self.variables.items()):
            kind = self.kind_of(tracked)
            if kind.bytes > 0:
                label = labels.get(key, Label("parameters" if tracked.is_differentiated else "unknown"))
                kinds_by_device[tracked.device].append(
                    kind._replace(role=label.role, module=self.blocks.module_of(label))
                )
        for tracked in self.results:
            kind = self.kind_of(tracked)
            if kind.bytes > 0:
                kinds_by_device[tracked.device].append(kind)
        return kinds_by_device

    def kind_of(self, tracked: Tracked) -> BlockKind:
        if tracked.kind is not None:
            return tracked.kind
        value: Any = tracked.reference()
        # A variable's `_handle` is missing while it is being made, and is symbolic in a graph of TensorFlow 1.
        tensor = value if type(value) is self.eager_tensor_type else getattr(value, "_handle", None)
        if value is None or type(tensor) is not self.eager_tensor_type:
            return BlockKind(0)
        tracked.kind = BlockKind(0)
        if value.shape.is_fully_defined() and value.dtype.name not in UNSIZED_TYPES:
            shape = tuple(value.shape.as_list())
            reference = self.blocks.tensors.reference((value.dtype.name, shape))
            tracked.kind = BlockKind(math.prod(shape) * value.dtype.size, tracked.stack, 0, reference, "unknown")
            tracked.device = device_name(getattr(value, "backing_device", value.device))
        return tracked.kind

    def arrays_made_at(self, stack: int) -> list[object]:
        values = [
            tracked.reference() for tracked in [*self.variables.values(), *self.results] if tracked.stack == stack
        ]
        return [value for value in values if value is not None]

    def wait_for_device(self) -> None:
        """A function of TensorFlow has finished when it returns."""

    def wait_for_previous_step(self) -> None:
        """TensorFlow does not run ahead of its devices."""

    def forget_call(self) -> None:
        """The allocator's peak stands for the temporaries of a call."""


def device_name(full_name: str) -> str:
    """Turns `/job:localhost/replica:0/task:0/device:GPU:0` into `GPU:0`."""
    return full_name.rpartition("device:")[2]


def sample_device(context: Any, name: str, kinds: list[BlockKind]) -> DeviceSample:
    sample = DeviceSample()
    try:
        statistics = context.get_memory_info(name)
    except ValueError:
        statistics = None
    # Not every allocator keeps statistics.
    if not statistics or statistics["peak"] == 0:
        sample.kinds.update(kinds)
        return sample

    sample.allocator_peak_bytes = statistics["peak"]
    unexplained_bytes = statistics["current"]
    for kind in kinds:
        # Tensors may share a buffer, so that their sizes add up to more than the allocator has given out.
        if kind.bytes <= unexplained_bytes:
            sample.kinds[kind] += 1
            unexplained_bytes -= kind.bytes
    if unexplained_bytes > 0:
        sample.kinds[BlockKind(unexplained_bytes, role="unknown")] += 1
    return sample
