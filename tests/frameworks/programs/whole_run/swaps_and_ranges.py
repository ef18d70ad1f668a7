"""Swaps tensors wherever a window may be open, and has windows open and close inside native ranges."""

from concurrent.futures import ThreadPoolExecutor

import torch

Range = torch._C._profiler._RecordFunctionFast


def swap(first, second):
    torch.utils.swap_tensors(first, second)
    assert (first.tolist(), second.tolist()) == ([3], [2, 2])


def used_tensors():
    return torch.ones(2).mul_(2), torch.ones(1).mul_(3)


model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
reused_range = Range("reused")
for step in range(1, 8):
    if step == 2:
        # The window has just opened, and neither of these two swaps can end it.
        with ThreadPoolExecutor() as pool:
            pool.submit(swap, *used_tensors()).result()
        leaf = torch.ones(1, requires_grad=True)
        leaf.register_hook(lambda _: swap(*used_tensors()))
        leaf.sum().backward()
    with reused_range:
        if step == 2:
            # This one ends it, so the next window opens inside a range that began without a profiler.
            swap(*used_tensors())
    with Range("step"):
        model(torch.ones(4)).sum().backward()
        optimizer.step()
    if step > 2:
        # Even without shapes, the profiler refers to the parameters of each module that is called.
        torch.utils.swap_tensors(model.bias, torch.nn.Parameter(torch.full([4], float(step))))
        assert model.bias.tolist() == [step] * 4
