"""Loads the tracker, the library in `native/tracker` that follows every block from inside the process."""

import ctypes
import functools
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..session import TICK_SIGNAL
from .layouts import FrameLayout, TensorLayout, frame_layout, tensor_layout

LIBRARY_PATH = Path(__file__).with_name("libtracker.so")


class TrackerUnavailable(Exception):
    """Its text says why, as a clause."""


class TrackerSettings(ctypes.Structure):
    _fields_ = (
        ("frames", FrameLayout),
        ("tensors", TensorLayout),
        ("module_call_code", ctypes.py_object),
        ("module_dispatch_code", ctypes.py_object),
        ("run_backward_code", ctypes.py_object),
        ("on_pass", ctypes.py_object),
        ("set_eval_frame", ctypes.py_object),
        ("none", ctypes.py_object),
        ("kept_cpu_blocks", ctypes.c_size_t),
        ("kept_gpu_blocks", ctypes.c_size_t),
        ("tick_signal", ctypes.c_int),
    )


class TrackerStatus(ctypes.Structure):
    _fields_ = (
        ("cpu_live_bytes", ctypes.c_uint64),
        ("cpu_peak_bytes", ctypes.c_uint64),
        ("gpu_peak_bytes", ctypes.c_uint64),
        ("gpu_events_since_peak", ctypes.c_uint64),
        ("window_events", ctypes.c_uint64),
        ("window_full_at_ns", ctypes.c_uint64),
    )


class GrowingBlock(NamedTuple):
    device: str
    address: int
    stack: int
    is_saved_for_backward: bool


# The library calls the objects in its settings for as long as the process lives.
live_settings: list[TrackerSettings] = []
# The library keeps its first settings, so each later tracker gets its calls through this list of at most one.
pass_listeners: list[Callable[[Any], None]] = []


def report_pass(model: Any) -> None:
    for listener in pass_listeners:
        listener(model)


@functools.cache
def load_library() -> tuple[ctypes.PyDLL, ctypes.CDLL]:
    """The first keeps the interpreter's lock during a call, and the second releases it. A region deletes the file."""
    if not LIBRARY_PATH.exists():
        raise TrackerUnavailable("that needs Linux on x86-64")
    try:
        return ctypes.PyDLL(str(LIBRARY_PATH)), ctypes.CDLL(str(LIBRARY_PATH))
    except OSError as error:
        raise TrackerUnavailable(f"its library cannot be loaded from TMPDIR ({error})") from error


