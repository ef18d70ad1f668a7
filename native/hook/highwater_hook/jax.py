"""JAX's profiler. A profile holds each program that ran, with the compiler's plan of its memory."""

import importlib
from pathlib import Path
from typing import Any

from .session import Session
from .timed import TimedRecorder


def attach(jax: Any, session: Session) -> None:
    def start(folder: Path) -> None:
        options = jax.profiler.ProfileOptions()
        options.python_tracer_level = 0
        jax.profiler.start_trace(folder, profiler_options=options)

    def on_event(event: str, *_: object, **__: object) -> None:
        # Starting sooner would set up the backends before the program has configured them.
        if event.endswith("/backend_compile_duration"):
            recorder.on_new_work()

    recorder = TimedRecorder(session, start, jax.profiler.stop_trace)
    jax.monitoring.register_event_duration_secs_listener(session.guarded(on_event))
    for module in (jax.profiler, importlib.import_module("jax._src.profiler")):
        session.watch_calls(module, "start_trace", before=recorder.on_own_profiler)
