//! Tells the user when a file has been rewritten since the page read it.

use super::file_group::FileGroup;
use super::open_recordings::OpenRecordings;
use super::url_names::show_in;
use highwater_core::view::file_names::short_names;
use leptos::task::spawn_local;
use leptos::{ev, prelude::*};

/// The notice names this many files, and counts the others.
const MAX_NAMED_FILES: usize = 3;

/// A file is rewritten from another window, so the page looks whenever the user comes back to it.
pub(super) fn watch_for_changes(recordings: OpenRecordings) {
    window_event_listener(ev::focus, move |_| {
        let groups = untrack(|| recordings.groups());
        spawn_local(async move {
            for group in groups {
                group.check_for_changes().await;
            }
        });
    });
}

/// Returns `None` unless one of the groups has changed.
pub(super) fn stale_notice(recordings: OpenRecordings, groups: &[FileGroup]) -> Option<impl IntoView + use<>> {
    let stale: Vec<FileGroup> = groups.iter().copied().filter(|group| group.is_stale.get()).collect();
    let names: Vec<String> = stale.iter().map(|group| group.name_of(0)).collect();
    let names = short_names(&names);
    let subject = match names.len() {
        0 => return None,
        1 => format!("{} has", names[0]),
        2..=MAX_NAMED_FILES => format!("{} have", names.join(", ")),
        count => format!("{} and {} other files have", names[0], count - 1),
    };
    let remedy = if stale.iter().all(|group| group.is_served()) {
        view! { <button class="link" on:click=move |_| read_afresh(recordings, &stale)>"Read it again"</button> }
            .into_any()
    } else {
        "A browser cannot read a dropped file again, so close it and open it anew.".into_any()
    };
    Some(view! {
        <p class="warning stale" role="status">
            {subject} " changed on disk, so what is shown may be out of date. " {remedy}
        </p>
    })
}

fn read_afresh(recordings: OpenRecordings, groups: &[FileGroup]) {
    if let Some(chosen) = recordings.chosen.get_untracked()
        && groups.contains(&chosen.group)
    {
        // The new contents have other events, blocks and nodes under the same numbers, so only the questions are kept.
        recordings.navigator.adjust(|state| {
            let old = state.clone();
            show_in(state, chosen, old.tab);
            state.page = old.page;
            state.compared_file = old.compared_file;
            state.swap = old.swap;
            state.allocator = old.allocator;
            state.conf = old.conf;
            state.capacity = old.capacity;
        });
    }
    for group in groups {
        group.read_afresh();
    }
}
