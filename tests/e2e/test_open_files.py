"""Which recording an address means, closing files, and files or servers that change under the page."""

import base64
import gzip
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from browsing import downloaded_json, drop, fill_in, header_button, open_files, peak, rows, tab
from conftest import BINARY, FIXTURES, MLP, OOM, ROOT, STREAMS, ask, run
from made_up import BATCH_4, write_two_gpu_run
from playwright.sync_api import expect
from running import model_of, saved


def chooser(page):
    return page.get_by_label("Recording", exact=True)


def come_back_to(page):
    """As when the user returns from the terminal."""
    page.evaluate("window.dispatchEvent(new Event('focus'))")


@pytest.mark.parametrize("served", [[], [STREAMS]], ids=["alone", "added"])
def test_a_dropped_files_place_waits_for_that_file_after_a_reload(page, view, served):
    page.goto(view(*served))
    expect(page.locator(".examples, .peaks")).to_be_visible()
    open_files(page, OOM)
    expect(peak(page, "requested")).to_contain_text("1.86 GiB")
    tab(page, "Memory")
    rows(page, "live blocks").first.get_by_role("button").click()
    details = page.get_by_label("Details")
    expect(details).to_contain_text("Made")
    picked = details.inner_text()
    address = page.url

    page.reload()
    expect(page.get_by_role("status")).to_contain_text(f"{OOM.name} (1,651 bytes), which is not open")
    open_files(page, MLP)
    expect(peak(page, "allocated")).to_contain_text("89.8 KiB")
    assert "pick=" not in page.url

    page.goto(address)
    open_files(page, OOM)
    expect(details).to_have_text(picked, use_inner_text=True)


def test_an_address_means_the_same_recording_of_a_folder_after_a_reload(page, view):
    page.goto(view(ROOT / "examples"))
    expect(peak(page, "requested")).to_be_visible()
    chooser(page).select_option(index=1)
    chooser(page).select_option(label=BATCH_4.name)
    expect(peak(page, "allocated")).to_contain_text("120.1 MiB")
    page.reload()
    expect(peak(page, "allocated")).to_contain_text("120.1 MiB")
    expect(chooser(page).locator("option:checked")).to_have_text(BATCH_4.name)

    fragment = page.url.partition("#")[2]
    page.goto(f"{view(OOM, MLP, STREAMS, OOM, BATCH_4)}#{fragment}")
    expect(peak(page, "allocated")).to_contain_text("120.1 MiB")
    page.goto(re.sub(r"file=\d+", "file=1", page.url))
    expect(peak(page, "allocated")).to_contain_text("89.8 KiB")


def test_compare_does_not_take_another_recording_for_one_that_is_gone(page, view):
    page.goto(view(MLP, STREAMS) + "#view=compare")
    expect(page.get_by_label("Differences")).to_be_visible()
    open_files(page, OOM)
    expect(page.locator(".sides")).to_contain_text(OOM.name)
    page.reload()
    expect(page.locator("main")).to_contain_text("compared with is not open")


def test_names_are_shown_with_only_the_folders_that_tell_them_apart(page, view, tmp_path):
    for folder in ("old", "new"):
        Path(folder).mkdir()
        shutil.copy(MLP, f"{folder}/run.pb")
    page.goto(view(tmp_path / "old/run.pb", tmp_path / "new/run.pb", OOM) + "#view=compare")
    expect(chooser(page).locator("option")).to_have_text(["old/run.pb", "new/run.pb", OOM.name])
    expect(page.locator(".sides .key")).to_have_text(["old: old/run.pb", "new: new/run.pb"])


def test_files_close_and_the_welcome_page_can_be_reached_again(page, view):
    page.goto(view(MLP, OOM))
    tab(page, "Memory")
    header_button(page, "Highwater").click()
    expect(page.get_by_text("Drop a recording here")).to_be_visible()
    page.get_by_label("Open files").get_by_role("button", name=MLP.name, exact=True).click()
    expect(page.locator(".peak-mark")).to_have_text("peak 89.8 KiB")

    [worker] = page.workers
    with worker.expect_event("close"):
        header_button(page, "Close file").click()
    expect(page.locator(".file")).to_have_text(OOM.name)
    expect(page.locator(".peak-mark")).to_have_text("peak 1.86 GiB")
    page.go_back()
    expect(page.get_by_role("status")).to_contain_text(f"{MLP.name}, which is not open")
    page.get_by_role("button", name="Close all").click()
    expect(page.get_by_label("Open files")).to_have_count(0)
    page.get_by_role("button", name="Out of memory").click()
    expect(peak(page, "requested")).to_contain_text("1.86 GiB")


