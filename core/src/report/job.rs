//! The ranks of one job, side by side.

use super::Report;
use crate::Basis;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// A rank must be this part of a step behind the middle one to be a straggler.
const LEAST_LAG: f64 = 0.05;
const MAX_MISSING: usize = 100;

/// How the ranks of a job differ.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Job {
    /// In order of rank.
    pub ranks: Vec<Rank>,
    /// The first hundred below the highest that have no recording.
    pub missing_ranks: Vec<u32>,
    /// Over the ranks that record memory.
    pub peak_bytes: Option<Spread>,
    /// Over the ranks that mark steps.
    pub step_ns: Option<Spread>,
    /// The rank that ran out earliest; if none did, the one with the least room at its peak, or the highest peak.
    pub runs_out_first: Option<u32>,
    /// The rank that the others wait for, if one stands out.
    pub straggler: Option<Straggler>,
}

/// One process of a job, on its main device.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rank {
    /// Its number.
    pub rank: u32,
    /// Its recording. Of several, the one that ran out, else that with the highest peak.
    pub file: String,
    /// Allocated bytes, or requested bytes where only those are known.
    pub peak_bytes: Option<u64>,
    /// The device's size.
    pub device_bytes: Option<u64>,
    /// Whether a request failed.
    pub ran_out: bool,
    /// When the first one did, by the machine's own clock.
    pub ran_out_unix_ns: Option<u64>,
    /// The time of its middle step.
    pub step_ns: Option<u64>,
    /// Its GPU's time in collectives, for each step if it marks them.
    pub communication_ns: Option<u64>,
}

/// One figure over the ranks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Spread {
    /// The least value.
    pub least: u64,
    /// The middle one, or the higher of two.
    pub median: u64,
    /// The greatest.
    pub most: u64,
    /// The first rank that has the least.
    pub least_rank: u32,
    /// The first that has the greatest.
    pub most_rank: u32,
}

/// The rank that holds the others up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Straggler {
    /// Its number.
    pub rank: u32,
    /// How far it is behind the middle rank, or behind the fastest if it is the middle one.
    pub lag_ns: u64,
    /// Estimated from collectives, in which the last to arrive waits least; else measured from the steps.
    pub basis: Basis,
}

impl Rank {
    /// `None` if the recording does not tell its rank.
    pub fn of(report: &Report) -> Option<Self> {
        let (memory, steps) = (report.main_device().map(|at| &report.memory[at]), report.time.steps.as_ref());
        let failure = memory.and_then(|memory| memory.ooms.first());
        let communication_ns = report.time.gpu.as_ref().map(|gpu| gpu.communication_ns).filter(|ns| *ns > 0);
        Some(Self {
            rank: report.rank?,
            file: report.file.clone(),
            peak_bytes: memory.and_then(|memory| memory.peak.in_use()),
            device_bytes: memory.and_then(|memory| memory.device_bytes),
            ran_out: failure.is_some(),
            ran_out_unix_ns: failure.and_then(|oom| report.origin_unix_ns?.checked_add(oom.time_ns?)),
            step_ns: steps.map(|steps| steps.median_ns),
            communication_ns: communication_ns.map(|ns| ns / steps.map_or(1, |steps| steps.count)),
        })
    }

    /// A snapshot has the memory, and a profile of the same rank the times.
    fn absorb(&mut self, mut other: Self) {
        if (other.ran_out, other.peak_bytes) > (self.ran_out, self.peak_bytes) {
            std::mem::swap(self, &mut other);
        }
        self.step_ns = self.step_ns.or(other.step_ns);
        self.communication_ns = self.communication_ns.or(other.communication_ns);
    }
}

impl Job {
    /// `None` for fewer than two different ranks.
    pub fn of(ranks: impl IntoIterator<Item = Rank>) -> Option<Self> {
        let mut by_number = BTreeMap::<u32, Rank>::new();
        for rank in ranks {
            by_number.entry(rank.rank).and_modify(|known| known.absorb(rank.clone())).or_insert(rank);
        }
        let highest = *by_number.keys().skip(1).next_back()?;
        let missing_ranks = (0..highest).filter(|rank| !by_number.contains_key(rank)).take(MAX_MISSING).collect();
        let ranks: Vec<Rank> = by_number.into_values().collect();
        let step_ns = Spread::of(&ranks, |rank| rank.step_ns);
        Some(Self {
            missing_ranks,
            peak_bytes: Spread::of(&ranks, |rank| rank.peak_bytes),
            step_ns,
            runs_out_first: runs_out_first(&ranks),
            straggler: straggler(step_ns, Spread::of(&ranks, |rank| rank.communication_ns)),
            ranks,
        })
    }
}

impl Spread {
    fn of(ranks: &[Rank], figure: impl Fn(&Rank) -> Option<u64>) -> Option<Self> {
        let mut values: Vec<_> = ranks.iter().filter_map(|rank| Some((figure(rank)?, rank.rank))).collect();
        values.sort_unstable();
        let ((least, least_rank), (most, _)) = (*values.first()?, *values.last()?);
        let (_, most_rank) = values[values.partition_point(|(value, _)| *value < most)];
        Some(Self { least, median: values[values.len() / 2].0, most, least_rank, most_rank })
    }
}

fn runs_out_first(ranks: &[Rank]) -> Option<u32> {
    let with_memory = ranks.iter().filter(|rank| rank.peak_bytes.is_some());
    let are_all_sized = with_memory.clone().all(|rank| rank.device_bytes.is_some());
    let first = with_memory.min_by_key(|rank| {
        let room = rank.device_bytes.zip(rank.peak_bytes).map(|(size, peak)| size.saturating_sub(peak));
        (
            !rank.ran_out,
            rank.ran_out_unix_ns.unwrap_or(u64::MAX),
            room.filter(|_| are_all_sized),
            Reverse(rank.peak_bytes),
        )
    });
    first.map(|rank| rank.rank)
}

/// Collectives make every rank's step as long as the slowest one's, so they are asked first.
fn straggler(steps: Option<Spread>, communication: Option<Spread>) -> Option<Straggler> {
    let whole_ns = steps.or(communication)?.median;
    let by_waiting = communication.map(|it| (it.least_rank, it.median - it.least, Basis::Estimated));
    // Of two ranks, the median is the slower one itself.
    let by_steps = steps
        .map(|it| (it.most_rank, it.most - if it.median < it.most { it.median } else { it.least }, Basis::Measured));
    let mut candidates = by_waiting.into_iter().chain(by_steps);
    let (rank, lag_ns, basis) = candidates.find(|(_, lag_ns, _)| *lag_ns as f64 > whole_ns as f64 * LEAST_LAG)?;
    Some(Straggler { rank, lag_ns, basis })
}
