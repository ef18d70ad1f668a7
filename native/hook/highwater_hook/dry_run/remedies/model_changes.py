"""Makes the changes that are statements about the model, in an order in which they work together."""

from . import attention, autocast, bf16_weights, checkpoint, shard
from .lines import Place
from .target import Target
from .trial import AUTOCAST, BF16_WEIGHTS, CHECKPOINT, FUSED_ATTENTION, SHARD, TRIAL

REMEDIES = {
    FUSED_ATTENTION: attention.apply,
    BF16_WEIGHTS: bf16_weights.apply,
    CHECKPOINT: checkpoint.apply,
    SHARD: shard.apply,
    AUTOCAST: autocast.apply,
}


def make(target: Target, leaving: tuple[str, ...] = ()) -> None:
    """Changes that a library's arguments have made already are passed over."""
    TRIAL.survey.on_model(target.model)
    for name, apply in REMEDIES.items():
        if TRIAL.wants(name) and name not in leaving:
            with TRIAL.making(name):
                apply(target)
    TRIAL.survey.look_at_model()


def start_over() -> None:
    """Forgets the model, since another one has turned out to be the program's own."""
    was_sharded = SHARD in TRIAL.made
    TRIAL.survey.forget_model()
    TRIAL.lines.by_place[Place.MODEL].clear()
    for name in REMEDIES:
        TRIAL.made.discard(name)
        TRIAL.failures.pop(name, None)
    if was_sharded:
        TRIAL.failures[SHARD] = "The program runs another model before it creates the optimizer of the one it trains."
