//! The figures that stand for several measurements.

/// The middle value, or the mean of the two in the middle. The values are left in another order.
pub(crate) fn median(values: &mut [u64]) -> Option<u64> {
    if values.is_empty() {
        return None;
    }
    let is_even = values.len().is_multiple_of(2);
    let (lower, &mut middle, _) = values.select_nth_unstable(values.len() / 2);
    match lower.iter().max() {
        Some(below) if is_even => Some(below.midpoint(middle)),
        _ => Some(middle),
    }
}

/// A typical step's time in collectives. Ranks start their profilers at different moments, which the first collective
/// pays for, so the median tells most. It is 0 where gradients are accumulated over several steps, and then the mean of
/// `total_ns` stands in.
pub(crate) fn typical_of_steps(steps_ns: &mut [u64], total_ns: u64) -> u64 {
    match median(steps_ns) {
        None | Some(0) => total_ns / steps_ns.len().max(1) as u64,
        Some(median_ns) => median_ns,
    }
}
