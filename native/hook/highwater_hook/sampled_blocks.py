"""A history of memory that is made from samples of what is live, in the form that `core/src/capture/blocks.rs` reads.

A loop replaces most of its arrays in every step. An array that takes the place of one of the same kind continues that
one's block, so the history grows only when the memory does.
"""

import json
import math
import threading
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Generic, NamedTuple, TypeVar

from .settings import HISTORY_EVENTS

Row = TypeVar("Row")
# A file, a line in it, and the function's name.
SourceLine = tuple[str, int, str]

# A sample's frees, allocations and temporaries get times of their own, so that they are read in this order.
SAMPLE_SPAN_NS = 5_000
CHANGE_SPACING_NS = 1_000


class Label(NamedTuple):
    """What the program says that an array is."""

    role: str | None = None
    module: str = ""


class BlockKind(NamedTuple):
    """The stack, the module and the tensor are references into `SampledBlocks`, and 0 means none."""

    bytes: int
    stack: int = 0
    module: int = 0
    tensor: int = 0
    role: str | None = None


@dataclass
class DeviceSample:
    kinds: Counter[BlockKind] = field(default_factory=Counter)
    # What the latest call needed only while it ran.
    temporaries: list[BlockKind] = field(default_factory=list)
    # The highest that the allocator has ever been, or 0 if it does not tell.
    allocator_peak_bytes: int = 0

    def live_bytes(self) -> int:
        return sum(kind.bytes * count for kind, count in self.kinds.items())

    def listed_bytes(self) -> int:
        return self.live_bytes() + sum(kind.bytes for kind in self.temporaries)

    def highest_bytes(self) -> int:
        return max(self.listed_bytes(), self.allocator_peak_bytes)


class Block(NamedTuple):
    address: int
    kind: BlockKind
    born_ns: int
    died_ns: int = 0

    def as_row(self) -> list[object]:
        kind = self.kind
        return [self.address, kind.bytes, self.born_ns, self.died_ns, kind.stack, kind.module, kind.tensor, kind.role]


class Table(Generic[Row]):
    """Numbers its distinct rows from 1."""

    def __init__(self) -> None:
        self.references: dict[Row, int] = {}

    def reference(self, row: Row) -> int:
        return self.references.setdefault(row, len(self.references) + 1)


class DeviceHistory:
    def __init__(self) -> None:
        self.live: dict[BlockKind, list[Block]] = {}
        self.live_bytes = 0
        # In the order of their deaths.
        self.dead: deque[Block] = deque()
        # The blocks of the peak that were too old to stay among the dead.
        self.dead_at_peak: list[Block] = []
        self.block_count = 0
        self.peak_bytes = 0
        self.peak_ns = 0
        # The peak since the program's latest mark.
        self.phase_peak_bytes = 0
        self.complete_since_ns = 0

    def add_sample(self, sample: DeviceSample, time_ns: int) -> None:
        times = range(time_ns - SAMPLE_SPAN_NS, time_ns, CHANGE_SPACING_NS)
        live_bytes = sample.live_bytes()
        # The allocator's peak lies between two samples, and the fuller of them says more about it.
        if live_bytes < self.live_bytes and not sample.temporaries:
            self.add_temporaries([], sample.allocator_peak_bytes, times[0] - CHANGE_SPACING_NS)
        self.free_missing(sample.kinds, times[1])
        self.allocate_new(sample.kinds, times[2])
        self.live_bytes = live_bytes
        self.add_temporaries(sample.temporaries, sample.allocator_peak_bytes, times[3])
        self.drop_oldest()

    def spread_growth(self, sample: DeviceSample, skipped_ends_ns: Sequence[int]) -> None:
        """Shares each line's new blocks evenly among the steps since the last sample, so that a leak keeps its rate."""
        new_by_stack: dict[int, list[BlockKind]] = {}
        for kind, count in sample.kinds.items():
            if kind.stack:
                new_by_stack.setdefault(kind.stack, []).extend([kind] * (count - len(self.live.get(kind, ()))))
        new_bytes = sum(kind.bytes for kinds in new_by_stack.values() for kind in kinds)
        # Blocks that replace others did not live beside them, and must not make a peak that never was.
        if self.live_bytes + new_bytes > max(self.peak_bytes, sample.highest_bytes()):
            return
        for kinds in new_by_stack.values():
            for number, kind in enumerate(kinds, 1):
                step = math.ceil(number * (len(skipped_ends_ns) + 1) / len(kinds)) - 1
                if step < len(skipped_ends_ns):
                    self.live.setdefault(kind, []).append(self.new_block(kind, skipped_ends_ns[step]))

    def free_missing(self, kinds: Counter[BlockKind], time_ns: int) -> None:
        for kind, blocks in list(self.live.items()):
            while len(blocks) > kinds.get(kind, 0):
                self.dead.append(blocks.pop()._replace(died_ns=time_ns))
            if not blocks:
                del self.live[kind]

    def allocate_new(self, kinds: Counter[BlockKind], time_ns: int) -> None:
        for kind, count in kinds.items():
            blocks = self.live.setdefault(kind, [])
            while len(blocks) < count:
                blocks.append(self.new_block(kind, time_ns))

    def add_temporaries(self, kinds: list[BlockKind], allocator_peak_bytes: int, time_ns: int) -> None:
        """Adds short-lived blocks, and one more if it takes that to reach a new peak of the allocator."""
        level_bytes = self.live_bytes + sum(kind.bytes for kind in kinds)
        if allocator_peak_bytes > max(level_bytes, self.peak_bytes):
            kinds = [*kinds, BlockKind(allocator_peak_bytes - level_bytes, role="unknown")]
            level_bytes = allocator_peak_bytes
        for kind in kinds:
            self.dead.append(self.new_block(kind, time_ns, time_ns + CHANGE_SPACING_NS))
        self.phase_peak_bytes = max(self.phase_peak_bytes, level_bytes)
        if level_bytes > self.peak_bytes:
            self.peak_bytes = level_bytes
            self.peak_ns = time_ns
            self.dead_at_peak = []

    def new_block(self, kind: BlockKind, born_ns: int, died_ns: int = 0) -> Block:
        self.block_count += 1
        return Block(self.block_count, kind, born_ns, died_ns)

    def drop_oldest(self) -> None:
        # A dead block is two events.
        while 2 * len(self.dead) > HISTORY_EVENTS:
            block = self.dead.popleft()
            self.complete_since_ns = block.died_ns
            if block.born_ns <= self.peak_ns < block.died_ns:
                self.dead_at_peak.append(block)

    def blocks(self) -> list[Block]:
        return [*self.dead_at_peak, *self.dead, *(block for blocks in self.live.values() for block in blocks)]


