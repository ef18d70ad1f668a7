"""Prints the card, and the versions of what runs on it."""

import importlib.metadata
import json
import os
import platform
import shutil
import subprocess

import torch

free_bytes, total_bytes = torch.cuda.mem_get_info()
description = {
    "card": torch.cuda.get_device_name(),
    "total_bytes": total_bytes,
    "free_bytes": free_bytes,
    "cores": len(os.sched_getaffinity(0)),
    "python": platform.python_version(),
    "cuda": torch.version.cuda,
    "cudnn": torch.backends.cudnn.version(),
}
if shutil.which("nvidia-smi"):
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    description["driver"] = subprocess.run(query, capture_output=True, text=True, check=False).stdout.strip()
for distribution in importlib.metadata.distributions():
    if distribution.name.startswith("cupy") or distribution.name in ["torch", "transformers", "lightning", "jax"]:
        description[distribution.name] = distribution.version
print(json.dumps(description))
