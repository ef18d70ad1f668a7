"""One process's recording. The session decides when it is saved, and keeps the hook's faults from the program."""

import _thread
import atexit
import contextlib
import functools
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, ParamSpec, Protocol

from . import disk, exit_handlers, signals, stand_ins
from .changes import Changes
from .disk import PARTS_FOLDER
from .kept_windows import spare_windows
from .notes import Notes, WindowNotes
from .program_errors import is_from_signal_handler
from .signals import TICK_SIGNAL
from .watcher import Watcher

__all__ = ["PARTS_FOLDER", "TICK_SIGNAL", "MemoryFile", "Recorder", "SavedState", "Session", "WindowlessRecorder"]

Arguments = ParamSpec("Arguments")
# A process keeps its latest state, its state when it last ran out of memory, and its state soon after a GPU's peak.
SavedState = Literal["last", "oom", "peak"]
# A state's files are named after it. Beside its notes, it has a GPU allocator's history and a list of blocks.
MemoryFile = Literal["history", "blocks"]

# This file tells the command that the state which was asked for has been saved.
ANSWERED_FILE = PARTS_FOLDER / "answered"
WATCHED_SIGNALS = (signal.SIGTERM, signal.SIGUSR2)

SAVE_EVERY_SECONDS = 10
# A search for a batch size or a kernel runs out of memory many times in a row, and not every failure can be saved.
SAVE_FAILURE_EVERY_SECONDS = 1
# Where saving is slow, it is put off so that it takes at most this share of the time.
MAX_SAVING_SHARE = 0.02
# A process that must end at once does so after this long, even if a profiler is still waiting for a GPU that hangs.
LONGEST_ENDING_SECONDS = 60

NO_ROOM_WARNING = "A profile was left out, because the disk had too little room for it."
TOO_LARGE_WARNING = (
    "A profile was left out, to keep the temporary files under 200 MB. What only that profile saw is missing."
)


class Recorder(Protocol):
    """Opens and closes the windows of one framework's profiler."""

    def poll(self) -> None:
        """Runs on the watcher thread, several times a second."""

    def needs_tick(self) -> bool:
        """Whether `tick` has work to do. Any thread may call this."""

    def tick(self) -> None:
        """Opens or closes a window that is due. It runs on the main thread."""

    def request_state(self) -> None:
        """Notes that the user wants the present state."""

    def stop(self) -> None:
        """Closes the window, and opens no more. Any thread may call this, and in a forked child it may call `wake`."""

    def abandon(self) -> None:
        """Forgets what the parent recorded, and writes nothing, because this is a forked copy of the process."""


class WindowlessRecorder:
    """The part of `Recorder` that has nothing to do in a recorder which opens no windows itself."""

    def poll(self) -> None:
        pass

    def needs_tick(self) -> bool:
        return False

    def tick(self) -> None:
        pass

    def request_state(self) -> None:
        pass


