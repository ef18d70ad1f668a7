"""The options of `highwater record`, which `native/src/record/hook.rs` passes on in the environment.

A region has no command, and takes the defaults here. It may have only one step, so it skips none.
"""

import os

# How many steps pass before the profiler starts.
SKIPPED_STEPS = int(os.environ.get("HIGHWATER_RECORD_SKIP", "0"))
# How many steps a window of the profiler covers.
WINDOW_STEPS = int(os.environ.get("HIGHWATER_RECORD_STEPS", "3"))
# How long a window lasts in a program that has no such steps.
WINDOW_SECONDS = float(os.environ.get("HIGHWATER_RECORD_SECONDS", "5"))
# A window that waits for steps, or that new work keeps open, ends after this long.
LONGEST_WINDOW_SECONDS = 12 * WINDOW_SECONDS
# About how many of a device's latest allocations and frees to keep.
HISTORY_EVENTS = int(os.environ.get("HIGHWATER_RECORD_EVENTS", "200000"))
# Whether no profiler may be started.
IS_MEMORY_ONLY = bool(os.environ.get("HIGHWATER_RECORD_MEMORY_ONLY"))
# Whether PyTorch's Execution Trace is recorded too.
WANTS_DATAFLOW = bool(os.environ.get("HIGHWATER_RECORD_DATAFLOW"))
