"""One process's recording: when it is written out, and that no fault of ours reaches the program."""

import _thread
import atexit
import contextlib
import faulthandler
import functools
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ParamSpec, Protocol

from .notes import Notes, Window

Arguments = ParamSpec("Arguments")

PARTS = Path(os.environ["HIGHWATER_RECORD_PARTS"])
STEPS = int(os.environ["HIGHWATER_RECORD_STEPS"])
SECONDS = float(os.environ["HIGHWATER_RECORD_SECONDS"])
# A window that waits for steps, or that new work keeps open, ends after this long.
LONGEST_WINDOW_SECONDS = 12 * SECONDS

POLL_SECONDS = 0.2
SAVE_EVERY_SECONDS = 10
# Saving takes at most this share of the time.
SAVING_SHARE = 0.02
# How long a process that was told to end waits for its main thread to stop the profiler.
LAST_WAIT_SECONDS = 3
# Its handler gets us onto the main thread. Programs have no use for this one.
TICK = getattr(signal, "SIGRTMAX", signal.SIGVTALRM)


class Recorder(Protocol):
    def needs_tick(self) -> bool:
        """Whether `tick` has work. Any thread may ask."""

    def tick(self) -> None:
        """Opens or closes a window that is due. It runs on the main thread."""

    def ask(self) -> None:
        """The user wants the present state."""

    def stop(self) -> None:
        """Closes the window for good."""

    def forget(self) -> None:
        """Stops recording, and writes nothing: this is a forked copy of the process."""


