"""Open recordings, and the questions about one."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping

from . import _core
from ._values import Answer, Size, StrPath, as_text, parse_answer


class Recording:
    """A recording in memory, or the ranks of a job. `highwater.open` and `highwater.record` make one."""

    def __init__(self, opened: _core.Recordings) -> None:
        self._opened = opened

    def _native(self) -> _core.Recordings:
        """Every question goes through this method, so that a subclass can get its contents later."""
        return self._opened

    def __repr__(self) -> str:
        return f"<highwater.Recording: {self._native().describe()}>"

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        from . import _notebook

        return _notebook.mime_bundle(self)

    @property
    def peak_bytes(self) -> int | None:
        """The figure that `report --max-peak` tests, of the highest device and rank. It is None without allocations."""
        return self._native().peak_bytes()

    def report(
        self,
        *,
        at: int | str | None = None,
        max_peak: Size | None = None,
        rows: int | None = None,
        device_size: Size | None = None,
        gpu: str | None = None,
    ) -> Answer:
        """The peak, what holds it, where time goes and what is wrong, as `highwater report --json` prints them.

        A broken `max_peak` raises nothing: the verdict is under the key "gate".
        """
        native = self._native()
        return parse_answer(native.report(as_text(at), as_text(max_peak), as_text(rows), as_text(device_size), gpu))

    def fit(self, capacity: Size | None = None, *, device: str | None = None) -> Answer:
        """What would make the run fit, as `highwater fit --json` prints it.

        Without a capacity, it takes the room that the allocator had when it ran out of memory.
        """
        return parse_answer(self._native().fit(as_text(capacity), device))

    def diff(self, new: Recording | StrPath, *, max_growth: str | None = None, device: str | None = None) -> Answer:
        """What changed from this recording to `new`, as `highwater diff --json` prints it.

        `max_growth` is a percentage such as "5%", or a size such as "200MiB". Its verdict is under the key "gate".
        """
        return parse_answer(self._native().diff(as_recording(new)._native(), as_text(max_growth), device))

    def table(self, name: str) -> _core.Table:
        """The table "recordings", "levels", "allocations", "ooms", "steps" or "spans", for any library that reads Arrow.

        It has the columns of `highwater export --to parquet`, and the rank.
        """
        return self._native().table(name)

    def save(self, path: StrPath) -> None:
        """Writes the recording in Highwater's own format. It never replaces a file that it was read from."""
        self._native().save(os.fsdecode(path))


def open(path: StrPath | Iterable[StrPath], *, dims: Mapping[str, int] | None = None) -> Recording:
    """Reads a file, a folder, or several of them. Files of one run are joined, and a job's ranks are kept together.

    `dims` sets the sizes of an ONNX model's named input dimensions. A damaged file in a folder is passed over with a
    warning.
    """
    paths = [path] if isinstance(path, str | bytes | os.PathLike) else path
    sizes = [(name, str(size)) for name, size in (dims or {}).items()]
    passed_over: list[str] = []
    try:
        return Recording(_core.open([os.fsdecode(each) for each in paths], sizes, passed_over.append))
    finally:
        for message in passed_over:
            warnings.warn(message, stacklevel=2)


def as_recording(source: Recording | StrPath) -> Recording:
    return source if isinstance(source, Recording) else open(source)
