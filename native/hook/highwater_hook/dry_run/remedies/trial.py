"""What a plan has asked of this run, and what has come of it so far."""

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any, Literal

from . import CHANGES_VARIABLE
from .lines import Lines
from .survey import Survey

# The names of the changes, as in `core/src/plan/change.rs`.
CHECKPOINT = "checkpoint"
AUTOCAST = "autocast"
BF16_WEIGHTS = "bf16-weights"
FUSED_OPTIMIZER = "fused-optimizer"
NO_FOREACH = "no-foreach"
FUSED_ATTENTION = "fused-attention"
SHARD = "shard"
EIGHT_BIT_OPTIMIZER = "eight-bit-optimizer"
CHUNKED_LOSS = "chunked-loss"
# The command makes these changes itself.
COMMAND_CHANGES = ("allocator", "value")

Dialect = Literal["plain", "trainer", "lightning"]


class Obstacle(Exception):
    """Its text says in a sentence why a change cannot be made."""


class Trial:
    def __init__(self, changes: list[dict[str, Any]]) -> None:
        self.changes = {change["name"]: change for change in changes if change["name"] not in COMMAND_CHANGES}
        self.made: set[str] = set()
        self.failures: dict[str, str] = {}
        self.lines = Lines()
        self.survey = Survey()
        self.dialect: Dialect = "plain"
        # Whether Transformers' Trainer creates the optimizer, as opposed to the program.
        self.is_optimizer_from_trainer = False
        self.autocasts_loss = False
        # Whether a checkpointed block has weights to train, so that the backward pass must run it again.
        self.expects_recomputation = False

    def wants(self, name: str) -> bool:
        """Whether this change was asked for and is still to be made."""
        return name in self.changes and name not in self.made and name not in self.failures

    def choose_dialect(self, dialect: Dialect) -> bool:
        """Says whether it is the program's dialect now. It is too late once the model has been changed in another."""
        if self.dialect == "plain" and not (self.made and self.survey.has_model()):
            self.dialect = dialect
        return self.dialect == dialect

    @contextlib.contextmanager
    def making(self, name: str) -> Iterator[None]:
        """Notes whether a change was made. The program goes on either way."""
        try:
            yield
        except Obstacle as obstacle:
            self.failures[name] = str(obstacle)
        except Exception as error:  # noqa: BLE001
            reason = str(error).strip().partition("\n")[0].rstrip(".")
            self.failures[name] = f"The change failed with {type(error).__name__}: {reason}."
        else:
            self.made.add(name)


TRIAL = Trial(json.loads(os.environ.get(CHANGES_VARIABLE) or "[]"))
