"""Says why a remedy does not apply to the program, or why a change that was asked for did not take effect."""

from collections.abc import Callable

from ..settings import ARCHITECTURE
from . import attention, checkpoint, estimates, optimizers, shard
from .survey import OptimizerFacts, Survey
from .trial import (
    AUTOCAST,
    BF16_WEIGHTS,
    CHECKPOINT,
    CHUNKED_LOSS,
    EIGHT_BIT_OPTIMIZER,
    FUSED_ATTENTION,
    FUSED_OPTIMIZER,
    NO_FOREACH,
    SHARD,
    TRIAL,
)

FIRST_ARCHITECTURE_WITH_BF16 = 80

NO_TRAINING = "The program does not train."
NO_MODEL = "No torch.nn.Module of the program was found on the GPU."
NO_BF16 = "The card has no bf16 arithmetic."
NARROW_WEIGHTS = "The weights already take 16 bits or fewer."


def of_program(survey: Survey) -> dict[str, str]:
    """The obstacles to every remedy, for a program that ran without changes."""
    reasons = {
        CHECKPOINT: to_checkpointing(survey),
        AUTOCAST: to_autocast(survey),
        BF16_WEIGHTS: to_bf16(survey),
        FUSED_OPTIMIZER: to_every_optimizer(survey, optimizers.obstacle_to_fusing),
        NO_FOREACH: to_every_optimizer(survey, optimizers.obstacle_to_no_foreach),
        FUSED_ATTENTION: to_fused_attention(survey),
        SHARD: to_sharding(survey),
        EIGHT_BIT_OPTIMIZER: to_every_optimizer(survey, estimates.obstacle_to_eight_bits),
        CHUNKED_LOSS: to_chunked_loss(survey),
    }
    return {name: reason for name, reason in reasons.items() if reason is not None}


def to_checkpointing(survey: Survey) -> str | None:
    if not survey.trains:
        return NO_TRAINING
    if survey.recomputes:
        return "The program already checkpoints its blocks."
    if survey.model is None:
        return NO_MODEL
    return None if survey.block_count else checkpoint.NO_BLOCKS


def to_autocast(survey: Survey) -> str | None:
    if survey.autocasts():
        return "The program already uses autocast."
    return to_bf16(survey) or ("The program already uses mixed precision." if survey.has_mixed_precision() else None)


def to_bf16(survey: Survey) -> str | None:
    if survey.model is None:
        return NO_MODEL
    if survey.model.has_narrow_weights:
        return NARROW_WEIGHTS
    return NO_BF16 if ARCHITECTURE < FIRST_ARCHITECTURE_WITH_BF16 else None


def to_every_optimizer(survey: Survey, obstacle_to: Callable[[OptimizerFacts], str | None]) -> str | None:
    """A remedy applies if it does to any one of the program's optimizers."""
    if not survey.trains:
        return NO_TRAINING
    if not survey.optimizers:
        return "The program has no optimizer."
    reasons = [obstacle_to(optimizer) for optimizer in survey.optimizers]
    return None if None in reasons else reasons[0]


def to_fused_attention(survey: Survey) -> str | None:
    if survey.model is not None and survey.model.has_attention_switch:
        return None
    if survey.calls_fused_attention or (survey.model is not None and survey.model.has_fused_attention):
        return "The program already uses fused attention."
    return attention.NO_SWITCH


def to_sharding(survey: Survey) -> str | None:
    if not survey.trains:
        return NO_TRAINING
    if survey.model is None:
        return NO_MODEL
    if survey.model.is_sharded:
        return "The program already shards its model."
    return None if shard.is_available() else shard.TOO_OLD


def to_chunked_loss(survey: Survey) -> str | None:
    if not survey.trains:
        return NO_TRAINING
    return "The program does not call PyTorch's cross-entropy loss." if survey.loss_classes is None else None


def of_changes(survey: Survey) -> dict[str, str]:
    reasons = {name: TRIAL.failures.get(name) or to_change(survey, name) for name in TRIAL.changes}
    return {name: reason for name, reason in reasons.items() if reason is not None}


def to_change(survey: Survey, name: str) -> str | None:
    """The program can undo or bypass a change, so each is also looked for in what the program then did."""
    if name not in TRIAL.made:
        return of_program(survey).get(name, "No place was found in the program to make this change.")
    if name == FUSED_OPTIMIZER and not any(optimizers.is_fused(optimizer) for optimizer in survey.optimizers):
        return "The optimizer's parameter groups turn `fused` off."
    if name == NO_FOREACH and all(optimizer.options.get("foreach") is not False for optimizer in survey.optimizers):
        return "The optimizer's parameter groups turn `foreach` on."
    if name in (FUSED_OPTIMIZER, NO_FOREACH):
        return None
    if survey.model is None or not survey.was_model_on_gpu:
        return NO_MODEL
    if name in (CHECKPOINT, SHARD) and not survey.trains:
        return NO_TRAINING
    if name == CHECKPOINT and TRIAL.expects_recomputation and not survey.recomputes:
        return "The program does not call its blocks in a way that can be checkpointed."
    if name == AUTOCAST and not survey.has_mixed_precision():
        return "The program's layers did not run under autocast, even with the change."
    if name == BF16_WEIGHTS and not survey.model.has_narrow_weights:
        return "The program converts its weights back to fp32."
    if name == SHARD and not survey.model.is_sharded:
        return "The model was not sharded, even with the change."
    return None
