//! Why an accelerator is idle.
//!
//! A sync costs nothing by waiting for a busy device. It costs the lead that the host would have had without it, and
//! that lead would have hidden the host's later delays. So the idle time after a sync is put down to it, but never more
//! than it waited.

use super::gaps::IdleStretch;
use super::host::HostWaits;
use crate::Recording;
use crate::analysis::results::{IdleCause, IdleTime};
use crate::statistics::median;
use std::cmp::Reverse;

/// The host takes up to this long to get from one launch to the next. In a longer gap it does something else.
const LONGEST_LAUNCH_GAP_NS: u64 = 500_000;

/// Work reaches a device within this time from the start of its launch.
const LAUNCH_LATENCY_NS: u64 = 20_000;

/// Where launches are unknown, a gap up to this long is taken for one between queued kernels.
const LONGEST_QUEUED_GAP_NS: u64 = 3_000;

/// A sync returns within this time once the device is done. A longer one waits for something that the trace lacks.
const SYNC_LATENCY_NS: u64 = 50_000;

pub(super) struct IdleSplit {
    pub(super) total: IdleTime,
    pub(super) step: IdleTime,
    pub(super) queued_ns: u64,
}

/// Gives each of a device's stretches its cause, and each sync the idle time that it caused. Returns `None` if the
/// source does not show the host.
pub(super) fn split(
    recording: &Recording,
    host: &mut HostWaits,
    device: usize,
    stretches: &mut [IdleStretch],
) -> Option<IdleSplit> {
    host.extent_ns?;
    let mut lead = LostLead::default();
    let mut total = IdleTime::default();
    let mut by_step = vec![IdleTime::default(); recording.steps.len()];
    let mut queued_ns = 0;
    for stretch in stretches {
        let launch_ns = stretch.next_work.link.map(|launch| recording.spans[launch.index()].start_ns);
        let mut parts = IdleTime::default();
        let mut rest_ns = stretch.duration_ns();
        let is_launch_gap = rest_ns <= LONGEST_LAUNCH_GAP_NS;
        if !was_queued(stretch, launch_ns) {
            lead.pass_syncs_before(stretch.end_ns(), host, device);
            parts.data_loading_ns = host.loading.overlap_ns(stretch.start_ns, stretch.end_ns());
            rest_ns -= parts.data_loading_ns;
            // The loader would have used up its part of the lead.
            lead.left_ns = lead.left_ns.saturating_sub(parts.data_loading_ns);
            parts.sync_ns = lead.spend(rest_ns, host);
            rest_ns -= parts.sync_ns;
        } else if is_launch_gap {
            queued_ns += rest_ns;
        }
        if is_launch_gap {
            parts.launch_ns = rest_ns;
        } else {
            parts.other_ns = rest_ns;
        }

        stretch.cause = Some(main_cause(parts));
        add(&mut total, parts);
        if let Some(step) = step_of(recording, stretch, launch_ns) {
            add(&mut by_step[step], parts);
        }
    }
    Some(IdleSplit { total, step: typical_step(recording, &by_step).unwrap_or(total), queued_ns })
}

/// Whether the work that ends a stretch was in the queue when it began, so that the device did not wait for the host.
fn was_queued(stretch: &IdleStretch, launch_ns: Option<u64>) -> bool {
    match launch_ns {
        Some(launch_ns) => launch_ns.saturating_add(LAUNCH_LATENCY_NS) <= stretch.start_ns,
        None => stretch.duration_ns() <= LONGEST_QUEUED_GAP_NS,
    }
}

/// How far the host would be ahead of one device if it had not waited for it.
#[derive(Default)]
struct LostLead {
    left_ns: u64,
    /// The position of the sync that lost it.
    sync: usize,
    next_sync: usize,
}

impl LostLead {
    fn pass_syncs_before(&mut self, time_ns: u64, host: &HostWaits, device: usize) {
        while let Some(sync) = host.syncs.get(self.next_sync)
            && sync.span.start_ns < time_ns
        {
            let busy_ns = host.busy[device].overlap_ns(sync.span.start_ns, sync.span.end_ns());
            let wait_ns = sync.span.duration_ns.min(busy_ns.saturating_add(SYNC_LATENCY_NS));
            if sync.holds_up_launches && wait_ns > self.left_ns {
                self.left_ns = wait_ns;
                self.sync = self.next_sync;
            }
            self.next_sync += 1;
        }
    }

    /// Returns how much of this idle time the lead would have hidden.
    fn spend(&mut self, idle_ns: u64, host: &mut HostWaits) -> u64 {
        let hidden_ns = idle_ns.min(self.left_ns);
        self.left_ns -= hidden_ns;
        if let Some(sync) = host.syncs.get_mut(self.sync) {
            sync.idle_ns = sync.idle_ns.saturating_add(hidden_ns);
        }
        hidden_ns
    }
}

fn main_cause(idle: IdleTime) -> IdleCause {
    idle.parts().into_iter().min_by_key(|(_, part_ns)| Reverse(*part_ns)).map_or(IdleCause::Other, |(cause, _)| cause)
}

fn add(sum: &mut IdleTime, parts: IdleTime) {
    sum.data_loading_ns += parts.data_loading_ns;
    sum.sync_ns += parts.sync_ns;
    sum.launch_ns += parts.launch_ns;
    sum.other_ns += parts.other_ns;
}

/// The latest step that began before the work that ends the stretch was launched, unless all steps were over by then.
fn step_of(recording: &Recording, stretch: &IdleStretch, launch_ns: Option<u64>) -> Option<usize> {
    let last = recording.steps.last()?;
    if launch_ns > Some(last.start_ns.saturating_add(last.duration_ns)) {
        return None;
    }
    let time_ns = launch_ns.unwrap_or(stretch.end_ns());
    recording.steps.partition_point(|step| step.start_ns <= time_ns).checked_sub(1)
}

/// The mean misses nothing that happens only in some steps. The median makes up for the first step, whose opening gap
/// lies before the device's time begins. Each part is therefore the greater of the two.
fn typical_step(recording: &Recording, by_step: &[IdleTime]) -> Option<IdleTime> {
    let typical = |part: fn(&IdleTime) -> u64| {
        let timed = recording.steps.iter().zip(by_step).filter(|(step, _)| !step.is_warm_up);
        let mut parts_ns: Vec<u64> = timed.map(|(_, idle)| part(idle)).collect();
        let median_ns = median(&mut parts_ns)?;
        Some(median_ns.max(parts_ns.iter().sum::<u64>() / parts_ns.len() as u64))
    };
    Some(IdleTime {
        data_loading_ns: typical(|idle| idle.data_loading_ns)?,
        sync_ns: typical(|idle| idle.sync_ns)?,
        launch_ns: typical(|idle| idle.launch_ns)?,
        other_ns: typical(|idle| idle.other_ns)?,
    })
}
