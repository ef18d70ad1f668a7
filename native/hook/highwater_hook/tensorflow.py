"""TensorFlow's profiler."""

import importlib
import os
from pathlib import Path
from typing import Any

from .session import Session
from .timed import TimedRecorder


def attach(_: Any, session: Session) -> None:
    context, profiler, sessions = (
        importlib.import_module(f"tensorflow.python.{name}")
        for name in ("eager.context", "profiler.profiler_v2", "client.session")
    )
    # Only the BFC allocator, which GPUs always use, tells the profiler of its blocks.
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")

    def start(folder: Path) -> None:
        profiler.start(str(folder))

    def on_context() -> None:
        context.Context.ensure_initialized = ensure_initialized
        recorder.on_new_work()

    recorder, ensure_initialized = TimedRecorder(session, start, profiler.stop), context.Context.ensure_initialized
    # Starting sooner would set up the devices before the program has configured them.
    session.watch_calls(context.Context, "ensure_initialized", after=on_context)
    session.watch_calls(context.Context, "add_c_function", after=recorder.on_new_work)
    session.watch_calls(sessions.BaseSession, "__init__", after=recorder.on_new_work)
    session.watch_calls(profiler._pywrap_profiler, "ProfilerSession", before=recorder.on_own_profiler)
