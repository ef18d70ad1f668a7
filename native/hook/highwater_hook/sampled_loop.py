"""Follows a JAX or TensorFlow program from step to step, and samples its memory as often as is cheap."""

import threading
import time
from collections.abc import Hashable
from typing import Protocol

from . import marks
from .call_steps import StepEnd, StepFinder
from .sampled_blocks import DeviceSample, SampledBlocks
from .sampled_leaks import LeakWatch
from .session import Session, WindowlessRecorder
from .timed import ProfilerWindows

# Samples at the ends of steps may take this share of the time, and so may those in between.
SAMPLING_SHARE = 0.01
# This much is granted at the start, so that every step of a short run is sampled.
FIRST_SAMPLING_SECONDS = 0.3
# A leak counts as stopped after a pause that is longer than any before it, so the gaps between samples widen slowly.
GAP_GROWTH = 1.1
# JAX lets a loop run 32 calls ahead of the device, so the steps of a short run would seem to take no time. This many
# are kept to the device's pace.
PACED_STEPS = 80
# A program may make up a new name in every step, so only this many names are sure to get a sample.
MAX_SAMPLED_PHASES = 100

EARLIER_PEAK = (
    "The allocator had a higher peak before this region, so it cannot tell the region's own. The peak of the listed "
    "arrays may lack temporaries."
)


class Memory(Protocol):
    """One framework's arrays."""

    blocks: SampledBlocks

    def sample(self) -> dict[str, DeviceSample]:
        """What each device holds now."""

    def arrays_made_at(self, stack: int) -> list[object]:
        """The live arrays with this stack, oldest first."""

    def wait_for_device(self) -> None:
        """Returns when the latest call has finished."""

    def wait_for_previous_step(self) -> None:
        """Returns when the step before this one has finished, which leaves the device with work to do."""

    def forget_call(self) -> None:
        """Leaves the latest call's temporaries out of later samples."""


class TimeBudget:
    def __init__(self, granted_seconds: float) -> None:
        self.granted_seconds = granted_seconds
        self.free_at = time.monotonic() - granted_seconds / SAMPLING_SHARE

    def has_time(self) -> bool:
        return time.monotonic() >= self.free_at

    def spend_since(self, began_at: float) -> None:
        now = time.monotonic()
        # No more time can be saved up than was granted at the start.
        self.free_at = max(self.free_at, now - self.granted_seconds / SAMPLING_SHARE)
        self.free_at += (now - began_at) / SAMPLING_SHARE


