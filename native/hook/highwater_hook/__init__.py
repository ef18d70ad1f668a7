"""Turns on a framework's own recorders when the program imports that framework. Until then the hook does nothing."""

import functools
import importlib
import os
import sys
from types import ModuleType

from . import imports, marks

# For each framework's package, the module of the hook that records it.
RECORDER_MODULES = {"torch": ".pytorch", "tensorflow": ".tensorflow", "jax": ".jax"}


def attach(recorder_module: str, framework: ModuleType) -> None:
    # The rest of the hook is imported late, so that a Python without a framework does not pay for it.
    try:
        from .program_errors import is_from_signal_handler
    except ImportError:
        # The command deletes the hook's own files when the disk is nearly full, and when it ends.
        return
    try:
        from .session import Session

        session = Session.of_process()
        recorder = importlib.import_module(recorder_module, __name__)
        session.guarded(recorder.attach)(framework, session)
    except Exception as error:
        if is_from_signal_handler(error):
            raise
        sys.stderr.write(f"highwater: {framework.__name__} cannot be recorded: {error!r}\n")


def start() -> None:
    parts_folder = os.environ["HIGHWATER_RECORD_PARTS"]
    # The folder is gone if this process has outlived the command that started it.
    if not os.path.isdir(parts_folder) or imports.is_watching():
        return
    # This empty file tells the command that the hook has run.
    with open(os.path.join(parts_folder, "started"), "wb"):
        pass
    marks.current = marks.Marks()
    if "HIGHWATER_DRY_RUN_STEPS" in os.environ:
        importlib.import_module(".dry_run", __name__).start()
        return
    for framework, recorder_module in RECORDER_MODULES.items():
        imports.when_imported(framework, functools.partial(attach, recorder_module))
