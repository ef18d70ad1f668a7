"""Each link shows what it promises, and the page keeps the reader's place."""

import re

from browsing import rows, tab
from conftest import OOM, ROOT, STREAMS
from made_snapshots import frame, one_block_on_each_device, small_blocks, small_leak
from playwright.sync_api import expect
from test_roofline import profile

PROFILE = ROOT / "examples/resnet18-b2.pt.trace.json.gz"


def legend(page):
    return page.locator(".surface + .legend")


def test_a_leak_leads_to_its_own_curve_and_blocks(page, view):
    page.goto(view(small_leak()))
    for link in [page.get_by_role("button", name="See it grow"), rows(page, "Growth per step").get_by_role("button")]:
        link.click()
        expect(page.locator(".only")).to_have_text("Only train.py:99")
        expect(rows(page, "8 live blocks of train.py:99")).to_have_count(8)
        # The scale is the leak's, although 78 MiB are live at the peak.
        expect(page.locator(".chart")).to_contain_text("KiB")
        expect(page.locator(".chart")).not_to_contain_text("MiB")
        tab(page, "Overview")
        expect(page.locator(".peak-mark")).to_have_text("peak 78.5 MiB")

    page.go_back()
    page.reload()
    page.get_by_role("button", name="Show all memory").click()
    expect(legend(page)).to_contain_text("(all others)")
    expect(legend(page)).not_to_contain_text("train.py:99")


def test_a_leak_that_is_freed_after_a_failure_is_shown_before_that(page, view):
    page.goto(view(small_leak(ends_in_failure=True)))
    page.get_by_role("button", name="See it grow").click()
    expect(rows(page, "8 live blocks of train.py:99")).to_have_count(8)


def test_a_pinning_line_leads_to_its_blocks_in_the_address_map(page, view):
    page.goto(view(OOM))
    rows(page, "Blocks that keep segments").first.get_by_role("button").click()
    expect(page.locator(".only")).to_have_text("Only make/gen_stand_in.py:16")
    expect(page.locator(".segment.pinned .band0")).to_be_in_viewport()


def test_a_holders_row_leads_to_its_own_curve_and_blocks(page, view):
    page.goto(view(small_leak()))
    rows(page, "Live at the peak").get_by_role("button", name="train.py:7").click()
    expect(page.get_by_label("Flame graph").get_by_role("button").first).to_have_text("train.py:7 (7.00 MiB)")

    page.get_by_role("button", name="Show all memory").click()
    rows(page, "Live at the peak").get_by_role("button", name="train.py:2", exact=True).click()
    expect(legend(page).locator(".key").first).to_have_text("train.py:2")
    expect(page.get_by_label("Memory chart")).to_be_in_viewport(ratio=1)


def test_a_block_is_marked_in_a_far_segment(page, view):
    page.goto(view(small_blocks(segments=200, blocks_in_each=2)) + "#view=memory")
    rows(page, "live blocks").get_by_role("button", name="train.py:2").click()
    page.get_by_role("button", name="Its place in the address map").click()
    marked = page.locator(".segment:has(.picked)")
    expect(marked).to_be_in_viewport()
    expect(marked.locator(".number")).to_have_attribute("title", f"At {201 * 2 << 20:#x}")


def test_the_way_to_the_address_map_keeps_the_moment(page, view):
    page.goto(view(OOM) + "#view=memory")
    rows(page, "live blocks").first.get_by_role("button").click()
    page.get_by_role("button", name="Its place in the address map").click()
    expect(page.locator(".segment .picked")).to_be_attached()
    expect(page.get_by_role("button", name="Failure")).to_have_attribute("aria-pressed", "true")


def test_the_address_map_draws_only_what_is_in_sight(page, view):
    page.goto(view(small_blocks(segments=157, blocks_in_each=512)) + "#view=addresses")
    expect(page.locator(".summary")).to_contain_text("158 segments")
    expect(page.locator(".segment").first).to_be_visible()
    elements = page.get_by_label("Segments").locator("*")
    assert elements.count() < 300

    page.locator(".long-list").evaluate("list => list.scrollTop = list.scrollHeight")
    page.locator(f".segment:has([title='At {158 * 2 << 20:#x}']) .hole").click()
    expect(page.get_by_label("Details")).to_contain_text("train.py:2")
    assert elements.count() < 300


def test_the_longest_gap_is_shown_with_the_kernel_that_ends_it(page, view):
    page.goto(view(profile("trace.json", steps=3)))
    page.get_by_role("button", name="See the longest gap").first.click()
    expect(page.locator(".gap")).to_have_text("idle for 580.0 µs")
    details = page.get_by_label("Details")
    expect(details.locator("h2")).to_have_text("The GPU is idle for 580.0 µs")
    expect(details.locator("h3:text-is('Ended by') + ul")).to_contain_text("add_for_test")

    page.reload()
    expect(page.locator(".lanes rect.picked")).to_be_in_viewport()
    page.wait_for_function(
        """() => {
            const bounds = (selector) => document.querySelector(selector).getBoundingClientRect();
            return Math.abs(bounds(".gap").right - bounds(".lanes rect.picked").left) < 4;
        }"""
    )


