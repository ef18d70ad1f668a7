//! One recording as the page sees it: its files, its worker, and the questions that are put to that worker.
//!
//! Each recording has a worker of its own, so one that runs out of memory takes no other down with it.

use super::file_group::{Dims, FileGroup, Survey};
use super::host::{Engine, error_message, host};
use crate::questions::{self, Asked, decode};
use highwater_core::view::Outline;
use js_sys::{Array, Uint8Array};
use leptos::prelude::*;
use leptos::task::spawn_local;
use serde::de::DeserializeOwned;
use std::sync::Arc;
use wasm_bindgen::prelude::*;

#[derive(Clone, PartialEq)]
pub(super) enum LoadState {
    /// This is also the state of a recording that has not been shown yet.
    Loading,
    Cancelled,
    Failed(String),
    Ready(Arc<Outline>),
}

/// The latest answer to a question. It is `None` before the first answer, and when there is nothing to tell.
pub(super) type LatestAnswer<T> = ReadSignal<Option<Arc<T>>>;

/// Where a recording is among the open ones.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Place {
    /// The URL knows the recording by this.
    pub(super) position: usize,
    /// Which of its files' recordings it is.
    pub(super) index_in_group: usize,
    /// The position of the first of those.
    pub(super) first_of_group: usize,
    /// The position of the first recording that was opened at the same time.
    pub(super) batch: usize,
}

/// What a recording was read with.
#[derive(Clone, PartialEq)]
struct Reading {
    dims: Dims,
    generation: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct RecordingHandle {
    pub(super) group: FileGroup,
    pub(super) place: Place,
    pub(super) state: RwSignal<LoadState>,
    /// The share of the files that has been read. It is `None` while they are still being fetched.
    pub(super) progress: RwSignal<Option<f64>>,
    /// Whether the recording has been read, and is of a rank.
    pub(super) states_rank: RwSignal<bool>,
    is_closed: RwSignal<bool>,
    engine: StoredValue<Option<Engine>, LocalStorage>,
    last_reading: StoredValue<Option<Reading>>,
}

impl RecordingHandle {
    pub(super) fn first_of(group: FileGroup, position: usize, batch: usize) -> Self {
        Self::new(group, Place { position, index_in_group: 0, first_of_group: position, batch })
    }

    /// Makes a handle for another recording that the same files may make.
    pub(super) fn sibling(self, index_in_group: usize, position: usize) -> Self {
        Self::new(self.group, Place { position, index_in_group, ..self.place })
    }

    fn new(group: FileGroup, place: Place) -> Self {
        Self {
            group,
            place,
            state: RwSignal::new(LoadState::Loading),
            progress: RwSignal::default(),
            states_rank: RwSignal::new(false),
            is_closed: RwSignal::new(false),
            engine: StoredValue::new_local(None),
            last_reading: StoredValue::new(None),
        }
    }

    /// The whole paths of its files.
    pub(super) fn name(self) -> String {
        self.group.name_of(self.place.index_in_group)
    }

    /// What the URL calls the recording. Returns `None` until its files have been sorted into recordings.
    pub(super) fn identity(self) -> Option<String> {
        self.group.identity_of(self.place.index_in_group)
    }

    /// Whether the recording has this identity, or may turn out to have it.
    pub(super) fn may_be(self, identity: &str) -> bool {
        match self.identity() {
            Some(own) => own == identity,
            None => self.group.has_file(identity),
        }
    }

    /// Whether the recording is open, and known to exist.
    pub(super) fn is_listed(self) -> bool {
        !self.is_closed.get() && self.place.index_in_group < self.group.recording_count().unwrap_or(1)
    }

    /// Whether the recording is listed, or may be once its files have been read.
    pub(super) fn may_exist(self) -> bool {
        !self.is_closed.get() && self.group.recording_count().is_none_or(|count| self.place.index_in_group < count)
    }

    pub(super) fn surveyed_rank(self) -> Option<u32> {
        let Survey::Done(surveyed) = self.group.survey.get() else { return None };
        surveyed.get(self.place.index_in_group)?.rank
    }

    /// Reads the files, unless this generation of them has been read with these dimensions, or turned out to have none.
    pub(super) fn ensure_loaded(self, dims: Dims, generation: u32) {
        let has_no_dims = matches!(&*self.state.read_untracked(), LoadState::Ready(outline) if outline.dims.is_empty());
        let is_current = |last: Reading| last.generation == generation && (has_no_dims || last.dims == dims);
        if self.last_reading.get_value().is_some_and(is_current) {
            return;
        }
        self.last_reading.set_value(Some(Reading { dims: dims.clone(), generation }));
        self.load(dims);
    }

