//! The finding that memory grows from step to step.

use super::{Finding, FindingKind};
use crate::analysis::results::{Leak, LeakKind};
use crate::recording::{Keeper, KeeperKind};
use crate::report::Memory;
use crate::units::{format_bytes, format_plural, short_path};

/// Less than this in a step is a few numbers, such as the tokens that are generated or a list of losses.
const LEAST_BYTES_PER_STEP: u64 = 1024;

/// A leak that takes more steps than this to add as much as the peak will hardly end a run.
const MOST_STEPS_TO_DOUBLE: u64 = 1_000_000;

pub(super) fn leak(memory: &Memory) -> Option<Finding> {
    let largest = memory.leaks.first()?;
    let bytes_per_step: u64 = memory.leaks.iter().map(|leak| leak.bytes_per_step).sum();
    if bytes_per_step < LEAST_BYTES_PER_STEP.max(memory.live_at_peak.bytes / MOST_STEPS_TO_DOUBLE) {
        return None;
    }
    let steps = format_plural(largest.steps, "step");
    let total = format_bytes(bytes_per_step);
    let subject = if memory.device.is_empty() { "Memory".to_owned() } else { format!("Memory on {}", memory.device) };
    let growth = format!("{subject} grows by {total} per step over {steps}");
    let cause = match largest.kind {
        LeakKind::PilesUp => format!("allocations from {} are not freed", largest.place()),
        LeakKind::Swells => format!("a buffer from {} keeps being replaced by a larger one", largest.place()),
    };

    let mut message = if memory.leaks.len() == 1 {
        format!("{growth}, because {cause}.")
    } else {
        let places = format_plural(memory.leaks.len() as u64, "place");
        let largest_part = format_bytes(largest.bytes_per_step);
        format!("{growth}, in {places}. The largest leak is {largest_part} per step: {cause}.")
    };
    if let Some(keeper) = &largest.keeper {
        message += &format!(" {}", keeper.explain(largest.kind));
    }
    Some(Finding::new(FindingKind::Leak, Some(memory.device.clone()), message, largest.basis))
}

impl Keeper {
    /// Who keeps a leak, and what to do about it.
    fn explain(&self, leak: LeakKind) -> String {
        let name = self.name.as_deref().unwrap_or("a tensor from an earlier step");
        let blocks = if leak == LeakKind::Swells { "it" } else { "them" };
        match self.kind {
            KeeperKind::Variable => format!(
                "The variable {name} keeps {blocks}. Keep only a running total, or write each step's results out."
            ),
            KeeperKind::Attribute => {
                format!("The attribute {name} keeps {blocks}. Reset that attribute when a step is done with it.")
            }
            KeeperKind::Container => format!(
                "The container {name} keeps {blocks}. Store plain numbers in it, as from .item(), or empty it or limit \
                 its length."
            ),
            KeeperKind::AutogradGraph => format!(
                "The autograd graph of {name} keeps {blocks}. Use .detach() or .item() on what outlives a step, or \
                 compute it under torch.no_grad()."
            ),
            KeeperKind::Cycle => format!(
                "A reference cycle through {name} keeps {blocks} until Python's garbage collector runs. Break the \
                 cycle, for example with weakref, or call gc.collect() after each step."
            ),
        }
    }

    /// A few words for a table's cell.
    pub(crate) fn in_brief(&self) -> String {
        match (self.kind, &self.name) {
            (KeeperKind::AutogradGraph, Some(name)) => format!("the autograd graph of {name}"),
            (KeeperKind::Cycle, Some(name)) => format!("a reference cycle through {name}"),
            (_, Some(name)) => name.clone(),
            (_, None) => "an autograd graph".to_owned(),
        }
    }
}

impl Leak {
    /// Where the leak is: its source line, or else its op and module.
    pub(crate) fn place(&self) -> String {
        if let Some(site) = &self.site {
            return short_path(site).to_owned();
        }
        match (&self.op, &self.module) {
            (Some(op), Some(module)) => format!("{op} in {}", short_path(module)),
            (Some(op), None) => op.clone(),
            (None, _) => "code with no stack".to_owned(),
        }
    }
}
