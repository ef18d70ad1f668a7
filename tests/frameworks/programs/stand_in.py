"""Programs that only allocate, since the stand-in's GPU of 1 GiB runs none of PyTorch's kernels.

The argument names the function to run. Its result is printed as JSON.
"""

import ctypes
import json
import os
import sys
import threading
import time

import torch

driver = ctypes.CDLL("libcuda.so.1")


def block(mib):
    return torch.empty(mib << 20, dtype=torch.uint8, device="cuda")


def failure(action):
    """The type and the message of the error that the action raises."""
    try:
        action()
    except RuntimeError as error:
        return [type(error).__name__, str(error)]


def fragmented():
    """Leaves a small block in each large segment, so that a request fails though enough is cached."""
    large = [block(240) for _ in range(4)]
    del large
    pins = [block(130) for _ in range(4)]
    return [block(200), pins]


def caught():
    """Catches an out-of-memory error, and then allocates until it has left a short history."""
    held = block(600)
    error = failure(lambda: block(600))
    del held
    for _ in range(200):
        block(1)
    return error


def crowded():
    """Runs out because memory is held outside PyTorch."""
    address = ctypes.c_void_p()
    held = block(100)
    assert driver.cudaMalloc(ctypes.byref(address), ctypes.c_size_t(700 << 20)) == 0
    return [failure(lambda: block(400)), held.nbytes]


def training():
    weight = torch.nn.Parameter(torch.empty(4 << 20, device="cuda"))

    class StateOnlyOptimizer(torch.optim.Optimizer):
        def step(self):
            if not self.state[weight]:
                self.state[weight]["moments"] = block(32)

    optimizer = StateOnlyOptimizer([weight], {})
    outside = ctypes.c_void_p()
    assert driver.cudaMalloc(ctypes.byref(outside), ctypes.c_size_t(100 << 20)) == 0
    for _ in range(8):
        weight.grad = None
        activations = block(64)
        weight.grad = torch.empty(4 << 20, device="cuda")
        del activations
        optimizer.step()
    return [torch.cuda.max_memory_allocated(), optimizer]


def waiting():
    held = [block(100)]
    print(os.getpid(), flush=True)
    while held:
        time.sleep(0.1)


def served():
    tensors = [block(3), torch.empty(0, device="cuda"), torch.empty(1000, device="cuda")]
    # The stand-in's memory is the host's.
    ctypes.memset(tensors[0].data_ptr(), 7, 3 << 20)
    return [[tensor.data_ptr() for tensor in tensors], torch.cuda.memory_allocated()]


def delayed():
    """Frees a tensor that a blocked stream still uses, and gives the addresses before, meanwhile and afterwards."""
    stream = torch.cuda.Stream()
    gate = threading.Event()

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    def wait_for_gate(_):
        gate.wait()

    tensor = block(8)
    first = tensor.data_ptr()
    assert driver.cuLaunchHostFunc(ctypes.c_void_p(stream.cuda_stream), wait_for_gate, None) == 0
    tensor.record_stream(stream)
    del tensor
    while_busy = block(8).data_ptr()
    gate.set()
    stream.synchronize()
    return [first, while_busy, block(8).data_ptr()]


program = globals()[sys.argv[1]]
result = program()
# Some results hold tensors, only to keep them alive.
print(json.dumps(result, default=lambda _: None))
