"""The history of PyTorch's own CUDA allocator."""

import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .session import Session

EVENTS = int(os.environ["HIGHWATER_RECORD_EVENTS"])


def start(torch: Any, session: Session, on_failure: Callable[[], None]) -> None:
    def dump(path: Path) -> None:
        with path.open("wb") as file:
            pickle.dump(torch._C._cuda_memorySnapshot(None), file)

    def on_own_history() -> None:
        session.warn("own-history", "The program sets the memory history itself, so the recording has what that kept.")

    # PyTorch logs a free twice. C++ frames would take seconds to name, at each save.
    torch.cuda.memory._record_memory_history(stacks="python", context="alloc", max_entries=EVENTS * 3 // 2)
    torch._C._cuda_attach_out_of_memory_observer(lambda *_: on_failure())
    session.dump_history = dump
    session.watch_calls(torch._C, "_cuda_record_memory_history", before=on_own_history)
