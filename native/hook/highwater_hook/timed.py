"""The windows of JAX's and TensorFlow's profilers. A window covers some steps, or some seconds until steps are seen."""

import resource
import sys
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from . import disk
from .deferred_signals import handlers_deferred
from .notes import StepInterval, WindowNotes
from .session import Session
from .settings import IS_MEMORY_ONLY, LONGEST_WINDOW_SECONDS, SKIPPED_STEPS, WINDOW_SECONDS, WINDOW_STEPS

# Without a limit, a program that keeps compiling would be profiled for ever.
MAX_TIMED_WINDOWS = 8
# Either profiler needs about 8 KB for each op that Python starts, most of it while the profile is written.
MAX_WINDOW_OPS = 25_000
# The ops of a compiled loop cannot be counted, so the process's growth stands in for them. Writing a profile takes
# several times the memory that collecting it took.
MAX_WINDOW_GROWTH_BYTES = 64 << 20
# A profiler grows steadily. What exceeds this between two polls is taken to be the program's own.
MAX_GROWTH_PER_POLL_BYTES = 16 << 20
# A profile within those limits takes no more of the disk than this.
PROFILE_BYTES = 40 << 20


class Profiler(Protocol):
    def start(self, folder: Path) -> None: ...

    def stop(self, folder: Path) -> None:
        """Leaves the profile in the folder. Any thread may call this."""

    def step_mark(self, number: int) -> AbstractContextManager[object]:
        """The profiler's own annotation of a step."""


@dataclass
class OpenWindow:
    notes: WindowNotes
    # Whether it ends after a number of steps. Any other window ends with the first step, or by time.
    is_for_steps: bool
    opened_at: float
    deadline: float
    host_peak_bytes: int
    resident_bytes: int
    growth_bytes: int = 0
    op_count: int = 0
    # The mark of the step that is under way. One that is never exited is in no profile.
    step_mark: AbstractContextManager[object] | None = None


