"""A fused optimizer, or one without `foreach`."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from ..patching import wrap
from .lines import Place
from .survey import OptimizerFacts
from .trial import FUSED_OPTIMIZER, NO_FOREACH, TRIAL

# Adagrad's fused version runs only on the CPU.
FUSABLE = ("Adam", "AdamW", "SGD")
# The options that the Trainer gives its optimizer.
TRAINER_OPTIONS = ("lr", "betas", "eps")


def install() -> None:
    if not TRIAL.wants(FUSED_OPTIMIZER) and not TRIAL.wants(NO_FOREACH):
        return
    for kind in list(vars(torch.optim).values()):
        if isinstance(kind, type) and "foreach" in inspect.signature(kind.__init__).parameters:  # type: ignore[misc]
            wrap(kind, "__init__", create)


def create(initialize: Callable[..., None], optimizer: Any, *arguments: Any, **keywords: Any) -> None:
    kind = type(optimizer)
    # A subclass may step in a way of its own.
    if getattr(torch.optim, kind.__name__, None) is not kind:
        initialize(optimizer, *arguments, **keywords)
        return
    is_fused = FUSED_OPTIMIZER in TRIAL.changes and kind.__name__ in FUSABLE
    options = {}
    if is_fused:
        options["fused"] = True
    if NO_FOREACH in TRIAL.changes or (is_fused and keywords.get("foreach")):
        options["foreach"] = False
    initialize(optimizer, *arguments, **{**keywords, **options})
    if is_fused:
        TRIAL.made.add(FUSED_OPTIMIZER)
    if NO_FOREACH in TRIAL.changes:
        TRIAL.made.add(NO_FOREACH)
    if options:
        add_lines(optimizer, options)


def add_lines(optimizer: Any, options: dict[str, bool]) -> None:
    name = type(optimizer).__name__
    if not TRIAL.is_optimizer_from_trainer:
        TRIAL.lines.add_arguments(Place.OPTIMIZER, options)
    elif name == "AdamW" and options.get("fused"):
        TRIAL.lines.add_arguments(Place.TRAINING_ARGUMENTS, {"optim": "adamw_torch_fused"})
    else:
        # No training argument stands for these options.
        kept = {option: optimizer.defaults[option] for option in TRAINER_OPTIONS if option in optimizer.defaults}
        listed = ", ".join(f"{option}={value!r}" for option, value in {**kept, **options}.items())
        TRIAL.lines.add(Place.TRAINER, f"optimizer_cls_and_kwargs=(torch.optim.{name}, dict({listed})),")


def is_quantized(optimizer: OptimizerFacts) -> bool:
    has_telling_name = any(width in optimizer.name.lower() for width in ("8bit", "4bit", "fp8"))
    return has_telling_name or (optimizer.module.startswith("bitsandbytes.") and "32bit" not in optimizer.name)


def is_fused(optimizer: OptimizerFacts) -> bool:
    is_fused_by_library = "fused" in optimizer.name.lower() or optimizer.module.startswith("bitsandbytes.")
    return is_fused_by_library or bool(optimizer.options.get("fused"))


def obstacle_to_fusing(optimizer: OptimizerFacts) -> str | None:
    if is_fused(optimizer):
        return "The optimizer is already fused."
    if not optimizer.is_from_pytorch() or optimizer.name not in FUSABLE:
        return f"{optimizer.name} has no fused version."
    return None


def obstacle_to_no_foreach(optimizer: OptimizerFacts) -> str | None:
    if is_fused(optimizer):
        return "The optimizer is already fused, so it has no foreach temporaries."
    if not optimizer.is_from_pytorch() or "foreach" not in optimizer.options:
        return f"{optimizer.name} has no foreach option."
    # PyTorch's Adafactor is the one optimizer that does without foreach unless it is asked.
    is_on_by_default = optimizer.name != "Adafactor"
    foreach = optimizer.options["foreach"]
    if not (is_on_by_default if foreach is None else foreach):
        return "The optimizer already runs without foreach."
    return None
