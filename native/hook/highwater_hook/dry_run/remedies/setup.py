"""Puts the parts of a plan's trial into PyTorch."""

from typing import Any

from ..calls import Call
from ..mode import DryRunMode
from ..recorder import DryRunRecorder
from . import autocast, facts, optimizers
from .plain import PlainProgram
from .trial import TRIAL


def set_up(recorder: DryRunRecorder, mode: DryRunMode) -> None:
    def run_call(call: Call) -> Any:
        TRIAL.survey.on_call(call)
        if TRIAL.autocasts_loss and autocast.is_part_of_loss(call):
            return autocast.run(call)
        return call.run()

    mode.run_call = run_call
    TRIAL.survey.watch(recorder.session)
    optimizers.install()
    PlainProgram(recorder.session).install()
    recorder.stop_callbacks.append(facts.write)
