"""A program that uses every remedy already: `frugal.py [--compile]`."""

import sys

import torch
from small_gpt import TOKENS, WORDS, Gpt, loss_of
from torch.distributed.fsdp import fully_shard
from torch.utils.checkpoint import checkpoint


def forward(tokens):
    with torch.autocast("cuda", torch.bfloat16):
        return loss_of(checkpoint(model, tokens, use_reentrant=False), tokens)


model = Gpt().bfloat16()
for block in model.body.h:
    block.fused_attn = True
if "--compile" in sys.argv:
    model.cuda()
    forward = torch.compile(forward, backend="eager", fullgraph=True)
else:
    torch.distributed.init_process_group("nccl")
    fully_shard(model)
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
# A loader's workers must leave the facts alone.
for tokens in torch.utils.data.DataLoader(torch.randint(WORDS, (64, TOKENS)), num_workers=1):
    forward(tokens.cuda()).backward()
    optimizer.step()
