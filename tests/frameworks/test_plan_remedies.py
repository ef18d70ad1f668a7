"""The remedies that the hook applies for `highwater plan`, and what it tells the plan about a program."""

import json
import os
import re
import sys
import textwrap
from pathlib import Path

import pytest
from conftest import BINARY, PROGRAMS, execute

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a dry run needs Linux")

FOLDER = PROGRAMS / "plan"
MARK = re.compile(r"( *).*# (paste|replace|remove): (.*)")
NO_TRAINING = "The program does not train."

AUTOCAST = {"name": "autocast"}
BF16_WEIGHTS = {"name": "bf16-weights"}
FUSED_OPTIMIZER = {"name": "fused-optimizer"}
NO_FOREACH = {"name": "no-foreach"}
FUSED_ATTENTION = {"name": "fused-attention"}
SHARD = {"name": "shard", "gpus": 2}


def checkpoint(blocks, of):
    return {"name": "checkpoint", "blocks": blocks, "of": of}


def dry_run(program, *arguments, gpus=1, steps="all", **variables):
    """Returns what the program printed."""
    flags = ["--gpu", "a100-80gb", "--gpus", gpus, "--steps", steps]
    environment = {**os.environ, "PYTHONPATH": str(FOLDER), **variables}
    return execute(BINARY, "dry-run", *flags, "--", sys.executable, program, *arguments, env=environment).stdout


def trial(program, changes, *arguments, **options):
    """Returns the hook's facts, and what the program printed."""
    path = Path("facts.json").absolute()
    variables = {"HIGHWATER_PLAN_CHANGES": json.dumps(changes), "HIGHWATER_PLAN_FACTS": str(path)}
    output = dry_run(program, *arguments, **options, **variables)
    return json.loads(path.read_text()), output


def requests(output):
    [line] = [line for line in output.splitlines() if line.startswith('{"peak"')]
    return json.loads(line)


def pasted(source, lines):
    """Does what the lines' comments say, at the program's marks."""
    sections = dict(section.removeprefix("# ").split("\n", 1) for section in lines.split("\n\n"))
    sections.pop("To start the program:", None)
    edited = []
    for line in source.splitlines():
        mark = MARK.fullmatch(line)
        if mark is None:
            edited.append(line)
            continue
        indent, action, words = mark.groups()
        place = next((place for place in sections if place.startswith(words)), None)
        if action == "remove":
            edited.append("" if words in lines else line)
        else:
            edited.append(line if place is None else textwrap.indent(sections.pop(place), indent))
    assert not sections, "The program has no mark for these places."
    return "\n".join(edited)


# Each run spends seconds on its imports, so each makes several changes. Every change comes with a part of its lines.
CASES = {
    "plain-sharded": (
        "plain.py",
        [
            (SHARD, "fully_shard(gpt)"),
            (AUTOCAST, "with torch.autocast("),
            (FUSED_OPTIMIZER, "fused=True,"),
            (checkpoint(3, 4), "in gpt.body.h[:3]:"),
        ],
    ),
    "plain-bf16": (
        "plain.py",
        [(BF16_WEIGHTS, "gpt.to(torch.bfloat16)"), (NO_FOREACH, "foreach=False,"), (FUSED_ATTENTION, "fused_attn")],
    ),
    "convnet-sharded": (
        "convnet.py",
        [(SHARD, "fully_shard(model)"), (AUTOCAST, "with torch.autocast("), (FUSED_OPTIMIZER, "fused=True,")],
    ),
    "convnet-bf16": (
        "convnet.py",
        [
            (checkpoint(5, 8), "in [*model.layer1, *model.layer2, *model.layer3, *model.layer4][:5]:"),
            (BF16_WEIGHTS, "register_forward_pre_hook"),
            (NO_FOREACH, "foreach=False,"),
        ],
    ),
    "trainer-sharded": (
        "trainer.py",
        [
            (SHARD, "fsdp=True,"),
            (AUTOCAST, "bf16=True,"),
            (FUSED_OPTIMIZER, 'optim="adamw_torch_fused",'),
            (checkpoint(4, 4), "_checkpointing=True,"),
        ],
    ),
    "trainer-bf16": (
        "trainer.py",
        [
            (BF16_WEIGHTS, "dtype=torch.bfloat16,"),
            (NO_FOREACH, "optimizer_cls_and_kwargs="),
            (FUSED_ATTENTION, 'model.set_attn_implementation("sdpa")'),
            (checkpoint(1, 4), "in model.model.layers[1:]:"),
        ],
    ),
    "lightning-sharded": (
        "with_lightning.py",
        [
            (SHARD, "strategy=ModelParallelStrategy("),
            (AUTOCAST, 'precision="bf16-mixed",'),
            (FUSED_OPTIMIZER, "fused=True,"),
            (checkpoint(4, 4), "in module.gpt.body.h:"),
        ],
    ),
    "lightning-bf16": (
        "with_lightning.py",
        [(BF16_WEIGHTS, 'precision="bf16-true",'), (NO_FOREACH, "foreach=False,"), (FUSED_ATTENTION, "fused_attn")],
    ),
    "inference": ("inference.py", [(AUTOCAST, "with torch.autocast("), (FUSED_ATTENTION, "fused_attn")]),
}


