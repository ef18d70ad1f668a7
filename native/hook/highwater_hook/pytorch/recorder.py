"""Connects the parts that record a PyTorch program: the tracker, the allocator's history, the steps and the windows."""

import importlib
import os
import sys
from typing import Any

import torch

from ..instances import find_instances
from ..interpreter import run_untraced
from ..notes import StepInterval
from ..session import Session
from ..settings import HISTORY_EVENTS, IS_MEMORY_ONLY
from . import devices, history, plugin
from .chores import Chore
from .compiler import compiler_off, never_compile_hook
from .fast_ranges import tolerate_unpaired_ranges
from .labels import Labeller
from .leaks import LeakWatch
from .live_blocks import add_live_blocks
from .names import has_parameters
from .profiler_state import has_program_profiler, silence_kineto
from .steps import StepFinder, StepKind
from .tracker import Tracker, TrackerUnavailable
from .windows import WindowSchedule

MIB = 1 << 20
# All roles are labelled after each of the first steps.
FULLY_LABELLED_STEPS = 3
# A forked child that calls no model is recorded only if it has allocated this much.
FORKED_WORK_BYTES = MIB

FAKE_TENSORS = (
    "The program ran on fake tensors, which take no memory, so there is no peak to record. To see what it would need on "
    "a GPU, remove FakeTensorMode and use `highwater dry-run`."
)


def is_data_loader_worker() -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and data.get_worker_info() is not None


def is_fake_mode() -> bool:
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


