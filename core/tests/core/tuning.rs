use crate::support::{assert_says, fixture};
use highwater_core::alloc::{DeviceError, Region};
use highwater_core::tune::VoteAction::{Accept, Create, Demote, Erase, Promote};
use highwater_core::tune::{
    AllFailed, Bench, Cache, CacheError, Failure, FailureKind, GuardedMemory, Measurement, Method, Problem, Redzones,
    Tuner, Tuning, VoteAction, VotingGroups, VotingMap, VotingRule, compare,
};
use std::sync::Arc;
use wasm_bindgen_test::wasm_bindgen_test;

struct VotingOutcome {
    log: Vec<(VoteAction, char)>,
    /// After how many votes a letter was accepted, and which.
    accepted: Option<(usize, char)>,
}

/// Votes for each letter in turn.
fn vote(rule: VotingRule, letters: &str) -> VotingOutcome {
    let map = VotingMap::new(rule);
    let mut accepted = None;
    for (count, letter) in (1..).zip(letters.chars()) {
        map.insert(&0, letter);
        if accepted.is_none() {
            accepted = map.find(&0).map(|winner| (count, winner));
        }
    }
    assert_eq!(map.find(&0), accepted.map(|(_, winner)| winner), "later votes changed the winner");
    let log = map.take_log().into_iter().map(|vote| (vote.action, vote.config)).collect();
    VotingOutcome { log, accepted }
}

#[wasm_bindgen_test(unsupported = test)]
fn a_leader_is_accepted_at_the_threshold() {
    let outcome = vote(VotingRule::new(3, 10), "abbbabbaaaa");
    assert_eq!(outcome.log[..3], [(Create, 'a'), (Demote, 'a'), (Erase, 'a')]);
    assert_eq!(
        outcome.log[3..],
        [(Create, 'b'), (Promote, 'b'), (Demote, 'b'), (Promote, 'b'), (Promote, 'b'), (Accept, 'b')]
    );
    assert_eq!(outcome.accepted, Some((7, 'b')));
    for rule in [VotingRule::default(), VotingRule::new(0, 0)] {
        let outcome = vote(rule, "ab");
        assert_eq!(outcome.log, [(Create, 'a'), (Accept, 'a')]);
        assert_eq!(outcome.accepted, Some((1, 'a')));
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn close_contests_end_at_the_two_bounds() {
    // Here one leader stays just below the threshold.
    let hovering = format!("a{}", "ab".repeat(200));
    assert_eq!(vote(VotingRule::new(3, 10), &hovering).accepted, Some((46, 'a')));
    assert_eq!(vote(VotingRule::new(3, 60), &hovering).accepted, Some((61, 'a')));

    // Here each leader is erased by the next vote.
    let flipping = "ab".repeat(200);
    assert_eq!(vote(VotingRule::new(2, 10), &flipping).accepted, Some((41, 'a')));
    let outcome = vote(VotingRule::new(3, 10), &format!("aabbcd{}", &flipping[..87]));
    assert_eq!(outcome.accepted, Some((91, 'a')));
    assert!(outcome.log.ends_with(&[(Create, 'a'), (Accept, 'a')]));
}

#[wasm_bindgen_test(unsupported = test)]
fn keys_and_groups_do_not_share_their_counts() {
    let groups = VotingGroups::new(VotingRule::new(2, 10));
    for key in 0..100 {
        groups.group("forward").insert(&key, 'a');
        assert_eq!(groups.group("forward").find(&key), None);
        groups.group("forward").insert(&key, 'a');
        assert_eq!(groups.group("forward").find(&key), Some('a'));
        assert_eq!(groups.group("backward").find(&key), None);
    }
    assert!(Arc::ptr_eq(&groups.group("forward"), &groups.group("forward")));
}

#[cfg(not(target_arch = "wasm32"))]
#[test]
fn threads_lose_no_vote() {
    let groups = VotingGroups::new(VotingRule::new(4_000, 10));
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..1_000 {
                    groups.group("shared").insert(&0, 'a');
                }
            });
        }
    });
    assert_eq!(groups.group("shared").find(&0), Some('a'));
    assert_eq!(groups.group("shared").take_log().len(), 4_001);
}

