//! The formats that are JSON, and joining.

use crate::support::{Random, assert_says, fixture, recording, refusal, report, warning_codes};
use highwater_core::cost::LocalCostModel;
use highwater_core::graph::{Graph, NodeId, Port};
use highwater_core::report::Report;
use highwater_core::{Format, Recording, export, import};
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::{Value, json};
use std::io::{Read, Write};
use wasm_bindgen_test::wasm_bindgen_test;

pub(crate) fn span(category: &str, name: &str, [thread, start, length]: [u64; 3], args: Value) -> Value {
    json!({"ph": "X", "cat": category, "name": name, "pid": 1, "tid": thread, "ts": start, "dur": length, "args": args})
}

fn memory(time: u64, address: u64, bytes: i64, total: u64) -> Value {
    let args = json!({"Addr": address, "Bytes": bytes, "Total Allocated": total, "Total Reserved": 4096, "Device Type": 1, "Device Id": 0});
    json!({"ph": "i", "name": "[memory]", "pid": 1, "tid": "1", "ts": time, "args": args})
}

/// A linear layer on a GPU, and its backward pass on another thread.
fn events() -> Vec<Value> {
    vec![
        span("user_annotation", "ProfilerStep#3", [1, 100, 900], json!({"External id": 1})),
        span("python_function", "train.py(7): step", [1, 101, 400], json!({})),
        span("python_function", "nn.Module: Linear_0", [1, 102, 300], json!({})),
        span(
            "cpu_op",
            "aten::linear",
            [1, 110, 100],
            json!({"External id": 2, "Sequence number": 0, "Fwd thread id": 0}),
        ),
        span("cpu_op", "aten::addmm", [1, 120, 80], json!({"External id": 3})),
        span("cuda_runtime", "cudaLaunchKernel", [1, 150, 30], json!({"External id": 3, "correlation": 9})),
        span("kernel", "gemm", [7, 190, 50], json!({"correlation": 9})),
        span(
            "cpu_op",
            "autograd::engine::evaluate_function: AddmmBackward0",
            [2, 600, 90],
            json!({"Sequence number": 0, "Fwd thread id": 1}),
        ),
        span("cpu_op", "aten::mm", [2, 610, 60], json!({"External id": 5})),
        span("kernel", "gemm", [7, 650, 70], json!({"External id": 5, "correlation": 11})),
        span("gpu_memcpy", "Memcpy DtoH", [8, 700, 40], json!({"correlation": 12})),
        span("cpu_op", "aten::to", [2, 800, 1], json!({"External id": 6})),
        span("cpu_op", "aten::copy_", [2, 800, 1], json!({"External id": 7})),
        memory(125, 64, 512, 1512),
        memory(130, 1024, 256, 1768),
        memory(190, 1024, -256, 1512),
        memory(300, 9000, -300, 1212),
    ]
}

pub(crate) fn trace(events: &[Value]) -> String {
    json!({"schemaVersion": 1, "traceEvents": events}).to_string()
}

#[wasm_bindgen_test(unsupported = test)]
fn a_profile_gives_self_times_modules_kernels_and_memory() {
    let profile = recording(trace(&events()));
    let report = Report::of(&profile);
    let (time, memory) = (&report.time, &report.memory[0]);
    let self_us: Vec<_> =
        time.top_ops.iter().map(|op| (op.name.rsplit(':').next().unwrap(), op.self_ns / 1_000)).collect();
    assert_eq!(self_us, [("mm", 60), ("addmm", 50), (" AddmmBackward0", 30), ("linear", 20), ("copy_", 1), ("to", 0)]);
    assert_eq!(
        (report.format, time.gpu_busy_ns, time.steps.as_ref().unwrap().median_ns),
        (Format::Kineto, Some(140_000), 900_000)
    );
    let nodes: Vec<_> = time.top_nodes.iter().map(|node| (node.name.as_str(), node.total_ns)).collect();
    assert_eq!(
        nodes,
        [("backward/Linear_0/AddmmBackward0/aten::mm", 70_000), ("Linear_0/aten::linear", 50_000), ("aten::to", 1_000)]
    );
    assert_eq!(warning_codes(&report), ["no-launch", "history-starts-late"]);

    assert_eq!(
        (&*memory.device, memory.peak.allocated_bytes, memory.peak.reserved_bytes),
        ("cuda:0", Some(1768), Some(4096))
    );
    let holders: Vec<_> =
        memory.live_at_peak.holders.iter().map(|it| (it.bytes, it.site.as_deref(), it.op.as_deref())).collect();
    assert_eq!(holders, [(1000, None, None), (768, Some("train.py:7"), Some("aten::linear"))]);
    let (_, linear) = profile.executions().next().unwrap();
    assert_eq!((linear.temporary_bytes, linear.outputs[0].requested_bytes), (256, Some(512)));
}

