import functools
import http.server
import json
import os
import pickle
import tarfile
import threading

import pytest
from conftest import FIXTURES, MLP, OOM, RESNET, ROOT, STREAMS, ask, snapshot_with_site
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=os.environ["CHROMIUM"])


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 1280, "height": 720})
    errors = []
    page.on("pageerror", errors.append)
    page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
    yield page
    page.close()
    assert errors == []


@pytest.fixture
def static_site(tmp_path):
    """The embedded viewer, in a subfolder of a server that knows nothing of Highwater."""
    with tarfile.open(ROOT / "native/assets/viewer.tar.gz") as archive:
        archive.extractall(tmp_path / "viewer", filter="data")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/viewer/"
        server.shutdown()


def drop(page, name, data):
    transfer = page.evaluate_handle(
        "([name, bytes]) => { const t = new DataTransfer(); t.items.add(new File([new Uint8Array(bytes)], name)); return t }",
        [name, list(data)],
    )
    page.dispatch_event(".app", "drop", {"dataTransfer": transfer})


def peak(page, kind):
    return page.locator(f".peak[data-kind={kind}]")


def box(page, label):
    return page.locator(f'.box[aria-label="{label}"]')


def test_a_tensorflow_run_shows_its_peak_and_a_nodes_costs(page, view):
    page.goto(view(RESNET))
    expect(peak(page, "allocated")).to_have_attribute("title", "460,615,168 bytes")
    expect(page.locator(".peak-mark")).to_have_text("peak 439.3 MiB")

    page.get_by_role("button", name="Cost graph").click()
    expect(box(page, "Conv2D")).to_have_count(0)
    box(page, "stem").click()
    box(page, "Conv2D").click()
    page.locator('.node[aria-label="Conv2D"]').click()
    details = page.get_by_label("Details")
    expect(details.locator("h2")).to_have_text("stem/Conv2D")
    expect(details).to_contain_text("float32 [4, 64, 64, 64] 4.00 MiB")
    expect(details).to_contain_text("Total time")

    box(page, "stem").press("Enter")
    expect(box(page, "Conv2D")).to_have_count(0)


def test_colour_follows_time_or_memory_and_links_lead_to_aliases(page, view):
    page.goto(view(MLP))
    page.get_by_role("button", name="Cost graph").click()
    by_time = box(page, "hidden").get_attribute("class")
    page.get_by_role("button", name="Memory", exact=True).click()
    expect(box(page, "hidden")).to_contain_text("32.5 KiB")
    assert box(page, "hidden").get_attribute("class") != by_time

    details = page.get_by_label("Details")
    box(page, "Relu").click()
    details.get_by_role("button", name="hidden/w/read").click()
    expect(details.locator(".alias")).to_contain_text("Shares the memory of hidden/w")
    expect(box(page, "read")).to_have_attribute("aria-current", "true")
    expect(box(page, "read")).to_be_in_viewport()


def test_snapshots_show_their_peaks_and_failures(page, view):
    page.goto(view(STREAMS, OOM))
    expect(peak(page, "requested")).to_have_attribute("title", "153,824,474 bytes")
    expect(peak(page, "reserved")).to_contain_text("404.0 MiB")
    expect(page.locator("td.name").first).to_contain_text("gen_stand_in.py:16")

    page.get_by_label("Recording").select_option(index=1)
    expect(page.locator(".problem")).to_contain_text("A request for 600.0 MiB failed")
    expect(page.locator(".failure")).to_have_text("out of memory")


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
    assert [url for url in requests if not url.startswith(static_site)] == []


def test_a_bad_file_gives_a_message_and_the_page_goes_on(page, view):
    page.goto(view())
    drop(page, "half.pb", MLP.read_bytes()[:5000])
    expect(page.get_by_role("alert")).to_contain_text("half.pb: at byte")
    expect(page.get_by_role("alert")).to_contain_text("ends too early")
    drop(page, "whole.pb", MLP.read_bytes())
    expect(peak(page, "allocated")).to_contain_text("89.8 KiB")


def test_names_stay_text(page, view):
    page.goto(view())
    drop(page, "snapshot", pickle.dumps(snapshot_with_site("net<img src=x>.py")))
    expect(page.locator("td.name").first).to_contain_text("net<img src=x>.py:1")
    expect(page.locator("img")).to_have_count(0)


def test_a_model_of_unknown_size_opens_on_the_reason(page, view):
    page.goto(view(FIXTURES / "onnx/dense.onnx"))
    expect(page.locator(".warning")).to_contain_text("--dim batch=N")


def test_a_profile_and_its_execution_trace_open_as_one_graph(page, view):
    page.goto(view(*sorted(ROOT.glob("examples/resnet18-b2.*"))))
    expect(page.get_by_text("A step takes 2.99 s")).to_be_visible()
    page.get_by_text("Cost graph").click()
    expect(page.locator("svg").get_by_text("+ backward", exact=True)).to_be_visible()
