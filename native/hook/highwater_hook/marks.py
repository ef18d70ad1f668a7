"""The calls of `highwater.mark`. They may come before any framework is imported, so this module needs no session."""

import sys
import time
from collections import deque
from collections.abc import Callable

# Only the latest marks are kept, so that the notes of a long run do not grow without end.
KEPT_MARKS = 10_000


class Marks:
    def __init__(self) -> None:
        # Each is a Unix time in nanoseconds, and the name of the phase that began then.
        self.listed: deque[tuple[int, str]] = deque(maxlen=KEPT_MARKS)
        # These are called with the name just before a phase begins.
        self.listeners: list[Callable[[str], None]] = []

    def add(self, name: str) -> None:
        # `torch.compile` cannot trace a clock, and the compiled code would not call this again.
        is_compiling = getattr(sys.modules.get("torch.compiler"), "is_compiling", None)
        if is_compiling is not None and is_compiling():
            return
        for listener in self.listeners:
            listener(name)
        self.listed.append((time.time_ns(), name))


# It is None unless a recording is on. `highwater.mark` looks for it under this name, in the hook of any release.
current: Marks | None = None
