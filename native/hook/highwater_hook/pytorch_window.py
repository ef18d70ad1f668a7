"""One run of PyTorch's profiler. It belongs to the thread that opened it."""

import contextlib
import ctypes
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from .session import Session
from .tensors import Tensors, instances

ERRORS_ONLY = 2


@contextlib.contextmanager
def no_warnings(torch: Any) -> Iterator[None]:
    """The Execution Trace announces its start and its end as warnings, in the program's output."""
    try:
        level = ctypes.c_int.in_dll(ctypes.CDLL(torch._C.__file__), "FLAGS_caffe2_log_level")
    except ValueError:
        level = ctypes.c_int()
    usual, level.value = level.value, ERRORS_ONLY
    try:
        yield
    finally:
        level.value = usual


class ProfilerWindow:
    def __init__(self, session: Session, tensors: Tensors, seconds: float, is_detailed: bool, is_asked: bool) -> None:
        self.session, self.torch, self.is_detailed = session, tensors.torch, is_detailed
        self.notes, self.folder = session.add_window(has_stacks=is_detailed, was_asked_for=is_asked)
        self.notes["older_blocks"], self.finalizers = tensors.cpu_blocks()
        self.thread = threading.get_ident()
        self.profile: Any = self.torch.autograd.profiler.profile(
            use_kineto=True,
            profile_memory=True,
            with_stack=is_detailed,
            use_device="cuda" if self.torch.cuda.is_initialized() else None,
        )
        self.observes = is_detailed and self.torch._C._profiler._add_execution_trace_observer(
            str(self.folder / "operators.json")
        )
        self.profile._prepare_trace()
        if self.observes:
            with no_warnings(self.torch):
                self.torch._C._profiler._enable_execution_trace_observer()
        self.profile._start_trace()
        self.deadline = time.monotonic() + seconds

    def is_ours(self) -> bool:
        return self.thread == threading.get_ident()

    def close(self) -> None:
        # A range that is still open would later write into the stopped profiler's memory.
        with self.session.working():
            for scope in instances(self.torch.autograd.profiler.record_function):
                if getattr(scope, "record", None) is not None:
                    self.torch.ops.profiler._record_function_exit._RecordFunction(scope.record)
        self.stop_observing()
        if self.observes:
            self.torch._C._profiler._remove_execution_trace_observer()
        for finalizer in self.finalizers:
            finalizer.detach()
        # After a fault on the GPU, waiting for it would raise, and leave the profiler running.
        with self.session.working():
            if self.torch.cuda.is_initialized():
                self.torch.cuda.synchronize()
        self.torch._C._autograd._disable_profiler().save(str(self.folder / "profile.json"))
        self.torch.autograd.profiler._run_on_profiler_stop()

    def forget(self) -> None:
        sys.setprofile(None)
        self.torch._C._autograd._enable_record_function(False)
        self.stop_observing()

    def stop_observing(self) -> None:
        if self.observes:
            with no_warnings(self.torch):
                self.torch._C._profiler._disable_execution_trace_observer()
