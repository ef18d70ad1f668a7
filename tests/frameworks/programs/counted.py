"""Trains a convnet and a transformer, and prints what PyTorch's own counter makes of one step: `counted.py DEVICE`.

A step accumulates two batches, and one layer is recomputed in the backward pass.
"""

import json
import sys

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

DEVICE = sys.argv[1]
IS_ON_GPU = DEVICE == "cuda"
FUSED_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]
# PyTorch's counter knows no fused attention on the CPU.
BACKENDS = [SDPBackend.MATH, *FUSED_BACKENDS] if IS_ON_GPU else [SDPBackend.MATH]


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(
            nn.Conv2d(3, 16, 3, stride=2, padding=1),
            nn.BatchNorm2d(16),
            nn.Conv2d(16, 32, (3, 5), padding=2, dilation=(2, 1)),
            nn.ConvTranspose2d(32, 64, 3, stride=2, padding=1, output_padding=1),
        )
        self.grouped = nn.Conv2d(64, 64, 3, stride=2, groups=4)
        # PyTorch's counter overlooks the groups in the gradient of a weight.
        self.grouped.requires_grad_(False)
        self.layers = nn.ModuleList(nn.TransformerEncoderLayer(64, 2, 96, 0.0, batch_first=True) for _ in BACKENDS)
        self.head = nn.Sequential(nn.Linear(64, 48), nn.GELU(), nn.Linear(48, 10))

    def forward(self, images):
        states = self.grouped(self.image(images)).flatten(2).transpose(1, 2)
        for layer, backend in zip(self.layers, BACKENDS, strict=True):
            with sdpa_kernel(backend):
                states = layer(states)
        return checkpoint(self.head, states, use_reentrant=True)


def accumulate():
    for _ in range(2):
        with torch.autocast(DEVICE, torch.bfloat16, enabled=IS_ON_GPU):
            loss = model(torch.randn(2, 3, 18, 18).to(DEVICE)).square().mean()
        loss.backward()


model = Network().to(DEVICE)
optimizer = torch.optim.AdamW(model.parameters())
with FlopCounterMode(display=False) as counter:
    accumulate()
print(json.dumps({"flops": counter.get_total_flops()}), flush=True)

for _ in range(4):
    optimizer.zero_grad()
    accumulate()
    if IS_ON_GPU:
        # This product is on the host, so it is none of the GPU's work.
        torch.ones(64, 64) @ torch.ones(64, 64)
    optimizer.step()
