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


def tolerate_unpaired_ranges() -> None:
    """This cannot wait for the profiler's start, because a `with` statement looks up `__exit__` when it begins."""
    range_class = torch._C._profiler._RecordFunctionFast
    # PyTorch has imported the class in many places, so it is changed in place. Being native, it refuses `setattr`.
    [methods] = gc.get_referents(vars(range_class))
    for name in ("__enter__", "__exit__"):
        methods[name] = tolerating_unpaired(methods[name])
    mark_modified = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyType_Modified", PYTHON_LIBRARY))
    mark_modified(range_class)
