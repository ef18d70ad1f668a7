"""Trains a small Llama under Transformers' Trainer. The tests paste a plan's lines at the marks."""

import torch
from measure import print_requests
from transformers import AutoModelForCausalLM, LlamaConfig, Trainer, TrainingArguments

# paste: With the imports

config = LlamaConfig(
    hidden_size=256, intermediate_size=512, num_hidden_layers=4, num_attention_heads=4, vocab_size=1000
)
model = AutoModelForCausalLM.from_config(
    config,
    attn_implementation="eager",
    # paste: In the call of from_pretrained
)
# paste: Once the model is built
rows = [{"input_ids": row, "labels": row} for row in torch.randint(1000, (64, 128))]
arguments = TrainingArguments(
    "out",
    max_steps=2,
    optim="adamw_torch",  # remove: optim=
    save_strategy="no",
    disable_tqdm=True,
    # paste: In TrainingArguments
)
trainer = Trainer(
    model,
    arguments,
    train_dataset=rows,
    # paste: In Trainer(
)
trainer.train()
print_requests()
