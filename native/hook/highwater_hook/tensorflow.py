"""Records TensorFlow: its allocators' totals and its variables for the whole run, and a profile of some steps."""

import functools
import importlib
import sys
import weakref
from pathlib import Path
from types import FrameType
from typing import Any

from . import keras
from .instances import find_instances
from .sampled_loop import SampledLoop
from .session import Session
from .stand_ins import hide_hook_frames
from .tensorflow_tensors import TensorFlowTensors
from .timed import ProfilerWindows


def private_module(name: str) -> Any:
    return importlib.import_module(f"tensorflow.python.{name}")


class TensorFlowProfiler:
    """Runs TensorFlow's profiler, and counts the eager ops meanwhile."""

    def __init__(self, session: Session, tensors: TensorFlowTensors) -> None:
        self.module = private_module("profiler.profiler_v2")
        self.trace = private_module("profiler.trace")
        self.runtime = private_module("pywrap_tfe")
        self.execute_op = self.runtime.TFE_Py_FastPathExecute
        self.windows = ProfilerWindows(session, self, tensors.host_peak_bytes)
        self.on_op = session.guarded(self.windows.on_op)

    def start(self, folder: Path) -> None:
        self.module.start(str(folder))
        self.runtime.TFE_Py_FastPathExecute = self.count_and_execute_op

    def stop(self, folder: Path) -> None:
        self.runtime.TFE_Py_FastPathExecute = self.execute_op
        self.module.stop()

    def step_mark(self, number: int) -> Any:
        return self.trace.Trace("step", step_num=number)

    def count_and_execute_op(self, *arguments: object) -> object:
        self.on_op()
        try:
            return self.execute_op(*arguments)
        except BaseException as error:
            hide_hook_frames(error)
            raise


class FunctionCalls:
    """Learns of each call of a `tf.function` once it has returned, so that the hook is in none of its tracebacks."""

    def __init__(self, tensors: TensorFlowTensors, loop: SampledLoop) -> None:
        self.tensors = tensors
        self.loop = loop
        self.flatten = private_module("util.nest").flatten
        self.is_eager = private_module("eager.context").executing_eagerly
        # The functions that took the gradient of a variable while they were traced.
        self.updates = weakref.WeakSet[Any]()
        self.has_traced_gradient = False

    def on_gradient_source(self, source: object) -> None:
        if self.tensors.mark_differentiated(source) and not self.is_eager():
            self.has_traced_gradient = True

    def on_call(self, frame: FrameType, is_new: bool) -> None:
        """Takes the frame of the function's `__call__`."""
        if self.loop.is_abandoned:
            return
        self.loop.windows.on_op()
        variables = frame.f_locals
        function = variables["self"]
        if self.has_traced_gradient and is_new:
            self.updates.add(function)
        self.has_traced_gradient = False
        self.tensors.add_results(self.flatten(variables["result"]), frame)
        if not self.loop.is_in_marked_step:
            self.loop.on_call(id(function), function in self.updates, is_new)


def attach(tensorflow: Any, session: Session) -> None:
    context = private_module("eager.context")
    # Only the BFC allocator, which GPUs always use, tells the profiler of its blocks.
    session.changes.set_default_variable("TF_CPU_ALLOCATOR_USE_BFC", "true")

    keras_variables = keras.KerasVariables()
    tensors = TensorFlowTensors(context, private_module("framework.ops").EagerTensor, keras_variables)
    profiler = TensorFlowProfiler(session, tensors)
    windows = profiler.windows
    loop = SampledLoop(session, windows, tensors)
    unwatched_ensure_initialized = context.Context.ensure_initialized

    def on_context_initialized() -> None:
        # Only the first call is of interest, and TensorFlow makes many more.
        context.Context.ensure_initialized = unwatched_ensure_initialized
        windows.on_new_work()

    # Starting the profiler sooner would set up the devices before the program has configured them.
    session.watch_calls(context.Context, "ensure_initialized", after=on_context_initialized)
    # A new function may run out of memory, which only a profile shows.
    session.watch_calls(context.Context, "add_c_function", after=windows.on_new_work)
    session.watch_calls(private_module("client.session").BaseSession, "__init__", after=windows.on_new_work)
    session.watch_calls(profiler.module._pywrap_profiler, "ProfilerSession", before=windows.on_program_profiler)
    session.watch_calls(context.Context, "reset_memory_stats", before=lambda: loop.look_for_peak(is_urgent=True))
    keras.attach("tensorflow", session, loop, keras_variables)
    try:
        calls = FunctionCalls(tensors, loop)
        watch_function_calls(session, calls)
        watch_variables(session, calls)
    except (AttributeError, ImportError):
        version = tensorflow.__version__
        session.warn(
            "steps-unseen", f"Highwater cannot follow TensorFlow {version}, so steps or variables are missing."
        )
    if session.is_region and tensors.initialized_context() is not None:
        loop.begin_region()


def watch_function_calls(session: Session, calls: FunctionCalls) -> None:
    # After each call, TensorFlow tells an object of this class whether the function had to be traced.
    detector = private_module("eager.polymorphic_function.polymorphic_function")._FrequentTracingDetectorManager
    on_call = session.guarded(calls.on_call)

    def watch(name: str, is_new: bool) -> None:
        method = getattr(detector, name)

        def watched(*arguments: object) -> object:
            on_call(sys._getframe(1), is_new)
            return method(*arguments)

        session.changes.replace(detector, name, watched)

    watch("called_with_tracing", is_new=True)
    watch("called_without_tracing", is_new=False)


def watch_variables(session: Session, calls: FunctionCalls) -> None:
    variables = private_module("ops.resource_variable_ops")
    backprop = private_module("eager.backprop")
    initialize = variables.BaseResourceVariable.__init__
    # A gradient tape passes each of its sources through this function.
    handle_or_self = backprop._handle_or_self
    add_variable = session.guarded(calls.tensors.add_variable)
    on_gradient_source = session.guarded(calls.on_gradient_source)
    # An assignment returns an object of this class, which shares the memory of its variable.
    assigned_type = variables._UnreadVariable

    @functools.wraps(initialize)
    def watched_initialize(variable: object, *arguments: object, **keywords: object) -> None:
        try:
            initialize(variable, *arguments, **keywords)
        except BaseException as error:
            hide_hook_frames(error)
            raise
        if type(variable) is not assigned_type:
            add_variable(variable, sys._getframe(1))

    def watched_handle_or_self(source: object) -> object:
        on_gradient_source(source)
        return handle_or_self(source)

    session.changes.replace(variables.BaseResourceVariable, "__init__", watched_initialize)
    session.changes.replace(backprop, "_handle_or_self", watched_handle_or_self)
    if session.is_region:
        for variable in find_instances(variables.BaseResourceVariable):
            if type(variable) is not assigned_type:
                calls.tensors.add_older_variable(variable)
