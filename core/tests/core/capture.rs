//! Making one recording of what a recorded process leaves.

use crate::support::{recording, warning_codes};
use highwater_core::alloc::{Region, Stream};
use highwater_core::capture::{self, AllocatorChange, BlockList, History, Notes, SavedMemory};
use highwater_core::facade::OpenRecording;
use highwater_core::report::{At, KeeperKind, MemoryCoverage, Options, Report, Role};
use highwater_core::{Basis, Recording, export};
use serde_json::{Value, json};
use wasm_bindgen_test::wasm_bindgen_test;

const BASE_NS: u64 = 1_700_000_000_000_000_000;

fn unix_ns(us: u64) -> u64 {
    BASE_NS + us * 1_000
}

/// PyTorch's numbers for the types of device.
const CPU: u32 = 0;
const CUDA: u32 = 1;

/// A profile with one op, from 100 to 900 µs. Each change of memory is a time, an address and a signed size.
fn profile(device_type: u32, changes: &[(u64, u64, i64)]) -> Recording {
    let op = json!({"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 1, "tid": 1, "ts": 100, "dur": 800});
    let mut events = vec![op];
    for (time_us, address, bytes) in changes {
        let args = json!({"Device Type": device_type, "Device Id": 0, "Addr": address, "Bytes": bytes});
        events.push(json!({"ph": "i", "name": "[memory]", "pid": 1, "tid": 1, "ts": time_us, "args": args}));
    }
    recording(json!({"baseTimeNanoseconds": BASE_NS, "traceEvents": events}).to_string())
}

fn allocate(address: u64, bytes: u64) -> AllocatorChange {
    AllocatorChange::Allocate { address, bytes, allocated_bytes: bytes, stream: Stream::default() }
}

fn history(max_events: usize, changes: &[(u64, AllocatorChange)]) -> Recording {
    let mut history = History::new(max_events);
    for (time_us, change) in changes {
        history.add(0, *change, unix_ns(*time_us));
    }
    history.into_recording()
}

/// Assembles a recording, and reports on the file that would be written of it.
fn assembled(notes: Value, history: Option<Recording>, profiles: Vec<Recording>) -> Report {
    let notes: Notes = serde_json::from_value(notes).unwrap();
    let whole =
        capture::assemble(&notes, SavedMemory { history, blocks: None }, notes.windows.iter().zip(profiles)).unwrap();
    let mut options = Options::default();
    options.at = Some(At::End);
    Report::with(&recording(export::highwater(&whole)), &options)
}

#[wasm_bindgen_test(unsupported = test)]
fn older_blocks_count_until_they_are_freed_and_views_label_their_blocks() {
    let older = json!([
        {"address": 4096, "bytes": 1000, "freed_ns": null},
        {"address": 8192, "bytes": 300, "freed_ns": unix_ns(250)},
    ]);
    let label = |role, address| json!({"time_ns": unix_ns(800), "device": "cpu", "role": role, "addresses": [address]});
    let labels = [label("parameters", 4500), label("gradients", 8192), label("optimizer-state", 5096)];
    let notes = json!({"rank": 3, "windows": [{"older_blocks": older, "labels": labels}]});
    let report = assembled(notes, None, vec![profile(CPU, &[(200, 64, 50), (300, 8192, 200), (400, 64, -50)])]);

    let memory = &report.memory[0];
    assert_eq!(report.rank, Some(3));
    assert_eq!(report.warnings, []);
    assert_eq!(memory.peak.allocated_bytes, Some(1350));
    let shares = &memory.live_at.as_ref().unwrap().roles;
    let roles: Vec<_> = shares.iter().map(|share| (share.role, share.bytes, share.basis)).collect();
    assert_eq!(roles, [(Role::Parameters, 1000, Basis::Measured), (Role::Gradients, 200, Basis::Measured)]);
}

#[wasm_bindgen_test(unsupported = test)]
fn the_window_with_steps_is_kept_and_a_higher_peak_elsewhere_is_reported() {
    let notes = json!({"windows": [{}, {"steps": [[unix_ns(100), unix_ns(700)]]}]});
    let report = assembled(notes, None, vec![profile(CPU, &[(200, 64, 5000)]), profile(CPU, &[(200, 64, 1000)])]);
    assert_eq!(report.memory[0].peak.allocated_bytes, Some(1000));
    assert_eq!(report.time.steps.as_ref().unwrap().median_ns, 600_000);
    assert!(warning_codes(&report).contains(&"peak-outside-window"));
}

#[wasm_bindgen_test(unsupported = test)]
fn a_history_takes_its_ops_from_the_profile_on_one_clock() {
    let changes = [(10, allocate(512, 512)), (20, AllocatorChange::Free { address: 512 }), (501, allocate(512, 2048))];
    let notes = json!({"windows": [{}], "devices": {"cuda:0": {"total_bytes": 9000, "outside_bytes": 700}}});
    let report = assembled(notes, Some(history(100, &changes)), vec![profile(CUDA, &[(500, 512, 2048)])]);
    let [memory] = &report.memory[..] else { panic!("one device") };
    assert_eq!(memory.end.events, 3);
    assert_eq!(memory.peak_at.time_ns, Some(491_000));
    assert_eq!(memory.live_at_peak.largest[0].op.as_deref(), Some("aten::mm"));
    assert_eq!(memory.device_bytes, Some(9000));
    assert_eq!(memory.outside_bytes, Some(700));
    assert_eq!(warning_codes(&report), ["allocator-replaced"]);
}

#[wasm_bindgen_test(unsupported = test)]
fn the_time_between_a_profile_and_a_later_history_is_left_out() {
    let late = history(100, &[(60_000_000, allocate(512, 512))]);
    let report = assembled(json!({"windows": [{}]}), Some(late), vec![profile(CUDA, &[])]);
    assert_eq!(report.memory[0].peak_at.time_ns, Some(800_000));
    assert!(warning_codes(&report).contains(&"time-skipped"));
}

#[wasm_bindgen_test(unsupported = test)]
fn a_bounded_history_still_knows_what_its_dropped_events_left() {
    let region = |bytes| Region { address: 1 << 20, bytes };
    let mut changes =
        vec![AllocatorChange::Reserve(region(8192)), AllocatorChange::Release(region(4096)), allocate(1 << 21, 1000)];
    changes.extend([allocate(1 << 22, 24), AllocatorChange::Free { address: 1 << 22 }].repeat(50));
    let timed_changes: Vec<_> = (0..).zip(changes).collect();
    let report = Report::of(&history(10, &timed_changes));
    let memory = &report.memory[0];
    assert_eq!(memory.peak.requested_bytes, Some(1024));
    assert_eq!(memory.peak.reserved_bytes, Some(4096));
    assert_eq!(memory.end.events, 10);
    assert!(warning_codes(&report).contains(&"history-starts-late"));
}

/// The tracker's list for one device. Its one stack is `train.py:7`, its module `layers.2.mlp`, and its tensor 2 by 4.
fn block_list(device: &str, complete_since_us: Option<u64>, blocks: Vec<Value>) -> Option<BlockList> {
    let complete_since_ns = complete_since_us.map_or(0, unix_ns);
    list_of(json!({"name": device, "complete_since_ns": complete_since_ns, "blocks": blocks, "failures": []}))
}

fn list_of(device: Value) -> Option<BlockList> {
    let list = json!({
        "frames": [["train.py", 7, "main"]],
        "stacks": [[0, 1]],
        "modules": ["layers.2.mlp"],
        "tensors": [["bfloat16", [2, 4]]],
        "devices": [device],
    });
    Some(serde_json::from_value(list).unwrap())
}

fn tracked_block(address: u64, bytes: u64, born_us: u64, died_us: Option<u64>, role: &str) -> Value {
    json!([address, bytes, unix_ns(born_us), died_us.map_or(0, unix_ns), 1, 1, 1, role])
}

fn assembled_with_blocks(notes: Value, memory: SavedMemory) -> Recording {
    let notes: Notes = serde_json::from_value(notes).unwrap();
    recording(export::highwater(&capture::assemble(&notes, memory, std::iter::empty()).unwrap()))
}

#[wasm_bindgen_test(unsupported = test)]
fn a_history_takes_the_trackers_facts_in_order_although_the_clocks_differ() {
    // The tracker's clock is 12 µs ahead, so by time alone the last block would be taken for the one before it.
    let free = AllocatorChange::Free { address: 512 };
    let changes = [(100, allocate(4096, 512)), (110, allocate(512, 512)), (115, free), (120, allocate(512, 512))];
    let blocks = vec![
        tracked_block(4096, 512, 112, None, "weight-copies"),
        tracked_block(512, 512, 122, Some(127), "gradients"),
        tracked_block(512, 512, 132, None, "activations"),
    ];
    let memory = SavedMemory { history: Some(history(100, &changes)), blocks: block_list("cuda:0", None, blocks) };
    let mut options = Options::default();
    options.at = Some(At::End);
    let report = Report::with(&assembled_with_blocks(json!({}), memory), &options);

    let live = report.memory[0].live_at.as_ref().unwrap();
    let roles: Vec<_> = live.largest.iter().map(|block| block.role).collect();
    assert_eq!(roles, [Role::Activations, Role::WeightCopies]);
    let block = &live.largest[0];
    assert_eq!(block.site.as_deref(), Some("train.py:7"));
    assert_eq!(block.dtype.as_deref(), Some("bfloat16"));
    assert_eq!(block.shape, Some(vec![Some(2), Some(4)]));
    assert_eq!(live.modules[0].name.as_deref(), Some("layers.2.mlp"));
    assert_eq!(live.module_groups[0].name.as_deref(), Some("layers.*.mlp"));
    assert_eq!(report.coverage.unwrap().memory, MemoryCoverage::WholeRun);
}

#[wasm_bindgen_test(unsupported = test)]
fn a_peak_that_the_history_has_dropped_is_still_known_and_breaks_a_limit() {
    let blocks = vec![tracked_block(512, 9000, 10, Some(20), "unknown"), tracked_block(512, 512, 500, None, "unknown")];
    let history = Some(history(100, &[(500, allocate(512, 512))]));
    let memory = SavedMemory { history, blocks: block_list("cuda:0", Some(400), blocks) };
    let open = OpenRecording::new(assembled_with_blocks(json!({}), memory));
    let report = open.report();
    let coverage = report.coverage.as_ref().unwrap();
    assert_eq!((coverage.memory, coverage.higher_peak_bytes), (MemoryCoverage::Latest, Some(9000)));
    assert!(warning_codes(report).contains(&"peak-outside-window"));
    let passes = |limit_bytes| open.check_peak(limit_bytes).unwrap().passed;
    assert!(!passes(8999));
    assert!(passes(9000));
}

#[wasm_bindgen_test(unsupported = test)]
fn a_leak_keeps_its_keeper_when_the_program_frees_everything_at_its_end() {
    let mut blocks = vec![json!([64, 100, unix_ns(1), unix_ns(990), 0, 0, 0, "unknown"])];
    let mut steps = Vec::new();
    for step in 1..=6 {
        blocks.push(tracked_block(step * 4096, 4096, step * 100, Some(900 + step), "unknown"));
        steps.push([unix_ns(step * 100 - 50), unix_ns(step * 100 + 50)]);
    }
    let notes = json!({
        "step_count": 6,
        "steps": steps,
        "labels": [{"time_ns": unix_ns(150), "device": "cpu", "role": "parameters", "addresses": [64]}],
        "keepers": [{"time_ns": unix_ns(350), "device": "cpu", "address": 8192, "kind": "container", "path": "seen[...]"}],
    });
    let memory = SavedMemory { history: None, blocks: block_list("cpu", None, blocks) };
    let report = Report::of(&assembled_with_blocks(notes, memory));
    let [leak] = &report.memory[0].leaks[..] else { panic!("one leak") };
    assert_eq!(leak.bytes_per_step, 4096);
    assert_eq!(leak.keeper.as_ref().unwrap().kind, KeeperKind::Container);
    assert!(report.findings[0].message.contains("The container seen[...] keeps them."));
}

/// The sites of the leaks in 12 sampled steps that each keep 64 KiB, beside the allocator's unlisted bytes.
fn sampled_leak_sites(unlisted_bytes: impl Fn(u64) -> u64) -> Vec<Option<String>> {
    let mut blocks = Vec::new();
    let mut steps = Vec::new();
    for step in 1..=12 {
        let sampled_us = 100 * step + 90;
        let died_ns = if step < 12 { unix_ns(sampled_us + 99) } else { 0 };
        blocks.push(tracked_block(2 * step, 65_536, sampled_us, None, "unknown"));
        blocks.push(json!([2 * step + 1, unlisted_bytes(step), unix_ns(sampled_us), died_ns, 0, 0, 0, "unknown"]));
        steps.push([unix_ns(100 * step), unix_ns(sampled_us + 5)]);
    }
    let name = "tensors on cpu:0";
    let device = json!({"name": name, "is_sampled": true, "complete_since_ns": 0, "blocks": blocks, "failures": []});
    let memory = SavedMemory { history: None, blocks: list_of(device) };
    let report = Report::of(&assembled_with_blocks(json!({"step_count": 12, "steps": steps}), memory));
    report.memory[0].leaks.iter().map(|leak| leak.site.clone()).collect()
}

#[wasm_bindgen_test(unsupported = test)]
fn the_rounding_of_a_sampled_leak_is_no_second_leak() {
    let site = Some("train.py:7".to_owned());
    assert_eq!(sampled_leak_sites(|step| 2_000_000 + 200_000 * step), [None, site.clone()]);
    assert_eq!(sampled_leak_sites(|step| 2_000_000 + 8192 * step), [site]);
}

/// The report of a CPU whose blocks each live for 10 µs, from 100 µs on and 100 µs apart. Each follows its own mark.
fn report_of_phases(phases: &[(&str, u64)], complete_since_us: Option<u64>, at: &str) -> Report {
    let mut marks = Vec::new();
    let mut blocks = Vec::new();
    for (born_us, (name, bytes)) in (100..).step_by(100).zip(phases) {
        marks.push(json!([unix_ns(born_us - 1), name]));
        blocks.push(tracked_block(64, *bytes, born_us, Some(born_us + 10), "unknown"));
    }
    let memory = SavedMemory { history: None, blocks: block_list("cpu", complete_since_us, blocks) };
    let mut options = Options::default();
    options.look_at(Some(at));
    Report::with(&assembled_with_blocks(json!({"marks": marks}), memory), &options)
}

fn phase_peaks(report: &Report) -> Vec<(&str, u64)> {
    report.memory[0].phases.iter().map(|phase| (phase.name.as_str(), phase.peak.allocated_bytes.unwrap())).collect()
}

#[wasm_bindgen_test(unsupported = test)]
fn a_phase_has_the_peak_of_all_its_stretches_and_its_name_comes_before_a_moments() {
    let report = report_of_phases(&[("end", 30), ("train", 90), ("end", 50), ("train", 10)], None, "end");
    assert_eq!(phase_peaks(&report), [("end", 50), ("train", 90)]);
    assert_eq!(report.memory[0].peak_phase.as_deref(), Some("train"));
    assert_eq!(report.memory[0].live_at.as_ref().unwrap().bytes, 50);
}

#[wasm_bindgen_test(unsupported = test)]
fn a_phase_whose_blocks_were_dropped_is_left_out_unless_it_has_the_peak() {
    let report = report_of_phases(&[("load", 30), ("compile", 90), ("warm-up", 60), ("train", 10)], Some(399), "load");
    assert_eq!(phase_peaks(&report), [("compile", 90), ("train", 10)]);
    assert_eq!(report.memory[0].at, None);
}
