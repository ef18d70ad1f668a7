//! The verdict of a dry run: whether the program fits on the card, and how much it needs.

use super::{Finding, FindingKind, Memory, OomCause};
use crate::alloc::Policy;
use crate::cards::Card;
use crate::cost::work::least_ns;
use crate::recording::{Category, DryRunEnding, DryRunEstimates, Recording};
use crate::replay::{Setup, Trace};
use crate::units::format_bytes;
use serde::{Deserialize, Serialize};

/// The search for what a program needs ends when it is known to one part in this many, which is as exact as it is shown.
const SEARCH_PRECISION: u64 = 2000;

/// Whether the program of a dry run fits on its card.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DryRunVerdict {
    /// The card as a sentence names it, as in "an RTX 4090".
    pub card: String,
    /// How many such cards the program was given.
    pub gpus: u32,
    /// How many steps the program took.
    pub steps: u64,
    /// How the program ended.
    pub ending: DryRunEnding,
    /// `None` if the program was cut short before it ran out of memory, so that this cannot be told.
    pub fits: Option<bool>,
    /// The device that the other fields describe: one that ran out, else the one with the highest peak.
    pub device: String,
    /// The least room in which a replay of the requests completes, fragmentation included.
    pub needed_bytes: u64,
    /// What the card leaves for the framework, after the estimates of the context and of NCCL.
    pub room_bytes: u64,
    /// The step in which the first request fails, counting from 1.
    pub failure_step: Option<u64>,
    /// The source line of that request.
    pub failure_site: Option<String>,
    /// The memory that a dry run cannot know exactly.
    pub estimates: DryRunEstimates,
    /// The work of one step on one card, if a step could be counted.
    #[serde(default)]
    pub step: Option<DryRunStep>,
}

/// What one steady step of a dry run computes and moves, on one card.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DryRunStep {
    /// The FLOPs of its matrix products, convolutions and attention, recomputation included.
    pub flops: u64,
    /// The bytes that its ops must read and write, where their arguments tell that.
    pub bytes: u64,
    /// The sizes of its collectives added up, each by the larger of its input and its output.
    pub collective_bytes: u64,
    /// No run of the step on the card can be faster than this. It leaves the collectives out.
    pub least_ns: Option<u64>,
    /// The ops that may have FLOPs which `flops` lacks, in alphabetical order.
    pub uncounted_ops: Vec<String>,
}

impl DryRunStep {
    fn of(recording: &Recording) -> Option<Self> {
        if recording.workloads.of_step.is_empty() {
            return None;
        }
        let card = recording.accelerator.as_ref().and_then(|gpu| Card::described_as(&gpu.name, None, None));
        let mut step = Self { least_ns: card.map(|_| 0), ..Self::default() };
        for counted in &recording.workloads.of_step {
            let workload = &recording.workloads[counted.workload];
            let add = |total: &mut u64, amount: Option<u64>| {
                *total = total.saturating_add(amount.unwrap_or(0).saturating_mul(counted.count));
            };
            if workload.category.is_none_or(Category::is_product) {
                add(&mut step.flops, workload.flops);
                if workload.flops.is_none() {
                    step.uncounted_ops.push(recording.strings[workload.op].to_owned());
                }
            }
            add(&mut step.bytes, workload.bytes);
            add(&mut step.collective_bytes, workload.collective.and_then(|collective| collective.bytes));
            if let Some(total_ns) = &mut step.least_ns {
                add(total_ns, card.map(|card| least_ns(workload, card)));
            }
        }
        step.uncounted_ops.sort();
        step.uncounted_ops.dedup();
        Some(step)
    }
}

impl DryRunVerdict {
    /// `memory` describes the recording's device at position `device`. Returns `None` if this is no dry run.
    pub(super) fn of(recording: &Recording, device: usize, memory: &Memory) -> Option<Self> {
        let dry_run = recording.dry_run.as_ref()?;
        let history = &recording.memory[device];
        let room_bytes = history.size_bytes?.saturating_sub(history.outside_bytes?);
        let failure = memory.ooms.first();
        let reserved_bytes = memory.peak.reserved_bytes?;
        // In a long run, the history may no longer reach back to the request that first took too much.
        let has_run_out = failure.is_some() || reserved_bytes > room_bytes;
        let fits = match dry_run.ending {
            _ if has_run_out => Some(false),
            DryRunEnding::CutShort => None,
            DryRunEnding::Finished | DryRunEnding::Stopped => Some(true),
        };

        let mut too_little_bytes = memory.peak.requested_bytes?;
        if reserved_bytes > room_bytes {
            too_little_bytes = too_little_bytes.max(room_bytes);
        }
        let needed_bytes = match Trace::of(recording, device) {
            Some(trace) => least_room(&trace, &Policy::nearest_to(recording), too_little_bytes, reserved_bytes),
            None => reserved_bytes,
        };
        let steps_before = |events: u64| history.step_ends.partition_point(|end| *end < events) as u64;
        Some(Self {
            card: dry_run.card.clone(),
            gpus: dry_run.gpus,
            steps: dry_run.steps,
            ending: dry_run.ending,
            fits,
            device: memory.device.clone(),
            needed_bytes,
            room_bytes,
            failure_step: failure.map(|oom| {
                let steps_not_kept = dry_run.steps.saturating_sub(history.step_ends.len() as u64);
                steps_not_kept.saturating_add(steps_before(oom.events) + 1)
            }),
            failure_site: failure.and_then(|oom| oom.site.clone()),
            estimates: dry_run.estimates,
            step: DryRunStep::of(recording),
        })
    }

    /// The first failure may look like one of fragmentation, while the rest of the run shows that the card is too small.
    pub(super) fn qualify_failure(&self, memory: &Memory, findings: &mut [Finding]) {
        let live_bytes = memory.peak.requested_bytes.unwrap_or(0);
        let blames_another_cause = memory.ooms.iter().any(|oom| oom.cause != OomCause::Capacity);
        if live_bytes <= self.room_bytes || !blames_another_cause {
            return;
        }
        for finding in findings {
            if finding.kind == FindingKind::OutOfMemory && finding.device.as_ref() == Some(&memory.device) {
                finding.message += &format!(
                    " Mending that would not be enough, since the program goes on to hold {} at once.",
                    format_bytes(live_bytes)
                );
            }
        }
    }
}

/// The reserved peak overstates the need, since the allocator gives its cache back before it fails. This bisects between
/// a size that is too little and one that is enough.
pub(crate) fn least_room(trace: &Trace, policy: &Policy, mut too_little_bytes: u64, mut enough_bytes: u64) -> u64 {
    let mut setup = Setup::new(policy.clone());
    while enough_bytes.saturating_sub(too_little_bytes) > (enough_bytes / SEARCH_PRECISION).max(1) {
        setup.capacity_bytes = too_little_bytes.midpoint(enough_bytes);
        if trace.replay(&setup).oom.is_some() {
            too_little_bytes = setup.capacity_bytes;
        } else {
            enough_bytes = setup.capacity_bytes;
        }
    }
    enough_bytes
}
