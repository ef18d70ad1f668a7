"""Recordings in notebooks, which a real kernel executes, and their viewers in Chromium."""

import json
import os
import random
import subprocess
import sys

import pytest
from samples import OOM

pytestmark = pytest.mark.notebook

MARKUP = "\"'></iframe></pre><img src=x>&amp;{page}"


def execute(*cells):
    # Jupyter is missing where only the unmarked tests run, and they import this file too.
    import nbclient
    import nbformat

    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    return nbclient.execute(notebook, kernel_name="python3", allow_errors=True, timeout=120)


def write_profile(path, op_names):
    span = {"ph": "X", "cat": "cpu_op", "pid": 1, "tid": 1, "dur": 5}
    events = [{**span, "name": name, "ts": 10 * number} for number, name in enumerate(op_names)]
    path.write_text(json.dumps({"traceEvents": events}))


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    write_profile(folder / "markup.json", [MARKUP])
    # Random names cannot be compressed.
    generator = random.Random(0)
    write_profile(folder / "large.json", [generator.randbytes(1000).hex() for _ in range(2800)])
    return execute(
        f"import highwater\nhighwater.open({str(OOM)!r})",
        f"highwater.open({str(folder / 'markup.json')!r})",
        f"highwater.open({str(folder / 'large.json')!r})",
        "%%highwater two names\nprint('ran')",
    )


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=os.environ["CHROMIUM"])


@pytest.fixture
def page(browser, notebook, tmp_path):
    """The notebook as nbconvert exports it. The basic template is the one that loads no scripts of its own."""
    import nbconvert

    text, _ = nbconvert.HTMLExporter(template_name="basic").from_notebook_node(notebook)
    path = tmp_path / "notebook.html"
    path.write_text(f'<!doctype html><meta charset="utf-8">{text}', encoding="utf-8")
    context = browser.new_context(offline=True)
    page = context.new_page()
    requests = []
    errors = []
    context.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", errors.append)
    page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
    page.goto(path.as_uri())
    yield page
    context.close()
    assert errors == []
    assert [url for url in requests if not url.startswith(("blob:", "data:"))] == [path.as_uri()]


def test_viewers_work_apart_from_each_other_and_from_the_notebook(page):
    from playwright.sync_api import expect

    address_and_history = page.evaluate("[location.href, history.length]")
    expect(page.locator("iframe")).to_have_count(2)
    first = page.locator("iframe").nth(0).content_frame
    second = page.locator("iframe").nth(1).content_frame
    expect(first.locator(".peak[data-kind=reserved]")).to_contain_text("1.86 GiB")

    first.get_by_label("Views").get_by_role("button", name="What if").click()
    first.get_by_label("Capacity").fill("3GiB")
    first.get_by_label("Capacity").press("Enter")
    expect(first.get_by_label("The replay")).to_contain_text("3.00 GiB")

    # The second viewer is still at its overview, where the op's name is text.
    expect(second.get_by_text(MARKUP).first).to_be_visible()
    expect(second.locator("img")).to_have_count(0)
    assert page.evaluate("[location.href, history.length]") == address_and_history
    assert first.locator("body").evaluate("() => origin") == "null"


def test_the_overview_shows_where_the_frame_is_removed(page):
    from playwright.sync_api import expect

    overview = page.locator("pre", has_text="The cause is fragmentation")
    expect(overview).to_be_hidden()
    page.evaluate("document.querySelectorAll('iframe').forEach((frame) => frame.remove())")
    expect(overview).to_be_visible()
    expect(page.locator("pre", has_text=MARKUP)).to_be_visible()
    expect(page.locator("img")).to_have_count(0)


def test_a_large_recording_shows_its_overview_and_how_to_see_the_rest(notebook):
    [output] = notebook.cells[2].outputs
    assert list(output.data) == ["text/plain"]
    assert output.data["text/plain"].startswith("large.json")
    assert "larger than 5 MiB" in output.data["text/plain"]
    assert "`highwater view run.highwater`" in output.data["text/plain"]


def test_the_magic_refuses_a_bad_name_before_the_cell_runs(notebook):
    [output] = notebook.cells[3].outputs
    assert "'two names' is not a variable's name" in str(output)


def test_a_terminal_shows_the_overview(tmp_path):
    code = f"import highwater; display(highwater.open({str(OOM)!r}))"
    command = [sys.executable, "-m", "IPython", f"--ipython-dir={tmp_path}", "--ext=highwater", "-c", code]
    output = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
    assert "The cause is fragmentation" in output
    assert "iframe" not in output


@pytest.mark.torch
def test_the_magic_records_a_cell_even_if_it_runs_out_of_memory():
    notebook = execute(
        "%load_ext highwater\nimport torch",
        "%%highwater first\n\nheld = torch.ones(2**20)\nlen(held)",
        "%%highwater second\nmore = torch.ones(2**21)\ntorch.empty(2**47)",
        "print(first.peak_bytes, second.peak_bytes, len(more))",
    )
    shown, value = notebook.cells[1].outputs
    assert "<iframe" in shown.data["text/html"]
    assert "In[2]:3" in shown.data["text/plain"]
    assert value.data["text/plain"] == str(2**20)

    shown, error = notebook.cells[2].outputs
    assert "<iframe" in shown.data["text/html"]
    assert "Out of memory" in shown.data["text/plain"]
    assert "allocate" in error.evalue
    assert notebook.cells[3].outputs[0].text.split() == [str(4 * 2**20), str(12 * 2**20), str(2**21)]
