"""The thread that looks for signals and for the command's requests, and saves the state from time to time.

A profiler must be started and stopped on the main thread, so the watcher sends that thread `TICK_SIGNAL` whenever a
recorder has such work.
"""

import _thread
import os
import signal
import threading
import time
from typing import TYPE_CHECKING

from . import disk, signals

if TYPE_CHECKING:
    from .session import Session

# The command makes this file longer each time that the user asks for the present state.
REQUESTS_FILE = disk.PARTS_FOLDER / "requests"
# This file exists if the latest request was a signal that has reached the program as well.
SIGNALLED_FILE = disk.PARTS_FOLDER / "signalled"

POLL_SECONDS = 0.2
# SIGTERM and a profile's size are looked at more often, since the program runs on until either is noticed.
QUICK_POLL_SECONDS = 0.05
# How long a process that was told to end waits for its main thread to stop the profiler.
TERMINATION_WAIT_SECONDS = 3


class Watcher:
    def __init__(self, session: "Session") -> None:
        self.session = session
        self.requests_seen = disk.size_of(REQUESTS_FILE)

    def run(self) -> None:
        signals.leave_to_other_threads()
        polled_at = time.monotonic()
        while not self.session.is_over:
            time.sleep(QUICK_POLL_SECONDS)
            if signals.has_arrived(signal.SIGTERM):
                self.terminate()
            elif time.monotonic() - polled_at >= POLL_SECONDS:
                self.session.guarded(self.poll)()
                polled_at = time.monotonic()
            else:
                self.session.guarded(self.poll_recorders)()

    def poll_recorders(self) -> None:
        with self.session.save_lock:
            if not self.session.is_over:
                for recorder in self.session.recorders:
                    recorder.poll()

    def poll(self) -> None:
        session = self.session
        has_command_asked = self.take_request()
        is_state_requested = signals.take(signal.SIGUSR2) or has_command_asked
        with session.save_lock:
            if session.is_over:
                return
            if is_state_requested:
                for recorder in session.recorders:
                    recorder.request_state()
            self.save_what_is_due(is_state_requested)

        if self.can_tick() and any(recorder.needs_tick() for recorder in session.recorders):
            _thread.interrupt_main(signals.TICK_SIGNAL)

    def take_request(self) -> bool:
        """Whether the command has been sent SIGUSR2 since the last call."""
        request_count = disk.size_of(REQUESTS_FILE)
        if request_count == self.requests_seen:
            return False
        self.requests_seen = request_count
        # The command keeps this signal to itself, so a program that handles it is sent it from here.
        if callable(signal.getsignal(signal.SIGUSR2)) and not SIGNALLED_FILE.exists():
            os.kill(os.getpid(), signal.SIGUSR2)
        return True

    def save_what_is_due(self, is_state_requested: bool) -> None:
        session = self.session
        if session.has_unsaved_failure:
            session.save_failure()
        self.poll_recorders()
        # Without a record of the memory there is nothing new to save until a window ends.
        if not session.memory_writers:
            return
        if is_state_requested:
            session.save()
            session.answer_request()
        elif session.is_save_due(session.saved_at, session.save_every_seconds):
            session.save()

    def can_tick(self) -> bool:
        return signals.has_tick_handler() and threading.main_thread().ident not in self.session.threads_in_hook

    def terminate(self) -> None:
        """Lets SIGTERM take its course, once the recording is safe."""
        session = self.session
        session.is_terminating = True
        if not signals.has_tick_handler():
            session.finish_and_then(session.release_signals)
            return
        with session.time_limit(session.release_signals):
            session.guarded(session.save)()
            self.wait_for_main_thread_to_finish()
        session.release_signals()

    def wait_for_main_thread_to_finish(self) -> None:
        """Keeps asking the main thread to call `finish`. It gives up after a while, unless that thread is in the hook."""
        session = self.session
        main_thread = threading.main_thread().ident or 0
        deadline = time.monotonic() + TERMINATION_WAIT_SECONDS
        while not session.is_over and (time.monotonic() < deadline or main_thread in session.threads_in_hook):
            if self.can_tick():
                signal.pthread_kill(main_thread, signals.TICK_SIGNAL)
            time.sleep(POLL_SECONDS)
