"""Trains a GPT with plain PyTorch, and with DDP on several GPUs. The tests paste a plan's lines at the marks."""

import contextlib
import os

import torch
from measure import print_requests
from small_gpt import TOKENS, WORDS, Gpt, loss_of
from torch.nn.parallel import DistributedDataParallel

# paste: With the imports

is_distributed = "WORLD_SIZE" in os.environ
if is_distributed:
    torch.distributed.init_process_group("nccl")
gpt = Gpt()
# paste: Once the model is built
gpt.to("cuda")
weights = list(gpt.parameters())
gpt = DistributedDataParallel(gpt) if is_distributed else gpt  # remove: DistributedDataParallel
optimizer = torch.optim.AdamW(
    weights,
    # paste: In the optimizer's arguments
)
for _ in range(2):
    tokens = torch.randint(WORDS, (8, TOKENS), device="cuda")
    with contextlib.nullcontext():  # replace: Around the forward pass
        loss = loss_of(gpt(tokens), tokens)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print_requests()
