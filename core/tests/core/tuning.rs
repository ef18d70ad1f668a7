use crate::support::{assert_says, fixture};
use highwater_core::alloc::{DeviceError, Region};
use highwater_core::tune::VoteAction::{Accept, Create, Demote, Erase, Promote};
use highwater_core::tune::{
    Bench, Cache, CacheError, Failure, FailureKind, GuardedMemory, Measurement, Method, Problem, Redzones, Tuner,
    Tuning, VoteAction, VotingGroups, VotingMap, VotingRule, compare,
};
use std::sync::Arc;
use wasm_bindgen_test::wasm_bindgen_test;

type Log = Vec<(VoteAction, char)>;

/// Votes for each letter in turn, and gives the actions, with after how many votes which letter was accepted.
fn vote(rule: VotingRule, letters: &str) -> (Log, Option<(usize, char)>) {
    let (map, mut accepted) = (VotingMap::new(rule), None);
    for (count, letter) in (1..).zip(letters.chars()) {
        map.insert(&0, letter);
        accepted = accepted.or(map.find(&0).map(|winner| (count, winner)));
    }
    assert_eq!(map.find(&0), accepted.map(|(_, winner)| winner));
    (map.take_log().into_iter().map(|vote| (vote.action, vote.config)).collect(), accepted)
}

#[wasm_bindgen_test(unsupported = test)]
fn a_leader_is_accepted_at_the_threshold() {
    let (log, accepted) = vote(VotingRule::new(3, 10), "abbbabbaaaa");
    let later = [(Create, 'b'), (Promote, 'b'), (Demote, 'b'), (Promote, 'b'), (Promote, 'b'), (Accept, 'b')];
    assert_eq!(log, [&[(Create, 'a'), (Demote, 'a'), (Erase, 'a')], &later[..]].concat());
    assert_eq!(accepted, Some((7, 'b')));
    for rule in [VotingRule::default(), VotingRule::new(0, 0)] {
        assert_eq!(vote(rule, "ab"), (vec![(Create, 'a'), (Accept, 'a')], Some((1, 'a'))));
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn close_contests_end_at_the_two_bounds() {
    let (hovering, flipping) = (format!("a{}", "ab".repeat(200)), "ab".repeat(200));
    assert_eq!(vote(VotingRule::new(3, 10), &hovering).1, Some((46, 'a')));
    assert_eq!(vote(VotingRule::new(3, 60), &hovering).1, Some((61, 'a')));
    assert_eq!(vote(VotingRule::new(2, 10), &flipping).1, Some((41, 'a')));
    let (log, accepted) =
        vote(VotingRule::new(3, 10), &format!("aabb{}", &flipping[..87]).replacen("aabb", "aabbcd", 1));
    assert_eq!((accepted, &log[log.len() - 2..]), (Some((91, 'a')), &[(Create, 'a'), (Accept, 'a')][..]));
}

#[wasm_bindgen_test(unsupported = test)]
fn keys_and_groups_do_not_share_their_counts() {
    let groups = VotingGroups::new(VotingRule::new(2, 10));
    for key in 0..100 {
        groups.group("forward").insert(&key, 'a');
        assert_eq!(groups.group("forward").find(&key), None);
        groups.group("forward").insert(&key, 'a');
        assert_eq!((groups.group("forward").find(&key), groups.group("backward").find(&key)), (Some('a'), None));
    }
    assert!(Arc::ptr_eq(&groups.group("forward"), &groups.group("forward")));
}

#[cfg(not(target_arch = "wasm32"))]
#[test]
fn threads_lose_no_vote() {
    let groups = VotingGroups::new(VotingRule::new(4_000, 10));
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..1_000).for_each(|_| groups.group("shared").insert(&0, 'a')));
        }
    });
    assert_eq!((groups.group("shared").find(&0), groups.group("shared").take_log().len()), (Some('a'), 4_001));
}

struct Bytes {
    contents: Vec<u8>,
    reads: u32,
}

impl Bytes {
    fn part(&mut self, region: Region) -> &mut [u8] {
        &mut self.contents[region.address as usize..region.end() as usize]
    }
}

