"""One run of PyTorch's profiler."""

import contextlib
import ctypes
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import torch

from ..instances import find_instances
from ..session import Session
from ..settings import WANTS_DATAFLOW
from . import devices
from .older_blocks import OlderCpuBlocks
from .swaps import SWAP_PERMIT
from .tracker import Tracker
from .untraced_compiler import UntracedCompiler

# Ops, allocations and Python calls all count. When the profiler stops, each takes up to about 2 kB of memory, and
# 0.6 kB in its file.
MAX_EVENTS = 200_000
# An op takes up to this many times as much if its shapes are recorded.
EVENTS_PER_SHAPED_OP = 2
# The level of PyTorch's C++ log at which only errors are printed.
LOG_ERRORS_ONLY = 2


@contextlib.contextmanager
def silenced_warnings() -> Iterator[None]:
    """Keeps the warnings with which the Execution Trace announces its start and its end out of the program's output."""
    try:
        log_level = ctypes.c_int.in_dll(ctypes.CDLL(torch._C.__file__), "FLAGS_caffe2_log_level")
    except ValueError:
        # This build does not export the flag, so a dummy takes its place.
        log_level = ctypes.c_int()
    usual_level = log_level.value
    log_level.value = LOG_ERRORS_ONLY
    try:
        yield
    finally:
        log_level.value = usual_level


def is_python_profiled() -> bool:
    """Whether the program has a profiler of Python's calls, whose place PyTorch's would take on every thread."""
    c_profile = sys.modules.get("_lsprof")
    has_c_profile = c_profile is not None and bool(find_instances(c_profile.Profiler))
    return has_c_profile or sys.getprofile() is not None or threading.getprofile() is not None


class ProfilerWindow:
    """Profiles the main thread from its creation until `close`. A detailed window also has Python's calls."""

    def __init__(
        self,
        session: Session,
        tracker: Tracker | None,
        seconds: float,
        is_detailed: bool,
        has_shapes: bool,
        was_asked_for: bool,
    ) -> None:
        self.session = session
        self.has_shapes = has_shapes
        self.tracker = tracker
        self.notes = session.add_window(has_stacks=is_detailed, was_asked_for=was_asked_for)
        self.folder = session.folder_of(self.notes)
        self.older_blocks = OlderCpuBlocks() if tracker is None else None
        if self.older_blocks is not None:
            self.notes["older_blocks"] = self.older_blocks.blocks

        traces_python = is_detailed and not is_python_profiled()
        self.profile: Any = torch.autograd.profiler.profile(
            use_kineto=True,
            profile_memory=True,
            record_shapes=has_shapes,
            with_stack=traces_python,
            use_device="cuda" if torch.cuda.is_initialized() else None,
        )
        self.has_execution_trace = False
        if is_detailed and WANTS_DATAFLOW:
            trace_path = str(self.folder / "operators.json")
            self.has_execution_trace = torch._C._profiler._add_execution_trace_observer(trace_path)
        self.profile._prepare_trace()
        if self.has_execution_trace:
            with silenced_warnings():
                torch._C._profiler._enable_execution_trace_observer()
        SWAP_PERMIT.begin()
        self.profile._start_trace()
        self.python_tracer = sys.getprofile() if traces_python else None
        self.untraced_compiler = UntracedCompiler(self.python_tracer) if traces_python else None
        if tracker is not None:
            tracker.open_window(MAX_EVENTS, EVENTS_PER_SHAPED_OP if has_shapes else 1)
        self.deadline = time.monotonic() + seconds

    def full_at_ns(self) -> int | None:
        return None if self.tracker is None else self.tracker.status().window_full_at_ns or None

    def has_room_for_step(self) -> bool:
        """Whether one more step like those so far would fit."""
        step_count = len(self.notes["steps"])
        if self.tracker is None or step_count == 0:
            return True
        return bool(self.tracker.status().window_events / step_count * (step_count + 1) <= MAX_EVENTS)

    def stop_tracing_python(self) -> None:
        """Unlike `close`, this is safe at any moment."""
        if self.python_tracer is not None and sys.getprofile() is self.python_tracer:
            sys.setprofile(None)

    def close(self) -> None:
        if self.untraced_compiler is not None:
            self.untraced_compiler.end()
        with self.session.catching_faults():
            self.end_open_ranges()
        if self.has_execution_trace:
            self.disable_execution_trace()
            torch._C._profiler._remove_execution_trace_observer()
        if self.older_blocks is not None:
            self.older_blocks.stop_watching()

        # After a fault on the GPU, waiting for it raises. The profiler must be stopped all the same.
        with self.session.catching_faults():
            devices.wait_for_used_gpus()
        with SWAP_PERMIT.ending():
            self.stop_and_save()

    def stop_and_save(self) -> None:
        with self.program_profile_kept():
            results = torch._C._autograd._disable_profiler()
        if self.tracker is not None:
            was_full = self.full_at_ns() is not None
            self.notes["modules_by_class"] = self.tracker.close_window()
            if was_full:
                torch._C._autograd._enable_record_function(True)
        torch.autograd.profiler._run_on_profiler_stop()
        results.save(str(self.folder / "profile.json"))

    @contextlib.contextmanager
    def program_profile_kept(self) -> Iterator[None]:
        """Some versions of PyTorch end by removing any profiler of Python's calls, even one that has replaced theirs."""
        profiler: Any = sys.getprofile()
        try:
            yield
        finally:
            if profiler is not None and profiler is not self.python_tracer and sys.getprofile() is None:
                if callable(profiler):
                    sys.setprofile(profiler)
                else:
                    profiler.enable()

    def abandon(self) -> None:
        """Stops recording in a forked copy of the process, without writing anything."""
        self.stop_tracing_python()
        torch._C._autograd._enable_record_function(False)
        if self.has_execution_trace:
            self.disable_execution_trace()

    def end_open_ranges(self) -> None:
        """Ends each `record_function` that is open, since it would later write into the stopped profiler's memory."""
        for scope in find_instances(torch.autograd.profiler.record_function):
            if getattr(scope, "record", None) is not None:
                torch.ops.profiler._record_function_exit._RecordFunction(scope.record)

    def disable_execution_trace(self) -> None:
        with silenced_warnings():
            torch._C._profiler._disable_execution_trace_observer()