@pytest.mark.parametrize("case", CASES)
def test_the_printed_lines_need_what_the_trial_needed(case):
    name, changes_and_lines = CASES[case]
    changes = [change for change, _ in changes_and_lines]
    gpus = SHARD["gpus"] if SHARD in changes else 1
    facts, output = trial(FOLDER / name, changes, gpus=gpus)
    assert facts["obstacles"] == {}
    assert [line for _, line in changes_and_lines if line not in facts["lines"]] == []

    Path("edited.py").write_text(pasted((FOLDER / name).read_text(), facts["lines"]))
    by_hand = requests(dry_run("edited.py", gpus=gpus))
    assert by_hand["peak"] == pytest.approx(requests(output)["peak"], rel=0.01)
    # The sum of all requests also shows a missing change that has no effect on the peak.
    assert by_hand["total"] == requests(output)["total"]


def test_a_trial_without_changes_allocates_what_a_dry_run_does():
    facts, output = trial(FOLDER / "plain.py", [{"name": "allocator", "conf": ""}])
    assert requests(output) == requests(dry_run(FOLDER / "plain.py"))
    assert (facts["blocks"], facts["obstacles"], facts["lines"], facts["loss_classes"]) == (4, {}, "", 1000)
    assert "bitsandbytes.optim.AdamW8bit" in facts["lines_for_estimates"]["eight-bit-optimizer"]


@pytest.mark.parametrize("is_compiled", [False, True])
def test_it_says_what_the_program_does_already(is_compiled):
    arguments = ["--compile"] if is_compiled else []
    facts, _ = trial(FOLDER / "frugal.py", [], *arguments, gpus=2, steps=1)
    assert (facts["blocks"], facts["loss_classes"]) == (4, 1000)
    assert facts["obstacles"] == {
        "checkpoint": "The program already checkpoints its blocks.",
        "autocast": "The program already uses autocast.",
        "bf16-weights": "The weights already take 16 bits or fewer.",
        "fused-optimizer": "The optimizer is already fused.",
        "no-foreach": "The optimizer is already fused, so it has no foreach temporaries.",
        "fused-attention": "The program already uses fused attention.",
        **({} if is_compiled else {"shard": "The program already shards its model."}),
    }


def test_a_plan_measures_the_remedies_for_inference_and_skips_the_others():
    command = [sys.executable, FOLDER / "inference.py"]
    plan = json.loads(execute(BINARY, "plan", "--gpu", "rtx4090", "--json", "--", *command).stdout)
    options = {option["change"]: option for option in plan["options"] if option["basis"] == "dry-run"}
    assert set(options) == {"fused attention", "bf16 autocast", "bf16 weights"}
    assert all(
        option["peak"]["requested_bytes"] < plan["current"]["peak"]["requested_bytes"] for option in options.values()
    )
    assert 2 * parameter_bytes(options["bf16 weights"]) == parameter_bytes(plan["current"])
    # A language model takes integers, so its inputs need no conversion.
    assert options["bf16 weights"]["lines"].splitlines()[1:] == ["model.to(torch.bfloat16)"]
    assert len([skipped for skipped in plan["skipped"] if skipped["reason"] == NO_TRAINING]) == 6


def parameter_bytes(option):
    [size] = [share["bytes"] for share in option["roles"] if share["role"] == "parameters"]
    return size


def test_it_names_the_changes_that_it_could_not_make():
    Path("train.py").write_text(
        "import torch\n"
        "model = torch.nn.Linear(64, 64).cuda()\n"
        "optimizer = torch.optim.Adafactor(model.parameters())\n"
        "model.float()(torch.ones(8, 64, device='cuda')).sum().backward()\n"
        "optimizer.step()\n"
    )
    facts, _ = trial("train.py", [checkpoint(2, 2), FUSED_OPTIMIZER, FUSED_ATTENTION, AUTOCAST, BF16_WEIGHTS])
    assert facts["obstacles"] == {
        "checkpoint": "The model has no repeated blocks.",
        "fused-optimizer": "Adafactor has no fused version.",
        "fused-attention": "The model has no switch for fused attention.",
        "bf16-weights": "The program converts its weights back to fp32.",
    }


def test_it_finds_the_repeated_blocks_of_many_architectures():
    output = dry_run(FOLDER / "architectures.py")
    assert json.loads(output.splitlines()[0]) == {
        "resnet": 16,
        "convnext": 18,
        "swin": 12,
        "efficientnet": 18,  # The first and the last convolution are of one class too.
        "vit": 12,
        "transformer": 5,
        "experts": 2,
        "unlisted": 2,
        "flat": 0,
    }


def test_it_changes_the_model_that_is_trained_and_not_one_that_ran_earlier():
    Path("train.py").write_text(
        "import torch, small_gpt\n"
        "encoder = torch.nn.Linear(64, 64).cuda()\n"
        "encoder(torch.ones(8, 64, device='cuda'))\n"
        "student = small_gpt.Gpt().cuda()\n"
        "compiled = torch.compile(student, backend='aot_eager', fullgraph=True)\n"
        "optimizer = torch.optim.AdamW(compiled.parameters())\n"
        "compiled(torch.randint(9, (8, 128), device='cuda')).sum().backward()\n"
        "optimizer.step()\n"
    )
    facts, _ = trial("train.py", [checkpoint(2, 4), AUTOCAST])
    assert (facts["blocks"], facts["obstacles"]) == (4, {})
    assert "for block in student.body.h[:2]:" in facts["lines"]
