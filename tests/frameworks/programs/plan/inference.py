"""Runs a GPT without training it. The tests paste a plan's lines at the marks."""

import contextlib

import torch
from measure import print_requests
from small_gpt import TOKENS, WORDS, Gpt

model = Gpt().eval()
# paste: Once the model is built
model.cuda()
with torch.inference_mode():
    tokens = torch.randint(WORDS, (8, TOKENS), device="cuda")
    with contextlib.nullcontext():  # replace: Around the forward pass
        model(tokens)
print_requests()
