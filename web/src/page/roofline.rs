//! The Roofline tab: a step's time, and each op's rate under the card's ceilings. Lengths are in pixels.

use super::controls::{Labelled, select, shorten};
use super::plot::swatch;
use super::step_bar::{category_class, step_bar};
use super::table::table;
use super::viewer::Viewer;
use crate::questions;
use highwater_core::view::{PlotLabel, RooflineCeiling, RooflinePlot, RooflinePoint, Speed};
use leptos::{ev, prelude::*};
use std::collections::BTreeSet;

const MIN_RADIUS: f64 = 3.0;
const MAX_RADIUS: f64 = 17.0;
/// The gap between a point and its name.
const NAME_GAP: f64 = 4.0;
const MAX_NAME_CHARACTERS: usize = 32;
/// A point further to the right than this share of the plot has its name on its left.
const LEFT_NAME_SHARE: f64 = 0.6;
const HINT: &str = "A point's area shows its time. Point at one for its figures, and click it to see its longest call.";

pub(super) fn roofline(viewer: Viewer) -> impl IntoView {
    let card = viewer.navigator.watch(|state| state.card.clone());
    let speed = viewer.recording.query(move || Some(questions::speed(card.get())));
    // The list is drawn only once, so that it keeps the keyboard's focus when another card is chosen.
    let cards = Memo::new(move |_| speed.get().map(|speed| speed.cards.clone()).unwrap_or_default());
    view! {
        <main class="page speed">
            {move || speed.get()?.step.as_ref().map(step_bar)}
            <section>
                <div class="head">
                    <h2>"Roofline"</h2>
                    {move || card_chooser(viewer, cards.get(), card)}
                </div>
                {move || speed.get().map(|speed| plot_and_sentences(viewer, &speed))}
            </section>
            {move || speed.get().map(|speed| table(viewer, &speed.ops))}
        </main>
    }
}

fn card_chooser(viewer: Viewer, cards: Vec<String>, current: Memo<Option<String>>) -> Option<impl IntoView> {
    if cards.is_empty() {
        return None;
    }
    let mut options = vec![Labelled::new(None, "The recording's card")];
    options.extend(cards.into_iter().map(|card| Labelled::new(Some(card.clone()), card)));
    Some(select("Card", options, current.into(), move |card| viewer.navigator.go(|state| state.card = card)))
}

fn plot_and_sentences(viewer: Viewer, speed: &Speed) -> impl IntoView + use<> {
    view! {
        {speed.plot.as_ref().map(|plot| picture(viewer, plot))}
        <p>{speed.sentences.join(" ")}</p>
    }
}

/// Places are percentages, so that the plot takes any width while its text keeps its size.
fn picture(viewer: Viewer, plot: &RooflinePlot) -> impl IntoView + use<> {
    let description = RwSignal::new(HINT.to_owned());
    let categories: BTreeSet<_> = plot.points.iter().map(|point| point.category).collect();
    let keys = categories.into_iter().map(|category| swatch(category_class(category), category.to_string()));
    view! {
        <div class="roofline">
            <svg width="100%" height="100%" role="group" aria-label="Roofline">
                {plot.rate_ticks.iter().map(rate_tick).collect_view()}
                {plot.intensity_ticks.iter().map(intensity_tick).collect_view()}
                <text x="50%" y="100%" dy="36" text-anchor="middle">"FLOPs per byte moved"</text>
                {plot.ceilings.iter().map(ceiling).collect_view()}
                {plot.points.iter().map(|point| dot(viewer, point, description)).collect_view()}
                {plot.points.iter().filter(|point| point.is_named).map(name).collect_view()}
            </svg>
        </div>
        <div class="legend">{keys.collect_view()} {plot.bandwidth.clone().map(|text| swatch("line slope", text))}</div>
        <p class="quiet readout">{description}</p>
    }
}

fn from_left(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}

fn from_bottom(share: f64) -> String {
    from_left(1.0 - share)
}

fn rate_tick(tick: &PlotLabel) -> impl IntoView + use<> {
    let y = from_bottom(tick.share);
    view! {
        <line class="grid" x1="0" x2="100%" y1=y.clone() y2=y.clone() />
        <text x="-8" y=y dy="4" text-anchor="end">{tick.text.clone()}</text>
    }
}

fn intensity_tick(tick: &PlotLabel) -> impl IntoView + use<> {
    let x = from_left(tick.share);
    view! {
        <line class="grid" x1=x.clone() x2=x.clone() y1="0" y2="100%" />
        <text x=x y="100%" dy="18" text-anchor="middle">{tick.text.clone()}</text>
    }
}

fn ceiling(ceiling: &RooflineCeiling) -> impl IntoView + use<> {
    let RooflineCeiling { start, ridge, .. } = *ceiling;
    let top = move || from_bottom(ridge.y);
    view! {
        <g class="ceiling">
            <line x1=from_left(start.x) y1=from_bottom(start.y) x2=from_left(ridge.x) y2=top() />
            <line x1=from_left(ridge.x) y1=top() x2="100%" y2=top() />
            <text x="100%" y=top() dx="-4" dy="-5" text-anchor="end">{ceiling.label.clone()}</text>
        </g>
    }
}

fn radius(point: &RooflinePoint) -> f64 {
    (MAX_RADIUS * point.size).max(MIN_RADIUS)
}

/// The costliest points come first, so the Tab key reaches them first, and smaller ones lie on top of them.
fn dot(viewer: Viewer, point: &RooflinePoint, description: RwSignal<String>) -> impl IntoView + use<> {
    let target = point.target;
    let own_description = StoredValue::new(point.description.clone());
    let follow_by_key = move |event: ev::KeyboardEvent| {
        if matches!(event.key().as_str(), "Enter" | " ") {
            event.prevent_default();
            viewer.navigator.follow(target);
        }
    };
    view! {
        <circle
            class=category_class(point.category)
            cx=from_left(point.place.x)
            cy=from_bottom(point.place.y)
            r=format!("{:.1}", radius(point))
            role="button"
            tabindex="0"
            aria-label=point.description.clone()
            on:pointerenter=move |_| description.set(own_description.get_value())
            on:focus=move |_| description.set(own_description.get_value())
            on:click=move |_| viewer.navigator.follow(target)
            on:keydown=follow_by_key
        />
    }
}

fn name(point: &RooflinePoint) -> impl IntoView + use<> {
    let distance = radius(point) + NAME_GAP;
    let (offset, anchor) = if point.place.x > LEFT_NAME_SHARE { (-distance, "end") } else { (distance, "start") };
    view! {
        <text class="name" x=from_left(point.place.x) y=from_bottom(point.place.y) dx=offset dy="4" text-anchor=anchor>
            {shorten(&point.op, MAX_NAME_CHARACTERS)}
        </text>
    }
}
