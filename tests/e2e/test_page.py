"""How the page loads, what it may fetch, and what it gives to scripts."""

import json
import pickle
import re
from pathlib import Path

import pytest
from browsing import drop, peak, tab
from conftest import FIXTURES, MLP, OOM, RESNET, ROOT, STREAMS, ask, run, snapshot_with_site
from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)>"
VIEWS = ["Overview", "Cost graph", "Memory", "Address map", "Time", "Roofline", "What if", "Tuning", "Compare"]


def trace_named(name):
    """A PyTorch profile in which an op launches a kernel and makes a block."""
    span = {"ph": "X", "name": name, "pid": 1, "tid": 1, "ts": 0, "dur": 100}
    block = {"Addr": 4096, "Bytes": 512, "Total Allocated": 512, "Device Type": 1, "Device Id": 0}
    events = [
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": 1, "args": {"name": name}},
        {**span, "cat": "cpu_op", "args": {"External id": 1}},
        {**span, "cat": "cuda_runtime", "ts": 10, "dur": 20, "args": {"correlation": 7}},
        {**span, "cat": "kernel", "pid": 0, "tid": 7, "ts": 60, "args": {"correlation": 7, "stream": 7}},
        {"ph": "i", "cat": "cpu_instant_event", "name": "[memory]", "pid": 1, "tid": 1, "ts": 5, "args": block},
    ]
    return json.dumps({"schemaVersion": 1, "traceEvents": events}).encode()


@pytest.mark.parametrize(
    "path", [RESNET, OOM, STREAMS, FIXTURES / "tensorflow/mlp.runmeta.pbtxt.gz", FIXTURES / "onnx/dense.onnx"]
)
def test_wasm_and_native_give_the_same_report(page, view, path):
    page.goto(view(path))
    with page.expect_download() as download:
        page.get_by_role("button", name="Download JSON").click()
    assert json.loads(download.value.path().read_text()) == ask("report", path)


def test_a_static_host_is_enough_and_nothing_else_is_asked_for(page, static_site):
    requests = []
    page.context.on("request", lambda request: requests.append(request.url))
    page.goto(static_site)
    expect(page.get_by_text("Drop a recording here")).to_be_visible()
    drop(page, "no name", OOM.read_bytes())
    expect(peak(page, "requested")).to_contain_text("1.86 GiB")
    page.locator("input[type=file]").set_input_files(MLP)
    expect(peak(page, "allocated")).to_contain_text("89.8 KiB")

    assert len(page.workers) == 2
    assert static_site + "worker_bg.wasm" in requests
    assert [url for url in requests if not url.startswith((static_site, "blob:"))] == []


def test_a_bad_file_gives_a_message_and_the_page_goes_on(page, view):
    page.goto(view())
    drop(page, "half.pb", MLP.read_bytes()[:5000])
    expect(page.get_by_role("alert")).to_contain_text("half.pb: at byte")
    expect(page.get_by_role("alert")).to_contain_text("ends too early")
    drop(page, "whole.pb", MLP.read_bytes())
    expect(peak(page, "allocated")).to_contain_text("89.8 KiB")


def test_names_stay_text_in_every_view(page, view):
    page.goto(view())
    for data in [pickle.dumps(snapshot_with_site(MARKUP)), trace_named(MARKUP)]:
        drop(page, MARKUP, data)
        expect(page.locator("td.text").first).to_contain_text(MARKUP)
        for name in reversed(VIEWS):
            tab(page, name)
            page.wait_for_timeout(200)
            expect(page.locator("img")).to_have_count(0)
    tab(page, "Time")
    expect(page.get_by_label("Spans").locator("text").first).to_have_text(MARKUP)


def test_a_kernel_is_joined_to_its_launch(page, view):
    page.goto(view())
    drop(page, "trace", trace_named("gemm"))
    tab(page, "Time")
    expect(page.locator(".join").first).to_have_attribute("d", re.compile(r"^M[^ML]+L[^ML]+$"))
    kernel = page.locator(".lanes .kind1").bounding_box()
    page.mouse.click(kernel["x"] + 50, kernel["y"] + 8)
    expect(page.get_by_label("Details")).to_contain_text("Launched by")


def test_the_address_holds_the_view_and_back_undoes_a_step(page, view):
    page.goto(view(OOM))
    tab(page, "Memory")
    page.get_by_role("button", name="Peak", exact=True).click()
    moment = page.locator("output")
    expect(page.get_by_label("Flame graph")).to_contain_text("1.86 GiB")
    at_peak = moment.inner_text()
    page.reload()
    expect(moment).to_have_text(at_peak)
    page.go_back()
    expect(page.get_by_role("button", name="Failure")).to_have_attribute("aria-pressed", "true")
    page.go_back()
    expect(peak(page, "requested")).to_be_visible()


