"""A model's weights, work and peak, where it branches, loops or has shapes that cannot be known."""

import numpy as np
import onnx
from conftest import ask, run
from running import model_of, saved

# Multiplying a row by `w` takes this many multiply-adds, and a row takes this many bytes.
ROW_MACS = 16 * 16
ROW_BYTES = 16 * 4
WEIGHT = {"w": np.ones((16, 16), np.float32)}


def report_of(model, *flags):
    return ask("report", saved(model)[0], *flags)["recordings"][0]


def figures(text, *keys, weights=WEIGHT):
    graph = report_of(model_of(text, weights))["graph"]
    return [graph[key] for key in keys]


BRANCHES = """y = If(condition) <
    then_branch = once () => (float[] a) { a = MatMul(x, w) },
    else_branch = twice () => (float[] c) <float[1] bias = {1}> { h = MatMul(x, w)  b = MatMul(h, w)  c = Add(b, bias) }>"""


def test_a_condition_that_follows_from_a_shape_chooses_the_branch():
    for rows, products in [(1, 1), (3, 2)]:
        text = f"""g (float[{rows},16] x) => (float[] y) {{
            count = Size(x)  row = Constant<value_int=16>()  condition = Equal(count, row)  {BRANCHES} }}"""
        macs, weight_bytes, peak = figures(text, "macs", "weight_bytes", "peak_activation_bytes")
        assert macs == products * rows * ROW_MACS
        # Both branches are stored, and they share `w`.
        assert weight_bytes == 16 * ROW_BYTES + 4 + 8
        assert peak == (1 + products) * rows * ROW_BYTES + 1


def test_a_condition_that_the_data_decide_gives_the_cheaper_branch_as_a_bound():
    text = f"g (float[3,16] x, bool condition) => (float[] z) {{ {BRANCHES}  z = MatMul(y, w) }}"
    assert figures(text, "macs", "macs_at_least") == [None, 2 * 3 * ROW_MACS]


def loop(trips, step="MatMul(state, w)", goes_on="Identity(going)"):
    return f"""g (float[1,16] x, int64 n) => (float[] y) {{
        five = Constant<value_int=5>()  yes = Constant<value=bool {{1}}>()
        last, all = Loop({trips}, yes, x) <body = body (int64 i, bool going, float[] state) => (bool more, float[] next, float[] kept) {{
            more = {goes_on}  next = {step}  kept = MatMul(next, w) }}>
        y = MatMul(all, w) }}"""


def test_a_loop_counts_each_trip_if_their_number_is_known():
    assert figures(loop("five"), "macs") == [(2 * 5 + 5) * ROW_MACS]
    for text, least_rows in [(loop("five", goes_on="Less(i, n)"), 2), (loop("five", "Concat<axis=0>(state, x)"), 2)]:
        assert figures(text, "macs", "macs_at_least") == [None, least_rows * ROW_MACS]
    assert figures(loop("n"), "macs", "macs_at_least") == [None, None]


def test_past_a_shape_that_depends_on_data_the_figures_are_bounds():
    text = """g (float[4,16] x, bool[4] keep) => (float[] y) {
        h = MatMul(x, w)  kept = Compress<axis=0>(h, keep)  y = MatMul(kept, w) }"""
    keys = ["macs", "macs_at_least", "peak_activation_bytes", "peak_activation_bytes_at_least", "flops"]
    assert figures(text, *keys) == [None, 4 * ROW_MACS, None, 8 * ROW_BYTES + 4, None]
    printed = " ".join(run("report", "model.onnx").stdout.decode().split())
    assert "takes at least 1,024 multiply-adds. Its activations need at least 516 B." in printed
    assert "Compress" in printed and "depends on the data" in printed

    run("export", "model.onnx", "--to", "highwater", "-o", "stored.highwater")
    assert ask("report", "stored.highwater")["recordings"][0]["graph"]["macs_at_least"] == 4 * ROW_MACS
    # No product comes after the unknown shape here.
    assert figures(text.replace("MatMul(kept, w)", "Relu(kept)"), "macs", "macs_at_least") == [4 * ROW_MACS, None]


def test_the_files_own_shapes_serve_where_there_is_no_rule_but_hide_no_mismatch():
    def report_with(first_op):
        model = model_of(f"g (float[batch,8] x) => (float[] y) {{ h = {first_op}  y = MatMul(h, w) }}", WEIGHT)
        model.graph.value_info.append(onnx.helper.make_tensor_value_info("h", onnx.TensorProto.FLOAT, ["batch", 16]))
        return report_of(model, "--dim", "batch=3")

    report = report_with("my.Homemade(x)")
    assert (report["graph"]["macs"], report["graph"]["macs_at_least"]) == (None, 3 * ROW_MACS)
    assert report["graph"]["peak_activation_bytes"] == 6 * ROW_BYTES
    assert "multiply-adds are not counted" in report["warnings"][0]["message"]

    report = report_with("MatMul(x, w)")
    assert (report["graph"]["macs"], report["graph"]["peak_activation_bytes"]) == (None, None)
    assert "incompatible" in report["warnings"][0]["message"]


def test_the_work_of_the_other_products():
    for line, macs in [
        ('Einsum<equation="...ij,jk">(x, w)', 2 * 4 * 5 * ROW_MACS),
        ('Einsum<equation="abij,jk,kl->abil">(x, w, w)', 2 * (2 * 4 * 5) * ROW_MACS),
        ('Einsum<equation="abij->ja">(x)', 0),
        ("ConvTranspose<group=2, strides=[2, 2]>(x, filters)", 2 * 4 * 5 * 16 * 3 * 2 * 2),
    ]:
        weights = {**WEIGHT, "filters": np.ones((4, 3, 2, 2), np.float32)}
        assert figures(f"g (float[2,4,5,16] x) => (float[] y) {{ y = {line} }}", "macs", weights=weights) == [macs]
