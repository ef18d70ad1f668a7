"""It prints the figures for docs/measurements.md; run pytest with -s to see them."""

import shutil

import pytest
from conftest import device, execute, python, record, report, said


@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="there is no GPU")
def test_training_is_the_same_with_each_allocator():
    runs = {"unrecorded": said(execute(*python("train_on_gpu.py")))}
    for allocator in ("pytorch", "highwater"):
        runs[allocator] = said(record(python("train_on_gpu.py"), "--allocator", allocator))
        assert runs[allocator]["losses"] == pytest.approx(runs["unrecorded"]["losses"], rel=1e-3)
        peak = device(report(), "cuda:0")["peak"]
        assert peak["reserved_bytes"] == runs[allocator]["reserved"]
        assert peak["allocated_bytes"] == pytest.approx(runs[allocator]["allocated"], rel=0.001)
    for name, run in runs.items():
        print(f"{name}: {run['step_seconds'] * 1e3:.2f} ms a step, {run['reserved']:,} bytes reserved")
