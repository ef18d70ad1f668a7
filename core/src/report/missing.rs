//! The questions that a recording cannot answer, each with what to record instead.

use super::Memory;
use super::advice::AdviceContext;
use crate::Recording;
use crate::analysis::results::{StepSource, Time};
use crate::analysis::steps::LEAST_STEPS;
use crate::frameworks::pytorch::CPU_DEVICE;
use serde::{Deserialize, Serialize};

/// A question that the recording cannot answer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Missing {
    /// `memory`, `source-lines`, `leaks`, `outside-memory`, `time`, `shapes` or `critical-path`.
    pub code: String,
    /// What to record instead.
    pub message: String,
}

impl Missing {
    #[doc(hidden)]
    pub fn is(&self, kind: MissingKind) -> bool {
        self.code == kind.code()
    }
}

/// What a [`Missing`] is about. Logic goes by the kind; the code is only its name in JSON.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MissingKind {
    Memory,
    SourceLines,
    Leaks,
    OutsideMemory,
    Time,
    Shapes,
    CriticalPath,
}

impl MissingKind {
    /// In the order in which a report lists them.
    const ALL: [Self; 7] = [
        Self::Memory,
        Self::SourceLines,
        Self::Leaks,
        Self::OutsideMemory,
        Self::Time,
        Self::Shapes,
        Self::CriticalPath,
    ];

    fn code(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::SourceLines => "source-lines",
            Self::Leaks => "leaks",
            Self::OutsideMemory => "outside-memory",
            Self::Time => "time",
            Self::Shapes => "shapes",
            Self::CriticalPath => "critical-path",
        }
    }

    fn is_missing_from(self, recording: &Recording, devices: &[Memory], time: &Time) -> bool {
        let has_memory = !devices.is_empty();
        // A model that was never run has its memory worked out from its shapes.
        let is_model = recording.inferred_costs().is_some();
        match self {
            Self::Memory => (!has_memory && !is_model) || has_only_host_memory(devices, time),
            Self::SourceLines => has_memory && recording.is_from_pytorch() && recording.stacks.node_rows().is_empty(),
            Self::Leaks => has_memory && !is_model && !devices.iter().any(has_enough_steps),
            Self::OutsideMemory => devices.iter().any(needs_device_size),
            Self::Time => !has_times(time),
            Self::Shapes => recording.is_from_pytorch() && lacks_shapes(recording, time),
            Self::CriticalPath => has_times(time) && time.critical_path.is_none(),
        }
    }
}

pub(super) fn missing(recording: &Recording, devices: &[Memory], time: &Time) -> Vec<Missing> {
    let context = AdviceContext::of(recording, time);
    let mut missing = Vec::new();
    for kind in MissingKind::ALL {
        if kind.is_missing_from(recording, devices, time) {
            missing.push(Missing { code: kind.code().to_owned(), message: context.advice(kind).to_owned() });
        }
    }
    missing
}

/// Whether the work ran on an accelerator, and all that is known is the memory of the CPU beside it.
fn has_only_host_memory(devices: &[Memory], time: &Time) -> bool {
    !time.top_kernels.is_empty() && matches!(devices, [only] if only.device == CPU_DEVICE)
}

fn lacks_shapes(recording: &Recording, time: &Time) -> bool {
    !time.top_ops.is_empty() && recording.workloads.rows().iter().all(|workload| workload.inputs.is_empty())
}

fn has_times(time: &Time) -> bool {
    !time.top_ops.is_empty() || !time.top_kernels.is_empty() || !time.top_nodes.is_empty()
}

/// Whether a device has enough steps to tell a leak from warm-up.
fn has_enough_steps(device: &Memory) -> bool {
    let Some(steps) = &device.steps else { return false };
    // What follows the last backward pass is in no step, so it takes one step more where the program marks none.
    let needed = if steps.source == StepSource::Marks { LEAST_STEPS } else { LEAST_STEPS + 1 };
    steps.count >= needed as u64
}

/// Whether the device's size is all that is lacking to work out the memory outside the framework at a failure.
fn needs_device_size(device: &Memory) -> bool {
    device.ooms.iter().any(|oom| oom.device_bytes.is_none() && oom.device_free_bytes.is_some())
}
