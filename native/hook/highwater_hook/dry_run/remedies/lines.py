"""The lines that a user pastes, by the place in the program where they go."""

import enum
import sys
import textwrap
from typing import Any

import torch


class Place(enum.Enum):
    """The places are in the order in which they are printed. Each value is the comment above the lines."""

    IMPORTS = "With the imports:"
    LOADING = "In the call of from_pretrained or from_config, in place of any other dtype:"
    MODEL = "Once the model is built, and before it is moved to the GPU, wrapped or given to an optimizer:"
    CONFIGURE_MODEL = "As a method of the LightningModule:"
    OWN_CONFIGURE_MODEL = "At the end of the LightningModule's configure_model:"
    OPTIMIZER = "In the optimizer's arguments:"
    ACCELERATE = "Leave the model out of accelerator.prepare(...), and put this before that call:"
    TRAINING_ARGUMENTS = "In TrainingArguments(...):"
    TRAINER = "In Trainer(...):"
    FORWARD = "Around the forward pass and the loss, but not the backward pass:"
    LAUNCH = "To start the program:"


class Lines:
    def __init__(self) -> None:
        self.by_place: dict[Place, list[str]] = {place: [] for place in Place}

    def add(self, place: Place, text: str) -> None:
        if text not in self.by_place[place]:
            self.by_place[place].append(text)

    def remove(self, place: Place, text: str) -> None:
        if text in self.by_place[place]:
            self.by_place[place].remove(text)

    def add_arguments(self, place: Place, arguments: dict[str, Any]) -> None:
        for name, value in arguments.items():
            self.add(place, f"{name}={literal(value)},")

    def run(self, source: str, variables: dict[str, Any]) -> None:
        """Runs statements as the program would, with the imports that have been added."""
        source = "\n".join([*self.by_place[Place.IMPORTS], source])
        exec(compile(source, "<highwater plan>", "exec"), {"torch": torch, **variables})  # noqa: S102

    def import_torch_if_missing(self) -> None:
        """A script that leaves the training to a library may never name PyTorch."""
        if "torch." in self.text() and "torch" not in vars(sys.modules["__main__"]):
            self.add(Place.IMPORTS, "import torch")

    def text(self) -> str:
        sections = []
        for place, texts in self.by_place.items():
            if not texts:
                continue
            body = "\n".join(texts)
            if place is Place.CONFIGURE_MODEL:
                body = "def configure_model(self):\n" + indented(body)
            sections.append(f"# {place.value}\n{body}")
        return "\n\n".join(sections)


def indented(source: str) -> str:
    return textwrap.indent(source, "    ")


def literal(value: Any) -> str:
    """It has double quotes, like the other lines. No value here has a quote in it."""
    return repr(value).replace("'", '"')
