//! Files that are read together because they may join. Only reading them tells how many recordings they make.

use super::file_source::FileSource;
use super::host::{Engine, error_message, host};
use crate::questions::{SurveyedRecording, decode};
use highwater_core::units::format_plural;
use highwater_core::view::file_names::JOINER;
use js_sys::{Array, Uint8Array};
use leptos::prelude::*;
use leptos::task::spawn_local;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The sizes of a model's named dimensions.
pub(super) type Dims = BTreeMap<String, u32>;

/// A reading of the files that keeps only a little of each recording, so that any number can be looked at.
#[derive(Clone)]
pub(super) enum Survey {
    NotStarted,
    Reading,
    Done(Arc<Vec<SurveyedRecording>>),
    Failed(String),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct FileGroup {
    sources: StoredValue<Vec<FileSource>, LocalStorage>,
    /// The names of the recordings that the files make, once they have been read.
    names: RwSignal<Option<Vec<String>>>,
    /// The version of each file when it was first read.
    versions: StoredValue<Option<Vec<Option<String>>>>,
    /// Whether a file has changed since then.
    pub(super) is_stale: RwSignal<bool>,
    /// Counts the times that the user has asked for the files to be read afresh.
    pub(super) generation: RwSignal<u32>,
    pub(super) survey: RwSignal<Survey>,
}

impl FileGroup {
    pub(super) fn new(sources: Vec<FileSource>) -> Self {
        let names = if let [only] = &sources[..] { Some(vec![only.name()]) } else { None };
        Self {
            sources: StoredValue::new_local(sources),
            names: RwSignal::new(names),
            versions: StoredValue::new(None),
            is_stale: RwSignal::new(false),
            generation: RwSignal::new(0),
            survey: RwSignal::new(Survey::NotStarted),
        }
    }

    pub(super) fn file_names(self) -> Vec<String> {
        self.sources.read_value().iter().map(FileSource::name).collect()
    }

    pub(super) fn is_served(self) -> bool {
        self.sources.read_value().iter().all(|source| matches!(source, FileSource::Served { .. }))
    }

    /// Returns `None` until that is known.
    pub(super) fn recording_count(self) -> Option<usize> {
        self.names.read().as_ref().map(Vec::len)
    }

    /// Until the files have been read, it is not known which of them join, so each recording goes by the first.
    pub(super) fn name_of(self, index: usize) -> String {
        let known = self.names.read().as_ref().and_then(|names| names.get(index).cloned());
        known.unwrap_or_else(|| {
            let names = self.file_names();
            format!("{} and {}", names[0], format_plural(names.len() as u64 - 1, "more file"))
        })
    }

    /// What the URL calls a recording: the identity of its first file. Returns `None` until that is known.
    pub(super) fn identity_of(self, index: usize) -> Option<String> {
        let name = self.names.read().as_ref()?.get(index)?.clone();
        let is_first = |source: &&FileSource| name == source.name() || name.starts_with(&(source.name() + JOINER));
        self.sources.read_value().iter().find(is_first).map(FileSource::identity)
    }

    pub(super) fn has_file(self, identity: &str) -> bool {
        self.sources.read_value().iter().any(|source| source.identity() == identity)
    }

    /// Has a worker read the files and keep the recording at `index`. `method` says what it is kept for.
    pub(super) async fn read(self, engine: &Engine, method: &str, dims: &Dims, index: usize) -> Result<(), String> {
        let arguments = self.fetch_as_arguments(engine, dims).await?;
        arguments.push(&index.into());
        let names = engine.call(method, &arguments).await.map_err(error_message)?;
        let names: Vec<String> = Array::from(&names).iter().filter_map(|name| name.as_string()).collect();
        let has_recording = index < names.len();
        self.set_names(names);
        if has_recording { Ok(()) } else { Err("The files have changed. Open them again.".to_owned()) }
    }

    async fn fetch_as_arguments(self, engine: &Engine, dims: &Dims) -> Result<Array, String> {
        let files = Array::new();
        let mut versions = Vec::new();
        for source in self.sources.get_value() {
            let fetched = source.fetch(engine).await?;
            files.push(&fetched.file);
            versions.push(fetched.version);
        }
        // What was worked out from an earlier version may still be on the page.
        match self.versions.get_value() {
            None => self.versions.set_value(Some(versions)),
            Some(first_versions) if first_versions != versions => self.is_stale.set(true),
            Some(_) => {}
        }
        Ok(Array::of2(&files, &serde_wasm_bindgen::to_value(dims).expect("a map of numbers")))
    }

    fn set_names(self, names: Vec<String>) {
        if self.names.read_untracked().as_ref() != Some(&names) {
            self.names.set(Some(names));
        }
    }

    pub(super) fn start_survey(self, dims: Dims) {
        self.survey.set(Survey::Reading);
        let generation = self.generation.get_untracked();
        spawn_local(async move {
            let engine = host().engine();
            let result = self.run_survey(&engine, &dims).await;
            engine.close();
            if self.generation.get_untracked() != generation {
                return;
            }
            match result {
                Ok(surveyed) => {
                    self.set_names(surveyed.iter().map(|recording| recording.name.clone()).collect());
                    self.survey.set(Survey::Done(Arc::new(surveyed)));
                }
                Err(message) => self.survey.set(Survey::Failed(message)),
            }
        });
    }

    async fn run_survey(self, engine: &Engine, dims: &Dims) -> Result<Vec<SurveyedRecording>, String> {
        let arguments = self.fetch_as_arguments(engine, dims).await?;
        let reply = engine.call("survey", &arguments).await.map_err(error_message)?;
        Ok(decode(&Uint8Array::new(&reply).to_vec()))
    }

    /// Sets `is_stale` if a file that has been read has changed since.
    pub(super) async fn check_for_changes(self) {
        let Some(versions) = self.versions.get_value() else { return };
        let generation = self.generation.get_untracked();
        for (source, version) in self.sources.get_value().iter().zip(versions) {
            if source.has_changed(version.as_deref()).await && self.generation.get_untracked() == generation {
                self.is_stale.set(true);
            }
        }
    }

    /// Drops all that was worked out from the files. Whatever shows them then reads them again.
    pub(super) fn read_afresh(self) {
        self.versions.set_value(None);
        self.is_stale.set(false);
        self.survey.set(Survey::NotStarted);
        *self.generation.write() += 1;
    }
}
