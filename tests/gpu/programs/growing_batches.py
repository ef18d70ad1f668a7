"""Trains a GPT on ever longer sequences, on a card that is nearly full.

The optimizer's state lands in the segments that the first step's logits left, so they can never be given back. The
last step then fails under PyTorch's default allocator, although its tensors would fit.
"""

import models
import torch
from figures import print_figures
from torch.nn import functional

VOCABULARY = 50_000
BATCH = 8
LENGTHS = [960, 960, 960, 960, 1024]
ROOM_BYTES = 5800 << 20


def loss_at(length):
    tokens = torch.randint(VOCABULARY, (BATCH, length), device="cuda")
    return functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())


model = models.gpt(256, 2, VOCABULARY).cuda()
optimizer = torch.optim.AdamW(model.parameters())

# This loads the kernels, which take memory too, before the rest of the card is filled.
loss_at(8).backward()
optimizer.zero_grad()
torch.cuda.empty_cache()
free_bytes, _ = torch.cuda.mem_get_info()
frozen_weights = torch.empty(free_bytes - ROOM_BYTES, dtype=torch.uint8, device="cuda")

for length in LENGTHS:
    loss_at(length).backward()
    optimizer.step()
    optimizer.zero_grad()
torch.cuda.synchronize()
print_figures(model)