struct FakeDeviceMemory {
    contents: Vec<u8>,
    reads: u32,
}

impl FakeDeviceMemory {
    fn part(&mut self, region: Region) -> &mut [u8] {
        &mut self.contents[region.address as usize..region.end() as usize]
    }
}

impl GuardedMemory for FakeDeviceMemory {
    fn fill(&mut self, region: Region, value: u8) -> Result<(), DeviceError> {
        self.part(region).fill(value);
        Ok(())
    }

    fn count_others(&mut self, region: Region, value: u8) -> Result<u64, DeviceError> {
        Ok(self.part(region).iter().filter(|byte| **byte != value).count() as u64)
    }

    fn read(&mut self, region: Region) -> Result<Vec<u8>, DeviceError> {
        self.reads += 1;
        Ok(self.part(region).to_vec())
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn one_byte_at_either_end_of_either_zone_is_found_and_restored() {
    let zones = Redzones::new(3, 13, 100);
    let mut memory = FakeDeviceMemory { contents: vec![0; 220], reads: 0 };
    zones.arm(&mut memory).unwrap();
    memory.part(zones.buffer()).fill(7);
    assert_eq!(zones.check(&mut memory).unwrap(), None);
    assert_eq!(memory.reads, 0);
    let intact = memory.contents.clone();
    for offset in [-100, -1, 13, 112] {
        memory.contents[(zones.buffer().address as i64 + offset) as usize] = 0xfe;
        let violation = zones.check(&mut memory).unwrap().unwrap();
        assert_eq!(violation.offset, offset);
        assert_eq!(violation.changed_bytes, 1);
        assert_eq!(memory.contents, intact);
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn an_output_must_be_near_the_reference_everywhere() {
    let reference = [100.0, 0.0, f32::INFINITY];
    assert_eq!(compare(&[100.5, -0.9, f32::INFINITY], &reference, 0.01), Ok(()));
    for wrong in [1.1, f32::NAN, f32::INFINITY] {
        assert_says(compare(&[100.0, wrong, f32::INFINITY], &reference, 0.01).unwrap_err().message, "element 1 is");
    }
}

/// A kernel with this time fails its check.
const GIVES_GARBAGE: u64 = 0;
/// A kernel with this time passes its check, and fails when it is timed.
const CRASHES: u64 = 1;

#[derive(Clone, Copy)]
struct FakeKernel {
    name: &'static str,
    scratch_bytes: u64,
    time_ns: u64,
}

fn kernel(name: &'static str, scratch_bytes: u64, time_ns: u64) -> FakeKernel {
    FakeKernel { name, scratch_bytes, time_ns }
}

struct FakeBench<'a> {
    kernels: &'a [FakeKernel],
    run_order: Vec<usize>,
}

impl Bench for FakeBench<'_> {
    fn verify(&mut self, candidate: usize) -> Result<(), Failure> {
        self.run_order.push(candidate);
        match self.kernels[candidate].time_ns {
            GIVES_GARBAGE => Err(Failure::new(FailureKind::WrongResult, "garbage")),
            _ => Ok(()),
        }
    }

    fn time_ns(&mut self, candidate: usize) -> Result<u64, Failure> {
        self.run_order.push(candidate);
        match self.kernels[candidate].time_ns {
            GIVES_GARBAGE | CRASHES => Err(Failure::new(FailureKind::Launch, "crashed")),
            time_ns => Ok(time_ns),
        }
    }
}

fn problem() -> Problem {
    Problem::new("card", "op", "float32")
}

#[derive(Debug)]
struct ObservedTuning {
    tuning: Tuning,
    /// The position of the candidate in each run, including the cold runs.
    run_order: Vec<usize>,
}

fn tune(tuner: &mut Tuner, kernels: &[FakeKernel]) -> Result<ObservedTuning, AllFailed> {
    let offered: Vec<_> =
        kernels.iter().map(|kernel| Measurement::untried(kernel.name, kernel.scratch_bytes)).collect();
    let mut bench = FakeBench { kernels, run_order: Vec::new() };
    let tuning = tuner.tune(&problem(), &offered, &mut bench)?;
    Ok(ObservedTuning { tuning, run_order: bench.run_order })
}

/// The names of the fastest kernel and of the fastest without scratch.
fn chosen(tuner: &mut Tuner, kernels: &[FakeKernel]) -> [String; 2] {
    let tuning = tune(tuner, kernels).unwrap().tuning;
    [tuning.fastest.unwrap_or_default(), tuning.fastest_without_scratch.unwrap_or_default()]
}

fn tuner_with(method: Method) -> Tuner {
    let mut tuner = Tuner::default();
    tuner.method = method;
    tuner
}

#[wasm_bindgen_test(unsupported = test)]
fn both_methods_choose_the_fastest_and_the_fastest_without_scratch() {
    for method in [Method::Race, Method::Vote(VotingRule::new(3, 10))] {
        let kernels = [
            kernel("wrong", 0, GIVES_GARBAGE),
            kernel("crash", 0, CRASHES),
            kernel("slow", 0, 9_300),
            kernel("frugal", 0, 9_000),
            kernel("fast", 64, 1_000),
        ];
        assert_eq!(chosen(&mut tuner_with(method), &kernels), ["fast", "frugal"]);
        let tied = [
            kernel("greedy", 64, 1_000),
            kernel("first", 8, 1_003),
            kernel("second", 8, 1_001),
            kernel("late", 1, 1_020),
        ];
        assert_eq!(chosen(&mut tuner_with(method), &tied), ["first", ""]);

        let mut tuner = tuner_with(method);
        assert_eq!(
            tune(&mut tuner, &kernels[..2]).unwrap_err().to_string(),
            "no algorithm can be used. wrong: garbage; crash: crashed"
        );
        assert_eq!(tuner.cache, Cache::default());
    }
    let ObservedTuning { tuning, .. } =
        tune(&mut tuner_with(Method::Vote(VotingRule::new(2, 10))), &[kernel("a", 1, 5), kernel("b", 0, 9)]).unwrap();
    assert_eq!(tuning.votes, ["creates a, else b", "promotes a, else b", "accepts a, else b"]);
}

#[wasm_bindgen_test(unsupported = test)]
fn candidates_take_turns_and_only_a_loser_beyond_doubt_leaves_after_one_run() {
    let kernels = [
        kernel("a", 0, 1_000),
        kernel("b", 0, 1_030),
        kernel("slow", 0, 8_000_000),
        kernel("hopeless", 0, 300_000_000),
    ];
    let ObservedTuning { tuning, run_order } = tune(&mut Tuner::default(), &kernels).unwrap();
    assert_eq!(run_order[..14], [0, 1, 2, 3, 3, 2, 1, 0, 0, 1, 2, 2, 1, 0]);
    let results: Vec<_> =
        tuning.candidates.iter().map(|candidate| (candidate.time_ns.unwrap(), candidate.runs)).collect();
    assert_eq!(results, [(1_000, 4), (1_030, 4), (8_000_000, 4), (300_000_000, 1)]);
}

#[wasm_bindgen_test(unsupported = test)]
fn the_scratch_limit_holds_and_what_it_kept_out_is_tuned_later() {
    let kernels = [kernel("huge", 100, 10), kernel("fits", 50, 20), kernel("none", 0, 30)];
    let mut tuner = Tuner::default();
    tuner.scratch_limit = 50;
    let ObservedTuning { tuning, run_order } = tune(&mut tuner, &kernels).unwrap();
    assert_eq!(tuning.fastest.as_deref(), Some("fits"));
    assert!(!run_order.contains(&0));
    tuner.scratch_limit = 100;
    let ObservedTuning { tuning, run_order } = tune(&mut tuner, &kernels).unwrap();
    assert_eq!(tuning.fastest.as_deref(), Some("huge"));
    assert_eq!(tuning.measured, 1);
    assert_eq!(run_order, vec![0; 5]);
    tuner.scratch_limit = 49;
    assert_eq!(chosen(&mut tuner, &kernels), ["none", "none"]);
}

#[wasm_bindgen_test(unsupported = test)]
fn a_frozen_tuner_runs_nothing() {
    let kernels = [kernel("default", 8, 90), kernel("wrong", 0, GIVES_GARBAGE), kernel("best", 0, 20)];
    let mut tuner = tuner_with(Method::Frozen);
    let ObservedTuning { tuning, run_order } = tune(&mut tuner, &kernels).unwrap();
    assert_eq!(tuning.fastest.as_deref(), Some("default"));
    assert!(run_order.is_empty());
    assert_eq!(tuner.cache, Cache::default());

    let mut earlier = Tuner::default();
    tune(&mut earlier, &kernels).unwrap();
    tuner.cache = Cache::from_json(earlier.cache.to_json().as_bytes()).unwrap();
    let ObservedTuning { tuning, run_order } =
        tune(&mut tuner, &[&kernels[..], &[kernel("new", 0, 2)]].concat()).unwrap();
    assert_eq!(tuning.fastest.as_deref(), Some("best"));
    assert!(run_order.is_empty());
}

#[wasm_bindgen_test(unsupported = test)]
fn every_part_of_the_problem_is_in_the_key() {
    let mut tuner = Tuner::default();
    tune(&mut tuner, &[kernel("a", 0, 5)]).unwrap();
    let changes: [fn(&mut Problem); 7] = [
        |problem| problem.device.push('2'),
        |problem| problem.dtype.push('2'),
        |problem| problem.layout.push('2'),
        |problem| problem.math.push('2'),
        |problem| problem.libraries.extend([("cuDNN".into(), "9".into())]),
        |problem| problem.shapes.extend([("input".into(), vec![1])]),
        |problem| problem.settings.extend([("scale".into(), "2".into())]),
    ];
    let cache = Cache::from_json(tuner.cache.to_json().as_bytes()).unwrap();
    assert!(cache.get(&problem(), "a").is_some());
    for change in changes {
        let mut other = problem();
        change(&mut other);
        assert_eq!(cache.get(&other, "a"), None);
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn merging_keeps_failures_and_the_better_founded_time() {
    let mut first = tuner_with(Method::Race);
    let mut second = tuner_with(Method::Vote(VotingRule::default()));
    tune(&mut first, &[kernel("a", 0, 50), kernel("b", 0, 51), kernel("c", 0, 70)]).unwrap();
    tune(&mut second, &[kernel("a", 0, 40), kernel("b", 0, GIVES_GARBAGE), kernel("d", 0, 80)]).unwrap();
    for (base, added) in [(&first, &second), (&second, &first)] {
        let mut merged = base.cache.clone();
        merged.merge(&added.cache);
        assert_eq!(
            ["a", "b", "c", "d"].map(|name| merged.get(&problem(), name).unwrap().time_ns),
            [Some(50), None, Some(70), Some(80)]
        );
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn version_1_of_the_cache_opens_whole_and_others_are_told_apart() {
    let text = String::from_utf8(fixture!("highwater/tuning-version-1.json")).unwrap();
    let cache = Cache::from_json(text.as_bytes()).unwrap();
    assert_eq!(cache.problems().len(), 2);
    assert_eq!(cache.to_json(), text.clone());
    assert_eq!(Cache::from_json(format!("\u{feff}{}", text.replace('\n', "\r\n")).as_bytes()), Ok(cache));
    assert_eq!(Cache::from_json(br#"{"format": "highwater-tuning", "version": 7}"#), Err(CacheError::Newer(7)));
    assert_eq!(Cache::from_json(br#"{"epochs": 3}"#), Err(CacheError::Foreign));
    for damaged in ["", &text[..text.len() / 2], &text.replace("candidates", "other")] {
        assert!(matches!(Cache::from_json(damaged.as_bytes()), Err(CacheError::Damaged(_))));
    }
}
