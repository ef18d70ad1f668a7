//! Buttons, lists and links that several views use.

use super::host::host;
use super::place::Navigator;
use super::shelf::Shelf;
use highwater_core::view::Link;
use leptos::prelude::*;
use leptos::task::spawn_local;
use std::time::Duration;
use web_sys::HtmlInputElement;

/// A row of buttons of which one is pressed.
pub(super) fn switch<T: Copy + PartialEq + Send + Sync + 'static>(
    label: &'static str,
    options: Vec<(T, &'static str)>,
    value: Signal<T>,
    choose: impl Fn(T) + Copy + 'static,
) -> impl IntoView {
    let button = move |(option, text)| {
        let is_pressed = move || (value.get() == option).to_string();
        view! { <button aria-pressed=is_pressed on:click=move |_| choose(option)>{text}</button> }
    };
    view! { <div class="switch" role="group" aria-label=label>{options.into_iter().map(button).collect_view()}</div> }
}

pub(super) fn select<T: Clone + PartialEq + Send + Sync + 'static>(
    label: &'static str,
    options: Vec<(T, String)>,
    value: Signal<T>,
    choose: impl Fn(T) + 'static,
) -> impl IntoView {
    let values: Vec<T> = options.iter().map(|(value, _)| value.clone()).collect();
    let option = |(at, (option, name)): (usize, (T, String))| {
        view! { <option value=at prop:selected=move || value.get() == option>{name}</option> }
    };
    let on_change =
        move |event| event_target_value(&event).parse().into_iter().for_each(|at: usize| choose(values[at].clone()));
    view! { <select aria-label=label on:change=on_change>{options.into_iter().enumerate().map(option).collect_view()}</select> }
}

pub(super) fn file_button(label: &'static str, shelf: Shelf) -> impl IntoView {
    let on_files = move |event| {
        let input: HtmlInputElement = event_target(&event);
        shelf.add_files(input.files());
        // Choosing the same file again must fire again.
        input.set_value("");
    };
    view! { <label class="button">{label} <input type="file" multiple on:change=on_files /></label> }
}

pub(super) fn copy_button(label: &'static str, text: impl Fn() -> String + 'static) -> impl IntoView {
    let shown = RwSignal::new(label);
    let copy = move |_| {
        let text = text();
        spawn_local(async move {
            shown.try_set(if host().copy(&text).await.is_ok() { "Copied" } else { "The browser refused" });
            set_timeout(move || _ = shown.try_set(label), Duration::from_secs(2));
        });
    };
    view! { <button class="link copy" aria-live="polite" on:click=copy>{shown}</button> }
}

pub(super) fn link(navigator: Navigator, link: &Link) -> impl IntoView + use<> {
    let label = shorten(&link.label, 80);
    let (target, note) =
        (link.target, (!link.note.is_empty()).then(|| view! { " " <span class="quiet">{link.note.clone()}</span> }));
    view! { <button class="link" title=(label != link.label).then(|| link.label.clone()) on:click=move |_| navigator.follow(target)>{label.clone()}</button> {note} }
}

pub(super) fn facts(facts: &[(String, String)]) -> impl IntoView + use<> {
    view! { <dl>{facts.iter().cloned().map(|(name, value)| view! { <dt>{name}</dt> <dd>{value}</dd> }).collect_view()}</dl> }
}

/// Stands in for a view that the recording cannot fill.
pub(super) fn lacking(what: &'static str, remedy: &'static str) -> AnyView {
    view! { <main><div class="notice"><h2>{what}</h2> <p>{remedy}</p></div></main> }.into_any()
}

/// Names differ most at their ends.
pub(super) fn shorten(text: &str, room: usize) -> String {
    let characters: Vec<char> = text.chars().collect();
    if characters.len() <= room {
        return text.to_owned();
    }
    let (head, tail) = (room / 2, room.saturating_sub(room / 2 + 1));
    characters[..head].iter().chain(&['…']).chain(&characters[characters.len() - tail..]).collect()
}
