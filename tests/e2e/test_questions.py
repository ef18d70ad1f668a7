"""The views that ask a question: What if, Compare, Predict and Tuning."""

import gzip
import math
import pickle
import re
from pathlib import Path

import pytest
from browsing import ask_for_largest_batch, fill_in, header_button, rows, tab
from conftest import FIXTURES, MLP, OOM, ROOT, ask, run
from made_up import BATCH_2, BATCH_4, write_cut_short, write_two_gpu_run
from playwright.sync_api import expect
from running import model_of, saved

CUT_SHORT = "The file was cut short"
NS_IN = {"ns": 1, "µs": 1e3, "ms": 1e6, "s": 1e9}
# While `holding` is set, questions do not reach a worker, as if it were busy with a large recording.
HOLD_QUESTIONS = """
    const post = Worker.prototype.postMessage;
    const held = [];
    Worker.prototype.postMessage = function (message) {
        if (window.holding) held.push(() => post.call(this, message));
        else post.call(this, message);
    };
    window.release = () => {
        window.holding = false;
        for (const send of held.splice(0)) send();
    };
"""


def test_what_if_and_compare_say_that_a_trace_is_cut_short(page, view):
    cut = write_cut_short(BATCH_2, "cut.json", 0.5)
    page.goto(view(cut, BATCH_2) + "#view=what-if")
    expect(page.locator(".warning", has_text=CUT_SHORT)).to_be_visible()
    tab(page, "Compare")
    expect(page.locator(".warning", has_text=f"Old recording: {CUT_SHORT}")).to_be_visible()
    page.get_by_role("button", name="Swap old and new").click()
    expect(page.get_by_label("Differences").locator("li").first).to_contain_text("The new recording is cut short")


def test_compare_tells_no_change_from_nothing_to_compare(page, view):
    Path("old.trace").write_text("a 0 9000\n")
    Path("new.trace").write_text("a 0 1000\n")
    page.goto(view("old.trace", "new.trace", FIXTURES / "tensorflow/mlp.graphdef.pb", MLP, MLP) + "#view=compare")
    expect(page.get_by_label("Differences")).to_contain_text("since none could be compared")
    page.get_by_label("Compare with").select_option(label="mlp.graphdef.pb")
    expect(page.get_by_role("alert")).to_contain_text("nothing to compare")
    page.get_by_label("Recording", exact=True).select_option(label="mlp.runmeta.pb")
    page.get_by_label("Compare with").select_option(label="mlp.runmeta.pb (2)")
    expect(page.get_by_label("Differences")).to_contain_text("Nothing changed among the modules")


@pytest.mark.parametrize("files", [[MLP], [FIXTURES / "onnx/dense.onnx", "--dim", "batch=50000"]], ids=["tf", "onnx"])
def test_bfc_without_a_capacity_takes_only_what_it_needs(page, view, files):
    page.goto(view(*files))
    tab(page, "What if")
    replay = page.get_by_label("The replay")
    expect(replay).to_contain_text(re.compile(r"MiB reserved.*allow_growth:True", re.DOTALL))
    expect(page.locator("main")).not_to_contain_text("TiB")
    fill_in(page, "Capacity", "1GiB")
    expect(replay).to_contain_text("1.00 GiB reserved")
    expect(page.locator(".legend")).to_contain_text("reserved in the replay, up to 1.00 GiB")
    expect(page.locator(".chart")).not_to_contain_text("GiB")
    assert ("The weights need 128 B more." in page.locator("main").inner_text()) == ("--dim" in files)


def test_what_if_shows_no_old_answer_while_it_works(page, view):
    page.add_init_script(HOLD_QUESTIONS)
    page.goto(view(OOM) + "#view=what-if")
    expect(page.get_by_label("What would fit")).to_contain_text("It completes with")
    page.evaluate("window.holding = true")
    fill_in(page, "Capacity", "4GiB")
    expect(page.get_by_label("The replay")).to_have_text("Replaying…")
    expect(page.get_by_label("What would fit")).to_have_text("Trying other settings…")
    expect(page.locator("[aria-busy=true] .chart")).to_be_visible()
    page.evaluate("release()")
    expect(page.get_by_label("The replay")).to_contain_text("The replay completes")
    expect(page.get_by_label("What would fit")).to_contain_text("had only 2.00 GiB of room")


def test_what_if_takes_its_own_line_as_a_setting(page, view):
    page.goto(view(OOM) + "#view=what-if")
    line = page.get_by_label("What would fit").locator("pre").inner_text()
    fill_in(page, "Settings", line)
    expect(page.get_by_label("The replay")).to_contain_text("The replay completes")
    assert ask("replay", OOM, "--allocator", "pytorch", "--conf", line)["conf"] == "expandable_segments:True"