@pytest.mark.parametrize("is_renamed_over", [False, True], ids=["in place", "renamed over"])
def test_a_rewritten_file_is_noticed_and_read_again(page, view, is_renamed_over):
    shutil.copy(MLP, "run")
    page.goto(view("run"))
    expect(peak(page, "allocated")).to_contain_text("89.8 KiB")
    with page.expect_response("**/files/0"):
        come_back_to(page)
    expect(page.locator(".stale")).to_have_count(0)

    shutil.copy(OOM, "next" if is_renamed_over else "run")
    if is_renamed_over:
        os.replace("next", "run")
    come_back_to(page)
    expect(page.locator(".stale")).to_contain_text("run has changed on disk")
    page.get_by_role("button", name="Read it again").click()
    expect(peak(page, "requested")).to_contain_text("1.86 GiB")
    expect(page.locator(".stale")).to_have_count(0)


def test_a_chosen_file_that_is_rewritten_is_noticed(page, view):
    page.goto(view())
    open_files(page, Path(write_two_gpu_run("run", 2)).resolve())
    expect(peak(page, "requested")).to_be_visible()
    shutil.copy2(OOM, "run")
    come_back_to(page)
    expect(page.locator(".stale")).to_contain_text("close it and open it anew")


def test_a_dropped_file_opens_after_the_server_has_stopped(page):
    with subprocess.Popen([BINARY, "view", "--no-open", MLP], stdout=subprocess.PIPE, text=True) as server:
        try:
            page.goto(server.stdout.readline())
            expect(peak(page, "allocated")).to_contain_text("89.8 KiB")
        finally:
            server.kill()
    drop(page, OOM.name, OOM.read_bytes())
    expect(peak(page, "requested")).to_contain_text("1.86 GiB")


def packed_file(page, number):
    encoded = page.locator(f'script[data-name="files/{number}"]').text_content()
    return gzip.decompress(base64.b64decode(encoded))


def test_the_offline_page_names_formats_and_resizes_a_model_whose_weights_it_lacks(page, tmp_path):
    weights = {"w": np.full((4, 3), 1234.5, "f"), "b": np.full(3, 1234.5, "f"), "shape": np.array([-1, 1])}
    graph = """g (float[batch,4] x) => (float[] y) {
        scale = Constant<value_float = 1234.5>()  h = Gemm(x, w, b)  scaled = Mul(h, scale)  y = Reshape(scaled, shape)
    }"""
    [model, *_] = saved(model_of(graph, weights))
    bert = FIXTURES / "onnx/bert.onnx.gz"
    run("view", model, OOM, bert, "--dim", "batch=2", "--dim", "sequence=8", "-o", "page.html")
    page.context.set_offline(True)
    page.goto((tmp_path / "page.html").as_uri())
    expect(page.get_by_label("Views")).to_contain_text("ONNX model")
    weight = np.float32(1234.5).tobytes()
    assert weight in Path(model).read_bytes() and weight not in packed_file(page, 0)

    tab(page, "What if")
    expect(page.get_by_label("batch")).to_have_value("2")
    fill_in(page, "batch", "1000")
    expect(page.get_by_label("The replay")).to_contain_text(re.compile(r"KiB requested"))
    assert downloaded_json(page) == ask("report", model, "--dim", "batch=1000")
    chooser(page).select_option(index=1)
    expect(page.get_by_label("Views")).to_contain_text("PyTorch memory snapshot")
    chooser(page).select_option(index=2)
    expect(page.get_by_label("sequence")).to_have_value("8")
    assert downloaded_json(page) == ask("report", bert, "--dim", "batch=1000", "--dim", "sequence=8")
