//! JAX's device memory profile. The fixture's program is in `tools/make_format_fixtures.py`.

use crate::support::{assert_says, fixture, recording, refusal, report, warning_codes};
use highwater_core::facade::{DiffQuestion, OpenRecording};
use highwater_core::view::changes;
use highwater_core::{Format, export};
use highwater_proto::pprof::{Sample, sample::Label};
use prost::encoding::{message, string};
use wasm_bindgen_test::wasm_bindgen_test;

const LAYER_BYTES: u64 = 256 * 256 * 4;
const BATCH_BYTES: u64 = 8 * 256 * 4;

/// A profile without stacks. Each sample is a count, a total, and whether it is of buffers and not of programs.
fn profile(first_value_name: &str, samples: &[(i64, i64, bool)]) -> Vec<u8> {
    let mut bytes = b"\x0a\x04\x08\x01\x10\x02\x0a\x04\x08\x03\x10\x04".to_vec();
    for &(count, total_bytes, has_device) in samples {
        let label = if has_device { vec![Label { key: 5, str: 6 }] } else { Vec::new() };
        message::encode(2, &Sample { location_id: Vec::new(), value: vec![count, total_bytes], label }, &mut bytes);
    }
    for text in ["", first_value_name, "count", "space", "bytes", "device", "cuda:0"] {
        string::encode(6, &text.to_owned(), &mut bytes);
    }
    bytes
}

#[wasm_bindgen_test(unsupported = test)]
fn live_bytes_are_told_by_device_and_line() {
    let report = report(fixture!("xla/live_arrays.prof.gz"));
    assert_eq!(report.format, Format::JaxMemoryProfile);
    let mut holders = Vec::new();
    for memory in &report.memory {
        for holder in &memory.live_at_peak.holders {
            holders.push((memory.device.as_str(), holder.site.as_deref().unwrap(), holder.count, holder.bytes));
        }
    }
    let expected = [
        ("cpu:0", "train.py:3", 3, 3 * LAYER_BYTES),
        ("cpu:0", "train.py:5", 4, 4 * BATCH_BYTES),
        ("cpu:1", "train.py:6", 1, BATCH_BYTES),
    ];
    assert_eq!(holders, expected);
    assert_eq!(report.memory[0].live_at_peak.largest[0].bytes, LAYER_BYTES);
}

#[wasm_bindgen_test(unsupported = test)]
fn one_moment_is_no_peak_even_after_it_is_stored() {
    let original = fixture!("xla/live_arrays.prof.gz");
    let stored = export::highwater(&recording(&original));
    assert_eq!(report(&stored).memory, report(&original).memory);
    for file in [original, stored] {
        let open = OpenRecording::new(recording(file));
        assert_eq!(warning_codes(open.report()), ["no-history"]);
        assert!(open.report().memory.iter().all(|memory| memory.peak.in_use().is_none()));
        assert_says(open.check_peak(u64::MAX).unwrap_err().to_string(), "one moment");
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn two_profiles_compare_as_live_bytes() {
    let open = |count| OpenRecording::new(recording(profile("allocations", &[(count, count * 1024, true)])));
    let question = DiffQuestion::default();
    let answer = open(1).diff_to(&open(3).tally(&question).unwrap(), &question).unwrap();
    assert_says(&changes::summary(&answer.diff, str::to_owned)[0], "Live on cuda:0: 1.00 KiB to 3.00 KiB");
}

#[wasm_bindgen_test(unsupported = test)]
fn compiled_programs_count_for_no_device() {
    let report = report(profile("allocations", &[(2, 4096, false), (1, 512, true)]));
    assert_eq!(report.memory.iter().map(|memory| memory.live_at_peak.bytes).collect::<Vec<_>>(), [512]);
    assert_says(&report.warnings[0].message, "Compiled programs take 4.00 KiB");
}

#[wasm_bindgen_test(unsupported = test)]
fn other_and_impossible_profiles_are_refused() {
    assert_says(refusal(profile("samples", &[(1, 512, true)])), "not of JAX's device memory");
    assert_says(refusal(profile("allocations", &[])), "nothing to analyse");
    assert_says(refusal(profile("allocations", &[(1 << 40, 0, true)])), "more than 1,048,576 buffers");
    assert_says(refusal(profile("allocations", &[(1, 1 << 60, true)])), "above 1 PiB");
    for (count, total_bytes) in [(0, 512), (-1, -512), (3, 1000)] {
        assert_says(refusal(profile("allocations", &[(count, total_bytes, true)])), "was edited");
    }
}
