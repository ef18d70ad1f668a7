"""PyTorch: the GPU allocator's history throughout, and the profiler for a window of steps.

Stacks are too costly for imports and data loading, so the detailed window opens when the first step ends, or with the
first forward pass of a program that has no optimizer. Until then, a window without stacks covers a program that ends
early.
"""

import ctypes
import os
import time
import weakref
from typing import Any

from . import plugin, pytorch_history
from .notes import Device
from .pytorch_window import ProfilerWindow
from .session import LONGEST_WINDOW_SECONDS, SECONDS, STEPS, Session, is_data_loader
from .tensors import Tensors

# Between these, a step labels only its gradients.
SAMPLE_EVERY_SECONDS = 1
# What the first forward pass or step has not made is looked for again after this long.
SEARCH_EVERY_SECONDS = 60


def has_gpu_driver() -> bool:
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


def attach(torch: Any, session: Session) -> None:
    # Kineto would log into the program's output.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    recorder = PytorchRecorder(torch, session)
    session.recorders.append(recorder)
    on_failure, on_gpu = session.guarded(recorder.on_failure), session.guarded(recorder.on_gpu)
    if library := os.environ.get("HIGHWATER_RECORD_ALLOCATOR"):
        plugin.install(torch, session, library, on_failure)
    else:
        torch.cuda._lazy_call(session.guarded(lambda: pytorch_history.start(torch, session, on_failure)))
    torch.cuda._lazy_call(on_gpu)
    # On a machine with a GPU the profiler would set up CUDA, before the program has chosen its devices or forked.
    if not has_gpu_driver():
        recorder.open(SECONDS, is_detailed=False)


