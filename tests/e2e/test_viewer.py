"""Each view, on real recordings."""

import csv
import io
import re

from browsing import box, peak, rows, tab
from conftest import FIXTURES, MLP, OOM, RESNET, ROOT, STREAMS, ask, run
from playwright.sync_api import expect
from recording import record
from running import model_of, saved

PROFILE = ROOT / "examples/resnet18-b2.pt.trace.json.gz"


def copied(page, title):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    button = page.locator(".sheet", has=page.get_by_role("table", name=title)).locator(".copy")
    button.click()
    expect(button).to_have_text("Copied")
    return list(csv.DictReader(io.StringIO(page.evaluate("navigator.clipboard.readText()"))))


def test_the_overview_opens_on_the_answer_and_links_to_its_evidence(page, view):
    page.goto(view(STREAMS, OOM))
    expect(peak(page, "requested")).to_have_attribute("title", "153,824,474 bytes")
    expect(peak(page, "reserved")).to_contain_text("404.0 MiB")
    expect(page.locator("td.text").first).to_contain_text("gen_stand_in.py:16")

    page.get_by_label("Recording").select_option(index=1)
    expect(page.locator(".problem")).to_contain_text("600.0 MiB")
    expect(page.locator(".failure")).to_have_text("out of memory")
    page.locator(".problem .link").first.click()
    expect(page.get_by_role("button", name="Failure")).to_have_attribute("aria-pressed", "true")


def test_scopes_open_in_place_down_to_a_nodes_costs(page, view):
    page.goto(view(RESNET))
    tab(page, "Cost graph")
    expect(box(page, "Conv2D")).to_have_count(0)
    box(page, "stem").click()
    box(page, "Conv2D").click()
    page.locator('.node[aria-label="Conv2D"]').click()
    details = page.get_by_label("Details")
    expect(details.locator("h2")).to_have_text("stem/Conv2D")
    expect(details).to_contain_text("float32 [4, 64, 64, 64]")
    box(page, "stem").press("Enter")
    expect(box(page, "Conv2D")).to_have_count(0)


def test_the_graph_is_coloured_marked_and_searched(page, view):
    page.goto(view(MLP))
    tab(page, "Cost graph")
    page.get_by_label("Colour by").get_by_role("button", name="Memory").click()
    expect(box(page, "hidden")).to_contain_text("32.5 KiB")
    page.get_by_label("Mark", exact=True).select_option(index=2)
    expect(box(page, "hidden")).to_have_class(re.compile("marked"))

    page.get_by_label("Find a node").fill("hidden/w/read")
    page.get_by_label("Matches").get_by_role("button").first.click()
    expect(box(page, "read")).to_have_attribute("aria-current", "true")
    expect(box(page, "read")).to_be_in_viewport()
    page.get_by_role("button", name="Neighbours").click()
    expect(box(page, "hidden/w")).to_be_visible()
    expect(page.locator(".box.scope")).to_have_count(0)


def test_the_memory_view_lists_every_block_and_shares_its_pick(page, view):
    page.goto(view(RESNET))
    tab(page, "Memory")
    expect(page.locator(".peak-mark")).to_have_text("peak 439.3 MiB")
    expect(page.get_by_label("Flame graph").get_by_role("button").first).to_have_text("all live memory (439.3 MiB)")
    assert sum(int(row["Size (bytes)"]) for row in copied(page, "live blocks")) == 460_615_168

    rows(page, "live blocks").filter(has_text="activations").first.get_by_role("button").click()
    details = page.get_by_label("Details")
    expect(details).to_contain_text("Made")
    node = details.locator("h3:text-is('Node') + ul button").inner_text()
    tab(page, "Cost graph")
    expect(page.locator(".box[aria-current=true]")).to_have_attribute("aria-label", node.split("/")[-1])


def test_keys_wheel_and_drag_zoom_and_move_and_a_click_chooses_a_moment(page, view):
    page.goto(view(STREAMS) + "#view=memory")
    chart, moment = page.get_by_label("Memory chart"), page.locator("output")
    expect(page.locator(".peak-mark")).to_be_visible()
    chart.click(position={"x": 75, "y": 100})
    expect(moment).to_contain_text(re.compile(r"at [\d.]+ µs of 61.1 ms"))

    def window():
        page.wait_for_timeout(400)
        return [float(re.search(f"{key}=([^&]+)", page.url)[1]) for key in ("from", "to")]

    page.keyboard.press("w")
    left, right = window()
    page.keyboard.press("d")
    assert window()[0] > left
    page.mouse.wheel(0, -400)
    left, narrower = window()
    assert narrower - left < right / 2
    page.mouse.move(700, 250)
    page.mouse.down()
    page.mouse.move(400, 250)
    page.mouse.up()
    assert window()[0] > left
    page.keyboard.press("0")
    expect(page).not_to_have_url(re.compile("from="))


