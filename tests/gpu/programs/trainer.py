"""Trains a small Llama under the Hugging Face Trainer: `trainer.py [STEPS]`."""

import sys

import torch
from figures import make_deterministic, print_figures
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 8
torch.manual_seed(0)
make_deterministic()
config = LlamaConfig(
    vocab_size=16_000, hidden_size=512, intermediate_size=1536, num_hidden_layers=2, num_attention_heads=8
)
model = LlamaForCausalLM(config)
rows = [{"input_ids": row, "labels": row} for row in torch.randint(config.vocab_size, (8 * steps, 512))]
arguments = TrainingArguments(
    "out",
    per_device_train_batch_size=8,
    max_steps=steps,
    bf16=True,
    logging_steps=1,
    save_strategy="no",
    report_to=[],
    disable_tqdm=True,
)
trainer = Trainer(model, arguments, train_dataset=rows)
trainer.train()
print_figures(model, losses=[entry["loss"] for entry in trainer.state.log_history if "loss" in entry])
