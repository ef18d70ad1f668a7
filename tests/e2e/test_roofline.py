"""Why a step is slow: in the page, and in a comparison."""

import json
import re
from pathlib import Path

from browsing import box, rows, tab
from conftest import ask, run
from playwright.sync_api import expect

H100 = "NVIDIA H100 80GB HBM3"
GEMM = "void cutlass::gemm_for_test<128, 64>(float*)"
ADD = "void at::native::add_for_test<4>(float*)"


def profile(name, *, size=4096, gemm_us=200, steps=1, card=H100, has_shapes=True):
    """Each step of 1 ms has a product, a sum of 100 µs, a wait for that, and one more sum."""
    events = []

    def span(category, label, start_us, duration_us, **args):
        place = {"pid": 0, "tid": 7} if category == "kernel" else {"pid": 1, "tid": 1}
        events.append({"ph": "X", "cat": category, "name": label, "ts": start_us, "dur": duration_us, "args": args})
        events[-1].update(place)

    def launch(op, start_us, kernel, kernel_start_us, kernel_us):
        shapes = {"Input Dims": [[size, size]] * 2, "Input type": ["c10::BFloat16"] * 2} if has_shapes else {}
        span("cpu_op", op, start_us, 8, **shapes)
        span("cuda_runtime", "cudaLaunchKernel", start_us + 1, 2, correlation=start_us)
        span("kernel", kernel, kernel_start_us, kernel_us, correlation=start_us, device=0, stream=7)

    for step in range(steps):
        start_us = 1000 * step
        span("user_annotation", f"ProfilerStep#{step + 5}", start_us, 1000)
        launch("aten::mm", start_us + 1, GEMM, start_us + 10, gemm_us)
        launch("aten::add", start_us + 20, ADD, start_us + 10 + gemm_us, 100)
        span("cpu_op", "aten::item", start_us + 30, gemm_us + 90)
        span("cuda_runtime", "cudaStreamSynchronize", start_us + 31, gemm_us + 80)
        launch("aten::add", start_us + 880, ADD, start_us + 890, 100)
    trace = {"schemaVersion": 1, "deviceProperties": [{"id": 0, "name": card}], "traceEvents": events}
    Path(name).write_text(json.dumps(trace))
    return name


def point(page, op):
    return page.get_by_role("group", name="Roofline").get_by_role("button", name=op)


def test_a_point_lies_under_the_cards_ceiling_and_leads_to_its_op(page, view):
    page.goto(view(profile("trace.json", steps=2)) + "#view=roofline")
    step = page.get_by_label("Step time")
    for text in ["A step of 1.00 ms on the GPU", "20% matmul", "matmul 200.0 µs", "elementwise 200.0 µs", "idle: "]:
        expect(step).to_contain_text(text)
    expect(page.locator(".ceiling").first).to_have_text("bfloat16: 989.4 TFLOP/s")
    product = point(page, "aten::mm")
    product.hover()
    expect(page.locator(".readout")).to_contain_text("at 687.2 TFLOP/s")
    expect(page.locator(".readout")).to_contain_text("bound by compute, and reaches 69%")

    def depth_below_ceiling():
        ceiling = page.locator(".ceiling line").nth(1).get_attribute("y1")
        return float(product.get_attribute("cy").rstrip("%")) - float(ceiling.rstrip("%"))

    assert depth_below_ceiling() > 0
    page.get_by_label("Card").select_option(label="a100-80gb")
    expect(page.locator(".ceiling").first).to_have_text("bfloat16: 312.0 TFLOP/s")
    assert depth_below_ceiling() < 0

    product.press("Enter")
    details = page.get_by_label("Details")
    for text in ["aten::mm", "bfloat16[4096, 4096]", "137.4 GFLOPs", "96.0 MiB", "687.2 TFLOP/s"]:
        expect(details).to_contain_text(text)
    page.go_back()
    point(page, "aten::add").click()
    expect(details).to_contain_text("elementwise")

    tab(page, "Cost graph")
    page.get_by_label("Colour by").get_by_role("button", name="FLOPs").click()
    expect(box(page, "aten::mm")).to_contain_text("274.9 GFLOPs")
    page.get_by_label("Colour by").get_by_role("button", name="Efficiency").click()
    expect(box(page, "aten::mm")).to_contain_text("69%")
    expect(box(page, "aten::mm")).to_have_class(re.compile("heat2"))