def test_the_address_map_marks_what_pins_a_segment(page, view):
    page.goto(view(OOM) + "#view=addresses")
    expect(page.locator(".summary")).to_contain_text("1.86 GiB in 1 segment")
    assert page.locator(".segment.pinned .pins").get_attribute("d").count("M") == 18
    page.locator(".segment.pinned .hole").click(position={"x": 5, "y": 5})
    expect(page.get_by_label("Details")).to_contain_text("52,428,900 bytes")
    expect(page.get_by_label("Details")).to_contain_text("gen_stand_in.py")


def test_the_table_of_ops_sorts(page, view):
    page.goto(view(PROFILE) + "#view=time")
    table = page.get_by_role("table")
    expect(table.locator("tbody tr").first).to_contain_text("convolution")
    table.get_by_role("button", name="Name", exact=True).click()
    names = [row["Name"] for row in copied(page, table.get_attribute("aria-label"))]
    assert len(names) > 20 and names == sorted(names)


def test_a_replay_is_drawn_over_the_recording(page, view):
    page.goto(view(OOM) + "#view=what-if")
    replay = page.get_by_label("The replay")
    expect(replay).to_contain_text("The replay runs out of memory")
    expect(page.locator(".failure.replay")).to_be_visible()
    page.get_by_label("What would fit").get_by_role("button", name="expandable_segments:True").first.click()
    expect(replay).to_contain_text("The replay completes")
    expect(page.locator(".failure.replay")).to_have_count(0)
    page.get_by_label("Capacity").fill("plenty")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("plenty")
    page.go_back()
    expect(replay).to_contain_text("The replay completes")


def test_a_models_dimensions_can_be_given_on_the_page(page, view):
    model = FIXTURES / "onnx/dense.onnx"
    page.goto(view(model))
    expect(page.locator(".warning")).to_contain_text("batch")
    tab(page, "What if")
    page.get_by_label("batch").fill("1000")
    page.get_by_role("button", name="Apply").click()
    tab(page, "Overview")
    [report] = ask("report", model, "--dim", "batch=1000")["recordings"]
    expect(peak(page, "requested")).to_have_attribute(
        "title", f"{report['memory'][0]['peak']['requested_bytes']:,} bytes"
    )


def test_tuning_shows_each_candidate_and_the_winner(page, view):
    model = model_of("g (float[1,8,16,16] x, float[8,8,3,3] w) => (float[1,8,14,14] y) { y = Conv(x, w) }")
    run("run", *saved(model), "-o", "run.highwater")
    [tuning] = ask("report", "run.highwater")["recordings"][0]["tuning"]
    page.goto(view("run.highwater") + "#view=tuning")
    expect(page.locator(".candidate.chosen title")).to_contain_text(tuning["fastest"])
    expect(page.get_by_role("table").last.locator("tbody tr")).to_have_count(len(tuning["candidates"]))


def test_two_recordings_are_overlaid_with_their_differences(page, view):
    larger = ROOT / "examples/resnet18-b4.pt.trace.json.gz"
    page.goto(view(PROFILE, larger) + "#view=compare")
    expect(page.locator(".curve")).to_have_count(2)
    expect(page.get_by_label("Differences")).to_contain_text("Peak on cpu: 81.4 MiB to 120.1 MiB")
    page.get_by_role("button", name="Swap old and new").click()
    expect(page.locator(".sides .key").first).to_contain_text("resnet18-b4")


def test_the_chart_shows_the_phases_and_goes_to_the_peak_of_one(page, view, tmp_path):
    path = tmp_path / "phases.highwater"
    program = """
        from highwater_hook import marks
        for name in ("train", "eval", "save"):
            marks.current.add(name)
            time.sleep(0.01)
            fake.allocate(1 << 20)
            fake.allocate(1 << 20)
            time.sleep(0.01)
    """
    record(program, "-o", path)
    page.goto(view(path))
    tab(page, "Memory")
    page.get_by_role("button", name="By event").click()
    expect(page.locator(".phase")).to_have_text(["train", "eval", "save"])
    page.get_by_role("button", name="eval").click()
    expect(page.get_by_label("Flame graph")).to_contain_text("4.00 MiB")
