"""Without running a model, Highwater finds the shapes that ONNX specifies and that ONNX Runtime computes."""

import gzip
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import reference_models
from conftest import FIXTURES, ask, run
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnxruntime import quantization
from running import model_of

OPS_WITH_RULES = """Attention ConvInteger ConvTranspose DepthToSpace DequantizeLinear DynamicQuantizeLinear Einsum GRU
    GridSample LSTM MatMulInteger OneHot Pad QLinearConv QLinearMatMul QuantizeLinear RMSNormalization RNN Resize RoiAlign
    RotaryEmbedding SpaceToDepth TopK Upsample"""


def fields(message, number):
    return [field.data for field in UnknownFieldSet(Empty.FromString(message)) if field.field_number == number]


def inferred_shapes(model, names, *flags):
    """The shape that the exported cost graph gives to each of these values, or None."""
    probed = onnx.ModelProto()
    probed.CopyFrom(model)
    probed.graph.ClearField("value_info")
    probed.graph.ClearField("output")
    probed.graph.node.extend(helper.make_node("Identity", [name], [f"probe {name}"], f"probe {name}") for name in names)
    onnx.save(probed, "probed.onnx")
    run("export", "probed.onnx", "--to", "cost-graph", "-o", "costs.pb", *flags)

    shapes = {}
    for node in fields(Path("costs.pb").read_bytes(), 1):
        for output in fields(node, 5):
            for shape in fields(output, 3):
                dims = tuple(sum(fields(dim, 1)) for dim in fields(shape, 2))
                is_unknown = fields(shape, 3)
                shapes[fields(node, 1)[0].decode()] = None if is_unknown else dims
    return [shapes.get(f"probe {name}") for name in names]


def as_tensor(value, name):
    tensor = onnx.TensorProto()
    tensor.CopyFrom(value if isinstance(value, onnx.TensorProto) else numpy_helper.from_array(np.asarray(value)))
    tensor.name = name
    return tensor


def test_no_conformance_case_gets_a_wrong_shape():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    wrong = []
    checked_ops = set()
    for case in cases:
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        graph = model.graph
        if not all(value.type.HasField("tensor_type") for value in [*graph.input, *graph.output]):
            continue
        inputs, outputs = case.data_sets[0]
        graph.initializer.extend(as_tensor(array, value.name) for array, value in zip(inputs, graph.input, strict=True))
        must_be_known = len(graph.node) == 1 and graph.node[0].op_type in OPS_WITH_RULES.split()
        # ONNX's 8-bit exponents are a type that Highwater does not have.
        must_be_known &= "e8m0" not in case.name
        for got, output in zip(inferred_shapes(model, [value.name for value in graph.output]), outputs, strict=True):
            if got != tuple(as_tensor(output, "").dims) and (got is not None or must_be_known):
                wrong.append((case.name, got))
        checked_ops.add(graph.node[0].op_type)
    assert wrong == []
    assert checked_ops >= set(OPS_WITH_RULES.split())


def assert_shapes_are_the_runtimes(model, inputs, *flags):
    names = [name for node in model.graph.node for name in node.output if name]
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    exposed.graph.ClearField("output")
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    wanted = [array.shape for array in reference_models.peer(exposed).run(None, inputs)]
    assert dict(zip(names, inferred_shapes(model, names, *flags), strict=True)) == dict(zip(names, wanted, strict=True))


def costs(path, *flags):
    return ask("report", path, *flags)["recordings"][0]["graph"]


@pytest.mark.parametrize("name", ["bert", "gpt2", "llama"])
def test_a_quantised_and_fused_transformer_has_the_work_of_the_plain_one(name):
    Path("plain.onnx").write_bytes(gzip.decompress((FIXTURES / f"onnx/{name}.onnx.gz").read_bytes()))
    quantization.quantize_dynamic("plain.onnx", "quantised.onnx")
    for source in ["plain", "quantised"]:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = f"fused-{source}.onnx"
        onnxruntime.InferenceSession(f"{source}.onnx", options)
    assert "com.microsoft" in {node.domain for node in onnx.load("fused-quantised.onnx").graph.node}

    flags = ["--dim", "batch=3", "--dim", "sequence=11"]
    plain = costs("plain.onnx", *flags)
    for path in ["quantised.onnx", "fused-plain.onnx", "fused-quantised.onnx"]:
        model = onnx.load(path)
        inputs = {value.name: np.ones((3, 11), np.int64) for value in model.graph.input}
        assert_shapes_are_the_runtimes(model, inputs, *flags)
        assert costs(path, *flags)["macs"] == plain["macs"] > 0
    quantised = costs("quantised.onnx", *flags)
    assert quantised["parameter_bytes"] < plain["weight_bytes"] / 4 < quantised["weight_bytes"] < plain["weight_bytes"]


