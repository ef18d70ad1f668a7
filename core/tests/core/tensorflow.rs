use crate::support::{assert_says, fixture, recording, refusal, report, warning_codes};
use highwater_core::graph::Node;
use highwater_core::report::Report;
use highwater_core::{Basis, Format, Recording};
use highwater_proto::tensorflow::RunMetadata;
use prost::Message;
use wasm_bindgen_test::wasm_bindgen_test;

fn node<'a>(recording: &'a Recording, name: &str) -> &'a Node {
    recording.graph().unwrap().ops().find(|(_, node)| node.name == name).unwrap().1
}

fn output_types(recording: &Recording, name: &str) -> Vec<String> {
    node(recording, name).outputs.iter().map(|output| output.dtype.map_or("?".into(), |t| t.to_string())).collect()
}

#[wasm_bindgen_test(unsupported = test)]
fn the_four_messages_are_told_apart() {
    let files = [
        (fixture!("tensorflow/mlp.runmeta.pb"), Format::TensorflowRunMetadata, 30),
        (fixture!("tensorflow/mlp.stepstats.pb"), Format::TensorflowStepStats, 30),
        (fixture!("tensorflow/mlp.costgraph.pb"), Format::TensorflowCostGraph, 30),
        (fixture!("tensorflow/mlp.graphdef.pb"), Format::TensorflowGraph, 78),
        (b"dev_stats { device: 'd' node_stats { node_name: 'a' } }".to_vec(), Format::TensorflowStepStats, 1),
        (b"node { name: 'a' } node { name: 'b' id: 1 compute_cost: 2 }".to_vec(), Format::TensorflowCostGraph, 2),
        (b"node { name: 'a' op: 'NoOp' }".to_vec(), Format::TensorflowGraph, 1),
    ];
    for (bytes, format, nodes) in files {
        let report = report(bytes);
        assert_eq!((report.format, report.graph.unwrap().nodes), (format, nodes));
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn peaks_equal_the_allocators_own_counter() {
    let runs = [
        (fixture!("tensorflow/mlp.runmeta.pb"), 91_904),
        (fixture!("tensorflow/while_cond.runmeta.pb.gz"), 491_520),
        (fixture!("tensorflow/two_devices.runmeta.pb.gz"), 7_139_072),
        // Here variables get new buffers, and no record shows the old ones being freed.
        (fixture!("tensorflow/transformer_step1.runmeta.pb.gz"), 79_434_496),
        (fixture!("../../examples/resnet50.runmeta.pb.gz"), 460_615_168),
    ];
    for (bytes, peak) in runs {
        let report = report(bytes);
        assert_eq!((report.memory[0].peak.allocated_bytes, report.memory[0].live_at_peak.bytes), (Some(peak), peak));
        assert_eq!((report.memory[0].peak.requested_bytes, report.warnings), (None, vec![]));
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn variables_are_named_among_the_memory_from_earlier_steps() {
    let live = report(fixture!("tensorflow/mlp.runmeta.pb")).memory.remove(0).live_at_peak;
    let weights = live.largest.iter().find(|block| block.node.as_deref() == Some("hidden/w")).unwrap();
    assert_eq!((weights.bytes, weights.older), (64 * 128 * 4, true));
    assert_eq!(live.holders.iter().map(|holder| holder.older_bytes).sum::<u64>(), 41_728);
}

#[wasm_bindgen_test(unsupported = test)]
fn without_the_allocators_totals_the_peak_is_an_estimate() {
    let report = report(fixture!("tensorflow/transformer_plain.runmeta.pb.gz"));
    assert_eq!((report.memory[0].basis, warning_codes(&report)), (Basis::Estimated, vec!["no-allocator-totals"]));
}

#[wasm_bindgen_test(unsupported = test)]
fn text_gives_what_binary_gives() {
    let (binary, text) =
        (recording(fixture!("tensorflow/mlp.runmeta.pb")), fixture!("tensorflow/mlp.runmeta.pbtxt.gz"));
    let from_windows =
        format!("\u{feff}# Saved by hand.\n{}", String::from_utf8(text.clone()).unwrap()).replace('\n', "\r\n");
    for text in [recording(text), recording(from_windows)] {
        assert_eq!((Report::of(&text), text.graph()), (Report::of(&binary), binary.graph()));
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn every_spelling_of_the_text_form_is_read() {
    let graph = recording(
        r#"node: [{name: "a" 'b\303\251\x21\u00e9\n', op: "Split"; newer_field { [some.extension] { x: -1.5e3 y: [1, 2] } }
                   attr <key: "num_split" value <i: 0x2>> attr { key: "T" value { type: DT_HALF } }}]"#,
    );
    assert_eq!(output_types(&graph, "abé!é\n"), ["float16", "float16"]);
    assert_says(refusal("node { name: 'a' op: 'NoOp' }\nnode { name: 5 }"), "input: line 2: the file is damaged");
    assert_says(refusal(format!("node {{ {}", "a { ".repeat(5_000))), "nested more than 100 deep");
}

#[wasm_bindgen_test(unsupported = test)]
fn signatures_give_counts_types_and_defaults() {
    let graph = recording(
        "node { name: 'v' op: 'VariableV2' attr { key: 'dtype' value { type: DT_FLOAT } } }
         node { name: 'shape' op: 'Shape' input: 'v' }
         node { name: 'pair' op: 'IdentityN' attr { key: 'T' value { list { type: [DT_BOOL, DT_INT64] } } } }
         node { name: 'call' op: 'my_function' }
         library { function { signature { name: 'my_function' output_arg { type: DT_STRING } } } }",
    );
    let found = ["v", "shape", "pair", "call"].map(|name| output_types(&graph, name).join(" "));
    assert_eq!(found, ["float32_ref", "int32", "bool int64", "string"]);
    assert_eq!(warning_codes(&Report::of(&graph)), ["no-step-stats"]);
}

#[wasm_bindgen_test(unsupported = test)]
fn an_unknown_op_warns_and_has_the_outputs_that_are_used() {
    let graph =
        recording("node { name: 'a' op: 'Homemade' } node { name: 'b' op: 'NoOp' input: 'a:2' input: '^gone' }");
    assert_eq!(output_types(&graph, "a"), ["?"; 3]);
    assert_eq!(warning_codes(&Report::of(&graph)), ["unknown-op", "missing-node", "no-step-stats"]);
    assert_says(refusal("node { name: 'a' op: 'NoOp' input: 'a:4000000000' }"), "limit");
    assert_says(refusal("node { name: 'a' op: 'NoOp' } node { name: 'a' op: 'NoOp' }"), "two nodes are named \"a\"");
}

#[wasm_bindgen_test(unsupported = test)]
fn a_run_without_partition_graphs_still_has_its_graph() {
    let whole = RunMetadata::decode(fixture!("tensorflow/mlp.runmeta.pb").as_slice()).unwrap();
    let with_cost_graph = RunMetadata { partition_graphs: vec![], ..whole.clone() };
    for bytes in [with_cost_graph.encode_to_vec(), RunMetadata { cost_graph: None, ..with_cost_graph }.encode_to_vec()]
    {
        let run = recording(bytes);
        let mean = node(&run, "Mean");
        assert_eq!((mean.op.as_str(), run.graph().unwrap()[mean.inputs[1].node].name.as_str()), ("Mean", "Const"));
        assert_eq!(Report::of(&run), report(whole.encode_to_vec()));
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn on_a_gpu_a_node_costs_what_its_kernels_took() {
    let kernels = "node_stats { node_name: 'conv:Conv2D#id=1#@@winograd' all_start_micros: 110 op_end_rel_micros: 30 }
                   node_stats { node_name: 'conv:Conv2D' all_start_micros: 130 op_end_rel_micros: 20 }";
    let report = report(format!(
        "dev_stats {{ device: '/device:GPU:0/stream:7' {kernels} }} dev_stats {{ device: '/device:GPU:0/stream:all' {kernels} }}
         dev_stats {{ device: '/job:localhost/device:GPU:0'
           node_stats {{ node_name: 'conv' timeline_label: 'conv = Conv2D()' all_start_micros: 100 op_end_rel_micros: 4 }} }}"
    ));
    let time = report.time;
    assert_eq!((time.gpu_busy_ns, time.top_ops[0].self_ns, time.top_nodes[0].total_ns), (Some(40_000), 4_000, 50_000));
    assert_eq!((time.top_kernels[0].name.as_str(), time.top_kernels[0].count), ("winograd", 1));
}

/// A run of a node, from its label, its start and its length in microseconds.
fn ran(label: &str, start: u32, length: u32, more: &str) -> String {
    let name = label.split(' ').next().unwrap();
    format!(
        "node_stats {{ node_name: '{name}' timeline_label: '{label}' all_start_micros: {start} op_end_rel_micros: {length}
                       all_end_rel_micros: {length} {more} }}"
    )
}

#[wasm_bindgen_test(unsupported = test)]
fn the_peak_is_never_below_what_the_allocator_reported() {
    let used = |total, at| {
        format!(
            "memory {{ allocator_name: 'bfc' allocator_bytes_in_use: {total} allocation_records {{ alloc_micros: {at} alloc_bytes: 100 }} }}"
        )
    };
    let runs = [
        ran("a = Fill()", 10, 5, &used(1_100, 11)),
        ran("b = Fill()", 20, 5, &used(9_000, 21)),
        ran("c = NoOp()", 30, 70, ""),
    ];
    let report = report(format!("dev_stats {{ device: 'd' {} }}", runs.concat()));
    let memory = &report.memory[0];
    assert_eq!((memory.peak.allocated_bytes, memory.basis), (Some(9_000), Basis::Estimated));
    assert_eq!(Vec::from_iter(memory.live_at_peak.holders.iter().map(|holder| holder.bytes)), [7_800, 1_000, 200]);
    assert_eq!((warning_codes(&report), memory.end.time_ns), (vec!["unrecorded-allocations"], Some(90_000)));
}

#[wasm_bindgen_test(unsupported = test)]
fn ops_in_a_function_count_once_and_not_as_their_namesakes() {
    let runs = [
        ran("Neg = Neg(x)", 1, 2, ""),
        ran("Neg = Neg(inner)", 15, 90, ""),
        ran("call = PartitionedCall(Neg)", 10, 100, ""),
    ];
    let time = report(format!(
        "step_stats {{ dev_stats {{ {} }} }}
         partition_graphs {{ node {{ name: 'x' op: 'Const' }} node {{ name: 'Neg' op: 'Neg' input: 'x' }}
                             node {{ name: 'call' op: 'PartitionedCall' input: 'Neg' }} }}",
        runs.concat()
    ))
    .time;
    assert_eq!(
        Vec::from_iter(time.top_ops.iter().map(|op| (&*op.name, op.self_ns))),
        [("Neg", 92_000), ("PartitionedCall", 10_000)]
    );
    assert_eq!(
        Vec::from_iter(time.top_nodes.iter().map(|node| (&*node.name, node.total_ns))),
        [("call", 100_000), ("Neg", 2_000)]
    );
}

#[wasm_bindgen_test(unsupported = test)]
fn a_cost_graph_does_not_tell_how_often_a_node_ran() {
    let node = report(fixture!("tensorflow/mlp.costgraph.pb")).time.top_nodes.remove(0);
    assert_eq!((node.name.as_str(), node.count, node.total_ns), ("Relu", None, 102_000));
}