impl GuardedMemory for Bytes {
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
    let (zones, mut memory) = (Redzones::new(3, 13, 100), Bytes { contents: vec![0; 220], reads: 0 });
    zones.arm(&mut memory).unwrap();
    memory.part(zones.buffer()).fill(7);
    assert_eq!((zones.check(&mut memory).unwrap(), memory.reads), (None, 0));
    let sound = memory.contents.clone();
    for offset in [-100, -1, 13, 112] {
        memory.contents[(103 + offset) as usize] = 0xfe;
        let violation = zones.check(&mut memory).unwrap().unwrap();
        assert_eq!((violation.offset, violation.changed_bytes, &memory.contents), (offset, 1, &sound));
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

/// Each candidate's name, scratch and time. A time of 0 fails its check, and one of 1 fails when it is timed.
struct Kernels(Vec<(&'static str, u64, u64)>, Vec<usize>);

impl Bench for Kernels {
    fn verify(&mut self, candidate: usize) -> Result<(), Failure> {
        self.1.push(candidate);
        if self.0[candidate].2 == 0 { Err(Failure::new(FailureKind::WrongResult, "garbage")) } else { Ok(()) }
    }

    fn time_ns(&mut self, candidate: usize) -> Result<u64, Failure> {
        self.1.push(candidate);
        Some(self.0[candidate].2).filter(|time| *time > 1).ok_or(Failure::new(FailureKind::Launch, "crashed"))
    }
}

fn problem() -> Problem {
    Problem::new("card", "op", "float32")
}

/// With the order in which the candidates ran.
fn tune(tuner: &mut Tuner, kernels: &[(&'static str, u64, u64)]) -> Result<(Tuning, Vec<usize>), String> {
    let offered: Vec<_> = kernels.iter().map(|(name, scratch, _)| Measurement::untried(*name, *scratch)).collect();
    let mut bench = Kernels(kernels.to_vec(), Vec::new());
    tuner.tune(&problem(), &offered, &mut bench).map(|tuning| (tuning, bench.1)).map_err(|error| error.to_string())
}

fn chosen(tuner: &mut Tuner, kernels: &[(&'static str, u64, u64)]) -> [String; 2] {
    let (tuning, _) = tune(tuner, kernels).unwrap();
    [tuning.fastest, tuning.fastest_without_scratch].map(Option::unwrap_or_default)
}

fn using(method: Method) -> Tuner {
    let mut tuner = Tuner::default();
    tuner.method = method;
    tuner
}

#[wasm_bindgen_test(unsupported = test)]
fn both_methods_choose_the_fastest_and_the_fastest_without_scratch() {
    for method in [Method::Race, Method::Vote(VotingRule::new(3, 10))] {
        let field = [("wrong", 0, 0), ("crash", 0, 1), ("slow", 0, 9_300), ("frugal", 0, 9_000), ("fast", 64, 1_000)];
        assert_eq!(chosen(&mut using(method), &field), ["fast", "frugal"]);
        let tied = [("greedy", 64, 1_000), ("first", 8, 1_003), ("second", 8, 1_001), ("late", 1, 1_020)];
        assert_eq!(chosen(&mut using(method), &tied), ["first", ""]);

        let mut tuner = using(method);
        assert_eq!(
            tune(&mut tuner, &field[..2]).unwrap_err(),
            "no algorithm can be used. wrong: garbage; crash: crashed"
        );
        assert_eq!(tuner.cache, Cache::default());
    }
    let (tuning, _) = tune(&mut using(Method::Vote(VotingRule::new(2, 10))), &[("a", 1, 5), ("b", 0, 9)]).unwrap();
    assert_eq!(tuning.votes, ["creates a, else b", "promotes a, else b", "accepts a, else b"]);
}

#[wasm_bindgen_test(unsupported = test)]
fn candidates_take_turns_and_clear_losers_leave_early() {
    let (tuning, order) =
        tune(&mut Tuner::default(), &[("a", 0, 1_000), ("b", 0, 1_030), ("hopeless", 0, 50_000)]).unwrap();
    assert_eq!(order[..10], [0, 1, 2, 2, 1, 0, 0, 1, 1, 0]);
    let results: Vec<_> = tuning.candidates.iter().map(|it| (it.time_ns.unwrap(), it.runs)).collect();
    assert_eq!(results, [(1_000, 4), (1_030, 4), (50_000, 1)]);
}

#[wasm_bindgen_test(unsupported = test)]
fn the_scratch_limit_holds_and_what_it_kept_out_is_tuned_later() {
    let (field, mut tuner) = ([("huge", 100, 10), ("fits", 50, 20), ("none", 0, 30)], Tuner::default());
    tuner.scratch_limit = 50;
    let (tuning, order) = tune(&mut tuner, &field).unwrap();
    assert_eq!((tuning.fastest.as_deref(), order.contains(&0)), (Some("fits"), false));
    tuner.scratch_limit = 100;
    let (tuning, order) = tune(&mut tuner, &field).unwrap();
    assert_eq!((tuning.fastest.as_deref(), tuning.measured, order), (Some("huge"), 1, vec![0; 5]));
    tuner.scratch_limit = 49;
    assert_eq!(chosen(&mut tuner, &field), ["none", "none"]);
}

#[wasm_bindgen_test(unsupported = test)]
fn a_frozen_tuner_runs_nothing() {
    let (field, mut tuner) = ([("default", 8, 90), ("wrong", 0, 0), ("best", 0, 20)], using(Method::Frozen));
    let (tuning, order) = tune(&mut tuner, &field).unwrap();
    assert_eq!((tuning.fastest.as_deref(), order, &tuner.cache), (Some("default"), vec![], &Cache::default()));

    let mut earlier = Tuner::default();
    tune(&mut earlier, &field).unwrap();
    tuner.cache = Cache::from_json(earlier.cache.to_json().as_bytes()).unwrap();
    let (tuning, order) = tune(&mut tuner, &[&field[..], &[("new", 0, 2)]].concat()).unwrap();
    assert_eq!((tuning.fastest.as_deref(), order), (Some("best"), vec![]));
}

#[wasm_bindgen_test(unsupported = test)]
fn every_part_of_the_problem_is_in_the_key() {
    let mut tuner = Tuner::default();
    tune(&mut tuner, &[("a", 0, 5)]).unwrap();
    let changes: [fn(&mut Problem); 7] = [
        |it| it.device.push('2'),
        |it| it.dtype.push('2'),
        |it| it.layout.push('2'),
        |it| it.math.push('2'),
        |it| it.libraries.extend([("cuDNN".into(), "9".into())]),
        |it| it.shapes.extend([("input".into(), vec![1])]),
        |it| it.settings.extend([("scale".into(), "2".into())]),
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
    let [mut first, mut second] = [Method::Race, Method::Vote(VotingRule::default())].map(using);
    tune(&mut first, &[("a", 0, 50), ("b", 0, 51), ("c", 0, 70)]).unwrap();
    tune(&mut second, &[("a", 0, 40), ("b", 0, 0), ("d", 0, 80)]).unwrap();
    for (ours, theirs) in [(&first, &second), (&second, &first)] {
        let mut merged = ours.cache.clone();
        merged.merge(&theirs.cache);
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
    assert_eq!((cache.problems().len(), cache.to_json()), (2, text.clone()));
    assert_eq!(Cache::from_json(format!("\u{feff}{}", text.replace('\n', "\r\n")).as_bytes()), Ok(cache));
    assert_eq!(Cache::from_json(br#"{"format": "highwater-tuning", "version": 7}"#), Err(CacheError::Newer(7)));
    assert_eq!(Cache::from_json(br#"{"epochs": 3}"#), Err(CacheError::Foreign));
    for damaged in ["", &text[..text.len() / 2], &text.replace("candidates", "other")] {
        assert!(matches!(Cache::from_json(damaged.as_bytes()), Err(CacheError::Damaged(_))));
    }
}
