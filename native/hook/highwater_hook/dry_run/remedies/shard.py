"""FSDP2 on each of a model's repeated blocks, and on the model as a whole."""

import contextlib
import importlib
from collections.abc import Callable
from typing import Any

import torch

from ..patching import wrap
from .lines import Place
from .models import variable_for
from .target import Target
from .trial import SHARD, TRIAL, Obstacle

FSDP_MODULE = "torch.distributed.fsdp"
TOO_OLD = "FSDP2 needs PyTorch 2.6 or later."
REPLACEMENT_NOTE = "# This moves the model to the GPU, and takes the place of any DistributedDataParallel."
JOIN_JOB = """\
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
if not torch.distributed.is_initialized():
    torch.distributed.init_process_group("nccl")"""


def is_available() -> bool:
    return bool(torch.distributed.is_available() and torch.__version__ >= "2.6")


def gpu_count() -> int:
    if not is_available():
        raise Obstacle(TOO_OLD)
    return int(TRIAL.changes[SHARD]["gpus"])


def add_launch_line() -> None:
    TRIAL.lines.add(Place.LAUNCH, f"# Use `torchrun --nproc-per-node {gpu_count()}` in place of `python`.")


def statements(target: Target) -> str:
    whole_model = f"fully_shard({target.variable})"
    blocks = target.blocks_expression()
    return whole_model if blocks is None else f"for block in {blocks}:\n    fully_shard(block)\n{whole_model}"


def apply(target: Target) -> None:
    add_launch_line()
    TRIAL.lines.add(Place.IMPORTS, "import os")
    TRIAL.lines.add(Place.IMPORTS, f"from {FSDP_MODULE} import fully_shard")
    target.run(JOIN_JOB)
    target.run(f"{REPLACEMENT_NOTE}\n{statements(target)}")


def detach_parameters(model: Any) -> dict[str, Any]:
    """Gives the model new parameters with the same data, and returns the old ones by name.

    FSDP moves each parameter to the GPU before it replaces it with a shard. One that the program has listed for its
    optimizer would stay there whole, as it would not with the lines in their place.
    """
    old_parameters = dict(model.named_parameters())
    replacements = {}
    for old in old_parameters.values():
        if type(old) is torch.nn.Parameter:
            replacements[id(old)] = torch.nn.Parameter(old.data, old.requires_grad)
            vars(replacements[id(old)]).update(vars(old))
            if old.is_cuda:
                old.data = old.new_empty(0)
    for module in model.modules():
        for name, old in list(module.named_parameters(recurse=False, remove_duplicate=False)):
            setattr(module, name, replacements.get(id(old), old))
    return old_parameters


def is_sharded(module: Any) -> bool:
    sharded_class = importlib.import_module(FSDP_MODULE).FSDPModule
    return any(isinstance(part, sharded_class) for part in module.modules())


def pass_through(wrapper: Any, module: Any) -> None:
    """Sets up a DistributedDataParallel that only calls its module, since the program may use its attributes."""
    torch.nn.Module.__init__(wrapper)
    wrapper.module = module
    replacements: dict[str, Callable[..., Any]] = {
        "forward": lambda *arguments, **keywords: module(*arguments, **keywords),
        "no_sync": contextlib.nullcontext,
        "register_comm_hook": lambda *_, **__: None,
    }
    vars(wrapper).update(replacements)


def watch_accelerate(library: Any) -> None:
    if SHARD in TRIAL.changes:
        wrap(library.Accelerator, "prepare_model", prepare_model)


def prepare_model(prepare: Callable[..., Any], accelerator: Any, model: Any, *arguments: Any, **keywords: Any) -> Any:
    """Accelerate refuses to put DDP around a sharded model. In this mode it adds only its mixed precision."""
    if TRIAL.dialect != "plain" or SHARD not in TRIAL.made or not is_sharded(model):
        return prepare(accelerator, model, *arguments, **keywords)
    variable = variable_for(model)
    TRIAL.lines.add(Place.ACCELERATE, f"{variable} = accelerator.prepare_model({variable}, evaluation_mode=True)")
    return prepare(accelerator, model, evaluation_mode=True)
