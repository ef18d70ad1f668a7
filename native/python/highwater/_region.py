"""Records a region of this process, and names the phases of a program."""

from __future__ import annotations

import _thread
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from . import _core
from ._errors import HighwaterError
from ._recording import Recording

if TYPE_CHECKING:
    from pathlib import Path

_HOOK = "highwater_hook"
_HOOK_MARKS = f"{_HOOK}.marks"
_HOOK_REGION = f"{_HOOK}.region"

_NOT_OVER = "the region has not ended yet, so ask for its recording after the `with` block"
_NESTED = "a region is being recorded in this process already, and regions cannot nest or overlap"
_UNDER_COMMAND = (
    "this region has no recording of its own, because `highwater record` or `highwater dry-run` is recording the whole "
    "program; to find the region in that recording, name it with highwater.mark"
)
_FORKED = "this region's recording belongs to the process that began it, and not to a forked child"
_DISK_FULL = "the region was not recorded, because the disk is full; set TMPDIR to a folder with more room"

# A process id is in here while that process records a region. A forked child may begin a region of its own.
_recording_processes: set[int] = set()
_lock = _thread.allocate_lock()


def mark(name: str) -> None:
    """Names the phase of the program that begins now, and lasts until the next mark.

    `report(at=name)` then shows what is live at the phase's peak. Unless a recording is on, this does nothing.
    """
    if not isinstance(name, str):
        raise TypeError(f"a phase's name must be a string, and not {type(name).__name__}")
    if not name or not name.isprintable():
        raise ValueError(f"a phase's name must be printable and not empty, but it is {name!r}")
    hook_marks = sys.modules.get(_HOOK_MARKS)
    marks = None if hook_marks is None else hook_marks.current
    if marks is not None:
        marks.add(name)


class _RegionRecording(Recording):
    """It gets its contents when its region ends."""

    def __init__(self) -> None:
        self._contents: _core.Recordings | None = None
        self._why_empty = _NOT_OVER

    def _native(self) -> _core.Recordings:
        if self._contents is None:
            raise HighwaterError(self._why_empty)
        return self._contents

    def __repr__(self) -> str:
        return f"<highwater.Recording: {self._why_empty}>" if self._contents is None else super().__repr__()


@contextmanager
def record() -> Iterator[Recording]:
    """Records the memory and the time of what PyTorch, JAX or TensorFlow does in a `with` block.

    The recording can be asked once the block has ended, also if it has raised an exception. Memory that was live before
    the block is counted. Regions cannot nest.
    """
    import tempfile
    from pathlib import Path

    recording = _RegionRecording()
    if _is_under_command():
        recording._why_empty = _UNDER_COMMAND
        yield recording
        return

    with _only_region():
        try:
            folder = Path(tempfile.mkdtemp(prefix="highwater-region-"))
        except OSError as error:
            raise HighwaterError(f"no temporary folder can be made ({error}); set TMPDIR to a writable one") from None
        with _deleted_afterwards(folder):
            session = _new_session(folder)
            try:
                session.start()
                yield recording
            finally:
                _end(session, recording)


def _is_under_command() -> bool:
    """The command's hook comes with Python's start, and never imports its module for regions."""
    hook_marks = sys.modules.get(_HOOK_MARKS)
    return hook_marks is not None and hook_marks.current is not None and _HOOK_REGION not in sys.modules


@contextmanager
def _only_region() -> Iterator[None]:
    process = os.getpid()
    with _lock:
        if process in _recording_processes:
            raise HighwaterError(_NESTED)
        _recording_processes.add(process)
    try:
        yield
    finally:
        _recording_processes.discard(process)


@contextmanager
def _deleted_afterwards(folder: Path) -> Iterator[None]:
    import shutil

    process = os.getpid()
    try:
        yield
    finally:
        # A forked child that leaves the block must not delete its parent's files.
        if os.getpid() == process:
            shutil.rmtree(folder, ignore_errors=True)


def _new_session(folder: Path) -> Any:
    """The hook is imported once. Every region unpacks it anew, since a framework's part is imported only with that."""
    import importlib.util

    from . import _command

    # Under this name, the hook's stack frames are not taken for the user's own.
    sources = folder / "site-packages"
    _command.run(["region", "unpack", str(sources)])
    package = sources / _HOOK
    if _HOOK not in sys.modules:
        spec = importlib.util.spec_from_file_location(_HOOK, package / "__init__.py")
        assert spec is not None and spec.loader is not None
        sys.modules[_HOOK] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[_HOOK])
    sys.modules[_HOOK].__path__[:] = [str(package)]
    return importlib.import_module(_HOOK_REGION).RegionSession(folder)


def _end(session: Any, recording: _RegionRecording) -> None:
    """A failure is raised only when the recording is asked, so that it never hides the program's own exception."""
    from . import _command

    if os.getpid() != session.process_id:
        recording._why_empty = _FORKED
        return
    recording._why_empty = "the region's recording was interrupted while it was being put together"
    session.end()
    if session.is_out_of_room:
        recording._why_empty = _DISK_FULL
        return
    path = session.parts_folder / "region.highwater"
    try:
        _command.run(["region", "assemble", str(session.folder), str(path)])
        recording._contents = _core.read_region(path.read_bytes())
    except (HighwaterError, OSError) as error:
        recording._why_empty = f"the region's recording could not be put together: {error}"
