"""`highwater dry-run`, with the real PyTorch on the virtual GPU."""

import json
import os
import pickle
import sys
from pathlib import Path

import pytest
from conftest import BINARY, MIB, PROGRAMS, ROOT, execute, memory_of, python, report, warning_codes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a dry run needs Linux")

RECORDING = "dry-run.highwater"
GROWING = """
import torch
weights = torch.nn.Parameter(torch.empty(16 << 20, device="cuda"))
optimizer = torch.optim.SGD([weights], 0.1)
kept = []
for step in range(100):
    print("step", step + 1, flush=True)
    kept.append(torch.empty(300 << 20, dtype=torch.uint8, device="cuda"))
    optimizer.step()
"""


def dry_run(command, *flags, gpu="rtx4090", **options):
    return execute(BINARY, "dry-run", "--gpu", gpu, *flags, "--", *command, **options)


def script(source):
    Path("train.py").write_text(source)
    return [sys.executable, "train.py"]


def program(name, *arguments):
    return python(f"dry_run/{name}.py", *arguments)


def words(text):
    return " ".join(text.split())


def role_bytes(role, device="cuda:0"):
    roles = memory_of(report(RECORDING), device)["live_at_peak"]["roles"]
    return sum(share["bytes"] for share in roles if share["role"] == role)


def counted_step():
    return report(RECORDING)["dry_run"]["step"]


def warning(code):
    [message] = [warning["message"] for warning in report(RECORDING)["warnings"] if warning["code"] == code]
    return message


def test_it_stops_after_its_steps_and_shows_no_times():
    result = dry_run(script(GROWING), "--steps", "4")
    assert "step 4" in result.stdout and "step 5" not in result.stdout
    summary = report(RECORDING)
    memory = memory_of(summary, "cuda:0")
    assert memory["peak"]["requested_bytes"] == (64 + 4 * 300) * MIB
    assert (memory["basis"], memory["steps"]["count"]) == ("dry-run", 4)
    assert [leak["bytes_per_step"] for leak in memory["leaks"]] == [300 * MIB]
    assert (summary["dry_run"]["fits"], summary["dry_run"]["ending"]) == (True, "stopped")
    assert "stopped-early" in warning_codes(summary)
    assert (summary["time"]["steps"], memory["end"]["time_ns"], summary["origin_unix_ns"]) == (None, None, None)


@pytest.mark.parametrize("conf", ["", "expandable_segments:True"])
def test_past_the_cards_size_it_gives_the_first_failure_and_the_whole_need(conf):
    environment = {**os.environ, "PYTORCH_CUDA_ALLOC_CONF": conf}
    # The context's allowance leaves 512 MiB, which holds the weights and the first step's block.
    result = dry_run(script(GROWING), "--capacity", "1GiB", gpu="a100-80gb", status=1, env=environment)
    assert "leaves 512.0 MiB. It runs out in step 2, at" in words(result.stdout)
    summary = report(RECORDING)
    verdict = summary["dry_run"]
    assert (verdict["fits"], verdict["failure_step"]) == (False, 2)
    assert verdict["failure_site"].endswith("train.py:8")
    assert verdict["needed_bytes"] == pytest.approx(964 * MIB, abs=20 * MIB)
    assert [oom["requested_bytes"] for oom in memory_of(summary, "cuda:0")["ooms"]] == [300 * MIB]
    execute(BINARY, "fit", RECORDING, "--capacity", "1GiB")
    execute(BINARY, "fit", RECORDING, status=1)


def test_a_program_fits_if_emptying_the_cache_makes_room():
    source = (
        "import torch\nfor mib in (300, 400, 500):\n    torch.empty(mib << 20, dtype=torch.uint8, device='cuda').zero_()\n"
        "print(torch.cuda.memory_stats()['num_alloc_retries'], torch.cuda.get_device_capability())"
    )
    result = dry_run(script(source), "--capacity", "1GiB", "--json", gpu="a100-80gb")
    assert "2 (8, 0)" in result.stderr
    verdict = json.loads(result.stdout)["recordings"][0]["dry_run"]
    assert (verdict["fits"], verdict["ending"], verdict["needed_bytes"]) == (True, "finished", 500 * MIB)


def test_integers_and_booleans_have_their_true_values():
    dry_run(program("values"))
    # The program takes a single step, and nothing in it is assumed.
    assert warning_codes(report(RECORDING)) == {"step-not-counted"}


