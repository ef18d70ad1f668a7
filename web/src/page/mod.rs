//! The page: a header, and the tabs of the chosen recording. A worker does every analysis, so the page only draws.

mod addresses;
mod chart;
mod chart_layers;
mod compare;
mod controls;
mod detail;
mod geometry;
mod gestures;
mod graph;
mod host;
mod lanes;
mod loading;
mod memory;
mod open_recordings;
mod overlay;
mod overview;
mod plan;
mod plot;
mod recording;
mod roofline;
mod step_bar;
mod table;
mod tabs;
mod time;
mod tuning;
mod url_state;
mod viewer;
mod wait_marks;
mod welcome;
mod what_if;
mod zoom;

pub use host::Host;

use controls::{file_button, select};
use leptos::prelude::*;
use loading::when_loaded;
use open_recordings::OpenRecordings;
use url_state::Navigator;
use web_sys::DragEvent;

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
enum Page {
    Welcome,
    Job,
    Predict,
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
    let chosen = Memo::new(move |_| recordings.get(recordings.chosen.get()));
    let content = move || match chosen.get() {
        Some(recording) => {
            let show_tabs = move |outline| tabs::tabs(recordings, recording, outline).into_any();
            when_loaded(recordings, recording, show_tabs).into_any()
        }
        // The page stays blank until it is known whether the server has any files for it.
        None => recordings.server_reply.get().map(|reply| welcome::welcome(recordings, reply.err())).into_any(),
    };
    view! {
        <div class="app" on:dragover=|event| event.prevent_default() on:drop=on_drop>
            <header>
                <h1>"Highwater"</h1>
                {move || recording_chooser(recordings)}
                <span class="last">{file_button("Open…", recordings)}</span>
            </header>
            {content}
        </div>
    }
}

/// Shows the recording's name, or a list to choose from if there are several.
fn recording_chooser(recordings: OpenRecordings) -> AnyView {
    let options = recordings.names();
    match &options[..] {
        [] => ().into_any(),
        [only] => view! { <span class="file">{only.label.clone()}</span> }.into_any(),
        _ => select("Recording", options, recordings.chosen.into(), move |index| recordings.choose(index)).into_any(),
    }
}
