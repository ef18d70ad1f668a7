"""Lets the hook's profiler start and stop inside a `_RecordFunctionFast`, the range that compiled code uses.

Such a range does nothing unless a profiler runs. PyTorch raises an error if it ends under a profiler without having
begun under one, or if it begins again after its end was missed. Neither error leaves anything half done.
"""

import ctypes
import functools
import gc
from collections.abc import Callable
from typing import Any

import torch

from ..changes import Changes
from ..interpreter import PYTHON_LIBRARY

# Both of PyTorch's messages have these words.
UNPAIRED_RANGE = "record_function_fast context but"


def tolerating_unpaired(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def tolerant(*arguments: Any) -> Any:
        try:
            return method(*arguments)
        except RuntimeError as error:
            if UNPAIRED_RANGE not in str(error):
                raise
            return None

    return tolerant


def tolerate_unpaired_ranges(changes: Changes) -> None:
    """This cannot wait for the profiler's start, because a `with` statement looks up `__exit__` when it begins."""
    range_class = torch._C._profiler._RecordFunctionFast
    originals = {name: vars(range_class)[name] for name in ("__enter__", "__exit__")}
    set_methods(range_class, {name: tolerating_unpaired(method) for name, method in originals.items()})
    changes.on_undo(lambda: set_methods(range_class, originals))


def set_methods(native_class: type, methods: dict[str, Any]) -> None:
    # PyTorch has imported the class in many places, so it is changed in place. Being native, it refuses `setattr`.
    [attributes] = gc.get_referents(vars(native_class))
    attributes.update(methods)
    mark_modified = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyType_Modified", PYTHON_LIBRARY))
    mark_modified(native_class)
