"""What both `record` and `dry-run` must see to before they start or stop PyTorch's profiler."""

import os

import torch

# PyTorch's id for the backward pass of a thread that is in none.
NO_GRAPH_TASK = -1
# This is above all of Kineto's log levels. It would otherwise log into the program's output.
KINETO_SILENT = "6"


def silence_kineto() -> None:
    os.environ.setdefault("KINETO_LOG_LEVEL", KINETO_SILENT)


def is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != NO_GRAPH_TASK)
