"""Keeps the Python calls of `torch.compile` out of a window. Those of one compilation could fill it."""

import sys
from typing import Any, cast

from ..interpreter import run_untraced
from .compiler import HOOK_PACKAGE


class UntracedCompiler:
    """Lasts from its creation until `end`. The profiler still has the compiler's ranges, and so its time."""

    def __init__(self, python_tracer: object) -> None:
        self.python_tracer = python_tracer
        self.module = cast(Any, sys.modules.get("torch._dynamo.convert_frame"))
        self.compile_frame: Any = getattr(self.module, "_compile", None)
        if self.compile_frame is not None:
            self.module._compile = self.compile_untraced

    def compile_untraced(self, /, *arguments: Any, **keywords: Any) -> Any:
        results = []
        try:
            # The program's own profiler or debugger must see everything.
            if sys.getprofile() is not self.python_tracer or sys.gettrace() is not None:
                return self.compile_frame(*arguments, **keywords)
            run_untraced(lambda: results.append(self.compile_frame(*arguments, **keywords)))
        except BaseException as error:
            hide_hook_frames(error)
            raise
        return results[0]

    def end(self) -> None:
        if getattr(self.module, "_compile", None) == self.compile_untraced:
            self.module._compile = self.compile_frame


def hide_hook_frames(error: BaseException) -> None:
    """Unlike its namesake in `stand_ins`, this also takes off the frames of the hook's subpackages."""
    entry = error.__traceback__
    while entry is not None and str(entry.tb_frame.f_globals.get("__name__")).startswith(HOOK_PACKAGE):
        entry = entry.tb_next
    error.__traceback__ = entry
