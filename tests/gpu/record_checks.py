"""`highwater record`, against what the frameworks say themselves."""

import statistics
from functools import partial

from machine import ROOT, Check, assert_equal, last_json, memory_of, python, require
from turns import STEPS_IN_A_TURN, take_turns

# By default, the profiler's window covers the three steps after the first.
WINDOW = slice(1, 4)


def training(program, packages, here):
    require(*packages)
    alone = here.alone(program)
    name = here.folder.name.removeprefix("record-")
    recorded = here.record(program, name)
    summary = here.report(name)
    memory = memory_of(summary)
    roles = {role["role"]: role["bytes"] for role in memory["live_at_peak"]["roles"]}
    here.figures = {
        "peak": memory["peak"],
        "roles": roles,
        "roofline": summary["time"]["roofline"],
        "findings": [finding["message"] for finding in summary["findings"]],
        "warnings": [warning["message"] for warning in summary["warnings"]],
    }
    here.keep(name)

    assert_equal(recorded["peak"], alone["peak"], "PyTorch's own peaks under `record`")
    assert_equal(memory["peak"], recorded["peak"], "The recorded peaks")
    assert_equal(roles["parameters"], recorded["parameter_bytes"], "The parameters' bytes")
    assert_equal(summary["coverage"]["steps"], len(recorded["losses"]), "The number of steps")
    assert not memory["leaks"], memory["leaks"]
    if here.is_real:
        assert_equal(recorded["losses"], alone["losses"], "The losses under `record`")
        assert summary["time"]["top_kernels"], "The recording has no kernels."
        assert summary["time"]["roofline"]["step_flops"] > 0


def compiled_training(here):
    program = python("train.py", "tiny-gpt", "--compile", "reduce-overhead")
    recorded = here.record(program, "compiled")
    summary = here.report("compiled")
    here.figures = {"own": recorded["peak"], "warnings": [warning["message"] for warning in summary["warnings"]]}
    assert_equal(memory_of(summary)["peak"]["reserved_bytes"], recorded["peak"]["reserved_bytes"], "The reserved peak")
    assert_equal(summary["coverage"]["steps"], len(recorded["losses"]), "The number of steps")
    if here.is_real:
        assert summary["time"]["top_kernels"], "The recording has no kernels."


def overhead(here):
    for model in ["small-gpt", "gpt"]:
        program = python("train.py", model, "--take-turns")
        commands = {
            "alone": (program, {}),
            "record": (here.record_command(program, "timed", "--seconds", 600), {}),
            "memory-only": (here.record_command(program, "untimed", "--memory-only"), {}),
        }
        runs = take_turns(here, commands)
        alone_seconds = statistics.median(runs["alone"]["seconds"][STEPS_IN_A_TURN:])
        here.figures[model] = {
            "step_ms": alone_seconds * 1e3,
            "in_window": statistics.median(runs["record"]["seconds"][WINDOW]) / alone_seconds,
            "after_window": statistics.median(runs["record"]["seconds"][STEPS_IN_A_TURN:]) / alone_seconds,
            "memory_only": statistics.median(runs["memory-only"]["seconds"][STEPS_IN_A_TURN:]) / alone_seconds,
            "added_seconds": sum(runs["record"]["seconds"]) - sum(runs["alone"]["seconds"]),
        }
        assert here.report("timed")["coverage"]["has_time"]
        assert not here.report("untimed")["coverage"]["has_time"]


def out_of_memory(here):
    program = python("growing_batches.py")
    here.on_card(here.record_command(program, "out-of-memory"), statuses=(1,))
    assert "torch.OutOfMemoryError" in here.log(), here.log()
    [failure] = memory_of(here.report("out-of-memory"))["ooms"]
    here.figures["failure"] = {key: failure[key] for key in ["cause", "requested_bytes", "cached_bytes", "site"]}
    here.keep("out-of-memory")
    assert_equal(failure["cause"], "fragmentation", "The cause")

    fit = here.ask("fit", "out-of-memory.highwater")
    here.figures["replay"] = fit["fidelity"]
    advice = fit["settings"][0]["conf"]
    here.figures["advice"] = advice
    here.figures["with_advice"] = here.alone(program, {"PYTORCH_CUDA_ALLOC_CONF": advice})


def jax(here):
    require("jax")
    program = python(ROOT / "tests/frameworks/programs/train_jax.py")
    # JAX would otherwise take most of the card from the other checks. It cannot run on the virtual one.
    variables = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAX_PLATFORMS": "cuda" if here.is_real else "cpu"}
    own = last_json(here.execute(here.record_command(program, "jax", "--skip", 4, "--steps", 2), variables))
    summary = here.report("jax")
    here.figures = {
        "own": own,
        "peaks": {memory["device"]: memory["peak"] for memory in summary["memory"]},
        "kernels": len(summary["time"]["top_kernels"]),
        "warnings": [warning["message"] for warning in summary["warnings"]],
    }
    here.keep("jax")

    arrays = memory_of(summary, "arrays on cuda:0" if here.is_real else "arrays on cpu:0")
    assert abs(arrays["peak"]["allocated_bytes"] / own["peak"] - 1) < 0.001, "The peak is not the compiler's."
    assert_equal([leak["keeper"]["name"] for leak in arrays["leaks"]], ["history[...]"], "The leaks")
    assert_equal(summary["time"]["steps"]["count"], 2, "The number of timed steps")
    if here.is_real:
        assert summary["time"]["top_kernels"], "The recording has no kernels."


CHECKS = [
    Check("record-compiled", compiled_training),
    Check("record-trainer", partial(training, python("trainer.py"), ["transformers", "accelerate"])),
    Check("record-lightning", partial(training, python("with_lightning.py"), ["lightning", "torchvision"])),
    Check("record-gpt", partial(training, python("train.py", "small-gpt", "--deterministic"), [])),
    Check("record-jax", jax),
    Check("record-overhead", overhead, needs_whole_card=True),
    Check("record-out-of-memory", out_of_memory, needs_whole_card=True),
]