def test_what_floats_would_decide_is_assumed_and_named():
    result = dry_run(program("experts"))
    assert str([1024] * 8) in result.stdout and "above" in result.stdout
    assert "experts.py:7" in warning("assumed-choice")
    assert "experts.py:9" in warning("assumed-float")


def test_a_loop_on_an_assumed_value_is_stopped():
    source = "import torch\nx = torch.randn(1 << 20, device='cuda')\nwhile x.norm() > 0.01:\n    x = x / 2\n"
    result = dry_run(script(source), status=2)
    assert "Cannot tell" in result.stdout
    assert "train.py:3" in warning("endless-loop")


def test_cudnns_layers_train_under_a_gradient_scaler_with_workers():
    result = dry_run(program("layers"), gpu="h100")
    assert "scale 65536.0" in result.stdout
    verdict = report(RECORDING)["dry_run"]
    assert verdict["steps"] == 3
    # The largest tensor is the convolution's output, 16 x 32 x 32 x 32 halves, and the estimate is twice that.
    assert verdict["estimates"]["cudnn_workspace_bytes"] == 2 * MIB
    assert verdict["estimates"]["rnn_reserve_bytes"] > 0
    assert verdict["step"]["uncounted_ops"] == ["aten::_cudnn_rnn", "aten::_cudnn_rnn_backward"]
    assert "A step computes at least" in words(result.stdout)


@pytest.mark.every_pytorch
def test_a_steps_flops_are_those_of_pytorchs_own_counter():
    result = dry_run(python("counted.py", "cuda"), gpu="h100")
    expected = json.loads(result.stdout.splitlines()[0])
    assert (counted_step()["flops"], counted_step()["uncounted_ops"]) == (expected["flops"], [])
    assert "On an H100 it cannot take less than" in words(result.stdout)


@pytest.mark.parametrize(("way", "parameter_mib"), [("ddp", 64), ("spawn", 64), ("fsdp", 16), ("fsdp2", 16)])
def test_one_process_stands_for_a_job(way, parameter_mib):
    assert "world 4" in dry_run(program("parallel", way), "--gpus", "4").stdout
    assert role_bytes("optimizer-state") == parameter_mib * MIB
    assert report(RECORDING)["dry_run"]["estimates"]["nccl_bytes"] > 0
    # Each of four layers has three products, but the first one's input needs no gradient.
    assert counted_step()["flops"] == 11 * 2 * 64 * 2048 * 2048
    # DDP reduces the gradients. FSDP also gathers the weights for each pass.
    assert counted_step()["collective_bytes"] // MIB == (64 if way in ("ddp", "spawn") else 3 * 64)


def test_torchrun_starts_only_the_first_rank():
    torchrun = [Path(sys.executable).with_name("torchrun"), "--nproc-per-node", "8"]
    result = dry_run([*torchrun, PROGRAMS / "dry_run/parallel.py", "fsdp2"])
    assert result.stdout.count("world 8") == 1
    assert (role_bytes("optimizer-state"), report(RECORDING)["dry_run"]["gpus"]) == (8 * MIB, 8)


def test_one_process_can_use_several_gpus():
    dry_run(program("parallel", "data-parallel"), "--gpus", "2")
    assert memory_of(report(RECORDING), "cuda:1")["peak"]["requested_bytes"] > 64 * MIB
    assert counted_step() is None and "several GPUs" in warning("step-not-counted")


def files_and_contents():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.name != RECORDING}


def test_no_checkpoint_is_written_replaced_or_deleted():
    Path("checkpoint-100").mkdir()
    for name in ("best.pt", "last.pt", "weights", "checkpoint-100/model.safetensors"):
        Path(name).write_text(f"the real {name}")
    before = files_and_contents()
    dry_run(program("saving"), env={**os.environ, "WANDB_MODE": "online", "TRITON_CACHE_DIR": "mine"})

    after = files_and_contents()
    wandb_mode, triton_cache = after.pop("log.txt").decode().split()
    assert after == before
    assert wandb_mode == "disabled" and triton_cache != "mine" and not Path(triton_cache).exists()
    assert "new.pt" in warning("save-skipped")


def test_a_program_that_takes_snapshots_gets_the_part_that_it_recorded():
    source = """
import torch
kept = [torch.empty(1 << 20, dtype=torch.uint8, device="cuda")]
for mib in (2, 3):
    torch.cuda.memory._record_memory_history()
    kept.append(torch.empty(mib << 20, dtype=torch.uint8, device="cuda"))
    torch.cuda.memory._dump_snapshot("snapshot.pickle")
    torch.cuda.memory._record_memory_history(None)
kept.append(torch.empty(4 << 20, dtype=torch.uint8, device="cuda"))
"""
    dry_run(script(source))
    [trace] = pickle.loads(Path("snapshot.pickle").read_bytes())["device_traces"]
    assert [entry["size"] for entry in trace if entry["action"] == "alloc"] == [3 * MIB]
    assert memory_of(report(RECORDING), "cuda:0")["peak"]["requested_bytes"] == 10 * MIB


