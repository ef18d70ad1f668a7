"""Trains a small transformer, and prints its losses, its median step time and its reserved bytes."""

import json
import statistics
import time

import torch
from torch import nn

torch.manual_seed(0)
layer = nn.TransformerEncoderLayer(256, 4, 1024, dropout=0, batch_first=True)
model = nn.Sequential(nn.TransformerEncoder(layer, 4), nn.Linear(256, 1)).cuda()
optimizer, inputs = torch.optim.AdamW(model.parameters(), lr=1e-4), torch.randn(32, 256, 256).cuda()
losses, seconds = [], []
for step in range(40):
    began = time.perf_counter()
    optimizer.zero_grad()
    loss = model(inputs[:, : 128 + 32 * (step % 5)]).square().mean()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
    seconds.append(time.perf_counter() - began)
peaks = {"allocated": torch.cuda.max_memory_allocated(), "reserved": torch.cuda.max_memory_reserved()}
print(json.dumps({"losses": losses, "step_seconds": statistics.median(seconds[10:]), **peaks}))
