//! How much of the ranks' time in collectives is spent waiting for the last rank to arrive.
//!
//! A collective ends at about the same moment on all its ranks, so the shortest run is that of the last to arrive, and
//! each other run is longer by its wait. This needs no common clock.

use super::Report;
use crate::Basis;
use crate::analysis::Groups;
use crate::statistics::typical_of_steps;
use serde::{Deserialize, Serialize};

/// The collectives that could be matched across the ranks. Ranks without a recording may make the wait longer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CollectiveWait {
    /// How many collectives were matched.
    pub count: u64,
    /// A rank's mean time in them, in a typical step if the ranks mark steps.
    pub total_ns: u64,
    /// The part of that which is waiting for the last rank to arrive.
    pub waiting_ns: u64,
    /// Always estimated, since a rank may also take longer because it has more to send.
    pub basis: Basis,
}

/// One rank's runs of one kind of collective, in a form that can be passed from one worker to another.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RankSeries {
    key: RankSeriesKey,
    durations_ns: Vec<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct RankSeriesKey {
    step: usize,
    group: Option<String>,
    name: String,
}

impl RankSeries {
    pub(crate) fn of(report: &Report) -> Vec<Self> {
        let Some(communication) = &report.time.communication else { return Vec::new() };
        let mut all_series = Vec::new();
        for series in &communication.series {
            let key = &series.key;
            let key = RankSeriesKey { step: key.step, group: key.group.clone(), name: key.name.to_owned() };
            all_series.push(Self { key, durations_ns: series.durations_ns.clone() });
        }
        all_series
    }
}

/// One rank's series, with the rank's position.
struct GroupMember<'a> {
    rank: usize,
    durations_ns: &'a [u64],
}

/// One rank's matched collectives.
#[derive(Clone, Default)]
struct StepTimes {
    is_matched: bool,
    totals_ns: Vec<u64>,
    waits_ns: Vec<u64>,
}

/// Returns the job's figures and each rank's wait in a typical step, or `None` if no collective can be matched.
pub(super) fn of(ranks: &[&[RankSeries]]) -> Option<(CollectiveWait, Vec<Option<u64>>)> {
    let mut groups = Groups::<&RankSeriesKey, Vec<GroupMember>>::default();
    for (rank, all_series) in ranks.iter().enumerate() {
        for series in *all_series {
            groups.entry(&series.key).push(GroupMember { rank, durations_ns: &series.durations_ns });
        }
    }
    // Where the ranks have different numbers of runs, it is unknown which belong together.
    groups.rows.retain(|(_, members)| {
        members.len() > 1 && members.iter().all(|member| member.durations_ns.len() == members[0].durations_ns.len())
    });

    let step_count = groups.rows.iter().map(|(key, _)| key.step + 1).max()?;
    let no_times = StepTimes { is_matched: false, totals_ns: vec![0; step_count], waits_ns: vec![0; step_count] };
    let mut times = vec![no_times; ranks.len()];
    let mut count = 0;
    for (key, members) in &groups.rows {
        for run in 0..members[0].durations_ns.len() {
            count += 1;
            let shortest_ns = members.iter().map(|member| member.durations_ns[run]).min()?;
            for member in members {
                times[member.rank].add(key.step, member.durations_ns[run], shortest_ns);
            }
        }
    }

    let matched = || times.iter().filter(|rank| rank.is_matched);
    let rank_count = matched().count() as u64;
    let total_ns = sum(matched().map(|rank| typical(&rank.totals_ns))) / rank_count;
    let waiting_ns = sum(matched().map(StepTimes::typical_wait_ns)) / rank_count;
    let waits_ns = times.iter().map(|rank| if rank.is_matched { Some(rank.typical_wait_ns()) } else { None });
    Some((CollectiveWait { count, total_ns, waiting_ns, basis: Basis::Estimated }, waits_ns.collect()))
}

impl StepTimes {
    fn add(&mut self, step: usize, duration_ns: u64, shortest_ns: u64) {
        self.is_matched = true;
        self.totals_ns[step] = self.totals_ns[step].saturating_add(duration_ns);
        self.waits_ns[step] = self.waits_ns[step].saturating_add(duration_ns - shortest_ns);
    }

    /// A rank that is last in most steps has a median wait of 0, so this is found from the time that is not waiting.
    fn typical_wait_ns(&self) -> u64 {
        let steps = self.totals_ns.iter().zip(&self.waits_ns);
        let transfers_ns: Vec<u64> = steps.map(|(total_ns, wait_ns)| total_ns - wait_ns).collect();
        typical(&self.totals_ns).saturating_sub(typical(&transfers_ns))
    }
}

fn typical(steps_ns: &[u64]) -> u64 {
    typical_of_steps(&mut steps_ns.to_vec(), sum(steps_ns.iter().copied()))
}

fn sum(values: impl Iterator<Item = u64>) -> u64 {
    values.fold(0, u64::saturating_add)
}
