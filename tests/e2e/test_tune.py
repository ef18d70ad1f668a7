"""`highwater tune`, and tuning within `run`."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import reference_models
from conftest import BINARY, FIXTURES, ask, run
from running import assert_close, execute, model_of, saved
from terminal import on_a_terminal

CACHE = Path("tuning.json")
CONV = ["conv", "--input", "2x6x9x11", "--filters", "8x6x3x3", "--padding", 1]
FUSED = ["--kind", "fused", "--scale", 0.5, "--side-scale", -2]
MATMUL = ["matmul", "--m", 17, "--k", 33, "--n", 9]
KINDS = {
    "conv-forward": CONV,
    "conv-backward-data": [*CONV, "--kind", "backward-data"],
    "conv-backward-filter": [*CONV, "--kind", "backward-filter"],
    "conv-fused": [*CONV, *FUSED],
    "matmul": [*MATMUL, "--batch", 3, "--transpose-a"],
}


def tune(*args):
    [tuning] = ask("tune", *args)["tuning"]
    return tuning


def failures(tuning):
    return {each["name"]: each["failure"] for each in tuning["candidates"] if each["failure"]}


def convolution():
    """Two layers of one shape, and a third of another."""
    random = np.random.default_rng(0)
    weights = {"w": random.standard_normal((16, 16, 3, 3), np.float32), "v": np.ones((4, 16, 1, 1), np.float32)}
    body = "a = Conv<pads=[1, 1, 1, 1]>(x, w) b = Conv<pads=[1, 1, 1, 1]>(a, w) y = Conv(b, v)"
    model = model_of(f"g (float[1, 16, 96, 96] x) => (float[] y) {{ {body} }}", weights)
    return model, {"x": random.standard_normal((1, 16, 96, 96), np.float32)}


@pytest.mark.parametrize("op", KINDS)
def test_every_kind_is_tuned_and_every_candidate_printed(op, device):
    for dtype in ["float32", "float16", "bfloat16"] if device == "cuda" else ["float32"]:
        tuning = tune(*KINDS[op], "--device", device, "--dtype", dtype)
        problem, candidates = tuning["problem"], tuning["candidates"]
        assert (problem["op"], problem["dtype"]) == (op, dtype)
        assert ("cuDNN" in problem["libraries"]) == (device == "cuda")
        assert {why["kind"] for why in failures(tuning).values()} <= {"unsupported"}
        times = {each["name"]: each["time_ns"] for each in candidates if each["time_ns"]}
        assert len(times) >= 2 and times[tuning["fastest"]] <= 1.005 * min(times.values())
        assert tuning["fastest_without_scratch"] in {each["name"] for each in candidates if not each["scratch_bytes"]}

        printed = run("tune", *KINDS[op], "--device", device, "--dtype", dtype).stdout.decode()
        assert all(each["name"] in printed for each in candidates) and "from the cache" in printed
    if op == "conv-fused":
        assert problem["settings"] == {"scale": "0.5", "side-scale": "-2", "activation": "relu"}
        assert problem["shapes"]["output"] == [2, 8, 9, 11]


SHAPES = {
    "winograd": "--input 2x9x13x18 --filters 5x9x3x3 --padding 2x0",
    "pointwise-gemm": "--input 3x8x5x7 --filters 6x4x1x1",
    "depthwise": "--input 2x6x13x12 --filters 12x1x3x2 --stride 2 --padding 1 --dilation 1x3",
    "im2col-gemm": "--input 2x64x70x66 --filters 4x64x3x3 --stride 1x2",
    "im2col-rten": "--input 2x4x6x7x8 --filters 6x2x2x3x3 --padding 1 --stride 2x1x3",
    "direct": "--input 2x3x31 --filters 5x3x4 --padding 5",
}


@pytest.mark.parametrize("name", SHAPES)
def test_the_cpus_algorithms_agree_in_every_kind(name):
    for kind in ["forward", "backward-data", "backward-filter", "fused"]:
        tuning = tune("conv", *SHAPES[name].split(), "--kind", kind, "--tune", "vote", "--threads", 3)
        assert not failures(tuning)
        assert "backward" in kind or name in {each["name"] for each in tuning["candidates"]}


@pytest.mark.parametrize("op", KINDS)
@pytest.mark.parametrize("fault", ["overrun", "underrun", "scratch-overrun", "wrong", "fail"])
def test_faults_planted_in_a_library_lose(stand_in, monkeypatch, op, fault):
    monkeypatch.setenv("STAND_IN_PLANT", f"2:{fault}")
    tuning = tune(*KINDS[op], "--device", "cuda", "--dtype", "f16", "--tune", "vote")
    [(name, why)] = [(name, why) for name, why in failures(tuning).items() if why["kind"] != "unsupported"]
    assert why["kind"] == {"wrong": "wrong-result", "fail": "launch"}.get(fault, "redzone")
    assert name not in (tuning["fastest"], tuning["fastest_without_scratch"])
    assert fault != "underrun" or "offset -1" in why["message"]


def test_redzones_can_be_switched_off(stand_in, monkeypatch):
    monkeypatch.setenv("STAND_IN_PLANT", "2:overrun")
    assert failures(tune(*MATMUL, "--device", "cuda", "--no-cache"))
    monkeypatch.setenv("TF_DISABLE_RZ_CHECK", "1")
    assert not failures(tune(*MATMUL, "--device", "cuda", "--no-cache"))
    assert not CACHE.exists()


def test_a_run_is_right_though_the_default_algorithm_is_wrong(stand_in, monkeypatch):
    monkeypatch.setenv("STAND_IN_PLANT", "1:wrong")
    model, inputs = convolution()
    [got], report = execute(model, inputs, "cuda", "--tune", "vote")
    assert_close(got, reference_models.peer(model).run(None, inputs)[0])
    assert [warning["code"] for warning in report["warnings"]] == ["bad-kernel"]


def test_voting_follows_tensorflows_variables(monkeypatch):
    assert [vote.split()[0] for vote in tune(*MATMUL, "--tune", "vote")["votes"]] == ["creates", "accepts"]
    monkeypatch.setenv("TF_AUTOTUNE_THRESHOLD", "4")
    assert min(each["runs"] for each in tune(*MATMUL, "--tune", "vote", "--fresh")["candidates"]) >= 4
    monkeypatch.setenv("TF_AUTOTUNE_MIN_WARMUP_ITERATIONS", "many")
    assert b"TF_AUTOTUNE_MIN_WARMUP_ITERATIONS" in run("tune", *MATMUL, "--tune", "vote", status=2).stderr


def test_a_run_tunes_each_shape_once_and_the_next_none(device):
    model, inputs = convolution()
    [first], [second], [frozen] = (
        ask("run", *saved(model, inputs), "--device", device, "--tune", mode, "--outputs", folder, "-o", "run")[
            "recordings"
        ]
        for mode, folder in [("vote", "first"), ("race", "second"), ("frozen", "third")]
    )
    assert [[each["measured"] > 0 for each in it["tuning"]] for it in (first, second)] == [[True] * 2, [False] * 2]
    assert len({tuple(each["fastest"] for each in it["tuning"]) for it in (first, second, frozen)}) == 1
    assert len({Path(folder, "output_0.pb").read_bytes() for folder in ("first", "second", "third")}) == 1
    assert ask("tune", "show", "run")["tuning"] == frozen["tuning"]
    assert device == "cuda" or first["memory"][0]["peak"] == second["memory"][0]["peak"]


def test_a_new_candidate_tunes_only_itself():
    before = tune(*MATMUL)
    cache = json.loads(CACHE.read_text())
    del cache["problems"][0]["candidates"][1]
    CACHE.write_text(json.dumps(cache))
    after = tune(*MATMUL)
    assert (after["measured"], after["candidates"][::2]) == (1, before["candidates"][::2])
    assert tune(*MATMUL, "--threads", 7)["measured"] == 3


def test_frozen_never_tunes_or_writes():
    assert tune(*MATMUL, "--tune", "frozen")["fastest"] == "gemm" and not CACHE.exists()
    CACHE.write_text("{")
    assert b"not a sound tuning cache" in run("tune", *MATMUL, "--tune", "frozen", status=2).stderr
    assert CACHE.read_text() == "{"
    run("tune", *MATMUL, "--tune", "frozen", "--cache", "mistyped.json", status=2)


def test_scratch_gives_way_to_the_limit_and_to_a_shortage():
    model, inputs = convolution()
    [want] = reference_models.peer(model).run(None, inputs)
    _, limited = execute(model, inputs, "cpu", "--scratch-limit", 0)
    assert (limited["tuning"][0]["fastest"], limited["warnings"]) == ("direct", [])
    [got], short = execute(model, inputs, "cpu", "--algorithm", "im2col-rten", "--capacity", "2MiB")
    assert_close(got, want)
    assert [warning["code"] for warning in short["warnings"]] == ["no-scratch"]
    assert not short["memory"][0]["ooms"]


def test_a_damaged_cache_is_set_aside_and_a_newer_one_left_alone():
    for number, damage in enumerate(["", '{"format": "highwater-tuning", "version": 1, "problems": [{'], 1):
        CACHE.write_text(damage)
        assert b"set aside" in run("tune", *MATMUL).stderr
        assert Path(f"tuning.json.damaged-{number}").read_text() == damage
        assert tune(*MATMUL)["measured"] == 0
    CACHE.write_text(newer := '{"format": "highwater-tuning", "version": 99}')
    assert b"version 99" in run("tune", *MATMUL).stderr
    assert CACHE.read_text() == newer
    run("run", *saved(*convolution()), "--cache", "model.onnx", status=2)
    assert Path("model.onnx").exists()


def test_processes_share_a_cache_and_caches_merge():
    commands = [[BINARY, "tune", "matmul", "--m", str(rows), "--k", "4", "--n", "4"] for rows in range(1, 13)]
    processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) for command in commands]
    assert [(process.communicate()[1], process.returncode) for process in processes] == [(b"", 0)] * 12
    assert len(ask("tune", "show")["tuning"]) == 12

    run("tune", "merge", CACHE, FIXTURES / "highwater/tuning-version-1.json", "-o", "all.json")
    assert len(ask("tune", "show", "all.json")["tuning"]) == 14
    Path("notes").write_text("mine")
    run("tune", "merge", CACHE, "-o", "notes", status=2)
    assert Path("notes").read_text() == "mine"


def test_a_terminal_sees_a_progress_bar():
    with on_a_terminal("run", *saved(*convolution()), "--tune", "vote") as (process, read_screen):
        assert process.wait() == 0
        assert "tuning conv-forward" in read_screen()


@pytest.mark.parametrize(
    ("args", "why"),
    [
        ("conv --input 1x6x9x9 --filters 8x4x3x3", "does not divide"),
        ("conv --input 1x6x9x9 --filters 8x2x3x3", "among 3 groups"),
        ("conv --input 1x6x2x2 --filters 8x6x3x3", "larger than the padded input"),
        ("conv --input 1x6x9 --filters 8x6x3x3", "same number of sizes"),
        ("conv --input 1x0x9 --filters 8x0x3", "empty"),
        ("conv --input 1x6x9 --filters 8x6x3 --stride 0", "cannot be 0"),
        ("conv --input 1x6x9 --filters 8x6x3 --scale 2", "only to --kind fused"),
        ("matmul --m 4000000000 --k 4000000000 --n 1", "larger than any device"),
        ("matmul --m 4 --k 4 --n 4 --dtype f16", "only in float32"),
        ("matmul --m 900000 --k 900000 --n 1", "out of memory"),
    ],
)
def test_bad_problems_are_refused(args, why):
    assert why in run("tune", *args.split(), status=2).stderr.decode()
