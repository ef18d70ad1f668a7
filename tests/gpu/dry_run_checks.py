"""`highwater dry-run`, against the same programs on the card."""

import difflib
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from machine import GIB, MIB, ROOT, Check, Skipped, assert_equal, memory_of, python, require

# A longer name comes before a shorter one that it holds.
CARDS = ["a10g", "l40s", "l4", "t4", "rtx3090", "rtx4090", "rtx5090", "h100", "h200", "b200"]
# A dry run allocates no workspace for cuDNN, and one of those may be live at the peak.
WORKSPACE_TOLERANCE = 0.1
EXAMPLE = [sys.executable, ROOT / "examples/train.py", "--steps", 3, "--batch-size"]
SAMPLED_BATCHES = (8, 16)


def card_name(machine):
    name = machine.description["card"].lower().replace(" ", "")
    if "a100" in name:
        return "a100-80gb" if machine.total_bytes > 60 * GIB else "a100-40gb"
    for card in CARDS:
        if card in name:
            return card
    raise Skipped(f"A dry run does not know the {machine.description['card']}.")


def dry_run(here, program, name):
    """Returns the report. A real card is taken to have the size that Highwater knows it by, as a user's would be."""
    size = [] if here.is_real else ["--capacity", here.machine.total_bytes]
    flags = ["--gpu", card_name(here.machine), *size, "--steps", "all", "-o", f"{name}.highwater", "--json"]
    output = here.execute([here.binary, "dry-run", *flags, "--", *program], statuses=(0, 1))
    [summary] = json.loads(output)["recordings"]
    return summary


def request_sizes(here, name):
    here.execute([here.binary, "export", f"{name}.highwater", "--to", "alloc-trace", "--device", "cuda:0", "-o", name])
    lines = (here.folder / name).read_text().splitlines()
    return [int(line.split()[2]) for line in lines if line.startswith("a ")]


def unmatched_requests(real, dry):
    """The sizes that only the real run asks for, and those that only the dry run asks for."""
    only_real = []
    only_dry = []
    if real != dry:
        for kind, *bounds in difflib.SequenceMatcher(a=real, b=dry, autojunk=False).get_opcodes():
            real_start, real_end, dry_start, dry_end = bounds
            if kind != "equal":
                only_real += real[real_start:real_end]
                only_dry += dry[dry_start:dry_end]
    return only_real, only_dry


def same_allocations(program, packages, here):
    require(*packages)
    here.record(program, "real", "--memory-only")
    real_peak = memory_of(here.report("real"))["peak"]
    dry = dry_run(here, program, "dry")
    dry_peak = memory_of(dry)["peak"]
    real_sizes = request_sizes(here, "real")
    only_real, only_dry = unmatched_requests(real_sizes, request_sizes(here, "dry"))
    workspace_bytes = dry["dry_run"]["estimates"]["cudnn_workspace_bytes"]
    here.figures = {
        "real_peak": real_peak,
        "dry_peak": dry_peak,
        "requests": len(real_sizes),
        "only_real": len(only_real),
        "only_dry": len(only_dry),
        "largest_only_real_bytes": max(only_real, default=0),
        "estimated_workspace_bytes": workspace_bytes,
    }

    missed_bytes = real_peak["requested_bytes"] - dry_peak["requested_bytes"]
    # Without a dry run's hook, a program reads wrong values from the virtual GPU, and may take other branches.
    if workspace_bytes or not here.is_real:
        assert 0 <= missed_bytes <= WORKSPACE_TOLERANCE * real_peak["requested_bytes"], here.figures
    else:
        assert_equal(missed_bytes, 0, "The error of the dry run's peak")
        assert_equal((only_real, only_dry), ([], []), "The requests that differ")


def largest_batch(here):
    """The largest batch that fits in a dry run must fit on the card, and the next must run out at the same line."""

    def verdict(batch):
        return dry_run(here, [*EXAMPLE, batch], f"dry-{batch}")["dry_run"]

    def verdicts_of(batches):
        with ThreadPoolExecutor() as pool:
            return dict(zip(batches, pool.map(verdict, batches), strict=True))

    verdicts = verdicts_of(SAMPLED_BATCHES)
    small, large = SAMPLED_BATCHES
    bytes_for_each_row = (verdicts[large]["needed_bytes"] - verdicts[small]["needed_bytes"]) / (large - small)
    batch = max(small + int((verdicts[small]["room_bytes"] - verdicts[small]["needed_bytes"]) / bytes_for_each_row), 1)
    verdicts |= verdicts_of([batch, batch + 1])
    while not verdicts[batch]["fits"] or verdicts[batch + 1]["fits"]:
        batch += 1 if verdicts[batch]["fits"] else -1
        if batch == 0:
            raise Skipped("The example does not fit on this card at any batch size.")
        verdicts |= verdicts_of([each for each in [batch, batch + 1] if each not in verdicts])
    here.figures = {"batch": batch, "fitting": verdicts[batch], "failing": verdicts[batch + 1]}

    here.on_card(here.record_command([*EXAMPLE, batch], "fitting", "--memory-only"))
    memory = memory_of(here.report("fitting"))
    here.figures["real_peak"] = memory["peak"]
    here.figures["dry_peak"] = memory_of(here.report(f"dry-{batch}"))["peak"]
    here.figures["context_mib"] = memory["outside_bytes"] / MIB
    if not here.is_real:
        # The virtual card has no context, so it has more room than a dry run allows for.
        return

    here.on_card(here.record_command([*EXAMPLE, batch + 1], "too-large", "--memory-only"), statuses=(1,))
    [failure] = memory_of(here.report("too-large"))["ooms"]
    here.figures["real_failure_site"] = failure["site"]
    assert_equal(failure["site"], verdicts[batch + 1]["failure_site"], "The line that runs out")


CHECKS = [
    Check("dry-run-gpt", partial(same_allocations, python("train.py", "small-gpt", "--steps", 3), [])),
    Check("dry-run-convnet", partial(same_allocations, python("train.py", "convnet", "--steps", 3), [])),
    Check("dry-run-trainer", partial(same_allocations, python("trainer.py", 3), ["transformers", "accelerate"])),
    Check("dry-run-lightning", partial(same_allocations, python("with_lightning.py", 3), ["lightning", "torchvision"])),
    Check("dry-run-largest-batch", largest_batch, needs_whole_card=True),
]
