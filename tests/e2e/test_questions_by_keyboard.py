"""The header, and the views that ask a question, without a pointer."""

from browsing import header_button, peak, rows
from conftest import MLP, OOM, run
from made_up import write_profiled_job, write_two_gpu_run
from playwright.sync_api import expect
from running import model_of, saved

MAX_TAB_PRESSES = 80
IS_BEFORE_FOCUS = "it => it.compareDocumentPosition(document.activeElement) & Node.DOCUMENT_POSITION_FOLLOWING"


def reach(page, target):
    expect(target).to_be_visible()
    for _ in range(MAX_TAB_PRESSES):
        if target.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Shift+Tab" if target.evaluate(IS_BEFORE_FOCUS) else "Tab")
    raise AssertionError(f"Tab does not reach {target}")


def press(page, target, key="Enter"):
    reach(page, target)
    page.keyboard.press(key)


def type_into(page, target, text):
    reach(page, target)
    page.keyboard.type(text)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_a_job(page, view):
    page.goto(view(*write_profiled_job([f"rank{rank}.json" for rank in range(3)])))
    press(page, button(page, "Peak"))
    expect(rows(page, "Ranks").first).to_contain_text("Rank 1")
    press(page, button(page, "Rank 2"))
    expect(peak(page, "allocated")).to_contain_text("10.0 MiB")
    press(page, header_button(page, "Job"))
    expect(rows(page, "Ranks")).to_have_count(3)


def test_a_prediction_and_a_comparison(page, view):
    page.goto(view(write_two_gpu_run("small", 2), write_two_gpu_run("large", 4)))
    press(page, button(page, "Compare"))
    press(page, button(page, "Swap old and new"))
    expect(page.locator(".sides .key").first).to_have_text("old: large")
    press(page, page.get_by_label("Device"), "ArrowDown")
    expect(page.get_by_label("Differences")).to_contain_text("Peak on cuda:0")

    press(page, header_button(page, "Predict"))
    type_into(page, page.get_by_role("spinbutton", name="small"), "2")
    type_into(page, page.get_by_role("spinbutton", name="large"), "4")
    press(page, page.get_by_label("Question"), "ArrowDown")
    type_into(page, page.get_by_label("Batch size", exact=True), "10\n")
    expect(page.get_by_label("The prediction")).to_contain_text("on cuda:1 at a batch of 10")
    press(page, page.get_by_label("Device"), "ArrowDown")
    expect(page.get_by_label("The prediction")).to_contain_text("on cuda:0 at a batch of 10")
    expect(page.get_by_label("Device")).to_be_focused()


def test_a_replay(page, view):
    page.goto(view(OOM))
    press(page, button(page, "What if"))
    setting = page.get_by_label("What would fit").get_by_role("button", name="expandable_segments:True").first
    press(page, setting)
    expect(page.get_by_label("The replay")).to_contain_text("The replay completes")
    expect(setting).to_be_focused()
    type_into(page, page.get_by_label("Capacity"), "1GiB\n")
    expect(page.get_by_label("What would fit")).to_contain_text("No setting can help")
    press(page, page.get_by_label("Allocator"), "ArrowDown")
    expect(page.get_by_label("The replay")).to_contain_text("through bfc")


def test_tuning(page, view):
    graph = "g (float[1,2,8,8] x, float[2,2,3,3] w, float[6,6] m) => (float[] y) { h = Conv(x, w)  y = MatMul(h, m) }"
    run("run", *saved(model_of(graph)), "--steps", 1, "--warm-up", 0, "-o", "run.highwater")
    page.goto(view("run.highwater"))
    press(page, page.get_by_label("Views").get_by_role("button", name="Tuning"))
    second = rows(page, "Problems").nth(1).get_by_role("button")
    press(page, second)
    expect(page.get_by_role("heading", name=second.inner_text())).to_be_visible()


def test_choosing_and_closing_files(page, view):
    page.goto(view(MLP, OOM))
    expect(peak(page, "allocated")).to_contain_text("89.8 KiB")
    chooser = page.get_by_label("Recording", exact=True)
    press(page, chooser, "ArrowDown")
    expect(peak(page, "requested")).to_contain_text("1.86 GiB")
    expect(chooser).to_be_focused()
    press(page, header_button(page, "Close file"))
    expect(peak(page, "allocated")).to_contain_text("89.8 KiB")
    press(page, header_button(page, "Highwater"))
    press(page, button(page, f"Close {MLP.name}"))
    expect(page.get_by_label("Open files")).to_have_count(0)
    with page.expect_file_chooser():
        press(page, page.get_by_label("Open…"))