def test_what_if_says_why_a_snapshot_without_history_gets_no_advice(page, view):
    block = {"address": 0, "size": 512, "requested_size": 512, "state": "active_allocated", "frames": []}
    segment = {"device": 0, "address": 0, "total_size": 512, "stream": 0, "segment_type": "small", "blocks": [block]}
    Path("still.pickle").write_bytes(pickle.dumps({"segments": [segment], "device_traces": [[]]}))
    page.goto(view("still.pickle") + "#view=what-if&capacity=1GiB")
    expect(page.get_by_label("What would fit")).to_contain_text("cannot tell whether the program fits")


def test_sizes_that_do_not_suit_a_model_show_the_error(page, view):
    Path("bert.onnx").write_bytes(gzip.decompress((FIXTURES / "onnx/bert.onnx.gz").read_bytes()))
    page.goto(view("bert.onnx") + "#view=what-if")
    page.get_by_label("batch").fill("2")
    fill_in(page, "sequence", "9999")
    expect(page.get_by_role("alert")).to_contain_text("The input shapes of Expand")
    tab(page, "Memory")
    expect(page.get_by_role("alert")).to_contain_text("The input shapes of Expand")


def test_a_prediction_is_kept_in_the_address(page, view):
    page.goto(view(ROOT / "examples"))
    prediction = ask_for_largest_batch(page, {BATCH_2.name: 2, BATCH_4.name: 4}, "1GiB")
    expect(prediction).to_contain_text("The largest batch that fits in 1.00 GiB is 48.")
    page.reload()
    expect(prediction).to_contain_text("is 48.")
    expect(page.get_by_role("spinbutton", name=BATCH_4.name)).to_have_value("4")


def test_a_prediction_takes_a_batch_and_a_device_and_refuses_as_the_command_does(page, view):
    page.goto(view(write_two_gpu_run("small", 2), write_two_gpu_run("large", 4)))
    prediction = ask_for_largest_batch(page, {"small": 2}, "1GiB")
    expect(page.get_by_role("alert")).to_contain_text("needs two or more samples")
    page.get_by_role("spinbutton", name="large").fill("4")
    page.get_by_label("Question").select_option(label="The peak at one batch size")
    fill_in(page, "Batch size", "10")
    expect(prediction).to_contain_text("Peak on cuda:1 at a batch of 10 (estimated): 100.0 MiB requested")
    page.get_by_label("Device").select_option(label="cuda:0")
    expect(prediction).to_contain_text("Peak on cuda:0 at a batch of 10 (estimated): 70.0 MiB requested")

    header_button(page, "Highwater").click()
    page.get_by_role("button", name="Close large").click()
    header_button(page, "Predict").click()
    expect(page.get_by_role("alert")).to_contain_text("The sample large is not open")


def convolution():
    return saved(model_of("g (float[1,16,64,64] x, float[16,16,3,3] w) => (float[] y) { y = Conv(x, w) }"))


@pytest.mark.parametrize(
    ("capacity", "chosen", "note"), [("1GiB", "im2col-rten", "chosen"), ("2MiB", "direct", "did not run")]
)
def test_tuning_calls_chosen_only_what_ran(page, view, capacity, chosen, note):
    flags = ["--algorithm", "im2col-rten", "--capacity", capacity, "--steps", 1, "--warm-up", 0]
    run("run", *convolution(), *flags, "-o", "run.highwater")
    page.goto(view("run.highwater") + "#view=tuning")
    expect(rows(page, "Problems").locator("td").nth(1)).to_have_text(chosen)
    expect(rows(page, "Candidates").filter(has_text="im2col-rten")).to_contain_text(note)


def test_tuning_has_a_log_scale_of_time(page, view):
    run("run", *convolution(), "--steps", 1, "--warm-up", 0, "-o", "run.highwater")
    [tuning] = ask("report", "run.highwater")["recordings"][0]["tuning"]
    times = sorted(candidate["time_ns"] for candidate in tuning["candidates"] if candidate["time_ns"])
    page.goto(view("run.highwater") + "#view=tuning")
    dots = page.locator(".candidate circle")
    expect(dots).to_have_count(len(times))

    marks = page.locator(".scatter .grid + text").all_text_contents()
    bottom_ns, top_ns = (float(number) * NS_IN[unit] for number, unit in map(str.split, (marks[0], marks[-1])))
    lines = page.locator(".scatter .grid")
    bottom, top = (float(line.get_attribute("y1")) for line in (lines.first, lines.last))
    shares = [(float(dot.get_attribute("cy")) - bottom) / (top - bottom) for dot in dots.all()]
    assert shares == pytest.approx([math.log(time_ns / bottom_ns, top_ns / bottom_ns) for time_ns in times])
