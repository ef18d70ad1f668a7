"""The built-in program behind `highwater plan --model`."""

import importlib
import json
import sys
import venv
from pathlib import Path

import pytest
from conftest import BINARY, ROOT, execute, files_written, memory_of, report

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a dry run needs Linux")

RECORDING = "dry-run.highwater"
LAYERS = 2
HIDDEN = 256
INTERMEDIATE = 512
KEY_WIDTH = 128
VOCABULARY = 8000
LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": LAYERS,
    "hidden_size": HIDDEN,
    "intermediate_size": INTERMEDIATE,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": VOCABULARY,
    "torch_dtype": "bfloat16",
}
# The inputs and outputs of a layer's seven projections.
PROJECTIONS = 2 * [(HIDDEN, HIDDEN)] + 2 * [(HIDDEN, KEY_WIDTH)] + 3 * [(HIDDEN, INTERMEDIATE)]
SMALL = {"num_hidden_layers": 1, "hidden_size": 64, "num_attention_heads": 2, "vocab_size": 100}


def write_config(entries):
    Path("config.json").write_text(entries if isinstance(entries, str) else json.dumps(entries))
    return "config.json"


def dry_run(model, train, *flags, batch=2, seq=64, python=sys.executable, **options):
    script = [python, "-m", "highwater_hook.model_script", "--train", train, "--batch", batch, "--seq", seq]
    return execute(BINARY, "dry-run", "--gpu", "rtx4090", *flags, "--", *script, "--", model, **options)


def roles_at_peak():
    roles = {}
    for share in memory_of(report(RECORDING), "cuda:0")["live_at_peak"]["roles"]:
        roles[share["role"]] = roles.get(share["role"], 0) + share["bytes"]
    return roles


@pytest.fixture
def build(monkeypatch):
    """Gives a function that builds a model in this process, which is faster than a dry run."""
    monkeypatch.syspath_prepend(ROOT / "native/hook")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    configs = importlib.import_module("highwater_hook.model_script.configs")
    models = importlib.import_module("highwater_hook.model_script.models")

    def build_model(path, length=8):
        config = configs.load_config(path)
        model = models.build_model(config, models.kind_of(config))
        models.require_positions(model, length)
        return model

    return build_model


def refusal_of(build, *arguments):
    with pytest.raises(importlib.import_module("highwater_hook.model_script.refusal").Refusal) as caught:
        build(*arguments)
    return str(caught.value)


def test_inference_has_the_whole_kv_cache_and_runs_none_of_the_folders_code():
    write_config({**LLAMA, "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}})
    for name in ("own.py", "transformers.py"):
        Path(name).write_text("raise SystemExit('the folder was run')")
    dry_run(".", "none", batch=3, seq=500)

    roles = roles_at_peak()
    assert roles["kv-cache"] == 2 * LAYERS * 3 * 500 * KEY_WIDTH * 2
    assert "gradients" not in roles
    logits_of_every_token = 3 * 500 * VOCABULARY * 2
    assert roles.get("activations", 0) + roles["temporaries"] < logits_of_every_token
    assert files_written() == ["config.json", RECORDING, "own.py", "transformers.py"]


def test_full_training_on_several_cards_is_ddp_in_the_configs_dtype():
    dry_run(write_config(LLAMA), "full", "--gpus", "2")
    layer = sum(inputs * outputs for inputs, outputs in PROJECTIONS) + 2 * HIDDEN
    weight_bytes = 2 * (LAYERS * layer + 2 * VOCABULARY * HIDDEN + HIDDEN)

    roles = roles_at_peak()
    assert roles["parameters"] == pytest.approx(weight_bytes, rel=0.01)
    assert roles["optimizer-state"] == pytest.approx(2 * weight_bytes, rel=0.01)
    assert roles["communication"] >= weight_bytes
    assert report(RECORDING)["dry_run"]["steps"] == 3
    assert files_written() == ["config.json", RECORDING]


def test_lora_trains_float32_adapters_of_rank_16_on_every_projection():
    dry_run(write_config(LLAMA), "lora")
    adapter_bytes = 4 * 16 * LAYERS * sum(inputs + outputs for inputs, outputs in PROJECTIONS)
    assert roles_at_peak()["optimizer-state"] == pytest.approx(2 * adapter_bytes, rel=0.03)


def test_missing_libraries_are_named_in_place_of_a_result():
    venv.create("bare")
    result = dry_run(write_config(LLAMA), "lora", python="bare/bin/python", status=2)
    assert "`pip install torch transformers accelerate peft`" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("entries", "model_class"),
    [
        ({"model_type": "bert", **SMALL}, "BertForMaskedLM"),
        ({"model_type": "bert", "is_decoder": True, **SMALL}, "BertLMHeadModel"),
        ({"model_type": "t5", "d_ff": 64, **SMALL}, "T5ForConditionalGeneration"),
        ({"model_type": "llava", "text_config": {"model_type": "llama", **SMALL}}, "LlamaForCausalLM"),
    ],
)
def test_a_config_gets_its_usual_head(build, entries, model_class):
    assert type(build(write_config(entries))).__name__ == model_class


def test_a_multimodal_model_without_a_text_class_loses_its_vision_tower(build):
    text = {**SMALL, "intermediate_size": 64, "num_key_value_heads": 2}
    vision = {"depth": 1, "embed_dim": 32, "hidden_size": 64}
    model = build(write_config({"model_type": "qwen2_vl", "text_config": text, "vision_config": vision}))
    assert [name for name, _ in model.model.named_children()] == ["language_model"]


@pytest.mark.parametrize(("model_type", "limit"), [("gpt2", 40), ("bert", 40), ("roberta", 38), ("opt", 40)])
def test_a_sequence_must_fit_the_position_table(build, model_type, limit):
    path = write_config({"model_type": model_type, "max_position_embeddings": 40, **SMALL})
    build(path, limit)
    assert f"Give --seq {limit} or less" in refusal_of(build, path, limit + 1)


@pytest.mark.parametrize(
    ("entries", "reason"),
    [
        ("{", "is not valid JSON"),
        ([], "names no model_type"),
        ({"model_type": "novel"}, 'does not know the model type "novel"'),
        ({"model_type": "novel", "auto_map": {"AutoConfig": "own.Config"}}, "needs code of its own"),
        ({"model_type": "resnet"}, '"resnet" is none of these'),
        ({"model_type": "whisper"}, '"whisper" is none of these'),
        ({**LLAMA, "quantization_config": {"quant_method": "gptq", "bits": 4}}, "is quantized"),
        ({**LLAMA, "hidden_size": "wide"}, "does not accept the config"),
        ({**LLAMA, "intermediate_size": -1}, "cannot build a model"),
    ],
)
def test_a_config_that_cannot_be_planned_is_refused_in_one_line(build, entries, reason):
    refusal = refusal_of(build, write_config(entries))
    assert reason in refusal and "\n" not in refusal


def test_a_missing_config_is_refused(build):
    assert refusal_of(build, "llama/config.json") == "there is no file or folder named llama/config.json"
    assert refusal_of(build, ".") == "the folder . has no config.json"
