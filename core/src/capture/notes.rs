//! What the hook knows beside the frameworks' own files, as `native/hook/highwater_hook/notes.py` writes it.
//!
//! All times are nanoseconds of Unix time.

use super::step_calls::StepCalls;
use crate::recording::{KeeperKind, RecordedStep, Role, Strings, Symbol};
use serde::Deserialize;
use std::collections::BTreeMap;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Notes {
    pub rank: Option<u32>,
    pub windows: Vec<ProfilerWindow>,
    /// Each warning's message, by its code.
    pub warnings: BTreeMap<String, String>,
    pub has_ended: bool,
    /// Whether the program ran only on fake tensors.
    pub(super) is_fake: bool,
    /// All the steps are counted, and the latest are listed.
    pub(super) step_count: u64,
    pub(super) steps: Vec<StepTimes>,
    /// The turns of a loop that has run since the last of the steps.
    pub(super) later_steps: Vec<StepTimes>,
    /// In order of time.
    pub(super) labels: Vec<RoleLabel>,
    /// The names that the labels refer to.
    modules: Vec<String>,
    pub(super) keepers: Vec<KeeperNote>,
    pub(super) devices: BTreeMap<String, DeviceSizes>,
    pub(super) dry_run: Option<DryRunNotes>,
    /// The latest calls of `highwater.mark`, in order.
    pub(super) marks: Vec<MarkNote>,
    /// When the recording began, if it is of a region of the program.
    pub(super) region_began_ns: Option<u64>,
}

impl Notes {
    pub(super) fn intern_modules(&self, strings: &mut Strings) -> Vec<Symbol> {
        self.modules.iter().map(|name| strings.intern(name)).collect()
    }
}

#[derive(Debug, Deserialize)]
pub(super) struct DryRunNotes {
    pub(super) gpus: u32,
    pub(super) steps: u64,
    /// It is `None` unless the hook ended the program.
    pub(super) stopped_for: Option<StopReason>,
    pub(super) cudnn_workspace_bytes: u64,
    pub(super) rnn_reserve_bytes: u64,
    pub(super) step_calls: Option<StepCalls>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum StopReason {
    /// The steps that were asked for have been taken.
    Steps,
    /// The program waited in a loop for a value that a dry run does not compute.
    Loop,
}

/// One run of a profiler.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ProfilerWindow {
    /// The folder that holds the profiler's files.
    pub folder: String,
    pub(super) has_stacks: bool,
    pub(super) was_asked_for: bool,
    /// Whether the window ended early, because it had as many events as it may.
    pub(super) is_full: bool,
    /// The number of the first of its steps, from 1.
    pub(super) first_step: u64,
    pub(super) steps: Vec<StepTimes>,
    pub(super) labels: Vec<RoleLabel>,
    /// After this time the profile shows only the hook's own work.
    pub(super) closed_ns: Option<u64>,
    /// What the CPU held when the window opened, if that is known.
    pub(super) older_blocks: Option<Vec<OlderBlock>>,
    /// For each class, the names of its modules in the order of their first calls. A name is empty if it is not known.
    pub(super) modules_by_class: BTreeMap<String, Vec<String>>,
}

/// The hook writes a step as a list of these two numbers.
#[derive(Debug, Deserialize)]
pub(super) struct StepTimes {
    pub(super) start_ns: u64,
    pub(super) end_ns: u64,
}

impl StepTimes {
    /// The part of the step that lies within a recording, or `None` if the step ended before that began.
    pub(super) fn after(&self, origin_ns: u64) -> Option<RecordedStep> {
        let start_ns = self.start_ns.saturating_sub(origin_ns);
        let end_ns = self.end_ns.checked_sub(origin_ns)?;
        Some(RecordedStep { start_ns, duration_ns: end_ns.checked_sub(start_ns)?, is_warm_up: false })
    }
}

/// The hook writes a mark as a list of these two fields.
#[derive(Debug, Deserialize)]
pub(super) struct MarkNote {
    pub(super) time_ns: u64,
    pub(super) name: String,
}

/// The blocks that held these addresses at this time have this role.
#[derive(Debug, Deserialize)]
pub(super) struct RoleLabel {
    pub(super) time_ns: u64,
    pub(super) device: String,
    pub(super) role: Role,
    pub(super) addresses: Vec<u64>,
    /// For each address, the number of its module in the notes, from 1. It is 0 if there is none.
    #[serde(default)]
    pub(super) modules: Vec<usize>,
}

/// What keeps the block alive that held this address at this time.
#[derive(Debug, Deserialize)]
pub(super) struct KeeperNote {
    pub(super) time_ns: u64,
    pub(super) device: String,
    pub(super) address: u64,
    pub(super) kind: KeeperKind,
    pub(super) path: String,
}

#[derive(Debug, Deserialize)]
pub(super) struct OlderBlock {
    pub(super) address: u64,
    pub(super) bytes: u64,
    pub(super) freed_ns: Option<u64>,
}

#[derive(Debug, Deserialize)]
pub(super) struct DeviceSizes {
    pub(super) total_bytes: u64,
    /// What the driver and other programs hold.
    pub(super) outside_bytes: u64,
}
