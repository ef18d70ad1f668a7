"""Decides when PyTorch's profiler runs.

Tracing Python is too costly for imports and data loading, so the detailed window opens when the skipped steps are
over. Until then a plain window covers a program that ends early, where that is safe.
"""

import threading
import time

import torch

from ..deferred_signals import handlers_deferred
from ..notes import StepInterval
from ..session import Session
from ..settings import IS_MEMORY_ONLY, LONGEST_WINDOW_SECONDS, SKIPPED_STEPS, WINDOW_SECONDS, WINDOW_STEPS
from . import devices
from .labels import Labeller
from .profiler import ProfilerWindow
from .profiler_state import is_in_backward
from .tracker import Tracker

# About the most that a window's files take.
WINDOW_BYTES = 120_000_000

OTHER_THREAD = (
    "No times were recorded, because PyTorch was imported or did its steps on another thread than the main one, where "
    "its profiler can crash the program."
)
GPU_NOT_STARTED = (
    "No times were recorded, because the program never started CUDA, and PyTorch's profiler would have. To get them, "
    "call torch.cuda.is_available() at the start."
)
SWAPS_TENSORS = (
    "Ops were profiled without their shapes, so their FLOPs are unknown. The program calls torch.utils.swap_tensors, "
    "which fails while PyTorch records shapes."
)
FORKED = "No times were recorded, because PyTorch's profiler is not safe in a forked process."


def is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def can_switch_profiler() -> bool:
    """Whether no backward pass, compilation or graph capture is under way on this thread."""
    return not is_in_backward() and not torch.compiler.is_compiling() and not devices.is_capturing_graph()


