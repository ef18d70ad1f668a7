//! Replays a whole trace, and reports what happened.

use super::replayer::Replayer;
use super::{Setup, Step, Trace};
use crate::analysis::results::Bytes;
use crate::units::format_bytes;
use crate::{Warning, WarningKind};
use serde::Serialize;

/// What happened in a replay, up to its failure if it had one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// Each quantity's own maximum.
    pub peak: Bytes,
    /// How often memory was taken from the device: a segment, a region or a run of pages.
    pub device_allocs: u64,
    /// How often memory was given back.
    pub device_frees: u64,
    /// How often cached memory was given back in order to try again.
    pub retries: u64,
    /// The position in [`Trace::steps`] of the request that failed and ended the replay.
    pub oom_event: Option<u64>,
    /// The state at that moment.
    pub oom: Option<Failure>,
    /// Whether the blocks older than the recording lay in their recorded segments, instead of being allocated anew.
    pub from_recorded_segments: bool,
}

/// The state of an allocator that has run out of memory.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Failure {
    /// The size of the request.
    pub requested_bytes: u64,
    /// The bytes that the live blocks occupied.
    pub allocated_bytes: u64,
    /// The bytes that the allocator held.
    pub reserved_bytes: u64,
    /// The allocator's largest free block.
    pub largest_free_block_bytes: u64,
}

impl Trace {
    /// Sends the requests through an allocator, until one fails.
    ///
    /// PyTorch's allocator starts from the recorded segments, unless they do not fit or `expandable_segments` differs.
    pub fn replay(&self, setup: &Setup) -> Outcome {
        self.replay_watching(setup, |_, _| {})
    }

    /// Replays, and after each step tells `watch` how many recorded events have happened and how many bytes are
    /// reserved.
    pub(crate) fn replay_watching(&self, setup: &Setup, watch: impl FnMut(usize, u64)) -> Outcome {
        self.run_to_end(Replayer::start(self, setup), watch)
    }

    /// Warns if a replay cannot start from the recorded segments, because a fresh start makes any allocator look
    /// better.
    pub fn start_warning(&self, setup: &Setup) -> Option<Warning> {
        let recorded = self.recorded.as_ref()?;
        if recorded.initial_layout.segments.is_empty() {
            return None;
        }
        if Replayer::start(self, setup).is_from_recorded_segments {
            return None;
        }

        // For a fair comparison, the recorded allocator is given a fresh start too.
        let recorded_setup = Setup::new(self.recorded_policy()?);
        let fresh_outcome = self.run_to_end(Replayer::from_empty_pool(self, &recorded_setup), |_, _| {});
        let message = format!(
            "On {}, the replay cannot start from the recorded segments, so older blocks are allocated anew, without \
             their fragmentation. Started that way, the recorded allocator reserves {}, not the recorded {}.",
            format_bytes(setup.capacity_bytes),
            format_bytes(fresh_outcome.peak.reserved_bytes?),
            format_bytes(recorded.peak_reserved_bytes)
        );
        Some(Warning::new(WarningKind::FreshStart, message))
    }

    /// Applies the steps until one fails or none is left.
    fn run_to_end(&self, mut replayer: Replayer, mut watch: impl FnMut(usize, u64)) -> Outcome {
        watch(0, replayer.pool.reserved_bytes());
        let mut failed_step = None;
        for (index, step) in self.steps.iter().enumerate().skip(replayer.first_step) {
            let result = replayer.apply(*step);
            watch(self.events_by(index), replayer.pool.reserved_bytes());
            if result.is_err() {
                failed_step = Some(index);
                break;
            }
        }

        let stats = replayer.pool.stats();
        let mut oom = None;
        if let Some(index) = failed_step
            && let Step::Allocate { bytes, .. } = self.steps[index]
        {
            oom = Some(Failure {
                requested_bytes: bytes,
                allocated_bytes: stats.allocated_bytes,
                reserved_bytes: stats.reserved_bytes,
                largest_free_block_bytes: stats.largest_free_block_bytes,
            });
        }
        Outcome {
            peak: Bytes {
                requested_bytes: Some(stats.peak_requested_bytes),
                allocated_bytes: Some(stats.peak_allocated_bytes),
                reserved_bytes: Some(stats.peak_reserved_bytes),
            },
            device_allocs: stats.device_allocs,
            device_frees: stats.device_frees,
            retries: stats.retries,
            oom_event: failed_step.map(|index| index as u64),
            oom,
            from_recorded_segments: replayer.is_from_recorded_segments,
        }
    }
}
