"""Turns on a framework's own recorders when the program imports it. Until then it does nothing."""

import importlib
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType


class ImportWatcher:
    """Finds nothing of its own, and attaches a recorder once a framework's import has finished."""

    def __init__(self) -> None:
        self.recorders = {"torch": ".pytorch", "tensorflow": ".tensorflow", "jax": ".jax"}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.recorders:
            return None
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            if recorder := self.recorders.pop(module.__name__, None):
                attach(recorder, module)

        spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def attach(recorder: str, framework: ModuleType) -> None:
    try:
        session = importlib.import_module(".session", __name__).Session.of_process()
        session.guarded(importlib.import_module(recorder, __name__).attach)(framework, session)
    except Exception as error:  # noqa: BLE001 - The program must run all the same.
        sys.stderr.write(f"highwater: {framework.__name__} cannot be recorded: {error!r}\n")


def start() -> None:
    parts = os.environ["HIGHWATER_RECORD_PARTS"]
    # A process may outlive the command that started it.
    if os.path.isdir(parts) and not any(isinstance(finder, ImportWatcher) for finder in sys.meta_path):
        with open(os.path.join(parts, "started"), "wb"):
            sys.meta_path.insert(0, ImportWatcher())
