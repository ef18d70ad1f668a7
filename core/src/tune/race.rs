//! Racing: candidates take turns, and each leaves as soon as it is clear that it does not matter.
//!
//! Those still in the race have all run in the same rounds, so drift falls on them alike. All the arithmetic is on the logarithms of times.

use super::{Bench, Measurement};

/// A candidate that may be better than the leader by less than this is not worth more runs.
const INDIFFERENCE: f64 = 0.02;
/// In standard errors.
const CONFIDENCE: f64 = 3.7;
/// No race ends sooner.
const LEAST_ROUNDS: usize = 4;
/// One round says nothing about the noise, so only a candidate that is this many times slower leaves after it.
const HOPELESS: f64 = 4.0;
/// The noise that is assumed before any is seen, and as how many steps it counts.
const PRIOR_NOISE: (f64, f64) = (0.025, 4.0);
/// A run is judged by this many rounds on either side, and may be this many standard deviations above them.
const NEIGHBOURS: usize = 3;
const HEADROOM: f64 = 1.5;
const MOST_ROUNDS: usize = 64;

struct Runner {
    candidate: usize,
    has_scratch: bool,
    /// By round.
    times: Vec<f64>,
}

/// A runner that has left, and how far it then was behind another.
struct Gap {
    candidate: usize,
    behind: usize,
    by: f64,
}

/// Times the `entrants`, which have had their cold run. It ends early once the runs add up to `budget_ns`.
pub(super) fn race(candidates: &mut [Measurement], entrants: &[usize], budget_ns: u64, bench: &mut dyn Bench) {
    let enter = |candidate: &usize| Runner {
        candidate: *candidate,
        has_scratch: candidates[*candidate].scratch_bytes > 0,
        times: Vec::new(),
    };
    let (mut field, mut gaps, mut spent_ns) = (Vec::from_iter(entrants.iter().map(enter)), Vec::new(), 0u64);
    for round in 1..=MOST_ROUNDS {
        // Whoever ran just before leaves its traces in the caches, so the order changes.
        field.reverse();
        field.retain_mut(|runner| {
            let (timed, candidate) = (bench.time_ns(runner.candidate), &mut candidates[runner.candidate]);
            let Ok(time_ns) = timed.map_err(|failure| candidate.fail(failure)) else { return false };
            runner.times.push((time_ns.max(1) as f64).ln());
            (candidate.runs, candidate.time_ns) =
                (candidate.runs + 1, Some(middle_mean(&runner.times).exp().round() as u64));
            spent_ns = spent_ns.saturating_add(time_ns);
            true
        });
        if field.len() > 1 {
            gaps.extend(thin(&mut field, round == MOST_ROUNDS || (round >= LEAST_ROUNDS && spent_ns >= budget_ns)));
        }
        // A winner's time is kept, and later compared with newcomers, so one run is too few.
        if field.len() <= 1 && round >= LEAST_ROUNDS {
            break;
        }
    }
    // The machine may have drifted since a runner left, so its time follows from its gap.
    for Gap { candidate, behind, by } in gaps.into_iter().rev() {
        if let Some(time_ns) = candidates[behind].time_ns {
            candidates[candidate].time_ns = Some((time_ns as f64 * by.exp()).round() as u64);
        }
    }
}

/// Takes out those who have lost, or at the end all but the leader.
fn thin(field: &mut Vec<Runner>, is_over: bool) -> Vec<Gap> {
    let (rounds, noise) = (field[0].times.len(), noise(field));
    let scores: Vec<f64> = field.iter().map(|runner| mean_without_spikes(&runner.times, noise)).collect();
    let mut ranking: Vec<usize> = (0..field.len()).collect();
    ranking.sort_by(|a, b| scores[*a].total_cmp(&scores[*b]));
    let (leader, frugal) = (ranking[0], Vec::from_iter(ranking.iter().copied().filter(|at| !field[*at].has_scratch)));

    let error = noise * (2.0 / rounds as f64).sqrt();
    let decisive = if rounds == 1 { HOPELESS.ln() } else { CONFIDENCE * error - INDIFFERENCE };
    let gap = |at: usize, ahead: usize| {
        let by = scores[at] - scores[ahead];
        (is_over || by > decisive).then_some(Gap { candidate: field[at].candidate, behind: field[ahead].candidate, by })
    };
    // The fastest without scratch is wanted too, so those that need none first race one another.
    let mut gaps: Vec<Gap> = frugal.iter().skip(1).filter_map(|at| gap(*at, frugal[0])).collect();
    let is_frugal_settled = gaps.len() + 1 >= frugal.len();
    let others = ranking[1..].iter().filter(|at| field[**at].has_scratch || (is_frugal_settled && **at == frugal[0]));
    gaps.extend(others.filter_map(|at| gap(*at, leader)));
    field.retain(|runner| gaps.iter().all(|gap| gap.candidate != runner.candidate));
    gaps
}

/// The standard deviation of one run, from the steps between each runner's runs, in a way that spikes do not move.
fn noise(field: &[Runner]) -> f64 {
    /// From the middle mean of the sizes of steps to a normal distribution's standard deviation.
    const SCALE: f64 = 1.02;
    let steps: Vec<f64> =
        field.iter().flat_map(|runner| runner.times.windows(2).map(|pair| (pair[1] - pair[0]).abs())).collect();
    let (count, (prior, weight)) = (steps.len() as f64, PRIOR_NOISE);
    let seen = if steps.is_empty() { 0.0 } else { SCALE * middle_mean(&steps) };
    ((seen * seen * count + prior * prior * weight) / (count + weight)).sqrt()
}

/// A spike only ever delays a run, so each time is held down to a little above the quicker ones around it.
fn mean_without_spikes(times: &[f64], noise: f64) -> f64 {
    let held_down = (0..times.len()).map(|round| {
        let mut around = times[round.saturating_sub(NEIGHBOURS)..times.len().min(round + NEIGHBOURS + 1)].to_vec();
        around.sort_by(f64::total_cmp);
        times[round].min(around[(around.len() - 1) / 3] + HEADROOM * noise)
    });
    held_down.sum::<f64>() / times.len() as f64
}

/// The mean without the lowest and the highest quarter.
fn middle_mean(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let cut = (sorted.len() + 1) / 4;
    let middle = &sorted[cut..sorted.len() - cut];
    middle.iter().sum::<f64>() / middle.len() as f64
}