class ProfilerWindows:
    """Until there are steps, it profiles for a while after each new function, since the program may never loop."""

    def __init__(self, session: Session, profiler: Profiler, host_peak_bytes: Callable[[], int]) -> None:
        self.session = session
        self.profiler = profiler
        # The most that the program's arrays have taken of the CPU's memory. Any thread may call it.
        self.host_peak_bytes = host_peak_bytes
        self.window: OpenWindow | None = None
        self.timed_windows_left = MAX_TIMED_WINDOWS
        self.has_seen_work = False
        self.has_opened_for_steps = False
        self.is_state_requested = False
        self.is_stopped = IS_MEMORY_ONLY
        # New work may come from any of the program's threads.
        self.lock = threading.RLock()

    def on_new_work(self) -> None:
        """Opens a window, or extends the one that is open."""
        with self.lock:
            self.has_seen_work = True
            window = self.window
            if window is not None:
                extended = min(time.monotonic() + WINDOW_SECONDS, window.opened_at + LONGEST_WINDOW_SECONDS)
                window.deadline = max(window.deadline, extended)
                # The process has grown by the new function's compilation.
                window.growth_bytes = 0
            elif self.timed_windows_left > 0:
                self.timed_windows_left -= 1
                self.open(is_for_steps=False)

    def on_op(self) -> None:
        window = self.window
        if window is None:
            return
        window.op_count += 1
        if window.op_count > MAX_WINDOW_OPS:
            self.cut_short(window)

    def on_step(self, step: StepInterval, is_next_under_way: bool) -> None:
        """Takes a step that the notes have just counted. No window opens in the middle of the next one."""
        with self.lock:
            self.has_seen_work = True
            window = self.window
            if window is not None:
                self.add_step(window, step)
            is_due = self.session.notes.step_count >= SKIPPED_STEPS and not self.has_opened_for_steps
            if is_due and self.window is None and not is_next_under_way:
                self.has_opened_for_steps = True
                self.open(is_for_steps=True)

    def add_step(self, window: OpenWindow, step: StepInterval) -> None:
        if SKIPPED_STEPS == 0 and not self.has_opened_for_steps:
            self.has_opened_for_steps = True
            window.is_for_steps = True
            window.deadline = window.opened_at + LONGEST_WINDOW_SECONDS
        if not window.is_for_steps and not window.notes["was_asked_for"]:
            self.close()
            return
        window.notes["steps"].append(step)
        if len(window.notes["steps"]) >= WINDOW_STEPS:
            self.close()
        elif window.step_mark is None:
            self.mark_step_start(window)

    def mark_step_start(self, window: OpenWindow) -> None:
        window.step_mark = self.profiler.step_mark(self.session.notes.step_count + 1)
        window.step_mark.__enter__()

    def mark_step_end(self) -> None:
        window = self.window
        if window is not None and window.step_mark is not None:
            window.step_mark.__exit__(None, None, None)
            window.step_mark = None

    def may_change_at_step(self) -> bool:
        """Whether a window is open, or may open when the present step ends."""
        if self.is_stopped:
            return False
        is_due = self.session.notes.step_count + 1 >= SKIPPED_STEPS and not self.has_opened_for_steps
        return is_due or self.window is not None

    def on_program_profiler(self) -> None:
        if not IS_MEMORY_ONLY:
            self.session.warn_of_program_profiler()
        self.stop()

    @handlers_deferred()
    def open(self, is_for_steps: bool) -> None:
        if self.is_stopped or not self.session.has_room_for(PROFILE_BYTES):
            return
        notes = self.session.add_window(has_stacks=True, was_asked_for=self.is_state_requested)
        self.profiler.start(self.session.folder_of(notes))
        now = time.monotonic()
        seconds = LONGEST_WINDOW_SECONDS if is_for_steps else WINDOW_SECONDS
        self.window = OpenWindow(
            notes, is_for_steps, now, now + seconds, self.host_peak_bytes(), highest_resident_bytes()
        )
        if is_for_steps or self.is_state_requested or (SKIPPED_STEPS == 0 and not self.has_opened_for_steps):
            self.mark_step_start(self.window)

    @handlers_deferred()
    def close(self) -> None:
        with self.lock:
            window = self.window
            if window is None:
                return
            self.window = None
            window.notes["closed_ns"] = time.time_ns()
            self.profiler.stop(self.session.folder_of(window.notes))
            # A region opens a window for each framework that has been at work before, and may not use them all.
            if self.session.is_region and window.op_count == 0 and not window.notes["steps"]:
                disk.empty_files_in(self.session.folder_of(window.notes))
            # A window that opened after the program's last step is less useful than the one before it.
            if window.is_for_steps and not window.notes["steps"] and not window.notes["is_full"]:
                window.notes["has_stacks"] = False
            self.session.end_window(window.notes)

    def cut_short(self, window: OpenWindow) -> None:
        with self.lock:
            if self.window is window:
                window.notes["is_full"] = True
                self.close()

    def poll(self) -> None:
        """Closes a window that has grown too large. The main thread cannot, while it waits for a compiled loop."""
        window = self.window
        if window is None:
            return
        resident_bytes = highest_resident_bytes()
        window.growth_bytes += min(resident_bytes - window.resident_bytes, MAX_GROWTH_PER_POLL_BYTES)
        window.resident_bytes = resident_bytes
        profiler_bytes = window.growth_bytes - max(self.host_peak_bytes() - window.host_peak_bytes, 0)
        # The thread that holds the lock may be waiting to save, which the watcher keeps it from while it polls.
        if profiler_bytes > MAX_WINDOW_GROWTH_BYTES and self.lock.acquire(blocking=False):
            try:
                self.cut_short(window)
            finally:
                self.lock.release()

    def needs_tick(self) -> bool:
        window = self.window
        return self.is_state_requested or (window is not None and time.monotonic() > window.deadline)

    def tick(self) -> None:
        with self.lock:
            try:
                if self.window is not None and self.needs_tick():
                    self.window.notes["was_asked_for"] |= self.is_state_requested
                    self.close()
                elif self.is_state_requested:
                    self.open(is_for_steps=False)
            finally:
                self.is_state_requested = False

    def request_state(self) -> None:
        # A framework that was only imported has nothing to show.
        self.is_state_requested = self.has_seen_work

    def stop(self) -> None:
        self.is_stopped = True
        self.close()

    def abandon(self) -> None:
        self.is_stopped = True
        self.window = None
        self.has_seen_work = False
        self.is_state_requested = False
        # A thread that held the lock does not exist in a forked process.
        self.lock = threading.RLock()


def highest_resident_bytes() -> int:
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit_bytes
