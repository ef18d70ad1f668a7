"""The cost graph: what it opens on, its search, its critical path and what it says of copies and sizes."""

import json
import re
from pathlib import Path

from browsing import box, tab
from conftest import MLP, RESNET, ROOT, ask
from playwright.sync_api import expect
from running import model_of, saved

PROFILE = ROOT / "examples/resnet18-b2.pt.trace.json.gz"


def span(category, name, start_us, duration_us, tid=1, **args):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": 1,
        "tid": tid,
        "ts": start_us,
        "dur": duration_us,
        "args": args,
    }


def trace_of(events):
    Path("trace.json").write_text(json.dumps({"schemaVersion": 1, "traceEvents": events}))
    return "trace.json"


def chain_of(names):
    """A TensorFlow graph in which each node reads the one before. A node's op is its name's last part, less digits."""
    text = ""
    for previous, name in zip([None, *names], names, strict=False):
        edge = f'input: "{previous}"' if previous else ""
        text += f'node {{ name: "{name}" op: "{name.split("/")[-1].rstrip("0123456789")}" {edge} }}\n'
    Path("graph.pbtxt").write_text(text)
    return "graph.pbtxt"


def fact(page, name):
    return page.get_by_label("Details").locator(f"dt:text-is('{name}') + dd")


def test_a_search_finds_a_module_with_both_of_its_passes(page, view):
    """As on a GPU, the backward pass has a thread of its own, outside the annotation around the forward pass."""
    backward = {"Sequence number": 5, "Fwd thread id": 1}
    events = [
        span("user_annotation", "train", 0, 500),
        span("python_function", "nn.Module: Block_3", 10, 200),
        span("cpu_op", "aten::mm", 20, 100, **{"Sequence number": 5, "Fwd thread id": 0}),
        span("python_function", "nn.Module: Block_30", 220, 200),
        span("cpu_op", "aten::add", 230, 150),
        span("cpu_op", "autograd::engine::evaluate_function: MmBackward0", 600, 400, tid=2, **backward),
        span("cpu_op", "aten::mm", 610, 250, tid=2),
    ]
    page.goto(view(trace_of(events)) + "#view=graph")
    page.get_by_label("Find a node").fill("block_3")
    matches = page.get_by_label("Matches").get_by_role("button")
    expect(matches.first.locator(".name")).to_have_text("Block_3")
    expect(matches.first.locator(".cost")).to_have_text("350.0 µs (100.0 µs forward, 250.0 µs backward)")
    expect(matches.locator(".cost").last).to_have_text("100.0 µs")

    matches.first.click()
    page.reload()
    expect(fact(page, "Total time")).to_have_text("350.0 µs")
    page.get_by_role("button", name="Its backward pass").click()
    expect(page.locator(".box[aria-current=true]")).to_contain_text("250.0 µs")


def test_the_graph_opens_on_the_models_modules(page, view):
    page.goto(view(PROFILE) + "#view=graph")
    expect(box(page, "Sequential_0")).to_be_in_viewport()
    box(page, "ResNet_0").locator(".handle").click()
    expect(box(page, "Sequential_0")).to_have_count(0)
    expect(box(page, "forward")).to_have_attribute("aria-expanded", "true")
    page.get_by_role("button", name="Close all").click()
    page.reload()
    expect(page.locator(".box")).to_have_count(3)


def test_many_loose_ops_do_not_hide_the_named_scopes(page, view):
    names = ["embed/a", "embed/b", "interact/a", "interact/c", *[f"item{index}" for index in range(45)]]
    page.goto(view(chain_of(names)) + "#view=graph&open=none")
    expect(page.locator(".box .label")).to_have_text(["+ embed", "+ interact", "+ other ops"])


def test_a_scopes_costliest_nodes_are_named_within_it(page, view):
    page.goto(view(RESNET) + "#view=graph")
    box(page, "stem").locator(".label").click()
    expect(page.get_by_label("Details").get_by_role("button", name="Conv2D", exact=True).first).to_be_visible()


