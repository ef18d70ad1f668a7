//! What one dry run tells a plan.

use super::{Change, RoleBytes, estimates};
use crate::alloc::Policy;
use crate::analysis::Analysis;
use crate::fit::alternatives::alternatives;
use crate::replay::{Setup, Trace};
use crate::report::{Bytes, DryRunEnding, Report, least_room};
use crate::{Basis, Recording, Warning};
use serde::Deserialize;
use std::collections::BTreeMap;

/// What the hook has found out about the program.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct ProgramFacts {
    /// How many repeated blocks its model has.
    pub blocks: u64,
    /// Why a change does not apply, or could not be made, by the change's name.
    pub obstacles: BTreeMap<String, String>,
    /// What to paste to make this run's changes by hand.
    pub lines: String,
    /// The same for each change that can only be estimated, by its name.
    pub lines_for_estimates: BTreeMap<String, String>,
    /// The most classes that a cross-entropy loss was computed over.
    pub loss_classes: Option<u64>,
}

#[derive(Debug, Clone, Default)]
pub struct Measurement {
    /// The card as a sentence names it.
    pub card: String,
    pub gpus: u32,
    pub fits: bool,
    pub peak: Bytes,
    pub needed_bytes: u64,
    pub room_bytes: u64,
    /// The sum of all requests. It grows with a placeholder even while the peak does not.
    pub total_requested_bytes: u64,
    pub flops: Option<u64>,
    pub collective_bytes: Option<u64>,
    pub uses_bfloat16: bool,
    pub roles: Vec<RoleBytes>,
    pub variants: Vec<Variant>,
    pub facts: ProgramFacts,
    pub warnings: Vec<Warning>,
    /// The name of its recording.
    pub file: String,
}

/// What a run would need with one more change, as worked out from its recording.
#[derive(Debug, Clone)]
pub struct Variant {
    pub change: Change,
    pub basis: Basis,
    pub peak: Bytes,
    pub needed_bytes: u64,
    pub roles: Vec<RoleBytes>,
}

impl Measurement {
    /// Returns `None` unless the recording is of a dry run that went on to its end.
    pub(crate) fn of(analysis: Analysis, report: &Report, facts: ProgramFacts) -> Option<Self> {
        let verdict = report.dry_run.as_ref().filter(|verdict| verdict.ending != DryRunEnding::CutShort)?;
        let position = report.main_device()?;
        let device = analysis.device(position)?;
        let memory = &report.memory[position];
        let blocks = device.memory.allocations.rows();
        let mut measurement = Self {
            card: verdict.card.clone(),
            gpus: verdict.gpus,
            fits: verdict.fits?,
            peak: memory.peak,
            needed_bytes: verdict.needed_bytes,
            room_bytes: verdict.room_bytes,
            total_requested_bytes: blocks.iter().map(|block| block.requested).fold(0, u64::saturating_add),
            flops: verdict.step.as_ref().map(|step| step.flops),
            collective_bytes: verdict.step.as_ref().map(|step| step.collective_bytes),
            uses_bfloat16: uses_bfloat16(analysis.recording),
            roles: memory
                .live_at_peak
                .roles
                .iter()
                .map(|share| RoleBytes { role: share.role, bytes: share.bytes })
                .collect(),
            variants: Vec::new(),
            facts,
            warnings: report.warnings.clone(),
            file: report.file.clone(),
        };
        measurement.variants.extend(measurement.best_allocator(analysis.recording, position));
        measurement.variants.extend(estimates::variants(device, &measurement));
        Some(measurement)
    }

    /// The allocator's setting that needs the least room, if it needs less than the present one.
    fn best_allocator(&self, recording: &Recording, device: usize) -> Option<Variant> {
        let trace = Trace::of(recording, device)?;
        let live_bytes = self.peak.requested_bytes?;
        let mut best = None;
        let mut least_bytes = self.needed_bytes;
        for policy in alternatives(&Policy::nearest_to(recording)) {
            // Settings that only tie with an earlier one are passed over after a single replay.
            let setup = Setup { capacity_bytes: least_bytes - least_bytes / TIE_PARTS, ..Setup::new(policy.clone()) };
            if trace.replay(&setup).oom.is_none() {
                least_bytes = least_room(&trace, &policy, live_bytes, setup.capacity_bytes);
                best = Some(policy);
            }
        }
        let policy = best?;
        let change = Change::Allocator { conf: policy.conf() };
        let outcome = trace.replay(&Setup { capacity_bytes: least_bytes.max(self.room_bytes), ..Setup::new(policy) });
        if outcome.oom.is_some() {
            return None;
        }
        let roles = self.roles.clone();
        Some(Variant { change, basis: Basis::Replayed, peak: outcome.peak, needed_bytes: least_bytes, roles })
    }

    pub(super) fn variant(&self, change: &str) -> Option<&Variant> {
        self.variants.iter().find(|variant| variant.change.name() == change)
    }
}

/// A setting that saves less than one part in this many is no better.
const TIE_PARTS: u64 = 500;

fn uses_bfloat16(recording: &Recording) -> bool {
    recording.annotations.rows().iter().any(|tensor| tensor.dtype == Some(crate::tensor::DataType::BFLOAT16))
}
