"""Finds the moment at which a plain PyTorch program's model is complete, and changes it then.

That is when the program first gives it to an optimizer, wraps it, compiles it or calls it on the GPU.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ...session import Session
from ..patching import wrap
from . import bf16_weights, model_changes, shard
from .models import model_holding, parameters_of, variable_for
from .target import Target
from .trial import BF16_WEIGHTS, SHARD, TRIAL


class PlainProgram:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.call_module = torch.nn.Module.__call__
        self.has_looked = False
        self.has_met_trained_model = False
        # A model that is to be sharded may not fit on one card, so moves to the GPU wait until it has been sharded.
        self.waiting_moves: list[Callable[[], Any]] = []
        # Sharding replaces each parameter, and the program may have listed the old ones for its optimizer.
        self.sharded_parameters = WeakIdKeyDictionary()

    def install(self) -> None:
        wrap(torch.nn.Module, "__call__", self.call)
        wrap(torch.optim.Optimizer, "__init__", self.create_optimizer)
        wrap(torch, "compile", self.compile)
        wrap(torch.nn.parallel.DistributedDataParallel, "__init__", self.replicate)
        wrap(torch.nn.DataParallel, "__init__", self.replicate)
        if TRIAL.wants(BF16_WEIGHTS) or TRIAL.wants(SHARD):
            wrap(torch.nn.Module, "to", self.move)
            wrap(torch.nn.Module, "cuda", self.move)

    # What the program does.

    def move(self, move: Callable[..., Any], module: Any, *arguments: Any, **keywords: Any) -> Any:
        if TRIAL.dialect == "lightning" or not is_move_to_gpu(move, arguments, keywords):
            return move(module, *arguments, **keywords)
        if TRIAL.wants(BF16_WEIGHTS):
            bf16_weights.before_move(module)
        if TRIAL.dialect == "plain" and TRIAL.wants(SHARD):
            self.waiting_moves.append(functools.partial(move, module, *arguments, **keywords))
            return module
        return move(module, *arguments, **keywords)

    def call(self, call: Callable[..., Any], module: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if not torch.compiler.is_compiling() and (self.waiting_moves or torch.cuda.is_initialized()):
            parameters = parameters_of(module)
            if parameters and (self.waiting_moves or any(parameter.is_cuda for parameter in parameters)):
                self.meet(parameters)
        return call(module, *arguments, **keywords)

    def create_optimizer(
        self, initialize: Callable[..., None], optimizer: Any, *arguments: Any, **keywords: Any
    ) -> None:
        initialize(optimizer, *arguments, **keywords)
        self.session.guarded(TRIAL.survey.on_optimizer)(optimizer)
        self.meet_trained([parameter for group in optimizer.param_groups for parameter in group["params"]])
        if self.sharded_parameters:
            for group in optimizer.param_groups:
                group["params"] = [self.sharded_parameters.get(parameter, parameter) for parameter in group["params"]]

    def compile(self, compile_: Callable[..., Any], model: Any = None, **options: Any) -> Any:
        """A function is often compiled before there is any model, as by a decorator."""
        if isinstance(model, torch.nn.Module):
            self.meet(parameters_of(model))
            return compile_(model, **options)
        compiled = compile_(model, **options)
        if model is None or self.has_looked:
            return compiled

        @functools.wraps(compiled)
        def run_compiled(*arguments: Any, **keywords: Any) -> Any:
            if not torch.compiler.is_compiling() and not self.has_looked:
                self.meet(None)
            return compiled(*arguments, **keywords)

        return run_compiled

    def replicate(
        self, initialize: Callable[..., None], wrapper: Any, module: Any, *arguments: Any, **keywords: Any
    ) -> None:
        self.meet(parameters_of(module))
        if SHARD in TRIAL.made and shard.is_sharded(module):
            shard.pass_through(wrapper, module)
        else:
            initialize(wrapper, module, *arguments, **keywords)

    # Changing the model.

    def meet(self, parameters: list[Any] | None) -> None:
        """`parameters` are some of the model's. Without them, the largest model is taken."""
        torch.nn.Module.__call__ = self.call_module
        self.has_looked = True
        if not TRIAL.survey.has_model():
            with self.session.catching_faults():
                self.change(model_holding(parameters))
        while self.waiting_moves:
            self.waiting_moves.pop(0)()

    def meet_trained(self, parameters: list[Any]) -> None:
        """A model that ran before the first optimizer was created may have been a helper, such as a frozen encoder."""
        earlier_model = TRIAL.survey.live_model()
        if TRIAL.dialect == "plain" and TRIAL.survey.has_model() and not self.has_met_trained_model:
            known_ids = set() if earlier_model is None else {id(weight) for weight in parameters_of(earlier_model)}
            is_known = any(id(self.sharded_parameters.get(weight, weight)) in known_ids for weight in parameters)
            if not is_known and model_holding(parameters) is not None:
                model_changes.start_over()
        self.meet(parameters)
        self.has_met_trained_model = TRIAL.survey.has_model()

    def change(self, model: Any) -> None:
        if model is None:
            return
        if TRIAL.dialect != "plain":
            TRIAL.survey.on_model(model)
            return
        old_parameters = shard.detach_parameters(model) if TRIAL.wants(SHARD) else {}
        model_changes.make(Target(model, variable_for(model)))
        for name, parameter in old_parameters.items():
            self.sharded_parameters[parameter] = model.get_parameter(name)


def is_move_to_gpu(move: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    if move.__name__ == "cuda":
        return True
    device = torch._C._nn._parse_to(*arguments, **keywords)[0]
    return device is not None and device.type == "cuda"
