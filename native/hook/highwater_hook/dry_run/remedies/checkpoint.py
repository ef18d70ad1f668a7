"""Activation checkpointing of the first of a model's repeated blocks."""

from typing import Any

import torch

from ...pytorch.names import descendants
from .blocks import find_blocks
from .lines import Place
from .models import parameters_of
from .target import Target
from .trial import CHECKPOINT, TRIAL, Obstacle

NO_BLOCKS = "The model has no repeated blocks."
BATCH_NORM_NOTE = "# Batch norm in these blocks will update its running statistics twice in each step."


def apply(target: Target) -> None:
    blocks = [block.part.module for block in find_blocks(target.model)]
    count = choose(blocks)
    if any(isinstance(module, torch.nn.modules.batchnorm._BatchNorm) for module in descendants(blocks[0])):
        TRIAL.lines.add(target.place, BATCH_NORM_NOTE)
    if has_library_switch(target, blocks):
        switch_on(target, count, len(blocks))
    else:
        wrap_blocks(target, count, len(blocks))


def choose(blocks: list[Any]) -> int:
    """Returns how many of the blocks are to be checkpointed."""
    change = TRIAL.changes[CHECKPOINT]
    if not blocks:
        raise Obstacle(NO_BLOCKS)
    if change["of"] != len(blocks):
        raise Obstacle(f"The model has {len(blocks)} repeated blocks in this run, and not {change['of']}.")
    count = int(change["blocks"])
    weights = [weight for block in blocks[:count] for weight in parameters_of(block)]
    TRIAL.expects_recomputation = any(weight.requires_grad for weight in weights)
    return count


def has_library_switch(target: Target, blocks: list[Any]) -> bool:
    """Whether the blocks are those of one Transformers model, and each has a switch of its own."""
    transformers = target.transformers()
    if len(transformers) != 1 or not transformers[0].module.supports_gradient_checkpointing:
        return False
    return all(hasattr(block, "gradient_checkpointing") for block in blocks)


def library_word(owner: Any, suffix: str = "") -> str:
    """Newer versions of Transformers say "activation checkpointing", and warn of the older name."""
    name = f"activation_checkpointing{suffix}"
    return name if hasattr(owner, name) else f"gradient_checkpointing{suffix}"


def switch_on(target: Target, count: int, total: int) -> None:
    [transformer] = target.transformers()
    target.run(f'{transformer.path}.{library_word(transformer.module, "_enable")}({{"use_reentrant": False}})')
    if TRIAL.dialect != "trainer" and not transformer.module.training:
        target.run(f"{transformer.path}.train()  # Transformers checkpoints only in training mode.")
    if count < total:
        target.run(f"for block in {target.blocks_expression()}[{count}:]:\n    block.gradient_checkpointing = False")


def wrap_blocks(target: Target, count: int, total: int) -> None:
    """Replacing `forward` keeps the names of the weights, so saved checkpoints still load."""
    TRIAL.lines.add(Place.IMPORTS, "import functools")
    # Many programs have a variable that is called `checkpoint`, so the function goes by its full name.
    TRIAL.lines.add(Place.IMPORTS, "import torch.utils.checkpoint")
    for transformer in target.transformers():
        # A block that runs again would add to the KV cache again.
        if getattr(transformer.module.config, "use_cache", False):
            target.run(f"{transformer.path}.config.use_cache = False")
    first_blocks = f"{target.blocks_expression()}{f'[:{count}]' if count < total else ''}"
    target.run(
        f"for block in {first_blocks}:\n"
        "    block.forward = functools.partial(torch.utils.checkpoint.checkpoint, block.forward, use_reentrant=False)"
    )
