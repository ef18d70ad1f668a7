//! The requests that a program made of one device's allocator, in a form that any allocator can replay.

use super::builder::build_trace;
use crate::Recording;
use crate::alloc::Policy;
use crate::alloc::pytorch::RecordedLayout;
use crate::analysis::survival::CaughtFailures;
use crate::recording::{AllocationId, MemoryHistory, PytorchSettings};
use crate::units::format_bytes;
use crate::{Warning, WarningKind};

/// One event of a [`Trace`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// A request.
    Allocate {
        /// Where to keep the block. A slot is reused once its block is freed.
        slot: u32,
        /// The size of the request.
        bytes: u64,
        /// Its stream, numbered by first use; 0 is the default stream.
        stream: u32,
    },
    /// The block in this slot is freed.
    Free {
        /// See [`Step::Allocate`].
        slot: u32,
    },
    /// The program asks for the cache to be emptied.
    EmptyCache,
}

/// What the recorded allocator did about one request.
#[derive(Debug, Clone, Copy)]
pub(super) struct RecordedResponse {
    /// The address of the block, if the request succeeded.
    pub(super) address: Option<u64>,
    /// The address of the segment that the allocator took from the device for this request, if it took one.
    pub(super) segment_address: Option<u64>,
    /// Whether the allocator first gave cached memory back, in order to make room.
    pub(super) flushed_cache: bool,
    /// If the request failed, the bytes that the allocator held plus those that the device had free.
    pub(super) oom_capacity_bytes: Option<u64>,
}

/// What is known of the allocator that made a snapshot.
#[derive(Debug, Clone)]
pub(super) struct RecordedAllocator {
    pub(super) settings: PytorchSettings,
    pub(super) initial_layout: RecordedLayout,
    /// There is one response for each request, except those for the blocks that are older than the recording.
    pub(super) responses: Vec<RecordedResponse>,
    pub(super) peak_reserved_bytes: u64,
}

/// The requests of one device, in order.
///
/// It opens with the blocks that are older than the recording, in order of address. A request that failed is there
/// too, and is freed at once, since the program never used it.
#[derive(Debug, Clone)]
pub struct Trace {
    pub(super) steps: Vec<Step>,
    /// For each step, how many of the recording's events have happened by its end.
    pub(super) event_counts: Vec<u32>,
    pub(super) slot_count: u32,
    /// How many of the first steps allocate blocks that are older than the recording. They take the first slots.
    pub(super) initial_block_count: usize,
    pub(super) recorded: Option<RecordedAllocator>,
}

impl Trace {
    /// The trace of one of a recording's devices, numbered as in its report; `None` if there is no such device.
    pub fn of(recording: &Recording, device: usize) -> Option<Self> {
        Self::without(recording, device, &CaughtFailures::default())
    }

    /// The trace without the failures that the program survived.
    pub(crate) fn without(recording: &Recording, device: usize, caught: &CaughtFailures) -> Option<Self> {
        let memory = recording.memory.get(device)?;
        build_trace(memory, caught, |id| memory.allocations[id].requested, recording.pytorch_settings.clone())
    }

    /// The same requests with other sizes. What the recorded allocator did no longer applies to them.
    pub(crate) fn resized(
        memory: &MemoryHistory,
        caught: &CaughtFailures,
        size_of: impl Fn(AllocationId) -> u64,
    ) -> Option<Self> {
        build_trace(memory, caught, size_of, None)
    }

    /// The events. [`Outcome::oom_event`](super::Outcome::oom_event) is a position in this list.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// How many of the recording's events have happened by the end of this step.
    pub(crate) fn events_by(&self, step: usize) -> usize {
        self.event_counts[step] as usize
    }

    /// One more than the highest slot.
    pub fn slots(&self) -> usize {
        self.slot_count as usize
    }

    /// The allocator that made the recording, with its settings, if the recording tells.
    pub fn recorded_policy(&self) -> Option<Policy> {
        self.recorded.as_ref().map(|recorded| Policy::Pytorch(recorded.settings.clone()))
    }
}

/// Warns that the history of a model that has not run lacks its weights, so that it fits where the model would not.
pub(crate) fn weights_left_out(recording: &Recording) -> Option<Warning> {
    if recording.has_run() {
        return None;
    }
    let costs = recording.model_costs?;
    let bytes = costs.weight_bytes.or(costs.parameter_bytes).filter(|bytes| *bytes > 0)?;
    let message = format!("Only the activations are replayed. The weights need {} more.", format_bytes(bytes));
    Some(Warning::new(WarningKind::WeightsLeftOut, message))
}
