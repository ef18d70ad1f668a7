"""Python runs this at start-up, since `highwater record` puts its folder first on the path."""

import importlib
import os
import sys


def _start() -> None:
    try:
        import highwater_hook

        highwater_hook.start()
    except Exception as error:  # noqa: BLE001 - The program must run all the same.
        sys.stderr.write(f"highwater: this Python cannot be recorded: {error!r}\n")


def _chain() -> None:
    """Runs the sitecustomize that this one hides, if there is one."""
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


_start()
_chain()
