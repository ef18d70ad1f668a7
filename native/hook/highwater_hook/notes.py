"""What a process knows beside the frameworks' own files. `core/src/capture/notes.rs` reads it.

Times are nanoseconds of Unix time. The names of the fields here are the keys of the JSON.
"""

import json
import os
from collections import deque
from pathlib import Path
from typing import Any, Literal, TypedDict

from . import marks

Role = Literal["parameters", "gradients", "optimizer-state", "kv-cache"]
KeeperKind = Literal["variable", "attribute", "container", "autograd-graph", "cycle"]
# When a step began, and when it ended.
StepInterval = tuple[int, int]

# Only the latest steps and labels are kept, so that the notes of a long run do not grow without end.
KEPT_STEPS = 10_000
KEPT_LABELS = 1_000


class RoleLabel(TypedDict):
    """Says that the blocks which held these addresses at this time have this role."""

    time_ns: int
    device: str
    role: Role
    addresses: list[int]
    # For each address, the number of its module in the notes' `modules`, from 1. It is 0 if there is none.
    modules: list[int]


class KeeperNotes(TypedDict):
    """Says what keeps the block alive that held this address at this time."""

    time_ns: int
    device: str
    address: int
    kind: KeeperKind
    # An expression that leads to the block, or to the tensor whose graph holds it. It is empty if that is not known.
    path: str


class OlderBlock(TypedDict):
    """A block of the CPU's memory that was live before a window opened, so that the profiler does not know it."""

    address: int
    bytes: int
    freed_ns: int | None


class WindowNotes(TypedDict):
    """One run of a profiler."""

    # The name of the folder that holds the profiler's files.
    folder: str
    has_stacks: bool
    # Whether the window answers a user's request for the present state.
    was_asked_for: bool
    # The number of the step that was under way when the window opened. Steps count from 1.
    first_step: int
    steps: list[StepInterval]
    labels: list[RoleLabel]
    # From this time on, the profile shows only the hook at work.
    closed_ns: int | None
    # Whether the window ended early, because it had as many events as it may.
    is_full: bool
    # What the CPU held when the window opened, if that is known.
    older_blocks: list[OlderBlock] | None
    # For each class, the names of its modules in the order of their first calls. The profile numbers them so.
    modules_by_class: dict[str, list[str]]


class DeviceNotes(TypedDict):
    total_bytes: int
    # What the driver, other libraries and other programs hold.
    outside_bytes: int


class CallNotes(TypedDict):
    """One call of an op on the GPU's tensors."""

    op: str
    # Each is a tensor as {"dtype", "shape", "stored_elements"}, an integer, a list of these, or None.
    arguments: list[Any]
    # The positions of the calls that it makes in turn. They come before it in the list.
    inner: list[int]
    # A collective's process group, where that is known.
    ranks: int | None
    group: str | None


class StepCallNotes(TypedDict):
    """The calls of one step of a dry run."""

    # Each distinct call.
    calls: list[CallNotes]
    # The position of each call that no other op made, and how often it was made.
    outermost: list[tuple[int, int]]


class DryRunNotes(TypedDict):
    gpus: int
    steps: int
    # It stays None unless the hook ends the program.
    stopped_for: Literal["steps", "loop"] | None
    # The virtual GPU's estimates of the largest that cuDNN would have asked for.
    cudnn_workspace_bytes: int
    rnn_reserve_bytes: int
    step_calls: StepCallNotes | None


class Notes:
    def __init__(self) -> None:
        rank = os.environ.get("RANK", "")
        self.rank = int(rank) if rank.isdecimal() else None
        self.step_count = 0
        self.steps: deque[StepInterval] = deque(maxlen=KEPT_STEPS)
        # The turns of a loop without gradients that has run since the last of the steps, such as an evaluation.
        self.later_steps: deque[StepInterval] = deque(maxlen=KEPT_STEPS)
        self.modules: list[str] = []
        self.keepers: list[KeeperNotes] = []
        # Whether the program has run only on fake tensors, which take no memory.
        self.is_fake = False
        self.labels: deque[RoleLabel] = deque(maxlen=KEPT_LABELS)
        self.windows: list[WindowNotes] = []
        self.devices: dict[str, DeviceNotes] = {}
        # The message for each warning code.
        self.warnings: dict[str, str] = {}
        self.has_ended = False
        self.dry_run: DryRunNotes | None = None
        self.marks = deque[tuple[int, str]]() if marks.current is None else marks.current.listed
        self.region_began_ns: int | None = None

    def add_step(self, step: StepInterval) -> None:
        self.step_count += 1
        self.steps.append(step)

    def write(self, path: Path) -> None:
        """Replaces the file at once, so that the command never reads half of it."""
        draft = path.with_suffix(".draft")
        # The JSON encoder is written in C and lets no other thread run, so it sees each list whole.
        draft.write_text(json.dumps(vars(self), default=list), encoding="utf-8")
        draft.replace(path)
