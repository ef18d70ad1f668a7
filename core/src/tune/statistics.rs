//! Estimates from the logarithms of run times, which an occasional very slow run, or spike, does not move.

/// The noise that is assumed before any is seen.
const PRIOR_NOISE: f64 = 0.025;
/// That assumption counts as much as this many observations.
const PRIOR_WEIGHT: f64 = 4.0;
/// Turns the interquartile mean of the differences between runs into a normal distribution's standard deviation.
const DIFFERENCE_TO_DEVIATION: f64 = 1.02;
/// A run is compared with this many rounds on either side of it.
const NEIGHBOUR_ROUNDS: usize = 3;
/// A run may be this many standard deviations slower than the faster of those, and any more is taken for a spike.
const SPIKE_DEVIATIONS: f64 = 1.5;
/// A run that takes this many times as long as a candidate's fastest one was stalled, and says nothing of its speed.
const STALL_SLOWDOWN: f64 = 1.5;

pub(super) fn without_stalls(log_times: &[f64]) -> Vec<f64> {
    let fastest = log_times.iter().copied().fold(f64::INFINITY, f64::min);
    log_times.iter().copied().filter(|log_time| log_time - fastest < STALL_SLOWDOWN.ln()).collect()
}

/// The standard deviation of one run, from the differences between the successive runs in each series.
pub(super) fn noise_of<'a>(all_series: impl Iterator<Item = &'a [f64]>) -> f64 {
    let mut differences = Vec::new();
    for log_times in all_series {
        differences.extend(log_times.windows(2).map(|pair| (pair[1] - pair[0]).abs()));
    }
    let observed =
        if differences.is_empty() { 0.0 } else { DIFFERENCE_TO_DEVIATION * interquartile_mean(&differences) };
    let count = differences.len() as f64;
    let variance = (observed * observed * count + PRIOR_NOISE * PRIOR_NOISE * PRIOR_WEIGHT) / (count + PRIOR_WEIGHT);
    variance.sqrt()
}

/// The mean after each time is clipped to a little above the faster runs around it. A spike only ever delays a run.
pub(super) fn mean_without_spikes(log_times: &[f64], noise: f64) -> f64 {
    let mut sum = 0.0;
    for (round, log_time) in log_times.iter().enumerate() {
        let start = round.saturating_sub(NEIGHBOUR_ROUNDS);
        let end = (round + NEIGHBOUR_ROUNDS + 1).min(log_times.len());
        let ceiling = lower_tercile(&log_times[start..end]) + SPIKE_DEVIATIONS * noise;
        sum += log_time.min(ceiling);
    }
    sum / log_times.len() as f64
}

/// The mean without the lowest and the highest quarter.
pub(super) fn interquartile_mean(values: &[f64]) -> f64 {
    let sorted = sorted(values);
    let quarter = (sorted.len() + 1) / 4;
    let middle = &sorted[quarter..sorted.len() - quarter];
    middle.iter().sum::<f64>() / middle.len() as f64
}

/// The value that is a third of the way up from the lowest.
fn lower_tercile(values: &[f64]) -> f64 {
    sorted(values)[(values.len() - 1) / 3]
}

fn sorted(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted
}
