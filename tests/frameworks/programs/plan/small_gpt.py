"""A GPT of four blocks, whose attention has a switch like timm's."""

import torch
from torch import nn
from torch.nn import functional

WIDTH = 256
WORDS = 1000
TOKENS = 128


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fused_attn = False
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x):
        query, key, value = self.qkv(self.norm(x)).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        if self.fused_attn:
            attended = functional.scaled_dot_product_attention(query, key, value)
        else:
            attended = (query @ key.mT).softmax(-1) @ value
        return x + self.mlp(attended.transpose(1, 2).flatten(2))


class Gpt(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        self.places = nn.Parameter(torch.zeros(TOKENS, WIDTH))
        self.body = nn.ModuleDict({"h": nn.ModuleList(Block() for _ in range(4))})
        self.head = nn.Linear(WIDTH, WORDS, bias=False)
        self.head.weight = self.words.weight

    def forward(self, tokens):
        x = self.words(tokens) + self.places
        for block in self.body.h:
            x = block(x)
        return self.head(x)


def loss_of(logits, tokens):
    return functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())
