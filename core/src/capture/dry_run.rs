//! Turns the history of a program that ran on the virtual GPU into the recording of a dry run.

use super::Notes;
use super::notes::StopReason;
use crate::cards::{self, Card};
use crate::recording::{Accelerator, Basis, DryRun, DryRunEnding, DryRunEstimates, Recording, WarningKind};
use crate::units::format_plural;

/// What the command knows of a dry run, beside the hook's notes.
#[derive(Debug, Clone, Copy)]
pub struct DryRunSetup<'a> {
    pub card: &'a Card,
    /// Whether `--capacity` replaced the card's size.
    pub has_custom_size: bool,
    pub has_program_failed: bool,
    /// The calls that the virtual GPU refused.
    pub unsupported_calls: &'a [String],
}

pub fn mark_dry_run(recording: &mut Recording, notes: &Notes, setup: &DryRunSetup) {
    let Some(dry_run) = &notes.dry_run else { return };
    let ending = match dry_run.stopped_for {
        Some(StopReason::Steps) => DryRunEnding::Stopped,
        None if notes.has_ended && !setup.has_program_failed => DryRunEnding::Finished,
        Some(StopReason::Loop) | None => DryRunEnding::CutShort,
    };
    let card = setup.card;
    recording.dry_run = Some(DryRun {
        card: if setup.has_custom_size { format!("{} of the given size", card.title) } else { card.title.to_owned() },
        gpus: dry_run.gpus,
        steps: dry_run.steps,
        ending,
        estimates: DryRunEstimates {
            context_bytes: card.context_bytes(),
            nccl_bytes: if dry_run.gpus > 1 { cards::NCCL_BYTES } else { 0 },
            cudnn_workspace_bytes: dry_run.cudnn_workspace_bytes,
            rnn_reserve_bytes: dry_run.rnn_reserve_bytes,
        },
    });
    recording.accelerator = Some(Accelerator { name: card.device_name.to_owned(), ..Accelerator::default() });
    if let Some(step_calls) = &dry_run.step_calls {
        step_calls.add_to(recording);
    }

    if ending == DryRunEnding::Stopped {
        recording.warnings.add(WarningKind::StoppedEarly, || {
            format!(
                "The program was stopped after {}, so later phases, such as evaluation, were not seen. Pass --steps all \
                 to run it to its end.",
                format_plural(dry_run.steps, "step")
            )
        });
    }
    if !setup.unsupported_calls.is_empty() {
        recording.warnings.add(WarningKind::UnsupportedCall, || {
            format!(
                "The program called {}, which the virtual GPU does not support.",
                setup.unsupported_calls.join(", ")
            )
        });
    }
    for memory in &mut recording.memory {
        memory.requested_basis = Some(Basis::DryRun);
        memory.allocated_basis = Some(Basis::DryRun);
        memory.reserved_basis = Some(Basis::DryRun);
    }
    // The verdict says how much of the run was seen.
    recording.coverage = None;
    remove_clock(recording);
}

/// The times are those of a host whose kernels do nothing, and would be mistaken for the GPU's. Only the order stays.
fn remove_clock(recording: &mut Recording) {
    for memory in &mut recording.memory {
        memory.times_ns.clear();
        memory.end_ns = None;
    }
    recording.steps.clear();
    recording.origin_unix_ns = None;
}
