"""The model that is being changed, and where the lines that change it go."""

from dataclasses import dataclass
from typing import Any

from . import blocks
from .lines import Place
from .models import Part, transformers_in
from .trial import TRIAL


@dataclass
class Target:
    model: Any
    # What the lines call the model.
    variable: str
    place: Place = Place.MODEL

    def run(self, source: str) -> None:
        TRIAL.lines.run(source, {self.variable: self.model})
        TRIAL.lines.add(self.place, source)

    def blocks_expression(self) -> str | None:
        found = blocks.find_blocks(self.model)
        return blocks.expression(found, self.variable) if found else None

    def transformers(self) -> list[Part]:
        """Its models of the Transformers library, with paths that begin with the variable."""
        return list(transformers_in(Part(self.model, self.variable)))
