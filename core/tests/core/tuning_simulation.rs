//! Racing against voting, on made-up kernels whose true times are known. `--nocapture` prints the table.

use crate::support::Random;
use highwater_core::tune::{Bench, Failure, Measurement, Method, Problem, Tuner, VotingRule};
use wasm_bindgen_test::wasm_bindgen_test;

const TRIALS: u64 = 2_000;
/// The range of each candidate's time, as a multiple of the best one's.
const FIELD: [(f64, f64); 8] =
    [(1.0, 1.0), (1.0, 1.03), (1.02, 1.05), (1.02, 1.08), (1.05, 1.2), (1.1, 1.5), (1.2, 2.0), (2.0, 5.0)];

struct Machine {
    random: Random,
    true_times: Vec<f64>,
    jitter: f64,
    /// The logarithm of how slow the machine is just now.
    drift: f64,
    runs: u64,
}

fn uniform(random: &mut Random) -> f64 {
    (random.below(1 << 40) + 1) as f64 / (1u64 << 40) as f64
}

fn normal(random: &mut Random) -> f64 {
    (-2.0 * uniform(random).ln()).sqrt() * (std::f64::consts::TAU * uniform(random)).cos()
}

impl Bench for Machine {
    fn verify(&mut self, candidate: usize) -> Result<(), Failure> {
        self.time_ns(candidate).map(drop)
    }

    fn time_ns(&mut self, candidate: usize) -> Result<u64, Failure> {
        let random = &mut self.random;
        self.runs += 1;
        self.drift = 0.995 * self.drift + 0.005 * normal(random);
        // One run in ten is delayed, by an amount whose variance is infinite.
        let spike = if uniform(random) < 0.1 { 0.05 * uniform(random).powf(-1.0 / 1.5) } else { 0.0 };
        Ok((1e5 * self.true_times[candidate] * (self.drift + self.jitter * normal(random)).exp() * (1.0 + spike))
            as u64)
    }
}

/// The share of trials that chose within 2% of the best, and the mean number of runs, cold ones included.
fn score(method: Method, jitter: f64) -> (f64, f64) {
    let (mut right, mut runs) = (0, 0);
    for seed in 10_000..10_000 + TRIALS {
        let mut random = Random(seed);
        let mut true_times = FIELD.map(|(least, most)| least + (most - least) * uniform(&mut random)).to_vec();
        (1..FIELD.len()).for_each(|at| true_times.swap(at, random.index(at + 1)));
        // With no scratch, voting has only one winner to agree on, which favours it.
        let candidates: Vec<_> = (0..FIELD.len()).map(|at| Measurement::untried(at.to_string(), 0)).collect();
        let (mut machine, mut tuner) = (Machine { random, true_times, jitter, drift: 0.0, runs: 0 }, Tuner::default());
        tuner.method = method;
        let chosen = tuner.tune(&Problem::default(), &candidates, &mut machine).unwrap().fastest.unwrap();
        right += u64::from(machine.true_times[chosen.parse::<usize>().unwrap()] <= 1.02);
        runs += machine.runs;
    }
    (right as f64 / TRIALS as f64, runs as f64 / TRIALS as f64)
}

/// Racing's accuracy, and its runs as a part of those that voting needs to be as accurate.
fn contest(jitter: f64) -> (f64, f64) {
    let (accuracy, runs) = score(Method::Race, jitter);
    let mut voting = (1..).map(|threshold| (threshold, score(Method::Vote(VotingRule::new(threshold, 10)), jitter)));
    // Past ten times the runs, the answer is plain enough.
    let (threshold, (share, needed)) =
        voting.find(|(_, (share, cost))| *share >= accuracy || *cost > 10.0 * runs).unwrap();
    println!(
        "jitter {jitter}: racing {accuracy:.4} in {runs:.0} runs; threshold {threshold}: {share:.4} in {needed:.0}"
    );
    (accuracy, runs / needed)
}

#[wasm_bindgen_test(unsupported = test)]
fn racing_is_right_99_times_in_100_with_half_the_runs_of_voting() {
    for (accuracy, part) in [0.02, 0.03].map(contest) {
        assert!(accuracy >= 0.99 && part <= 0.5, "{accuracy}, with {part} of the runs");
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn racing_stays_ahead_with_less_noise_and_with_more() {
    let [quiet, loud] = [0.01, 0.05].map(contest);
    assert!(quiet.0 >= 0.99 && quiet.1 < 1.0, "{quiet:?}");
    assert!(loud.0 >= 0.95 && loud.1 <= 0.5, "{loud:?}");
}