class SampledBlocks:
    def __init__(self) -> None:
        self.frames = Table[SourceLine]()
        self.stacks = Table[tuple[int, int]]()
        self.modules = Table[str]()
        self.tensors = Table[tuple[str, tuple[int, ...]]]()
        self.devices: dict[str, DeviceHistory] = {}
        # The watcher thread writes the history while the program's threads add to it.
        self.lock = threading.RLock()

    def stack_of(self, lines: list[SourceLine]) -> int:
        """Takes the innermost line first."""
        stack = 0
        for line in reversed(lines):
            stack = self.stacks.reference((stack, self.frames.reference(line)))
        return stack

    def module_of(self, label: Label) -> int:
        return self.modules.reference(label.module) if label.module else 0

    def is_new_peak(self, samples: dict[str, DeviceSample]) -> bool:
        for device, sample in samples.items():
            history = self.devices.get(device)
            if sample.highest_bytes() > (history.peak_bytes if history else 0):
                return True
            if history is not None and sample.listed_bytes() > history.phase_peak_bytes:
                return True
        return False

    def begin_phase(self) -> None:
        for history in self.devices.values():
            history.phase_peak_bytes = history.live_bytes

    def add_samples(self, samples: dict[str, DeviceSample], time_ns: int, skipped_ends_ns: Sequence[int]) -> None:
        """`skipped_ends_ns` are the ends of the steps that have passed since the last sample."""
        with self.lock:
            for device, sample in samples.items():
                if device not in self.devices and sample.highest_bytes() > 0:
                    self.devices[device] = DeviceHistory()
            for device, history in self.devices.items():
                sample = samples.get(device, DeviceSample())
                if skipped_ends_ns:
                    history.spread_growth(sample, skipped_ends_ns)
                history.add_sample(sample, time_ns)

    def write(self, path: Path) -> None:
        with self.lock:
            histories = [(name, device.complete_since_ns, device.blocks()) for name, device in self.devices.items()]
        devices = []
        for name, complete_since_ns, blocks in histories:
            rows = [block.as_row() for block in sorted(blocks)]
            devices.append(
                {
                    "name": name,
                    "is_sampled": True,
                    "complete_since_ns": complete_since_ns,
                    "blocks": rows,
                    "failures": [],
                }
            )
        # Each table is copied after those that refer to it, so that no reference dangles.
        content = {
            "devices": devices,
            "stacks": list(self.stacks.references),
            "frames": list(self.frames.references),
            "modules": list(self.modules.references),
            "tensors": list(self.tensors.references),
        }
        path.write_text(json.dumps(content), encoding="ascii")


def lines_of(frame: FrameType | None) -> list[SourceLine]:
    """The lines that this frame and its callers are at, innermost first."""
    lines = []
    while frame is not None:
        lines.append((frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name))
        frame = frame.f_back
    return lines
