"""Records JAX: its arrays for the whole run, and a profile with each program's time and the compiler's plan for it."""

import functools
import sys
from pathlib import Path
from types import FrameType
from typing import Any

from . import keras
from .jax_arrays import JaxArrays
from .jax_calls import JaxCalls
from .sampled_loop import SampledLoop
from .session import Session
from .timed import ProfilerWindows

# JAX reports this event after each compilation.
COMPILED_EVENT_SUFFIX = "/backend_compile_duration"


class JaxProfiler:
    """Uses the session behind `jax.profiler`, whose own functions would also convert the profile for a browser."""

    def __init__(self) -> None:
        module = sys.modules["jax._src.profiler"]
        self.library = getattr(module, "_profiler", None) or module.xla_client.profiler
        self.start_session = self.library.ProfilerSession
        self.session: Any = None

    def start(self, folder: Path) -> None:
        options = self.library.ProfileOptions()
        options.python_tracer_level = 0
        options.enable_hlo_proto = True
        self.session = self.start_session(options)

    def stop(self, folder: Path) -> None:
        profile = self.session.stop()
        self.session = None
        (folder / "jax.xplane.pb").write_bytes(profile)

    def step_mark(self, number: int) -> Any:
        return self.library.TraceMe("step", step_num=number)


class PostHookSetting:
    """Stands in for JAX's setting of the function that it calls after each jitted call from its cache.

    JAX uses that only for `debug_nans` and `debug_infs`, and clears it whenever either option changes.
    """

    def __init__(self, setting: Any, own_hook: object) -> None:
        self.setting = setting
        self.own_hook = own_hook
        self.set_global(setting.get_global())

    def set_global(self, hook: object) -> None:
        self.setting.set_global(hook or self.own_hook)

    def set_local(self, hook: object) -> None:
        self.setting.set_local(hook or self.own_hook)

    def remove_own_hook(self) -> None:
        if self.setting.get_global() is self.own_hook:
            self.setting.set_global(None)

    def __getattr__(self, name: str) -> object:
        return getattr(self.setting, name)


def attach(jax: Any, session: Session) -> None:
    profiler = JaxProfiler()
    keras_variables = keras.KerasVariables()
    arrays = JaxArrays(sys.modules["jax._src.xla_bridge"], keras_variables)
    windows = ProfilerWindows(session, profiler, arrays.host_peak_bytes)
    loop = SampledLoop(session, windows, arrays)

    def on_event(event: str, *_arguments: object, **_keywords: object) -> None:
        # Starting the profiler sooner would set up the backends before the program has configured them.
        if event.endswith(COMPILED_EVENT_SUFFIX) and loop.step_count == 0:
            windows.on_new_work()

    listener = session.guarded(on_event)
    jax.monitoring.register_event_duration_secs_listener(listener)
    session.changes.on_undo(lambda: sys.modules["jax._src.monitoring"]._event_duration_secs_listeners.remove(listener))
    session.watch_calls(profiler.library, "ProfilerSession", before=windows.on_program_profiler)
    keras.attach("jax", session, loop, keras_variables)
    try:
        watch_jitted_calls(jax, session, JaxCalls(jax, arrays, loop))
    except (AttributeError, KeyError):
        session.warn(
            "steps-unseen", f"Highwater cannot follow the jitted calls of JAX {jax.__version__}, so steps are missing."
        )
    if session.is_region and arrays.clients():
        forget_fast_paths()
        loop.begin_region()


def forget_fast_paths() -> None:
    """Has JAX handle each function's next call in Python, where the hook sees its program. Nothing is compiled again."""
    for name, cache in vars(sys.modules["jax._src.pjit"]).items():
        if name.startswith("_cpp_pjit_cache"):
            cache.clear()


def watch_jitted_calls(jax: Any, session: Session, calls: JaxCalls) -> None:
    api: Any = sys.modules["jax._src.api"]
    pjit: Any = sys.modules["jax._src.pjit"]
    get_fastpath_data = pjit._get_fastpath_data
    on_fast_call = session.guarded(calls.on_fast_call)

    def after_fast_call(jitted: object, arguments: object, keywords: object, result: object) -> None:
        if not calls.can_ignore(jitted, result):
            on_fast_call(jitted, (arguments, keywords), result, sys._getframe(1))

    # Older versions have no such setting, and keep the hook in a plain attribute.
    older_state = None if hasattr(api, "_post_hook_state") else api.jax_jit.global_state()
    if older_state is None:
        setting = PostHookSetting(api._post_hook_state, after_fast_call)
        session.changes.on_undo(setting.remove_own_hook)
        session.changes.replace(api, "_post_hook_state", setting)

    def remove_older_hook() -> None:
        if older_state is not None and older_state.post_hook is after_fast_call:
            older_state.post_hook = None

    session.changes.on_undo(remove_older_hook)

    @session.guarded
    def on_slow_call(frame: FrameType) -> None:
        if calls.loop.is_abandoned:
            return
        if older_state is not None and older_state.post_hook is None:
            older_state.post_hook = after_fast_call
        if jax.config.jax_debug_nans or jax.config.jax_debug_infs:
            session.warn(
                "steps-unseen", "JAX's checks for NaNs and infinities hide jitted calls, so steps are missing."
            )
        calls.on_slow_call(frame)

    @functools.wraps(get_fastpath_data)
    def after_slow_call(*arguments: object, **keywords: object) -> object:
        on_slow_call(sys._getframe(1))
        return get_fastpath_data(*arguments, **keywords)

    session.changes.replace(pjit, "_get_fastpath_data", after_slow_call)
