"""Where a tensor program's memory and time went, and what would make it fit.

    recording = highwater.open("snapshot.pickle")
    print(recording.peak_bytes)

Each answer is what the `highwater` command of the same name prints with `--json`.
"""

from . import _core, _magic
from ._answers import dry_run, plan, predict
from ._errors import HighwaterError
from ._magic import load_ipython_extension as load_ipython_extension
from ._recording import Recording
from ._recording import open as open
from ._region import mark, record

__version__: str = _core.VERSION
# `open` is left out, so that `from highwater import *` does not hide the built-in function.
__all__ = ["HighwaterError", "Recording", "dry_run", "mark", "plan", "predict", "record"]

_magic.register_if_in_ipython()
