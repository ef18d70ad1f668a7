//! The list of recordings on the page, and which of them the URL means. Each is read when it is first shown.
//!
//! A recording keeps its position for as long as the page lives, and a served one has the same after a reload. So a
//! closed recording stays in the list, and a group of files has a position for every recording that it might make.

use super::Page;
use super::controls::Labelled;
use super::file_group::FileGroup;
use super::file_source::{FileSource, group_files, served_groups};
use super::plan_trials::plan_beside;
use super::recording::RecordingHandle;
use super::url_names::{name_for, named_identity, show_in};
use super::url_state::{Navigator, UrlState};
use highwater_core::facade::are_named_as_ranks;
use highwater_core::import::rank_in_name;
use highwater_core::view::Tab;
use highwater_core::view::file_names::short_names;
use leptos::prelude::*;
use leptos::task::spawn_local;
use web_sys::{File, FileList};

/// Only this many recordings stay in memory, which going through all the ranks of a job would otherwise fill.
const MAX_LOADED: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct OpenRecordings {
    pub(super) navigator: Navigator,
    /// The recording that the URL means, if that is open. A [`Page`] may be shown in its place.
    pub(super) chosen: Memo<Option<RecordingHandle>>,
    /// The recordings that the user can choose from, with those of one group together.
    pub(super) listed: Memo<Vec<RecordingHandle>>,
    /// Whether the server could list its files. This is `None` until it has replied.
    pub(super) server_reply: RwSignal<Option<Result<(), String>>>,
    recordings: RwSignal<Vec<RecordingHandle>>,
    /// The position of the recording that is shown unless the URL names another.
    shown_first: RwSignal<usize>,
    state: Memo<UrlState>,
    /// The recordings that are in memory. The one that was shown most recently comes last.
    loaded: StoredValue<Vec<RecordingHandle>>,
    /// The owner of the recordings' signals, which must outlive the event handlers that add the recordings.
    owner: StoredValue<Owner>,
}

impl OpenRecordings {
    /// Starts empty, and asks the server for the files that the command was given.
    pub(super) fn new(navigator: Navigator) -> Self {
        let recordings = RwSignal::<Vec<RecordingHandle>>::default();
        let shown_first = RwSignal::new(0);
        let listed = Memo::new(move |_| {
            let mut listed: Vec<_> = recordings.get().into_iter().filter(|recording| recording.is_listed()).collect();
            listed.sort_by_key(|recording| recording.place.first_of_group);
            listed
        });
        let position = navigator.watch(|state| state.file);
        let identity = navigator.watch(named_identity);
        let chosen = Memo::new(move |_| {
            let at_position = recordings.read().get(position.get().unwrap_or(shown_first.get())).copied();
            let at_position = at_position.filter(|recording| recording.may_exist());
            match identity.get() {
                Some(identity) => at_position.into_iter().chain(listed.get()).find(|it| it.may_be(&identity)),
                None => at_position,
            }
        });
        let open = Self {
            navigator,
            chosen,
            listed,
            server_reply: RwSignal::default(),
            recordings,
            shown_first,
            state: navigator.watch(UrlState::clone),
            loaded: StoredValue::default(),
            owner: StoredValue::new(Owner::current().expect("components have an owner")),
        };
        let page = navigator.watch(|state| state.page);
        Effect::new(move || {
            if identity.read().is_none() && page.get().is_none() {
                open.name_chosen_in_url();
            }
        });
        spawn_local(async move {
            let reply = served_groups().await.map(|groups| open.add(groups));
            open.server_reply.set(Some(reply));
        });
        open
    }

    /// The name keeps a zoom or a pick from being applied to another recording after a reload.
    fn name_chosen_in_url(self) {
        if let Some(name) = self.chosen.get().and_then(name_for) {
            self.navigator.adjust(|state| state.recording_name = Some(name));
        }
    }

    /// Adds the files that the user has dropped or chosen.
    pub(super) fn add_files(self, list: Option<FileList>) {
        let Some(list) = list else { return };
        let files: Vec<File> = (0..list.length()).filter_map(|index| list.get(index)).collect();
        spawn_local(async move { self.add(group_files(files).await) });
    }

    /// Adds the recordings of each group of files, and shows them.
    pub(super) fn add(self, groups: Vec<Vec<FileSource>>) {
        untrack(|| {
            let was_chosen = self.chosen.get();
            let added = self.push(groups);
            if !added.is_empty() {
                self.show_added(&added, was_chosen);
            }
        });
    }

    /// Returns the first recording of each group.
    fn push(self, groups: Vec<Vec<FileSource>>) -> Vec<RecordingHandle> {
        let batch = self.recordings.read().len();
        let mut added = Vec::new();
        self.owner.get_value().with(|| {
            for sources in groups.into_iter().filter(|sources| !sources.is_empty()) {
                added.push(RecordingHandle::first_of(FileGroup::new(sources), batch + added.len(), batch));
            }
            let mut recordings = self.recordings.write();
            recordings.extend(&added);
            for first in &added {
                for index in 1..first.group.file_names().len() {
                    let position = recordings.len();
                    recordings.push(first.sibling(index, position));
                }
            }
        });
        added
    }

