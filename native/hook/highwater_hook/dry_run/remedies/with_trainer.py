"""Makes the changes through the arguments of Transformers' Trainer, where it has any for them."""

import inspect
from collections.abc import Callable
from typing import Any

from ...pytorch.names import unwrapped
from ..patching import wrap
from . import checkpoint, model_changes, shard
from .blocks import find_blocks
from .lines import Place
from .models import variable_for
from .target import Target
from .trial import AUTOCAST, CHECKPOINT, SHARD, TRIAL


def watch_arguments(library: Any) -> None:
    wrap(library.TrainingArguments, "__post_init__", complete_arguments)


def watch_trainer(library: Any) -> None:
    wrap(library.Trainer, "__init__", create_trainer)
    wrap(library.Trainer, "call_model_init", create_model)
    wrap(library.Trainer, "create_optimizer", create_optimizer)


def set_arguments(arguments: Any, values: dict[str, Any]) -> None:
    TRIAL.lines.add_arguments(Place.TRAINING_ARGUMENTS, values)
    for name, value in values.items():
        setattr(arguments, name, value)


def complete_arguments(complete: Callable[..., None], arguments: Any) -> None:
    """The arguments set up the precision and the processes as they are created."""
    if TRIAL.choose_dialect("trainer"):
        if AUTOCAST in TRIAL.changes:
            with TRIAL.making(AUTOCAST):
                set_arguments(arguments, {"bf16": True})
        if SHARD in TRIAL.changes:
            with TRIAL.making(SHARD):
                shard.add_launch_line()
                set_arguments(arguments, sharding_arguments(arguments))
    complete(arguments)


def sharding_arguments(arguments: Any) -> dict[str, Any]:
    # Versions that have this method take the string for FSDP1's way of asking, and warn of it.
    if hasattr(arguments, "_apply_legacy_fsdp_to_config"):
        return {"fsdp": True, "fsdp_config": {"version": 2}}
    return {"fsdp": "full_shard auto_wrap", "fsdp_config": {"fsdp_version": 2, "version": 2}}


def create_trainer(initialize: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
    named = inspect.signature(initialize).bind(*arguments, **keywords).arguments
    if named.get("model") is not None:
        change_model(named["model"], named.get("args"))
    initialize(*arguments, **keywords)


def create_model(create: Callable[..., Any], trainer: Any, *arguments: Any, **keywords: Any) -> Any:
    """With `model_init`, the Trainer builds the model anew when the training starts, so each one is changed."""
    model = create(trainer, *arguments, **keywords)
    TRIAL.made -= model_changes.REMEDIES.keys() - {AUTOCAST, SHARD}
    change_model(model, trainer.args)
    return model


def change_model(model: Any, arguments: Any) -> None:
    if not TRIAL.choose_dialect("trainer"):
        return
    model = unwrapped(model)
    target = Target(model, variable_for(model))
    if TRIAL.wants(CHECKPOINT) and arguments is not None and can_checkpoint_by_argument(target):
        with TRIAL.making(CHECKPOINT):
            checkpoint.choose([block.part.module for block in find_blocks(model)])
            name = checkpoint.library_word(arguments)
            set_arguments(arguments, {name: True, f"{name}_kwargs": {"use_reentrant": False}})
    model_changes.make(target, leaving=(AUTOCAST, SHARD))


def can_checkpoint_by_argument(target: Target) -> bool:
    change = TRIAL.changes[CHECKPOINT]
    return change["blocks"] == change["of"] and getattr(target.model, "supports_gradient_checkpointing", False)


def create_optimizer(create: Callable[..., Any], trainer: Any, *arguments: Any, **keywords: Any) -> Any:
    if trainer.optimizer is None and getattr(trainer, "optimizer_cls_and_kwargs", None) is None:
        TRIAL.is_optimizer_from_trainer = True
    return create(trainer, *arguments, **keywords)
