"""Watches what the program does, to tell which remedies it uses already. It keeps no tensor alive."""

import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from ...imports import when_imported
from ...instances import find_instances
from ...pytorch.names import descendants
from ...pytorch.profiler_state import is_in_backward
from ...session import Session
from ..calls import Call
from ..patching import wrap
from .blocks import find_blocks
from .models import Part, has_narrow_weights, parameters_of, transformers_in

LAYER_CALLS = {"linear", "addmm", "conv1d", "conv2d", "conv3d", "multi_head_attention_forward", "lstm", "gru"}
FUSED_ATTENTION_CALLS = {"scaled_dot_product_attention", "flex_attention"}
WATCHED_CALLS = LAYER_CALLS | FUSED_ATTENTION_CALLS | {"cross_entropy", "backward"}


@dataclass
class ModelFacts:
    has_narrow_weights: bool
    is_sharded: bool
    # Whether some of its attention could be switched to a fused kernel.
    has_attention_switch: bool
    has_fused_attention: bool
    is_from_transformers: bool


@dataclass
class OptimizerFacts:
    name: str
    module: str
    # The options that it was created with, other than tensors.
    options: dict[str, Any]

    def is_from_pytorch(self) -> bool:
        return self.module.startswith("torch.optim.")


class Survey:
    def __init__(self) -> None:
        self.model_reference: weakref.ref[Any] | None = None
        self.model: ModelFacts | None = None
        self.was_model_on_gpu = False
        self.block_count = 0
        self.optimizers: list[OptimizerFacts] = []
        self.has_run_layers = False
        self.trains = False
        self.recomputes = False
        self.autocasts_with_gradients = False
        self.autocasts_without_gradients = False
        self.has_half_inputs = False
        self.calls_fused_attention = False
        self.loss_classes: int | None = None

    def watch(self, session: Session) -> None:
        def compile_graph(compile_: Callable[..., Any], output: Any, graph: Any, *others: Any, **keywords: Any) -> Any:
            session.guarded(self.on_graph)(graph)
            return compile_(output, graph, *others, **keywords)

        when_imported(
            "torch._dynamo.output_graph", lambda module: wrap(module.OutputGraph, "call_user_compiler", compile_graph)
        )

    def has_model(self) -> bool:
        return self.model_reference is not None

    def autocasts(self) -> bool:
        """A program that trains may use autocast for its evaluation alone."""
        return self.autocasts_with_gradients or (self.autocasts_without_gradients and not self.trains)

    def has_mixed_precision(self) -> bool:
        """FSDP has a mixed precision of its own, which the Trainer uses in place of autocast."""
        return self.autocasts() or (self.has_half_inputs and self.model is not None and self.model.is_sharded)

    def on_model(self, model: Any) -> None:
        self.model_reference = weakref.ref(model)
        self.block_count = len(find_blocks(model))
        self.look_at_model()

    def look_at_model(self) -> None:
        """What was seen earlier stands if the program has dropped its model."""
        model = self.live_model()
        if model is not None:
            self.model = describe_model(model)
            # Lightning moves the model back to the CPU at the end.
            self.was_model_on_gpu |= any(parameter.is_cuda for parameter in parameters_of(model))

    def live_model(self) -> Any:
        return None if self.model_reference is None else self.model_reference()

    def forget_model(self) -> None:
        self.model_reference = None
        self.was_model_on_gpu = False

    def on_optimizer(self, optimizer: Any) -> None:
        options = {**optimizer.defaults, **optimizer.param_groups[0]}
        plain_options = {name: value for name, value in options.items() if is_plain(value)}
        self.optimizers.append(OptimizerFacts(type(optimizer).__name__, type(optimizer).__module__, plain_options))

    def on_call(self, call: Call) -> None:
        if call.name in WATCHED_CALLS:
            self.on_operation(call.name, call.subject())

    def on_operation(self, name: str, subject: Any) -> None:
        if not isinstance(subject, torch.Tensor) or not subject.is_cuda:
            return
        if name in LAYER_CALLS:
            self.on_layer(subject)
        elif name in FUSED_ATTENTION_CALLS:
            self.calls_fused_attention = True
        elif name == "cross_entropy" and subject.dim() > 0:
            classes = subject.shape[min(1, subject.dim() - 1)]
            # A compiler's symbolic size must not be read, since that would fix it.
            if isinstance(classes, int):
                self.loss_classes = max(self.loss_classes or 0, classes)
        elif name == "backward" and not self.trains:
            self.trains = True
            self.look_at_model()

    def on_layer(self, inputs: Any) -> None:
        if not self.has_run_layers:
            self.has_run_layers = True
            self.look_at_model()
        if is_in_backward() and torch.is_grad_enabled():
            self.recomputes = True
        if torch.is_autocast_enabled():
            self.on_autocast()
        elif inputs.dtype in (torch.bfloat16, torch.float16):
            self.has_half_inputs = True

    def on_autocast(self) -> None:
        if torch.is_grad_enabled():
            self.autocasts_with_gradients = True
        else:
            self.autocasts_without_gradients = True

    def on_graph(self, graph: Any) -> None:
        """The calls in compiled code are seen only here, as the nodes of the compiler's graphs."""
        graphs = [module.graph for module in graph.modules() if isinstance(module, torch.fx.GraphModule)]
        for node in (node for graph in graphs for node in graph.nodes):
            name = getattr(node.target, "__name__", "")
            if name == "tag_activation_checkpoint":
                self.recomputes = True
            elif name == "_enter_autocast" and False not in node.args[2:3]:
                self.on_autocast()
            elif name in WATCHED_CALLS and node.all_input_nodes:
                self.on_operation(name, node.all_input_nodes[0].meta.get("example_value"))


def is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(is_plain(element) for element in value)
    return value is None or isinstance(value, (bool, int, float, str))


def describe_model(model: Any) -> ModelFacts:
    modules = list(descendants(model))
    transformers = [part.module for part in transformers_in(Part(model, ""))]
    switches = [vars(module)["fused_attn"] for module in modules if "fused_attn" in vars(module)]
    has_eager_transformer = any(can_switch_to_sdpa(transformer) for transformer in transformers)
    has_fused_transformer = any(not is_eager(transformer) for transformer in transformers)
    return ModelFacts(
        has_narrow_weights=has_narrow_weights(model),
        is_sharded=any(vars(module).get("_is_fsdp_managed_module") for module in modules) or uses_deepspeed(),
        has_attention_switch=has_eager_transformer or not all(switches),
        has_fused_attention=has_fused_transformer or any(switches),
        is_from_transformers=bool(transformers),
    )


def is_eager(transformer: Any) -> bool:
    return getattr(transformer.config, "_attn_implementation", None) in ("eager", None)


def can_switch_to_sdpa(transformer: Any) -> bool:
    has_switch = hasattr(transformer, "set_attn_implementation") and getattr(transformer, "_supports_sdpa", False)
    return bool(has_switch) and is_eager(transformer)


def uses_deepspeed() -> bool:
    engine = getattr(sys.modules.get("deepspeed"), "DeepSpeedEngine", None)
    return engine is not None and bool(find_instances(engine))
