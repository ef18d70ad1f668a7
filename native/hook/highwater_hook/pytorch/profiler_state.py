"""What both `record` and `dry-run` must see to before they start or stop PyTorch's profiler."""

import torch

from ..changes import Changes
from ..instances import find_instances

# PyTorch's id for the backward pass of a thread that is in none.
NO_GRAPH_TASK = -1
# This is above all of Kineto's log levels. It would otherwise log into the program's output.
KINETO_SILENT = "6"


def silence_kineto(changes: Changes) -> None:
    changes.set_default_variable("KINETO_LOG_LEVEL", KINETO_SILENT)


def has_program_profiler() -> bool:
    """Whether one of the program's profilers runs, or is warming up."""
    if torch._C._autograd._profiler_enabled():
        return True
    warming_up = torch.profiler.ProfilerAction.WARMUP
    return any(vars(found).get("current_action") == warming_up for found in find_instances(torch.profiler.profile))


def is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != NO_GRAPH_TASK)
