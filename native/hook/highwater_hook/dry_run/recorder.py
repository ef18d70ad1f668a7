"""Counts a dry run's steps, notes what its memory is for, and ends the program when enough has been seen."""

import ctypes
import importlib
import multiprocessing
import os
import sys
import time
import weakref
from collections.abc import Callable
from typing import Any, Literal, NoReturn

import torch

from ..notes import DeviceNotes, DryRunNotes
from ..pytorch.labels import Labeller
from ..pytorch.names import has_parameters
from ..pytorch.tracker import Tracker, TrackerUnavailable
from ..session import Session, WindowlessRecorder
from . import settings
from .history import MAX_ENTRIES, AllocatorHistory
from .patching import wrap
from .step_profiler import StepProfiler

# Saving is slow for a large model, and a dry run seldom lasts this long.
SAVE_EVERY_SECONDS = 120
# All roles are labelled after each of the first steps. After later ones only the gradients are, which is faster.
FULLY_LABELLED_STEPS = 3


class DryRunRecorder(WindowlessRecorder):
    def __init__(self, session: Session) -> None:
        self.session = session
        self.tracker = self.start_tracker()
        self.labeller = Labeller(session, self.tracker)
        self.history = AllocatorHistory()
        self.virtual_gpu = ctypes.CDLL("libcuda.so.1")
        self.notes = DryRunNotes(
            gpus=settings.GPU_COUNT,
            steps=0,
            stopped_for=None,
            cudnn_workspace_bytes=0,
            rnn_reserve_bytes=0,
            step_calls=None,
        )
        self.step_profiler = StepProfiler(session, self.tracker, self.notes)
        self.has_optimizer = False
        # With several optimizers, the first to step marks the steps.
        self.main_optimizer: weakref.ref[Any] | None = None
        self.step_began_ns = time.time_ns()
        self.has_saved_failure = False
        # The handle of the hook on all modules, until the first forward pass on the GPU removes it.
        self.forward_hook: Any = None
        # These are called when the program ends, in whichever way.
        self.stop_callbacks: list[Callable[[], None]] = []

        # One process stands for every rank, so its recording belongs to none.
        session.notes.rank = None
        session.notes.dry_run = self.notes
        session.save_every_seconds = SAVE_EVERY_SECONDS
        session.recorders.append(self)
        torch.cuda._lazy_call(self.on_cuda_initialized)
        self.watch_training()

    def start_tracker(self) -> Tracker | None:
        """Without the tracker the peak is the same, but blocks lack their shapes and their modules' names."""
        try:
            return Tracker(self.session.guarded(self.on_pass), kept_cpu_blocks=0, kept_gpu_blocks=MAX_ENTRIES // 2)
        except TrackerUnavailable:
            return None

    def watch_training(self) -> None:
        on_first_forward = self.session.guarded(self.on_first_forward)
        on_optimizer_step = self.session.guarded(self.on_optimizer_step)

        def before_forward(*_: object) -> None:
            if not torch.compiler.is_compiling() and torch.cuda.is_initialized():
                on_first_forward()

        def after_step(optimizer: Any, *_: object) -> None:
            if not torch.compiler.is_compiling():
                on_optimizer_step(optimizer)

        self.forward_hook = torch.nn.modules.module.register_module_forward_pre_hook(before_forward)
        importlib.import_module("torch.optim.optimizer").register_optimizer_step_post_hook(after_step)
        wrap(torch.optim.Optimizer, "__init__", self.create_optimizer)

    # What the program does.

    def on_cuda_initialized(self) -> None:
        self.history.start()
        self.session.memory_writers["history"] = self.history.write
        if self.tracker is not None:
            self.session.memory_writers["blocks"] = self.tracker.write_blocks
        for index in range(settings.GPU_COUNT):
            device = DeviceNotes(total_bytes=settings.TOTAL_BYTES, outside_bytes=settings.OUTSIDE_BYTES)
            self.session.notes.devices[f"cuda:{index}"] = device

    def create_optimizer(self, initialize: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
        self.has_optimizer = True
        initialize(*arguments, **keywords)

    def on_first_forward(self) -> None:
        """Labels the weights now, since a program without an optimizer may have dropped its model when it ends."""
        if self.forward_hook is not None:
            self.forward_hook.remove()
            self.forward_hook = None
            self.label_all_tensors()
            self.step_profiler.on_first_forward()

    def on_pass(self, model: Any) -> None:
        """Names the modules of a model that is called for the first time."""
        is_new = model is not None and self.labeller.names.of(model) is None
        if is_new and has_parameters(model) and not torch.compiler.is_compiling():
            self.label_all_tensors()

    def on_optimizer_step(self, optimizer: Any) -> None:
        if self.main_optimizer is None or self.main_optimizer() is None:
            self.main_optimizer = weakref.ref(optimizer)
        if self.main_optimizer() is optimizer:
            self.end_step()

    def on_backward_end(self) -> None:
        """A program that updates its weights by hand has no optimizer, so its backward passes are its steps."""
        if self.has_optimizer:
            self.step_profiler.on_backward_end()
        else:
            self.end_step()

    def end_step(self) -> None:
        # Work on the CPU alone, such as fitting a small model beforehand, is no step of the GPU's.
        if not torch.cuda.is_initialized():
            return
        self.session.notes.add_step((self.step_began_ns, time.time_ns()))
        self.notes["steps"] += 1
        with self.session.catching_faults():
            self.step_profiler.on_step_end()
        if self.notes["steps"] == settings.MAX_STEPS:
            self.end_program("steps")

        if self.notes["steps"] <= FULLY_LABELLED_STEPS:
            self.label_all_tensors()
        else:
            self.labeller.label_gradients()
            self.save_first_failure()
        self.step_profiler.on_step_start()
        self.step_began_ns = time.time_ns()

    # What is noted about it.

    def label_all_tensors(self) -> None:
        self.labeller.search()
        self.labeller.label_all()

    def save_first_failure(self) -> None:
        """In a long run, the history may no longer reach back to the first failure when the program ends."""
        peaks = [torch.cuda.max_memory_reserved(device) for device in range(torch.cuda.device_count())]
        if not self.has_saved_failure and max(peaks) > settings.ROOM_BYTES:
            self.has_saved_failure = True
            self.session.save("oom")

    def read_estimate(self, function_name: str) -> int:
        function = self.virtual_gpu[function_name]
        function.restype = ctypes.c_size_t
        return int(function())

    def end_program(self, reason: Literal["steps", "loop"]) -> NoReturn:
        """Ends the process without an exception, which the program could catch, or answer by saving a checkpoint."""
        self.notes["stopped_for"] = reason
        self.session.finish()
        try:
            sys.stdout.flush()
            sys.stderr.flush()
            # A data loader raises an error when its workers die, so this comes last.
            for worker in multiprocessing.active_children():
                worker.terminate()
        finally:
            os._exit(0)

    # The rest of the session's `Recorder` protocol.

    def stop(self) -> None:
        for callback in self.stop_callbacks:
            with self.session.catching_faults():
                callback()
        with self.session.catching_faults():
            self.step_profiler.on_program_end()
        if torch.cuda.is_initialized():
            self.notes["cudnn_workspace_bytes"] = self.read_estimate("highwater_cudnn_workspace_bytes")
            self.notes["rnn_reserve_bytes"] = self.read_estimate("highwater_cudnn_rnn_reserve_bytes")
            self.label_all_tensors()
        if self.tracker is not None:
            self.tracker.stop()
        self.labeller.names.by_id.clear()

    def abandon(self) -> None:
        self.step_profiler.abandon()
