"""Prints the repeated blocks that the hook finds in models of several kinds."""

import json

import torch
from highwater_hook.dry_run.remedies.blocks import expression, find_blocks
from torch import nn
from torchvision import models


def mlp():
    return nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8))


class Expert(nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp = mlp()


class ExpertLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList(Expert() for _ in range(8))


class Unlisted(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = Expert()
        self.up = Expert()


with torch.device("meta"):
    MODELS = {
        "resnet": models.resnet50(),
        "convnext": models.convnext_tiny(),
        "swin": models.swin_t(),
        "efficientnet": models.efficientnet_b0(),
        "vit": models.vit_b_16(),
        "transformer": nn.Transformer(num_encoder_layers=2, num_decoder_layers=3, batch_first=True),
        "experts": nn.Sequential(ExpertLayer(), ExpertLayer()),
        "unlisted": Unlisted(),
        "flat": mlp(),
    }

counts = {}
for name, model in MODELS.items():
    blocks = find_blocks(model)
    counts[name] = len(blocks)
    assert list(eval(expression(blocks, "model"))) == [block.part.module for block in blocks]
print(json.dumps(counts))
# A dry run fails unless the program uses the GPU.
torch.ones(1, device="cuda")
