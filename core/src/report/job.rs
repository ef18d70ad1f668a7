//! The ranks of one job, side by side.

use super::Report;
use super::rank_waits::{self, CollectiveWait, RankSeries};
use crate::Basis;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// A rank is a straggler only if it lags behind the others by more than this share of a step.
const STRAGGLER_LAG_SHARE: f64 = 0.05;

/// A file may give any number as its rank, so the list of missing ranks needs a limit.
const MAX_MISSING_RANKS: usize = 100;

/// How the ranks of a job differ.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Job {
    /// The ranks that have a recording, in order.
    pub ranks: Vec<Rank>,
    /// How many ranks the job has, if a recording tells.
    #[serde(default)]
    pub world_size: Option<u32>,
    /// The ranks below the highest that have no recording, up to a hundred of them.
    pub missing_ranks: Vec<u32>,
    /// The peak, over the ranks that record memory.
    pub peak_bytes: Option<Spread>,
    /// The time of a step, over the ranks that mark steps.
    pub step_ns: Option<Spread>,
    /// The rank that ran out earliest; if none did, the one with the least room at its peak, or the highest peak.
    pub runs_out_first: Option<u32>,
    /// The rank that the others wait for, if one stands out.
    pub straggler: Option<Straggler>,
    /// How much of the time in collectives is waiting, if the same collectives are found on several ranks.
    #[serde(default)]
    pub collective_wait: Option<CollectiveWait>,
}

/// One process of a job, on its main device.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rank {
    /// Its number.
    pub rank: u32,
    /// Its recording. Of several, the one that ran out, else that with the highest peak.
    pub file: String,
    /// Its peak in allocated bytes, or in requested bytes where only those are known.
    pub peak_bytes: Option<u64>,
    /// The device's size.
    pub device_bytes: Option<u64>,
    /// Whether a request failed, and the process did not go on.
    pub ran_out: bool,
    /// When that request failed, by the machine's own clock.
    pub ran_out_unix_ns: Option<u64>,
    /// The median time of its steps.
    pub step_ns: Option<u64>,
    /// Its time in collectives, on an accelerator or else on the host, in a typical step if it marks steps.
    pub communication_ns: Option<u64>,
    /// How long it waits in collectives for the last rank to arrive, in a typical step. Only a [`Job`] can tell this.
    #[serde(default)]
    pub waiting_ns: Option<u64>,
    #[serde(skip)]
    world_size: Option<u32>,
    #[serde(skip)]
    pub(crate) series: Vec<RankSeries>,
}

/// One figure over the ranks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Spread {
    /// The least value.
    pub least: u64,
    /// The middle value, or the higher of the two in the middle.
    pub median: u64,
    /// The greatest value.
    pub most: u64,
    /// The first rank that has the least value.
    pub least_rank: u32,
    /// The first rank that has the greatest value.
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
    /// Returns `None` if the recording does not tell its rank.
    pub fn of(report: &Report) -> Option<Self> {
        let memory = report.main_device().map(|position| &report.memory[position]);
        let failure = memory.and_then(|memory| memory.fatal_failure());
        let steps = report.time.steps.as_ref();
        let communication = report.time.communication.as_ref();
        Some(Self {
            rank: report.rank?,
            file: report.file.clone(),
            peak_bytes: memory.and_then(|memory| memory.peak.in_use()),
            device_bytes: memory.and_then(|memory| memory.device_bytes),
            ran_out: failure.is_some(),
            ran_out_unix_ns: failure.and_then(|oom| report.origin_unix_ns?.checked_add(oom.time_ns?)),
            step_ns: steps.map(|steps| steps.median_ns),
            communication_ns: communication.map(|communication| communication.step_ns),
            waiting_ns: None,
            world_size: report.world_size,
            series: RankSeries::of(report),
        })
    }

    /// Merges in another recording of the same rank, as when a snapshot has the memory and a profile has the times.
    fn merge(&mut self, mut other: Self) {
        let other_needs_more_memory = (other.ran_out, other.peak_bytes) > (self.ran_out, self.peak_bytes);
        if other_needs_more_memory {
            std::mem::swap(self, &mut other);
        }
        self.step_ns = self.step_ns.or(other.step_ns);
        self.communication_ns = self.communication_ns.or(other.communication_ns);
        self.world_size = self.world_size.or(other.world_size);
        if self.series.is_empty() {
            self.series = other.series;
        }
    }

    /// How much of the device was left at the peak.
    fn headroom_bytes(&self) -> Option<u64> {
        Some(self.device_bytes?.saturating_sub(self.peak_bytes?))
    }
}

