//! What the page shows while it reads or computes, when that fails, and beside an answer that has warnings.

use super::open_recordings::OpenRecordings;
use super::recording::{LoadState, RecordingHandle};
use super::stale_files::stale_notice;
use super::url_state::UrlState;
use highwater_core::view::Outline;
use leptos::prelude::*;
use std::sync::Arc;

/// Reads a recording if need be, with its progress or its failure on the page, and then calls `show`.
pub(super) fn when_loaded(
    recordings: OpenRecordings,
    recording: RecordingHandle,
    show: impl Fn(Arc<Outline>) -> AnyView + Send + 'static,
) -> impl IntoView {
    let dims = recordings.navigator.watch(UrlState::dims);
    Effect::new(move || {
        recordings.keep_loaded(recording);
        recording.ensure_loaded(dims.get(), recording.group.generation.get());
    });
    let content = move || match recording.state.get() {
        LoadState::Ready(outline) => show(outline),
        LoadState::Loading => progress_notice(recordings, recording).into_any(),
        LoadState::Cancelled => cancelled_notice(recording).into_any(),
        LoadState::Failed(message) => failure_notice(recording, message).into_any(),
    };
    view! { {move || stale_notice(recordings, &[recording.group])} {content} }
}

fn progress_notice(recordings: OpenRecordings, recording: RecordingHandle) -> impl IntoView {
    let cancel = view! { <button on:click=move |_| recording.stop(LoadState::Cancelled)>"Cancel"</button> };
    reading_notice(untrack(|| recordings.label_of(recording)), recording.progress.into(), cancel)
}

pub(super) fn reading_notice(what: String, share: Signal<Option<f64>>, controls: impl IntoView) -> impl IntoView {
    view! {
        <div class="notice">
            <h2>"Reading " {what}</h2>
            <progress aria-label="Read so far" value=move || share.get()></progress>
            {controls}
        </div>
    }
}

fn cancelled_notice(recording: RecordingHandle) -> impl IntoView {
    view! {
        <div class="notice">
            <h2>"Reading was cancelled"</h2>
            {retry_button(recording)}
        </div>
    }
}

fn failure_notice(recording: RecordingHandle, message: String) -> impl IntoView {
    view! {
        <div class="notice">
            <h2>"This recording could not be opened"</h2>
            {problem(message)}
            {retry_button(recording)}
        </div>
    }
}

fn retry_button(recording: RecordingHandle) -> impl IntoView {
    view! { <button on:click=move |_| recording.group.read_afresh()>"Read it again"</button> }
}

/// Stands in the place of an answer that is being worked out.
pub(super) fn busy_sign(text: &'static str) -> impl IntoView {
    view! { <p class="quiet busy" role="status">{text} <progress aria-hidden="true"></progress></p> }
}

pub(super) fn problem(message: String) -> impl IntoView {
    view! { <p class="problem" role="alert">{message}</p> }
}

pub(super) fn warnings(texts: &[String]) -> impl IntoView + use<> {
    texts.iter().map(|text| view! { <p class="warning">{text.clone()}</p> }).collect_view()
}
