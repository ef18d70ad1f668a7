"""Record training steps on the CPU at several sizes, and compare `highwater predict` with the larger ones.

Needs PyTorch. Recordings already in the folder are kept.
"""

import argparse
import json
import subprocess
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile, schedule

BINARY = Path(__file__).resolve().parent.parent / "target/release/highwater"
Task = tuple[nn.Module, torch.Tensor, torch.Tensor]


def convnet(batch: int) -> Task:
    layers: list[nn.Module] = []
    for inputs, outputs in [(3, 32), (32, 64), (64, 128), (128, 256), (256, 512)]:
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(2048, 1024), nn.ReLU(), nn.Linear(1024, 100))
    return model, torch.randn(batch, 3, 64, 64), torch.randint(100, (batch,))


def transformer(batch: int, tokens: int = 64) -> Task:
    layers = [nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True) for _ in range(4)]
    model = nn.Sequential(nn.Embedding(4096, 256), *layers, nn.Linear(256, 4096), nn.Flatten(0, 1))
    return model, torch.randint(4096, (batch, tokens)), torch.randint(4096, (batch * tokens,))


def transformer_by_length(tokens: int) -> Task:
    return transformer(2, tokens)


CASES: list[tuple[Callable[[int], Task], list[int], list[int]]] = [
    (convnet, [2, 4], [16, 32]),
    (transformer, [2, 4], [16, 32]),
    (transformer_by_length, [32, 64, 128], [512, 1024]),
]


def record(task: Callable[[int], Task], size: int, folder: Path) -> Path:
    path = folder / f"{task.__name__}-{size}.json"
    if not path.exists():
        model, inputs, targets = task(size)
        optimizer = torch.optim.AdamW(model.parameters())
        window = schedule(wait=0, warmup=1, active=1, repeat=1)
        with profile(activities=[ProfilerActivity.CPU], profile_memory=True, with_stack=True, schedule=window) as run:
            for _ in range(2):
                nn.functional.cross_entropy(model(inputs), targets).backward()
                optimizer.step()
                optimizer.zero_grad()
                run.step()
        run.export_chrome_trace(str(path))
    return path


def ask(*arguments: object) -> str:
    return subprocess.run(
        [BINARY, *map(str, arguments), "--json"], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder: Path = parser.parse_args().folder
    folder.mkdir(exist_ok=True)
    paths = {(task, size): record(task, size, folder) for task, small, large in CASES for size in small + large}
    for task, small, large in CASES:
        samples = [f"--sample={size}={paths[task, size]}" for size in small]
        for size in large:
            predicted = json.loads(ask("predict", *samples, "--batch", size))["peak"]["allocated_bytes"]
            real = json.loads(ask("report", paths[task, size]))["recordings"][0]["memory"][0]["peak"]["allocated_bytes"]
            print(f"{task.__name__}, {small} to {size}: {predicted:,} for {real:,} ({predicted / real - 1:+.3%})")


if __name__ == "__main__":
    main()
