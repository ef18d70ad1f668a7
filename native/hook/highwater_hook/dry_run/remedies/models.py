"""Finds the program's model among its modules, and spells the way to its parts."""

import keyword
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from ...instances import find_instances
from ...pytorch.names import children_of, descendants, own_parameters, unwrapped


class Part(NamedTuple):
    module: Any
    # How to get to it from the model, as in `.layers[3].mlp`.
    path: str


def parameters_of(model: Any) -> list[Any]:
    by_id = {id(parameter): parameter for module in descendants(model) for parameter in own_parameters(module)}
    return list(by_id.values())


def element_count(parameters: Iterable[Any]) -> int:
    return sum(parameter.numel() for parameter in parameters)


def has_narrow_weights(model: Any) -> bool:
    """Whether most weights take 16 bits or fewer. Adapters and norms are often kept wider than the rest."""
    parameters = parameters_of(model)
    narrow = [parameter for parameter in parameters if parameter.dtype.itemsize <= torch.bfloat16.itemsize]
    return 2 * element_count(narrow) > element_count(parameters)


def outermost_models() -> list[Any]:
    # A module whose constructor has only begun has no table of children yet.
    modules = [module for module in find_instances(torch.nn.Module) if "_modules" in vars(module)]
    child_ids = {id(child) for module in modules for child in children_of(module).values()}
    return [unwrapped(module) for module in modules if id(module) not in child_ids]


def model_holding(parameters: Iterable[Any] | None) -> Any:
    """The model with the largest share of these parameters, or of all. It is None if no model has any."""
    wanted_ids = None if parameters is None else {id(parameter) for parameter in parameters}
    best = None
    best_count = 0
    for model in outermost_models():
        held = [weight for weight in parameters_of(model) if wanted_ids is None or id(weight) in wanted_ids]
        if element_count(held) > best_count:
            best = model
            best_count = element_count(held)
    return best


def variable_for(model: Any) -> str:
    """The name of the main script's variable that holds the model, or else the usual one."""
    for name, value in list(vars(sys.modules["__main__"]).items()):
        if issubclass(type(value), torch.nn.Module) and unwrapped(value) is model and not name.startswith("_"):
            return name
    return "model"


def parts_of(parent: Part) -> list[Part]:
    is_sequence = isinstance(parent.module, (torch.nn.ModuleList, torch.nn.Sequential))
    parts = []
    for position, (name, child) in enumerate(children_of(parent.module).items()):
        if is_sequence and name == str(position):
            step = f"[{position}]"
        elif name.isidentifier() and not keyword.iskeyword(name):
            step = f".{name}"
        else:
            step = f'.get_submodule("{name}")'
        parts.append(Part(child, parent.path + step))
    return parts


def transformers_in(part: Part) -> Iterator[Part]:
    """The outermost models of the Transformers library in a module."""
    library = sys.modules.get("transformers.modeling_utils")
    if library is None:
        return
    if isinstance(part.module, library.PreTrainedModel):
        yield part
        return
    for child in parts_of(part):
        yield from transformers_in(child)
