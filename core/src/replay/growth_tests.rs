//! Checks that the work of a replay grows no faster than its trace. Work is counted in look-ups of chunks.

use super::replayer::Replayer;
use super::{Setup, Trace};
use crate::alloc::{AllocError, Policy, chunk_look_ups};
use wasm_bindgen_test::wasm_bindgen_test;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const SMALL_COUNT: u64 = 250;
const LARGE_COUNT: u64 = 1000;
/// Linear work grows fourfold from the small count to the large one, and quadratic work sixteenfold.
const MAX_GROWTH: u64 = 6;

fn setups() -> Vec<Setup> {
    let policies = [
        ("highwater", ""),
        ("bfc", ""),
        ("pytorch", ""),
        ("pytorch", "expandable_segments:True"),
        ("pytorch", "max_split_size_mb:20,garbage_collection_threshold:0.01"),
    ];
    let setup = |(name, conf)| Setup { memory_fraction: Some(0.99), ..Setup::new(Policy::parse(name, conf).unwrap()) };
    policies.into_iter().map(setup).collect()
}

fn trace_of(text: &str) -> Trace {
    Trace::of(&crate::import::read("trace", text.as_bytes()).unwrap(), 0).unwrap()
}

/// Leaves `count` holes of `bytes` between live blocks.
fn holes(count: u64, bytes: u64) -> String {
    let blocks = (0..count).map(|id| format!("a hole{id} {bytes}\na wall{id} {bytes}\n"));
    blocks.chain((0..count).map(|id| format!("f hole{id}\n"))).collect()
}

fn repeated(count: u64, lines: impl Fn(u64) -> String) -> String {
    (0..count).map(lines).collect()
}

fn assert_linear(setup: &Setup, text: impl Fn(u64) -> String, work: impl Fn(&Trace)) {
    let [small, large] = [SMALL_COUNT, LARGE_COUNT].map(|count| {
        let trace = trace_of(&text(count));
        let before = chunk_look_ups();
        work(&trace);
        chunk_look_ups() - before
    });
    assert!(large < small * MAX_GROWTH, "{small} look-ups grew to {large} with {}", setup.policy);
}

fn assert_replay_is_linear(text: impl Fn(u64) -> String) {
    for setup in setups() {
        assert_linear(&setup, &text, |trace| assert_eq!(trace.replay(&setup).oom, None));
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn emptying_the_cache_skips_the_holes_that_have_nothing_to_give_back() {
    for bytes in [4 * KIB, 41 * MIB] {
        assert_replay_is_linear(|count| holes(count, bytes) + &repeated(count, |_| "a x 90000000\nf x\ne\n".into()));
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn growing_skips_the_holes_that_are_too_small() {
    let larger_blocks = |count| repeated(count, |id| format!("a {id} {}\n", 90 * MIB));
    assert_replay_is_linear(|count| holes(count, 41 * MIB) + "e\n" + &larger_blocks(count));
}

#[wasm_bindgen_test(unsupported = test)]
fn a_failed_request_skips_the_holes() {
    let text = |count| holes(count, 4 * KIB) + &repeated(count, |_| format!("a x {}\nf x\n", 1u64 << 41));
    for setup in setups() {
        assert_linear(&setup, text, |trace| {
            let mut replayer = Replayer::start(trace, &setup);
            let failures: Vec<AllocError> = trace.steps.iter().filter_map(|step| replayer.apply(*step).err()).collect();
            assert!(failures.len() as u64 >= SMALL_COUNT);
        });
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn a_full_device_searches_few_of_many_streams() {
    // Each stream leaves a hole behind, whose pages the next stream needs.
    let text = |count| repeated(count, |stream| format!("a {stream} {} {stream}\nf {stream}\n", 8 * MIB));
    let setup = Setup { capacity_bytes: 8 * MIB, ..Setup::new(Policy::Highwater) };
    assert_linear(&setup, text, |trace| assert_eq!(trace.replay(&setup).retries, trace.steps.len() as u64 / 2 - 1));
}

#[wasm_bindgen_test(unsupported = test)]
fn the_search_for_a_capacity_goes_on_from_a_failure() {
    let text = |count| holes(count, 256 * KIB) + &repeated(count, |id| format!("a {id} {}\n", 512 * KIB));
    let setup = Setup::new(Policy::parse("pytorch", "").unwrap());
    assert_linear(&setup, text, |trace| {
        let reserved_bytes = trace.replay(&setup).peak.reserved_bytes;
        assert_eq!(trace.smallest_capacity(&setup), reserved_bytes);
    });
}