def test_reading_can_be_cancelled_and_begun_again(page, view):
    held = []
    page.route("**/files/0", lambda route: held.append(route))
    page.goto(view(MLP))
    expect(page.get_by_label("Read so far")).to_be_visible()
    page.get_by_role("button", name="Cancel").click()
    page.unroute("**/files/0")
    page.get_by_role("button", name="Read it again").click()
    expect(peak(page, "allocated")).to_contain_text("89.8 KiB")


def test_the_empty_page_offers_examples(page, static_site):
    page.goto(static_site)
    page.get_by_role("button", name="ResNet-18").click()
    expect(page.get_by_text("A step takes 2.99 s")).to_be_visible()


def test_a_profile_and_its_execution_trace_dropped_together_are_one_graph(page, view):
    page.goto(view())
    page.locator("input[type=file]").set_input_files(sorted(ROOT.glob("examples/resnet18-b2.*")))
    tab(page, "Cost graph")
    expect(page.locator(".edge").first).to_be_attached()
    expect(page.get_by_label("Recording")).to_have_count(0)


def test_a_single_page_opens_offline(page, tmp_path):
    (tmp_path / "<b>snapshot").write_bytes(pickle.dumps(snapshot_with_site("</script>" + MARKUP)))
    run("view", "<b>snapshot", RESNET, "-o", "page.html")
    page.context.set_offline(True)
    page.goto((tmp_path / "page.html").as_uri())
    expect(page.locator("td.text").first).to_contain_text(MARKUP)
    page.get_by_label("Recording").select_option(index=1)
    expect(peak(page, "allocated")).to_have_attribute("title", "460,615,168 bytes")


def test_the_javascript_interface_gives_the_commands_json(page, static_site, tmp_path):
    for path in (OOM, STREAMS):
        (tmp_path / path.name).write_bytes(path.read_bytes())
    page.goto(static_site)
    answers = page.evaluate(
        """async (names) => {
            const { open } = await import("./highwater.js");
            const read = async (name) => open(new File([await (await fetch("../" + name)).blob()], name));
            const [old, newer] = await Promise.all(names.map(read));
            const refusal = await open(new File(["hello"], "note.txt")).catch((error) => error.message);
            return [await old.report(), await old.fit({ capacity: "2GiB" }), await old.diff(newer), refusal];
        }""",
        [OOM.name, STREAMS.name],
    )
    commands = [["report", OOM.name], ["fit", OOM.name, "--capacity", "2GiB"], ["diff", OOM.name, STREAMS.name]]
    assert answers[:3] == [ask(*command) for command in commands]
    assert answers[3].startswith("note.txt: ")


def write_two_gpu_snapshots():
    """The old run peaks on cuda:0 and the new one on cuda:1, so the choice of the device decides the answer."""
    for name, sizes in {"old.pickle": (8192, 512), "new.pickle": (1024, 4096)}.items():
        traces = [[{"action": "alloc", "addr": 0, "size": size, "time_us": 1_790_000_000_000_000}] for size in sizes]
        Path(name).write_bytes(pickle.dumps({"segments": [], "device_traces": traces}))


def test_the_page_and_the_command_compare_the_same_device(page, view):
    write_two_gpu_snapshots()
    by_default = "Peak on cuda:1: 512 B to 4.00 KiB"
    on_first_gpu = "Peak on cuda:0: 8.00 KiB to 1.00 KiB"
    assert by_default in run("diff", "old.pickle", "new.pickle").stdout.decode()
    assert on_first_gpu in run("diff", "old.pickle", "new.pickle", "--device", "cuda:0").stdout.decode()

    page.goto(view("old.pickle", "new.pickle") + "#view=compare")
    expect(page.get_by_label("Differences")).to_contain_text(by_default)
    page.get_by_label("Device").select_option(label="cuda:0")
    expect(page.get_by_label("Differences")).to_contain_text(on_first_gpu)


def test_the_javascript_interface_gives_the_commands_verdict_on_the_same_device(page, static_site):
    write_two_gpu_snapshots()
    page.goto(static_site)
    diff, origin_ns = page.evaluate(
        """async () => {
            const { open } = await import("./highwater.js");
            const read = async (name) => open(new File([await (await fetch("../" + name)).blob()], name));
            const [old, newer] = await Promise.all(["old.pickle", "new.pickle"].map(read));
            return [await old.diff(newer, { maxGrowth: "5%" }), (await old.report()).recordings[0].origin_unix_ns];
        }"""
    )
    done = run("diff", "old.pickle", "new.pickle", "--max-growth", "5%", "--json", status=1)
    assert diff == json.loads(done.stdout)
    assert (diff["old"]["device"], diff["gate"]["passed"]) == ("cuda:1", False)
    assert origin_ns == pytest.approx(1.79e18)
