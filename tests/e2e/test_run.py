"""What `highwater run` records, and how it refuses."""

import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import BINARY, FIXTURES, MLP, STAND_IN, ask, run
from onnx import numpy_helper
from running import execute, model_of, saved

LLAMA = [FIXTURES / "onnx/llama.onnx.gz", "--dim", "batch=2", "--dim", "sequence=5", "--tune", "off"]
MIB = 1 << 20


def chain():
    """Each activation takes a mebibyte, and so does the folded weight."""
    body = "folded = Neg(w) a = MatMul(x, folded) b = Relu(a) flat = Reshape(b, line) y = Sigmoid(flat)"
    weights = {"w": np.ones((512, 512), np.float32), "line": np.array([-1]), "unread": np.ones(999, np.float32)}
    return model_of(f"g (float[512, 512] x) => (float[] y) {{ {body} }}", weights)


def complaint(*args, status=2):
    return run("run", *args, status=status).stderr.decode()


def test_the_recording_gives_the_report_that_was_printed(device):
    printed = ask("run", *LLAMA, "--device", device, "--steps", 4, "--warm-up", 2)
    assert ask("report", "llama.onnx.highwater") == printed
    [report] = printed["recordings"]
    assert report["format"] == "highwater" and not report["warnings"]
    assert (report["time"]["steps"]["count"], report["time"]["steps"]["warm_up_count"]) == (4, 2)
    assert {node["count"] for node in report["time"]["top_nodes"]} == {4}
    assert "A step takes" in run("report", "llama.onnx.highwater").stdout.decode()


def test_folding_aliases_and_reuse_keep_the_peak_low():
    [report] = ask("run", *saved(chain()), "--tune", "off")["recordings"]
    [memory] = report["memory"]
    assert memory["peak"]["requested_bytes"] == 3 * MIB + 8
    assert {holder["op"] for holder in memory["live_at_peak"]["holders"]} == {"input", "MatMul", "initializer"}
    assert "Neg" not in {op["name"] for op in report["time"]["top_ops"]}


def test_a_gpu_run_shows_its_kernels_and_copies(stand_in):
    [report] = ask("run", *LLAMA, "--device", "cuda")["recordings"]
    assert [memory["device"] for memory in report["memory"]] == ["cuda:0", "pinned"]
    assert {"map_float", "softmax"} <= {kernel["name"] for kernel in report["time"]["top_kernels"]}
    [small] = ask("run", *saved(chain()), "--device", "cuda")["recordings"]
    assert {"_HostSend", "_Recv", "_Send", "_HostRecv"} <= {op["name"] for op in small["time"]["top_ops"]}
    assert report["time"]["gpu_busy_ns"] > 0


def test_without_the_libraries_plain_kernels_run_with_a_warning(stand_in, tmp_path, monkeypatch):
    (tmp_path / "libcuda.so").symlink_to(STAND_IN / "libcuda.so")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("PATH", "")
    found = {check["name"]: check["status"] for check in ask("doctor")["checks"]}
    if found["cuDNN"] == "ok":
        pytest.skip("cuDNN is installed on this machine")
    assert (found["cuDNN"], found["kernels"], found["whole model"]) == ("missing", "ok", "ok")
    [report] = ask("run", *LLAMA, "--device", "cuda")["recordings"]
    assert "no-cudnn" in {warning["code"] for warning in report["warnings"]}