class Session:
    def __init__(self) -> None:
        self.folder = PARTS / str(os.getpid())
        self.notes = Notes()
        self.recorders: list[Recorder] = []
        # Writes an allocator's history to a file, from any thread.
        self.dump_history: Callable[[Path], None] | None = None
        self.is_over = False
        self.is_terminating = False
        self.busy_threads: set[int] = set()
        self.saving = threading.RLock()
        self.saved_at, self.saving_took = time.monotonic(), 0.0
        self.failure_saved_at: float | None = None
        self.has_unsaved_failure = False
        self.request = self.latest_request()
        self.signals: dict[int, signal.Signals] = {}

    @staticmethod
    @functools.cache
    def of_process() -> "Session":
        session = Session()
        session.guarded(session.begin)()
        return session

    def begin(self) -> None:
        atexit.register(self.at_exit)
        os.register_at_fork(after_in_child=self.guarded(self.forget))
        _thread.start_new_thread(self.watch, ())
        # Unlike a handler in Python, this works while the main thread is in native code, and the program cannot see it.
        for number in (signal.SIGTERM, signal.SIGUSR2):
            if signal.getsignal(number) == signal.SIG_DFL:
                reader, writer = os.pipe()
                os.set_blocking(writer, False)
                faulthandler.register(number, file=writer, all_threads=False)
                self.signals = {**self.signals, reader: number}
        if threading.current_thread() is threading.main_thread():
            signal.signal(TICK, lambda *_: self.guarded(self.tick)())

    def warn(self, code: str, message: str) -> None:
        self.notes.warnings.setdefault(code, message)

    def guarded(self, action: Callable[Arguments, object]) -> Callable[Arguments, None]:
        """Every way into the hook goes through this."""

        def run(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> None:
            if not self.is_over:
                with self.working():
                    action(*arguments, **keywords)

        return run

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        thread = threading.get_ident()
        is_outermost = thread not in self.busy_threads
        self.busy_threads.add(thread)
        try:
            yield
        except Exception as error:  # noqa: BLE001 - The program must run all the same.
            self.warn("recorder-fault", f"A part of the recording is missing, because of {error!r}.")
        finally:
            if is_outermost:
                self.busy_threads.discard(thread)

    def is_working(self) -> bool:
        return threading.get_ident() in self.busy_threads

    def watch_calls(
        self,
        owner: object,
        name: str,
        before: Callable[[], None] | None = None,
        after: Callable[[], None] | None = None,
    ) -> None:
        """Tells of the program's calls of a function, and not of our own."""
        function = getattr(owner, name)
        first, last = (self.guarded(action) if action else int for action in (before, after))

        @functools.wraps(function)
        def watched(*arguments: Any, **keywords: Any) -> Any:
            if self.is_working():
                return function(*arguments, **keywords)
            first()
            result = function(*arguments, **keywords)
            last()
            return result

        setattr(owner, name, watched)

    def add_window(self, has_stacks: bool, was_asked_for: bool) -> tuple[Window, Path]:
        name = f"window-{len(self.notes.windows)}"
        self.folder.mkdir(exist_ok=True)
        (self.folder / name).mkdir()
        window = Window(
            folder=name,
            has_stacks=has_stacks,
            was_asked_for=was_asked_for,
            steps=[],
            labels=[],
            closed_ns=None,
            older_blocks=None,
        )
        self.notes.windows.append(window)
        return window, self.folder / name

    def end_window(self, window: Window) -> None:
        self.save()
        if window["was_asked_for"]:
            self.answer()

    def save(self, state: str = "last") -> None:
        with self.saving:
            began = time.monotonic()
            self.folder.mkdir(exist_ok=True)
            if self.dump_history:
                with self.working():
                    self.dump_history(self.folder / "history.draft")
                    (self.folder / "history.draft").replace(self.folder / f"{state}.history")
            self.notes.write(self.folder / f"{state}.json")
            self.saved_at, self.saving_took = time.monotonic(), time.monotonic() - began

    def save_failure(self) -> None:
        """A search for a batch size or a kernel fails many times in a row, so only the first is saved at once."""
        self.has_unsaved_failure = not self.is_due(self.failure_saved_at, 1)
        if not self.has_unsaved_failure:
            self.save("oom")
            self.failure_saved_at = time.monotonic()

    def is_due(self, since: float | None, seconds: float) -> bool:
        return since is None or time.monotonic() - since > max(seconds, self.saving_took / SAVING_SHARE)

    def answer(self) -> None:
        (PARTS / "answered").touch()

    def latest_request(self) -> int:
        """The command makes this file longer each time that it is asked for the present state."""
        try:
            return (PARTS / "requests").stat().st_size
        except OSError:
            return 0

    def watch(self) -> None:
        while not self.is_over:
            self.guarded(self.poll)(select.select(list(self.signals), [], [], POLL_SECONDS)[0])

    def poll(self, readable: list[int]) -> None:
        # One signal writes a whole traceback, in pieces.
        time.sleep(0.05 if readable else 0)
        received = [self.signals[reader] for reader in readable if os.read(reader, 1 << 20)]
        if signal.SIGTERM in received:
            self.terminate()
        with self.saving:
            if self.is_over:
                return
            if self.request != (request := self.latest_request()):
                self.request = request
                received.append(signal.SIGUSR2)
                if callable(signal.getsignal(signal.SIGUSR2)):
                    os.kill(os.getpid(), signal.SIGUSR2)
            if received:
                for recorder in self.recorders:
                    recorder.ask()
            if self.has_unsaved_failure:
                self.save_failure()
            if self.dump_history and (received or self.is_due(self.saved_at, SAVE_EVERY_SECONDS)):
                self.save()
                if received:
                    self.answer()
        if self.can_tick() and any(recorder.needs_tick() for recorder in self.recorders):
            _thread.interrupt_main(TICK)

    def can_tick(self) -> bool:
        return callable(signal.getsignal(TICK)) and threading.main_thread().ident not in self.busy_threads

    def tick(self) -> None:
        if self.is_terminating:
            self.finish()
        for recorder in self.recorders:
            recorder.tick()

    def terminate(self) -> None:
        """Does what SIGTERM would have done, once the recording is safe."""
        faulthandler.unregister(signal.SIGTERM)
        self.is_terminating = True
        try:
            self.save()
            main, deadline = threading.main_thread().ident or 0, time.monotonic() + LAST_WAIT_SECONDS
            while not self.is_over and (time.monotonic() < deadline or main in self.busy_threads):
                if self.can_tick():
                    signal.pthread_kill(main, TICK)
                time.sleep(POLL_SECONDS)
        finally:
            os.kill(os.getpid(), signal.SIGTERM)

    def finish(self) -> None:
        for recorder in self.recorders:
            self.guarded(recorder.stop)()
        self.notes.has_ended = True
        with self.saving:
            self.guarded(self.save)()
            self.is_over = True
        if self.is_terminating:
            os.kill(os.getpid(), signal.SIGTERM)

    def at_exit(self) -> None:
        # A second Ctrl-C would cost the recording.
        interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
        self.guarded(self.finish)()
        signal.signal(signal.SIGINT, interrupt or signal.SIG_DFL)
        self.release_signals()

    def release_signals(self) -> None:
        for number in self.signals.values():
            if signal.getsignal(number) == signal.SIG_DFL:
                faulthandler.unregister(number)

    def forget(self) -> None:
        self.is_over = True
        self.release_signals()
        for recorder in self.recorders:
            recorder.forget()


def is_data_loader() -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and data.get_worker_info() is not None
