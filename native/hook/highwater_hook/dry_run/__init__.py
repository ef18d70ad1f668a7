"""Makes a PyTorch program run on the virtual GPU as it would on a real one, and keeps its fake results from doing harm."""

import importlib
from types import ModuleType

from ..imports import when_imported
from . import libraries, remedies


def start() -> None:
    # A library may itself be what first imports PyTorch, so the libraries are watched from the very start.
    libraries.install()
    remedies.watch_libraries()
    when_imported("torch", set_up_pytorch)


def set_up_pytorch(_torch: ModuleType) -> None:
    # Errors are not caught here: without its safeguards, a dry run must not go on.
    importlib.import_module(".requirements", __name__).exit_unless_pytorch_suits()
    importlib.import_module(".setup", __name__).set_up()
