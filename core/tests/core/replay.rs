use crate::pickles::{MIB, entry, pickle, segment, snapshot};
use crate::support::{Random, assert_says, fixture, recording, refusal, report, warning_codes};
use highwater_core::alloc::{Policy, Pool, Request};
use highwater_core::export::alloc_trace;
use highwater_core::facade::OpenRecording;
use highwater_core::replay::{Setup, Trace};
use serde_json::{Value, json};
use wasm_bindgen_test::wasm_bindgen_test;

fn trace(bytes: impl AsRef<[u8]>) -> Trace {
    Trace::of(&recording(bytes), 0).unwrap()
}

fn setup(name: &str, conf: &str, capacity: u64) -> Setup {
    let mut setup = Setup::new(Policy::parse(name, conf).unwrap());
    setup.capacity_bytes = capacity;
    setup
}

#[wasm_bindgen_test(unsupported = test)]
fn the_model_does_what_pytorchs_allocator_did() {
    let trace = trace(fixture!("pytorch/mixed.trace.gz"));
    let runs: Vec<Value> = serde_json::from_slice(&fixture!("pytorch/mixed.pytorch.json")).unwrap();
    for run in runs {
        let mut setup = setup("pytorch", run["conf"].as_str().unwrap(), run["capacity"].as_u64().unwrap());
        setup.memory_fraction = run["fraction"].as_f64();
        let outcome = trace.replay(&setup);
        let actual = json!([
            outcome.peak.allocated_bytes,
            outcome.peak.reserved_bytes,
            outcome.device_allocs,
            outcome.device_frees,
            outcome.retries,
            outcome.oom_event
        ]);
        assert_eq!(actual, run["result"], "{setup:?}");
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn recorded_settings_give_every_recorded_address() {
    let snapshots = [
        (fixture!("pytorch/streams.pickle.gz"), 400, 0),
        (fixture!("pytorch/streams-ring-300.pickle.gz"), 98, 0),
        (fixture!("pytorch/oom-expandable.pickle.gz"), 38, 1),
        (fixture!("../../examples/oom-fragmented.pickle.gz"), 37, 1),
    ];
    for (bytes, blocks, ooms) in snapshots {
        let fidelity = trace(bytes).fidelity().unwrap();
        assert_eq!(fidelity.same_address, blocks);
        assert_eq!(fidelity.same_ooms, ooms);
        assert!(fidelity.is_exact());
    }
}

#[cfg(not(target_arch = "wasm32"))]
#[test]
#[ignore = "needs HIGHWATER_CORPUS"]
fn recorded_settings_give_every_recorded_address_across_the_corpus() {
    let mut blocks = 0;
    for (name, bytes) in crate::support::corpus_files("pytorch/snapshots", ".pickle") {
        let fidelity = trace(bytes).fidelity().unwrap();
        assert!(fidelity.is_exact(), "{name}: {fidelity}");
        blocks += fidelity.same_address;
    }
    assert!(blocks > 10_000);
}

#[wasm_bindgen_test(unsupported = test)]
fn a_history_that_the_model_cannot_follow_says_so() {
    let fidelity = trace(snapshot(&[segment(0, &[(2 * MIB, None)])], &[entry("alloc", 4096, 512)])).fidelity().unwrap();
    assert_says(fidelity.to_string(), "only in part, so take what follows as an estimate: 0 of 1 blocks");

    let settings = json!({"PYTORCH_CUDA_ALLOC_CONF": "pinned_num_register_threads:8,large_segment_size_mb:40"});
    let report = report(pickle(&json!({"device_traces": [[entry("alloc", 0, 1)]], "allocator_settings": settings})));
    assert_eq!(warning_codes(&report), vec!["unmodelled-setting"]);
    assert_eq!(report.warnings[0].count, 1);
    assert_says(&report.warnings[0].message, "large_segment_size_mb");
}

#[wasm_bindgen_test(unsupported = test)]
fn the_recorded_allocator_starts_from_the_recorded_segments() {
    let mut private = segment(1 << 30, &[(60 * MIB, None)]);
    private["segment_pool_id"] = json!([0, 1]);
    let segments = [segment(0, &[(50 * MIB, None), (50 * MIB, Some(50 * MIB))]), private];
    let trace = trace(snapshot(&segments, &[entry("alloc", 0, 55 * MIB), entry("free_completed", 0, 55 * MIB)]));
    let start_and_peak = |conf, capacity| {
        let outcome = trace.replay(&setup("pytorch", conf, capacity));
        (outcome.from_recorded_segments, outcome.peak.reserved_bytes.unwrap() / MIB)
    };
    assert_eq!([start_and_peak("", 1 << 30), start_and_peak("max_split_size_mb:512", 1 << 30)], [(true, 160 + 56); 2]);
    assert_eq!(
        [start_and_peak("", 120 * MIB), start_and_peak("expandable_segments:True", 1 << 30)],
        [(false, 50 + 56), (false, 120)]
    );
    assert_eq!(trace.start_warning(&setup("pytorch", "", 1 << 30)), None);
    assert_says(
        trace.start_warning(&setup("highwater", "", 1 << 30)).unwrap().message,
        "reserves 106.0 MiB, not the recorded 160.0 MiB",
    );
}

#[wasm_bindgen_test(unsupported = test)]
fn the_request_that_failed_is_replayed() {
    let trace = trace(fixture!("../../examples/oom-fragmented.pickle.gz"));
    let failure = |name, conf| trace.replay(&setup(name, conf, 2 << 30)).oom.map(|oom| oom.requested_bytes);
    assert_eq!(
        [failure("pytorch", ""), failure("pytorch", "expandable_segments:True"), failure("highwater", "")],
        [Some(600 * MIB), None, None]
    );
    assert!(alloc_trace(&[trace]).ends_with("a 37 629145600\nf 37\n"));
}

#[wasm_bindgen_test(unsupported = test)]
fn only_releases_that_the_program_asked_for_empty_the_cache() {
    let entry_at_line = |line: u32, action, address| {
        let mut entry = entry(action, address, 2 * MIB);
        entry["frames"] = json!([{"filename": "train.py", "line": line, "name": "f"}]);
        entry
    };
    let text = |release_line| {
        let history = [
            entry_at_line(release_line, "segment_free", 0),
            entry_at_line(5, "segment_alloc", 1 << 30),
            entry_at_line(5, "alloc", 1 << 30),
        ];
        alloc_trace(&[trace(snapshot(&[segment(1 << 30, &[(2 * MIB, Some(2 * MIB))])], &history))])
    };
    assert_eq!([text(4), text(5)], ["e\na 0 2097152\n", "a 0 2097152\n"]);
}

#[wasm_bindgen_test(unsupported = test)]
fn the_smallest_capacity_completes_and_none_below_it_does() {
    let trace = trace(fixture!("pytorch/streams.pickle.gz"));
    let checked_smallest = |name, conf| {
        let smallest = trace.smallest_capacity(&setup(name, conf, 0)).unwrap();
        let completes = |size: &u64| trace.replay(&setup(name, conf, *size)).oom_event.is_none();
        assert_eq!((0..).step_by(2 << 20).find(completes), Some(smallest));
        smallest
    };
    let highwater = checked_smallest("highwater", "");
    assert!(highwater < checked_smallest("pytorch", ""));
    assert!(highwater < checked_smallest("bfc", "allow_growth:True"));
    assert_eq!(self::trace("a 0 2000000000000").smallest_capacity(&setup("highwater", "", 0)), None);
}

/// Blocks of up to 32 MiB come and go at random, and now and then the cache is emptied.
fn random_trace(seed: u64) -> Trace {
    let mut random = Random(seed);
    let mut live = Vec::new();
    let mut text = String::new();
    for id in 0..150 {
        match random.below(20) {
            0 => text += "e\n",
            1..8 if !live.is_empty() => text += &format!("f {}\n", live.swap_remove(random.index(live.len()))),
            _ => {
                let size_bits = 18 + random.below(8);
                text += &format!("a {id} {}\n", 1 + random.below(1 << size_bits));
                live.push(id);
            }
        }
    }
    trace(text)
}

#[wasm_bindgen_test(unsupported = test)]
fn the_search_finds_the_first_capacity_on_which_a_fresh_replay_completes() {
    for seed in 0..12 {
        let trace = random_trace(seed);
        for (conf, memory_fraction) in [("", None), ("max_split_size_mb:20", Some(0.8))] {
            let on_device = |capacity| {
                let mut setup = setup("pytorch", conf, capacity);
                setup.memory_fraction = memory_fraction;
                setup
            };
            let first = (0..).step_by(2 << 20).find(|size| trace.replay(&on_device(*size)).oom.is_none());
            assert_eq!(trace.smallest_capacity(&on_device(0)), first, "seed {seed}");
        }
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn an_expandable_segment_reuses_a_gap_that_has_grown_since_it_was_too_small() {
    let mut pool = setup("pytorch", "expandable_segments:True", 1 << 40).pool();
    let take = |pool: &mut Pool<_>, mib: u64| pool.allocate(&Request::new(mib * MIB), None).unwrap();
    let [first_gap, wall, second_gap, last_wall, _end] = [20; 5].map(|mib| take(&mut pool, mib));
    let start = first_gap.address();
    pool.free(first_gap);
    pool.free(second_gap);
    pool.trim().unwrap();

    pool.free(wall);
    assert_eq!(take(&mut pool, 80).address(), start + 100 * MIB);
    pool.free(last_wall);
    assert_eq!(take(&mut pool, 80).address(), start);
}

#[wasm_bindgen_test(unsupported = test)]
fn a_search_counts_its_replays_for_a_watcher() {
    let open = OpenRecording::new(recording(fixture!("../../examples/oom-fragmented.pickle.gz")));
    let mut seen = Vec::new();
    let fit = open.fit_watching(None, None, &mut |it| seen.push((it.finished_replays, it.expected_replays))).unwrap();
    let count = (fit.settings.len() + fit.failed.len()) as u64;
    assert!(count > 1);
    assert_eq!(seen, (0..count).map(|finished| (finished, count)).collect::<Vec<_>>());
}

#[wasm_bindgen_test(unsupported = test)]
fn text_traces_are_read_however_they_were_saved() {
    let clean = "a 0 100\na 1 7 1\nf 0\ne\na 2 0\n";
    for messy in [
        "\u{feff}# A trace\r\n\r\n  a x 100\r\na\ty 7 4096 # side stream\r\nf x\r\ne\r\na x 0",
        &clean.replace('\n', "\r"),
    ] {
        assert_eq!(alloc_trace(&[trace(messy)]), clean);
    }
    assert_eq!(alloc_trace(&[trace("a 9 5"), trace("a 9 6")]), "a 0 5\nf 0\na 1 6\n");
    assert_eq!(report(clean).memory[0].peak.requested_bytes, Some(107));
    assert_says(refusal("a 0 1\nf 1\n"), "line 2: the file is damaged: block 1 is freed but is not live");
    let many_streams: String = (0..2_000).map(|id| format!("a {id} 1 {id}\n")).collect();
    assert_says(refusal(many_streams), "more than 1024 streams");
    assert_says(refusal("a 0 1\na 0 1\n"), "0 is allocated while it is still live");
    assert_says(refusal("a 0 1\na 1 -5\n"), "line 2: the file is damaged: \"a 1 -5\" is not an event");
}

#[wasm_bindgen_test(unsupported = test)]
fn a_long_trace_finds_a_size_below_others_that_fail() {
    let allocate = |name: &str, mib: u64| format!("a {name} {}\n", mib * MIB);
    // These steps hold little, but make every replay too long for more than a few sizes to be scanned.
    let mut text = "a start 256\nf start\n".repeat(30_000);
    text += &(allocate("left", 8) + &allocate("right", 32) + &allocate("fence", 2));
    // Holes that no later request fits put the answer far above the live bytes.
    for index in 0..20 {
        text += &(allocate(&format!("hole-{index}"), 4) + &allocate(&format!("kept-{index}"), 4));
    }
    text.extend((0..20).map(|index| format!("f hole-{index}\n")));
    text.extend((0..20).map(|index| allocate(&format!("larger-{index}"), 6)));
    // If the device's end has room for just the small block, best fit puts it there, and left and right can merge.
    text += &format!("f left\n{}f right\n{}", allocate("small", 6), allocate("large", 40));

    let trace = trace(text);
    let completes = |mib: u64| trace.replay(&setup("bfc", "", mib * MIB)).oom.is_none();
    assert_eq!([326, 328, 330, 360, 362].map(completes), [false, true, false, false, true]);
    assert_eq!(trace.smallest_capacity(&setup("bfc", "", 0)), Some(328 * MIB));
}
