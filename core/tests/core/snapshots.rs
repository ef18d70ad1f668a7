//! PyTorch memory snapshots.

use crate::pickles::{MIB, entry, pickle, segment, snapshot};
use crate::support::{assert_says, fixture, refusal, report, warning_codes};
use highwater_core::Basis;
use highwater_core::report::{Holder, Memory, OomCause};
use serde_json::{Value, json};
use wasm_bindgen_test::wasm_bindgen_test;

/// The peaks of requested, allocated and reserved bytes.
fn peaks(memory: &Memory) -> [u64; 3] {
    [memory.peak.requested_bytes, memory.peak.allocated_bytes, memory.peak.reserved_bytes].map(Option::unwrap)
}

#[wasm_bindgen_test(unsupported = test)]
fn peaks_equal_pytorchs_own_statistics() {
    let report = report(fixture!("pytorch/streams.pickle.gz"));
    // Rounding each request to 512 would give 153,827,840 allocated bytes.
    assert_eq!(peaks(&report.memory[0]), [153_824_474, 154_979_328, 423_624_704]);
    assert_eq!(report.memory[0].basis, Basis::Measured);
    assert_eq!(report.memory[0].allocated_basis, Some(Basis::Replayed));
    assert_eq!(report.memory[0].live_at_peak.bytes, 153_824_474);
    let mut streams: Vec<_> = report.memory[0].live_at_peak.largest.iter().map(|block| block.stream).collect();
    streams.sort();
    streams.dedup();
    assert_eq!(streams, [0, 1, 2]);
    assert_eq!(report.warnings, []);
}

#[wasm_bindgen_test(unsupported = test)]
fn a_wrapped_history_says_that_the_peak_may_be_lost() {
    let report = report(fixture!("pytorch/streams-ring-300.pickle.gz"));
    assert_eq!(report.memory[0].peak.reserved_bytes, Some(423_624_704));
    assert_eq!(warning_codes(&report), ["history-starts-late"]);
}

#[wasm_bindgen_test(unsupported = test)]
fn a_failure_is_fragmentation_only_if_the_unused_bytes_would_have_held_it() {
    let fragmented = &report(fixture!("../../examples/oom-fragmented.pickle.gz")).memory[0].ooms[0];
    assert_eq!((fragmented.requested_bytes, fragmented.cause), (600 * MIB, OomCause::Fragmentation));
    assert_eq!(fragmented.cached_bytes, 1_992_294_400 - 943_727_616);

    let expandable = &report(fixture!("pytorch/oom-expandable.pickle.gz")).memory[0];
    assert_eq!(expandable.ooms[0].cause, OomCause::Capacity);
    assert_eq!(expandable.ooms[0].allocated_bytes + expandable.ooms[0].cached_bytes, 1_761_607_680);
}

#[wasm_bindgen_test(unsupported = test)]
fn memory_older_than_the_trace_counts() {
    let end = [segment(0, &[(512, Some(100)), (2 * MIB - 512, None)])];
    let trace = [entry("alloc", 1024, 30), entry("free_completed", 512, 500), entry("free_completed", 1024, 30)];
    let memory = &report(snapshot(&end, &trace)).memory[0];
    assert_eq!(peaks(memory), [630, 1536, 2 * MIB]);
    let live: Vec<_> = memory.live_at_peak.largest.iter().map(|block| (block.bytes, block.older)).collect();
    assert_eq!(live, [(500, true), (100, true), (30, false)]);
}

#[wasm_bindgen_test(unsupported = test)]
fn a_block_is_live_until_its_free_completes() {
    let trace = [entry("alloc", 0, 512), entry("free_requested", 0, 512), entry("alloc", 512, 512)];
    assert_eq!(peaks(&report(snapshot(&[], &trace)).memory[0])[0], 1024);
}

