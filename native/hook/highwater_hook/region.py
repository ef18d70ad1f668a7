"""Records a region of the program, for `highwater.record()`.

Unlike a whole run's session, this one leaves the program's exit and its signals alone, and undoes its changes at its end.
"""

import _thread
import functools
import importlib
import os
import signal
import threading
import time
from pathlib import Path
from types import ModuleType

from . import RECORDER_MODULES, exit_handlers, imports, marks, signals
from .session import Session
from .watcher import QUICK_POLL_SECONDS


class ProcessHistory:
    """What outlasts a region."""

    def __init__(self) -> None:
        self.open_session: RegionSession | None = None
        self.has_run_profiler = False
        self.is_forked = False
        # Python has no way to take this back, so one handler serves every region.
        os.register_at_fork(after_in_child=self.on_fork)

    def on_fork(self) -> None:
        self.is_forked = True
        session = self.open_session
        self.open_session = None
        if self.has_run_profiler or (session is not None and session.window_count > 0):
            exit_handlers.skip_inherited()
        if session is not None:
            session.on_fork()


PROCESS = ProcessHistory()


class RegionSession(Session):
    is_region = True

    def __init__(self, parts_folder: Path) -> None:
        super().__init__(parts_folder)
        self.is_forked = PROCESS.is_forked
        self.has_ended = threading.Event()
        self.watcher = threading.Thread(target=self.watch, name="highwater", daemon=True)

    def start(self) -> None:
        PROCESS.open_session = self
        marks.current = marks.Marks()
        self.notes.marks = marks.current.listed
        self.notes.region_began_ns = time.time_ns()
        self.changes.on_undo(imports.stop_watching)
        self.set_tick_handler()
        for framework, recorder_module in RECORDER_MODULES.items():
            imports.when_imported(framework, self.guarded(functools.partial(self.attach, recorder_module)))

    def attach(self, recorder_module: str, framework: ModuleType) -> None:
        # Python warns of a fork in a process with several threads, so ours starts only beside a framework's own.
        if self.watcher.ident is None:
            self.watcher.start()
        importlib.import_module(recorder_module, __package__).attach(framework, self)

    def set_tick_handler(self) -> None:
        if threading.current_thread() is threading.main_thread():
            earlier_handler = signal.getsignal(signals.TICK_SIGNAL) or signal.SIG_DFL
            signals.set_tick_handler(self.guarded(self.tick))
            self.changes.on_undo(lambda: signal.signal(signals.TICK_SIGNAL, earlier_handler))

    def watch(self) -> None:
        signals.leave_to_other_threads()
        while not self.has_ended.wait(QUICK_POLL_SECONDS):
            self.guarded(self.poll)()

    def poll(self) -> None:
        with self.save_lock:
            for recorder in self.recorders:
                recorder.poll()
        can_tick = signals.has_tick_handler() and threading.main_thread().ident not in self.threads_in_hook
        if can_tick and any(recorder.needs_tick() for recorder in self.recorders):
            _thread.interrupt_main(signals.TICK_SIGNAL)

    def end(self) -> None:
        """Saves what was recorded into `folder`, and leaves the program as it was."""
        try:
            marks.current = None
            self.has_ended.set()
            if self.watcher.is_alive():
                self.watcher.join()
        finally:
            try:
                self.finish()
            finally:
                PROCESS.open_session = None
                PROCESS.has_run_profiler |= self.window_count > 0
                self.changes.undo()
                self.recorders.clear()
                self.memory_writers.clear()

    def on_fork(self) -> None:
        """A forked child is no part of the region."""
        marks.current = None
        self.threads_in_hook &= {threading.get_ident()}
        for recorder in self.recorders:
            self.guarded(recorder.abandon)()
        self.is_over = True
