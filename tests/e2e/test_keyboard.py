"""Each view by keyboard alone. No test here uses the pointer, or gives an element the focus directly."""

import re

from browsing import box, rows
from conftest import OOM, RESNET
from made_snapshots import small_blocks, small_leak
from playwright.sync_api import expect
from test_roofline import point, profile

MAX_TAB_STOPS = 200


def tab_to(page, locator, key="Tab"):
    element = locator.element_handle()
    for _ in range(MAX_TAB_STOPS):
        if element.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press(key)
    raise AssertionError(f"{key} does not reach {locator}")


def press(page, locator, key="Tab"):
    tab_to(page, locator, key)
    page.keyboard.press("Enter")


def open_view(page, name):
    press(page, page.get_by_label("Views").get_by_role("button", name=name))


def heading(page):
    return page.get_by_label("Details").locator("h2")


def test_the_overview_and_its_tables(page, view):
    page.goto(view(small_leak()))
    table = page.get_by_role("table", name="Live at the peak").first
    press(page, table.get_by_role("button", name="Made by"))
    expect(table.locator("td").first).to_have_text("(all others)")
    page.keyboard.press("Enter")
    expect(table.locator("td").first).to_have_text("train.py:9")
    press(page, table.locator("td button").first)
    expect(page.locator(".only")).to_have_text("Only train.py:9")


def test_the_memory_view_and_the_panel(page, view):
    page.goto(view(small_leak()))
    open_view(page, "Memory")
    tab_to(page, page.get_by_label("Moment"))
    page.keyboard.press("End")
    expect(rows(page, "live blocks")).to_have_count(8)
    press(page, page.get_by_role("button", name="Peak", exact=True), "Shift+Tab")

    # The leak's cell is too narrow for the Tab key to stop at.
    flames = page.get_by_label("Flame graph")
    leak = flames.get_by_title("step train.py:99")
    expect(flames).to_contain_text("78.5 MiB")
    tab_to(page, flames.get_by_role("button").first)
    press(page, leak, "ArrowRight")
    expect(rows(page, "live blocks under")).to_have_count(8)
    expect(leak).to_be_focused()

    press(page, rows(page, "live blocks").first.get_by_role("button"))
    expect(heading(page)).to_have_text("64.0 KiB")
    press(page, page.get_by_role("button", name="What is live when it is allocated"))
    expect(rows(page, "13 live blocks")).to_have_count(13)
    press(page, page.get_by_role("button", name="Clear"), "Shift+Tab")
    expect(page.get_by_label("Details")).to_have_count(0)


def test_the_address_map(page, view):
    page.goto(view(small_blocks(segments=40, blocks_in_each=4)))
    open_view(page, "Address map")
    expect(page.locator(".segment").first).to_be_visible()
    tab_to(page, page.get_by_label("Segments"))
    details = page.get_by_label("Details")
    for key, address in [("Right", 0x200000), ("Right", 0x280000), ("Down", 0x480000), ("Left", 0x400000)]:
        page.keyboard.press(f"Arrow{key}")
        expect(details).to_contain_text(f"{address:#x} on")
    for _ in range(39):
        page.keyboard.press("ArrowDown")
    expect(details).to_contain_text("train.py:2")
    expect(page.locator(".segment:has(.picked)")).to_be_in_viewport()


def test_a_chart_zooms_and_moves(page, view):
    page.goto(view(OOM))
    open_view(page, "Memory")
    tab_to(page, page.get_by_label("Memory chart"))
    page.keyboard.press("w")
    expect(page).to_have_url(re.compile("from=[1-9]"))
    for _ in range(4):
        page.keyboard.press("ArrowLeft")
    expect(page).to_have_url(re.compile(r"from=0(\.0)?&"))


def test_the_timeline(page, view):
    page.goto(view(profile("trace.json", steps=2)))
    open_view(page, "Time")
    expect(page.get_by_label("Spans")).to_contain_text("ProfilerStep")
    tab_to(page, page.get_by_label("Threads and streams"))
    for key, name in [
        ("Right", "ProfilerStep#5"),
        ("Right", "ProfilerStep#6"),
        ("Left", "ProfilerStep#5"),
        ("Down", "aten::mm"),
    ]:
        outline = page.get_by_label("Spans").inner_html()
        page.keyboard.press(f"Shift+Arrow{key}")
        expect(heading(page)).to_have_text(name)
        page.wait_for_function("old => document.querySelector('.lanes svg').innerHTML !== old", arg=outline)

    gaps = page.get_by_label("Idle gaps").get_by_role("button")
    tab_to(page, gaps.first)
    press(page, gaps.last, "ArrowRight")
    expect(heading(page)).to_have_text("The GPU is idle for 580.0 µs")


def test_the_roofline(page, view):
    page.goto(view(profile("trace.json", steps=2)))
    open_view(page, "Roofline")
    tab_to(page, point(page, "aten::mm"))
    expect(page.locator(".readout")).to_contain_text("687.2 TFLOP/s")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Details")).to_contain_text("aten::mm")


def test_the_cost_graph(page, view):
    page.goto(view(RESNET))
    open_view(page, "Cost graph")
    scope = box(page, "stage0")
    press(page, scope)
    for is_open in ["true", "false"]:
        expect(scope).to_have_attribute("aria-expanded", is_open)
        expect(scope).to_be_focused()
        if is_open == "true":
            page.keyboard.press("Enter")

    tab_to(page, page.get_by_label("Find a node"), "Shift+Tab")
    page.keyboard.type("stem/Conv2D\n")
    expect(heading(page)).to_have_text("stem/Conv2D")

    tab_to(page, page.get_by_label("Mark", exact=True))
    page.keyboard.press("ArrowDown")
    walker = page.get_by_role("group", name="Critical path")
    expect(walker.locator(".path-step").first).to_be_attached()
    press(page, walker.locator(".path-step").first)
    expect(walker.locator("output")).to_contain_text("1 of")
    press(page, walker.get_by_role("button", name="Next", exact=True), "Shift+Tab")
    page.keyboard.press("Enter")
    expect(walker.locator("output")).to_contain_text("3 of")
