"""Needs 300 MiB once, and far less in the many forward passes that follow. It survives a late failure."""

import contextlib

import torch

model = torch.nn.Linear(256, 256).cuda()
inputs = torch.ones(64, 256, device="cuda")
scratch = torch.empty(300 << 20, dtype=torch.uint8, device="cuda")
del scratch
for step in range(1000):
    if step == 980:
        with contextlib.suppress(torch.OutOfMemoryError):
            torch.empty(1 << 40, dtype=torch.uint8, device="cuda")
    model(inputs).relu()
print(torch.cuda.max_memory_allocated())
