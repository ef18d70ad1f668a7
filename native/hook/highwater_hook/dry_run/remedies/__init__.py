"""Makes the changes that `highwater plan` asks for to the running program, and tells the plan about that program.

Wherever it can, a remedy runs the very lines that the plan prints, so that the two cannot differ.
"""

import functools
import importlib
import os
from types import ModuleType

from ...imports import when_imported

# `native/src/plan/trial.rs` sets these.
CHANGES_VARIABLE = "HIGHWATER_PLAN_CHANGES"
FACTS_VARIABLE = "HIGHWATER_PLAN_FACTS"

# For each library's module, the module of this package and the function in it that adapt it.
ADAPTERS = {
    "transformers.modeling_utils": ("bf16_weights", "watch_loading"),
    "transformers.training_args": ("with_trainer", "watch_arguments"),
    "transformers.trainer": ("with_trainer", "watch_trainer"),
    "accelerate.accelerator": ("shard", "watch_accelerate"),
    "lightning.pytorch.trainer.trainer": ("with_lightning", "watch_trainer"),
    "pytorch_lightning.trainer.trainer": ("with_lightning", "watch_trainer"),
}


def is_planning() -> bool:
    return FACTS_VARIABLE in os.environ


def watch_libraries() -> None:
    """This runs before PyTorch is imported, so the adapters are imported only when their libraries are."""
    if is_planning():
        for library_name, (module_name, function_name) in ADAPTERS.items():
            when_imported(library_name, functools.partial(adapt, module_name, function_name))


def adapt(module_name: str, function_name: str, library: ModuleType) -> None:
    getattr(importlib.import_module(f".{module_name}", __name__), function_name)(library)