#[wasm_bindgen_test(unsupported = test)]
fn a_total_that_moves_alone_and_a_failure_are_followed() {
    let mut failure = memory(400, 0, 5000, 3000);
    failure["name"] = "[OutOfMemory]".into();
    let report = report(trace(&[memory(1, 64, 512, 512), memory(2, 1024, 256, 3000), failure]));
    let (memory, oom) = (&report.memory[0], &report.memory[0].ooms[0]);
    assert_eq!((memory.peak.allocated_bytes, memory.live_at_peak.count), (Some(3000), 2));
    assert_eq!((oom.requested_bytes, oom.allocated_bytes, oom.cached_bytes), (5000, 3000, 1096));
}

/// Gives a few bytes at a time.
struct Trickle<'a>(&'a [u8], Random);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        (&mut self.0).take(1 + self.1.below(700)).read(buffer)
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn order_layout_and_chunks_change_nothing() {
    let (mut events, mut random) = (events(), Random(6));
    let clean = report(trace(&events));
    for _ in 0..20 {
        (1..events.len()).for_each(|at| events.swap(at, random.index(at + 1)));
        assert_eq!(report(trace(&events)), clean);
    }
    let pretty = serde_json::to_string_pretty(&events).unwrap().replace('\n', "\r\n");
    assert_eq!(report(format!("\u{feff}{pretty}")), clean);
    assert_eq!(
        report(trace(&events).replace("aten::mm", r"aten::\u006dm").replace(":100,", ":1.0e2,").replace("}]", "},]")),
        clean
    );
    // The window is refilled every 256 KiB, so this moves that edge through every event.
    let tail = Value::from(events).to_string();
    for shift in (0..tail.len()).step_by(7) {
        let padded = format!("{{\"pad\":\"{}\",\"traceEvents\":{tail}}}", " ".repeat((256 << 10) - shift));
        assert_eq!(Report::of(&import::read("input", Trickle(padded.as_bytes(), Random(1))).unwrap()), clean);
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn a_trace_cut_short_opens_as_far_as_it_goes() {
    let whole = trace(&events());
    let first = whole.find("},{").unwrap() + 1;
    (first..whole.len()).for_each(|length| assert!(warning_codes(&report(&whole[..length])).contains(&"cut-short")));
    assert_says(refusal(&whole[..first - 1]), "ends too early");

    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(&fixture!("../../examples/resnet18-b2.pt.trace.json.gz")).unwrap();
    let packed = packed.finish().unwrap();
    let half = report(&packed[..packed.len() / 4]);
    assert!(warning_codes(&half).contains(&"cut-short") && half.time.top_ops.len() > 5);
    let packed =
        compress_to_vec(fixture!("../../examples/resnet18-b2.pt.trace.json.gz").as_slice(), CompressionLevel::Fastest);
    let all_but_the_end = report(&packed[..packed.len() - 20]);
    assert!(warning_codes(&all_but_the_end).contains(&"cut-short"));
    assert_eq!(all_but_the_end.memory[0].peak.allocated_bytes, Some(85_353_896));
}

#[wasm_bindgen_test(unsupported = test)]
fn any_other_trace_is_plain_spans() {
    let edge = |phase, time: f64| json!({"ph": phase, "name": "outer", "pid": "app", "tid": 1, "ts": time});
    let inner = json!({"ph": "X", "cat": "kernel", "name": "inner\n", "pid": "app", "tid": 1, "ts": -1.5, "dur": 2.25});
    let report = report(Value::from([edge("E", 7.0), inner, edge("B", -3.0)]).to_string());
    let times: Vec<_> = report.time.top_ops.iter().map(|op| (op.name.as_str(), op.self_ns)).collect();
    assert_eq!((report.format, times), (Format::Chrome, vec![("outer", 7_750), ("inner\n", 2_250)]));
    assert_says(refusal(r#"[{"name": "a list of records"}]"#), "JSON of no known format");
    assert_says(refusal(trace(&events()).repeat(2)), "more follows");
}

fn resnet() -> [Recording; 2] {
    [
        recording(fixture!("../../examples/resnet18-b2.et.json.gz")),
        recording(fixture!("../../examples/resnet18-b2.pt.trace.json.gz")),
    ]
}

fn named(graph: &Graph, name: &str) -> NodeId {
    graph.nodes().find(|(_, node)| node.name == name).expect(name).0
}

#[wasm_bindgen_test(unsupported = test)]
fn a_profile_and_its_execution_trace_make_one_cost_graph() {
    let [joined] = import::join(resnet().into()).try_into().unwrap();
    let (graph, costs, report) =
        (joined.graph().unwrap(), LocalCostModel::from_recording(&joined), Report::of(&joined));
    let block = |pass: &str, rest: &str| named(graph, &format!("{pass}/ResNet_0/Sequential_0/BasicBlock_0/{rest}"));
    let sources = |node: NodeId| Vec::from_iter(graph[node].inputs.iter().map(|port| port.node));

    let (add, pool) = (block("forward", "aten::add_"), named(graph, "forward/ResNet_0/MaxPool2d_0/aten::max_pool2d"));
    assert_eq!(sources(add), [block("forward", "BatchNorm2d_2/aten::batch_norm"), pool]);
    assert_eq!(costs.aliased_input(graph, Port { node: add, slot: 0 }), Some(0));
    let (forward, backward) = (
        block("forward", "Conv2d_2/aten::conv2d"),
        block("backward", "Conv2d_2/ConvolutionBackward0/aten::convolution_backward"),
    );
    let gradient = block("backward", "BatchNorm2d_2/NativeBatchNormBackward0/aten::native_batch_norm_backward");
    assert_eq!(sources(forward)[0], block("forward", "ReLU_1/aten::relu_"));
    assert_eq!(sources(backward), [gradient, sources(forward)[0], sources(forward)[1]]);

    let bytes = |node, slot| costs.node(node).unwrap().output(slot).unwrap().max_bytes;
    let (activation, weights) = (Some(2 * 64 * 56 * 56 * 4), Some(64 * 64 * 3 * 3 * 4));
    assert_eq!([bytes(forward, 0), bytes(backward, 0), bytes(backward, 1)], [activation, activation, weights]);
    assert_eq!(costs.aliased_input(graph, Port { node: forward, slot: 0 }), None);
    assert_eq!(costs.node(forward).unwrap().total_ns() / 1_000, 31_164);
    assert!(graph.ops().all(|(id, _)| costs.node(id).unwrap().total_ns() > 0));

    let (size, memory) = (report.graph.as_ref().unwrap(), &report.memory[0]);
    assert_eq!([size.tensors, size.storages, size.storage_bytes], [649, 538, 249_828_280].map(Some));
    assert_eq!((memory.peak.allocated_bytes, memory.live_at_peak.count), (Some(85_353_896), 80));
    assert_says(
        memory.live_at_peak.largest[0].node.as_ref().unwrap(),
        "ConvolutionBackward0/aten::convolution_backward",
    );
    assert_eq!(warning_codes(&report), ["older-memory-unseen"]);
}

#[wasm_bindgen_test(unsupported = test)]
fn files_of_different_programs_stay_apart() {
    let [dataflow, _] = resnet();
    assert_eq!(Report::of(&dataflow).time.top_nodes, []);
    let others =
        [trace(&events()).into_bytes(), fixture!("onnx/resnet50_profile.json.gz"), fixture!("onnx/dense.onnx")];
    let apart = import::join(others.iter().map(recording).chain([dataflow]).collect());
    let is_told = |recording: &Recording| recording.warnings().iter().any(|warning| warning.code == "not-joined");
    assert_eq!(Vec::from_iter(apart.iter().map(is_told)), [false, false, true, true]);
}

#[wasm_bindgen_test(unsupported = test)]
fn an_onnx_runtime_profile_gives_nodes_steps_and_its_arena() {
    let report = report(fixture!("onnx/resnet50_profile.json.gz"));
    let (node, peak) = (&report.time.top_nodes[0], report.memory[0].peak);
    assert_eq!((node.name.as_str(), node.count, node.total_ns), ("r38_nchwc", Some(3), 210_400_000));
    assert_eq!(report.time.steps.unwrap().median_ns, 1_759_824_000);
    assert_eq!([peak.allocated_bytes, peak.reserved_bytes], [16_650_256, 25_034_768].map(Some));
}

#[wasm_bindgen_test(unsupported = test)]
fn a_chrome_export_has_every_span_the_links_and_the_memory_curve() {
    let exported: Value = serde_json::from_str(&export::chrome(&[recording(trace(&events()))]).unwrap()).unwrap();
    let of = |phase| exported["traceEvents"].as_array().unwrap().iter().filter(move |event| event["ph"] == phase);
    assert_eq!([of("X").count(), of("s").count(), of("f").count()], [13, 3, 3]);
    assert_eq!(Vec::from_iter(of("C").map(|event| &event["args"]["in use"])), [1000, 1512, 1768, 1512, 1212]);

    let overlapping = [0, 5].map(|start| span("", "both", [1, start, 10], json!({})));
    let exported: Value = serde_json::from_str(&export::chrome(&[recording(trace(&overlapping))]).unwrap()).unwrap();
    let threads: Vec<_> =
        exported["traceEvents"].as_array().unwrap().iter().filter(|it| it["ph"] == "X").map(|it| &it["tid"]).collect();
    assert_ne!(threads[0], threads[1]);
}

#[cfg(not(target_arch = "wasm32"))]
#[test]
#[ignore = "needs the corpus"]
fn the_corpus_has_its_tensors_and_storages() {
    let mut checked = 0;
    for folder in ["pytorch/et", "pytorch/cpu"] {
        for (name, bytes) in crate::support::corpus_files(folder, ".et.json") {
            let want: Value =
                serde_json::from_slice(&crate::support::corpus_file(&format!("{folder}/{name}.et.expected.json")))
                    .unwrap();
            let got = report(bytes).graph.unwrap();
            assert_eq!(
                [got.tensors, got.storages, got.storage_bytes],
                ["tensors", "storages", "storage_bytes"].map(|key| want[key].as_u64()),
                "{name}"
            );
            checked += 1;
        }
    }
    assert!(checked >= 6);
}
