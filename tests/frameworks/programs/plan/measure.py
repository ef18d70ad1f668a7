"""Lets a program tell the tests what it asked the allocator for."""

import json

import torch


def print_requests():
    stats = torch.cuda.memory_stats()
    print(json.dumps({"peak": stats["requested_bytes.all.peak"], "total": stats["requested_bytes.all.allocated"]}))
