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

pub(crate) fn span(category: &str, name: &str, [thread, start_us, duration_us]: [u64; 3], args: Value) -> Value {
    json!({
        "ph": "X", "cat": category, "name": name,
        "pid": 1, "tid": thread, "ts": start_us, "dur": duration_us, "args": args,
    })
}

/// An allocation on the first GPU, or a free if `bytes` is negative.
fn memory(time_us: u64, address: u64, bytes: i64, total_bytes: u64) -> Value {
    let args = json!({
        "Addr": address, "Bytes": bytes, "Total Allocated": total_bytes, "Total Reserved": 4096,
        "Device Type": 1, "Device Id": 0,
    });
    json!({"ph": "i", "name": "[memory]", "pid": 1, "tid": "1", "ts": time_us, "args": args})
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
    assert_eq!(report.format, Format::Kineto);

    let time = &report.time;
    let self_us: Vec<_> =
        time.top_ops.iter().map(|op| (op.name.rsplit(':').next().unwrap(), op.self_ns / 1_000)).collect();
    assert_eq!(self_us, [("mm", 60), ("addmm", 50), (" AddmmBackward0", 30), ("linear", 20), ("copy_", 1), ("to", 0)]);
    assert_eq!(time.gpu_busy_ns, Some(140_000));
    assert_eq!(time.steps.as_ref().unwrap().median_ns, 900_000);
    let nodes: Vec<_> = time.top_nodes.iter().map(|node| (node.name.as_str(), node.total_ns)).collect();
    assert_eq!(
        nodes,
        [("backward/Linear_0/AddmmBackward0/aten::mm", 70_000), ("Linear_0/aten::linear", 50_000), ("aten::to", 1_000)]
    );
    assert_eq!(warning_codes(&report), ["no-launch", "history-starts-late"]);

    let memory = &report.memory[0];
    assert_eq!(memory.device, "cuda:0");
    assert_eq!(memory.peak.allocated_bytes, Some(1768));
    assert_eq!(memory.peak.reserved_bytes, Some(4096));
    let holders = memory.live_at_peak.holders.iter();
    let holders: Vec<_> = holders.map(|holder| (holder.bytes, holder.site.as_deref(), holder.op.as_deref())).collect();
    assert_eq!(holders, [(1000, None, None), (768, Some("train.py:7"), Some("aten::linear"))]);
    let (_, linear) = profile.executions().next().unwrap();
    assert_eq!(linear.temporary_bytes, 256);
    assert_eq!(linear.outputs[0].requested_bytes, Some(512));
}

#[wasm_bindgen_test(unsupported = test)]
fn a_total_that_moves_alone_and_a_failure_are_followed() {
    let mut failure = memory(400, 0, 5000, 3000);
    failure["name"] = "[OutOfMemory]".into();
    let report = report(trace(&[memory(1, 64, 512, 512), memory(2, 1024, 256, 3000), failure]));
    let memory = &report.memory[0];
    assert_eq!(memory.peak.allocated_bytes, Some(3000));
    assert_eq!(memory.live_at_peak.count, 2);
    let oom = &memory.ooms[0];
    assert_eq!(oom.requested_bytes, 5000);
    assert_eq!(oom.allocated_bytes, 3000);
    assert_eq!(oom.cached_bytes, 1096);
}

/// A source that gives a few hundred bytes at a time.
struct ShortReads<'a> {
    bytes: &'a [u8],
    random: Random,
}

