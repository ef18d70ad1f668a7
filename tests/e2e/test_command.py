import gzip
import pickle
import shutil

import pytest
from conftest import FIXTURES, MLP, OOM, RESNET, STREAMS, ask, run, snapshot_with_site


@pytest.mark.parametrize(
    ("path", "parts"),
    [
        (RESNET, ["439.3 MiB allocated", "▲", "51 blocks  Conv2D", "Conv2DBackpropInput"]),
        (OOM, ["600.0 MiB failed", "fragmentation", "1.86 GiB reserved", "✗", "gen_stand_in.py:16"]),
    ],
)
def test_a_report_fits_one_screen(path, parts):
    text = run("report", path).stdout.decode()
    assert [part for part in parts if part not in text] == []
    assert len(text.splitlines()) <= 36
    assert max(map(len, text.splitlines())) <= 100


def test_json_has_one_entry_for_each_file_in_order():
    run_entry, snapshot = ask("report", MLP, "-", input=STREAMS.read_bytes())["recordings"]
    assert (run_entry["file"], run_entry["format"]) == (str(MLP), "tensorflow-run-metadata")
    assert run_entry["memory"][0]["peak"] == {"requested_bytes": None, "allocated_bytes": 91904, "reserved_bytes": None}
    assert run_entry["time"]["top_ops"][0]["name"] == "_FusedMatMul"
    assert (snapshot["file"], snapshot["format"], snapshot["graph"]) == ("-", "pytorch-snapshot", None)
    assert snapshot["memory"][0]["live_at_peak"]["count"] == 11


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_every_pickle_protocol_gives_the_same_report(protocol):
    again = pickle.dumps(pickle.loads(gzip.decompress(STREAMS.read_bytes())), protocol)
    assert ask("report", "-", input=again) == ask("report", "-", input=STREAMS.read_bytes())


def test_max_peak_is_exact_and_still_prints_the_report():
    run("report", MLP, "--max-peak", "91904")
    broken = run("report", MLP, "--max-peak", "91903", status=1)
    assert b"91,904 bytes" in broken.stderr
    assert b"Live at the peak" in broken.stdout


def test_max_peak_cannot_pass_on_a_file_without_memory():
    done = run("report", FIXTURES / "tensorflow/mlp.graphdef.pb", "--max-peak", "1g", status=2)
    assert b"records no allocations" in done.stderr


def test_another_device_can_be_chosen():
    traces = [[{"action": "alloc", "addr": 0, "size": size}] for size in (512, 4096)]
    data = pickle.dumps({"segments": [], "device_traces": traces})
    assert b"Peak on cuda:1" in run("report", "-", input=data).stdout
    assert b"Other peaks: cuda:1 4.00 KiB" in run("report", "-", "--device", "cuda:0", input=data).stdout
    assert b"it has cuda:0, cuda:1" in run("report", "-", "--device", "gpu", input=data, status=2).stderr


@pytest.mark.parametrize("command", [["report"], ["view", "--no-open"], ["export", "--to", "cost-graph", "-o", "-"]])
def test_bad_input_names_the_file_and_the_cause(command, tmp_path):
    (tmp_path / "notes").write_text("loss went up\n")
    (tmp_path / "logs").mkdir()
    for name, cause in [("notes", "plain text"), ("logs", "folder"), ("absent", "cannot be opened")]:
        done = run(*command, name, cwd=tmp_path, status=2)
        assert (done.stdout, done.stderr.decode().split(": ")[1]) == (b"", name)
        assert cause in done.stderr.decode()


def test_names_cannot_drive_the_terminal():
    text = run("report", "-", input=pickle.dumps(snapshot_with_site("\x1b[2Jnet.py"))).stdout
    assert b"\x1b" not in text
    assert rb"\u{1b}[2Jnet.py:1" in text


def test_an_exported_cost_graph_opens_again(tmp_path):
    run("export", MLP, "--to", "cost-graph", "-o", "costs", cwd=tmp_path)
    (entry,) = ask("report", tmp_path / "costs")["recordings"]
    assert (entry["format"], entry["graph"]["nodes"]) == ("tensorflow-cost-graph", 30)
    assert [path.name for path in tmp_path.iterdir()] == ["costs"]


def test_export_never_writes_over_its_input(tmp_path):
    shutil.copy(MLP, tmp_path / "run")
    (tmp_path / "link").symlink_to("run")
    assert (
        b"one of the inputs" in run("export", "run", "--to", "cost-graph", "-o", "link", cwd=tmp_path, status=2).stderr
    )
    assert (tmp_path / "run").read_bytes() == MLP.read_bytes()


def test_memtypes_lists_the_copies_and_writes_a_graph_that_needs_none(tmp_path):
    graph = FIXTURES / "tensorflow/shared_consumers.graphdef.pb"
    assert b"device_int:0, for twice and 1 more" in run("memtypes", graph, "-o", tmp_path / "fixed").stdout
    before, after = ask("memtypes", graph), ask("memtypes", tmp_path / "fixed")
    assert (len(after["nodes"]), after["mismatches"]) == (len(before["nodes"]) + 2 * len(before["copies"]), [])
    assert b"has no GraphDef" in run("memtypes", OOM, status=2).stderr


def test_an_onnx_models_costs_need_its_dimensions():
    model = FIXTURES / "onnx/dense.onnx"
    graph = ask("report", model, "--dim", "batch=10")["recordings"][0]["graph"]
    assert (graph["macs"], graph["parameter_bytes"], graph["peak_activation_bytes"]) == (320, 128, 480)
    assert b"--dim batch=N" in run("report", model).stdout
    assert b"--dim batch=N" in run("report", model, "--max-peak", "1g", status=2).stderr
    assert b"batch_size=8" in run("report", model, "--dim", "batch", status=2).stderr