class Session:
    # Whether only a region of the program is recorded, so that the frameworks may have been at work before.
    is_region = False

    def __init__(self, parts_folder: Path) -> None:
        self.parts_folder = parts_folder
        self.changes = Changes()
        self.recorders: list[Recorder] = []
        # Each writes what is known of the memory to a file, from any thread.
        self.memory_writers: dict[MemoryFile, Callable[[Path], None]] = {}
        self.threads_in_hook: set[int] = set()
        self.save_every_seconds: float = SAVE_EVERY_SECONDS
        self.is_over = False
        self.is_forked = False
        # Most forked children, such as a data loader's, do nothing worth recording, so each sleeps until `wake`.
        self.is_dormant = False
        self.is_out_of_room = False
        self.begin_process()

    def begin_process(self) -> None:
        """Sets what a forked child does not take over from its parent."""
        self.process_id = os.getpid()
        self.folder = unused_folder(self.parts_folder)
        self.notes = Notes()
        self.window_count = 0
        self.ended_windows: list[WindowNotes] = []
        self.is_terminating = False
        self.is_finishing = False

        self.save_lock = threading.RLock()
        self.finish_lock = threading.RLock()
        self.saved_at = time.monotonic()
        self.last_save_seconds = 0.0
        self.failure_saved_at: float | None = None
        self.has_unsaved_failure = False

    @staticmethod
    @functools.cache
    def of_process() -> "Session":
        session = Session(PARTS_FOLDER)
        session.guarded(session.start)()
        return session

    def start(self) -> None:
        atexit.register(self.on_exit)
        os.register_at_fork(after_in_child=self.on_fork)
        stand_ins.install(self)
        self.start_watching()

    def start_watching(self) -> None:
        # The thread comes first, since nothing else would let a signal through that is held back.
        _thread.start_new_thread(Watcher(self).run, ())
        for number in WATCHED_SIGNALS:
            signals.watch(number)
        signals.set_tick_handler(self.guarded(self.tick))

    def release_signals(self) -> None:
        for number in WATCHED_SIGNALS:
            signals.release(number)

    def warn(self, code: str, message: str) -> None:
        self.notes.warnings.setdefault(code, message)

    def warn_of_program_profiler(self) -> None:
        self.warn("own-profiler", "The program started a profiler of its own, so Highwater stopped profiling then.")

    # Entering the hook from the program.

    def guarded(self, action: Callable[Arguments, object]) -> Callable[Arguments, None]:
        """Wraps an entry point of the hook, so that no fault escapes, and it does nothing once the recording is over."""

        def run(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> None:
            if self.is_over:
                return
            with self.catching_faults():
                action(*arguments, **keywords)

        return run

    @contextlib.contextmanager
    def catching_faults(self) -> Iterator[None]:
        """Turns an exception of the hook's into a warning, and marks this thread as being in the hook meanwhile."""
        thread = threading.get_ident()
        is_outermost = thread not in self.threads_in_hook
        try:
            self.threads_in_hook.add(thread)
            yield
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            if disk.is_full_error(error):
                self.give_up_for_lack_of_room()
            else:
                self.warn("recorder-fault", f"A part of the recording is missing, because of {error!r}.")
        finally:
            if is_outermost:
                self.threads_in_hook.discard(thread)

    def watch_calls(
        self,
        owner: object,
        name: str,
        before: Callable[[], None] | None = None,
        after: Callable[[], None] | None = None,
    ) -> None:
        """Replaces a function with one that reports the program's calls of it, but not the hook's own."""
        function = getattr(owner, name)
        guarded_before = self.guarded(before) if before is not None else None
        guarded_after = self.guarded(after) if after is not None else None

        @functools.wraps(function)
        def watched(*arguments: Any, **keywords: Any) -> Any:
            if threading.get_ident() in self.threads_in_hook:
                return function(*arguments, **keywords)
            if guarded_before is not None:
                guarded_before()
            try:
                result = function(*arguments, **keywords)
            except BaseException as error:
                stand_ins.hide_hook_frames(error)
                raise
            if guarded_after is not None:
                guarded_after()
            return result

        self.changes.replace(owner, name, watched)

    # Room on the disk.

    def has_room_for(self, size_bytes: int) -> bool:
        """Whether this much more may be written. Old windows are deleted if that makes room, and a refusal warns."""
        if not self.may_write():
            return False
        with self.save_lock:
            if not self.shrink_to(disk.MAX_PROCESS_BYTES - size_bytes):
                self.warn("disk-full", TOO_LARGE_WARNING)
                return False
        if not disk.has_free(self.parts_folder, size_bytes):
            self.warn("disk-full", NO_ROOM_WARNING)
            return False
        return True

    def may_write(self) -> bool:
        if self.is_dormant:
            return False
        if self.is_out_of_room or disk.is_marked_full(self.parts_folder) or not disk.has_free(self.parts_folder, 0):
            self.give_up_for_lack_of_room()
        return not self.is_out_of_room

    def give_up_for_lack_of_room(self) -> None:
        """Empties this process's files, and has every process write no more. The command tells the user."""
        self.is_out_of_room = True
        disk.empty_files_in(self.folder)
        disk.mark_full(self.parts_folder)

    def shrink_to(self, limit_bytes: int) -> bool:
        """Deletes spare windows until this process's files take no more than the limit, if that is enough."""
        spare = spare_windows(self.ended_windows)
        # A window without stacks only stands in until a better one can be taken.
        if not self.could_be_missed():
            spare += [window for window in self.ended_windows if not window["has_stacks"] and window not in spare]
        sizes = [disk.bytes_in(self.folder_of(window)) for window in spare]
        excess_bytes = disk.bytes_in(self.folder) - limit_bytes
        if excess_bytes > sum(sizes):
            return False
        for window, size_bytes in zip(spare, sizes, strict=True):
            if excess_bytes > 0:
                excess_bytes -= size_bytes
                self.delete_window(window)
        return True

    # Windows and saving.

    def add_window(self, has_stacks: bool, was_asked_for: bool) -> WindowNotes:
        """Creates the notes and the folder for one run of a profiler. It raises if nothing may be written."""
        if not self.may_write():
            raise RuntimeError("a profiler was started in a process that writes nothing")
        window = WindowNotes(
            folder=f"window-{self.window_count}",
            has_stacks=has_stacks,
            was_asked_for=was_asked_for,
            first_step=self.notes.step_count + 1,
            steps=[],
            labels=[],
            closed_ns=None,
            is_full=False,
            older_blocks=None,
            modules_by_class={},
        )
        self.window_count += 1
        self.folder.mkdir(exist_ok=True)
        self.folder_of(window).mkdir()
        self.notes.windows.append(window)
        return window

    def folder_of(self, window: WindowNotes) -> Path:
        return self.folder / window["folder"]

    def end_window(self, window: WindowNotes) -> None:
        with self.save_lock:
            # A window that left no files cannot take another's place.
            if disk.bytes_in(self.folder_of(window)) > 0:
                self.ended_windows.append(window)
            for spare in spare_windows(self.ended_windows):
                if not self.could_be_missed() or disk.bytes_in(self.folder) > disk.MAX_PROCESS_BYTES:
                    self.delete_window(spare)
            self.save()
        if window["was_asked_for"]:
            self.answer_request()

    def could_be_missed(self) -> bool:
        """Whether a spare window may hold the peak or a failure, as it may where only the profiler sees the memory."""
        return not self.memory_writers or len(self.recorders) > 1

    def delete_window(self, window: WindowNotes) -> None:
        if self.could_be_missed():
            self.warn("disk-full", TOO_LARGE_WARNING)
        self.ended_windows.remove(window)
        self.notes.windows = [kept for kept in self.notes.windows if kept is not window]
        disk.delete_folder(self.folder_of(window))

    def answer_request(self) -> None:
        if self.may_write():
            ANSWERED_FILE.touch()

    def save(self, state: SavedState = "last") -> None:
        with self.save_lock:
            began_at = time.monotonic()
            for extension, write in list(self.memory_writers.items()):
                with self.catching_faults():
                    self.save_file(f"{state}.{extension}", write)
            if self.may_write():
                self.folder.mkdir(exist_ok=True)
                self.notes.write(self.folder / f"{state}.json")
            self.saved_at = time.monotonic()
            self.last_save_seconds = self.saved_at - began_at

    def save_file(self, name: str, write: Callable[[Path], None]) -> None:
        """Replaces the file at once, so that the command never reads half of it."""
        if not self.may_write():
            return
        self.folder.mkdir(exist_ok=True)
        draft = self.folder / f"{name}.draft"
        try:
            write(draft)
            draft.replace(self.folder / name)
        finally:
            draft.unlink(missing_ok=True)

    def save_failure(self) -> None:
        """Saves the state at an out-of-memory error. If one was saved a moment ago, the watcher saves this one later."""
        if not self.is_save_due(self.failure_saved_at, SAVE_FAILURE_EVERY_SECONDS):
            self.has_unsaved_failure = True
            return
        self.has_unsaved_failure = False
        self.save("oom")
        self.failure_saved_at = time.monotonic()

    def is_save_due(self, saved_at: float | None, interval_seconds: float) -> bool:
        if saved_at is None:
            return True
        affordable_interval = self.last_save_seconds / MAX_SAVING_SHARE
        return time.monotonic() - saved_at > max(interval_seconds, affordable_interval)

    def tick(self) -> None:
        """Runs on the main thread, when the watcher asks for it."""
        if self.is_terminating:
            self.finish_and_then(self.release_signals)
        elif not self.is_dormant:
            for recorder in self.recorders:
                recorder.tick()

    # Forked children.

    def on_fork(self) -> None:
        """Makes the session dormant in a forked copy of the process, which has none of the other threads."""
        self.is_forked = True
        self.is_dormant = True
        self.threads_in_hook &= {threading.get_ident()}
        self.memory_writers.clear()
        has_run_profiler = self.window_count > 0
        rank = self.notes.rank
        self.begin_process()
        self.notes.rank = rank

        # The handler of `TICK_SIGNAL` stays, since without it a stray tick would kill the child.
        self.release_signals()
        if has_run_profiler:
            exit_handlers.skip_inherited()
        for recorder in self.recorders:
            self.guarded(recorder.abandon)()

    def wake(self) -> None:
        """Starts to record a forked child. A recorder calls this when it sees real work there."""
        with self.save_lock:
            if not self.is_dormant:
                return
            self.is_dormant = False
        self.saved_at = time.monotonic()
        if not self.is_finishing:
            self.start_watching()

    # The end.

    def finish(self) -> None:
        """Stops the recorders and saves. A thread that comes second waits for the first."""
        with self.finish_lock:
            self.is_finishing = True
            try:
                for recorder in self.recorders:
                    self.guarded(recorder.stop)()
            finally:
                self.notes.has_ended = True
                with self.save_lock:
                    self.guarded(self.save)()
                    self.is_over = True

    def finish_and_then(self, end_process: Callable[[], None]) -> None:
        """Ends the process, whatever becomes of the attempt to finish first."""
        try:
            # A fork in native code runs none of Python's hooks, so the session may still be the parent's.
            if not self.is_over and os.getpid() == self.process_id:
                with self.time_limit(end_process):
                    self.finish()
        finally:
            end_process()

    @contextlib.contextmanager
    def time_limit(self, end_process: Callable[[], None]) -> Iterator[None]:
        """Ends the process if the block takes too long. A dormant child starts no thread for that."""
        running = threading.Lock()

        def wait() -> None:
            if not running.acquire(timeout=LONGEST_ENDING_SECONDS):
                end_process()

        with running:
            # Python refuses new threads while it shuts down.
            with contextlib.suppress(RuntimeError):
                if not self.is_dormant:
                    _thread.start_new_thread(wait, ())
            yield

    def on_exit(self) -> None:
        # A second Ctrl-C would cost the recording, so it is ignored meanwhile.
        interrupt_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        # The program has ended, so what one of its handlers raises now has nowhere to go.
        with contextlib.suppress(Exception):
            self.guarded(self.finish)()
        signal.signal(signal.SIGINT, interrupt_handler or signal.SIG_DFL)
        self.release_signals()


def unused_folder(parts_folder: Path) -> Path:
    """A process id comes again after `exec`, and in a long run that starts many processes."""
    folder = parts_folder / str(os.getpid())
    while os.path.exists(folder):
        folder = folder.with_name(f"{folder.name}-again")
    return folder
