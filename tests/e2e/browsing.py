"""Fixtures and helpers for the tests in a browser."""

import functools
import http.server
import json
import os
import tarfile
import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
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
    with tarfile.open(Path(__file__).parents[2] / "native/assets/viewer.tar.gz") as archive:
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


def tab(page, name):
    page.get_by_label("Views").get_by_role("button", name=name).click()


def rows(page, title):
    return page.get_by_role("table", name=title).locator("tbody tr")


def header_button(page, name):
    return page.get_by_role("banner").get_by_role("button", name=name, exact=True)


def open_files(page, *paths):
    page.get_by_role("banner").locator("input[type=file]").set_input_files(paths)


def fill_in(page, label, text):
    page.get_by_label(label, exact=True).fill(text)
    page.keyboard.press("Enter")


def ask_for_largest_batch(page, sizes, capacity):
    """`sizes` has each sample's batch size under its file's name."""
    header_button(page, "Predict").click()
    for name, size in sizes.items():
        page.get_by_role("spinbutton", name=name).fill(str(size))
    fill_in(page, "Capacity", capacity)
    return page.get_by_label("The prediction")


def downloaded_json(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Download JSON").click()
    return json.loads(download.value.path().read_text())
