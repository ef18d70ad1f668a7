"""Writes what the plan needs to know about this run. `core/src/plan/measurement.rs` reads it."""

import json
import os
import sys
from pathlib import Path

import torch

from . import FACTS_VARIABLE, estimates, obstacles
from .trial import TRIAL

# The program may change its folder or its environment.
PATH = Path(os.environ[FACTS_VARIABLE]).absolute()


def write() -> None:
    survey = TRIAL.survey
    # A launcher ends after the process that did the work, and may have touched the GPU too.
    has_worked = survey.has_run_layers or survey.trains
    if not torch.cuda.is_initialized() or (PATH.exists() and not has_worked):
        return
    survey.look_at_model()
    TRIAL.lines.import_torch_if_missing()
    facts = {
        "blocks": survey.block_count,
        "obstacles": find_obstacles(),
        "lines": TRIAL.lines.text(),
        "lines_for_estimates": estimates.lines(),
        "loss_classes": survey.loss_classes,
    }
    PATH.write_text(json.dumps(facts))


def find_obstacles() -> dict[str, str]:
    # A program that an exception ended shows nothing by what it left undone, and the plan reports the exception.
    if hasattr(sys, "last_value"):
        return TRIAL.failures
    return obstacles.of_changes(TRIAL.survey) if TRIAL.changes else obstacles.of_program(TRIAL.survey)
