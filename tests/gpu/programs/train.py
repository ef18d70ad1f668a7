"""Trains a model in a plain loop, and prints its losses, its steps' times and its peaks."""

import argparse
import time

import models
import torch
from figures import make_deterministic, print_figures
from torch.nn import functional

CLASSES = 8192
# The width, the layers, the batch size and the tokens. On a fast card, only the last one's steps wait for the card.
GPTS = {"tiny-gpt": (128, 1, 8, 128), "small-gpt": (256, 4, 8, 256), "gpt": (768, 8, 8, 1024)}

parser = argparse.ArgumentParser()
parser.add_argument("model", choices=[*GPTS, "convnet"])
parser.add_argument("--steps", type=int, default=8)
parser.add_argument("--take-turns", action="store_true", help="read from standard input how many steps to take next")
parser.add_argument("--varying", action="store_true", help="use batches of five sizes")
parser.add_argument("--deterministic", action="store_true")
parser.add_argument("--cudnn-benchmark", action="store_true")
parser.add_argument("--compile", metavar="MODE")
arguments = parser.parse_args()

torch.manual_seed(0)
torch.backends.cudnn.benchmark = arguments.cudnn_benchmark
if arguments.deterministic:
    make_deterministic()
if arguments.model == "convnet":
    model = models.convnet(CLASSES).cuda()
    inputs = torch.randn(64, 3, 128, 128).cuda()
    labels = torch.randint(CLASSES, (64,)).cuda()
else:
    width, layers, batch, tokens = GPTS[arguments.model]
    model = models.gpt(width, layers, CLASSES).cuda()
    inputs = torch.randint(CLASSES, (batch, tokens)).cuda()
    labels = inputs.roll(1, dims=1)
forward = torch.compile(model, mode=arguments.compile) if arguments.compile else model
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
losses = []
seconds = []


def take_step():
    began = time.perf_counter()
    rows = len(inputs)
    if arguments.varying:
        rows = rows * (4 + len(losses) % 5) // 8
    with torch.autocast("cuda", torch.bfloat16):
        loss = functional.cross_entropy(forward(inputs[:rows]).flatten(0, -2), labels[:rows].flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    losses.append(loss.item())
    seconds.append(time.perf_counter() - began)


if arguments.take_turns:
    while steps := int(input("ready\n")):
        for _ in range(steps):
            take_step()
else:
    for _ in range(arguments.steps):
        take_step()
print_figures(model, losses=losses, seconds=seconds)
