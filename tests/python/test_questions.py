"""The package gives the command's answers and the command's errors."""

import pickle
import shutil
from pathlib import Path

import pytest
from samples import BATCH_2, BATCH_2_GRAPH, BATCH_4, GRAPH, MLP, MODEL, OOM, STREAMS, answer, command, make_job

import highwater


@pytest.mark.parametrize("path", [OOM, MLP, GRAPH], ids=lambda path: path.name)
def test_a_report_is_the_commands(path):
    assert highwater.open(path).report() == answer("report", path)


def test_a_reports_options_do_not_outlast_the_call():
    recording = highwater.open(str(OOM))
    flags = ["--at=oom", "--max-peak=1MiB", "--rows=3", "--device-size=80GiB", "--gpu=h100"]
    report = recording.report(at="oom", max_peak="1MiB", rows=3, device_size=80 << 30, gpu="h100")
    assert report == answer("report", OOM, *flags)
    assert report["gate"]["passed"] is False
    assert recording.report() == answer("report", OOM)


def test_files_join_and_dimensions_are_set():
    joined = highwater.open([BATCH_2, BATCH_2_GRAPH]).report()
    assert len(joined["recordings"]) == 1
    assert joined == answer("report", BATCH_2, BATCH_2_GRAPH)
    sized = highwater.open(MODEL, dims={"batch": 64}).report()
    assert sized == answer("report", MODEL, "--dim", "batch=64")
    assert sized != highwater.open(MODEL).report()


def test_a_folder_is_a_job_and_a_damaged_rank_is_a_warning():
    job = make_job()
    (job / "rank3.bin").write_text("<html>")
    with pytest.warns(UserWarning, match="passed over job/rank3.bin") as caught:
        recording = highwater.open(job)
    assert [warning.filename for warning in caught] == [__file__]
    report = recording.report()
    assert report == answer("report", job)
    assert recording.peak_bytes == max(rank["peak_bytes"] for rank in report["job"]["ranks"])
    assert repr(recording).startswith("<highwater.Recording: job, 3 recordings, peak ")
    with pytest.raises(highwater.HighwaterError, match="job: this folder holds several recordings"):
        recording.fit()


@pytest.mark.parametrize("path", [OOM, MLP], ids=lambda path: path.name)
def test_the_peak_is_the_smallest_limit_that_passes(path):
    peak_bytes = highwater.open(path).peak_bytes
    assert command("report", path, "--max-peak", peak_bytes).returncode == 0
    assert command("report", path, "--max-peak", peak_bytes - 1).returncode == 1


def test_a_repr_names_the_file_and_the_peak():
    Path("trace").write_text("a 0 2097152\nf 0\n")
    assert repr(highwater.open("trace")) == "<highwater.Recording: trace, allocation trace, peak 2.00 MiB>"
    assert repr(highwater.open(OOM)).endswith(", ran out of memory>")


def test_fit_and_diff_are_the_commands():
    recording = highwater.open(OOM)
    assert recording.fit() == answer("fit", OOM)
    assert recording.fit("1GiB", device="cuda:0") == answer("fit", OOM, "--capacity=1GiB", "--device=cuda:0")
    assert recording.diff(STREAMS) == answer("diff", OOM, STREAMS)
    grown = highwater.open(STREAMS).diff(recording, max_growth="5%")
    assert grown == answer("diff", STREAMS, OOM, "--max-growth=5%")


def test_predict_is_the_commands():
    samples = {2: highwater.open(BATCH_2), 4: BATCH_4}
    flags = [f"--sample=2={BATCH_2}", f"--sample=4={BATCH_4}"]
    assert highwater.predict(samples, batch=16) == answer("predict", *flags, "--batch=16")
    assert highwater.predict(samples, capacity="2GiB") == answer("predict", *flags, "--capacity=2GiB")


def test_a_saved_recording_is_the_exported_one_and_never_replaces_its_source(monkeypatch):
    shutil.copy(OOM, "source")
    recording = highwater.open("source")
    recording.save(Path("saved"))
    command("export", "source", "--to", "highwater", "-o", "exported")
    assert Path("saved").read_bytes() == Path("exported").read_bytes()

    Path("below").mkdir()
    monkeypatch.chdir("below")
    with pytest.raises(highwater.HighwaterError, match="this is one of the inputs"):
        recording.save("../source")
    assert Path("../source").read_bytes() == OOM.read_bytes()


@pytest.mark.parametrize(
    ("ask", "arguments"),
    [
        (lambda: highwater.open("missing\x1b[2J"), ["report", "missing\x1b[2J"]),
        (lambda: highwater.open("page"), ["report", "page"]),
        (lambda: highwater.open("empty"), ["report", "empty"]),
        (lambda: highwater.open(MLP).report(at="oom"), ["report", MLP, "--json", "--at=oom"]),
        (lambda: highwater.open(OOM).fit(device="tpu"), ["fit", OOM, "--device=tpu"]),
        (lambda: highwater.open(OOM).save("no/file"), ["export", OOM, "--to=highwater", "-o", "no/file"]),
        (lambda: highwater.predict({2: MLP}, batch=4), ["predict", f"--sample=2={MLP}", "--batch=4"]),
        (lambda: highwater.dry_run(["./missing"], gpu="t4"), ["dry-run", "--gpu=t4", "--", "./missing"]),
        (lambda: highwater.plan(["true"], gpu="t4", batch=2), ["plan", "--gpu=t4", "--batch=2", "--", "true"]),
    ],
)
def test_an_error_has_the_commands_message(ask, arguments):
    Path("page").write_text("<html>")
    Path("empty").mkdir()
    with pytest.raises(highwater.HighwaterError) as caught:
        ask()
    result = command(*arguments)
    assert (result.returncode, result.stderr) == (2, f"highwater: {caught.value}\n")
    # Spark and multiprocessing send exceptions between processes.
    assert pickle.loads(pickle.dumps(caught.value)).args == caught.value.args


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: highwater.open([]), "name at least one file"),
        (lambda: highwater.open(MODEL, dims={"batch": -1}), "invalid value '-1' for dims"),
        (lambda: highwater.open(OOM).fit("much"), "invalid value 'much' for capacity"),
        (lambda: highwater.open(OOM).report(rows=0), "invalid value '0' for rows"),
        (lambda: highwater.open(OOM).table("blocks"), "no table named blocks; the tables are recordings, levels"),
        (lambda: highwater.open([OOM, STREAMS]).save("both"), "2 recordings, which do not join"),
        (lambda: highwater.predict({2: MLP, 4: MLP}), "give either batch or capacity"),
        (lambda: highwater.dry_run(["true"], gpu="abacus"), "^invalid value 'abacus' for '--gpu.*h100"),
    ],
)
def test_a_bad_argument_is_named(ask, message):
    with pytest.raises(highwater.HighwaterError, match=message):
        ask()
