"""The executor computes what ONNX says, and what ONNX Runtime computes."""

import gzip
import json
import os
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
import reference_models
from conftest import FIXTURES, ROOT
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from running import assert_close, execute, model_of

TYPES = {onnx.TensorProto.FLOAT, onnx.TensorProto.INT32, onnx.TensorProto.INT64, onnx.TensorProto.BOOL}


# This case's mean counts taps that are beyond the padding. ONNX Runtime's does not, and nor does ours.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
# The manual says that these forms are not supported.
REFUSED = r"resize.*(antialias|exclude_outside|tf_)|mod_.*float|prelu.*int"


def documented_ops():
    section = (ROOT / "docs/running.md").read_text().split("## Ops")[1].split("\n## ")[0]
    return set(re.findall(r"`(\w+)`", "".join(line for line in section.splitlines() if line.startswith("|"))))


@pytest.fixture(scope="session")
def conformance_cases():
    ops = documented_ops()

    def is_in_scope(case):
        graph = case.model.graph
        attributes = [attribute for node in graph.node for attribute in node.attribute]
        types = {value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]}
        types |= {each.i for each in attributes if each.name == "to"}
        types |= {each.t.data_type for each in attributes if each.HasField("t")}
        # These expect the numbers of NumPy's generator.
        is_random = case.name.startswith("test_training_dropout") and "zero_ratio" not in case.name
        is_refused = re.search(REFUSED, case.name)
        return {node.op_type for node in graph.node} <= ops and types <= TYPES and not is_random and not is_refused

    with warnings.catch_warnings(action="ignore"):
        cases = list(filter(is_in_scope, collect_testcases(None)))
    # A case uses the opset that last changed its op, which for some is an older one.
    for case in cases:
        case.model.opset_import[0].version = max(case.model.opset_import[0].version, 9)
    # ONNX has no case of CastLike between these types.
    assert ops - {node.op_type for case in cases for node in case.model.graph.node} <= {"CastLike"}
    return cases


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def test_every_conformance_case_of_the_documented_ops(conformance_cases, device):
    failures = []
    for case in conformance_cases:
        inputs, wanted = case.data_sets[0]
        if case.name == DISPUTED:
            wanted = reference_models.peer(case.model).run(None, {"x": inputs[0]})
        try:
            outputs, _ = execute(case.model, dict(enumerate(map(as_array, inputs))), device)
            for got, want in zip(outputs, map(as_array, wanted), strict=True):
                np.testing.assert_allclose(got, want, rtol=case.rtol, atol=max(case.atol, 1e-6), strict=True)
        except AssertionError as error:
            failures.append(f"{case.name}: {error}"[:400])
    assert not failures, "\n".join(failures)


def assert_matches_peer(model, inputs, device, *flags):
    outputs, report = execute(model, inputs, device, *flags)
    for got, want in zip(outputs, reference_models.peer(model).run(None, inputs), strict=True):
        assert_close(got, want)
    return outputs, report


@pytest.mark.parametrize("name", ["bert", "gpt2", "llama", "llama_unmasked"])
def test_transformers_as_pytorch_exports_them(name, device):
    model = onnx.load_from_string(gzip.decompress((FIXTURES / f"onnx/{name}.onnx.gz").read_bytes()))
    tokens = np.random.default_rng(0).integers(32, size=(3, 11))
    inputs = {"input_ids": tokens, "attention_mask": (np.arange(11) < [[11], [7], [2]]).astype(np.int64)}
    assert_matches_peer(model, {value.name: inputs[value.name] for value in model.graph.input}, device)


@pytest.mark.parametrize("name", ["densenet121", "inception_v1", "resnet50", "shufflenet", "squeezenet"])
def test_image_models(name):
    assert_matches_peer(*reference_models.light(name), "cpu", "--algorithm", "winograd", "--algorithm", "im2col-rten")
    [logits], _ = assert_matches_peer(*reference_models.light(name), "cpu")
    if corpus := os.environ.get("HIGHWATER_CORPUS"):
        truth = json.loads(Path(corpus, f"onnx-xla/onnx/light_{name}.expected.json").read_text())
        assert_close(logits.ravel(), np.float32(truth["seeded"]["values"]))


def test_an_image_model_on_each_device(device):
    assert_matches_peer(
        *reference_models.light("shufflenet"), device, "--threads", 3, "--tune", "vote" if device == "cpu" else "off"
    )


