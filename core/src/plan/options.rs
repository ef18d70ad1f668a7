//! Makes options of measurements, and ranks them by what they cost.

use super::change::{self, OptionKind};
use super::{BATCH, Change, Measurement, PlanOption, Variant};
use crate::Basis;
use crate::cards::{Card, NCCL_BYTES};

/// Extra FLOPs of less than one part in this many of a step's count as none.
const NEGLIGIBLE_FLOPS_PARTS: u64 = 100;

/// The option of a run with these changes. `current` is the run without any.
pub(super) fn of_run(changes: &[Change], run: &Measurement, current: &Measurement) -> PlanOption {
    let extra = |own: Option<u64>, before: Option<u64>| own?.checked_signed_diff(before?);
    let mut lines = run.facts.lines.clone();
    for change in changes {
        if let Change::Allocator { conf } = change {
            lines = format!("{}\n{lines}", allocator_lines(conf));
        }
    }
    PlanOption {
        kind: match changes {
            [] => OptionKind::Unchanged,
            [change] => change.kind(),
            _ => OptionKind::Combination,
        },
        change: change::describe(changes),
        changes: changes.to_vec(),
        fits: run.fits,
        basis: Basis::DryRun,
        peak: run.peak,
        needed_bytes: run.needed_bytes,
        room_bytes: run.room_bytes,
        gpus: run.gpus,
        extra_flops: extra(run.flops, current.flops),
        flops: run.flops,
        extra_traffic_bytes: extra(run.collective_bytes, current.collective_bytes),
        alters_numerics: changes.iter().any(Change::alters_numerics),
        lines: lines.trim_end().to_owned(),
        roles: run.roles.clone(),
        file: Some(run.file.clone()),
    }
}

fn allocator_lines(conf: &str) -> String {
    format!("# Before the first use of CUDA:\nimport os\nos.environ[\"PYTORCH_CUDA_ALLOC_CONF\"] = \"{conf}\"")
}

/// The option of a smaller value. The work for one sample stays the same, so it has no extra FLOPs.
pub(super) fn of_value(placeholder: &str, value: u64, run: &Measurement, wanted: Option<u64>) -> PlanOption {
    let change = Change::Value { placeholder: placeholder.to_owned(), value };
    let mut lines = format!("# Run the command with {value} in place of {{{placeholder}}}.");
    if let Some(wanted) = wanted.filter(|_| placeholder == BATCH) {
        let passes = wanted.div_ceil(value);
        let batch = wanted.div_ceil(passes);
        lines += &format!("\n# To keep a batch of {wanted}, accumulate the gradients of {passes} batches of {batch}.");
        lines += "\n# They then stay in memory through each forward pass, so confirm that with `highwater dry-run`.";
    }
    PlanOption { lines, ..of_run(&[change], run, run) }
}

pub(super) fn of_variant(variant: &Variant, current: &Measurement) -> PlanOption {
    let mut option = PlanOption {
        fits: variant.needed_bytes <= current.room_bytes,
        basis: variant.basis,
        peak: variant.peak,
        needed_bytes: variant.needed_bytes,
        roles: variant.roles.clone(),
        ..of_run(std::slice::from_ref(&variant.change), current, current)
    };
    if variant.basis == Basis::Estimated {
        option.lines = current.facts.lines_for_estimates.get(variant.change.name()).cloned().unwrap_or_default();
        option.extra_flops = None;
    }
    option
}

/// Puts the options that fit first. More cards cost the most, then other results, then FLOPs and then traffic.
pub(super) fn rank(options: &mut [PlanOption]) {
    options.sort_by_key(|option| {
        let negligible_flops = option.flops.unwrap_or(0) / NEGLIGIBLE_FLOPS_PARTS;
        let extra_flops = option.extra_flops.filter(|extra| *extra > 0 && extra.unsigned_abs() > negligible_flops);
        let extra_traffic = option.extra_traffic_bytes.filter(|extra| *extra > 0);
        let cost = (option.gpus, option.alters_numerics, extra_flops, extra_traffic, option.kind);
        (!option.is_proven(), !option.fits, cost)
    });
}

/// The cards that leave enough room for a run, the smallest first. Another card's libraries may need a little more.
pub(super) fn fitting_cards(run: &Measurement) -> Vec<String> {
    let nccl_bytes = if run.gpus > 1 { NCCL_BYTES } else { 0 };
    let has_room = |card: &&Card| run.needed_bytes + card.context_bytes() + nccl_bytes <= card.usable_bytes();
    let mut cards: Vec<&Card> = Card::for_dry_runs().filter(has_room).collect();
    cards.retain(|card| card.peak.bf16.is_some() || !run.uses_bfloat16);
    cards.sort_by_key(|card| card.usable_mib);
    cards.into_iter().map(|card| card.key.to_owned()).collect()
}
