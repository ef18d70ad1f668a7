//! The list of recordings on the page. Each is read when it is first shown.

use super::controls::Labelled;
use super::host::{error_message, host};
use super::recording::{FileSource, RecordingHandle};
use super::url_state::Navigator;
use highwater_core::view::Tab;
use js_sys::Array;
use leptos::prelude::*;
use leptos::task::spawn_local;
use std::path::Path;
use web_sys::{File, FileList};

/// Only this many recordings stay in memory, which going through all the ranks of a job would otherwise fill.
const MAX_LOADED: usize = 4;
/// `highwater plan` stores the plan under this name, beside its trials.
const PLAN_FILE: &str = "plan.highwater";

#[derive(Clone, Copy)]
pub(super) struct OpenRecordings {
    pub(super) navigator: Navigator,
    /// The position of the recording that is shown.
    pub(super) chosen: Memo<usize>,
    /// Whether the server could list its files. This is `None` until it has replied.
    pub(super) server_reply: RwSignal<Option<Result<(), String>>>,
    recordings: RwSignal<Vec<RecordingHandle>>,
    /// The position of the recording that is shown unless the URL names another.
    shown_first: RwSignal<usize>,
    /// The position at which each set of files begins that were opened together.
    batch_starts: StoredValue<Vec<usize>>,
    tab: Memo<Option<Tab>>,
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
        let wanted = navigator.watch(|state| state.file);
        let chosen = Memo::new(move |_| match wanted.get() {
            Some(index) if index < recordings.read().len() => index,
            _ => shown_first.get(),
        });
        let open = Self {
            navigator,
            chosen,
            server_reply: RwSignal::default(),
            recordings,
            shown_first,
            batch_starts: StoredValue::default(),
            tab: navigator.watch(|state| state.tab),
            loaded: StoredValue::default(),
            owner: StoredValue::new(Owner::current().expect("components have an owner")),
        };
        spawn_local(async move {
            let reply = open.add_served_files().await;
            open.server_reply.set(Some(reply));
        });
        open
    }

    async fn add_served_files(self) -> Result<(), String> {
        let groups = host().served().await.map_err(error_message)?;
        // The server numbers its files through all the groups.
        let mut file_number = 0;
        for group in Array::from(&groups) {
            let mut sources = Vec::new();
            for name in Array::from(&group) {
                let name = name.as_string().unwrap_or_default();
                sources.push(FileSource::Served { address: format!("files/{file_number}"), name });
                file_number += 1;
            }
            self.push(sources);
        }
        self.shown_first.set(self.plan_beside(0).unwrap_or(0));
        Ok(())
    }

    /// Adds the files that the user has dropped or chosen.
    pub(super) fn add_files(self, list: Option<FileList>) {
        let Some(list) = list else { return };
        let files: Vec<File> = (0..list.length()).filter_map(|index| list.get(index)).collect();
        spawn_local(async move { self.add(group_files(files).await) });
    }

    /// Adds a recording for each group of files. The first, or its plan, is shown, or compared in the Compare tab.
    pub(super) fn add(self, groups: Vec<Vec<FileSource>>) {
        let first_new = self.recordings.read_untracked().len();
        for group in groups {
            if !group.is_empty() {
                self.push(group);
            }
        }
        if self.recordings.read_untracked().len() == first_new {
            return;
        }
        self.batch_starts.write_value().push(first_new);
        let shown = self.plan_beside(first_new).unwrap_or(first_new);
        // The first recording leaves the URL alone, since after a reload it still says where the user was in that file.
        if first_new == 0 {
            self.shown_first.set(shown);
        } else if self.tab.get_untracked() == Some(Tab::Compare) {
            self.navigator.go(|state| state.compared_file = Some(shown));
        } else {
            self.navigator.go(|state| state.switch_file(shown, None));
        }
    }

    /// The position of the plan that is in the same folder as a recording, and does not come before it.
    fn plan_beside(self, position: usize) -> Option<usize> {
        let names = untrack(|| self.names());
        let plan = Path::new(&names.get(position)?.label).with_file_name(PLAN_FILE);
        names[position..].iter().find(|name| Path::new(&name.label) == plan).map(|name| name.value)
    }

    /// The position of one of the trials of the plan that is shown.
    pub(super) fn find_trial(self, file_name: &str) -> Option<usize> {
        let plan = self.chosen.get_untracked();
        if file_name == PLAN_FILE {
            return Some(plan);
        }
        let names = untrack(|| self.names());
        let in_plan_folder = Path::new(&names.get(plan)?.label).with_file_name(file_name);
        // A dropped file has no folder, and all plans name their trials alike, so another plan's must be told apart.
        let plans = names.iter().filter(|name| Path::new(&name.label).ends_with(PLAN_FILE));
        let batches_with_plans: Vec<usize> = plans.map(|name| self.batch_of(name.value)).collect();
        let is_trial = |name: &&Labelled<usize>| {
            let batch = self.batch_of(name.value);
            if batch == self.batch_of(plan) {
                Path::new(&name.label) == in_plan_folder
            } else {
                name.label == file_name && !batches_with_plans.contains(&batch)
            }
        };
        let trials = names.iter().filter(is_trial).map(|name| name.value);
        trials.min_by_key(|trial| self.batch_of(*trial).abs_diff(self.batch_of(plan)))
    }

    /// Numbers the sets of files that were opened together.
    fn batch_of(self, position: usize) -> usize {
        self.batch_starts.read_value().partition_point(|start| *start <= position)
    }

    fn push(self, sources: Vec<FileSource>) {
        self.owner.get_value().with(|| {
            let recording = RecordingHandle::new(sources);
            self.recordings.write().push(recording);
            Effect::new(move || self.add_siblings(recording));
        });
    }

    /// Adds the further recordings that a group of files turns out to hold once it has been read.
    fn add_siblings(self, first: RecordingHandle) {
        let names = first.sibling_names.get();
        if names.is_empty() {
            return;
        }
        let mut siblings = Vec::new();
        for (index, name) in (1..).zip(names) {
            siblings.push(self.owner.get_value().with(|| first.sibling(name, index)));
        }
        self.recordings.write().extend(siblings);
    }

    /// Notes that a recording is about to be shown. If too many are loaded, the one shown longest ago is unloaded.
    pub(super) fn keep_loaded(self, recording: RecordingHandle) {
        let chosen = untrack(|| self.get(self.chosen.get()));
        let mut loaded = self.loaded.write_value();
        loaded.retain(|other| *other != recording);
        loaded.push(recording);
        if loaded.len() > MAX_LOADED
            && let Some(oldest) = loaded.iter().position(|other| Some(*other) != chosen)
        {
            loaded.remove(oldest).unload();
        }
    }

    pub(super) fn get(self, index: usize) -> Option<RecordingHandle> {
        self.recordings.read().get(index).copied()
    }

    /// Each recording's position, labelled with its name.
    pub(super) fn names(self) -> Vec<Labelled<usize>> {
        let recordings = self.recordings.read();
        recordings.iter().enumerate().map(|(index, recording)| Labelled::new(index, recording.name.get())).collect()
    }

    /// Shows another recording, on the same tab.
    pub(super) fn choose(self, index: usize) {
        self.navigator.go(|state| state.switch_file(index, state.tab));
    }
}

/// Sorts the files into groups that may join, such as a profile and its graph.
async fn group_files(files: Vec<File>) -> Vec<Vec<FileSource>> {
    let each_alone = || (0..files.len()).map(|position| vec![position]).collect();
    let groups = if files.len() > 1 { ask_worker_for_groups(&files).await } else { None };
    let sources =
        |positions: Vec<usize>| positions.iter().map(|index| FileSource::Local(files[*index].clone())).collect();
    groups.unwrap_or_else(each_alone).into_iter().map(sources).collect()
}

/// Returns the positions of each group's files. Only a worker can look into a file without waiting.
async fn ask_worker_for_groups(files: &[File]) -> Option<Vec<Vec<usize>>> {
    let engine = host().engine();
    let reply = engine.call("group_files", &Array::of1(&Array::from_iter(files))).await;
    engine.close();
    serde_wasm_bindgen::from_value(reply.ok()?).ok()
}
