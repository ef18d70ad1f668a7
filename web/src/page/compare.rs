//! The Compare tab: what changed from one recording to another.

use super::controls::{Labelled, file_button, select};
use super::loading::{busy_sign, problem, warnings, when_loaded};
use super::open_recordings::OpenRecordings;
use super::overlay::{ChartedDevice, overlay};
use super::plot::swatch;
use super::recording::{RecordingHandle, SlowAnswer};
use super::table::table;
use super::viewer::Viewer;
use crate::questions;
use highwater_core::view::Outline;
use highwater_core::view::changes::Comparison;
use leptos::prelude::*;
use std::sync::Arc;

const NO_OTHER: &str = "Drop a second recording here to see what changed, by role, category, line, module and op.";
const OTHER_IS_GONE: &str =
    "The recording that this one was compared with is not open. Drop it here, or choose another.";

#[derive(Clone, Copy)]
struct ComparedRecording {
    handle: RecordingHandle,
    outline: StoredValue<Arc<Outline>>,
    label: Memo<String>,
}

impl ComparedRecording {
    fn new(recordings: OpenRecordings, handle: RecordingHandle, outline: StoredValue<Arc<Outline>>) -> Self {
        Self { handle, outline, label: Memo::new(move |_| recordings.label_of(handle)) }
    }

    /// Returns `None` if the comparison has no device of this recording.
    fn device_named(self, name: Option<&str>) -> Option<ChartedDevice> {
        let device = self.outline.read_value().devices.iter().position(|device| Some(&*device.name) == name)?;
        Some(ChartedDevice { recording: self.handle, outline: self.outline, device })
    }

    fn legend_entry(self, age: &'static str) -> impl IntoView {
        move || swatch(format!("{age} line"), format!("{age}: {}", self.label.get()))
    }
}

pub(super) fn compare(viewer: Viewer, recordings: OpenRecordings) -> impl IntoView {
    let named_position = viewer.navigator.watch(|state| state.compared_file);
    // Unless the address names another, the shown recording is compared with the first of the others.
    let other = Memo::new(move |_| match named_position.get() {
        Some(position) if position != viewer.recording.place.position => recordings.get(position),
        _ => recordings.listed.get().into_iter().find(|other| *other != viewer.recording),
    });
    let is_shown_old = viewer.navigator.watch(move |state| {
        let is_shown_first = other.get().is_some_and(|other| viewer.recording.place.position < other.place.position);
        is_shown_first != state.swap.unwrap_or(false)
    });

    let content = move || {
        let Some(handle) = other.get() else {
            return view! { <p>{if named_position.get().is_some() { OTHER_IS_GONE } else { NO_OTHER }}</p> }.into_any();
        };
        let show = move |outline: Arc<Outline>| {
            let shown = ComparedRecording::new(recordings, viewer.recording, viewer.outline);
            let other = ComparedRecording::new(recordings, handle, StoredValue::new(outline));
            if is_shown_old.get() { comparison(viewer, shown, other) } else { comparison(viewer, other, shown) }
        };
        when_loaded(recordings, handle, show).into_any()
    };
    view! {
        <main class="page">
            <div class="toolbar">
                {move || partner_chooser(viewer, recordings, other)}
                {device_chooser(viewer)}
                {file_button("Add a recording…", recordings)}
            </div>
            {content}
        </main>
    }
}

/// Returns `None` if there is no other recording.
fn partner_chooser(
    viewer: Viewer,
    recordings: OpenRecordings,
    current: Memo<Option<RecordingHandle>>,
) -> Option<impl IntoView> {
    let others = recordings.labelled().into_iter().filter(|entry| entry.value != viewer.recording);
    let mut options: Vec<_> = others.map(|entry| Labelled::new(Some(entry.value), entry.label)).collect();
    if options.is_empty() {
        return None;
    }
    if current.get().is_none() {
        options.insert(0, Labelled::new(None, "Choose one…"));
    }
    let choose = move |other: Option<RecordingHandle>| {
        viewer.navigator.go(|state| state.compared_file = other.map(|other| other.place.position));
    };
    let swap = move |_| viewer.navigator.go(|state| state.swap = state.swap.xor(Some(true)));
    Some(view! {
        <strong>"Compare with"</strong>
        {select("Compare with", options, current.into(), choose)}
        <button on:click=swap>"Swap old and new"</button>
    })
}

/// This tab has a chooser of its own, because by default it takes the new recording's main device, as the command does.
fn device_chooser(viewer: Viewer) -> Option<impl IntoView> {
    let outline = viewer.outline.get_value();
    if outline.devices.len() < 2 {
        return None;
    }
    let mut options = vec![Labelled::new(None, "The new recording's main device".to_owned())];
    for (index, device) in outline.devices.iter().enumerate() {
        options.push(Labelled::new(Some(index), device.name.clone()));
    }
    let current = viewer.navigator.watch(|state| state.device);
    let choose = move |device| {
        viewer.navigator.go(|state| {
            state.device = device;
            state.moment = None;
            state.clear_zoom();
        });
    };
    Some(select("Device", options, current.into(), choose))
}

fn comparison(viewer: Viewer, old: ComparedRecording, new: ComparedRecording) -> AnyView {
    let device_name = viewer.navigator.watch(move |state| {
        let outline = viewer.outline.read_value();
        Some(outline.devices.get(state.device?)?.name.clone())
    });
    let SlowAnswer { latest: tally, is_busy: is_tallying } =
        new.handle.slow_query(move || Some(questions::tally(device_name.get())));
    let SlowAnswer { latest: answer, is_busy: is_comparing } = old.handle.slow_query(move || {
        let tally = (*tally.get()?).clone().ok()?;
        Some(questions::compare_to(device_name.get(), Box::new(tally)))
    });

    let content = move || {
        if is_tallying.get() || is_comparing.get() {
            return Some(busy_sign("Comparing…").into_any());
        }
        if let Err(reason) = &*tally.get()? {
            return Some(refusal(reason));
        }
        Some(match &*answer.get()? {
            Ok(comparison) => differences(viewer, old, new, comparison),
            Err(reason) => refusal(reason),
        })
    };
    content.into_any()
}

fn refusal(reason: &str) -> AnyView {
    problem(format!("These cannot be compared: {reason}")).into_any()
}

fn differences(viewer: Viewer, old: ComparedRecording, new: ComparedRecording, comparison: &Comparison) -> AnyView {
    let old_device = old.device_named(comparison.old_device.as_deref());
    let new_device = new.device_named(comparison.new_device.as_deref());
    let curves = old_device.zip(new_device).map(|(old, new)| untrack(|| overlay(viewer, old, new)));
    let sentences = comparison.sentences.iter().map(|sentence| view! { <li>{sentence.clone()}</li> }).collect_view();
    view! {
        {warnings(&comparison.warnings)}
        <section>
            <div class="legend sides">{old.legend_entry("old")} {new.legend_entry("new")}</div>
            {curves}
            <ul aria-label="Differences">{sentences}</ul>
        </section>
        <div class="sheets">{comparison.tables.iter().map(|changes| table(viewer, changes)).collect_view()}</div>
    }
    .into_any()
}
