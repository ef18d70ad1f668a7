//! From measurements to a choice.

use super::Measurement;
use std::fmt;

/// Times within this part of the fastest are a tie.
const TIE: f64 = 0.005;

/// Positions among the candidates.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Choice {
    /// The fastest that fits the limit.
    pub fastest: usize,
    /// The fastest that needs no scratch, for when memory is short.
    pub without_scratch: Option<usize>,
}

/// No candidate can be run. `Display` says why for each.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct AllFailed {
    /// Every one of them.
    pub candidates: Vec<Measurement>,
}

impl fmt::Display for AllFailed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("no algorithm can be used")?;
        self.candidates.iter().enumerate().try_for_each(|(at, Measurement { name, failure, .. })| {
            let why = failure.as_ref().map_or("its scratch is over the limit", |failure| &failure.message);
            write!(f, "{} {name}: {why}", if at == 0 { "." } else { ";" })
        })
    }
}

/// Ignores those that failed. A tie goes to less scratch, and then to the earlier candidate. If none that fits has a
/// time, it is the first that fits.
pub fn choose(candidates: &[Measurement], scratch_limit: u64) -> Result<Choice, AllFailed> {
    let best = |limit: u64| {
        let usable =
            || candidates.iter().enumerate().filter(move |(_, it)| it.failure.is_none() && it.scratch_bytes <= limit);
        let Some(fastest) = usable().filter_map(|(_, it)| it.time_ns).min() else { return Some(usable().next()?.0) };
        let tied =
            usable().filter(|(_, it)| it.time_ns.is_some_and(|time| time as f64 <= fastest as f64 * (1.0 + TIE)));
        tied.min_by_key(|(_, it)| it.scratch_bytes).map(|(at, _)| at)
    };
    let fastest = best(scratch_limit).ok_or_else(|| AllFailed { candidates: candidates.to_vec() })?;
    Ok(Choice { fastest, without_scratch: best(0) })
}
