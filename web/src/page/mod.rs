//! The page: a header, and the tabs of the chosen recording. A worker does every analysis, so the page only draws.

mod addresses;
mod chart;
mod chart_layers;
mod compare;
mod controls;
mod detail;
mod file_group;
mod file_source;
mod geometry;
mod gestures;
mod graph;
mod header;
mod host;
mod job;
mod lanes;
mod loading;
mod memory;
mod open_recordings;
mod overlay;
mod overview;
mod plan;
mod plan_trials;
mod plot;
mod predict;
mod predict_form;
mod ranks_table;
mod recording;
mod roofline;
mod stale_files;
mod step_bar;
mod surveys;
mod table;
mod tabs;
mod time;
mod tuning;
mod url_names;
mod url_state;
mod viewer;
mod wait_marks;
mod welcome;
mod what_if;
mod worker_task;
mod zoom;

pub use host::Host;

use leptos::prelude::*;
use loading::when_loaded;
use open_recordings::OpenRecordings;
use recording::RecordingHandle;
use serde::{Deserialize, Serialize};
use url_state::Navigator;
use web_sys::DragEvent;

/// A page that is about no single recording.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Page {
    Welcome,
    Job,
    Predict,
}

/// What fills the window below the header.
#[derive(Clone, Copy, PartialEq)]
enum Content {
    /// It is not yet known whether the server has any files for the page.
    Blank,
    Page(Page),
    Recording(RecordingHandle),
}

impl Content {
    fn of(recordings: OpenRecordings, page: Option<Page>) -> Self {
        match (page, recordings.chosen.get()) {
            _ if recordings.server_reply.read().is_none() => Self::Blank,
            (Some(page), _) if !recordings.listed.read().is_empty() => Self::Page(page),
            (None, Some(recording)) => Self::Recording(recording),
            _ => Self::Page(Page::Welcome),
        }
    }

    fn view(self, recordings: OpenRecordings) -> AnyView {
        match self {
            Self::Blank => ().into_any(),
            Self::Page(Page::Welcome) => welcome::welcome(recordings).into_any(),
            Self::Page(Page::Job) => job::job(recordings).into_any(),
            Self::Page(Page::Predict) => predict::predict(recordings).into_any(),
            Self::Recording(recording) => {
                let show_tabs = move |outline| tabs::tabs(recordings, recording, outline).into_any();
                when_loaded(recordings, recording, show_tabs).into_any()
            }
        }
    }
}

/// Replaces the start-up notice with the viewer.
pub fn show(host: Host) {
    host.install();
    if let Some(notice) = document().get_element_by_id("starting") {
        notice.remove();
    }
    mount_to_body(app);
}

fn app() -> impl IntoView {
    let recordings = OpenRecordings::new(Navigator::new());
    let on_drop = move |event: DragEvent| {
        event.prevent_default();
        recordings.add_files(event.data_transfer().and_then(|transfer| transfer.files()));
    };
    stale_files::watch_for_changes(recordings);
    let page = recordings.navigator.watch(|state| state.page);
    let content = Memo::new(move |_| Content::of(recordings, page.get()));
    let content_view = move || {
        let content = content.get();
        untrack(|| content.view(recordings))
    };
    view! {
        <div class="app" on:dragover=|event| event.prevent_default() on:drop=on_drop>
            {header::header(recordings, page)}
            {content_view}
        </div>
    }
}
