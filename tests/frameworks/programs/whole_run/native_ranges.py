"""The first step ends inside native ranges, so that one window closes and the next opens there."""

import contextlib

import torch

model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(6):
    with contextlib.ExitStack() as ranges:
        for depth in range(2000):
            ranges.enter_context(torch._C._profiler._RecordFunctionFast(f"range{depth}"))
        model(torch.ones(4)).sum().backward()
        optimizer.step()
