"""bf16 autocast around the forward pass and the loss of a plain PyTorch program.

The hook cannot put a `with` statement into the program. It covers the same calls: the model's `forward`, and every call
outside it that autograd records.
"""

from typing import Any

import torch

from ...pytorch.profiler_state import is_in_backward
from ..calls import Call
from .lines import Place
from .target import Target
from .trial import TRIAL

BACKWARD_CALLS = {"backward", "grad"}


def apply(target: Target) -> None:
    target.model.forward = torch.autocast("cuda", torch.bfloat16)(target.model.forward)
    TRIAL.autocasts_loss = True
    TRIAL.lines.add(Place.FORWARD, 'with torch.autocast("cuda", torch.bfloat16):')


def is_part_of_loss(call: Call) -> bool:
    if not torch.is_grad_enabled() or call.name in BACKWARD_CALLS or is_in_autocast() or is_in_backward():
        return False
    return any(tensor.requires_grad for tensor in call.inputs())


def is_in_autocast() -> bool:
    """A region in which the model turns autocast off counts too."""
    torch.autocast_increment_nesting()
    return bool(torch.autocast_decrement_nesting())


def run(call: Call) -> Any:
    with torch.autocast("cuda", torch.bfloat16):
        return call.run()
