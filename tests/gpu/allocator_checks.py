"""PyTorch and CuPy on Highwater's allocator."""

import math
import statistics
from functools import partial

from machine import Check, Skipped, assert_equal, memory_of, python, require
from turns import STEPS_IN_A_TURN, take_turns

PLUG_IN = ("--allocator", "highwater")
# Without deterministic algorithms, two runs of one program differ by about a tenth of this.
LOSS_TOLERANCE = 0.01


def assert_close_losses(got, wanted):
    for got_loss, wanted_loss in zip(got, wanted, strict=True):
        assert math.isclose(got_loss, wanted_loss, rel_tol=LOSS_TOLERANCE), f"The losses are {got}, and not {wanted}."


def training(program, packages, here):
    require(*packages)
    default = here.alone(program)
    ours = here.record(program, "ours", *PLUG_IN)
    memory = memory_of(here.report("ours"))
    blocks = memory["live_at_peak"]["largest"]
    here.figures = {"default": default["peak"], "highwater": ours["peak"], "largest_block": blocks[0]}

    assert_equal(memory["peak"], ours["peak"], "The recorded peaks")
    if here.is_real and ours["is_deterministic"]:
        assert_equal(ours["losses"], default["losses"], "The losses")
    elif here.is_real:
        assert_close_losses(ours["losses"], default["losses"])
    assert all(block["site"] for block in blocks), f"Some blocks have no source line: {blocks}"


def compiled_training(here):
    training(python("train.py", "tiny-gpt", "--compile", "reduce-overhead"), [], here)


def graph_trees(here):
    default = here.alone(python("graph_trees.py"))
    here.figures = here.record(python("graph_trees.py"), "ours", *PLUG_IN)
    here.report("ours")
    assert here.figures["restores"] == default["restores"] > 0
    if here.is_real:
        assert_equal(here.figures["results"], default["results"], "The results")


def speed(here):
    for model in ["small-gpt", "gpt", "convnet"]:
        program = python("train.py", model, "--take-turns", "--varying")
        # All three are recorded, since that is how the allocator is put under PyTorch.
        commands = {
            "default": (here.record_command(program, "default", "--memory-only"), {}),
            "expandable": (
                here.record_command(program, "expandable", "--memory-only"),
                {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
            ),
            "highwater": (here.record_command(program, "highwater", "--memory-only", *PLUG_IN), {}),
        }
        runs = take_turns(here, commands)
        here.figures[model] = {}
        for name, run in runs.items():
            here.figures[model][name] = {
                "step_ms": statistics.median(run["seconds"][STEPS_IN_A_TURN:]) * 1e3,
                "first_turn_ms": sum(run["seconds"][:STEPS_IN_A_TURN]) * 1e3,
                **run["peak"],
            }
        if here.is_real:
            assert_close_losses(
                runs["highwater"]["losses"][:STEPS_IN_A_TURN], runs["default"]["losses"][:STEPS_IN_A_TURN]
            )


def feature(name, here):
    here.figures = here.record(python("allocator_features.py", name, here.is_real), "feature", *PLUG_IN)
    here.report("feature")


def growing_batches(here):
    """This program runs out of memory under PyTorch's default allocator."""
    here.figures = here.record(python("growing_batches.py"), "ours", *PLUG_IN, "--memory-only")
    assert_equal(memory_of(here.report("ours"))["ooms"], [], "The failures")


def cupy(here):
    require("cupy")
    if not here.is_real:
        raise Skipped("CuPy does not run on the virtual GPU.")
    here.figures = here.alone(python("with_cupy.py", here.machine.binaries / "libhighwater_allocator.so"))
    assert_equal(memory_of(here.report("cupy"))["peak"]["requested_bytes"], here.figures["peak_bytes"], "The peak")


CHECKS = [
    Check("allocator-compiled", compiled_training),
    Check("allocator-trainer", partial(training, python("trainer.py"), ["transformers", "accelerate"])),
    Check("allocator-lightning", partial(training, python("with_lightning.py"), ["lightning", "torchvision"])),
    Check("allocator-gpt", partial(training, python("train.py", "small-gpt", "--deterministic"), [])),
    Check("allocator-cudnn-benchmark", partial(training, python("train.py", "convnet", "--cudnn-benchmark"), [])),
    Check("allocator-statistics", partial(feature, "statistics")),
    Check("allocator-streams", partial(feature, "streams")),
    Check("allocator-graphs", partial(feature, "graphs")),
    Check("allocator-graph-trees", graph_trees),
    Check("allocator-cupy", cupy),
    Check("allocator-full-card", partial(feature, "full_card"), needs_whole_card=True),
    Check("allocator-growing-batches", growing_batches, needs_whole_card=True),
    Check("allocator-speed", speed, needs_whole_card=True),
]