    fn show_added(self, added: &[RecordingHandle], was_chosen: Option<RecordingHandle>) {
        let state = self.state.get();
        let shown = plan_beside(added).unwrap_or(added[0]);
        let are_first = added[0].place.position == 0;
        if are_first {
            self.shown_first.set(shown.place.position);
        }
        let names: Vec<String> = added.iter().map(|recording| recording.name()).collect();
        let url_names_recording = named_identity(&state).is_some() || state.file.is_some();
        let are_awaited = url_names_recording && was_chosen.is_none() && self.chosen.get().is_some();
        let has_server_replied = self.server_reply.read().is_some();

        // After a reload the URL still says where the user was, even if that is in a file that has yet to be dropped.
        let keeps_place = match state.page {
            Some(Page::Predict) => true,
            Some(Page::Job) => (are_first && names.len() > 1) || names.iter().any(|name| rank_in_name(name).is_some()),
            Some(Page::Welcome) => !has_server_replied,
            None if url_names_recording => are_awaited || !has_server_replied,
            None => are_first && (state.tab.is_some() || !are_named_as_ranks(&names)),
        };
        if keeps_place {
            return;
        }
        if state.page.is_none() && was_chosen.is_some() && state.tab == Some(Tab::Compare) {
            self.navigator.go(|state| state.compared_file = Some(shown.place.position));
        } else if !are_named_as_ranks(&names) {
            self.navigator.go(|state| show_in(state, shown, None));
        } else if has_server_replied {
            self.navigator.go(|state| {
                show_in(state, shown, None);
                state.page = Some(Page::Job);
            });
        } else {
            self.navigator.adjust(|state| state.page = Some(Page::Job));
        }
    }

    /// Notes that a recording is about to be shown. If too many are loaded, the one shown longest ago is unloaded.
    pub(super) fn keep_loaded(self, recording: RecordingHandle) {
        let chosen = self.chosen.get_untracked();
        let mut loaded = self.loaded.write_value();
        loaded.retain(|other| *other != recording);
        loaded.push(recording);
        if loaded.len() > MAX_LOADED
            && let Some(oldest) = loaded.iter().position(|other| Some(*other) != chosen)
        {
            loaded.remove(oldest).unload();
        }
    }

    /// Returns `None` if no open recording has this position.
    pub(super) fn get(self, position: usize) -> Option<RecordingHandle> {
        self.recordings.read().get(position).copied().filter(|recording| recording.may_exist())
    }

    /// The groups of files that the listed recordings come from.
    pub(super) fn groups(self) -> Vec<FileGroup> {
        let mut groups: Vec<FileGroup> = self.listed.read().iter().map(|recording| recording.group).collect();
        groups.dedup();
        groups
    }

    /// The listed recordings, each labelled with its file's name, and with its rank if only a job has told that.
    pub(super) fn labelled(self) -> Vec<Labelled<RecordingHandle>> {
        let listed = self.listed.get();
        let names: Vec<String> = listed.iter().map(|recording| recording.name()).collect();
        let mut labelled = Vec::new();
        for (recording, name) in listed.into_iter().zip(short_names(&names)) {
            let label = match recording.surveyed_rank() {
                Some(rank) if rank_in_name(&name) != Some(rank) => format!("rank {rank}: {name}"),
                _ => name,
            };
            labelled.push(Labelled::new(recording, label));
        }
        labelled
    }

    pub(super) fn label_of(self, recording: RecordingHandle) -> String {
        match self.labelled().into_iter().find(|entry| entry.value == recording) {
            Some(entry) => entry.label,
            None => short_names(&[recording.name()]).remove(0),
        }
    }

    /// Shows a recording. The chosen one is shown as it was left, and another on the same tab.
    pub(super) fn choose(self, recording: RecordingHandle) {
        if self.chosen.get_untracked() == Some(recording) {
            self.navigator.go(|state| state.page = None);
        } else {
            self.navigator.go(|state| show_in(state, recording, state.tab));
        }
    }

    /// Frees the recordings and takes them off the list. If one was the chosen one, its neighbour takes its place.
    pub(super) fn close(self, closed: &[RecordingHandle]) {
        let chosen = self.chosen.get_untracked().filter(|chosen| closed.contains(chosen));
        for recording in closed {
            recording.close();
        }
        self.loaded.write_value().retain(|recording| !closed.contains(recording));
        let Some(chosen) = chosen else { return };

        let remaining = self.listed.get_untracked();
        let next = remaining.iter().find(|other| other.place.first_of_group >= chosen.place.first_of_group);
        self.navigator.go(|state| {
            let page = state.page;
            match next.or(remaining.last()) {
                Some(neighbour) => {
                    show_in(state, *neighbour, state.tab);
                    state.page = page;
                }
                None => *state = UrlState::default(),
            }
        });
    }
}
