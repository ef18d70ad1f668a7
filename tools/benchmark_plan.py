#!/usr/bin/env python3
"""Times a whole `highwater plan --model` for a 7B Llama, beside one plain dry run of the same program.

Run it with a Python that has PyTorch, Transformers, Accelerate and PEFT.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

BINARY = Path(os.environ.get("HIGHWATER", Path(__file__).resolve().parents[1] / "target/release/highwater"))
CONFIG_NAME = "config.json"
LLAMA_7B = {
    "model_type": "llama",
    "vocab_size": 32_000,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "max_position_embeddings": 4096,
    "torch_dtype": "bfloat16",
}
SEQUENCE_LENGTH = 4096
BATCH_SIZE = 1
# Neither way of training fits its card as it is, so that the plan has to try the remedies.
CARDS = {"full": "a100-40gb", "lora": "rtx4090"}
# The exit status is 1 if the model does not fit, which is a result too.
RESULT_STATUSES = (0, 1)
# A plan writes each trial's name and outcome to standard error.
TRIAL_LINE = re.compile(r"highwater: .+: .+")


class Measurement(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    error_lines: list[str]

    def times(self) -> str:
        return f"{self.wall_seconds:.1f} seconds, {self.cpu_seconds:.1f} CPU seconds"


def measure(arguments: list[str]) -> Measurement:
    command = [str(BINARY.resolve()), *arguments]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+", errors="replace") as errors:
        Path(folder, CONFIG_NAME).write_text(json.dumps(LLAMA_7B))
        start = time.monotonic()
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        wall_seconds = time.monotonic() - start
        errors.seek(0)
        error_text = errors.read()
    if os.waitstatus_to_exitcode(status) not in RESULT_STATUSES:
        sys.exit(f"{error_text}This failed: {' '.join(command)}")
    return Measurement(wall_seconds, usage.ru_utime + usage.ru_stime, error_text.splitlines())


def compare(training: str, card: str) -> None:
    job = ["--train", training, "--batch", str(BATCH_SIZE), "--seq", str(SEQUENCE_LENGTH)]
    script = [sys.executable, "-m", "highwater_hook.model_script", *job, CONFIG_NAME]
    dry_run = measure(["dry-run", "--gpu", card, "--", *script])
    print(f"{training}, one dry run: {dry_run.times()}", flush=True)

    plan = measure(["plan", "--gpu", card, "--model", CONFIG_NAME, "--python", sys.executable, *job])
    trials = sum(1 for line in plan.error_lines if TRIAL_LINE.match(line))
    ratio = plan.wall_seconds / dry_run.wall_seconds
    print(f"{training}, the plan: {plan.times()}, {trials} trials, as long as {ratio:.1f} dry runs", flush=True)


def main() -> None:
    for training, card in CARDS.items():
        compare(training, card)


if __name__ == "__main__":
    main()