def floats(*shape):
    return np.ones(shape, np.float32)


def integers(*shape):
    return np.ones(shape, np.int32)


# A batch of 2 has 3 new tokens and 5 earlier ones. The attention has 4 heads of 8.
SCORES = 2 * 4 * 3 * (3 + 5)
CACHE = floats(2, 4, 5, 8)
GROUPED_CACHE = floats(1, 2, 5, 8)
SCALE = np.float32(1)
ZERO = np.uint8(0)
BYTES = np.ones((2, 4, 6, 6), np.uint8)
MICROSOFT_CASES = [
    ("y, kv = Attention<num_heads=4, unidirectional=1>(a, b, c, , d)", [floats(2, 3, 16), floats(16, 96), floats(96), floats(2, 2, 4, 5, 8)], 6 * 16 * 96 + SCORES * 16),
    ("y, k, v = MultiHeadAttention<num_heads=4>(a, b, c, , , , d, e)", [floats(2, 3, 32)] * 3 + [CACHE] * 2, SCORES * 16),
    ("y, k, v = GroupQueryAttention<num_heads=4, kv_num_heads=2>(a, b, c, d, e, f, g)", [floats(1, 3, 32), floats(1, 3, 16), floats(1, 3, 16), GROUPED_CACHE, GROUPED_CACHE, 7 * integers(1), np.int32(8)], SCORES * 8),
    ("y, k, v = GroupQueryAttention<num_heads=4, kv_num_heads=2>(a, , , b, c, d, e)", [floats(1, 3, 64), GROUPED_CACHE, GROUPED_CACHE, 7 * integers(1), np.int32(8)], SCORES * 8),
    ("y, , , s = SkipSimplifiedLayerNormalization(a, b, c)", [floats(2, 3, 8), floats(2, 3, 8), floats(8)], 0),
    ("y, n = EmbedLayerNormalization(a, , b, c, , d, e)", [integers(2, 3), floats(9, 8), floats(5, 8), floats(8), floats(8)], 0),
    ("y = MatMulNBits<K=32, N=5, bits=4, block_size=16>(a, b, c)", [floats(2, 3, 32), np.ones((5, 2, 8), np.uint8), floats(10)], 6 * 32 * 5),
    ("y = GatherBlockQuantized<block_size=16>(a, b, c)", [np.ones((9, 16), np.uint8), integers(2, 3), floats(9, 2)], 0),
    ("y = FusedMatMul<transA=1, transB=1>(a, b)", [floats(2, 7, 3), floats(5, 7)], 2 * 3 * 7 * 5),
    ("y = QGemm<transB=1>(a, b, c, d, b, c)", [np.ones((3, 7), np.uint8), SCALE, ZERO, np.ones((5, 7), np.uint8)], 3 * 7 * 5),
    ("y, h = DynamicQuantizeLSTM<hidden_size=3>(a, b, c, , , , , , d, e, d, e)", [floats(5, 2, 7), np.ones((1, 7, 12), np.uint8), np.ones((1, 3, 12), np.uint8), floats(1), np.zeros(1, np.uint8)], 5 * 2 * (7 + 3) * 12),
    ("y = QLinearAdd(a, b, c, d, b, c, b, c)", [BYTES[:1], SCALE, ZERO, BYTES[:, :1]], 0),
    ("y = QLinearConcat<axis=1>(b, c, a, b, c, a, b, c)", [BYTES, SCALE, ZERO], 0),
    ("y = QLinearGlobalAveragePool(a, b, c, b, c)", [BYTES, SCALE, ZERO], 0),
]  # fmt: skip


@pytest.mark.parametrize(("line", "arrays", "macs"), MICROSOFT_CASES, ids=[case[0] for case in MICROSOFT_CASES])
def test_onnx_runtimes_own_ops(line, arrays, macs):
    weights = {name: np.asarray(array) for name, array in zip("abcdefg", arrays, strict=False)}
    model = model_of(f"g () => (float[] y) {{ {line.replace(' = ', ' = com.microsoft.', 1)} }}", weights)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    assert_shapes_are_the_runtimes(model, {})
    assert costs("probed.onnx")["macs"] == macs
