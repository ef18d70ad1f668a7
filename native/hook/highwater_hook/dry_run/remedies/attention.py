"""Fused attention, where the model's library has a switch for it."""

from ...pytorch.names import descendants
from .survey import can_switch_to_sdpa, describe_model
from .target import Target
from .trial import Obstacle

NO_SWITCH = "The model has no switch for fused attention."


def apply(target: Target) -> None:
    if not describe_model(target.model).has_attention_switch:
        raise Obstacle(NO_SWITCH)
    for transformer in target.transformers():
        if can_switch_to_sdpa(transformer.module):
            target.run(f'{transformer.path}.set_attn_implementation("sdpa")')
    # This is timm's switch.
    if any("fused_attn" in vars(module) for module in descendants(target.model)):
        target.run(
            f"for submodule in {target.variable}.modules():\n"
            '    if hasattr(submodule, "fused_attn"):\n'
            "        submodule.fused_attn = True"
        )
    if describe_model(target.model).has_attention_switch:
        raise Obstacle("Transformers cannot switch this model's attention once it is built.")
