"""Folders, joined files and exports."""

import gzip
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import FIXTURES, MLP, ROOT, ask, run
from running import model_of

PAIR = [ROOT / f"examples/resnet18-b2.{kind}.json.gz" for kind in ("pt.trace", "et")]
XPLANE = FIXTURES / "xla/mlp.xplane.pb.gz"


def test_a_log_folder_opens_the_recordings_in_it():
    profiles = Path("logs/train/plugins/profile/2026_01_01")
    profiles.mkdir(parents=True)
    Path("logs/train/notes.json").write_text('{"epochs": 3}')
    assert b"no recording in this folder" in run("report", "logs", status=2).stderr

    shutil.copy(XPLANE, profiles / "host.xplane.pb")
    (profiles / "host.trace.json").write_text('[{"ph": "X", "name": "again", "ts": 0, "dur": 1}]')
    for path in PAIR:
        shutil.copy(path, "logs")
    Path("logs/args.pkl").write_bytes(pickle.dumps({"epochs": 3}))
    assert b"passed over logs/args.pkl" in run("report", "logs").stderr
    reports = ask("report", "logs")["recordings"]
    assert [report["format"] for report in reports] == ["kineto", "xplane"]
    assert reports[0]["graph"]["data_edges"] > 0


def test_joined_files_keep_their_place_and_survive_an_export():
    first, joined, last = ask("report", MLP, PAIR[1], XPLANE, PAIR[0])["recordings"]
    assert (first["file"], joined["file"], last["file"]) == (str(MLP), f"{PAIR[0]} + {PAIR[1]}", str(XPLANE))
    run("export", *PAIR, "--to", "highwater", "-o", "joined")
    assert ask("report", "joined")["recordings"] == [{**joined, "file": "joined", "format": "highwater"}]


@pytest.mark.parametrize("files", [PAIR, PAIR[:1], PAIR[1:], [XPLANE], [FIXTURES / "xla/mlp.hlo.pb.gz"]])
def test_any_graph_exports_as_a_cost_graph(files):
    [source] = ask("report", *files)["recordings"]
    run("export", *files, "--to", "cost-graph", "-o", "costs")
    [costs] = ask("report", "costs")["recordings"]
    assert costs["format"] == "tensorflow-cost-graph"
    assert costs["graph"]["data_edges"] == source["graph"]["data_edges"]
    assert costs["graph"]["nodes"] >= source["graph"]["nodes"]


def test_a_fresh_onnx_runtime_profile_joins_its_model():
    model = model_of("g (float[8, 4] x) => (float[] y) { a = MatMul(x, w) y = Relu(a) }", {"w": np.ones((4, 2), "f")})
    onnx.save(model, "model.onnx")
    options = onnxruntime.SessionOptions()
    options.enable_profiling = True
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession("model.onnx", options)
    for _ in range(2):
        session.run(None, {"x": np.ones((8, 4), "f")})
    [report] = ask("report", "model.onnx", session.end_profiling())["recordings"]
    assert (report["format"], report["warnings"]) == ("onnxruntime-profile", [])
    assert [report["graph"][key] for key in ("nodes", "data_edges", "macs")] == [2, 3, 64]
    # The first run is warm-up if it was much slower, which depends on the machine.
    steps = report["time"]["steps"]
    assert steps["count"] + steps["warm_up_count"] == 2
    counts = {node["name"]: node["count"] for node in report["time"]["top_nodes"]}
    assert counts == {"MatMul_0": steps["count"], "Relu_1": steps["count"]}

    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 5
    onnx.save(model, "model.onnx")
    assert [len(report["warnings"]) for report in ask("report", ".")["recordings"]] == [1, 0]


def test_a_chrome_export_of_a_run_has_its_steps_and_its_peak():
    [report] = ask("run", FIXTURES / "onnx/dense.onnx", "--dim", "batch=3", "-o", "run")["recordings"]
    events = json.loads(run("export", "run", "--to", "chrome", "-o", "-").stdout)["traceEvents"]
    assert sum(event.get("cat") == "step" for event in events) == 4
    curve = [event["args"]["in use"] for event in events if event["ph"] == "C"]
    assert max(curve) == report["memory"][0]["peak"]["allocated_bytes"]


def test_odd_bytes_in_a_name_stay_in_that_name():
    Path("odd").write_bytes(gzip.decompress(PAIR[0].read_bytes()).replace(b"mkldnn_conv", b"\x1b[2J\xffconv"))
    assert ask("report", "odd")["recordings"][0]["time"]["top_ops"][1]["name"] == "aten::\x1b[2J\ufffdconvolution"
    assert b"\x1b" not in run("report", "odd").stdout


@pytest.mark.parametrize(
    ("start", "what"),
    [
        (b'\x10\0\0\0\0\0\0\0{"weight":{"dtype"', "safetensors"),
        (b"GGUF\3\0\0\0", "GGUF"),
        (b"HloModule jit_step, is_scheduled=true\n", "text dump"),
        (b"[rank0]: Traceback (most recent call last):\n", "log"),
    ],
)
def test_what_is_no_recording_is_named(start, what):
    assert what in run("report", "-", input=start, status=2).stderr.decode()


def test_a_saved_model_opens_by_its_folder():
    Path("model/variables").mkdir(parents=True)
    shutil.copy(FIXTURES / "tensorflow/keras.saved_model.pb.gz", "model/saved_model.pb")
    Path("model/fingerprint.pb").write_bytes(b"\x08\x01\x10\x02")
    done = run("report", "model")
    assert done.stderr == b""
    assert b"The model has 848 B of weights." in done.stdout
    assert b"Its input is serving_default_x (float32 [2, 8])." in done.stdout


def test_the_report_on_a_jax_memory_profile_claims_no_peak():
    text = run("report", FIXTURES / "xla/live_arrays.prof.gz").stdout.decode()
    assert "Live on cpu:0 at the moment of the snapshot: 800.0 KiB" in text
    assert "Other devices: cpu:1 8.00 KiB" in text
    assert "Peak" not in text and "at the peak" not in text
