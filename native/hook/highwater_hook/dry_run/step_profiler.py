"""Runs PyTorch's profiler on the host for one step of a dry run, to learn which ops that step calls.

Unlike a dispatch mode, the profiler changes no op's choices and keeps no tensor's memory alive.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch

from .. import exit_handlers
from ..notes import DryRunNotes
from ..pytorch.fast_ranges import tolerate_unpaired_ranges
from ..pytorch.profiler_state import is_in_backward, silence_kineto
from ..pytorch.swaps import SWAP_PERMIT
from ..pytorch.tracker import Tracker
from ..session import Session
from . import settings
from .call_table import GRAPH_REPLAY, CallTable, group_label

# The first step creates the optimizer's state, and the second may still compile, or rebuild DDP's buckets.
STEADY_STEP = 3
COUNTED_STEP = min(settings.MAX_STEPS or STEADY_STEP, STEADY_STEP)
# Each event takes about a kilobyte. After a backward pass, the profiler is emptied if it has more than this many.
EMPTYING_EVENTS = 50_000
MAX_EVENTS = 1_000_000
# The methods of a process group that exchange tensors.
COLLECTIVES = (
    *("allreduce", "allreduce_coalesced", "reduce", "broadcast", "gather", "scatter", "send", "recv"),
    *("allgather", "_allgather_base", "allgather_into_tensor_coalesced", "alltoall", "alltoall_base"),
    *("reduce_scatter", "_reduce_scatter_base", "reduce_scatter_tensor_coalesced"),
    *("all_gather_single", "reduce_scatter_single", "all_to_all_single"),
)


class StepProfiler:
    def __init__(self, session: Session, tracker: Tracker | None, notes: DryRunNotes) -> None:
        silence_kineto(session.changes)
        self.session = session
        self.tracker = tracker
        self.notes = notes
        # It is None except during the counted step.
        self.table: CallTable | None = None
        # The thread on which the profiler runs, if it does.
        self.thread: int | None = None
        self.has_run = False
        # Why no step can be counted, as a clause.
        self.obstacle: str | None = None

        with session.catching_faults():
            tolerate_unpaired_ranges(session.changes)
        on_profiler = functools.partial(self.give_up, "the program runs a profiler of its own")
        session.watch_calls(torch.autograd.profiler, "_prepare_profiler", before=on_profiler)
        session.watch_calls(torch.autograd.profiler, "_enable_profiler", before=on_profiler)
        session.watch_calls(torch.utils, "swap_tensors", before=self.on_tensor_swap)
        self.label_calls(torch.cuda.CUDAGraph, "replay", lambda _: GRAPH_REPLAY)
        if torch.distributed.is_available():
            for name in COLLECTIVES:
                self.label_calls(torch.distributed.ProcessGroup, name, group_label)

    def label_calls(self, owner: type, name: str, label_of: Callable[[Any], str]) -> None:
        """Puts a range around a method's calls, whose name says what the profiler itself does not record."""
        method = getattr(owner, name, None)
        if method is None:
            return

        @functools.wraps(method)
        def labelled(subject: Any, *arguments: Any, **keywords: Any) -> Any:
            if torch.compiler.is_compiling() or self.thread is None:
                return method(subject, *arguments, **keywords)
            with torch._C._profiler._RecordFunctionFast(label_of(subject)):
                return method(subject, *arguments, **keywords)

        setattr(owner, name, labelled)

    # What the program does.

    def on_first_forward(self) -> None:
        if self.notes["steps"] == 0:
            self.on_step_start()

    def on_step_start(self) -> None:
        if self.notes["steps"] + 1 != COUNTED_STEP or self.obstacle is not None:
            return
        if is_in_backward():
            self.give_up("the optimizer steps inside the backward pass")
        elif threading.current_thread() is not threading.main_thread():
            self.give_up("the steps do not run on the main thread")
        else:
            self.table = CallTable()
            self.start()

    def on_backward_end(self) -> None:
        """Bounds the profiler's memory in a step that accumulates the gradients of many batches."""
        if self.tracker is not None and self.tracker.status().window_events > EMPTYING_EVENTS:
            self.empty()

    def on_tensor_swap(self) -> None:
        """PyTorch refuses to swap a tensor to which the profiler has a weak reference."""
        if self.thread is not None or is_in_backward():
            self.give_up("the program calls torch.utils.swap_tensors")

    def on_step_end(self) -> None:
        if not self.can_stop():
            return
        self.stop()
        if self.table is not None and len(self.table.gpus) > 1:
            self.give_up("one process works on several GPUs")
        if self.table is not None:
            self.notes["step_calls"] = self.table.to_notes()
            self.table = None

    def on_program_end(self) -> None:
        steps = self.notes["steps"]
        if 0 < steps < COUNTED_STEP:
            self.give_up(f"the program ended before step {COUNTED_STEP}. Pass --steps {steps} to count its last one")
        self.table = None
        if self.can_stop():
            self.stop()
        if self.notes["step_calls"] is None and self.obstacle is not None and steps > 0:
            self.session.warn("step-not-counted", f"The FLOPs of a step were not counted, because {self.obstacle}.")

    def abandon(self) -> None:
        """Stops recording in a forked copy of the process."""
        self.obstacle = "the process was forked"
        self.table = None
        if self.thread is not None:
            self.thread = None
            torch._C._autograd._enable_record_function(False)
        if self.has_run:
            exit_handlers.skip_inherited()

    # The profiler.

    def give_up(self, obstacle: str) -> None:
        self.obstacle = self.obstacle or obstacle
        self.table = None
        if self.can_stop():
            self.stop()

    def can_stop(self) -> bool:
        return self.thread == threading.get_ident() and not is_in_backward()

    def empty(self) -> None:
        if self.can_stop():
            self.stop()
            if self.table is not None:
                self.start()

    def start(self) -> None:
        profile = torch.autograd.profiler.profile(use_kineto=True, record_shapes=True)
        profile._prepare_trace()
        SWAP_PERMIT.begin()
        profile._start_trace()
        self.thread = threading.get_ident()
        self.has_run = True
        if self.tracker is not None:
            self.tracker.open_window(MAX_EVENTS)

    def stop(self) -> None:
        with SWAP_PERMIT.ending():
            self.stop_and_count()

    def stop_and_count(self) -> None:
        self.thread = None
        results = torch._C._autograd._disable_profiler()
        torch.autograd.profiler._run_on_profiler_stop()
        if self.tracker is not None:
            was_full = bool(self.tracker.status().window_full_at_ns)
            self.tracker.close_window()
            if was_full:
                torch._C._autograd._enable_record_function(True)
                self.give_up(f"a step has more than {MAX_EVENTS:,} ops between two backward passes")
        # A table that lacks a part of the step must not outlive a fault.
        table = self.table
        self.table = None
        if table is not None:
            table.add_profile(results)
            self.table = table
