"""What a process knows beside the frameworks' own files. `core/src/capture/notes.rs` reads it.

Times are nanoseconds of Unix time.
"""

import json
import os
from collections import deque
from pathlib import Path
from typing import Literal, TypedDict

Role = Literal["parameters", "gradients", "optimizer-state"]
KEPT_STEPS = 10_000
KEPT_LABELS = 1_000


class Label(TypedDict):
    """The blocks that held these addresses at that time have this role."""

    time_ns: int
    device: str
    role: Role
    addresses: list[int]


class OlderBlock(TypedDict):
    address: int
    bytes: int
    freed_ns: int | None


class Window(TypedDict):
    """One run of a profiler, whose files are in the folder of this name."""

    folder: str
    has_stacks: bool
    was_asked_for: bool
    steps: list[tuple[int, int]]
    labels: list[Label]
    # From then on, the profile shows only the hook at work.
    closed_ns: int | None
    # What the CPU held when it opened, if that is known.
    older_blocks: list[OlderBlock] | None


class Device(TypedDict):
    total_bytes: int
    outside_bytes: int


class Notes:
    def __init__(self) -> None:
        rank = os.environ.get("RANK", "")
        self.rank = int(rank) if rank.isdecimal() else None
        self.steps: deque[tuple[int, int]] = deque(maxlen=KEPT_STEPS)
        self.labels: deque[Label] = deque(maxlen=KEPT_LABELS)
        self.windows: list[Window] = []
        self.devices: dict[str, Device] = {}
        self.warnings: dict[str, str] = {}
        self.has_ended = False

    def write(self, path: Path) -> None:
        draft = path.with_suffix(".draft")
        # The encoder in C lets no other thread run, so it sees each list whole.
        draft.write_text(json.dumps(vars(self), default=list), encoding="ascii")
        draft.replace(path)
