//! Racing against voting, on made-up kernels whose true times are known. `--nocapture` prints the table.

use crate::support::Random;
use highwater_core::tune::{Bench, Failure, Measurement, Method, Problem, Tuner, VotingRule};
use std::ops::Range;
use wasm_bindgen_test::wasm_bindgen_test;

const TRIALS: u64 = 2_000;
const FIRST_SEED: u64 = 10_000;
const BEST_TIME_NS: f64 = 1e5;
/// The range of each candidate's true time, as a multiple of the best one's.
const SLOWDOWN_RANGES: [Range<f64>; 8] =
    [1.0..1.0, 1.0..1.03, 1.02..1.05, 1.02..1.08, 1.05..1.2, 1.1..1.5, 1.2..2.0, 2.0..5.0];
/// A choice is right if it is within 2% of the best.
const MAX_RIGHT_SLOWDOWN: f64 = 1.02;

/// At each run, the machine keeps this much of its drift, and takes a random step of this size.
const DRIFT_PERSISTENCE: f64 = 0.995;
const DRIFT_STEP: f64 = 0.005;
/// This share of the runs is delayed. The delay has a Pareto distribution, whose variance is infinite at this shape.
const SPIKE_PROBABILITY: f64 = 0.1;
const MIN_SPIKE: f64 = 0.05;
const SPIKE_SHAPE: f64 = 1.5;
/// On a busy machine, the scheduler holds a run up for this long, which is 10 to 300 times the best candidate's time.
const STALL_NS: Range<f64> = 1e6..30e6;
/// Once voting takes this many times racing's runs, there is no need to try a higher threshold.
const MAX_VOTING_COST: f64 = 10.0;

struct NoisyMachine {
    random: Random,
    /// Each candidate's true time, as a multiple of the best one's.
    slowdowns: Vec<f64>,
    /// The standard deviation of the logarithm of a run's time.
    jitter: f64,
    /// The share of the runs that are stalled.
    stall_probability: f64,
    /// The logarithm of how slow the machine is just now.
    drift: f64,
    runs: u64,
}

impl NoisyMachine {
    fn new(seed: u64, jitter: f64, stall_probability: f64) -> Self {
        let mut random = Random(seed);
        let mut slowdowns = Vec::new();
        for range in SLOWDOWN_RANGES {
            slowdowns.push(range.start + (range.end - range.start) * uniform(&mut random));
        }
        // The shuffle keeps the order of the candidates from favouring the best one.
        for position in 1..slowdowns.len() {
            slowdowns.swap(position, random.index(position + 1));
        }
        Self { random, slowdowns, jitter, stall_probability, drift: 0.0, runs: 0 }
    }
}

/// A number above 0 and at most 1.
fn uniform(random: &mut Random) -> f64 {
    const RESOLUTION: u64 = 1 << 40;
    (random.below(RESOLUTION) + 1) as f64 / RESOLUTION as f64
}

/// A standard normal number, by the Box-Muller transform.
fn normal(random: &mut Random) -> f64 {
    let radius = (-2.0 * uniform(random).ln()).sqrt();
    let angle = std::f64::consts::TAU * uniform(random);
    radius * angle.cos()
}

impl Bench for NoisyMachine {
    fn verify(&mut self, candidate: usize) -> Result<(), Failure> {
        self.time_ns(candidate)?;
        Ok(())
    }

    fn time_ns(&mut self, candidate: usize) -> Result<u64, Failure> {
        let random = &mut self.random;
        self.runs += 1;
        self.drift = DRIFT_PERSISTENCE * self.drift + DRIFT_STEP * normal(random);
        let mut spike = 0.0;
        if uniform(random) < SPIKE_PROBABILITY {
            spike = MIN_SPIKE * uniform(random).powf(-1.0 / SPIKE_SHAPE);
        }
        let noise = (self.drift + self.jitter * normal(random)).exp();
        let mut stall_ns = 0.0;
        if uniform(random) <= self.stall_probability {
            stall_ns = STALL_NS.start + (STALL_NS.end - STALL_NS.start) * uniform(random);
        }
        Ok((BEST_TIME_NS * self.slowdowns[candidate] * noise * (1.0 + spike) + stall_ns) as u64)
    }
}

