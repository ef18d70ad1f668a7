//! Replays one trace on devices of many sizes, and repeats as few steps as it can.

use super::replayer::Replayer;
use super::{Setup, Step, Trace};

/// A replay that has failed, but has done nothing so far that it would not also do on a larger device.
struct PausedReplay {
    replayer: Replayer,
    failed_step: usize,
    capacity_bytes: u64,
}

pub(super) struct SizeTrials<'a> {
    trace: &'a Trace,
    setup: Setup,
    paused: Option<PausedReplay>,
}

impl<'a> SizeTrials<'a> {
    pub(super) fn new(trace: &'a Trace, setup: &Setup) -> Self {
        Self { trace, setup: setup.clone(), paused: None }
    }

    /// The step at which a replay fails on a device of this size, or `None` if it completes.
    pub(super) fn failed_step(&mut self, capacity_bytes: u64) -> Option<usize> {
        self.setup.capacity_bytes = capacity_bytes;
        let (mut replayer, first_step) = self.resume_or_start();

        let mut can_pause = self.setup.is_blind_to_capacity() && self.starts_alike_on_larger_devices(&replayer);
        for (index, step) in self.trace.steps.iter().enumerate().skip(first_step) {
            let device_frees = replayer.pool.device_frees();
            let result = replayer.apply(*step);
            // On a larger device, the allocator might not have had to make room for this request.
            if *step != Step::EmptyCache && replayer.pool.device_frees() > device_frees {
                can_pause = false;
            }
            if result.is_err() {
                if can_pause {
                    self.paused = Some(PausedReplay { replayer, failed_step: index, capacity_bytes });
                }
                return Some(index);
            }
        }
        None
    }

    /// Whether a trial on a larger device would go on from the latest failure.
    pub(super) fn can_resume(&self) -> bool {
        self.paused.is_some()
    }

    /// A replayer on the setup's device, and the next step for it to apply.
    fn resume_or_start(&mut self) -> (Replayer, usize) {
        if let Some(mut paused) = self.paused.take()
            && paused.capacity_bytes <= self.setup.capacity_bytes
        {
            paused.replayer.resize_device(&self.setup);
            return (paused.replayer, paused.failed_step);
        }
        let replayer = Replayer::start(self.trace, &self.setup);
        let first_step = replayer.first_step;
        (replayer, first_step)
    }

    /// Recorded segments that did not fit on this device may fit on a larger one.
    fn starts_alike_on_larger_devices(&self, replayer: &Replayer) -> bool {
        let Some(recorded) = &self.trace.recorded else { return true };
        recorded.initial_layout.segments.is_empty() || replayer.is_from_recorded_segments
    }
}
