"""Finds a model's repeated blocks, such as a transformer's layers or a ResNet's residual blocks."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import nn

from ...pytorch.names import children_of, has_parameters
from .models import Part, element_count, parameters_of, parts_of

SEQUENCES = (nn.ModuleList, nn.Sequential)
CONTAINERS = (*SEQUENCES, nn.ModuleDict)
# A class is no block if its modules hold less than this share of the weights that those of the main class hold.
MIN_WEIGHT_SHARE = 0.1
# A Sequential of another name is taken for the inside of one block, as in an EfficientNet.
STAGE_ATTRIBUTES = ("blocks", "layers")


class Block(NamedTuple):
    part: Part
    parent: Part


def find_blocks(model: Any) -> list[Block]:
    root = Part(model, "")
    return repeated(list(candidates(root, in_containers=True))) or repeated(list(candidates(root, in_containers=False)))


def candidates(parent: Part, in_containers: bool) -> Iterator[Block]:
    """The outermost modules that could be blocks. Some models have no list of them, but an attribute for each."""
    for part in parts_of(parent):
        if in_containers:
            is_listed = isinstance(parent.module, CONTAINERS)
        else:
            is_listed = type(part.module) in repeated_classes(parent.module) - {nn.Sequential}
        if is_listed and is_composite(part.module) and not is_stage(part.module):
            yield Block(part, parent)
        else:
            yield from candidates(part, in_containers)


def is_composite(module: Any) -> bool:
    return bool(children_of(module)) and has_parameters(module)


def repeated_classes(parent: Any) -> set[type]:
    counts = Counter(type(child) for child in children_of(parent).values() if is_composite(child))
    return {kind for kind, count in counts.items() if count > 1}


def is_stage(module: Any) -> bool:
    """Whether a module is a group of blocks. A layer's experts or heads are not its blocks."""
    if isinstance(module, nn.Sequential):
        return any(is_composite(child) for child in children_of(module).values())
    if isinstance(module, CONTAINERS):
        return True
    for name, child in children_of(module).items():
        is_side_by_side = "expert" in name or "head" in name
        is_list = isinstance(child, nn.ModuleList) or (isinstance(child, nn.Sequential) and name in STAGE_ATTRIBUTES)
        if is_list and not is_side_by_side and repeated_classes(child) - {nn.Sequential}:
            return True
    return False


def repeated(blocks: list[Block]) -> list[Block]:
    # A model that shares its layers lists one module several times.
    blocks = list({id(block.part.module): block for block in blocks}.values())
    counts = Counter(type(block.part.module) for block in blocks)
    weights: Counter[type] = Counter()
    for block in blocks:
        if counts[type(block.part.module)] > 1:
            weights[type(block.part.module)] += element_count(parameters_of(block.part.module))
    least_weights = max(MIN_WEIGHT_SHARE * max(weights.values(), default=0), 1)
    return [block for block in blocks if weights[type(block.part.module)] >= least_weights]


def expression(blocks: list[Block], variable: str) -> str:
    """Python for a sequence of the blocks that can be sliced, as in `[*model.layer1, *model.layer2]`."""
    counts = Counter(block.parent.path for block in blocks)
    if len(counts) == 1 and (run := slice_of_sequence(blocks, variable)):
        return run
    items: list[str] = []
    for part, parent in blocks:
        if not isinstance(parent.module, CONTAINERS) or counts[parent.path] < len(parent.module):
            item = variable + part.path
        elif isinstance(parent.module, nn.ModuleDict):
            item = f"*{variable}{parent.path}.values()"
        else:
            item = f"*{variable}{parent.path}"
        if item not in items:
            items.append(item)
    if len(items) == 1 and isinstance(blocks[0].parent.module, SEQUENCES):
        return items[0].removeprefix("*")
    return f"[{', '.join(items)}]"


def slice_of_sequence(blocks: list[Block], variable: str) -> str | None:
    """Python for blocks that lie side by side among other layers in one sequence, as in `list(model)[1:25]`."""
    parent = blocks[0].parent
    if not isinstance(parent.module, SEQUENCES) or len(blocks) == len(parent.module):
        return None
    layers = list(parent.module)
    start = layers.index(blocks[0].part.module)
    end = start + len(blocks)
    if layers[start:end] != [block.part.module for block in blocks]:
        return None
    return f"list({variable}{parent.path})[{start}:{end}]"