class WindowSchedule:
    def __init__(self, session: Session, tracker: Tracker | None, labeller: Labeller) -> None:
        self.session = session
        self.tracker = tracker
        self.labeller = labeller
        self.window: ProfilerWindow | None = None
        self.was_imported_on_main_thread = is_main_thread()
        self.is_stopped = IS_MEMORY_ONLY
        self.is_state_requested = False
        self.may_record_shapes = True
        self.has_seen_gpu = False
        # True from the end of the skipped steps until their window has been opened.
        self.is_step_window_due = False
        # Why the window for the steps could not be opened, if it could not.
        self.obstacle: str | None = None

    def open_early_window(self) -> None:
        # With a GPU, the profiler would be attached to it for nothing.
        if devices.gpu_driver() is None and self.find_obstacle() is None:
            self.open(WINDOW_SECONDS, is_detailed=False)

    def open_region_window(self) -> None:
        """A region may call no model at all, so even its first window has shapes."""
        self.has_seen_gpu = torch.cuda.is_initialized()
        self.obstacle = self.find_obstacle()
        if self.obstacle is None and can_switch_profiler():
            self.open(LONGEST_WINDOW_SECONDS, is_detailed=False)

    def on_gpu_use(self) -> None:
        """A window that opened before CUDA was started sees no kernels, so a new one takes its place."""
        if self.has_seen_gpu or not torch.cuda.is_initialized():
            return
        self.has_seen_gpu = True
        window = self.window
        if window is not None and window.notes["has_stacks"]:
            return
        if self.session.notes.step_count == 0 and is_main_thread():
            self.open_region_window()

    def on_first_model_call(self) -> None:
        self.obstacle = self.find_obstacle()
        if self.obstacle is not None or not can_switch_profiler():
            return
        if SKIPPED_STEPS == 0:
            self.open(LONGEST_WINDOW_SECONDS, is_detailed=True)
        elif self.window is not None:
            self.window.deadline = time.monotonic() + LONGEST_WINDOW_SECONDS
        elif not torch.cuda.is_initialized() or not self.labeller.live_optimizers():
            # This may be all the work that the program does.
            self.open(LONGEST_WINDOW_SECONDS, is_detailed=False)

    def on_step(self, step: StepInterval) -> None:
        number = self.session.notes.step_count
        window = self.window
        if window is not None and is_main_thread() and window.full_at_ns() is None:
            # The steps are counted anew when training begins.
            if number == 1:
                window.notes["first_step"] = 1
                window.notes["steps"].clear()
            window.notes["steps"].append(step)
        if number == SKIPPED_STEPS or (number == 1 and SKIPPED_STEPS == 0 and window is None):
            self.is_step_window_due = not self.is_stopped

        if self.is_step_window_due:
            self.obstacle = self.find_obstacle()
            if self.obstacle is None and can_switch_profiler():
                self.is_step_window_due = False
                self.open(LONGEST_WINDOW_SECONDS, is_detailed=True)
        elif window is not None and is_main_thread():
            is_last_step = self.is_window_over() or not window.has_room_for_step()
            if is_last_step and can_switch_profiler():
                self.close()

    def on_program_profiler(self) -> None:
        if IS_MEMORY_ONLY:
            return
        self.session.warn_of_program_profiler()
        self.is_stopped = True
        self.is_step_window_due = False
        self.close()

    def on_tensor_swap(self, has_worked: bool) -> None:
        """Ends a window with shapes where it can, since `SwapPermit` also hides the program's own weak references."""
        # Loading a model may swap its weights, and that says nothing about its steps.
        if has_worked:
            self.may_record_shapes = False
        window = self.window
        if window is not None and window.has_shapes and is_main_thread() and can_switch_profiler():
            self.is_step_window_due = not window.notes["steps"]
            self.close()

    def find_obstacle(self) -> str | None:
        if self.session.is_forked:
            return FORKED
        if not self.was_imported_on_main_thread or not is_main_thread():
            return OTHER_THREAD
        return GPU_NOT_STARTED if devices.would_profiler_start_gpu() else None

    @handlers_deferred()
    def open(self, seconds: float, is_detailed: bool) -> None:
        self.close()
        if not self.is_stopped and self.session.has_room_for(WINDOW_BYTES):
            has_shapes = (is_detailed or self.session.is_region) and self.may_record_shapes
            if is_detailed and not has_shapes:
                self.session.warn("no-shapes", SWAPS_TENSORS)
            self.window = ProfilerWindow(
                self.session, self.tracker, seconds, is_detailed, has_shapes, self.is_state_requested
            )
        self.is_state_requested = False

    @handlers_deferred()
    def close(self) -> None:
        window = self.window
        if window is None or not is_main_thread():
            return
        self.window = None
        full_at_ns = window.full_at_ns()
        window.notes["closed_ns"] = full_at_ns or time.time_ns()
        if self.tracker is None:
            with self.session.catching_faults():
                self.labeller.search()
                window.notes["labels"].extend(self.labeller.label_all())
        if full_at_ns is not None or not window.has_room_for_step():
            window.notes["is_full"] = len(window.notes["steps"]) < WINDOW_STEPS
        window.close()
        self.session.end_window(window.notes)

    def is_window_over(self) -> bool:
        window = self.window
        if window is None:
            return False
        has_all_steps = len(window.notes["steps"]) >= (WINDOW_STEPS if window.notes["has_stacks"] else 1)
        is_full = window.full_at_ns() is not None
        return has_all_steps or is_full or time.monotonic() > window.deadline

    def needs_tick(self) -> bool:
        return self.is_state_requested or self.is_window_over()

    def tick(self) -> None:
        window = self.window
        if not can_switch_profiler():
            if window is not None and window.full_at_ns() is not None:
                window.stop_tracing_python()
        elif window is not None and self.needs_tick():
            window.notes["was_asked_for"] |= self.is_state_requested
            self.is_state_requested = False
            self.close()
        elif self.is_state_requested and self.find_obstacle() is None:
            self.open(LONGEST_WINDOW_SECONDS if self.session.notes.step_count else WINDOW_SECONDS, is_detailed=True)
        else:
            self.is_state_requested = False

    def stop(self, is_in_step: bool) -> None:
        if self.obstacle is not None and not self.is_stopped:
            self.session.warn("not-profiled", self.obstacle)
        self.is_stopped = True
        window = self.window
        if window is not None and is_in_step and window.full_at_ns() is None:
            began_ns = self.session.notes.steps[-1][1]
            window.notes["steps"].append((began_ns, time.time_ns()))
        self.close()

    def abandon(self) -> None:
        if self.window is not None:
            self.window.abandon()
        self.window = None
