//! A plan: its options as bars against the card's room, the lines to paste, and what was left out.

use super::controls::copy_button;
use super::open_recordings::OpenRecordings;
use super::overview::statements;
use super::plan_trials::find_trial;
use super::plot::{band_class, swatch};
use super::url_names::show_in;
use super::viewer::Viewer;
use crate::questions;
use highwater_core::units::format_bytes;
use highwater_core::view::plan::HEADINGS;
use highwater_core::view::{PlanBar, PlanBars, PlanPart, PlanPartKind, Statement, Tab};
use leptos::prelude::*;

pub(super) fn plan(viewer: Viewer, recordings: OpenRecordings) -> impl IntoView {
    let plan = viewer.recording.query(|| Some(questions::plan_bars()));
    view! { <main class="page plan">{move || plan.get().map(|plan| content(viewer, recordings, &plan))}</main> }
}

fn content(viewer: Viewer, recordings: OpenRecordings, plan: &PlanBars) -> impl IntoView + use<> {
    let (recommended, others) = plan.recipes.split_at(plan.recommended_recipes);
    let others_title = if recommended.is_empty() { "Lines for each option" } else { "Lines for the other options" };
    view! {
        {statements(viewer, "verdict", std::slice::from_ref(&plan.verdict))}
        <section>
            {options_table(viewer, recordings, plan)}
            {legend(plan)}
            {paragraphs("quiet", &plan.notes)}
        </section>
        {paragraphs("warning", &plan.warnings)}
        <section aria-label="Lines to paste" hidden=plan.recipes.is_empty()>
            <h2>"Lines to paste"</h2>
            {recommended.iter().map(recipe).collect_view()}
            <details hidden=others.is_empty()>
                <summary>{others_title}</summary>
                {others.iter().map(recipe).collect_view()}
            </details>
        </section>
        <section aria-label="Left out" hidden=plan.skipped.is_empty()>
            <h2>"Left out"</h2>
            {statements(viewer, "fact", &plan.skipped)}
        </section>
    }
}

fn paragraphs(class: &'static str, texts: &[String]) -> impl IntoView + use<> {
    texts.iter().map(|text| view! { <p class=class>{text.clone()}</p> }).collect_view()
}

fn options_table(viewer: Viewer, recordings: OpenRecordings, plan: &PlanBars) -> impl IntoView + use<> {
    view! {
        <table aria-label="Options">
            <thead><tr>{HEADINGS.map(|heading| view! { <th scope="col">{heading}</th> })}</tr></thead>
            <tbody>{plan.bars.iter().map(|bar| row(viewer, recordings, bar)).collect_view()}</tbody>
        </table>
    }
}

fn row(viewer: Viewer, recordings: OpenRecordings, bar: &PlanBar) -> impl IntoView + use<> {
    let [change, peak, room_left, extra_cost, numerics] = bar.cells.clone();
    let parts = bar.parts.iter().map(segment).collect_view();
    let failure = RwSignal::new(None::<String>);
    let opened = bar.clone();
    let on_click = move |_| {
        if let Err(reason) = open_recording(viewer, recordings, &opened) {
            failure.set(Some(reason));
        }
    };
    view! {
        <tr class:estimate=bar.is_estimate>
            <td>
                <button class="option" on:click=on_click>
                    <span class="change">{change}</span>
                    <span class="bar" aria-hidden="true">{parts} <b style:left=percent(bar.room)></b></span>
                </button>
                {move || failure.get().map(|reason| view! { <p class="warning" role="alert">{reason}</p> })}
            </td>
            <td>{peak}</td>
            <td class:failed=!bar.fits>{room_left}</td>
            <td>{extra_cost}</td>
            <td>{numerics}</td>
        </tr>
    }
}

/// Shows the recording that a bar's figures come from, or says why it cannot.
fn open_recording(viewer: Viewer, recordings: OpenRecordings, bar: &PlanBar) -> Result<(), String> {
    let Some(name) = &bar.file else { return Err("This option's recording was not kept.".to_owned()) };
    let Some(trial) = untrack(|| find_trial(viewer.recording, name, &recordings.listed.get())) else {
        return Err(format!("This option's recording, {name}, is not open. Drop it here from the plan's folder."));
    };
    let tab = if bar.replayed_conf.is_some() { Tab::WhatIf } else { Tab::Overview };
    viewer.navigator.go(|state| {
        show_in(state, trial, Some(tab));
        state.conf = bar.replayed_conf.clone();
    });
    Ok(())
}

fn segment(part: &PlanPart) -> impl IntoView + use<> {
    let tooltip = format!("{} {}", part.kind.name, format_bytes(part.bytes));
    view! { <span class=part_class(&part.kind) style:width=percent(part.width) title=tooltip></span> }
}

fn part_class(kind: &PlanPartKind) -> String {
    match kind.band {
        Some(band) => band_class(band),
        None => "fragmentation".to_owned(),
    }
}

fn percent(share: f64) -> String {
    format!("{:.3}%", share * 100.0)
}

fn legend(plan: &PlanBars) -> impl IntoView + use<> {
    let has_estimates = plan.bars.iter().any(|bar| bar.is_estimate);
    view! {
        <div class="legend">
            {plan.legend.iter().map(|kind| swatch(part_class(kind), kind.name.clone())).collect_view()}
            {swatch("room", plan.room_label.clone())}
            {if has_estimates { Some(swatch("estimate", "estimated, and not run")) } else { None }}
        </div>
    }
}

fn recipe(recipe: &Statement) -> impl IntoView + use<> {
    let lines = recipe.text.clone();
    view! {
        <div class="recipe">
            <div class="head">
                <h3>{format!("For {}", recipe.title)}</h3>
                {copy_button("Copy", move || lines.clone())}
            </div>
            <pre>{recipe.text.clone()}</pre>
        </div>
    }
}