def test_gaps_and_syncs_are_marked_and_a_kernel_leads_to_its_op(page, view):
    page.goto(view(profile("trace.json", steps=2)) + "#view=time")
    expect(page.get_by_label("Idle gaps").get_by_title("The GPU is idle for 580.0 µs")).to_have_count(2)
    syncs = page.get_by_label("Host syncs").get_by_role("button")
    expect(syncs).to_have_count(2)
    syncs.first.click()
    details = page.get_by_label("Details")
    expect(details.get_by_role("heading").first).to_have_text("cudaStreamSynchronize")
    expect(syncs).to_have_count(1)

    rows(page, "Ops and kernels").get_by_role("button", name="gemm_for_test", exact=True).click()
    expect(details).to_contain_text(GEMM)
    details.get_by_role("button", name="aten::mm").first.click()
    expect(details.get_by_role("heading").first).to_have_text("aten::mm")


def test_the_roofline_says_what_it_lacks(page, view):
    page.goto(view(profile("card.json", card="Acme 9"), profile("shapes.json", has_shapes=False)) + "#view=roofline")
    expect(page.get_by_text("does not know the peak rates of the Acme 9")).to_be_visible()
    expect(point(page, "aten::mm")).to_be_visible()
    expect(page.locator(".ceiling")).to_have_count(0)
    page.goto(page.url + "&file=1")
    expect(page.get_by_text("does not have the shapes of its ops")).to_be_visible()
    expect(page.get_by_label("Step time")).to_contain_text("matmul 200.0 µs")


def test_more_flops_than_javascript_counts_exactly(page, static_site):
    size = 300_001
    name = profile("huge.json", size=size)
    page.goto(static_site + "#view=roofline")
    flops = page.evaluate(
        """async (name) => {
            const { open } = await import("./highwater.js");
            const recording = await open(new File([await (await fetch("../" + name)).blob()], name));
            return (await recording.report()).recordings[0].time.roofline.step_flops;
        }""",
        name,
    )
    assert float(flops) == float(2 * size**3) > 2**53
    page.locator("input[type=file]").set_input_files(name)
    tab(page, "Roofline")
    point(page, "aten::mm").click()
    expect(page.get_by_label("Details")).to_contain_text("54.0 PFLOPs")


def test_diff_compares_categories_in_a_step(page, view):
    old = profile("old.json", steps=2)
    new = profile("new.json", steps=3, size=8192, gemm_us=500)
    matmul = ask("diff", old, new)["categories"][0]
    assert matmul == {
        "name": "matmul",
        "old": {"time_ns": 200_000, "flops": 2 * 4096**3},
        "new": {"time_ns": 500_000, "flops": 2 * 8192**3},
    }
    assert re.search(r"\+300.0 µs +\+962.1 GFLOPs +matmul", run("diff", old, new).stdout.decode())
    assert "| +300.0 µs | +962.1 GFLOPs | ` matmul ` |" in run("diff", old, new, "--markdown").stdout.decode()
    # FLOPs that only one recording knows have not come or gone.
    [matmul] = ask("diff", profile("bare.json", has_shapes=False), new)["categories"]
    assert (matmul["old"]["flops"], matmul["new"]["flops"]) == (None, None)

    page.goto(view(old, new) + "#view=compare")
    expect(rows(page, "Changes by category").first).to_contain_text("+962.1 GFLOPs")
