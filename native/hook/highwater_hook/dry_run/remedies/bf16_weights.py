"""Weights in bf16. They are converted before they reach the GPU, which would otherwise have to hold the wider ones."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from ...pytorch.names import descendants
from .lines import Place
from .models import has_narrow_weights, parameters_of
from .target import Target
from .trial import BF16_WEIGHTS, TRIAL

# Older versions of Transformers call the argument `torch_dtype`.
FIRST_VERSION_WITH_DTYPE = (4, 56)

OTHER_MODELS_NOTE = "# Do the same for each other model that the program moves to the GPU."
CAST_INPUTS = """\
{model}.register_forward_pre_hook(  # Its inputs must be bf16 too.
    lambda _, inputs: tuple(x.bfloat16() if torch.is_tensor(x) and x.is_floating_point() else x for x in inputs)
)"""

# The ids of the modules that were converted when the program moved them, before its model was known.
converted_ids: set[int] = set()


def watch_loading(library: Any) -> None:
    """Transformers can put weights on the GPU as it loads them, so its models are asked for in bf16."""
    if BF16_WEIGHTS not in TRIAL.changes:
        return
    version = tuple(int(number) for number in sys.modules["transformers"].__version__.split(".")[:2])
    keyword = "dtype" if version >= FIRST_VERSION_WITH_DTYPE else "torch_dtype"
    for name in ("from_pretrained", "_from_config"):
        load = vars(library.PreTrainedModel)[name].__func__
        setattr(library.PreTrainedModel, name, classmethod(loading_in_bf16(load, keyword)))


def loading_in_bf16(load: Callable[..., Any], keyword: str) -> Callable[..., Any]:
    @functools.wraps(load)
    def load_in_bf16(*arguments: Any, **keywords: Any) -> Any:
        keywords.pop("torch_dtype", None)
        keywords[keyword] = torch.bfloat16
        TRIAL.lines.add(Place.LOADING, f"{keyword}=torch.bfloat16,")
        return load(*arguments, **keywords)

    return load_in_bf16


def before_move(module: Any) -> None:
    if not parameters_of(module) or has_narrow_weights(module):
        return
    converted_ids.add(id(module))
    for source in (conversion(module, "model"), CAST_INPUTS.format(model="model")):
        TRIAL.lines.run(source, {"model": module})


def apply(target: Target) -> None:
    own_ids = {id(module) for module in descendants(target.model)}
    is_loaded_in_bf16 = has_narrow_weights(target.model) and not converted_ids & own_ids
    if not is_loaded_in_bf16:
        target.run(conversion(target.model, target.variable))
        cast_inputs(target)
    if converted_ids - own_ids:
        TRIAL.lines.add(target.place, OTHER_MODELS_NOTE)


def conversion(model: Any, variable: str) -> str:
    if any(name.endswith("inv_freq") for name, _ in model.named_buffers()):
        return (
            f"for parameter in {variable}.parameters():  # The buffers of rotary embeddings need their precision.\n"
            "    parameter.data = parameter.data.bfloat16()"
        )
    return f"{variable}.to(torch.bfloat16)"


def cast_inputs(target: Target) -> None:
    """The lines are taken back if the model turns out to take only integers, as a language model does."""
    source = CAST_INPUTS.format(model=target.variable)
    place = target.place

    def look_at_inputs(_model: Any, inputs: tuple[Any, ...]) -> None:
        if torch.compiler.is_compiling():
            return
        handle.remove()
        if not any(torch.is_tensor(value) and value.is_floating_point() for value in inputs):
            TRIAL.lines.remove(place, source)

    target.run(source)
    handle = target.model.register_forward_pre_hook(look_at_inputs)
