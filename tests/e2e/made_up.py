"""Small recordings that the tests write for themselves."""

import gzip
import json
import pickle
from pathlib import Path

from conftest import ROOT

BATCH_2 = ROOT / "examples/resnet18-b2.pt.trace.json.gz"
BATCH_4 = ROOT / "examples/resnet18-b4.pt.trace.json.gz"
MIB = 1 << 20


def write_profiled_job(names):
    """One profile for each name, whose rank only the contents tell. The last rank is late, and rank 1 holds most."""
    for rank, name in enumerate(names):
        span = {"ph": "X", "pid": 1, "tid": 1, "ts": 0}
        collective_us = 100 if rank == len(names) - 1 else 400 + rank
        size = (64 if rank == 1 else 8 + rank) * MIB
        block = {"Device Type": 1, "Device Id": rank, "Addr": 512, "Bytes": size, "Total Allocated": size}
        events = [
            {**span, "cat": "user_annotation", "name": "ProfilerStep#1", "dur": 1000 + rank},
            {**span, "cat": "kernel", "name": "ncclKernel_AllReduce", "tid": 7, "dur": collective_us},
            {"ph": "i", "name": "[memory]", "pid": 1, "tid": 1, "ts": 1, "args": block},
        ]
        Path(name).write_text(json.dumps({"distributedInfo": {"rank": rank}, "traceEvents": events}))
    return names


def write_two_gpu_run(name, batch):
    """A snapshot in which both GPUs grow with the batch, and the second one holds more. It draws a warning."""
    traces = []
    for gpu in range(2):
        sizes = [30 * MIB, batch * (gpu + 1) * 3 * MIB, batch * MIB]
        frames = [[{"filename": "train.py", "line": line, "name": "step"}] for line in range(len(sizes))]
        traces.append([{"action": "alloc", "addr": n << 32, "size": sizes[n], "frames": frames[n]} for n in range(3)])
        traces[gpu].append({"action": "from_a_later_pytorch", "addr": 0, "size": 0})
    Path(name).write_bytes(pickle.dumps({"segments": [], "device_traces": traces}))
    return name


def write_cut_short(source, name, share):
    text = gzip.decompress(source.read_bytes())
    Path(name).write_bytes(text[: int(len(text) * share)])
    return name
