"""Exports the small BERT, GPT-2 and Llama in tests/fixtures/onnx, with random weights.

It needs torch, transformers and onnxscript.
"""

import gzip
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers

FOLDER = Path(__file__).resolve().parents[1] / "tests/fixtures/onnx"
SIZES = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {"max_position_embeddings": 32, "use_cache": False}
# Large enough that a wrong attention pattern changes the result.
SPREAD = 0.3


def models() -> dict[str, Any]:
    shared = {**SIZES, "initializer_range": SPREAD}
    return {
        "bert": transformers.BertModel(transformers.BertConfig(**shared, intermediate_size=24)),
        "gpt2": transformers.GPT2LMHeadModel(transformers.GPT2Config(**shared, bos_token_id=0, eos_token_id=0)),
        "llama": transformers.LlamaForCausalLM(
            transformers.LlamaConfig(**shared, intermediate_size=24, num_key_value_heads=2)
        ),
    }


def export(model: Any, inputs: list[str]) -> bytes:
    example = {name: torch.ones(2, 9, dtype=torch.int64) for name in inputs}
    shapes = {name: {0: "batch", 1: "sequence"} for name in inputs}
    proto = torch.onnx.export(model.eval(), kwargs=example, dynamic_shapes=shapes, verbose=False).model_proto
    # These hold stack traces, with the exporting machine's paths.
    graph = proto.graph
    for part in [proto, graph, *graph.node, *graph.input, *graph.output, *graph.initializer, *graph.value_info]:
        part.ClearField("metadata_props")
    onnx.checker.check_model(proto)
    return gzip.compress(proto.SerializeToString(), mtime=0)


def main() -> None:
    torch.manual_seed(0)
    for name, model in models().items():
        (FOLDER / f"{name}.onnx.gz").write_bytes(export(model, ["input_ids", "attention_mask"]))
        if name == "llama":
            (FOLDER / f"{name}_unmasked.onnx.gz").write_bytes(export(model, ["input_ids"]))


if __name__ == "__main__":
    main()
