//! Racing: candidates take turns, and each leaves the race as soon as it clearly cannot win.
//!
//! All the runners that are still in the race have run in the same rounds, so a drift in the machine's speed affects
//! them alike. The arithmetic is on the logarithms of times, so a difference is a ratio: 0.02 means about 2%.

use super::statistics::{interquartile_mean, mean_without_spikes, noise_of, without_stalls};
use super::{Bench, Measurement};

/// A runner that could beat the leader only by less than this is not worth more runs.
const INDIFFERENCE: f64 = 0.02;
/// A runner leaves when it is this many standard errors away from beating the leader by `INDIFFERENCE`.
const CONFIDENCE_STANDARD_ERRORS: f64 = 3.7;
/// A runner that is this many times slower, even without the longest stall, has lost beyond doubt.
const HOPELESS_SLOWDOWN: f64 = 4.0;
/// A busy machine's scheduler is taken to hold a run up for no longer than this.
const LONGEST_STALL_NS: f64 = 200e6;
/// No other runner leaves until the chance that all its runs were stalled is below this.
const ALL_STALLED_CHANCE: f64 = 0.001;
/// The winner's time is cached, and later compared with new candidates, so it must rest on several runs.
const MIN_ROUNDS: usize = 4;
/// A race that is still close after this many rounds goes to its leader.
const MAX_ROUNDS: usize = 64;

/// A candidate that is still in the race.
struct Runner {
    candidate: usize,
    has_scratch: bool,
    /// The logarithm of its time in each round.
    log_times: Vec<f64>,
    /// The same, without the runs that were plainly stalled.
    clean_log_times: Vec<f64>,
}

/// A runner's score after a round. A lower score is faster.
struct Standing {
    candidate: usize,
    has_scratch: bool,
    log_time: f64,
    clean_runs: usize,
}

/// A runner that has left the race, and by how much it then trailed the one that beat it.
struct Elimination {
    loser: usize,
    winner: usize,
    log_gap: f64,
}

/// By how much a runner must trail to lose in this round.
#[derive(Clone, Copy)]
enum Strictness {
    BeyondDoubt,
    BeyondNoise,
    /// The race must end.
    AnyGap,
}

/// How often runs were stalled. A runner's fastest run is left out, since there is nothing to tell that one by.
#[derive(Clone, Copy, Default)]
struct StallCount {
    stalled: usize,
    runs: usize,
}

impl StallCount {
    fn with(mut self, runners: &[Runner]) -> Self {
        for runner in runners {
            self.stalled += runner.log_times.len() - runner.clean_log_times.len();
            self.runs += runner.log_times.len() - 1;
        }
        self
    }

    /// The chance that a run is stalled, by Laplace's rule of succession.
    fn chance(self) -> f64 {
        (self.stalled + 1) as f64 / (self.runs + 2) as f64
    }
}

/// Times the `entrants`, which have had their cold run. The race ends early once the runs add up to `budget_ns`.
pub(super) fn race(candidates: &mut [Measurement], entrants: &[usize], budget_ns: u64, bench: &mut dyn Bench) {
    let mut runners = Vec::new();
    for &candidate in entrants {
        let has_scratch = candidates[candidate].scratch_bytes > 0;
        runners.push(Runner { candidate, has_scratch, log_times: Vec::new(), clean_log_times: Vec::new() });
    }

    let mut eliminations = Vec::new();
    let mut spent_ns = 0u64;
    let mut stalls = StallCount::default();
    for round in 1..=MAX_ROUNDS {
        // Each run leaves its data in the caches for the next, so the order changes in every round.
        runners.reverse();
        spent_ns = spent_ns.saturating_add(run_round(&mut runners, candidates, bench));
        let could_all_be_stalls = stalls.with(&runners).chance().powi(round as i32) > ALL_STALLED_CHANCE;
        if runners.len() > 1 {
            let is_over_budget = round >= MIN_ROUNDS && spent_ns >= budget_ns && !could_all_be_stalls;
            let strictness = if round == MAX_ROUNDS || is_over_budget {
                Strictness::AnyGap
            } else if could_all_be_stalls {
                Strictness::BeyondDoubt
            } else {
                Strictness::BeyondNoise
            };
            let losers = find_losers(&runners, strictness);
            let has_lost = |runner: &mut Runner| losers.iter().any(|elimination| elimination.loser == runner.candidate);
            stalls = stalls.with(&runners.extract_if(.., has_lost).collect::<Vec<_>>());
            eliminations.extend(losers);
        }
        if runners.len() <= 1 && round >= MIN_ROUNDS {
            break;
        }
    }

    // The machine may have drifted since a runner left, so its time is derived from that of the one that beat it.
    for Elimination { loser, winner, log_gap } in eliminations.into_iter().rev() {
        if let Some(winner_ns) = candidates[winner].time_ns {
            candidates[loser].time_ns = Some((winner_ns as f64 * log_gap.exp()).round() as u64);
        }
    }
}