class SampledLoop(WindowlessRecorder):
    def __init__(self, session: Session, windows: ProfilerWindows, memory: Memory) -> None:
        self.session = session
        self.windows = windows
        self.memory = memory
        self.finder = StepFinder()
        self.leaks = LeakWatch(session, memory.blocks, memory.arrays_made_at)
        self.step_count = 0
        self.step_began_ns = time.time_ns()
        self.previous_call_ns = 0
        # Keras says where its steps end, so the calls within them must not be passed to `on_call`.
        self.is_in_marked_step = False

        self.step_budget = TimeBudget(FIRST_SAMPLING_SECONDS)
        self.between_steps_budget = TimeBudget(0)
        self.steps_since_sample = 0
        self.skipped_ends_ns: list[int] = []
        self.longest_gap_steps = 0
        self.is_history_mid_step = False
        self.is_abandoned = False
        self.lock = threading.RLock()
        # The last sample comes after the profiler has stopped.
        session.recorders.extend([windows, self])

        # The peak that each device's allocator had before the region, until it is passed.
        self.earlier_peaks: dict[str, int] = {}
        self.phase_names: set[str] = set()
        if marks.current is not None:
            marks.current.listeners.append(session.guarded(self.on_mark))

    def begin_region(self) -> None:
        """Begins with a framework that is already at work."""
        samples = self.memory.sample()
        for device, sample in samples.items():
            if sample.allocator_peak_bytes > sample.live_bytes():
                self.earlier_peaks[device] = sample.allocator_peak_bytes
        self.look_for_peak(is_urgent=True)
        self.windows.on_new_work()

    def sample(self) -> dict[str, DeviceSample]:
        samples = self.memory.sample()
        for device, sample in samples.items():
            if sample.allocator_peak_bytes > self.earlier_peaks.get(device, 0):
                self.earlier_peaks.pop(device, None)
            else:
                sample.allocator_peak_bytes = 0
        return samples

    def on_mark(self, name: str) -> None:
        """Samples the memory with which a phase begins. A phase that comes in every step is not sampled every time."""
        is_new = name not in self.phase_names and len(self.phase_names) < MAX_SAMPLED_PHASES
        if self.is_abandoned or not (is_new or self.between_steps_budget.has_time()):
            return
        with self.lock:
            began_at = time.monotonic()
            self.add_mid_step_samples(self.sample())
            self.memory.blocks.begin_phase()
            if is_new:
                self.phase_names.add(name)
            else:
                self.between_steps_budget.spend_since(began_at)

    def on_call(self, function: Hashable, is_update: bool, is_new: bool) -> None:
        """Takes a call of one of the program's compiled functions, which has just returned."""
        if self.is_abandoned:
            return
        with self.lock:
            if not self.finder.counts(is_update):
                self.look_for_peak(is_urgent=is_new)
                return
            ends = self.finder.add_call(function, is_update)
            if StepEnd.PREVIOUS_CALL in ends:
                self.add_step(self.previous_call_ns, is_next_under_way=True)
            if StepEnd.THIS_CALL in ends:
                self.end_step(is_urgent=is_new)
            else:
                self.look_for_peak(is_urgent=is_new)
                self.previous_call_ns = time.time_ns()

    def begin_marked_step(self, is_first: bool) -> None:
        self.is_in_marked_step = True
        if is_first:
            self.step_began_ns = time.time_ns()

    def end_marked_step(self, is_counted: bool, is_first: bool) -> None:
        self.is_in_marked_step = False
        if is_counted:
            self.end_step(is_urgent=is_first)
        else:
            self.look_for_peak(is_urgent=is_first)
        self.memory.forget_call()

    def end_step(self, is_urgent: bool) -> None:
        if self.is_abandoned:
            return
        with self.lock:
            # Work is only queued when a call returns, and the profile must hold the work of its own steps.
            if self.windows.may_change_at_step():
                self.memory.wait_for_device()
            elif self.step_count < PACED_STEPS:
                self.memory.wait_for_previous_step()
            self.windows.mark_step_end()
            end_ns = time.time_ns()
            self.steps_since_sample += 1
            is_gap_too_long = self.steps_since_sample > self.longest_gap_steps * GAP_GROWTH
            if is_urgent or is_gap_too_long or self.is_history_mid_step or self.step_budget.has_time():
                self.sample_step(end_ns)
            else:
                self.skipped_ends_ns.append(end_ns)
            self.add_step(end_ns, is_next_under_way=False)
            self.step_began_ns = time.time_ns()

    def add_step(self, end_ns: int, is_next_under_way: bool) -> None:
        step = (min(self.step_began_ns, end_ns), end_ns)
        self.step_began_ns = end_ns
        # The framework that takes the first step is the one that trains. Another may only be loading its data.
        if self.session.notes.step_count != self.step_count:
            return
        self.step_count += 1
        self.session.notes.add_step(step)
        self.session.memory_writers["blocks"] = self.memory.blocks.write
        self.windows.on_step(step, is_next_under_way)

    def sample_step(self, time_ns: int) -> None:
        began_at = time.monotonic()
        samples = self.sample()
        self.add_samples(samples, time_ns)
        self.step_budget.spend_since(began_at)
        self.longest_gap_steps = max(self.longest_gap_steps, self.steps_since_sample)
        self.steps_since_sample = 0
        self.is_history_mid_step = False
        self.leaks.add_samples(samples, time_ns)

    def add_samples(self, samples: dict[str, DeviceSample], time_ns: int) -> None:
        self.memory.blocks.add_samples(samples, time_ns, self.skipped_ends_ns)
        self.skipped_ends_ns = []

    def look_for_peak(self, is_urgent: bool) -> None:
        """Samples in the middle of a step. Only a new peak is kept, as anything else would blur the steps' trend."""
        if self.is_abandoned or not (is_urgent or self.between_steps_budget.has_time()):
            return
        with self.lock:
            began_at = time.monotonic()
            samples = self.sample()
            if self.memory.blocks.is_new_peak(samples):
                self.add_mid_step_samples(samples)
            if not is_urgent:
                self.between_steps_budget.spend_since(began_at)

    def add_mid_step_samples(self, samples: dict[str, DeviceSample]) -> None:
        self.add_samples(samples, time.time_ns())
        self.is_history_mid_step = True
        if self.session.notes.step_count == 0 and self.memory.blocks.devices:
            self.session.memory_writers.setdefault("blocks", self.memory.blocks.write)

    def stop(self) -> None:
        self.look_for_peak(is_urgent=True)
        if self.earlier_peaks and self.session.memory_writers.get("blocks") == self.memory.blocks.write:
            self.session.warn("earlier-peak", EARLIER_PEAK)

    def abandon(self) -> None:
        # Neither framework works in a forked process, whose locks may be held by threads that it does not have.
        self.is_abandoned = True
