"""A plan in the page. Of its trials, the fixture has only the recording of the cheapest."""

import pytest
from browsing import drop, peak, rows, tab
from conftest import FIXTURES, run
from playwright.sync_api import expect

FOLDER = FIXTURES / "highwater/plan"
CHEAPEST = "checkpoint 2 of 4 blocks"
TRIAL = FOLDER / "checkpoint-2-of-4-blocks.highwater"


def bar(page, change):
    return page.get_by_role("table", name="Options").get_by_role("button", name=change)


def overshoot(page, change):
    """How far a bar reaches beyond the line of the card's room, as a share of that room."""
    last = bar(page, change).locator(".bar span").last.bounding_box()
    start = bar(page, change).locator(".bar").bounding_box()["x"]
    line = bar(page, change).locator(".bar b").bounding_box()["x"]
    return (last["x"] + last["width"] - line) / (line - start)


def test_a_folder_opens_on_its_plan_whose_bars_open_their_recordings(page, view):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(view(FOLDER))
    expect(page.locator(".verdict")).to_contain_text("Can fit: The program needs 17.0 GiB, and a T4 leaves 14.4 GiB.")
    options = rows(page, "Options")
    expect(options).to_have_count(10)
    expect(options.first.locator("td")).to_have_text([CHEAPEST, "12.6 GiB", "1.41 GiB", "+17% FLOPs", "same"])
    expect(options.last.locator("td")).to_have_text(["no change", "16.5 GiB", "2.59 GiB short", "none", "same"])
    assert overshoot(page, CHEAPEST) == pytest.approx(-1.41 / 14.4, abs=0.005)
    assert overshoot(page, "no change") == pytest.approx(2.59 / 14.4, abs=0.005)
    expect(bar(page, "no change").get_by_title("parameters 2.00 GiB")).to_be_visible()
    expect(page.locator("tr.estimate .change")).to_have_text(["8-bit optimizer state (estimated)"])
    expect(page.get_by_label("Left out")).to_contain_text("bf16 weights: The card has no bf16 arithmetic.")

    page.get_by_role("button", name="Copy").first.click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert "\nfor block in model[:2]:\n    block.forward" in page.evaluate("navigator.clipboard.readText()")

    bar(page, CHEAPEST).locator(".bar span").first.click()
    expect(peak(page, "requested")).to_contain_text("12.6 GiB")
    expect(page.get_by_label("Views").get_by_role("button", name="Plan")).to_have_count(0)
    page.go_back()
    bar(page, "no change").press("Enter")
    expect(peak(page, "requested")).to_contain_text("16.5 GiB")
    tab(page, "Plan")
    bar(page, "(replayed)").click()
    expect(page.get_by_label("Settings")).to_have_value("max_split_size_mb:512")


def test_a_plan_without_its_trials_says_which_file_to_open(page, view):
    page.goto(view(FOLDER / "plan.highwater"))
    bar(page, CHEAPEST).click()
    expect(page.get_by_role("alert")).to_contain_text(f"{TRIAL.name}, is not open")
    drop(page, TRIAL.name, TRIAL.read_bytes())
    expect(peak(page, "requested")).to_contain_text("12.6 GiB")
    page.go_back()
    bar(page, CHEAPEST).click()
    expect(peak(page, "requested")).to_contain_text("12.6 GiB")


def test_a_single_page_opens_on_the_plan(page, tmp_path):
    run("view", FOLDER, "-o", "page.html")
    page.context.set_offline(True)
    page.goto((tmp_path / "page.html").as_uri())
    bar(page, CHEAPEST).click()
    expect(peak(page, "requested")).to_contain_text("12.6 GiB")
    page.go_back()
    bar(page, "fused optimizer").click()
    expect(page.get_by_role("alert")).to_contain_text("fused-optimizer.highwater, is not open")
