//! The same requests through another allocator, and a model at other sizes.

use super::chart::MemoryChart;
use super::controls::{copy_button, facts, select};
use super::plot::Zoom;
use super::sheet::sheet;
use super::viewer::Viewer;
use crate::questions;
use highwater_core::view::{Advice, Choice, Verdict};
use leptos::{ev, prelude::*};
use std::sync::Arc;

const ALLOCATORS: [(&str, &str, &str); 3] = [
    ("pytorch", "PyTorch's", "such as expandable_segments:True"),
    ("bfc", "TensorFlow's BFC", "such as allow_growth:True"),
    ("highwater", "Highwater's", "it has none"),
];

pub(super) fn what_if(viewer: Viewer) -> impl IntoView {
    let outline = viewer.outline.get_value();
    view! {
        <main class="page">
            {(!outline.dims.is_empty()).then(|| dimensions(viewer))}
            {(!outline.devices.is_empty()).then(|| replay(viewer))}
        </main>
    }
}

fn dimensions(viewer: Viewer) -> impl IntoView {
    let given = viewer.outline.read_value().dims.clone();
    let typed: Vec<_> = given
        .into_iter()
        .map(|(name, size)| (name, RwSignal::new(size.map(|it| it.to_string()).unwrap_or_default())))
        .collect();
    let field = |(name, text): (String, RwSignal<String>)| {
        view! {
            <label>{name} <input type="number" min="0" max=u32::MAX required bind:value=text /></label>
        }
    };
    let fields = typed.iter().cloned().map(field).collect_view();
    let apply = move |event: ev::SubmitEvent| {
        event.prevent_default();
        let size = |(name, text): &(String, RwSignal<String>)| {
            Some((name.clone(), text.get_untracked().parse::<f64>().ok()? as u32))
        };
        viewer.navigator.go(|place| place.set_dims(&typed.iter().filter_map(size).collect()));
    };
    view! { <section><h2>"The model's dimensions"</h2> <form class="fields" on:submit=apply>{fields} <button>"Apply"</button></form></section> }
}

fn replay(viewer: Viewer) -> impl IntoView {
    let Viewer { navigator, document, device, .. } = viewer;
    let recorded = document.query(move || Some(questions::recorded_choice(device.get())));
    let choice = navigator.watch(move |place| {
        let Choice { allocator, conf, capacity } = recorded.get()?.as_ref().clone();
        let or = |chosen: &Option<String>, recorded| chosen.clone().unwrap_or(recorded);
        Some(Choice {
            allocator: or(&place.allocator, allocator),
            conf: or(&place.conf, conf),
            capacity: or(&place.capacity, capacity),
        })
    });
    let choose = move |choice: Choice| {
        navigator.go(|place| {
            (place.allocator, place.conf, place.capacity) =
                (Some(choice.allocator), Some(choice.conf), Some(choice.capacity))
        });
    };
    let (now, kept) = (move || choice.get().unwrap_or_default(), move || choice.get_untracked().unwrap_or_default());
    let verdict = document.query(move || Some(questions::verdict(device.get(), choice.get()?)));
    let mut chart = MemoryChart::new(viewer, Zoom::new(navigator, viewer.whole), 190.0, choice.into());
    chart.shows_moment = false;
    chart.capacity = Signal::derive(move || verdict.get()?.as_ref().as_ref().ok()?.capacity_bytes);
    // Advice takes a dozen replays, so it is asked for last.
    let advice = document
        .query(move || verdict.get().and(choice.get()).map(|choice| questions::advice(device.get(), choice.capacity)));

    let allocators = ALLOCATORS.map(|(name, title, _)| (name.to_owned(), title.to_owned())).into();
    let set_allocator = move |allocator| choose(Choice { allocator, conf: String::new(), ..kept() });
    let example =
        move || ALLOCATORS.into_iter().find(|(name, ..)| *name == now().allocator).map(|(.., example)| example);
    let result = move || {
        verdict.get().map(|verdict| match verdict.as_ref() {
            Ok(verdict) => outcome(verdict).into_any(),
            Err(error) => view! { <p class="problem" role="alert">{error.clone()}</p> }.into_any(),
        })
    };
    let advice = move || match advice.get() {
        Some(advice) => remedies(viewer, advice, choose).into_any(),
        None if now().capacity.trim().is_empty() => {
            view! { <p class="quiet">"Give a capacity to see what would make it fit."</p> }.into_any()
        }
        None => ().into_any(),
    };
    view! {
        <section>
            <div class="fields">
                <label>"Allocator" {select("Allocator", allocators, Signal::derive(move || now().allocator), set_allocator)}</label>
                <label class="wide">
                    "Settings"
                    <input placeholder=example spellcheck="false" prop:value=move || now().conf on:change=move |event| choose(Choice { conf: event_target_value(&event), ..kept() }) />
                </label>
                <label>
                    "Capacity"
                    <input placeholder="such as 24GiB" prop:value=move || now().capacity on:change=move |event| choose(Choice { capacity: event_target_value(&event), ..kept() }) />
                </label>
                {chart.zoom.hint()}
            </div>
            {chart.interactive()}
        </section>
        <div class="sheets"><section aria-label="The replay">{result}</section> <section aria-label="What would fit">{advice}</section></div>
    }
}

fn outcome(verdict: &Verdict) -> impl IntoView + use<> {
    view! {
        <h2 class:failed=!verdict.completes>{if verdict.completes { "It completes" } else { "It runs out of memory" }}</h2>
        <p>{verdict.heading.clone()}</p>
        {facts(&verdict.facts[usize::from(verdict.completes)..])}
        {verdict.notes.iter().cloned().map(|note| view! { <p class="quiet">{note}</p> }).collect_view()}
    }
}

fn remedies(viewer: Viewer, advice: Arc<Advice>, choose: impl Fn(Choice) + Copy + 'static) -> impl IntoView {
    let setting = move |(choice, result): (Choice, String)| {
        let label = if choice.conf.is_empty() { "the defaults".to_owned() } else { choice.conf.clone() };
        view! { <li><button class="link" on:click=move |_| choose(choice.clone())>{label}</button> " " <span class="quiet">{result}</span></li> }
    };
    let assignment = |line: String| view! { <div class="head"><pre>{line.clone()}</pre> {copy_button("Copy", move || line.clone())}</div> };
    view! {
        <h2>"What would fit"</h2>
        <p>{advice.text.clone()}</p>
        {advice.assignment.clone().map(assignment)}
        {(!advice.settings.is_empty()).then(|| view! { <h3>"Settings that complete, the best first. Click one to replay it."</h3> })}
        <ul>{advice.settings.iter().cloned().map(setting).collect_view()}</ul>
        {sheet(viewer, &advice.savings)}
        {advice.note.clone().map(|note| view! { <p class="quiet">{note}</p> })}
    }
}
