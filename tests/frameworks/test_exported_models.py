"""`run` and `report` on what PyTorch's two exporters make of vision models."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import reference_models
import vision_models
from conftest import BINARY, ROOT, execute, report


@pytest.mark.parametrize("dynamo", [True, False], ids=["dynamo", "torchscript"])
@pytest.mark.parametrize("name", vision_models.MODELS)
def test_the_results_are_onnx_runtimes(name, dynamo, monkeypatch):
    model, inputs = vision_models.exported(name, dynamo)
    [wanted] = reference_models.peer(model).run(None, inputs)
    arguments = reference_models.save(model, inputs, Path.cwd())
    monkeypatch.setenv("LD_LIBRARY_PATH", str(ROOT / "target/stand-in"))
    for device in ["cpu", "cuda"]:
        flags = ["--device", device, "--outputs", device, "--tune", "off", "--steps", 1, "--warm-up", 0, "--json"]
        [summary] = json.loads(execute(BINARY, "run", *arguments, *flags).stdout)["recordings"]
        assert summary["warnings"] == []
        got = onnx.numpy_helper.to_array(onnx.load_tensor(f"{device}/output_0.pb"))
        np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-4 * np.abs(wanted).max(), strict=True)

    one, two = (report("model.onnx", "--dim", f"batch={batch}")["graph"] for batch in [1, 2])
    assert two["macs"] == 2 * one["macs"] > 0
    assert two["peak_activation_bytes"] > one["peak_activation_bytes"]
