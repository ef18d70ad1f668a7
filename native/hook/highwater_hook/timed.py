"""Windows that end by a time limit, for frameworks whose steps cannot be seen from Python."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from .notes import Window
from .session import LONGEST_WINDOW_SECONDS, SECONDS, Session

# A program that keeps compiling would be profiled for ever.
MOST_WINDOWS = 8


class TimedRecorder:
    """Profiles for a while after each new function, since any of them may be the training step."""

    def __init__(self, session: Session, start: Callable[[Path], None], stop: Callable[[], object]) -> None:
        self.session, self.start_profiler, self.stop_profiler = session, start, stop
        self.window: Window | None = None
        self.opened_at = self.deadline = 0.0
        self.windows_left = MOST_WINDOWS
        self.is_asked = self.is_stopped = False
        self.changing = threading.RLock()
        session.recorders.append(self)

    def on_new_work(self) -> None:
        with self.changing:
            if self.window is None and self.windows_left > 0:
                self.windows_left -= 1
                self.open()
            self.deadline = min(time.monotonic() + SECONDS, self.opened_at + LONGEST_WINDOW_SECONDS)

    def on_own_profiler(self) -> None:
        self.session.warn("own-profiler", "The program has a profiler of its own, so ours stopped when that began.")
        self.stop()

    def open(self) -> None:
        if not self.is_stopped:
            window, folder = self.session.add_window(has_stacks=True, was_asked_for=self.is_asked)
            self.start_profiler(folder)
            self.window, self.opened_at, self.deadline = window, time.monotonic(), time.monotonic() + SECONDS

    def close(self) -> None:
        with self.changing:
            window, self.window = self.window, None
            if window:
                self.stop_profiler()
                self.session.end_window(window)

    def needs_tick(self) -> bool:
        return self.is_asked or (self.window is not None and time.monotonic() > self.deadline)

    def tick(self) -> None:
        with self.changing:
            try:
                if self.window and self.needs_tick():
                    self.window["was_asked_for"] |= self.is_asked
                    self.close()
                elif self.is_asked:
                    self.open()
            finally:
                self.is_asked = False

    def ask(self) -> None:
        # A framework that was only imported has nothing to show.
        self.is_asked = self.windows_left < MOST_WINDOWS

    def stop(self) -> None:
        self.is_stopped = True
        self.close()

    def forget(self) -> None:
        self.window = None
