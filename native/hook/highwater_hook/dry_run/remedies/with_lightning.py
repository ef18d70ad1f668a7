"""Makes the changes through the arguments of Lightning's Trainer, and through the module's `configure_model`."""

import functools
import importlib
import types
from collections.abc import Callable
from typing import Any

from ..patching import wrap
from . import model_changes, shard
from .lines import Place, indented
from .models import variable_for
from .target import Target
from .trial import AUTOCAST, BF16_WEIGHTS, SHARD, TRIAL, Obstacle

STEP_METHODS = ("training_step", "validation_step", "test_step", "predict_step")


def watch_trainer(library: Any) -> None:
    # Lightning comes as two packages.
    package = library.__name__.removesuffix(".trainer.trainer")
    wrap(library.Trainer, "__init__", functools.partial(create_trainer, package))
    wrap(library.call, "_call_configure_model", functools.partial(configure_model, package))


def create_trainer(package: str, initialize: Callable[..., None], trainer: Any, **keywords: Any) -> None:
    if TRIAL.choose_dialect("lightning"):
        keywords.update(precision_arguments())
        if SHARD in TRIAL.changes:
            with TRIAL.making(SHARD):
                keywords.update(sharding_arguments(package))
    initialize(trainer, **keywords)


def precision_arguments() -> dict[str, Any]:
    arguments = {}
    if BF16_WEIGHTS in TRIAL.changes:
        with TRIAL.making(BF16_WEIGHTS):
            arguments["precision"] = "bf16-true"
    if AUTOCAST in TRIAL.changes:
        with TRIAL.making(AUTOCAST):
            if arguments:
                raise Obstacle("Lightning has no precision with both autocast and bf16 weights.")
            arguments["precision"] = "bf16-mixed"
    TRIAL.lines.add_arguments(Place.TRAINER, arguments)
    return arguments


def sharding_arguments(package: str) -> dict[str, Any]:
    gpus = shard.gpu_count()
    strategy = importlib.import_module(f"{package}.strategies").ModelParallelStrategy
    TRIAL.lines.add(Place.IMPORTS, f"from {package}.strategies import ModelParallelStrategy")
    TRIAL.lines.add(Place.TRAINER, f"devices={gpus},")
    TRIAL.lines.add(
        Place.TRAINER, f"strategy=ModelParallelStrategy(data_parallel_size={gpus}, tensor_parallel_size=1),"
    )
    return {"devices": gpus, "strategy": strategy(data_parallel_size=gpus, tensor_parallel_size=1)}


def configure_model(package: str, configure: Callable[..., None], trainer: Any) -> None:
    """Lightning calls this at the start of each `fit`, `validate`, `test` and `predict`."""
    model = trainer.lightning_module
    if TRIAL.dialect != "lightning":
        configure(trainer)
        return
    base = importlib.import_module(package).LightningModule
    has_own_method = overrides(model, base, "configure_model")
    configure(trainer)

    if has_own_method:
        target = Target(model, "self", Place.OWN_CONFIGURE_MODEL)
    else:
        target = Target(model, variable_for(model))
    model_changes.make(target, leaving=(SHARD,))
    if SHARD in TRIAL.made and not shard.is_sharded(model):
        with TRIAL.making(SHARD):
            place = Place.OWN_CONFIGURE_MODEL if has_own_method else Place.CONFIGURE_MODEL
            shard_model(Target(model, "self", place), base)
        if not has_own_method:
            # The strategy refuses a module that lacks this method.
            model.configure_model = types.MethodType(lambda _: None, model)


def overrides(model: Any, base: type, method: str) -> bool:
    return getattr(type(model), method) is not getattr(base, method)


def shard_model(target: Target, base: type) -> None:
    names = "FSDPModule, fully_shard, register_fsdp_forward_method"
    TRIAL.lines.add(Place.IMPORTS, f"from {shard.FSDP_MODULE} import {names}")
    statements = [shard.statements(target)]
    if BF16_WEIGHTS in TRIAL.made:
        # Lightning would convert the weights only once they are on the GPU.
        statements.insert(0, "self.to(torch.bfloat16)")
    # Lightning calls these methods and not the module, so FSDP would not gather the weights outside the blocks.
    for method in STEP_METHODS:
        if overrides(target.model, base, method):
            statements.append(f'register_fsdp_forward_method(self, "{method}")')
    target.run("if not isinstance(self, FSDPModule):\n" + indented("\n".join(statements)))
