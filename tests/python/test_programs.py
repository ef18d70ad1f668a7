"""`dry_run` and `plan`, on a real PyTorch program."""

import sys
from pathlib import Path

import pytest
from samples import answer

import highwater

pytestmark = pytest.mark.torch

PROGRAM = """
import torch
print("the program's own output")
held = torch.empty(20 << 30, dtype=torch.uint8, device="cuda")
"""


@pytest.fixture
def program():
    Path("train.py").write_text(PROGRAM)
    return [sys.executable, Path("train.py")]


def test_a_dry_run_that_does_not_fit_is_an_answer(program, capsys):
    report = highwater.dry_run(program, gpu="t4", output=Path("kept.highwater"))
    assert report["recordings"][0]["dry_run"]["fits"] is False
    assert report == answer("report", "kept.highwater")
    assert "the program's own output" in capsys.readouterr().err


def test_a_plan_is_the_commands(program):
    plan = highwater.plan(program, gpu="a100-80gb", jobs=1)
    assert plan["fits"] is True
    assert plan == answer("plan", "--gpu=a100-80gb", "--jobs=1", "--", *program)
    assert [path.name for path in Path().iterdir()] == ["train.py"]
