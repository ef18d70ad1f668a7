"""The questions that need several recordings, or a program to run."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Literal

from . import _core
from ._recording import Recording, as_recording
from ._values import Answer, Size, StrPath, as_text, parse_answer


def predict(
    samples: Mapping[int, Recording | StrPath],
    *,
    batch: int | None = None,
    capacity: Size | None = None,
    device: str | None = None,
) -> Answer:
    """The peak at `batch`, or the largest batch that fits in `capacity`, as `highwater predict --json` prints it.

    `samples` maps two or three batch sizes to the recordings that were made with them.
    """
    opened = [(str(size), as_recording(sample)._native()) for size, sample in samples.items()]
    return parse_answer(_core.predict(opened, as_text(batch), as_text(capacity), device))


def dry_run(
    command: Sequence[StrPath],
    *,
    gpu: str,
    gpus: int | None = None,
    capacity: Size | None = None,
    steps: int | Literal["all"] | None = None,
    output: StrPath | None = None,
) -> Answer:
    """Runs a CUDA PyTorch program on a virtual card, and returns what `highwater dry-run --json` prints.

    A program that does not fit raises nothing. The recording is kept only if `output` names a file for it.
    """
    # The modules that only a subprocess needs are imported late, to keep `import highwater` fast.
    import tempfile

    with tempfile.TemporaryDirectory(prefix="highwater-") as folder:
        if output is None:
            output = os.path.join(folder, "dry-run.highwater")
        return _ask("dry-run", command, gpu=gpu, gpus=gpus, capacity=capacity, steps=steps, output=output)


def plan(
    command: Sequence[StrPath] = (),
    *,
    gpu: str,
    gpus: int | None = None,
    capacity: Size | None = None,
    steps: int | Literal["all"] | None = None,
    batch: int | None = None,
    vary: str | None = None,
    jobs: int | None = None,
    output: StrPath | None = None,
    model: StrPath | None = None,
    train: Literal["full", "lora", "none"] | None = None,
    seq: int | None = None,
    python: StrPath | None = None,
) -> Answer:
    """Tries remedies in dry runs of a command or of a Transformers model, as `highwater plan --json` does.

    "{batch}" in the command is searched over. A model is run by this Python, unless `python` names another.
    """
    if model is not None and python is None:
        python = sys.executable
    card = {"gpu": gpu, "gpus": gpus, "capacity": capacity, "steps": steps}
    search = {"batch": batch, "vary": vary, "jobs": jobs, "output": output}
    return _ask("plan", command, **card, **search, model=model, train=train, seq=seq, python=python)


def _ask(subcommand: str, program: Sequence[StrPath], **flags: int | StrPath | None) -> Answer:
    from . import _command

    if isinstance(program, str):
        raise TypeError('give the command as a list of words, such as ["python", "train.py"]')
    arguments = [subcommand, "--json"]
    for name, value in flags.items():
        if value is not None:
            arguments.append(f"--{name}={os.fsdecode(value) if isinstance(value, os.PathLike) else value}")
    return parse_answer(_command.run([*arguments, "--", *map(os.fsdecode, program)]))
