"""Sees each PyTorch call that the program makes, in every thread and in backward passes.

This is a function mode. A dispatch mode would see more, but PyTorch's composite ops take other branches under one, and
then allocate differently.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch._guards
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack, _pop_mode, _push_mode

from ..imports import when_imported
from ..pytorch.profiler_state import is_in_backward
from . import host_weights
from .assumptions import current_line
from .calls import Call
from .host_weights import HostWeights
from .patching import wrap
from .recorder import DryRunRecorder
from .storages import has_memory, host_view, is_float, storage_address, tensors_in, unseen
from .values import DeviceValues, Origin

# These look only at a tensor's description, and are by far the most frequent calls.
PROPERTIES = {"__get__", "__set__", "size", "dim", "numel", "stride", "data_ptr", "__len__", "__hash__"}
# These give the program values as Python objects. `item`, `bool` and the like go through a kernel in `kernels.py`.
READERS = {"tolist", "equal", "allclose", "__contains__", "__repr__"}

CONSTANT_FOLDING_MODULE = "torch._inductor.fx_passes.joint_graph"


class DryRunMode(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, values: DeviceValues, weights: HostWeights, sees_compilers: bool = False) -> None:
        super().__init__()
        self.values = values
        self.weights = weights
        self.sees_compilers = sees_compilers
        # A plan replaces this, to see the program's calls.
        self.run_call: Callable[[Call], Any] = Call.run

    def __torch_function__(
        self, function: Any, _types: Any, arguments: tuple[Any, ...] = (), keywords: dict[str, Any] | None = None
    ) -> Any:
        name = getattr(function, "__name__", "")
        if name in PROPERTIES or (is_tracing() and not self.sees_compilers):
            return function(*arguments, **(keywords or {}))
        # An op's overload is named as in `add.Tensor`.
        call = Call(function, name.partition(".")[0], arguments, keywords or {})

        if call.name in host_weights.SKIPPABLE:
            answer = self.weights.answer(call)
            if answer is not host_weights.NOT_SKIPPED:
                return answer
        if is_on_device(call.subject()):
            if call.name in READERS:
                return self.values.read(call)
            if call.name == "nms":
                return self.keep_every_box(call.subject())
            if call.name == "one_hot":
                call = self.with_number_of_classes(call)
        result = self.run_call(call)
        self.values.update(call, result)
        return result

    def keep_every_box(self, boxes: Any) -> Any:
        """Non-maximum suppression depends on floats. Keeping every box is the case that needs the most memory."""
        with unseen():
            self.values.note_read([boxes])
            kept = torch.empty(len(boxes), dtype=torch.long, device=boxes.device)
            torch.arange(len(boxes), out=host_view(kept))
            self.values.set_origin(kept, Origin(is_assumed=True, choice_line=current_line()))
        return kept

    def with_number_of_classes(self, call: Call) -> Call:
        """PyTorch would take the number from a maximum that it computes on the device."""
        labels = call.subject()
        classes = call.argument(1, "num_classes", -1)
        if classes == -1:
            classes = self.values.read(Call(lambda tensor: tensor.max().item(), "max", (labels,), {})) + 1
        return Call(call.function, call.name, (labels, classes), {})

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Takes this mode off this thread's stack, wherever in the stack it is."""
        modes = _get_current_function_mode_stack()
        replace_mode_stack([mode for mode in modes if mode is not self])
        try:
            yield
        finally:
            replace_mode_stack(modes)


def is_tracing() -> bool:
    """Whether a compiler is at work on this thread, as it can be inside the first backward pass."""
    return torch._guards.TracingContext.try_get() is not None


def is_on_device(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_cuda and has_memory(value)


def replace_mode_stack(modes: list[Any]) -> None:
    for _ in _get_current_function_mode_stack():
        _pop_mode()
    for mode in modes:
        _push_mode(mode)


def install(values: DeviceValues, weights: HostWeights, recorder: DryRunRecorder) -> DryRunMode:
    mode = DryRunMode(values, weights)
    mode.__enter__()

    def run_thread(bootstrap: Callable[..., None], thread: threading.Thread) -> None:
        with mode:
            bootstrap(thread)

    def run_backward(run_engine: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        # A mode is off while it handles a call such as `backward`, but checkpointed blocks run again inside that call.
        is_nested = is_in_backward()
        with mode.paused(), mode:
            result = run_engine(*arguments, **keywords)
        if not is_nested and keywords.get("accumulate_grad"):
            recorder.session.guarded(recorder.on_backward_end)()
        return result

    def run_attention_layer(forward: Callable[..., Any], layer: Any, *arguments: Any, **keywords: Any) -> Any:
        # For inference these layers have a fast path, which allocates less. They leave it if they see a mode.
        if layer.training or torch.compiler.is_compiling():
            return forward(layer, *arguments, **keywords)
        with mode.paused():
            return forward(layer, *arguments, **keywords)

    def compile_model(compile_: Callable[..., Any], model: Any = None, **options: Any) -> Any:
        if model is None:
            return functools.partial(torch.compile, **options)
        # The recorder's hook on all modules would be compiled into the model.
        recorder.session.guarded(recorder.on_first_forward)()
        return hide_mode_from(compile_(model, **options), mode)

    def fold_constants(run: Callable[..., Any], folder: Any) -> Any:
        # Inductor computes a graph's constants on the device, and simplifies the graph by their values.
        with mode.paused(), DryRunMode(values, weights, sees_compilers=True):
            return run(folder)

    when_imported(
        CONSTANT_FOLDING_MODULE, lambda module: wrap(module.UniformValueConstantFolder, "run", fold_constants)
    )
    wrap(threading.Thread, "_bootstrap_inner", run_thread)
    wrap(torch.autograd, "_engine_run_backward", run_backward)
    wrap(torch, "compile", compile_model)
    wrap(torch.nn.MultiheadAttention, "forward", run_attention_layer)
    wrap(torch.nn.TransformerEncoderLayer, "forward", run_attention_layer)
    return mode


def hide_mode_from(compiled: Any, mode: DryRunMode) -> Any:
    """Has a compiled module or function run without the mode, which the compiler would otherwise trace."""
    if isinstance(compiled, torch.nn.Module):
        compiled.forward = hide_mode_from(compiled.forward, mode)
        return compiled

    @functools.wraps(compiled)
    def run_compiled(*arguments: Any, **keywords: Any) -> Any:
        with mode.paused():
            result = compiled(*arguments, **keywords)
            forget_values(mode.values, result, inputs=[arguments, keywords])
        return result

    return run_compiled


def forget_values(values: DeviceValues, result: Any, inputs: Any) -> None:
    """Compiled kernels cannot be repeated on the CPU, so the integers that they return are assumed to be zeros."""
    input_storages = {storage_address(tensor) for tensor in tensors_in(inputs)}
    with unseen():
        for output in tensors_in(result):
            if output.is_cuda and not is_float(output) and storage_address(output) not in input_storages:
                values.give_up(output)