impl Read for ShortReads<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let limit = 1 + self.random.below(700);
        (&mut self.bytes).take(limit).read(buffer)
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn order_layout_and_chunks_change_nothing() {
    let events = events();
    let expected = report(trace(&events));
    let mut random = Random(6);
    for _ in 0..20 {
        let mut events = events.clone();
        for index in 1..events.len() {
            events.swap(index, random.index(index + 1));
        }
        let mut shuffled = report(trace(&events));
        // A span's number is its position in the file.
        for (op, unshuffled) in shuffled.time.top_op_shapes.iter_mut().zip(&expected.time.top_op_shapes) {
            op.span = unshuffled.span;
        }
        assert_eq!(shuffled, expected);
    }

    let pretty = serde_json::to_string_pretty(&events).unwrap().replace('\n', "\r\n");
    assert_eq!(report(format!("\u{feff}{pretty}")), expected);
    let respelled =
        trace(&events).replace("aten::mm", r"aten::\u006dm").replace(":100,", ":1.0e2,").replace("}]", "},]");
    assert_eq!(report(respelled), expected);

    // The window is refilled every 256 KiB, so this moves that edge through every event.
    let tail = Value::from(events).to_string();
    for shift in (0..tail.len()).step_by(7) {
        let padded = format!("{{\"pad\":\"{}\",\"traceEvents\":{tail}}}", " ".repeat((256 << 10) - shift));
        let source = ShortReads { bytes: padded.as_bytes(), random: Random(1) };
        assert_eq!(Report::of(&import::read("input", source).unwrap()), expected);
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn a_trace_cut_short_opens_as_far_as_it_goes() {
    let whole = trace(&events());
    let first_event_end = whole.find("},{").unwrap() + 1;
    for length in first_event_end..whole.len() {
        assert!(warning_codes(&report(&whole[..length])).contains(&"cut-short"));
    }
    assert_says(refusal(&whole[..first_event_end - 1]), "ends too early");

    let profile = fixture!("../../examples/resnet18-b2.pt.trace.json.gz");
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(&profile).unwrap();
    let gzip = encoder.finish().unwrap();
    let first_quarter = report(&gzip[..gzip.len() / 4]);
    assert!(warning_codes(&first_quarter).contains(&"cut-short"));
    assert!(first_quarter.time.top_ops.len() > 5);

    let zstd = compress_to_vec(profile.as_slice(), CompressionLevel::Fastest);
    let all_but_the_end = report(&zstd[..zstd.len() - 20]);
    assert!(warning_codes(&all_but_the_end).contains(&"cut-short"));
    assert_eq!(all_but_the_end.memory[0].peak.allocated_bytes, Some(85_353_896));
}

#[wasm_bindgen_test(unsupported = test)]
fn any_other_trace_is_plain_spans() {
    let edge = |phase, time: f64| json!({"ph": phase, "name": "outer", "pid": "app", "tid": 1, "ts": time});
    let inner = json!({"ph": "X", "cat": "kernel", "name": "inner\n", "pid": "app", "tid": 1, "ts": -1.5, "dur": 2.25});
    let report = report(Value::from([edge("E", 7.0), inner, edge("B", -3.0)]).to_string());
    let times: Vec<_> = report.time.top_ops.iter().map(|op| (op.name.as_str(), op.self_ns)).collect();
    assert_eq!(report.format, Format::Chrome);
    assert_eq!(times, [("outer", 7_750), ("inner\n", 2_250)]);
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
    let (id, _) = graph.nodes().find(|(_, node)| node.name == name).expect(name);
    id
}

#[wasm_bindgen_test(unsupported = test)]
fn a_profile_and_its_execution_trace_make_one_cost_graph() {
    let [joined] = import::join(resnet().into()).try_into().unwrap();
    let graph = joined.graph().unwrap();
    let costs = LocalCostModel::from_recording(&joined);
    let block = |pass: &str, rest: &str| named(graph, &format!("{pass}/ResNet_0/Sequential_0/BasicBlock_0/{rest}"));
    let sources = |node: NodeId| graph[node].inputs.iter().map(|port| port.node).collect::<Vec<_>>();

    let add = block("forward", "aten::add_");
    let pool = named(graph, "forward/ResNet_0/MaxPool2d_0/aten::max_pool2d");
    assert_eq!(sources(add), [block("forward", "BatchNorm2d_2/aten::batch_norm"), pool]);
    assert_eq!(costs.aliased_input(graph, Port { node: add, slot: 0 }), Some(0));
    let forward = block("forward", "Conv2d_2/aten::conv2d");
    let backward = block("backward", "Conv2d_2/ConvolutionBackward0/aten::convolution_backward");
    let gradient = block("backward", "BatchNorm2d_2/NativeBatchNormBackward0/aten::native_batch_norm_backward");
    assert_eq!(sources(forward)[0], block("forward", "ReLU_1/aten::relu_"));
    assert_eq!(sources(backward), [gradient, sources(forward)[0], sources(forward)[1]]);

    let bytes = |node, slot| costs.node(node).unwrap().output(slot).unwrap().max_bytes;
    let activation = Some(2 * 64 * 56 * 56 * 4);
    let weights = Some(64 * 64 * 3 * 3 * 4);
    assert_eq!([bytes(forward, 0), bytes(backward, 0), bytes(backward, 1)], [activation, activation, weights]);
    assert_eq!(costs.aliased_input(graph, Port { node: forward, slot: 0 }), None);
    assert_eq!(costs.node(forward).unwrap().total_ns() / 1_000, 31_164);
    assert!(graph.ops().all(|(id, _)| costs.node(id).unwrap().total_ns() > 0));

    let report = Report::of(&joined);
    let size = report.graph.as_ref().unwrap();
    assert_eq!(size.tensors, Some(649));
    assert_eq!(size.storages, Some(538));
    assert_eq!(size.storage_bytes, Some(249_828_280));
    let memory = &report.memory[0];
    assert_eq!(memory.peak.allocated_bytes, Some(85_353_896));
    assert_eq!(memory.live_at_peak.count, 80);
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
    let has_warning = |recording: &Recording| recording.warnings().iter().any(|warning| warning.code == "not-joined");
    assert_eq!(apart.iter().map(has_warning).collect::<Vec<_>>(), [false, false, true, true]);
}

#[wasm_bindgen_test(unsupported = test)]
fn an_onnx_runtime_profile_gives_nodes_steps_and_its_arena() {
    let report = report(fixture!("onnx/resnet50_profile.json.gz"));
    let slowest = &report.time.top_nodes[0];
    assert_eq!(slowest.name, "r38_nchwc");
    assert_eq!(slowest.count, Some(3));
    assert_eq!(slowest.total_ns, 210_400_000);
    assert_eq!(report.time.steps.unwrap().median_ns, 1_759_824_000);
    let peak = report.memory[0].peak;
    assert_eq!(peak.allocated_bytes, Some(16_650_256));
    assert_eq!(peak.reserved_bytes, Some(25_034_768));
}

/// Imports a trace of these events, exports it again, and returns the exported events of one phase.
fn exported_events(events: &[Value], phase: &str) -> Vec<Value> {
    let text = export::chrome(&[recording(trace(events))]).unwrap();
    let exported: Value = serde_json::from_str(&text).unwrap();
    exported["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == phase).cloned().collect()
}

#[wasm_bindgen_test(unsupported = test)]
fn a_chrome_export_has_every_span_the_links_and_the_memory_curve() {
    let profile = events();
    assert_eq!(exported_events(&profile, "X").len(), 13);
    assert_eq!(exported_events(&profile, "s").len(), 3);
    assert_eq!(exported_events(&profile, "f").len(), 3);
    let counters = exported_events(&profile, "C");
    let bytes_in_use: Vec<_> = counters.iter().map(|event| &event["args"]["in use"]).collect();
    assert_eq!(bytes_in_use, [1000, 1512, 1768, 1512, 1212]);

    let overlapping = [0, 5].map(|start_us| span("", "both", [1, start_us, 10], json!({})));
    let spans = exported_events(&overlapping, "X");
    assert_ne!(spans[0]["tid"], spans[1]["tid"]);
}

#[cfg(not(target_arch = "wasm32"))]
#[test]
#[ignore = "needs the corpus"]
fn the_corpus_has_its_tensors_and_storages() {
    let mut checked = 0;
    for folder in ["pytorch/et", "pytorch/cpu"] {
        for (name, bytes) in crate::support::corpus_files(folder, ".et.json") {
            let expected_json = crate::support::corpus_file(&format!("{folder}/{name}.et.expected.json"));
            let expected: Value = serde_json::from_slice(&expected_json).unwrap();
            let size = report(bytes).graph.unwrap();
            assert_eq!(size.tensors, expected["tensors"].as_u64(), "{name}");
            assert_eq!(size.storages, expected["storages"].as_u64(), "{name}");
            assert_eq!(size.storage_bytes, expected["storage_bytes"].as_u64(), "{name}");
            checked += 1;
        }
    }
    assert!(checked >= 6);
}