class PytorchRecorder:
    def __init__(self, session: Session) -> None:
        silence_kineto(session.changes)
        self.session = session
        self.tracker = self.start_tracker()
        self.labeller = Labeller(session, self.tracker)
        self.steps = StepFinder(session, self.labeller, self.on_step)
        self.windows = WindowSchedule(session, self.tracker, self.labeller)
        self.leaks = None if self.tracker is None else LeakWatch(session, self.tracker)
        self.searching = Chore(least_pause_seconds=60)
        self.searching_for_new_model = Chore()
        self.labelling = Chore(least_pause_seconds=1)
        self.labelling_gradients = Chore()

        self.has_worked = False
        self.has_run_on_fakes = False
        self.needs_device_sample = False
        self.saved_gpu_peak_bytes = 0
        # What the CPU held when this process was forked.
        self.inherited_bytes = 0

        self.allocator_library = os.environ.get("HIGHWATER_RECORD_ALLOCATOR")
        with session.catching_faults():
            never_compile_hook()
        if not IS_MEMORY_ONLY:
            with session.catching_faults():
                tolerate_unpaired_ranges(session.changes)
        self.watch_gpus()
        self.watch_optimizers()
        self.watch_profilers()
        if session.is_region:
            self.begin_region()
        else:
            self.windows.open_early_window()

    def begin_region(self) -> None:
        """The program may have memory, a GPU and a profiler already."""
        with self.session.catching_faults():
            if self.tracker is not None:
                add_live_blocks(self.tracker)
            # Old gradients and optimizer state may be freed before the first step ends.
            self.labeller.search()
            self.labeller.label_all()
        if has_program_profiler():
            self.windows.on_program_profiler()
        if not torch.cuda.is_initialized():
            self.session.watch_calls(torch.cuda, "_lazy_init", after=self.windows.on_gpu_use)
        self.windows.open_region_window()

    def start_tracker(self) -> Tracker | None:
        try:
            # A GPU's blocks must reach back at least as far as its allocator's history does.
            tracker = Tracker(self.session.guarded(self.on_pass), max(HISTORY_EVENTS // 2, 1), HISTORY_EVENTS)
        except TrackerUnavailable as reason:
            self.session.warn(
                "not-tracked",
                f"Highwater cannot follow each block from inside the program, because {reason}. The CPU's memory is "
                "known only while the profiler runs, and blocks lack their shapes and their modules' names.",
            )
            return None
        self.session.memory_writers["blocks"] = tracker.write_blocks
        self.session.changes.on_undo(tracker.forget)
        return tracker

    def watch_gpus(self) -> None:
        on_out_of_memory = self.session.guarded(self.on_out_of_memory)
        if self.allocator_library:
            plugin.install(self.session, self.allocator_library, self.tracker, on_out_of_memory)

        def on_cuda_initialized() -> None:
            self.needs_device_sample = True
            self.session.wake()
            if not self.allocator_library:
                history.start(self.session, HISTORY_EVENTS, self.tracker is None, on_out_of_memory)

        callback = self.session.guarded(on_cuda_initialized)
        torch.cuda._lazy_call(callback)
        self.session.changes.on_undo(lambda: devices.cancel_lazy_call(callback))

    def watch_optimizers(self) -> None:
        is_compiling = torch.compiler.is_compiling
        on_optimizer_step = self.session.guarded(self.on_optimizer_step)

        # torch.compile traces this hook, and must find nothing in it.
        def after_step(optimizer: Any, *_: object) -> None:
            if not is_compiling():
                with compiler_off():
                    on_optimizer_step(optimizer)

        handle = importlib.import_module("torch.optim.optimizer").register_optimizer_step_post_hook(after_step)
        self.session.changes.on_undo(handle.remove)

    def watch_profilers(self) -> None:
        on_profiler = self.windows.on_program_profiler
        self.session.watch_calls(torch.autograd.profiler, "_prepare_profiler", before=on_profiler)
        self.session.watch_calls(torch.autograd.profiler, "_enable_profiler", before=on_profiler)
        self.session.watch_calls(torch.profiler.profiler, "_add_execution_trace_observer", before=on_profiler)
        self.session.watch_calls(torch.utils, "swap_tensors", before=self.on_tensor_swap)

    # What the program does.

    def is_real_work(self) -> bool:
        """Whether a call is the program's own work, and not a compiler's tracing, or a data loader's."""
        if torch.compiler.is_compiling() or torch._guards.TracingContext.try_get() is not None:
            return False
        if torch._C._is_tracing():
            return False
        if is_fake_mode():
            self.has_run_on_fakes = True
            return False
        return not is_data_loader_worker()

    def on_pass(self, model: Any) -> None:
        """`model` is None before a backward pass."""
        if model is not None and not has_parameters(model):
            return
        if not self.is_real_work():
            return
        is_first = not self.has_worked
        with torch._C.DisableTorchFunction():
            if is_first or (model is not None and self.labeller.names.of(model) is None):
                run_untraced(lambda: self.meet(model))
            if is_first:
                self.windows.on_first_model_call()
            if model is None:
                self.steps.on_backward()
            else:
                self.steps.on_model_call(model)
        self.save_gpu_peak()

    def meet(self, model: Any) -> None:
        """Names a new model's modules, and labels its weights before the program can drop it."""
        if not self.has_worked:
            self.has_worked = True
            self.session.wake()
        if self.searching.is_due():
            self.label_thoroughly()
        elif model is not None:
            self.meet_later_model(model)

    def meet_later_model(self, model: Any) -> None:
        names = self.labeller.names
        # A program may put known layers into a new module in every step, as `model.features[:16](x)` does.
        has_new_weights = names.has_unnamed_weights(model)
        # It may be only a part of a new model, as it is when the program calls that model's `forward` itself.
        if has_new_weights and self.searching_for_new_model.is_due():
            with self.searching_for_new_model.timed():
                self.labeller.search()
        names.add([model])
        if has_new_weights:
            self.labeller.label_all()

    def on_optimizer_step(self, optimizer: Any) -> None:
        if not self.is_real_work():
            return
        with torch._C.DisableTorchFunction():
            if not self.has_worked:
                self.meet(None)
            self.steps.on_optimizer_step(optimizer)

    def on_step(self, kind: StepKind, step: StepInterval) -> None:
        notes = self.session.notes
        number = len(notes.later_steps) if kind == "later" else notes.step_count
        is_window_step = kind == "training" or (kind == "inference" and not self.expects_training())
        is_early = kind != "later" and number <= FULLY_LABELLED_STEPS
        # With a large model, the hook's own calls would fill the window.
        run_untraced(lambda: self.label_after_step(is_early))
        if is_window_step:
            self.windows.on_step(step)
        leaks = self.leaks
        if leaks is not None and (is_window_step or kind == "later"):
            run_untraced(lambda: leaks.on_step(kind, number))
        self.save_gpu_peak()

    def on_tensor_swap(self) -> None:
        self.windows.on_tensor_swap(self.has_worked)

    def expects_training(self) -> bool:
        return torch.is_grad_enabled() and bool(self.labeller.live_optimizers())

    def on_out_of_memory(self) -> None:
        with self.session.catching_faults(), compiler_off():
            # A search is slow, so only the first failure forces one.
            if self.session.failure_saved_at is None:
                self.label_thoroughly()
            else:
                self.labeller.label_all()
        self.session.save_failure()

    # What is noted about it.

    def label_thoroughly(self) -> None:
        with self.searching.timed():
            self.labeller.search()
        self.labeller.label_all()
        devices.sample_rank_and_devices(self.session.notes)
        self.warn_of_uncounted_weights()

    def warn_of_uncounted_weights(self) -> None:
        """Transformers maps a checkpoint's file, and the weights on the CPU may then stay in that mapping."""
        if self.tracker is None or torch.cuda.is_initialized():
            return
        weight_bytes = self.labeller.cpu_weight_bytes()
        if weight_bytes > self.tracker.status().cpu_peak_bytes + MIB:
            self.session.warn(
                "uncounted-weights",
                f"The program has {weight_bytes // MIB:,} MiB of weights on the CPU, which is more than the peak. "
                "Weights that are in a mapped file, in shared memory or in NumPy's arrays are not counted.",
            )

    def label_after_step(self, is_early: bool) -> None:
        window = self.windows.window
        if self.searching.is_due():
            self.label_thoroughly()

        # The tracker sees every gradient. A block that it does not see is one only if its own step's label says so.
        are_gradients_tracked = self.tracker is not None
        labels = []
        if is_early or self.labelling.is_due() or (window is not None and self.tracker is None):
            with self.labelling.timed():
                labels = self.labeller.label_all()
                devices.sample_rank_and_devices(self.session.notes)
        elif self.labelling_gradients.is_due() or (
            not are_gradients_tracked and "history" in self.session.memory_writers
        ):
            with self.labelling_gradients.timed():
                labels = self.labeller.label_gradients()
        if window is not None and self.tracker is None:
            window.notes["labels"].extend(labels)

    def save_gpu_peak(self) -> None:
        """Saves the allocator's history while it still reaches back to the highest peak so far."""
        if self.tracker is None or "history" not in self.session.memory_writers:
            return
        status = self.tracker.status()
        if status.gpu_peak_bytes > self.saved_gpu_peak_bytes and status.gpu_events_since_peak > HISTORY_EVENTS // 2:
            self.saved_gpu_peak_bytes = status.gpu_peak_bytes
            self.session.save("peak")

    def has_only_run_on_fakes(self) -> bool:
        fakes = sys.modules.get("torch._subclasses.fake_tensor")
        # Fake tensors may be left from before a region.
        if self.has_worked or fakes is None or self.session.is_region:
            return False
        # The compiler makes fake tensors too.
        has_compiled = "torch._dynamo" in sys.modules and bool(torch._dynamo.utils.counters)
        return self.has_run_on_fakes or (not has_compiled and bool(find_instances(fakes.FakeTensor)))

    # The session's `Recorder` protocol.

    def poll(self) -> None:
        self.save_gpu_peak()

    def needs_tick(self) -> bool:
        return self.needs_device_sample or self.windows.needs_tick()

    def tick(self) -> None:
        with compiler_off():
            if self.needs_device_sample:
                self.needs_device_sample = False
                devices.sample_rank_and_devices(self.session.notes)
            self.windows.tick()

    def request_state(self) -> None:
        # Without a record of the memory, it takes a new window to see the present state.
        self.windows.is_state_requested = not self.session.memory_writers

    def stop(self) -> None:
        if is_data_loader_worker() and not self.session.is_region:
            self.session.memory_writers.clear()
            self.windows.stop(is_in_step=False)
            return
        is_forked_copy = self.session.is_forked and not self.session.is_region
        if is_forked_copy and not self.has_worked and not self.has_allocated_since_fork():
            return
        self.session.wake()

        is_in_step = False
        with self.session.catching_faults(), torch._C.DisableTorchFunction():
            is_in_step = self.steps.finish()
        self.windows.stop(is_in_step)
        with self.session.catching_faults():
            self.label_thoroughly()
            if self.leaks is not None:
                self.leaks.compare()
            if self.has_only_run_on_fakes():
                self.session.notes.is_fake = True
                self.session.warn("fake-tensors", FAKE_TENSORS)
        if self.tracker is not None:
            self.tracker.stop()
        self.labeller.names.by_id.clear()

    def has_allocated_since_fork(self) -> bool:
        return (
            self.tracker is not None and self.tracker.status().cpu_peak_bytes > self.inherited_bytes + FORKED_WORK_BYTES
        )

    def abandon(self) -> None:
        """A forked child starts a history of its own, which is saved only if it does some work."""
        self.windows.abandon()
        self.has_worked = False
        self.searching.due_at = 0.0
        self.steps = StepFinder(self.session, self.labeller, self.on_step)
        if self.tracker is not None:
            self.tracker.restart()
            self.inherited_bytes = self.tracker.status().cpu_live_bytes
            self.leaks = LeakWatch(self.session, self.tracker)
            self.session.memory_writers["blocks"] = self.tracker.write_blocks
