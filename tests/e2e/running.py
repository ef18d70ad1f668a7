"""Helpers for the tests of `highwater run`."""

from pathlib import Path

import numpy as np
import onnx
import reference_models
from conftest import ask
from onnx import helper, numpy_helper


def model_of(text, weights=None, opset=20):
    """From a graph in ONNX's text syntax."""
    graph = onnx.parser.parse_graph(text)
    graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in (weights or {}).items())
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


def saved(model, inputs=None):
    return reference_models.save(model, inputs or {}, Path.cwd())


def execute(model, inputs, device, *flags):
    """The outputs of one step, and the report."""
    once = ["--steps", 1, "--warm-up", 0, *([] if "--tune" in flags else ["--tune", "off"])]
    [report] = ask("run", *saved(model, inputs), "--device", device, "--outputs", "got", *once, *flags)["recordings"]
    outputs = [onnx.load_tensor(f"got/output_{index}.pb") for index in range(len(model.graph.output))]
    return [numpy_helper.to_array(tensor) for tensor in outputs], report


def assert_close(got, want, part=1e-4):
    """Within a part of the largest value."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    np.testing.assert_allclose(got, want, rtol=0, atol=part * np.abs(want).max(initial=0))
