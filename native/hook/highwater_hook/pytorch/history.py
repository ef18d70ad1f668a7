"""Turns on the history of PyTorch's own CUDA allocator."""

import contextlib
import functools
import pickle
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from ..session import Session

# Before PyTorch 2.8 the function that takes a snapshot has no argument.
SNAPSHOT_ARGUMENTS = (None,) if torch.__version__ >= "2.8.0.dev0" else ()
NS_PER_US = 1_000

# PyTorch never lets go of an observer, so one serves every session of the process, through this list of at most one.
failure_listeners: list[Callable[[], None]] = []


@contextlib.contextmanager
def lazy_imports_refused() -> Iterator[None]:
    """To name a stack's frames, PyTorch asks for `torch._inductor`, which imports the compiler. On the hook's thread
    that would race with the program's own imports."""
    import_lazily = vars(torch)["__getattr__"]
    refused_thread = threading.get_ident()

    def get_attribute(name: str) -> Any:
        if threading.get_ident() == refused_thread:
            raise AttributeError(name)
        return import_lazily(name)

    vars(torch)["__getattr__"] = get_attribute
    try:
        yield
    finally:
        vars(torch)["__getattr__"] = import_lazily


def take_snapshot() -> Any:
    with lazy_imports_refused():
        return torch._C._cuda_memorySnapshot(*SNAPSHOT_ARGUMENTS)


def write_snapshot(since_ns: int | None, path: Path) -> None:
    snapshot = take_snapshot()
    if since_ns is not None:
        for trace in snapshot["device_traces"]:
            trace[:] = [entry for entry in trace if entry["time_us"] * NS_PER_US >= since_ns]
    path.write_bytes(pickle.dumps(snapshot))


@functools.cache
def observe_failures() -> None:
    def on_failure(*_: object) -> None:
        for listener in failure_listeners:
            listener()

    torch._C._cuda_attach_out_of_memory_observer(on_failure)


def start(session: Session, events: int, needs_stacks: bool, on_out_of_memory: Callable[[], None]) -> None:
    def on_program_history() -> None:
        session.warn(
            "own-history", "The program configures PyTorch's memory history itself, so only what that kept is recorded."
        )

    def stop() -> None:
        if "own-history" not in session.notes.warnings:
            torch.cuda.memory._record_memory_history(enabled=None)

    # A history that the program began before a region stays as it is, and the region takes its own part of it.
    is_programs = session.is_region and torch._C._cuda_isHistoryEnabled()
    if not is_programs:
        # PyTorch logs a free twice, so an allocation and its free take three entries.
        entries = events * 3 // 2
        # Only Python's frames are kept, since C++ frames would take seconds to name at each save.
        context = "alloc" if needs_stacks else None
        torch.cuda.memory._record_memory_history(stacks="python", context=context, max_entries=entries)
        session.changes.on_undo(stop)
    failure_listeners[:] = [on_out_of_memory]
    session.changes.on_undo(failure_listeners.clear)
    observe_failures()
    since_ns = session.notes.region_began_ns if is_programs else None
    session.memory_writers["history"] = functools.partial(write_snapshot, since_ns)
    session.watch_calls(torch._C, "_cuda_record_memory_history", before=on_program_history)
