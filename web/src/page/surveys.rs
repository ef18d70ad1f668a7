//! Looks at many groups of files, a few at a time, for the pages that are about several recordings.

use super::file_group::{FileGroup, Survey};
use super::loading::reading_notice;
use super::url_state::{Navigator, UrlState};
use leptos::prelude::*;

/// Each survey holds its recordings in memory while it reads them.
const MAX_AT_ONCE: usize = 2;

#[derive(Clone, Copy)]
pub(super) struct Surveys {
    groups: Memo<Vec<FileGroup>>,
    finished_count: Memo<usize>,
    pub(super) are_finished: Memo<bool>,
}

impl Surveys {
    /// Surveys the groups for as long as the page that asks is shown.
    pub(super) fn of(navigator: Navigator, groups: Memo<Vec<FileGroup>>) -> Self {
        let dims = navigator.watch(UrlState::dims);
        Effect::new(move || {
            let groups = groups.get();
            let reading = groups.iter().filter(|group| matches!(*group.survey.read(), Survey::Reading)).count();
            let waiting = groups.iter().filter(|group| matches!(*group.survey.read(), Survey::NotStarted));
            for group in waiting.take(MAX_AT_ONCE.saturating_sub(reading)) {
                group.start_survey(dims.get_untracked());
            }
        });
        let is_finished = |group: &&FileGroup| matches!(*group.survey.read(), Survey::Done(_) | Survey::Failed(_));
        let finished_count = Memo::new(move |_| groups.read().iter().filter(is_finished).count());
        let are_finished = Memo::new(move |_| finished_count.get() == groups.read().len());
        Self { groups, finished_count, are_finished }
    }

    pub(super) fn progress(self) -> impl IntoView {
        let share = move || Some(self.finished_count.get() as f64 / self.groups.read().len().max(1) as f64);
        reading_notice("the recordings".to_owned(), Signal::derive(share), ())
    }

    /// Names the files that could not be read.
    pub(super) fn failures(self) -> impl IntoView {
        let mut paragraphs = Vec::new();
        for group in self.groups.get() {
            let Survey::Failed(message) = group.survey.get() else { continue };
            let name = group.name_of(0);
            // An importer's message begins with the file's name, and the browser's does not.
            let text = if message.starts_with(&name) { message } else { format!("{name}: {message}") };
            paragraphs.push(view! {
                <p class="problem" role="alert">
                    <strong>"Left out: "</strong> {text} " "
                    <button class="link" on:click=move |_| group.read_afresh()>"Read it again"</button>
                </p>
            });
        }
        paragraphs
    }
}
