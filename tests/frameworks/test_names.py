"""A recording speaks the model's language: its modules, lines, shapes and roles, and who keeps a leak."""

import sys
from pathlib import Path

import pytest
from conftest import (
    BINARY,
    GIB,
    PROGRAMS,
    execute,
    measured_roles,
    memory_of,
    python,
    record,
    report,
    site_marked,
    warning_codes,
)

KIB = 1024
# The sizes in names/blocks.py.
LAYERS = 3
WEIGHT_BYTES = 32 * 128 * 4

KERAS_TRAINING = """
import keras, numpy
model = keras.Sequential([keras.layers.Dense(256, use_bias=False)])
model.compile("adam", "mse")
rows = numpy.ones((48, 256), "float32")
model.fit(rows, rows, batch_size=4, verbose=0)
"""


@pytest.fixture(params=["cpu", "cuda:0"])
def device(request):
    if request.param != "cpu":
        request.getfixturevalue("virtual_gpu")()
    return request.param


def shares(rows):
    return {row["name"]: row["bytes"] for row in rows}


def role_bytes(live, name):
    return sum(role["bytes"] for role in live["roles"] if role["role"] == name)


@pytest.mark.every_pytorch
def test_blocks_have_their_modules_lines_shapes_and_roles(device):
    record(python("names/blocks.py", device.removesuffix(":0")))
    summary = report("recording.highwater", "--rows", 100)
    assert warning_codes(summary) == set()
    memory = memory_of(summary, device)
    assert memory["steps"]["count"] == 6 and memory["leaks"] == []

    # The peak comes near the end of a forward pass, when all that it saved for the first layer is still there.
    live = memory["live_at_peak"]
    tensors = [block for block in live["largest"] if block["shape"]]
    first_layer = [block for block in tensors if (block["module"] or "").startswith("layers.0.")]
    facts = sorted((block["module"], block["role"], block["dtype"], block["shape"]) for block in first_layer)
    assert facts == [
        ("layers.0.mlp", "activations", "bfloat16", [1024, 128]),
        ("layers.0.mlp.down_proj", "activations", "bfloat16", [1024, 32]),
        *[("layers.0.mlp.down_proj", "optimizer-state", "float32", [32, 128])] * 2,
        ("layers.0.mlp.down_proj", "parameters", "float32", [32, 128]),
        ("layers.0.mlp.down_proj", "weight-copies", "bfloat16", [32, 128]),
        ("layers.0.mlp.gate_proj", "activations", "bfloat16", [1024, 32]),
        *[("layers.0.mlp.gate_proj", "optimizer-state", "float32", [128, 32])] * 2,
        ("layers.0.mlp.gate_proj", "parameters", "float32", [128, 32]),
        ("layers.0.mlp.gate_proj", "weight-copies", "bfloat16", [128, 32]),
    ]
    [rectified] = [block for block in first_layer if block["module"] == "layers.0.mlp"]
    assert rectified["site"] == site_marked("names/blocks.py", "rectifies")

    # What the closure makes inside the optimizer's step is no part of its state.
    parameter_bytes = 2 * LAYERS * WEIGHT_BYTES + 128 * 4
    assert role_bytes(live, "parameters") == parameter_bytes
    assert role_bytes(live, "optimizer-state") == pytest.approx(2 * parameter_bytes, abs=64)
    in_layers = sum(size for name, size in shares(live["modules"]).items() if name and ".mlp" in name)
    assert shares(live["module_groups"])["layers.*.mlp"] == in_layers
    assert any("/layers.1.mlp.gate_proj/" in node["name"] for node in summary["time"]["top_nodes"])


@pytest.mark.every_pytorch
def test_a_failure_in_the_backward_pass_names_the_forward_line_and_module(virtual_gpu):
    virtual_gpu(total_bytes=GIB)
    result = record(python("names/blocks.py", "cuda", "fail"), status=1)
    [oom] = memory_of(report(), "cuda:0")["ooms"]
    site = site_marked("names/blocks.py", "selects")
    assert (oom["site"], oom["module"], oom["is_in_backward_of_site"]) == (site, "head", True)
    assert f"the backward pass of names/{Path(site).name}, in head." in " ".join(result.stderr.split())


@pytest.mark.every_pytorch
def test_each_leak_says_who_keeps_it(device):
    result = record(python("names/leaks.py", device))
    leaks = memory_of(report(), device)["leaks"]
    found = {leak["site"]: (leak["bytes_per_step"], leak["keeper"]) for leak in leaks}
    expected = {
        "graph": (60, "autograd-graph", "total"),
        "container": (50, "container", "meter.history['outputs'][...]"),
        "attribute": (40, "attribute", "meter.seen"),
        "cycle": (30, "cycle", "Batch"),
        "variable": (20, "variable", "scores"),
        "evaluation": (10, "container", "predictions[...]"),
    }
    assert found == {
        site_marked("names/leaks.py", mark): (kibibytes * KIB, {"kind": kind, "name": name})
        for mark, (kibibytes, kind, name) in expected.items()
    }
    assert "The autograd graph of total keeps them. Use .detach()" in " ".join(result.stderr.split())


