"""Puts the parts of a dry run into PyTorch. This runs right after `import torch`."""

import ctypes
import importlib

import torch

from ..session import Session
from . import checkpoints, distributed, host_weights, kernels, launchers, mode, remedies
from .assumptions import Assumptions
from .recorder import DryRunRecorder
from .requirements import kernel_architecture
from .values import DeviceValues


def set_up() -> None:
    ctypes.CDLL("libcuda.so.1").highwater_set_kernel_architecture(kernel_architecture())
    session = Session.of_process()
    recorder = DryRunRecorder(session)
    values = DeviceValues(Assumptions(session, recorder))
    weights = host_weights.HostWeights()
    checkpoints.CheckpointGuard(weights, recorder.history).install()
    # Assumed floats are no valid probabilities, and distributions would refuse them.
    torch.distributions.Distribution.set_default_validate_args(False)
    launchers.install()
    distributed.install(values)
    kernels.install(values)
    dry_run_mode = mode.install(values, weights, recorder)
    if remedies.is_planning():
        importlib.import_module(".setup", remedies.__name__).set_up(recorder, dry_run_mode)
