"""What the hook has changed in the program. A region takes all of it back when it ends."""

import contextlib
import os
from collections.abc import Callable


class Changes:
    def __init__(self) -> None:
        self.undoings = contextlib.ExitStack()

    def on_undo(self, action: Callable[[], object]) -> None:
        self.undoings.callback(action)

    def undo(self) -> None:
        """The latest change goes first, and one that fails does not stop the others."""
        self.undoings.close()

    def replace(self, owner: object, name: str, replacement: object) -> None:
        """Sets an attribute that a module or a class already has."""
        original = vars(owner).get(name, getattr(owner, name))

        def restore() -> None:
            # If the program has replaced it in turn, its replacement stays.
            if vars(owner).get(name) is replacement:
                setattr(owner, name, original)

        setattr(owner, name, replacement)
        self.on_undo(restore)

    def set_default_variable(self, name: str, value: str) -> None:
        def remove() -> None:
            if os.environ.get(name) == value:
                del os.environ[name]

        if name not in os.environ:
            os.environ[name] = value
            self.on_undo(remove)