@pytest.mark.every_pytorch
def test_a_compiled_optimizer_has_its_state_and_its_steps():
    record(python("names/compiled_optimizer.py"))
    summary = report("recording.highwater", "--at", "end")
    assert summary["coverage"]["steps"] == 7
    roles = measured_roles(memory_of(summary, "cpu")["live_at"])
    assert roles["optimizer-state"] == 2 * 256 * 256 * 4 + 4


@pytest.mark.every_pytorch
def test_later_models_and_optimizers_have_their_steps_names_and_roles():
    record(python("names/phases.py"))
    summary = report("recording.highwater", "--at", "end", "--rows", 100)
    assert warning_codes(summary) == {"uncounted-weights"}
    # The second optimizer takes over when it steps for the second time.
    assert summary["coverage"]["steps"] == 5 + 4
    blocks = memory_of(summary, "cpu")["live_at"]["largest"]
    assert {(block["module"], block["role"], block["bytes"] // KIB) for block in blocks} >= {
        ("encoder", "parameters", 32),
        ("project", "gradients", 16),
        ("average.project", "parameters", 16),
        ("head.0", "optimizer-state", 8),
        ("scripted.0", "parameters", 4),
    }


def test_the_trainer_has_optimizer_steps_and_the_models_own_names(virtual_gpu):
    virtual_gpu()
    record(python("names/llama.py", "train"))
    summary = report()
    assert summary["coverage"]["steps"] == 6
    live = memory_of(summary, "cuda:0")["live_at_peak"]
    assert "model.layers.*.mlp" in shares(live["module_groups"])
    assert any(name and name.endswith(".mlp.gate_proj") for name in shares(live["modules"]))
    assert role_bytes(live, "optimizer-state") == pytest.approx(2 * role_bytes(live, "parameters"), abs=512)
    assert role_bytes(live, "unknown") < 0.01 * live["bytes"]
    assert memory_of(summary, "cuda:0")["leaks"] == []
    # Each weight has three products for each token. Attention has two forward and five backward, in each layer.
    tokens = 2 * 2 * 128
    weight_count = 4 * (4 * 64 * 64 + 3 * 64 * 512) + 64 * 99
    flops = 2 * tokens * (3 * weight_count + 4 * 7 * 128 * 64)
    assert summary["time"]["roofline"]["step_flops"] == flops


def test_generating_has_steps_and_a_kv_cache_that_is_no_leak():
    record(python("names/llama.py", "generate"), "--skip", 5, "--steps", 2)
    assert "memory: the whole run; time: steps 6 to 7 of 40" in execute(BINARY, "report", "recording.highwater").stdout
    memory = memory_of(report(), "cpu")
    # Four layers keep keys and values for eight sequences of 41 tokens. One of them may be in the middle of growing.
    cache_bytes = 4 * 2 * 8 * 41 * 64 * 4
    assert role_bytes(memory["live_at_peak"], "kv-cache") == pytest.approx(cache_bytes, rel=0.15)
    assert not any("cache_utils" in leak["site"] or leak["bytes_per_step"] > KIB for leak in memory["leaks"])


def test_lightning_has_only_its_optimizers_state(virtual_gpu):
    virtual_gpu()
    record(python("dry_run/with_lightning.py", "bf16-mixed"))
    summary = report()
    live = memory_of(summary, "cuda:0")["live_at_peak"]
    assert summary["coverage"]["steps"] == 8
    assert role_bytes(live, "optimizer-state") == 2 * 1024 * 1024 * 4
    assert summary["time"]["roofline"]["step_flops"] == 2 * 2 * 16 * 1024 * 1024


def test_fsdp_on_gloo_has_communication_buffers_and_no_leak():
    launcher = [Path(sys.executable).with_name("torchrun"), "--standalone", "--local-addr=127.0.0.1"]
    record([*launcher, "--nproc-per-node=2", PROGRAMS / "names/sharded.py"], "-o", "job/")
    memory = memory_of(report("job/rank1.highwater", "--at", "end"), "cpu")
    assert memory["steps"]["count"] == 8 and memory["leaks"] == []
    shard_bytes = 4 * 256 * 512 * 4
    assert measured_roles(memory["live_at"])["parameters"] == shard_bytes
    assert role_bytes(memory["live_at_peak"], "communication") >= 512 * 512 * 4


def test_keras_on_pytorch_has_its_batches_as_steps_and_its_optimizers_state(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    record([sys.executable, "-c", KERAS_TRAINING])
    summary = report("recording.highwater", "--at", "end")
    assert summary["coverage"]["steps"] == 12
    roles = measured_roles(memory_of(summary, "cpu")["live_at"])
    assert roles["optimizer-state"] == pytest.approx(2 * 256 * 256 * 4, abs=16)
