"""What the training programs share: a way to repeat exactly, and the figures that they print."""

import json
import os

import torch


def make_deterministic():
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)


def print_figures(model, **figures):
    statistics = torch.cuda.memory_stats()
    kinds = ["requested_bytes", "allocated_bytes", "reserved_bytes"]
    figures["peak"] = {kind: statistics[f"{kind}.all.peak"] for kind in kinds}
    figures["parameter_bytes"] = sum(tensor.nbytes for tensor in [*model.parameters(), *model.buffers()])
    figures["is_deterministic"] = torch.are_deterministic_algorithms_enabled()
    print(json.dumps(figures))
