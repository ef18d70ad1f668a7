"""Programs for Highwater's allocator on the virtual GPU. The argument names the function to run."""

import ctypes
import json
import sys

import torch

MIB = 1 << 20
LOCATION_IS_DEVICE = 1
READ_AND_WRITE = 3


def block(mib, device=0):
    return torch.empty(mib * MIB, dtype=torch.uint8, device=device)


def can_reach(device, tensor):
    flags = ctypes.c_uint64()
    location = (ctypes.c_int * 2)(LOCATION_IS_DEVICE, device)
    last_byte = ctypes.c_uint64(tensor.data_ptr() + tensor.nbytes - 1)
    assert ctypes.CDLL("libcuda.so.1").cuMemGetAccess(ctypes.byref(flags), location, last_byte) == 0
    return flags.value == READ_AND_WRITE


def peers():
    source = block(8, 0)
    before = can_reach(1, source)
    target = source.to(1)
    later = block(64, 1)
    return {"before": before, "after": [can_reach(1, source), can_reach(0, target), can_reach(0, later)]}


def running_out():
    held = block(600)
    try:
        block(600)
    except torch.cuda.OutOfMemoryError as error:
        return {"message": str(error), "failures": torch.cuda.memory_stats()["num_ooms"], "held": held.nbytes}


def convolving():
    torch.backends.cudnn.benchmark = True
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 3), torch.nn.ReLU(), torch.nn.Conv2d(16, 16, 3)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    images = torch.empty(8, 3, 256, 256, device="cuda")
    for _ in range(4):
        optimizer.zero_grad()
        loss = model(images).sum()  # forward
        loss.backward()
        optimizer.step()
    return {"peak": torch.cuda.max_memory_allocated()}


print(json.dumps(globals()[sys.argv[1]]()))