class Tracker:
    def __init__(self, on_pass: Callable[[Any], None], kept_cpu_blocks: int, kept_gpu_blocks: int) -> None:
        """`on_pass` gets each module that no other module calls, and None before each backward pass."""
        frames = frame_layout()
        self.library, self.unlocked_library = load_library()
        if frames is None:
            raise TrackerUnavailable("this version or build of Python is not supported")
        self.declare_functions()
        try:
            settings = TrackerSettings(
                frames=frames,
                tensors=tensor_layout(),
                module_call_code=torch.nn.Module._wrapped_call_impl.__code__,
                module_dispatch_code=torch.nn.Module._call_impl.__code__,
                run_backward_code=torch.autograd.graph._engine_run_backward.__code__,
                on_pass=report_pass,
                set_eval_frame=torch._C._dynamo.eval_frame.set_eval_frame,
                none=None,
                kept_cpu_blocks=kept_cpu_blocks,
                kept_gpu_blocks=kept_gpu_blocks,
                tick_signal=TICK_SIGNAL,
            )
        except (AttributeError, ValueError) as error:
            raise TrackerUnavailable(f"PyTorch {torch.__version__} is not supported") from error
        self.check_stack(settings)
        if not live_settings:
            live_settings.append(settings)
        pass_listeners[:] = [on_pass]
        self.tensor_layout = settings.tensors
        self.library.highwater_start(ctypes.byref(settings))
        if kept_cpu_blocks:
            self.check_allocation()

    def declare_functions(self) -> None:
        library = self.library
        library.highwater_status.restype = TrackerStatus
        library.highwater_current_stack.restype = ctypes.py_object
        library.highwater_growing_blocks.restype = ctypes.py_object
        library.highwater_window_modules.restype = ctypes.py_object
        library.highwater_name_module.argtypes = (ctypes.c_size_t, ctypes.c_char_p)
        library.highwater_set_weights.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
        library.highwater_add_older_block.argtypes = (
            *(ctypes.c_int8, ctypes.c_size_t, ctypes.c_uint64),
            *(ctypes.c_void_p, ctypes.c_size_t),
        )
        library.highwater_memory_replacement.restype = ctypes.c_void_p
        library.highwater_open_window.argtypes = (ctypes.c_uint64, ctypes.c_uint64)

    def check_stack(self, settings: TrackerSettings) -> None:
        frame = sys._getframe()
        stack, line = self.library.highwater_current_stack(ctypes.byref(settings)), frame.f_lineno
        is_right = json.loads(stack)[:1] == [[frame.f_code.co_filename, line, frame.f_code.co_name]]
        # A frame that refers to itself would keep the program's frames alive.
        del frame
        if not is_right:
            raise TrackerUnavailable("this build of Python is not supported")

    def check_allocation(self) -> None:
        torch.empty(1, device="cpu")
        if not self.status().cpu_peak_bytes:
            self.stop()
            raise TrackerUnavailable("this build of PyTorch is not supported")
        self.restart()

    def memory_replacement(self, symbol: bytes) -> int | None:
        """The address of the function through which the tracker hears of PyTorch's calls to this one."""
        address: int | None = self.library.highwater_memory_replacement(symbol)
        return address

    def stop(self) -> None:
        self.library.highwater_stop()

    def forget(self) -> None:
        """Stops, and frees all that the library has kept."""
        self.stop()
        self.library.highwater_forget()
        pass_listeners.clear()

    def add_older_block(self, gpu: int | None, address: int, size_bytes: int, tensor: Any) -> None:
        """Adds a block that was live before the tracker started. `tensor` gives its shape, and may be None."""
        row = []
        if tensor is not None:
            row = [ctypes.c_uint8.from_address(tensor._cdata + self.tensor_layout.dtype).value, *tensor.shape]
        numbers = (ctypes.c_int64 * len(row))(*row)
        self.library.highwater_add_older_block(-1 if gpu is None else gpu, address, size_bytes, numbers, len(row))

    def restart(self) -> None:
        """Forgets all but the CPU's live blocks."""
        self.library.highwater_restart()

    def status(self) -> TrackerStatus:
        status: TrackerStatus = self.library.highwater_status()
        return status

    def name_module(self, module_id: int, name: str | None) -> None:
        """A name of None says that the module is gone."""
        self.library.highwater_name_module(module_id, None if name is None else name.encode(errors="replace"))

    def set_weights(self, addresses: list[int]) -> None:
        self.library.highwater_set_weights((ctypes.c_size_t * len(addresses))(*addresses), len(addresses))

    def open_window(self, max_events: int, events_per_op: int = 1) -> None:
        self.library.highwater_open_window(max_events, events_per_op)

    def close_window(self) -> dict[str, list[str]]:
        """Returns, for each class, the names of its modules that ran, in the order of their first calls."""
        self.library.highwater_close_window()
        names_by_class: dict[str, list[str]] = {}
        for class_name, name in json.loads(self.library.highwater_window_modules()):
            names_by_class.setdefault(class_name, []).append(name)
        return names_by_class

    def growing_blocks(self) -> list[GrowingBlock]:
        """One block for each stack that holds more than at the last call, with the largest growth first."""
        return [GrowingBlock(*row) for row in json.loads(self.library.highwater_growing_blocks())]

    def write_blocks(self, path: Path) -> None:
        error_number = self.unlocked_library.highwater_write_blocks(os.fsencode(path))
        if error_number:
            raise OSError(error_number, os.strerror(error_number), str(path))
