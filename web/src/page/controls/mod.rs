//! Buttons, lists and links that several tabs use.

mod focus;
mod long_list;

pub(super) use focus::{
    focus_after_drawing, has_focus_within, move_focus_by_arrow, scroll_into_sight, scroll_view_to_top,
};
pub(super) use long_list::LongList;

use super::host::host;
use super::open_recordings::OpenRecordings;
use super::url_state::Navigator;
use highwater_core::units::format_count;
use highwater_core::view::{Fact, Link};
use leptos::prelude::*;
use leptos::task::spawn_local;
use std::time::Duration;
use web_sys::{HtmlInputElement, MouseEvent};

/// How long a button says that it has copied its text.
const COPY_NOTICE_DURATION: Duration = Duration::from_secs(2);
const MAX_LINK_CHARACTERS: usize = 80;
/// Each click on "Show more" multiplies the number of rows by this.
const SHOW_MORE_FACTOR: usize = 4;

/// One of the options of a [`switch`] or a [`select`].
pub(super) struct Labelled<T> {
    pub(super) value: T,
    pub(super) label: String,
}

impl<T> Labelled<T> {
    pub(super) fn new(value: T, label: impl Into<String>) -> Self {
        Self { value, label: label.into() }
    }
}

/// A row of buttons of which one is pressed.
pub(super) fn switch<T: Copy + PartialEq + Send + Sync + 'static>(
    label: &'static str,
    options: Vec<Labelled<T>>,
    current: Signal<T>,
    choose: impl Fn(T) + Copy + 'static,
) -> impl IntoView {
    let buttons = options.into_iter().map(move |Labelled { value, label }| {
        let is_pressed = move || (current.get() == value).to_string();
        view! { <button aria-pressed=is_pressed on:click=move |_| choose(value)>{label}</button> }
    });
    view! { <div class="switch" role="group" aria-label=label>{buttons.collect_view()}</div> }
}

/// A drop-down list.
pub(super) fn select<T: Clone + PartialEq + Send + Sync + 'static>(
    label: &'static str,
    options: Vec<Labelled<T>>,
    current: Signal<T>,
    choose: impl Fn(T) + 'static,
) -> impl IntoView {
    let values: Vec<T> = options.iter().map(|option| option.value.clone()).collect();
    let on_change = move |event| {
        if let Ok(index) = event_target_value(&event).parse::<usize>() {
            choose(values[index].clone());
        }
    };
    let entries = options.into_iter().enumerate().map(|(index, Labelled { value, label })| {
        view! { <option value=index prop:selected=move || current.get() == value>{label}</option> }
    });
    view! { <select aria-label=label on:change=on_change>{entries.collect_view()}</select> }
}

/// A button that lets the user choose files to open.
pub(super) fn file_button(label: &'static str, recordings: OpenRecordings) -> impl IntoView {
    let on_change = move |event| {
        let input: HtmlInputElement = event_target(&event);
        recordings.add_files(input.files());
        // Without this, choosing the same file again would not count as a change.
        input.set_value("");
    };
    view! { <label class="button">{label} <input type="file" multiple on:change=on_change /></label> }
}

/// A button that puts text on the clipboard, and says for a moment whether that worked.
pub(super) fn copy_button(label: &'static str, text: impl Fn() -> String + 'static) -> impl IntoView {
    let shown_label = RwSignal::new(label);
    let on_click = move |_| spawn_local(copy_and_report(text(), shown_label, label));
    view! { <button class="link copy" aria-live="polite" on:click=on_click>{shown_label}</button> }
}

async fn copy_and_report(text: String, shown_label: RwSignal<&'static str>, usual_label: &'static str) {
    let is_copied = host().copy(&text).await.is_ok();
    // The button may be gone by now.
    shown_label.try_set(if is_copied { "Copied" } else { "The browser refused to copy" });
    let restore_label = move || {
        shown_label.try_set(usual_label);
    };
    set_timeout(restore_label, COPY_NOTICE_DURATION);
}

/// A button that shows more of a list. Returns `None` if all of its `total` rows show already.
pub(super) fn show_more_button(shown: RwSignal<usize>, total: usize) -> Option<impl IntoView> {
    let hidden = total.saturating_sub(shown.get());
    if hidden == 0 {
        return None;
    }
    let label = format!("Show more ({} not shown)", format_count(hidden as u64));
    Some(view! { <button class="link" on:click=move |_| *shown.write() *= SHOW_MORE_FACTOR>{label}</button> })
}

/// Whether a click is the second of a double click. By then the first has changed what lies under the pointer.
pub(super) fn is_repeated_click(event: &MouseEvent) -> bool {
    event.detail() > 1
}

pub(super) fn link(navigator: Navigator, link: &Link) -> impl IntoView + use<> {
    let target = link.target;
    let label = shorten(&link.label, MAX_LINK_CHARACTERS);
    let tooltip = if label == link.label { None } else { Some(link.label.clone()) };
    let note =
        if link.note.is_empty() { None } else { Some(view! { " " <span class="quiet">{link.note.clone()}</span> }) };
    view! {
        <button class="link" title=tooltip on:click=move |_| navigator.follow(target)>{label}</button>
        {note}
    }
}

pub(super) fn facts(facts: &[Fact]) -> impl IntoView + use<> {
    let entries = facts.iter().map(|fact| view! { <dt>{fact.name.clone()}</dt> <dd>{fact.value.clone()}</dd> });
    view! { <dl>{entries.collect_view()}</dl> }
}

/// Cuts out the middle of a text that is too long, because names differ most at their ends.
pub(super) fn shorten(text: &str, max_characters: usize) -> String {
    let characters: Vec<char> = text.chars().collect();
    if characters.len() <= max_characters {
        return text.to_owned();
    }
    let head_length = max_characters / 2;
    let tail_length = max_characters.saturating_sub(head_length + 1);
    let head: String = characters[..head_length].iter().collect();
    let tail: String = characters[characters.len() - tail_length..].iter().collect();
    format!("{head}…{tail}")
}