/// Times each runner once, removes those that fail, and returns the total time of the runs.
fn run_round(runners: &mut Vec<Runner>, candidates: &mut [Measurement], bench: &mut dyn Bench) -> u64 {
    let mut round_ns = 0u64;
    for mut runner in std::mem::take(runners) {
        let measurement = &mut candidates[runner.candidate];
        match bench.time_ns(runner.candidate) {
            Ok(time_ns) => {
                round_ns = round_ns.saturating_add(time_ns);
                runner.log_times.push((time_ns.max(1) as f64).ln());
                runner.clean_log_times = without_stalls(&runner.log_times);
                measurement.runs += 1;
                measurement.time_ns = Some(interquartile_mean(&runner.clean_log_times).exp().round() as u64);
                runners.push(runner);
            }
            Err(failure) => measurement.fail(failure),
        }
    }
    round_ns
}

/// The runners that have lost in this round.
fn find_losers(runners: &[Runner], strictness: Strictness) -> Vec<Elimination> {
    let noise = noise_of(runners.iter().map(|runner| runner.clean_log_times.as_slice()));
    let standings = rank(runners, noise);
    let judge = |standing: &Standing, rival: &Standing| {
        let log_gap = standing.log_time - rival.log_time;
        let is_hopeless = standing.log_time.exp() - LONGEST_STALL_NS > HOPELESS_SLOWDOWN * rival.log_time.exp();
        let has_lost = match strictness {
            Strictness::BeyondDoubt => is_hopeless,
            Strictness::BeyondNoise => is_hopeless || log_gap > losing_gap(standing, rival, noise),
            Strictness::AnyGap => true,
        };
        if has_lost { Some(Elimination { loser: standing.candidate, winner: rival.candidate, log_gap }) } else { None }
    };

    // The fastest without scratch is wanted too, so the runners that need none first race one another.
    let mut losers = Vec::new();
    let scratchless: Vec<&Standing> = standings.iter().filter(|standing| !standing.has_scratch).collect();
    for standing in scratchless.iter().skip(1) {
        losers.extend(judge(standing, scratchless[0]));
    }
    // The best of them can lose to the leader only once all the others have lost to it.
    let scratchless_winner = match scratchless.first() {
        Some(best) if losers.len() == scratchless.len() - 1 => Some(best.candidate),
        _ => None,
    };

    let leader = &standings[0];
    for standing in &standings[1..] {
        if standing.has_scratch || Some(standing.candidate) == scratchless_winner {
            losers.extend(judge(standing, leader));
        }
    }
    losers
}

/// Scores the runners, and puts the fastest first.
fn rank(runners: &[Runner], noise: f64) -> Vec<Standing> {
    let mut standings = Vec::new();
    for runner in runners {
        let log_time = mean_without_spikes(&runner.clean_log_times, noise);
        let clean_runs = runner.clean_log_times.len();
        standings.push(Standing { candidate: runner.candidate, has_scratch: runner.has_scratch, log_time, clean_runs });
    }
    standings.sort_by(|a, b| a.log_time.total_cmp(&b.log_time));
    standings
}

/// A runner has lost if it trails another by more than this.
fn losing_gap(standing: &Standing, rival: &Standing, noise: f64) -> f64 {
    // A gap is the difference of two means, so their variances add up.
    let standard_error = noise * (1.0 / standing.clean_runs as f64 + 1.0 / rival.clean_runs as f64).sqrt();
    CONFIDENCE_STANDARD_ERRORS * standard_error - INDIFFERENCE
}
