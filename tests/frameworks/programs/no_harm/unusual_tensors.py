"""Unusual tensors, before a window and inside one. The program ends with a status of its own."""

import sys

import torch
from training import build, train


def use_unusual_tensors():
    sparse = torch.eye(4).to_sparse_csr()
    nested = torch.nested.nested_tensor([torch.ones(2, 3), torch.ones(4, 3)])
    jagged = torch.nested.nested_tensor([torch.ones(2, 3), torch.ones(4, 3)], layout=torch.jagged)
    kept.extend([sparse, nested, jagged, torch.eye(4).to_sparse()])
    print((sparse @ torch.ones(4, 2)).sum(), (nested * 2).unbind()[1].sum(), (jagged + 1).values().sum())
    # PyTorch refuses this while its profiler has the shape of either tensor. By now the window has one whole step.
    if len(kept) >= 16:
        first, second = torch.ones(2) + 1, torch.ones(3)
        print(first.sum(), torch.utils.swap_tensors(first, second), first.sum())


class Watched(torch.nn.Parameter):
    @classmethod
    def __torch_function__(cls, function, types, arguments=(), keywords=None):
        print(function.__name__)
        return super().__torch_function__(function, types, arguments, keywords or {})


idle = torch.nn.Module()
idle.register_buffer("copy_on_write", torch.ones(4)._lazy_clone())
idle.watched = Watched(torch.ones(4))
idle.lazy = torch.nn.LazyLinear(4)
kept = []
use_unusual_tensors()
print(train(*build(), steps=6, each_step=use_unusual_tensors))
print(torch._C._is_cow_tensor(idle.copy_on_write), idle.lazy.has_uninitialized_params())
sys.exit(3)
