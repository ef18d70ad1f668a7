"""Keeps `torch.compile` away from the hook. It would compile any function that starts inside a compiled one."""

import contextlib
import functools
from collections.abc import Iterator
from types import CodeType, FunctionType

import torch

from ..instances import find_instances

HOOK_PACKAGE = __name__.partition(".")[0]


@contextlib.contextmanager
def compiler_off() -> Iterator[None]:
    """This covers PyTorch's own functions too, when the hook calls them."""
    set_eval_frame = torch._C._dynamo.eval_frame.set_eval_frame
    compiler = set_eval_frame(None)
    try:
        yield
    finally:
        set_eval_frame(compiler)


@functools.cache
def never_compile_hook() -> None:
    """A signal's handler or a weak reference's callback can start anywhere, before it can reach `compiler_off`. With
    `fullgraph=True`, the attempt to compile it would raise an error in the program."""
    for function in find_instances(FunctionType):
        if str(function.__globals__.get("__name__")).startswith(HOOK_PACKAGE):
            never_compile(function.__code__)


def never_compile(code: CodeType) -> None:
    """This includes the functions that the code defines, and where PyTorch can do that, the ones that it calls."""
    frames = torch._C._dynamo.eval_frame
    # Older versions of PyTorch have only `skip_code`.
    if hasattr(frames, "set_code_exec_strategy"):
        actions = frames._FrameAction
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(actions.SKIP, actions.SKIP))
    else:
        frames.skip_code(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            never_compile(constant)
