"""PyTorch's own features under Highwater's allocator, on the virtual GPU."""

import sys

import pytest
from conftest import GIB, MIB, ROOT, memory_of, printed_json, python, record, report, site_marked

pytestmark = pytest.mark.every_pytorch

PLUG_IN = ("--allocator", "highwater")
PROGRAM = "on_gpu/under_plug_in.py"


def test_the_gpus_that_a_program_uses_can_reach_each_others_pages(virtual_gpu):
    virtual_gpu(count=2)
    assert printed_json(record(python(PROGRAM, "peers"), *PLUG_IN)) == {"before": False, "after": [True] * 3}


def test_running_out_raises_pytorchs_own_error(virtual_gpu):
    virtual_gpu(total_bytes=GIB)
    figures = printed_json(record(python(PROGRAM, "running_out"), *PLUG_IN))
    assert figures["message"].startswith("CUDA out of memory") and "600" in figures["message"]
    assert figures["failures"] == 1


def test_cudnn_may_benchmark_and_blocks_have_their_lines_and_modules(virtual_gpu):
    virtual_gpu()
    figures = printed_json(record(python(PROGRAM, "convolving"), *PLUG_IN))
    memory = memory_of(report(), "cuda:0")
    assert memory["peak"]["allocated_bytes"] == figures["peak"] > 64 * MIB
    live = memory["live_at_peak"]
    assert site_marked(PROGRAM, "forward") in {block["site"] for block in live["largest"]}
    assert {"0", "1"} <= {module["name"].split(".")[-1] for module in live["modules"] if module["name"]}


@pytest.mark.parametrize("feature", ["statistics", "graphs"])
def test_a_feature_that_leans_on_the_allocator_works(virtual_gpu, feature):
    """The program makes the assertions, since it also runs on real cards."""
    virtual_gpu()
    is_card_real = False
    program = [sys.executable, ROOT / "tests/gpu/programs/allocator_features.py", feature, is_card_real]
    figures = printed_json(record(program, *PLUG_IN))
    assert memory_of(report(), "cuda:0")["peak"]["allocated_bytes"] >= 96 * MIB, figures
