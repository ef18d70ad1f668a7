"""Real models with inputs for them, and ways to run them, for the tests and the benchmark."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import numpy_helper

Arrays = dict[str, NDArray[Any]]
LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"


def hashed_weights(node_index: int, shape: list[int]) -> NDArray[np.float32]:
    """Values that differ everywhere, scaled so that activations neither die out nor blow up."""
    bits = np.arange(math.prod(shape), dtype=np.uint32) + np.uint32(node_index * 1_000_003 % 2**32)
    for _ in range(2):
        bits *= np.uint32(2_654_435_761)
        bits ^= bits >> 16
    uniform = (bits / 2**32).reshape(shape)
    fan_in = [size for size in shape if size != 1][1:]
    values = (2 * uniform - 1) * math.sqrt(6 / math.prod(fan_in)) if fan_in else 0.25 + uniform / 2
    return np.asarray(values, dtype=np.float32)


def light(name: str) -> tuple[onnx.ModelProto, Arrays]:
    """One of the onnx package's image models, up to its logits. As shipped, all their weights are equal."""
    model = onnx.load(LIGHT / f"light_{name}.onnx")
    graph, model.ir_version = model.graph, 7
    shapes = {tensor.name: numpy_helper.to_array(tensor).tolist() for tensor in graph.initializer}
    [image] = [value for value in graph.input if value.name not in shapes]
    kept = []
    for index, node in enumerate(graph.node):
        if node.op_type == "ConstantOfShape":
            weights = hashed_weights(index, shapes[node.input[0]])
            graph.initializer.append(numpy_helper.from_array(weights, node.output[0]))
        else:
            kept.append(node)
    logits = kept.pop().input[0] if kept[-1].op_type == "Softmax" else graph.output[0].name
    outputs = [onnx.ValueInfoProto(name=logits)]
    graph.CopyFrom(onnx.helper.make_graph(kept, name, [image], outputs, graph.initializer))
    ramp = np.linspace(0, 1, 3 * 224 * 224, endpoint=False).astype(np.float32)
    return model, {image.name: ramp.reshape(1, 3, 224, 224)}


def minilm() -> tuple[onnx.ModelProto, Arrays]:
    """Xenova's export of all-MiniLM-L6-v2, with two sequences of 128 tokens, one of them padded."""
    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    tokens = np.arange(1000, 1256, dtype=np.int64).reshape(2, 128)
    mask = (tokens < 1230).astype(np.int64)
    return model, {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}


def peer(model: onnx.ModelProto) -> Any:
    """ONNX Runtime on one thread, with its optimisations off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def save(model: onnx.ModelProto, inputs: Arrays, folder: Path) -> list[str]:
    """Gives the arguments of `highwater run`."""
    arguments = [str(folder / "model.onnx")]
    onnx.save(model, arguments[0])
    for index, array in enumerate(inputs.values()):
        arguments += ["--input", str(folder / f"input_{index}.pb")]
        onnx.save_tensor(numpy_helper.from_array(array), arguments[-1])
    return arguments