    /// Starts to read the files in a new worker.
    fn load(self, dims: Dims) {
        self.stop(LoadState::Loading);
        self.progress.set(None);
        let engine = host().engine();
        let on_progress = Closure::<dyn Fn(f64)>::new(move |share| self.progress.set(Some(share)));
        engine.set_on_progress(on_progress.into_js_value().unchecked_ref());
        self.engine.set_value(Some(engine.clone()));
        spawn_local(async move {
            let result = self.read_files(&engine, &dims).await;
            // Reading may have been cancelled or started again in the meantime.
            if !self.uses_engine(&engine) {
                return;
            }
            match result {
                Ok(outline) => {
                    self.states_rank.set(outline.rank.is_some());
                    self.state.set(LoadState::Ready(Arc::new(outline)));
                }
                Err(message) => self.stop(LoadState::Failed(message)),
            }
        });
    }

    async fn read_files(self, engine: &Engine, dims: &Dims) -> Result<Outline, String> {
        self.group.read(engine, "open", dims, self.place.index_in_group).await?;
        let outline = ask(engine, &questions::outline().bytes).await?;
        outline.ok_or_else(|| "The worker did not describe the recording.".to_owned())
    }

    fn uses_engine(self, engine: &Engine) -> bool {
        self.engine.read_value().as_ref() == Some(engine)
    }

    /// Ends the worker, and leaves the recording in the given state.
    pub(super) fn stop(self, state: LoadState) {
        if let Some(engine) = self.engine.write_value().take() {
            engine.close();
        }
        self.state.set(state);
    }

    /// Frees the recording's memory. It is read again when it is next shown.
    pub(super) fn unload(self) {
        self.last_reading.set_value(None);
        self.stop(LoadState::Loading);
    }

    pub(super) fn close(self) {
        self.is_closed.set(true);
        self.unload();
    }

    pub(super) fn download_report(self) {
        let Some(engine) = self.engine.get_value() else { return };
        spawn_local(async move {
            if let Ok(json) = engine.call("report_text", &Array::new()).await {
                host().download("highwater-report.json", &json);
            }
        });
    }

    /// Asks the worker a question, and asks again whenever the signals that `question` reads make it a different one.
    pub(super) fn query<T>(self, question: impl Fn() -> Option<Asked<T>> + 'static) -> LatestAnswer<T>
    where
        T: DeserializeOwned + Send + Sync + 'static,
    {
        self.slow_query(question).latest
    }

    /// Like [`Self::query`], for an answer that takes long enough for the user to mistake the last one for it.
    pub(super) fn slow_query<T>(self, question: impl Fn() -> Option<Asked<T>> + 'static) -> SlowAnswer<T>
    where
        T: DeserializeOwned + Send + Sync + 'static,
    {
        let (latest, set_answer) = signal(None);
        let is_asking = RwSignal::new(false);
        let query = LiveQuery { recording: self, newest_question: StoredValue::new(None), is_asking };
        Effect::new(move || query.set_question(question().map(|asked| asked.bytes), set_answer));
        SlowAnswer { latest, is_busy: is_asking.read_only() }
    }
}

pub(super) struct SlowAnswer<T> {
    pub(super) latest: LatestAnswer<T>,
    /// Whether `latest` is the answer to an earlier question.
    pub(super) is_busy: ReadSignal<bool>,
}

/// Keeps one answer up to date.
///
/// While the worker is busy with a question, only the newest one waits. So fast zooming does not build up a queue.
#[derive(Clone, Copy)]
struct LiveQuery {
    recording: RecordingHandle,
    newest_question: StoredValue<Option<Vec<u8>>>,
    is_asking: RwSignal<bool>,
}

impl LiveQuery {
    fn set_question<T>(self, question: Option<Vec<u8>>, answer: WriteSignal<Option<Arc<T>>>)
    where
        T: DeserializeOwned + Send + Sync + 'static,
    {
        if *self.newest_question.read_value() == question {
            return;
        }
        self.newest_question.set_value(question.clone());
        let Some((question, engine)) = question.zip(self.recording.engine.get_value()) else {
            answer.set(None);
            return;
        };
        if self.is_asking.get_untracked() {
            return;
        }
        self.is_asking.set(true);
        spawn_local(async move {
            self.ask_until_current(&engine, question, answer).await;
            self.is_asking.try_set(false);
        });
    }

    /// Asks a question, and then the newest one, until no newer question has come up in the meantime.
    async fn ask_until_current<T>(self, engine: &Engine, mut question: Vec<u8>, answer: WriteSignal<Option<Arc<T>>>)
    where
        T: DeserializeOwned + Send + Sync + 'static,
    {
        loop {
            let reply = match ask::<T>(engine, &question).await {
                Ok(reply) => reply,
                Err(message) => {
                    if self.recording.uses_engine(engine) {
                        self.recording.stop(LoadState::Failed(message));
                    }
                    return;
                }
            };
            // The view that asked may be gone by now, or may have no question any more.
            let Some(newest) = self.newest_question.try_get_value().flatten() else { return };
            answer.set(reply.map(Arc::new));
            if newest == question {
                return;
            }
            question = newest;
        }
    }
}

async fn ask<T: DeserializeOwned>(engine: &Engine, question: &[u8]) -> Result<Option<T>, String> {
    let reply = engine.call("ask", &Array::of1(&Uint8Array::from(question))).await.map_err(error_message)?;
    Ok(decode(&Uint8Array::new(&reply).to_vec()))
}
