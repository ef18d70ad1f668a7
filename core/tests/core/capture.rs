use crate::support::{recording, warning_codes};
use highwater_core::alloc::{Region, Stream};
use highwater_core::capture::{self, Change, History, Notes};
use highwater_core::report::{At, Options, Report, Role};
use highwater_core::{Basis, Recording, export};
use serde_json::{Value, json};
use wasm_bindgen_test::wasm_bindgen_test;

const BASE_NS: u64 = 1_700_000_000_000_000_000;

fn unix_ns(us: u64) -> u64 {
    BASE_NS + us * 1_000
}

/// One op from 100 to 900 µs, and changes of memory: the time, the address and the bytes.
fn profile(device_type: u32, changes: &[(u64, u64, i64)]) -> Recording {
    let change = |(us, address, bytes): &(u64, u64, i64)| {
        let args = json!({"Device Type": device_type, "Device Id": 0, "Addr": address, "Bytes": bytes});
        json!({"ph": "i", "name": "[memory]", "pid": 1, "tid": 1, "ts": us, "args": args})
    };
    let op = json!({"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 1, "tid": 1, "ts": 100, "dur": 800});
    let events: Vec<_> = [op].into_iter().chain(changes.iter().map(change)).collect();
    recording(json!({"baseTimeNanoseconds": BASE_NS, "traceEvents": events}).to_string())
}

fn allocate(address: u64, bytes: u64) -> Change {
    Change::Allocate { address, bytes, allocated_bytes: bytes, stream: Stream::default() }
}

fn history(most_events: usize, changes: &[(u64, Change)]) -> Recording {
    let mut history = History::new(most_events);
    changes.iter().for_each(|(us, change)| history.add(0, *change, unix_ns(*us)));
    history.into_recording()
}

/// The report is of the file that would be written.
fn assembled(notes: Value, history: Option<Recording>, profiles: Vec<Recording>) -> Report {
    let notes: Notes = serde_json::from_value(notes).unwrap();
    let whole = capture::assemble(&notes, history, notes.windows.iter().zip(profiles)).unwrap();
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
    let report = assembled(notes, None, vec![profile(0, &[(200, 64, 50), (300, 8192, 200), (400, 64, -50)])]);

    let memory = &report.memory[0];
    assert_eq!((report.rank, memory.peak.allocated_bytes, warning_codes(&report)), (Some(3), Some(1350), vec![]));
    let roles: Vec<_> = memory.live_at.as_ref().unwrap().roles.iter().map(|it| (it.role, it.bytes, it.basis)).collect();
    assert_eq!(roles, [(Role::Parameters, 1000, Basis::Measured), (Role::Gradients, 200, Basis::Measured)]);
}

#[wasm_bindgen_test(unsupported = test)]
fn the_window_with_steps_is_kept_and_a_higher_peak_elsewhere_is_told() {
    let notes = json!({"windows": [{}, {"steps": [[unix_ns(100), unix_ns(700)]]}]});
    let report = assembled(notes, None, vec![profile(0, &[(200, 64, 5000)]), profile(0, &[(200, 64, 1000)])]);
    assert_eq!(report.memory[0].peak.allocated_bytes, Some(1000));
    assert_eq!(report.time.steps.as_ref().unwrap().median_ns, 600_000);
    assert!(warning_codes(&report).contains(&"peak-outside-window"));
}

#[wasm_bindgen_test(unsupported = test)]
fn a_history_takes_its_ops_from_the_profile_on_one_clock() {
    let changes = [(10, allocate(512, 512)), (20, Change::Free { address: 512 }), (501, allocate(512, 2048))];
    let notes = json!({"windows": [{}], "devices": {"cuda:0": {"total_bytes": 9000, "outside_bytes": 700}}});
    let report = assembled(notes, Some(history(100, &changes)), vec![profile(1, &[(500, 512, 2048)])]);
    let [memory] = &report.memory[..] else { panic!("one device") };
    assert_eq!((memory.end.events, memory.peak_at.time_ns), (3, Some(491_000)));
    assert_eq!(memory.live_at_peak.largest[0].op.as_deref(), Some("aten::mm"));
    assert_eq!((memory.device_bytes, memory.outside_bytes), (Some(9000), Some(700)));
    assert_eq!(warning_codes(&report), ["allocator-replaced"]);
}

#[wasm_bindgen_test(unsupported = test)]
fn the_time_between_a_profile_and_a_later_history_is_left_out() {
    let late = history(100, &[(60_000_000, allocate(512, 512))]);
    let report = assembled(json!({"windows": [{}]}), Some(late), vec![profile(1, &[])]);
    assert_eq!(report.memory[0].peak_at.time_ns, Some(800_000));
    assert!(warning_codes(&report).contains(&"time-skipped"));
}

#[wasm_bindgen_test(unsupported = test)]
fn a_bounded_history_still_knows_what_its_dropped_events_left() {
    let region = |bytes| Region { address: 1 << 20, bytes };
    let mut changes = vec![Change::Reserve(region(8192)), Change::Release(region(4096)), allocate(1 << 21, 1000)];
    changes.extend([allocate(1 << 22, 24), Change::Free { address: 1 << 22 }].repeat(50));
    let report = Report::of(&history(10, &Vec::from_iter((0..).zip(changes))));
    let (peak, events) = (report.memory[0].peak, report.memory[0].end.events);
    assert_eq!((peak.requested_bytes, peak.reserved_bytes, events), (Some(1024), Some(4096), 10));
    assert!(warning_codes(&report).contains(&"history-starts-late"));
}
