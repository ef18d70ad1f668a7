//! The verdict of a dry run in words.

use super::{Link, Statement, Tab, Target};
use crate::report::{DryRunEnding, DryRunVerdict};
use crate::units::{format_bytes, format_flops, format_ns, format_plural, short_path};

/// A sentence names this many of the ops that were not counted.
const NAMED_OPS: usize = 3;

pub(super) fn verdict(dry_run: &DryRunVerdict) -> Statement {
    let at_least = if dry_run.ending == DryRunEnding::CutShort { "at least " } else { "" };
    let on_each =
        if dry_run.gpus > 1 { format!(" on {} of {} GPUs", dry_run.device, dry_run.gpus) } else { String::new() };
    let mut text = format!(
        "it needs {at_least}{}{on_each}, and {} leaves {}.",
        format_bytes(dry_run.needed_bytes),
        dry_run.card,
        format_bytes(dry_run.room_bytes)
    );
    if let Some(step) = dry_run.failure_step {
        text += &match (step > dry_run.steps, dry_run.steps) {
            (true, 0) if dry_run.ending == DryRunEnding::Finished => " It runs out".to_owned(),
            (true, 1..) if dry_run.ending == DryRunEnding::Finished => " It runs out after its last step".to_owned(),
            _ => format!(" It runs out in step {step}"),
        };
        if let Some(site) = &dry_run.failure_site {
            text += &format!(", at {}", short_path(site));
        }
        text.push('.');
    }

    let title = match dry_run.fits {
        Some(true) => "Fits",
        Some(false) => "Does not fit",
        None => {
            text = format!("the program ended early. Up to that point {text}");
            "Cannot tell"
        }
    };
    Statement { title: title.to_owned(), text, links: vec![Link::new("Memory", "", Target::tab(Tab::Memory))] }
}

/// Gives the work of a step, and the least time that the card could take for it.
pub(super) fn step_work(dry_run: &DryRunVerdict) -> Option<String> {
    let step = dry_run.step.as_ref()?;
    let is_incomplete = !step.uncounted_ops.is_empty();
    if is_incomplete && step.flops == 0 {
        let ops = list_of(&step.uncounted_ops);
        return Some(format!("The FLOPs of a step cannot be told, because the work of {ops} is unknown."));
    }
    let at_least = if is_incomplete { "at least " } else { "" };
    let on_each = if dry_run.gpus > 1 { " on each GPU" } else { "" };
    let mut text = format!(
        "A step computes {at_least}{}{on_each}, and reads and writes at least {}.",
        format_flops(step.flops),
        format_bytes(step.bytes)
    );
    if let Some(least_ns @ 1..) = step.least_ns {
        text += &format!(
            " On {} it cannot take less than {}. That is a bound from the card's peak rates, and a real step is slower.",
            dry_run.card,
            format_ns(least_ns)
        );
    }
    if step.collective_bytes > 0 {
        text +=
            &format!(" Its collectives exchange {}, whose time is not counted.", format_bytes(step.collective_bytes));
    }
    if is_incomplete {
        text += &format!(" These figures leave out {}, whose work is unknown.", list_of(&step.uncounted_ops));
    }
    Some(text)
}

fn list_of(ops: &[String]) -> String {
    match ops {
        [] => String::new(),
        [only] => only.clone(),
        [first @ .., last] if ops.len() <= NAMED_OPS => format!("{} and {last}", first.join(", ")),
        _ => {
            let others = format_plural((ops.len() - NAMED_OPS) as u64, "other op");
            format!("{} and {others}", ops[..NAMED_OPS].join(", "))
        }
    }
}

/// Says which figures are exact and which are not.
pub(super) fn estimates(dry_run: &DryRunVerdict) -> String {
    let estimates = dry_run.estimates;
    let mut text = format!(
        "This is a dry run: the allocations are PyTorch's own, but no GPU ran them. The card's room allows an estimated \
         {} for the CUDA context",
        format_bytes(estimates.context_bytes)
    );
    if estimates.nccl_bytes > 0 {
        text += &format!(" and {} for NCCL's buffers", format_bytes(estimates.nccl_bytes));
    }
    text.push('.');
    if estimates.cudnn_workspace_bytes > 0 {
        text += &format!(
            " cuDNN's workspace is not counted. It may take an estimated {} more, or less with slower algorithms.",
            format_bytes(estimates.cudnn_workspace_bytes)
        );
    }
    if estimates.rnn_reserve_bytes > 0 {
        text += &format!(
            " The activations of recurrent layers are counted, but are an estimate: up to {} for each call.",
            format_bytes(estimates.rnn_reserve_bytes)
        );
    }
    text
}
