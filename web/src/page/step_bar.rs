//! Draws the time of a step as one stacked bar, over a legend with each part's time.

use super::plot::swatch;

use highwater_core::report::{Category, IdleCause};
use highwater_core::units::format_ns;
use highwater_core::view::{StepBar, StepPart, StepPartKind};
use leptos::prelude::*;

/// A part that is narrower than this share of the bar has no room for its name.
const MIN_NAMED_WIDTH: f64 = 0.07;

pub(super) fn step_bar(bar: &StepBar) -> impl IntoView + use<> {
    let keys = bar.parts.iter().map(|part| swatch(part_class(part.kind), label(part)));
    view! {
        <section aria-label="Step time">
            <h2>{bar.title.clone()}</h2>
            <div class="stacked" aria-hidden="true">{bar.parts.iter().map(segment).collect_view()}</div>
            <div class="legend">{keys.collect_view()}</div>
            {bar.notes.iter().map(|note| view! { <p class="quiet">{note.clone()}</p> }).collect_view()}
        </section>
    }
}

fn segment(part: &StepPart) -> impl IntoView + use<> {
    let percent = part.width * 100.0;
    let text = if part.width < MIN_NAMED_WIDTH { String::new() } else { format!("{percent:.0}% {}", part.name) };
    view! { <span class=part_class(part.kind) style:width=format!("{percent:.3}%") title=label(part)>{text}</span> }
}

fn label(part: &StepPart) -> String {
    format!("{} {}", part.name, format_ns(part.duration_ns))
}

/// The style table's class for the colour of a kind of work.
pub(super) fn category_class(category: Category) -> String {
    format!("work-{category}")
}

fn part_class(kind: StepPartKind) -> String {
    match kind {
        StepPartKind::Work(category) => category_class(category),
        StepPartKind::Idle(IdleCause::DataLoading) => "idle loading".to_owned(),
        StepPartKind::Idle(IdleCause::Sync) => "idle sync".to_owned(),
        StepPartKind::Idle(IdleCause::Launch) => "idle launch".to_owned(),
        StepPartKind::Idle(_) => "idle".to_owned(),
        StepPartKind::Rest => "reserved".to_owned(),
    }
}
