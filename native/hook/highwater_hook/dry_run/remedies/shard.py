"""FSDP2 on each of a model's repeated blocks, and on the model as a whole."""

import contextlib
import importlib
from collections.abc import Callable
from typing import Any

import torch

from .lines import Place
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
