"""Runs a script with PyTorch's profiler on from its first line, and prints the highest total of the CPU's allocator."""

import json
import runpy
import sys
import tempfile

import torch

del sys.argv[0]
with torch.profiler.profile(profile_memory=True) as profile:
    runpy.run_path(sys.argv[0])
with tempfile.NamedTemporaryFile("r", suffix=".json") as file:
    profile.export_chrome_trace(file.name)
    with open(file.name, encoding="utf-8") as trace:
        events = json.load(trace)["traceEvents"]
print(max(event["args"]["Total Allocated"] for event in events if event.get("name") == "[memory]"))