struct MethodScore {
    /// The share of trials whose choice was right.
    accuracy: f64,
    /// The chosen candidates' true time, as a multiple of the best ones'.
    mean_slowdown: f64,
    /// This includes the cold runs.
    mean_runs: f64,
}

fn score(method: Method, jitter: f64, stall_probability: f64) -> MethodScore {
    // With no scratch, voting has only one winner to agree on, which favours it.
    let candidates: Vec<_> =
        (0..SLOWDOWN_RANGES.len()).map(|index| Measurement::untried(index.to_string(), 0)).collect();
    let mut right_choices = 0;
    let mut slowdowns = 0.0;
    let mut runs = 0;
    for seed in FIRST_SEED..FIRST_SEED + TRIALS {
        let mut machine = NoisyMachine::new(seed, jitter, stall_probability);
        let mut tuner = Tuner::default();
        tuner.method = method;
        let tuning = tuner.tune(&Problem::default(), &candidates, &mut machine).unwrap();
        let chosen: usize = tuning.fastest.unwrap().parse().unwrap();
        if machine.slowdowns[chosen] <= MAX_RIGHT_SLOWDOWN {
            right_choices += 1;
        }
        slowdowns += machine.slowdowns[chosen];
        runs += machine.runs;
    }
    MethodScore {
        accuracy: f64::from(right_choices) / TRIALS as f64,
        mean_slowdown: slowdowns / TRIALS as f64,
        mean_runs: runs as f64 / TRIALS as f64,
    }
}

#[derive(Debug)]
struct RacingResult {
    accuracy: f64,
    /// Racing's runs, as a share of those that voting needs to be as accurate.
    share_of_runs: f64,
}

/// Raises voting's threshold until it is as accurate as racing.
fn compare_with_voting(jitter: f64) -> RacingResult {
    let racing = score(Method::Race, jitter, 0.0);
    let mut threshold = 1;
    loop {
        let voting = score(Method::Vote(VotingRule::new(threshold, 10)), jitter, 0.0);
        if voting.accuracy >= racing.accuracy || voting.mean_runs > MAX_VOTING_COST * racing.mean_runs {
            println!(
                "jitter {jitter}: racing {:.4} in {:.0} runs; threshold {threshold}: {:.4} in {:.0}",
                racing.accuracy, racing.mean_runs, voting.accuracy, voting.mean_runs
            );
            return RacingResult { accuracy: racing.accuracy, share_of_runs: racing.mean_runs / voting.mean_runs };
        }
        threshold += 1;
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn racing_is_right_99_times_in_100_with_half_the_runs_of_voting() {
    for jitter in [0.02, 0.03] {
        let result = compare_with_voting(jitter);
        assert!(result.accuracy >= 0.99 && result.share_of_runs <= 0.5, "{result:?}");
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn racing_stays_ahead_with_less_noise_and_with_more() {
    let quiet = compare_with_voting(0.01);
    assert!(quiet.accuracy >= 0.99 && quiet.share_of_runs < 1.0, "{quiet:?}");
    let loud = compare_with_voting(0.05);
    assert!(loud.accuracy >= 0.95 && loud.share_of_runs <= 0.5, "{loud:?}");
}

#[wasm_bindgen_test(unsupported = test)]
fn stalls_of_many_milliseconds_cost_racing_runs_and_not_accuracy() {
    for (stall_probability, least_accuracy) in [(0.05, 0.99), (0.2, 0.99), (0.5, 0.9)] {
        let MethodScore { accuracy, mean_slowdown, mean_runs } = score(Method::Race, 0.02, stall_probability);
        println!("stalls {stall_probability}: racing {accuracy:.4} in {mean_runs:.0} runs, at {mean_slowdown:.4}");
        assert!(accuracy >= least_accuracy && mean_slowdown < 1.01, "{stall_probability}: {accuracy}, {mean_slowdown}");
    }
}
