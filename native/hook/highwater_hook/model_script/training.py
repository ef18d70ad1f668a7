"""Fine-tunes a model with the Trainer's defaults, so that a plan's remedies are still to be made."""

import warnings
from typing import Any

import torch
import transformers

from ..dry_run import settings
from .models import Kind, example_tokens
from .refusal import Refusal, summary_of

LORA_RANK = 16
# PEFT has no task for masked language models, and wraps them as it does any module.
LORA_TASKS = {Kind.CAUSAL: "CAUSAL_LM", Kind.MULTIMODAL: "CAUSAL_LM", Kind.SEQ2SEQ: "SEQ_2_SEQ_LM", Kind.MASKED: None}
# The length of the run if the dry run does not stop it.
DEFAULT_STEPS = 3


def add_adapters(model: Any, kind: Kind) -> Any:
    import peft

    # PEFT sets this by itself for GPT-2's transposed layers.
    warnings.filterwarnings("ignore", message="fan_in_fan_out")
    lora = peft.LoraConfig(r=LORA_RANK, target_modules="all-linear", task_type=LORA_TASKS[kind])
    # Llama 4's router passes for a linear layer, but returns a pair, on which an adapter fails.
    if any(name.endswith(".router") and isinstance(part, torch.nn.Linear) for name, part in model.named_modules()):
        lora.exclude_modules = {"router"}
    try:
        return peft.get_peft_model(model, lora)
    except ValueError as error:
        raise Refusal(f"PEFT cannot add LoRA adapters to this model: {summary_of(error)}") from error


def fine_tune(model: Any, batch_size: int, length: int) -> None:
    steps = settings.MAX_STEPS or DEFAULT_STEPS
    tokens = example_tokens(model, length)
    example = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens), "labels": tokens}
    arguments = transformers.TrainingArguments(
        output_dir=str(settings.PRIVATE_FOLDER / "trainer"),
        per_device_train_batch_size=batch_size,
        max_steps=steps,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    examples = [example] * (batch_size * arguments.world_size * steps)
    transformers.Trainer(model=model, args=arguments, train_dataset=examples).train()
