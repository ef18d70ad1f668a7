"""A language model whose logits and Adam state are most of its memory. Its argument is the batch size."""

import sys

import torch

WORDS, WIDTH, TOKENS = 32768, 1024, 256
model = torch.nn.Sequential(torch.nn.Embedding(WORDS, WIDTH), torch.nn.Linear(WIDTH, WORDS, bias=False)).cuda()
optimizer = torch.optim.Adam(model.parameters(), fused=True)
for _ in range(3):
    tokens = torch.randint(WORDS, (int(sys.argv[1]), TOKENS)).cuda()
    torch.nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
    optimizer.step()
    optimizer.zero_grad()