impl Job {
    /// Returns `None` for fewer than two different ranks.
    pub fn of(ranks: impl IntoIterator<Item = Rank>) -> Option<Self> {
        let mut by_number: BTreeMap<u32, Rank> = BTreeMap::new();
        for rank in ranks {
            if let Some(known) = by_number.get_mut(&rank.rank) {
                known.merge(rank);
            } else {
                by_number.insert(rank.rank, rank);
            }
        }
        if by_number.len() < 2 {
            return None;
        }
        let highest = *by_number.keys().next_back()?;
        let missing_ranks = (0..highest).filter(|rank| !by_number.contains_key(rank)).take(MAX_MISSING_RANKS).collect();

        let mut ranks: Vec<Rank> = by_number.into_values().collect();
        let collective_wait = match_collectives(&mut ranks);
        let step_ns = Spread::of(&ranks, |rank| rank.step_ns);
        let communication_ns = Spread::of(&ranks, |rank| rank.communication_ns);
        Some(Self {
            world_size: ranks.iter().filter_map(|rank| rank.world_size).max(),
            missing_ranks,
            peak_bytes: Spread::of(&ranks, |rank| rank.peak_bytes),
            step_ns,
            runs_out_first: runs_out_first(&ranks),
            straggler: straggler(step_ns, communication_ns),
            collective_wait,
            ranks,
        })
    }
}

impl Spread {
    /// The spread of one figure over those of the ordered `ranks` that have it.
    fn of(ranks: &[Rank], figure: impl Fn(&Rank) -> Option<u64>) -> Option<Self> {
        let mut values: Vec<u64> = ranks.iter().filter_map(&figure).collect();
        values.sort_unstable();
        let least = *values.first()?;
        let most = *values.last()?;
        let first_rank_with = |value| ranks.iter().find(|rank| figure(rank) == Some(value));
        Some(Self {
            least,
            median: values[values.len() / 2],
            most,
            least_rank: first_rank_with(least)?.rank,
            most_rank: first_rank_with(most)?.rank,
        })
    }
}

/// This also gives each rank its own wait.
fn match_collectives(ranks: &mut [Rank]) -> Option<CollectiveWait> {
    let series: Vec<&[RankSeries]> = ranks.iter().map(|rank| rank.series.as_slice()).collect();
    let (wait, waits_ns) = rank_waits::of(&series)?;
    for (rank, waiting_ns) in ranks.iter_mut().zip(waits_ns) {
        rank.waiting_ns = waiting_ns;
    }
    Some(wait)
}

/// See [`Job::runs_out_first`].
fn runs_out_first(ranks: &[Rank]) -> Option<u32> {
    let with_memory = ranks.iter().filter(|rank| rank.peak_bytes.is_some());
    let can_compare_headroom = with_memory.clone().all(|rank| rank.device_bytes.is_some());
    let first = with_memory.min_by_key(|rank| {
        let survived = !rank.ran_out;
        let failure_ns = rank.ran_out_unix_ns.unwrap_or(u64::MAX);
        let headroom_bytes = if can_compare_headroom { rank.headroom_bytes() } else { None };
        (survived, failure_ns, headroom_bytes, Reverse(rank.peak_bytes))
    })?;
    Some(first.rank)
}

fn straggler(steps: Option<Spread>, communication: Option<Spread>) -> Option<Straggler> {
    let least_lag_ns = steps.or(communication)?.median as f64 * STRAGGLER_LAG_SHARE;

    // Collectives make every rank's step as long as the slowest one's, so they tell more than the steps do. The rank
    // that arrives last waits least in them.
    if let Some(communication) = communication {
        let lag_ns = communication.median - communication.least;
        if lag_ns as f64 > least_lag_ns {
            return Some(Straggler { rank: communication.least_rank, lag_ns, basis: Basis::Estimated });
        }
    }

    let steps = steps?;
    // Of two ranks, the median is the slower one itself.
    let usual_ns = if steps.median < steps.most { steps.median } else { steps.least };
    let lag_ns = steps.most - usual_ns;
    if lag_ns as f64 > least_lag_ns {
        return Some(Straggler { rank: steps.most_rank, lag_ns, basis: Basis::Measured });
    }
    None
}