def test_minilm():
    assert_matches_peer(*reference_models.minilm(), "cpu", "--tune", "race")


GRAPHS = {
    "one tensor as both inputs": "y = Mul(x, x)",
    "an input that is needed again": "a = Relu(x) b = Neg(a) y = Sub(a, b)",
    "an input that a view still needs": "a = Relu(x) v = Identity(a) b = Neg(a) y = Sub(v, b)",
    "a sum that reads its first input last": "a = Relu(x) b = Neg(x) y = Sum(a, b, a)",
    "an output that is also read": "y = Relu(x) unread = Neg(y)",
    "an input that is the output": "y = Identity(x)",
    "a weight that is the output": "y = Neg(w)",
    "a weight that would be overwritten": "y = Add(w, x)",
    "a shape from data": "n = Shape(x) m = Cast<to=1>(n) p = Mul(m, one) s = Cast<to=7>(p) y = Reshape(x, s)",
}


@pytest.mark.parametrize("body", GRAPHS.values(), ids=GRAPHS.keys())
def test_buffers_are_shared_only_where_that_is_safe(body, device):
    random = np.random.default_rng(0)
    model = model_of(
        f"g (float[3, 70] x, float[2] one) => (float[3, 70] y) {{ {body} }}", {"w": random.random((3, 70), np.float32)}
    )
    inputs = {"x": random.standard_normal((3, 70), np.float32), "one": np.ones(2, np.float32)}
    [got], _ = execute(model, inputs, device)
    assert_close(got, reference_models.peer(model).run(None, inputs)[0])


ODD_CASES = {
    "a window larger than its input": "y = MaxPool<kernel_shape=[9, 9], strides=[3, 3], ceil_mode=1>(x)",
    "valid with ceiling": 'y = AveragePool<kernel_shape=[2, 3], strides=[4, 3], ceil_mode=1, auto_pad="VALID">(x)',
    "ten dimensions": "wide = Unsqueeze(x, first) y = Tile(wide, twos)",
    "a range of floats": "y = Range(zero, end, step)",
    "limits of one element": "one = ReduceMean<keepdims=0>(x) y = Clip(one, low)",
}


@pytest.mark.parametrize("body", ODD_CASES.values(), ids=ODD_CASES.keys())
def test_odd_cases(body, device):
    weights = {
        "first": np.array([2]),
        "twos": np.full(5, 2),
        "low": np.float32([0.9]),
        "unread": np.ones(2, np.float64),
    }
    weights |= {"zero": np.float32(0), "end": np.float32(0.3), "step": np.float32(0.1)}
    model = model_of(f"g (float[2, 2, 8, 7] x) => (float[] y) {{ {body} }}", weights)
    assert_matches_peer(model, {"x": np.random.default_rng(0).random((2, 2, 8, 7), np.float32)}, device)


def test_random_convolutions(device):
    random = np.random.default_rng(1)
    for _ in range(30):
        rank, groups = int(random.integers(1, 4)), int(random.choice([1, 1, 2, 3]))
        kernel, strides, dilations = (random.integers(1, limit, rank).tolist() for limit in (4, 3, 3))
        pads = random.integers(0, 3, 2 * rank).tolist()
        depth, share = random.integers(1, 4, 2).tolist()
        image = random.standard_normal((2, groups * depth, *random.integers(5, 12, rank)), np.float32)
        weights = {"w": random.standard_normal((groups * share, depth, *kernel), np.float32)}
        settings = f"group={groups}, strides={strides}, dilations={dilations}, pads={pads}"
        model = model_of(f"g (float{list(image.shape)} x) => (float[] y) {{ y = Conv<{settings}>(x, w) }}", weights)
        assert_matches_peer(model, {"x": image}, device)
        # Tuning compares every other algorithm with the plain one.
        _, report = assert_matches_peer(model, {"x": image}, device, "--tune", "vote")
        assert not report["warnings"]


def test_dropout_in_training_keeps_the_mean(device):
    weights = {"ratio": np.float32(0.25), "training": np.bool_(True)}
    model = model_of(
        "g (float[40000] x) => (float[] y, bool[] kept) { y, kept = Dropout(x, ratio, training) }", weights
    )
    (got, kept), _ = execute(model, {"x": np.full(40000, 3, np.float32)}, device)
    np.testing.assert_allclose(got, kept * 4)
    assert kept.mean() == pytest.approx(0.75, abs=0.01)