class PytorchRecorder:
    def __init__(self, torch: Any, session: Session) -> None:
        self.torch, self.session, self.tensors = torch, session, Tensors(torch)
        self.window: ProfilerWindow | None = None
        self.is_asked = self.is_stopped = self.wants_steps = False
        # With several optimizers, the first to step counts the steps.
        self.optimizer: weakref.ref[Any] | None = None
        self.step_began_ns = time.time_ns()
        self.sampled_at = self.searched_at = time.monotonic()

        on_step, on_forward = session.guarded(self.on_step), session.guarded(self.on_first_forward)
        is_compiling = torch.compiler.is_compiling
        self.forward_hook = torch.nn.modules.module.register_module_forward_pre_hook(
            lambda *_: None if is_compiling() else on_forward()
        )
        __import__("torch.optim.optimizer", fromlist=["*"]).register_optimizer_step_post_hook(
            lambda optimizer, *_: None if is_compiling() else on_step(optimizer)
        )
        # A hook on all modules would be compiled into the model.
        session.watch_calls(torch, "compile", before=self.on_first_forward)
        session.watch_calls(torch.autograd.profiler, "_prepare_profiler", before=self.on_own_profiler)
        session.watch_calls(torch.autograd.profiler, "_enable_profiler", before=self.on_own_profiler)
        session.watch_calls(torch.profiler.profiler, "_add_execution_trace_observer", before=self.on_own_profiler)

    def open(self, seconds: float, is_detailed: bool) -> None:
        self.close()
        if self.window is None and not self.is_stopped and not is_data_loader():
            self.window = ProfilerWindow(self.session, self.tensors, seconds, is_detailed, self.is_asked)
            self.step_began_ns = time.time_ns()
        self.is_asked = False

    def close(self) -> None:
        if (window := self.window) and window.is_ours():
            self.window, window.notes["closed_ns"] = None, time.time_ns()
            with self.session.working():
                self.tensors.search()
                window.notes["labels"] += self.tensors.labels()
            window.close()
            self.session.end_window(window.notes)
            self.step_began_ns = time.time_ns()

    def is_quiet(self) -> bool:
        """Whether no backward pass, compilation or graph capture is under way on this thread."""
        torch = self.torch
        is_capturing = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
        return torch._C._current_graph_task_id() == -1 and not torch.compiler.is_compiling() and not is_capturing

    def on_gpu(self) -> None:
        self.sampled_at = 0

    def on_first_forward(self) -> None:
        if self.forward_hook is None:
            return
        self.forward_hook.remove()
        self.forward_hook = None
        self.tensors.search()
        if self.optimizer is not None or not self.is_quiet():
            return
        if not self.tensors.optimizers:
            self.open(SECONDS, is_detailed=True)
        elif self.window:
            self.window.deadline = time.monotonic() + LONGEST_WINDOW_SECONDS
        elif not self.torch.cuda.is_initialized():
            self.open(LONGEST_WINDOW_SECONDS, is_detailed=False)

    def on_step(self, optimizer: Any) -> None:
        ended_ns, is_first = time.time_ns(), self.optimizer is None
        if self.optimizer is None or self.optimizer() is None:
            self.optimizer, self.searched_at = weakref.ref(optimizer), float("-inf")
        if self.optimizer() is not optimizer:
            return
        self.wants_steps |= is_first
        step, self.step_began_ns = (self.step_began_ns, ended_ns), ended_ns
        self.session.notes.steps.append(step)
        self.label(is_thorough=self.window is not None or time.monotonic() - self.sampled_at > SAMPLE_EVERY_SECONDS)
        if self.window:
            self.window.notes["steps"].append(step)
            self.step_began_ns = time.time_ns()
        if self.needs_tick():
            self.tick()

    def label(self, is_thorough: bool) -> None:
        if not self.window and not self.session.dump_history:
            return
        if time.monotonic() - self.searched_at > SEARCH_EVERY_SECONDS:
            self.tensors.search()
            self.searched_at, is_thorough = time.monotonic(), True
        labels = self.tensors.labels(only_gradients=not is_thorough)
        self.session.notes.labels.extend(labels)
        if self.window:
            self.window.notes["labels"] += labels
        if is_thorough:
            self.sample()

    def sample(self) -> None:
        cuda, distributed, notes = self.torch.cuda, self.torch.distributed, self.session.notes
        self.sampled_at = time.monotonic()
        if distributed.is_available() and distributed.is_initialized():
            notes.rank = distributed.get_rank()
        if not cuda.is_initialized() or cuda.is_current_stream_capturing():
            return
        for index in range(cuda.device_count()):
            # Asking about a device that is not in use would put a context on it.
            if reserved := cuda.memory_reserved(index):
                free, total = cuda.mem_get_info(index)
                notes.devices[f"cuda:{index}"] = Device(
                    total_bytes=total, outside_bytes=max(total - free - reserved, 0)
                )

    def on_failure(self) -> None:
        with self.session.working():
            self.searched_at = self.searched_at if self.session.failure_saved_at else float("-inf")
            self.label(is_thorough=True)
        self.session.save_failure()

    def on_own_profiler(self) -> None:
        self.session.warn("own-profiler", "The program has a profiler of its own, so ours stopped when that began.")
        self.is_stopped = True
        self.close()

    def is_window_over(self) -> bool:
        window = self.window
        return window is not None and (len(window.notes["steps"]) >= STEPS or time.monotonic() > window.deadline)

    def needs_tick(self) -> bool:
        return self.is_asked or self.wants_steps or self.is_window_over() or self.sampled_at == 0

    def tick(self) -> None:
        if not self.is_quiet():
            return
        if self.sampled_at == 0:
            self.sample()
        if self.wants_steps:
            self.wants_steps = False
            self.open(LONGEST_WINDOW_SECONDS, is_detailed=True)
        elif self.window and (self.is_asked or self.is_window_over()):
            self.window.notes["was_asked_for"] |= self.is_asked
            self.is_asked = False
            self.close()
        elif self.is_asked:
            self.open(LONGEST_WINDOW_SECONDS if self.optimizer else SECONDS, is_detailed=True)

    def ask(self) -> None:
        # A history shows the present as it is. Without one, that takes a new window.
        self.is_asked = self.session.dump_history is None

    def stop(self) -> None:
        self.is_stopped = True
        with self.session.working():
            self.searched_at = float("-inf")
            self.label(is_thorough=True)
            self.sample()
        self.close()

    def forget(self) -> None:
        if self.window:
            self.window.forget()