#[wasm_bindgen_test(unsupported = test)]
fn a_large_block_keeps_a_remainder_too_small_to_split() {
    let allocated = |requested, settings: Value| {
        let trace = [entry("alloc", 0, requested), entry("free_completed", 0, requested)];
        let segments = [segment(0, &[(40 * MIB, None)])];
        let snapshot = json!({"segments": segments, "device_traces": [trace], "allocator_settings": settings});
        peaks(&report(pickle(&snapshot)).memory[0])[1]
    };
    assert_eq!(allocated(39 * MIB, json!({})), 40 * MIB);
    assert_eq!(allocated(39 * MIB - 600, json!({"max_split_size": -1})), 39 * MIB - 512);
    assert_eq!(allocated(33 * MIB, json!({"max_split_size": 32 * MIB})), 40 * MIB);
    assert_eq!(allocated(17 * MIB, json!({"roundup_power2_divisions": {"16": 4}})), 20 * MIB);
}

#[wasm_bindgen_test(unsupported = test)]
fn segments_released_in_the_trace_were_reserved_at_its_start() {
    let mut mapped = segment(0, &[(60 * MIB, None)]);
    mapped["is_expandable"] = json!(true);
    let trace = [entry("segment_free", 1 << 40, 100 * MIB), entry("segment_map", 20 * MIB, 20 * MIB)];
    let report = report(snapshot(&[mapped], &trace));
    assert_eq!(peaks(&report.memory[0])[2], 140 * MIB);
    assert_eq!(report.warnings, []);
}

#[wasm_bindgen_test(unsupported = test)]
fn each_device_has_its_own_peak() {
    let traces = json!([[entry("alloc", 0, 512)], [], [entry("alloc", 0, 1024)]]);
    let report = report(pickle(&json!({"segments": [], "device_traces": traces})));
    let found: Vec<_> = report.memory.iter().map(|memory| (memory.device.as_str(), peaks(memory)[0])).collect();
    assert_eq!(found, [("cuda:0", 512), ("cuda:2", 1024)]);
    assert_eq!(report.main_device(), Some(1));
}

#[wasm_bindgen_test(unsupported = test)]
fn the_oldest_layout_keeps_requests_and_stacks_in_a_history() {
    let history = json!([{"addr": 0, "real_size": 300, "frames": [{"filename": "old.py", "line": 7, "name": "f"}]}]);
    let blocks = json!([{"size": 512, "state": "active_allocated", "history": history}]);
    let report = report(pickle(&json!([{"device": 0, "address": 0, "total_size": 512, "blocks": blocks}])));
    let block = &report.memory[0].live_at_peak.largest[0];
    assert_eq!((block.bytes, block.site.as_deref()), (300, Some("old.py:7")));
    assert_eq!(warning_codes(&report), ["no-history"]);
}

#[wasm_bindgen_test(unsupported = test)]
fn a_trace_that_contradicts_itself_opens_with_warnings() {
    let alloc = entry("alloc", 0, 512);
    let free = entry("free_completed", 0, 512);
    let report = report(snapshot(&[], &[alloc.clone(), alloc, free.clone(), free, entry("teleport", 0, 1)]));
    assert_eq!(peaks(&report.memory[0])[0], 512);
    assert_eq!(warning_codes(&report), ["missing-free", "repeated-free", "unknown-action"]);
}

/// The report's row for one block with this stack. Each frame is a file and a function, and the innermost is first.
fn holder_with_stack(frames: &[(&str, &str)]) -> Holder {
    let mut frame_dicts = Vec::new();
    for &(file, function) in frames {
        let line = if file == "??" { 0 } else { 9 };
        frame_dicts.push(json!({"filename": file, "line": line, "name": function}));
    }
    let mut alloc = entry("alloc", 0, 512);
    alloc["frames"] = json!(frame_dicts);
    report(snapshot(&[], &[alloc])).memory[0].live_at_peak.holders[0].clone()
}

/// The site of a block whose stack runs through these files.
fn site(files: &[&str]) -> String {
    let frames: Vec<_> = files.iter().map(|file| (*file, "f")).collect();
    holder_with_stack(&frames).site.unwrap()
}