def test_layers_without_names_are_found_by_their_repeating_ops(page, view):
    layer = ["norm", "query", "key", "value", "attend", "project", "add", "norm", "up", "gelu", "down", "add"]
    names = [f"forward/{op}{index}" for index, op in enumerate(["embed", *layer * 4, "head"])]
    page.goto(view(chain_of(names)) + "#view=graph")
    expect(page.locator(".box .label")).to_have_text(["− forward", "embed0", "+ ×4 block of 12 ops", "head49"])


def test_the_critical_path_is_listed_and_walked(page, view):
    path = [node["name"] for node in ask("report", RESNET)["recordings"][0]["time"]["critical_path"]["nodes"]]
    page.goto(view(RESNET))
    page.get_by_role("button", name="Show the path").click()
    walker = page.get_by_role("group", name="Critical path")
    name = page.get_by_label("Details").locator("h2")
    expect(walker.locator(".name").nth(3)).to_have_text(path[3])
    for button, index in [("Next", 0), ("Next", 1), ("Next", 2), ("Previous", 1)]:
        walker.get_by_role("button", name=button, exact=True).click()
        expect(name).to_have_text(path[index])

    walker.locator(".long-list").evaluate("list => list.scrollTop = list.scrollHeight")
    walker.get_by_title(path[-1], exact=True).click()
    expect(walker.locator("output")).to_have_text(f"{len(path)} of {len(path)}")
    expect(walker.get_by_role("button", name="Next", exact=True)).to_be_disabled()
    expect(page.locator(".box.marked[aria-current=true]")).to_be_in_viewport()


def test_recorded_copies_are_counted_and_what_is_unknown_is_not_zero(page, view):
    events = [span("cpu_op", "aten::relu", 900, 10)]
    copies = ["Memcpy HtoD (Pageable -> Device)"] * 3 + ["Memcpy DtoD (Device -> Device)", "Memset (Device)"]
    for index, name in enumerate(copies, start=1):
        events.append(span("cpu_op", "aten::to" if "HtoD" in name else "aten::clone", index * 100, 50))
        events.append(span("cuda_runtime", "cudaMemcpyAsync", index * 100 + 5, 10, correlation=index))
        events.append(span("gpu_memcpy", name, index * 100 + 20, 10, tid=7, correlation=index, device=0, stream=7))
    page.goto(view(trace_of(events)) + "#view=graph")
    marks = page.get_by_label("Mark", exact=True)
    marks.select_option(label="Host and device copies (3; 1 node marked)")
    expect(page.locator(".box.marked")).to_have_attribute("aria-label", "aten::to")
    box(page, "aten::to").click()
    expect(fact(page, "Host and device copies")).to_have_text("3")

    marks.select_option(label="Critical path (no edges recorded)")
    expect(page.get_by_role("group", name="Critical path")).to_contain_text("cannot be told")


def test_a_weight_has_the_size_of_its_shape(page, view):
    zeros = ",".join("0" * 24)
    model = model_of(f"g (float[2,4] x) => (float[2,6] y) <float[4,6] w = {{{zeros}}}> {{ y = MatMul(x, w) }}")
    page.goto(view(saved(model)[0]))
    tab(page, "Cost graph")
    page.locator(".box.node").click()
    expect(fact(page, "Output 0")).to_have_text("float32 [2, 6], 48 B")
    page.get_by_label("Details").get_by_role("button", name="w", exact=True).click()
    expect(fact(page, "Output 0")).to_have_text("float32 [4, 6], 96 B")


def test_a_double_click_opens_a_scope_and_leaves_it_open(page, view):
    page.goto(view(MLP) + "#view=graph&open=none")
    box(page, "hidden").dblclick(position={"x": 100, "y": 8}, delay=100)
    expect(page.get_by_label("Details").locator("h2")).to_have_text("hidden")
    expect(page).to_have_url(re.compile(r"open=\d"))
    expect(box(page, "hidden")).to_have_attribute("aria-expanded", "true")