def test_the_trainer_fine_tunes_a_loaded_model_and_generates_without_saving():
    make_model = (
        "from transformers import LlamaConfig, LlamaForCausalLM\n"
        "sizes = dict(hidden_size=512, intermediate_size=1024, num_hidden_layers=2, num_attention_heads=8)\n"
        "LlamaForCausalLM(LlamaConfig(vocab_size=1000, **sizes)).save_pretrained('model')"
    )
    execute(sys.executable, "-c", make_model)
    before = files_and_contents()
    offline = {**os.environ, "USE_HUB_KERNELS": "NO", "HF_HUB_OFFLINE": "1"}
    result = dry_run(program("trainer", "model"), "--steps", "all", gpu="a100-80gb", env=offline)
    assert result.stdout.count("generated (2, 20)") == 3
    assert files_and_contents() == before
    assert report(RECORDING)["dry_run"]["steps"] == 4
    weight_count = 2 * 1000 * 512 + 2 * (4 * 512 * 512 + 3 * 512 * 1024)
    assert role_bytes("parameters") == pytest.approx(2 * weight_count, rel=0.02)
    # Frozen weights have no gradients, so each is multiplied twice, and once more at most when it is recomputed.
    pass_flops = 2 * (2 * 64) * (weight_count - 1000 * 512)
    assert 2 * pass_flops < counted_step()["flops"] < 3.2 * pass_flops


def test_lightning_trains_without_saving():
    dry_run(program("with_lightning"), "--steps", "all", gpu="t4")
    assert (role_bytes("optimizer-state"), report(RECORDING)["dry_run"]["steps"]) == (8 * MIB, 8)
    assert list(Path().rglob("*.ckpt")) == []
    assert counted_step()["flops"] == 2 * 2 * 16 * 1024 * 1024


def test_a_compiled_model_runs():
    source = (
        "import torch\nlayer = torch.nn.Linear(1024, 1024, bias=False).cuda()\n"
        "model = torch.compile(lambda x: layer(x).relu().square().mean())\n"
        "for _ in range(9):\n    model(torch.randn(4096, 1024, device='cuda')).backward()\n"
    )
    dry_run(script(source))
    summary = report(RECORDING)
    # Without an optimizer, the backward passes count as the steps.
    assert (summary["dry_run"]["steps"], summary["dry_run"]["ending"]) == (3, "stopped")
    assert warning_codes(summary) == {"stopped-early"}
    assert role_bytes("parameters") == 4 * MIB
    step = summary["dry_run"]["step"]
    assert (step["flops"], step["uncounted_ops"]) == (2 * 2 * 4096 * 1024 * 1024, [])
    # The card's fastest rate for float32 is 82.6 TFLOP/s, and these tensors fit into its cache.
    assert step["least_ns"] == pytest.approx(step["flops"] / 82_600, rel=0.01)


@pytest.mark.parametrize(
    ("statement", "call"),
    [
        ("torch.linalg.eigh(square)", "cusolverDnCreate"),
        ("torch.fft.fft(square)", "cufftCreate"),
        ("square.untyped_storage()._share_cuda_()", "cudaIpcGetMemHandle"),
    ],
)
def test_a_call_that_the_virtual_gpu_lacks_is_named(statement, call):
    result = dry_run(script(f"import torch\nsquare = torch.randn(900, 900, device='cuda')\n{statement}"), status=2)
    assert f"The program called {call}" in words(result.stdout)


def test_a_program_that_fails_gets_no_verdict():
    result = dry_run(script("import torch\nx = torch.ones(9, device='cuda')\nraise KeyError('typo')"), status=2)
    assert "KeyError" in result.stderr and "Cannot tell" in result.stdout
    assert report(RECORDING)["dry_run"]["fits"] is None


def test_the_readme_shows_the_examples_real_verdict():
    result = dry_run([sys.executable, "examples/train.py"], "-o", Path(RECORDING).resolve(), cwd=ROOT, status=1)
    verdict = words(result.stdout.split("\n\n")[1])
    assert verdict.startswith("Does not fit") and verdict in words((ROOT / "README.md").read_text())
