//! How long a program waits for its batches.

use super::host::{BatchWait, HostWaits};
use super::intervals::Intervals;
use crate::Recording;
use crate::analysis::results::{DataLoading, Loader};
use crate::frameworks::waits::BatchCall;

/// The part of a recording over which the waits are averaged.
struct Window {
    start_ns: u64,
    end_ns: u64,
    step_count: u64,
}

/// Returns `None` if the host fetches no batch during the timed steps.
pub(super) fn data_loading(recording: &Recording, host: &HostWaits) -> Option<DataLoading> {
    let window = timed_steps(recording);
    let is_timed = |batch: &&BatchWait| {
        window.as_ref().is_none_or(|window| (window.start_ns..window.end_ns).contains(&batch.span.start_ns))
    };
    let batches: Vec<&BatchWait> = host.batches.iter().filter(is_timed).collect();
    let longest = batches.iter().max_by_key(|batch| batch.span.duration_ns)?;

    let busiest = host.busy.iter().max_by_key(|busy| busy.overlap_ns(0, u64::MAX));
    let mut waits_ns: Vec<u64> = batches.iter().map(|batch| exposed_ns(batch, busiest)).collect();
    // The first batch also waits for the workers to start, so it counts for no more than the slowest of the others.
    let mut start_up_ns = 0;
    if let [first_ns, later_ns @ ..] = &mut waits_ns[..]
        && let Some(slowest_later_ns) = later_ns.iter().max()
    {
        start_up_ns = first_ns.saturating_sub(*slowest_later_ns);
        *first_ns -= start_up_ns;
    }

    let step_count = window.as_ref().map_or(1, |window| window.step_count);
    let whole_ns = window.map(|window| window.end_ns - window.start_ns).or(host.extent_ns)?;
    let period_ns = whole_ns.saturating_sub(start_up_ns) / step_count;
    Some(DataLoading {
        loader: match longest.call {
            BatchCall::PytorchSingleProcess => Loader::SingleProcess,
            BatchCall::PytorchWorkers => Loader::Workers,
            BatchCall::TfData => Loader::TfData,
        },
        count: batches.len() as u64,
        total_ns: batches.iter().map(|batch| batch.span.duration_ns).fold(0, u64::saturating_add),
        exposed_ns: period_ns.min(waits_ns.into_iter().fold(0, u64::saturating_add) / step_count),
        period_ns,
    })
}

/// A wait costs nothing while the accelerator still has work from before it.
fn exposed_ns(batch: &BatchWait, busy: Option<&Intervals>) -> u64 {
    let hidden_ns = busy.map_or(0, |busy| busy.overlap_ns(batch.span.start_ns, batch.span.end_ns()));
    batch.span.duration_ns.saturating_sub(hidden_ns)
}

fn timed_steps(recording: &Recording) -> Option<Window> {
    let timed = || recording.steps.iter().filter(|step| !step.is_warm_up);
    Some(Window {
        start_ns: timed().map(|step| step.start_ns).min()?,
        end_ns: timed().map(|step| step.start_ns.saturating_add(step.duration_ns)).max()?,
        step_count: timed().count() as u64,
    })
}
