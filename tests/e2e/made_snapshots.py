"""PyTorch memory snapshots that are made for one test of the viewer."""

import pickle
from pathlib import Path

KIB = 1024
MIB = 1024 * KIB
SEGMENT_BYTES = 2 * MIB


def frame(filename, line, name="step"):
    return {"filename": filename, "line": line, "name": name}


def saved(snapshot):
    Path("snapshot.pickle").write_bytes(pickle.dumps(snapshot))
    return "snapshot.pickle"


def small_leak(steps=8, ends_in_failure=False):
    """Line 99 keeps 64 KiB in each step. Lines 1 to 12 each hold far more for a while, and so take every colour."""
    trace = []

    def add(action, address, size, line):
        trace.append({"action": action, "addr": address, "size": size, "frames": [frame("train.py", line)]})

    for step in range(steps):
        for line in range(1, 13):
            add("alloc", line << 30, line * MIB, line)
        add("alloc", step * MIB, 64 * KIB, 99)
        for line in range(1, 13):
            add("free_completed", line << 30, line * MIB, line)
    if ends_in_failure:
        trace.append({"action": "oom", "size": 1 << 40, "device_free": 0, "frames": []})
        for step in range(steps):
            add("free_completed", step * MIB, 64 * KIB, 99)
    return saved({"segments": [], "device_traces": [trace]})


def small_blocks(segments, blocks_in_each):
    """Full segments of equal blocks from line 1, and at the highest address one with a single block from line 2."""
    made = []
    for index in range(segments + 1):
        count, line = (blocks_in_each, 1) if index < segments else (1, 2)
        size = SEGMENT_BYTES // count
        block = {"size": size, "requested_size": size, "state": "active_allocated", "frames": [frame("train.py", line)]}
        place = {"device": 0, "stream": 0, "address": (index + 1) * SEGMENT_BYTES, "segment_type": "small"}
        made.append({**place, "total_size": SEGMENT_BYTES, "blocks": [dict(block) for _ in range(count)]})
    return saved({"segments": made, "device_traces": [[]]})


def one_block_on_each_device(frames, devices=1):
    """`frames` has the innermost first."""
    traces = [[{"action": "alloc", "addr": 0, "size": MIB, "frames": frames}] for _ in range(devices)]
    return saved({"segments": [], "device_traces": traces})
