"""Runs a function once the program has imported a module."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

ModuleCallback = Callable[[ModuleType], None]


class ImportWatcher:
    """An import finder that finds nothing of its own. It calls back when a module's import has finished."""

    def __init__(self) -> None:
        self.callbacks: dict[str, list[ModuleCallback]] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.callbacks:
            return None
        spec = self.ask_other_finders(name, path, target)
        if spec is None or spec.loader is None:
            return spec
        exec_module = spec.loader.exec_module

        def exec_module_and_call_back(module: ModuleType) -> None:
            exec_module(module)
            for callback in self.callbacks.pop(module.__name__, []):
                callback(module)

        spec.loader.exec_module = exec_module_and_call_back  # type: ignore[method-assign]
        return spec

    def ask_other_finders(self, name: str, path: Sequence[str] | None, target: ModuleType | None) -> ModuleSpec | None:
        other_finders = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        for finder in other_finders:
            spec = finder.find_spec(name, path, target)
            if spec is not None:
                return spec
        return None


WATCHER = ImportWatcher()


def is_watching() -> bool:
    return WATCHER in sys.meta_path


def stop_watching() -> None:
    WATCHER.callbacks.clear()
    if is_watching():
        sys.meta_path.remove(WATCHER)


def when_imported(name: str, callback: ModuleCallback) -> None:
    """Calls back at once if the module has been imported already."""
    # A program puts None there to keep a module from being imported.
    if sys.modules.get(name) is not None:
        callback(sys.modules[name])
        return
    WATCHER.callbacks.setdefault(name, []).append(callback)
    if not is_watching():
        sys.meta_path.insert(0, WATCHER)
