//! One recording as the page sees it: a worker of its own, and that worker's latest answers.
//!
//! A file that exhausts its worker's memory therefore takes no other recording with it.

use super::transfer;
use crate::protocol::{Request, Response, decode, encode};
use highwater_core::report::Report;
use highwater_core::view::{Detail, Scene, Timeline};
use leptos::prelude::*;
use leptos::task::spawn_local;
use std::sync::Arc;
use wasm_bindgen::prelude::*;
use web_sys::{Blob, Event, MessageEvent, Worker};

pub(super) enum Source {
    Chosen(Blob),
    /// An address on the page's own server.
    Served(String),
}

#[derive(Clone)]
pub(super) enum State {
    Loading,
    Failed(String),
    Ready(Arc<Report>),
}

#[derive(Clone, Copy)]
pub(super) struct Document {
    name: StoredValue<String>,
    /// Taken when loading starts.
    source: StoredValue<Option<Source>, LocalStorage>,
    worker: StoredValue<Option<Worker>, LocalStorage>,
    pub(super) state: RwSignal<State>,
    pub(super) progress: RwSignal<f64>,
    pub(super) timeline: RwSignal<Option<Timeline>>,
    pub(super) open_scopes: RwSignal<Vec<u32>>,
    pub(super) scene: RwSignal<Scene>,
    pub(super) detail: RwSignal<Option<Detail>>,
}

impl Document {
    pub(super) fn new(name: String, source: Source) -> Self {
        Self {
            name: StoredValue::new(name),
            source: StoredValue::new_local(Some(source)),
            worker: StoredValue::new_local(None),
            state: RwSignal::new(State::Loading),
            progress: RwSignal::default(),
            timeline: RwSignal::default(),
            open_scopes: RwSignal::default(),
            scene: RwSignal::default(),
            detail: RwSignal::default(),
        }
    }

    pub(super) fn name(self) -> String {
        self.name.get_value()
    }

    /// Starts reading the file, unless that has begun.
    pub(super) fn load(self) {
        let Some(source) = self.source.write_value().take() else { return };
        spawn_local(async move {
            let contents = match source {
                Source::Chosen(contents) => Ok(contents),
                Source::Served(address) => transfer::fetch_blob(&address).await,
            };
            if let Err(cause) = contents.and_then(|contents| self.start_worker(contents)) {
                self.fail(format!("{}: {cause}", self.name()));
            }
        });
    }

    pub(super) fn ask(self, request: &Request) {
        if let Some(worker) = &*self.worker.read_value() {
            worker.post_message(&encode(request)).expect("messages can be cloned");
        }
    }

    fn start_worker(self, contents: Blob) -> Result<(), String> {
        let worker = Worker::new("worker_loader.js").map_err(|_| "this browser would not start a worker")?;
        let on_message = move |event: MessageEvent| match decode(event.data()) {
            Response::Started => self.ask(&Request::Open { name: self.name(), contents: contents.clone() }),
            Response::Progress(share) => self.progress.set(share),
            Response::Failed(message) => self.fail(message),
            Response::Opened(report) => self.state.set(State::Ready(report.into())),
            Response::Timeline(timeline) => self.timeline.set(timeline),
            Response::Scene(scene) => self.scene.set(scene),
            Response::Detail(detail) => self.detail.set(detail),
        };
        let on_error = move |_: Event| {
            let cause = "the reader stopped, perhaps because the file needs more memory than a browser gives";
            self.fail(format!("{}: {cause}. `highwater report` has no such limit.", self.name()));
        };
        worker.set_onmessage(Some(Closure::<dyn Fn(_)>::new(on_message).into_js_value().unchecked_ref()));
        worker.set_onerror(Some(Closure::<dyn Fn(_)>::new(on_error).into_js_value().unchecked_ref()));
        self.worker.set_value(Some(worker));
        Ok(())
    }

    fn fail(self, message: String) {
        self.worker.write_value().take().iter().for_each(Worker::terminate);
        self.state.set(State::Failed(message));
    }
}