def test_a_click_in_the_table_of_ops_brings_the_timeline_into_sight(page, view):
    page.goto(view(PROFILE) + "#view=time")
    page.get_by_role("button", name="Show more").click()
    link = rows(page, "Ops and kernels").nth(35).get_by_role("button")
    link.scroll_into_view_if_needed()
    expect(page.get_by_label("Threads and streams")).not_to_be_in_viewport()
    link.click()
    expect(page.locator(".lanes rect.picked")).to_be_in_viewport()


def test_a_stack_begins_with_the_users_frames(page, view):
    native = [frame("CUDACachingAllocator.cpp", 0, f"native_{index}") for index in range(28)]
    framework = frame("/env/site-packages/torch/nn/modules/linear.py", 116, "forward")
    interpreter = frame("/src/Python/ceval.c", 5, "_PyEval_EvalFrame")
    stack = [*native, framework, interpreter, frame("model.py", 7, "attend"), interpreter, frame("train.py", 3)]
    page.goto(view(one_block_on_each_device(stack)) + "#view=memory")
    rows(page, "live block").get_by_role("button").click()
    shown = page.locator(".stack li:visible")
    expect(shown).to_have_text(["attend model.py:7", "step train.py:3"])
    page.get_by_text("The whole stack (33 frames)").click()
    expect(shown).to_have_count(35)


def test_a_stack_without_python_begins_with_the_allocators_caller(page, view):
    functions = ["torch::unwind::unwind()", "c10::cuda::CUDACachingAllocator::malloc", "SliceBackward0::apply"]
    page.goto(view(one_block_on_each_device([frame("??", 0, name) for name in functions])) + "#view=memory")
    rows(page, "live block").get_by_role("button").click()
    expect(page.locator(".stack li:visible")).to_have_text(["SliceBackward0::apply"])


def survives_reload_and_back(page, check):
    check()
    page.reload()
    check()
    tab(page, "Overview")
    expect(page.locator(".peaks")).to_be_visible()
    page.go_back()
    check()


def test_the_flame_cell_and_the_sort_are_kept(page, view):
    page.goto(view(small_leak()) + "#view=memory")
    page.get_by_label("Flame graph").get_by_role("button", name="train.py:99").click()
    holders = page.get_by_role("table", name="Live at")
    holders.get_by_role("button", name="Made by").click()

    def check():
        expect(rows(page, "8 live blocks under step train.py:99")).to_have_count(8)
        expect(holders.locator("td").first).to_have_text("train.py:1")

    survives_reload_and_back(page, check)
    # At another moment the cell's number would mean another call, but the sort still applies.
    page.get_by_role("button", name="End", exact=True).click()
    expect(page.get_by_role("table", name="8 live blocks", exact=True)).to_be_visible()
    expect(holders.locator("th").first).to_have_attribute("aria-sort", "ascending")


def test_a_lane_stays_folded_or_opened(page, view):
    page.goto(view(PROFILE) + "#view=time")
    lane = page.locator(".lane button", has_text="Python").first
    toggled = {"true": "false", "false": "true"}[lane.get_attribute("aria-expanded")]
    lane.dblclick()
    survives_reload_and_back(page, lambda: expect(lane).to_have_attribute("aria-expanded", toggled))


def test_a_block_leaves_the_panel_at_a_moment_when_it_is_not_live(page, view):
    page.goto(view(small_leak()) + "#view=memory")
    details = page.get_by_label("Details")
    rows(page, "live blocks").first.get_by_role("button").click()
    expect(details.locator("h2")).to_have_text("12.0 MiB")
    page.get_by_role("button", name="End", exact=True).click()
    expect(details).to_have_count(0)
    page.go_back()
    expect(details.locator("h2")).to_have_text("12.0 MiB")

    page.get_by_role("button", name="End", exact=True).click()
    expect(rows(page, "live blocks")).to_have_count(8)
    rows(page, "live blocks").first.get_by_role("button").click()
    page.get_by_role("button", name="Peak", exact=True).click()
    expect(rows(page, "20 live blocks").first).to_be_visible()
    expect(details.locator("h2")).to_have_text("64.0 KiB")


def test_a_block_leaves_the_panel_on_another_device(page, view):
    page.goto(view(one_block_on_each_device([frame("train.py", 3)], devices=2)) + "#view=memory&device=0")
    rows(page, "live block").get_by_role("button").click()
    expect(page.get_by_label("Details")).to_contain_text("cuda:0")
    page.get_by_label("Device").select_option(index=1)
    expect(page.get_by_label("Details")).to_have_count(0)
    expect(page).not_to_have_url(re.compile("pick="))


def test_the_toolbar_of_a_comparison_stays_above_its_cards_in_a_narrow_window(page, view):
    page.set_viewport_size({"width": 480, "height": 500})
    page.goto(view(OOM, STREAMS) + "#view=compare")
    expect(page.locator(".curve")).to_have_count(2)
    toolbar = page.locator("main > .toolbar")
    assert toolbar.evaluate("bar => bar.scrollHeight <= bar.clientHeight")