def test_libraries_are_found_in_the_wheels_of_the_current_python(stand_in, tmp_path, monkeypatch):
    subprocess.run(["python3", "-m", "venv", "--without-pip", "env"], check=True)
    folder = next(tmp_path.glob("env/lib/*/site-packages")) / "nvidia/cudnn/lib"
    folder.mkdir(parents=True)
    functions = ["GetConvolution" + kind + "WorkspaceSize" for kind in ("Forward", "BackwardData", "BackwardFilter")]
    functions += [
        "Convolution" + kind for kind in ("Forward", "BackwardData", "BackwardFilter", "BiasActivationForward")
    ]
    source = "".join(f"long cudnn{name}() {{ return 90705; }}" for name in [*functions, "GetVersion"])
    command = ["cc", "-shared", "-xc", "-", "-Wl,-soname,libcudnn.so.9", "-o", folder / "libcudnn.so.9"]
    subprocess.run(command, input=source, text=True, check=True)
    monkeypatch.delenv("LD_LIBRARY_PATH")
    monkeypatch.setenv("PATH", str(tmp_path / "env/bin"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    found = {check["name"]: check for check in ask("doctor")["checks"]}
    if "loader" in found["cuDNN"]["detail"]:
        pytest.skip("cuDNN is installed on this machine")
    assert found["cuDNN"]["detail"] == f"9.7.5, in {folder}/"
    assert found["GPU"]["status"] == "missing"


def test_doctor_passes_on_a_sound_gpu_and_fails_on_a_wrong_one(stand_in, monkeypatch):
    checks = ask("doctor")["checks"]
    assert {check["status"] for check in checks} == {"ok"}
    assert {"allocator", "deferred release", "kernels", "tuning", "whole model"} <= {check["name"] for check in checks}
    monkeypatch.setenv("STAND_IN_PLANT", "1:wrong")
    assert "FAILED   kernels" in run("doctor", status=1).stdout.decode()


def test_running_out_of_memory_leaves_a_recording_that_says_so(device):
    model = model_of("g (float[1] x) => (float[] y) { y = Expand(x, size) }", {"size": np.array([4 * MIB])})
    said = complaint(*saved(model), "--device", device, "--capacity", "8MiB", status=1)
    assert "Expand" in said and "out of memory for 16.0 MiB" in said
    [oom] = ask("report", "model.highwater")["recordings"][0]["memory"][0]["ooms"]
    assert oom["requested_bytes"] == 16 * MIB


def test_the_host_runs_only_so_far_ahead(stand_in):
    body = "".join(f"big{at} = Expand(x, size) y{at} = Shape(big{at}) " for at in range(24))
    model = model_of(f"g (float[1] x) => (int64[] y23) {{ {body} }}", {"size": np.array([2 * MIB])})
    _, report = execute(model, {}, "cuda")
    assert report["memory"][0]["peak"]["requested_bytes"] <= (64 + 16 + 1) * MIB


def test_a_killed_run_still_opens():
    recording = Path("model.highwater")
    with subprocess.Popen([BINARY, "run", *saved(chain()), "--steps", "1000000"]) as process:
        while process.poll() is None and not (recording.exists() and recording.stat().st_size > 10_000):
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
    [report] = ask("report", recording)["recordings"]
    assert [warning["code"] for warning in report["warnings"]] == ["cut-short"]
    assert report["time"]["steps"]["count"] > 0
    assert report["memory"][0]["peak"]["requested_bytes"] == 3 * MIB + 8


def test_run_metadata_has_the_last_step(device):
    [ours] = ask("run", *LLAMA, "--device", device, "-o", "run", "--steps", 2)["recordings"]
    run("export", "run", "--to", "run-metadata", "-o", "run.pb")
    [theirs] = ask("report", "run.pb")["recordings"]
    assert theirs["format"] == "tensorflow-run-metadata"
    counts = [{op["name"]: op["count"] for op in report["time"]["top_ops"]} for report in (ours, theirs)]
    assert counts[0]["MatMul"] == 2 * counts[1]["MatMul"]
    assert ours["memory"][0]["device"] in {memory["device"] for memory in theirs["memory"]}


def test_random_inputs_follow_the_seed():
    model = model_of("g (float[n] x, int64[n] k) => (float[] y) { y = Identity(x) }")
    first, again, other = (execute(model, {}, "cpu", "--dim", "n=50", "--seed", seed)[0][0] for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).all()


def test_all_that_is_unsupported_is_listed_before_anything_runs():
    body = (
        "a = Einsum<equation='i->i'>(x) b = Einsum<equation='i->i'>(a) c = my.Fused(b) d = Cast<to=10>(c) y = Sqrt(k)"
    )
    said = complaint(*saved(model_of(f"g (float[n] x, int64[1] k) => (float[] y) {{ {body} }}".replace("'", '"'))))
    for part in ["Einsum (2 nodes)", "my.Fused (1 node)", "Cast with float16", "Sqrt with int64"]:
        assert part in said
    assert not Path("model.highwater").exists()


@pytest.mark.parametrize(
    ("node", "named"),
    [
        ("Resize<antialias=1>(x, , scales)", "Resize with antialias"),
        ("Resize<exclude_outside=1>(x, , scales)", "Resize with exclude_outside"),
        ('Resize<coordinate_transformation_mode="tf_crop_and_resize">(x, , scales)', "Resize with tf_crop_and_resize"),
        ("Mod<fmod=1>(x, x)", "Mod with float32"),
    ],
)
def test_an_unsupported_form_of_a_known_op_is_named(node, named):
    weights = {"scales": np.array([0.5], np.float32)}
    assert named in complaint(*saved(model_of(f"g (float[8] x) => (float[] y) {{ y = {node} }}", weights)))


def test_inputs_are_checked():
    model = model_of("g (float[n, 2] x, float[n, m] z) => (float[] y) { y = Add(x, z) }")
    good = np.zeros((3, 2), np.float32)
    assert "Give --dim m=N --dim n=N" in complaint(*saved(model))
    assert "Give --dim m=N\n" in complaint(*saved(model, {"x": good}))
    assert "dimension 0 must be 3" in complaint(*saved(model, {"x": good, "z": good[:2]}))
    assert "takes float32" in complaint(*saved(model, {"x": good.astype(np.int64)}))
    assert "3 inputs" in complaint(*saved(model, {"x": good, "y": good, "z": good}))
    assert "no input has a dimension named k" in complaint(*saved(model, {"x": good, "z": good}), "--dim", "k=1")
    assert "float32 [3, 2], float32 [3, 5]" in complaint(*saved(model, {"x": good}), "--dim", "m=5")
    assert "not an ONNX TensorProto" in complaint(*saved(model), "--input", Path(__file__))
    assert "only an ONNX model can be run" in complaint(MLP)
    assert "one of the inputs" in complaint(*saved(model, {"x": good, "z": good}), "-o", "model.onnx")


def test_an_index_out_of_range_is_named(device):
    model = model_of("g (float[4] x) => (float[] y) { y = Gather(x, at) }", {"at": np.array([1, 4])})
    said = complaint(*saved(model), "--device", device)
    assert "Gather" in said and "out of range" in said


def test_external_weights_come_only_from_the_models_folder(tmp_path):
    model = model_of("g () => (float[] y) { y = Neg(w) }", {"w": np.arange(300, dtype=np.float32)})
    (tmp_path / "inner").mkdir()
    onnx.save(model, "inner/model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    run("run", "inner/model.onnx", "--outputs", "got")
    assert (numpy_helper.to_array(onnx.load_tensor("got/output_0.pb")) == -np.arange(300)).all()
    assert "one of the inputs" in complaint("inner/model.onnx", "-o", "inner/weights")

    (tmp_path / "private").write_bytes(bytes(1200))
    (tmp_path / "inner/link").symlink_to(tmp_path / "private")
    (tmp_path / "inner/short").write_bytes(bytes(1199))
    outside = dict.fromkeys(["../private", str(tmp_path / "private"), "link"], "outside the model's folder")
    for location, why in {**outside, "absent": "not beside the model", "short": "ends before"}.items():
        model.graph.initializer[0].external_data[0].value = location
        Path("inner/model.onnx").write_bytes(model.SerializeToString())
        assert why in complaint("inner/model.onnx")