#[wasm_bindgen_test(unsupported = test)]
fn a_site_is_the_users_own_line() {
    let torch = "/v/site-packages/torch/nn/linear.py";
    let library = "/v/site-packages/einops/einops.py";
    assert_eq!(site(&["Objects/call.c", torch, library, "/home/torch/model.py", "train.py"]), "/home/torch/model.py:9");
    assert_eq!(site(&[r"C:\v\Lib\site-packages\torch\_ops.py", r"C:\work\net.py"]), r"C:\work\net.py:9");
    assert_eq!(
        site(&["/tmp/torchinductor_me/ab/cab.py", "<eval_with_key>.3", "<ipython-input-4>"]),
        "<ipython-input-4>:9"
    );
    let generated = format!("/cache/ab/cab{}.py", "x".repeat(49));
    let internals = [r"C:\conda\envs\t\Lib\copy.py", "/opt/pytorch/torch/signal/windows.py", &generated, "<string>"];
    assert_eq!(site(&[&internals[..], &["bin/train"]].concat()), "bin/train:9");
    assert_eq!(site(&["/usr/include/c++/12/functional", "train.py"]), "train.py:9");
    assert_eq!(site(&[torch, library, "/usr/lib/python3.12/runpy.py"]), format!("{library}:9"));
}

#[wasm_bindgen_test(unsupported = test)]
fn native_frames_name_the_op() {
    let empty = ("??", "at::_ops::empty_strided::call(...)");
    let mul = ("??", "at::_ops::mul_Tensor::call(...)");
    let holder = holder_with_stack(&[empty, mul, ("net.py", "f")]);
    assert_eq!(holder.site.as_deref(), Some("net.py:9"));
    assert_eq!(holder.op.as_deref(), Some("aten::mul"));
    for entry_point in ["::apply(std::vector<at::Tensor>&&)", "_apply_functional(std::vector<at::Tensor>&&)"] {
        let backward = format!("torch::autograd::generated::MulBackward0{entry_point}");
        let holder = holder_with_stack(&[empty, mul, ("??", &backward)]);
        assert_eq!(holder.site, None);
        assert_eq!(holder.op.as_deref(), Some("MulBackward0"));
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn a_list_may_be_filled_in_batches_of_any_size() {
    let mut bytes = snapshot(&[], &[entry("alloc", 0, 512), entry("alloc", 512, 1024)]);
    // Between the end of one entry and the start of the next, this ends a batch and marks another.
    let second_entry = bytes.windows(3).position(|instructions| instructions == b"u}(").unwrap() + 1;
    bytes.splice(second_entry..second_entry, *b"e(");
    assert_eq!(report(bytes).memory[0].peak.requested_bytes, Some(1536));
}

#[wasm_bindgen_test(unsupported = test)]
fn pickles_that_are_no_snapshots_are_refused() {
    assert_says(refusal(b"\x80\x02cos\nsystem\n."), "Python objects");
    assert_says(refusal(pickle(&json!({"epochs": 3}))), "not a memory snapshot");
    assert_says(refusal(snapshot(&[], &[])), "no events, memory segments or graph nodes");
    assert_says(refusal(snapshot(&[json!({"address": 0})], &[])), "no \"total_size\"");
    assert_says(refusal(snapshot(&[], &[entry("alloc", 0, 1 << 60)])), "1 PiB");
    assert_says(refusal(b"\x80\x04]\x94h\x00a."), "contains itself");
    assert_says(refusal([b"\x80\x04".as_slice(), &[b']'; 200_000]].concat()), "unfinished containers");
}

#[wasm_bindgen_test(unsupported = test)]
fn each_device_has_its_own_warning() {
    let traces = json!([[entry("free_completed", 0, 512)], [entry("free_completed", 0, 8 * MIB)]]);
    let warnings = report(pickle(&json!({"segments": [], "device_traces": traces}))).warnings;
    let devices: Vec<_> = warnings.iter().map(|warning| warning.device.as_deref()).collect();
    assert_eq!(devices, [Some("cuda:0"), Some("cuda:1")]);
    assert_says(&warnings[1].message, "8.00 MiB");
}

#[wasm_bindgen_test(unsupported = test)]
fn an_ops_name_leaves_out_its_overload() {
    for (function, op) in [("to_dtype_layout", "to"), ("sum_dim_IntList", "sum"), ("layer_norm", "layer_norm")] {
        let mut program = crate::program::Program::default();
        program.keep(1, &format!("train.py:3:<module> ??:0:at::_ops::{function}::call(Tensor)"), 512);
        let largest = &report(program.bytes()).memory[0].live_at_peak.largest[0];
        assert_eq!(largest.op, Some(format!("aten::{op}")));
    }
}
