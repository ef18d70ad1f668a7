//! A plan in words and cells.

use super::Statement;
use crate::Basis;
use crate::plan::{Measurement, OptionKind, Plan, PlanOption};
use crate::units::{format_bytes, format_count, format_percent};

pub const HEADINGS: [&str; 5] = ["Change", "Peak", "Room left", "Extra cost", "Numerics"];

/// A step's FLOPs count as unchanged within this share.
const SAME_FLOPS_SHARE: f64 = 0.005;

/// Unless all are asked for, the lines of this many options are shown.
const SHOWN_RECIPES: usize = 3;

/// Whether the program fits as it is, and what is the cheapest way to make it.
pub fn verdict(plan: &Plan) -> Statement {
    let current = &plan.current;
    let at_value = match (&plan.placeholder, plan.value) {
        (Some(name), Some(value)) => format!("At {name} {} the", format_count(value)),
        _ => "The".to_owned(),
    };
    let on_each = if plan.gpus > 1 { format!(" on each of {} GPUs", plan.gpus) } else { String::new() };
    let mut sentences = Vec::from_iter(largest_value(plan));
    sentences.push(format!(
        "{at_value} program needs {}{on_each}, and {} leaves {}.",
        format_bytes(current.needed_bytes),
        plan.card,
        format_bytes(current.room_bytes)
    ));
    sentences.extend(advice(plan));
    let title = match (current.fits, plan.fits) {
        (true, _) => "Fits",
        (false, true) => "Can fit",
        (false, false) if plan.is_interrupted => "Cannot tell",
        (false, false) => "Nothing fits",
    };
    Statement { title: title.to_owned(), text: sentences.join(" "), links: Vec::new() }
}

fn largest_value(plan: &Plan) -> Option<String> {
    let name = plan.placeholder.as_ref()?;
    match plan.largest_value? {
        0 if plan.value == Some(1) => None,
        0 => Some(format!("As it is, the program does not fit even at {name} 1.")),
        value => Some(format!("As it is, the largest {name} that fits is {}.", format_count(value))),
    }
}

fn advice(plan: &Plan) -> Option<String> {
    if plan.current.fits {
        return None;
    }
    let mut proven = plan.options.iter().filter(|option| option.is_proven() && option.kind != OptionKind::Batch);
    if let Some(best) = proven.next() {
        return Some(format!("The cheapest change that makes it fit is: {}.", best.change));
    }
    Some(match plan.options.iter().find(|option| option.fits && !option.is_proven()) {
        Some(estimate) => {
            format!("No change that was tried makes it fit, but by an estimate, {} would.", estimate.change)
        }
        None => "No change that was tried makes it fit.".to_owned(),
    })
}

/// An option's cells, under [`HEADINGS`].
pub fn cells(option: &PlanOption) -> [String; 5] {
    let change = match option.basis {
        Basis::Estimated | Basis::Replayed => format!("{} ({})", option.change, option.basis),
        _ => option.change.clone(),
    };
    let numerics = if option.alters_numerics { "altered" } else { "same" };
    [
        change,
        option.peak.requested_bytes.map(format_bytes).unwrap_or_default(),
        room_left(option.fits, option.needed_bytes, option.room_bytes),
        extra_cost(option),
        numerics.to_owned(),
    ]
}

fn room_left(fits: bool, needed_bytes: u64, room_bytes: u64) -> String {
    if fits {
        format_bytes(room_bytes.saturating_sub(needed_bytes))
    } else {
        format!("{} short", format_bytes(needed_bytes.saturating_sub(room_bytes)))
    }
}

fn extra_cost(option: &PlanOption) -> String {
    let (Some(extra_flops), Some(flops)) = (option.extra_flops, option.flops) else { return "unknown".to_owned() };
    let mut costs = Vec::new();
    let share = extra_flops as f64 / (flops as f64 - extra_flops as f64).max(1.0);
    if share.abs() >= SAME_FLOPS_SHARE {
        costs.push(format!("{}{} FLOPs", if share > 0.0 { "+" } else { "-" }, format_percent(share.abs())));
    }
    if let Some(bytes @ 1..) = option.extra_traffic_bytes {
        costs.push(format!("+{} traffic", format_bytes(bytes.unsigned_abs())));
    }
    if costs.is_empty() { "none".to_owned() } else { costs.join(", ") }
}

/// One trial's result, for a line of progress.
pub fn trial_result(run: &Measurement) -> String {
    let verdict = if run.fits { "fits, with" } else { "does not fit:" };
    let room = room_left(run.fits, run.needed_bytes, run.room_bytes);
    let left = if run.fits { " left" } else { "" };
    format!("needs {}, and {verdict} {room}{left}", format_bytes(run.needed_bytes))
}

/// The options whose lines are worth showing: the cheapest of each kind that fits, if the program needs one.
pub fn recipes(plan: &Plan, wants_all: bool) -> Vec<&PlanOption> {
    let with_lines = plan.options.iter().filter(|option| !option.lines.is_empty());
    if wants_all {
        return with_lines.collect();
    }
    let mut recipes: Vec<&PlanOption> = Vec::new();
    for option in with_lines.filter(|option| option.fits && !plan.current.fits) {
        if recipes.len() < SHOWN_RECIPES && recipes.iter().all(|shown| shown.kind != option.kind) {
            recipes.push(option);
        }
    }
    recipes
}

/// How to read the table, and what else the reader must know.
pub fn notes(plan: &Plan) -> Vec<String> {
    let mut notes = Vec::new();
    if plan.is_interrupted {
        notes.push("The plan was stopped, so it has only the trials that had finished.".to_owned());
    }
    notes.extend(plan.notes.iter().cloned());
    notes.push(
        "The peak is that of the live tensors, and the room left also allows for fragmentation. Each row comes from a \
         dry run unless it says otherwise, so cuDNN's workspace is not counted."
            .to_owned(),
    );
    notes
}

pub fn fitting_cards(plan: &Plan) -> String {
    let subject = match (&plan.placeholder, plan.value) {
        (Some(name), Some(value)) => format!("At {name} {} and with no other change,", format_count(value)),
        _ => "As it is,".to_owned(),
    };
    if plan.fitting_cards.is_empty() {
        return format!("{subject} the program fits on none of the known cards.");
    }
    format!("{subject} the program would fit on these cards, going by their sizes: {}.", plan.fitting_cards.join(", "))
}
