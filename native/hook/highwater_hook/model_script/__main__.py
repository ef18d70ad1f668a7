"""Reads the arguments, and imports the libraries once they are known to be there."""

import argparse
import gc
import importlib
import importlib.util
import os
import sys

from ..disk import PARTS_FOLDER
from .refusal import Refusal, summary_of

# `dry_run/requirements.py` writes the same file, but cannot be imported where PyTorch is missing.
REFUSAL_FILE = PARTS_FOLDER / "refusal"
EXIT_BAD_INPUT = 2

# The modules that each way of running takes. The classes of Transformers are imported only when they are asked for.
INFERENCE_MODULES = ("torch", "transformers", "transformers.modeling_utils")
TRAINING_MODULES = (*INFERENCE_MODULES, "accelerate", "transformers.trainer")
MODULES = {"none": INFERENCE_MODULES, "full": TRAINING_MODULES, "lora": (*TRAINING_MODULES, "peft")}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--train", choices=MODULES, required=True)
    parser.add_argument("--batch", type=int, required=True, help="the number of sequences on each card")
    parser.add_argument("--seq", type=int, required=True, help="the number of tokens in each")
    parser.add_argument("model", help="a config.json, its folder, or a name on the Hub")
    return parser.parse_args()


def require_libraries(modules: tuple[str, ...]) -> None:
    missing = [name for name in modules if "." not in name and importlib.util.find_spec(name) is None]
    if missing:
        raise Refusal(
            f"--model needs libraries that {sys.executable} lacks. Install them with "
            f"`pip install {' '.join(missing)}`, or choose another Python with --python"
        )


def import_libraries(modules: tuple[str, ...]) -> None:
    # Imports make about a million objects that last. Frozen, they cost neither the collector nor the hook a search.
    gc.disable()
    for name in modules:
        try:
            importlib.import_module(name)
        except Exception as error:
            # Libraries of mismatched versions fail in many ways.
            raise Refusal(f"{sys.executable} cannot import {name}: {summary_of(error)}") from error
    gc.freeze()
    gc.enable()


def run(arguments: argparse.Namespace) -> None:
    # `python -m` looks in the current folder first, where a model's own code could stand in for a library.
    if sys.path[0] == os.getcwd():
        del sys.path[0]
    # The dry run's work on the CPU is many small ops, and further threads would only spin between them.
    os.environ["OMP_NUM_THREADS"] = "1"
    require_libraries(MODULES[arguments.train])
    import_libraries(MODULES[arguments.train])

    from . import configs, inference, models, training

    config = configs.load_config(arguments.model)
    kind = models.kind_of(config)
    model = models.build_model(config, kind)
    models.require_positions(model, arguments.seq)
    if arguments.train == "none":
        inference.infer(model, kind, arguments.batch, arguments.seq)
        return
    if arguments.train == "lora":
        model = training.add_adapters(model, kind)
    training.fine_tune(model, arguments.batch, arguments.seq)


def main() -> None:
    try:
        run(parse_arguments())
    except Refusal as refusal:
        REFUSAL_FILE.write_text(str(refusal), encoding="utf-8")
        os._exit(EXIT_BAD_INPUT)


if __name__ == "__main__":
    main()
