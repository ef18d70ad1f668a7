"""Asks about the GPUs, without ever starting CUDA or putting a context on a device that the program does not use."""

import ctypes
import functools

import torch

from ..notes import DeviceNotes, Notes

CUDA_ERROR_NOT_INITIALIZED = 3


@functools.cache
def gpu_driver() -> ctypes.CDLL | None:
    """Loading the driver does not start it."""
    if torch.version.cuda is None:
        return None
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def would_profiler_start_gpu() -> bool:
    """The profiler starts the driver, even to profile the CPU alone. The program could then no longer choose its
    devices with CUDA_VISIBLE_DEVICES, nor use them in a forked child."""
    if torch.cuda.is_initialized():
        return False
    if torch.version.hip is not None:
        return True
    driver = gpu_driver()
    return driver is not None and driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == CUDA_ERROR_NOT_INITIALIZED


def cancel_lazy_call(callback: object) -> None:
    """Takes a function off the list of those that PyTorch calls when it starts CUDA."""
    calls = torch.cuda._queued_calls
    calls[:] = [call for call in calls if call[0] is not callback]


def is_capturing_graph() -> bool:
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def used_gpus() -> list[int]:
    if not torch.cuda.is_initialized():
        return []
    return [index for index in range(torch.cuda.device_count()) if torch.cuda.memory_reserved(index)]


def wait_for_used_gpus() -> None:
    for index in used_gpus():
        torch.cuda.synchronize(index)


def sample_rank_and_devices(notes: Notes) -> None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        notes.rank = torch.distributed.get_rank()
    if is_capturing_graph():
        return
    for index in used_gpus():
        free_bytes, total_bytes = torch.cuda.mem_get_info(index)
        outside_bytes = max(total_bytes - free_bytes - torch.cuda.memory_reserved(index), 0)
        notes.devices[f"cuda:{index}"] = DeviceNotes(total_bytes=total_bytes, outside_bytes=outside_bytes)
