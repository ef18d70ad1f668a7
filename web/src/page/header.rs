//! The top of the page: the way home, the choice of a recording, and the pages that are about several.

use super::Page;
use super::controls::{Labelled, file_button, select};
use super::open_recordings::OpenRecordings;
use super::recording::RecordingHandle;
use highwater_core::facade::are_named_as_ranks;
use leptos::prelude::*;

pub(super) fn header(recordings: OpenRecordings, page: Memo<Option<Page>>) -> impl IntoView {
    let shown = Memo::new(move |_| if page.get().is_some() { None } else { recordings.chosen.get() });
    let may_be_job = Memo::new(move |_| may_be_job(&recordings.listed.read()));
    let is_empty = move || recordings.listed.read().is_empty();
    let go_to = move |page| recordings.navigator.go(|state| state.page = Some(page));
    let go_home = move |_| go_to(Page::Welcome);
    let aria_current = move |own_page| if page.get() == Some(own_page) { Some("page") } else { None };
    let close = move |_| recordings.close(shown.get_untracked().as_slice());
    view! {
        <header>
            <h1>
                <button class="link" title="The welcome page" on:click=go_home>"Highwater"</button>
            </h1>
            {move || recording_chooser(recordings, shown)}
            <button hidden=move || shown.get().is_none() on:click=close>"Close file"</button>
            <span class="last"></span>
            <button
                hidden=move || !may_be_job.get()
                aria-current=move || aria_current(Page::Job)
                on:click=move |_| go_to(Page::Job)
            >
                "Job"
            </button>
            <button
                hidden=is_empty
                aria-current=move || aria_current(Page::Predict)
                on:click=move |_| go_to(Page::Predict)
            >
                "Predict"
            </button>
            {file_button("Open…", recordings)}
        </header>
    }
}

/// A profile states its rank inside, so one that does is reason enough to offer a look at the others.
fn may_be_job(listed: &[RecordingHandle]) -> bool {
    let names: Vec<String> = listed.iter().map(|recording| recording.name()).collect();
    are_named_as_ranks(&names) || (listed.len() > 1 && listed.iter().any(|recording| recording.states_rank.get()))
}

/// Shows the recording's name, or a list to choose from if there is another to choose.
fn recording_chooser(recordings: OpenRecordings, shown: Memo<Option<RecordingHandle>>) -> AnyView {
    let labelled = recordings.labelled();
    let whole_name = move || shown.get().map(RecordingHandle::name);
    let is_shown_listed = labelled.iter().any(|entry| Some(entry.value) == shown.get());
    match &labelled[..] {
        [] => return ().into_any(),
        [only] if is_shown_listed => {
            return view! { <span class="file" title=whole_name>{only.label.clone()}</span> }.into_any();
        }
        _ => {}
    }
    let mut options = Vec::new();
    if !is_shown_listed {
        options.push(Labelled::new(None, "Choose a recording…"));
    }
    options.extend(labelled.into_iter().map(|entry| Labelled::new(Some(entry.value), entry.label)));
    let choose = move |recording: Option<RecordingHandle>| {
        if let Some(recording) = recording {
            recordings.choose(recording);
        }
    };
    view! { <span class="chooser" title=whole_name>{select("Recording", options, shown.into(), choose)}</span> }
        .into_any()
}
