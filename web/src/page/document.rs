//! One recording as the page sees it. It has a worker of its own, so one that exhausts its memory takes no other with it.

use super::host::{Engine, host, message};
use crate::questions::{self, Asked, decode};
use highwater_core::view::Outline;
use js_sys::{Array, Uint8Array};
use leptos::prelude::*;
use leptos::task::spawn_local;
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::sync::Arc;
use wasm_bindgen::prelude::*;
use web_sys::File;

#[derive(Clone)]
pub(super) enum Source {
    Chosen(File),
    /// One of the site's own files.
    Site {
        address: String,
        name: String,
    },
}

impl Source {
    pub(super) fn name(&self) -> String {
        match self {
            Self::Chosen(file) => file.name(),
            Self::Site { name, .. } => name.clone(),
        }
    }
}

#[derive(Clone, PartialEq)]
pub(super) enum State {
    /// Also before it is first shown.
    Loading,
    Cancelled,
    Failed(String),
    Ready(Arc<Outline>),
}

/// The latest answer to a question; `None` before the first, or if there is nothing to tell.
pub(super) type Answer<T> = ReadSignal<Option<Arc<T>>>;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Document {
    pub(super) name: RwSignal<String>,
    pub(super) state: RwSignal<State>,
    /// `None` until the file is at hand.
    pub(super) progress: RwSignal<Option<f64>>,
    /// The names of the further recordings that its files make.
    pub(super) siblings: RwSignal<Vec<String>>,
    /// The files, and which of their recordings this is.
    sources: StoredValue<(Vec<Source>, usize), LocalStorage>,
    engine: StoredValue<Option<Engine>, LocalStorage>,
    dims: StoredValue<Option<BTreeMap<String, u32>>>,
}

impl Document {
    pub(super) fn new(sources: Vec<Source>) -> Self {
        Self {
            name: RwSignal::new(sources.iter().map(Source::name).collect::<Vec<_>>().join(" + ")),
            state: RwSignal::new(State::Loading),
            progress: RwSignal::default(),
            siblings: RwSignal::default(),
            sources: StoredValue::new_local((sources, 0)),
            engine: StoredValue::new_local(None),
            dims: StoredValue::new(None),
        }
    }

    pub(super) fn sibling(self, name: String, position: usize) -> Self {
        let sibling = Self::new(self.sources.get_value().0);
        sibling.name.set(name);
        sibling.sources.write_value().1 = position;
        sibling
    }

    /// Reads the files, unless they have been read with these sizes, or sizes mean nothing to them.
    pub(super) fn need(self, dims: BTreeMap<String, u32>) {
        let ignores_dims = matches!(&*self.state.read_untracked(), State::Ready(outline) if outline.dims.is_empty());
        if !ignores_dims && self.dims.write_value().replace(dims.clone()) != Some(dims) {
            self.load();
        }
    }

    pub(super) fn load(self) {
        self.stop(State::Loading);
        self.progress.set(None);
        let engine = host().engine();
        let on_progress = Closure::<dyn Fn(f64)>::new(move |share| self.progress.set(Some(share)));
        engine.set_on_progress(on_progress.into_js_value().unchecked_ref());
        self.engine.set_value(Some(engine.clone()));
        spawn_local(async move {
            let opened = self.open(&engine).await;
            match opened {
                _ if !self.is_served_by(&engine) => {}
                Ok(outline) => self.state.set(State::Ready(Arc::new(outline))),
                Err(error) => self.stop(State::Failed(error)),
            }
        });
    }

    async fn open(self, engine: &Engine) -> Result<Outline, String> {
        let ((sources, position), files) = (self.sources.get_value(), Array::new());
        for source in sources {
            files.push(&match source {
                Source::Chosen(file) => file.into(),
                Source::Site { address, name } => host().load(&address, &name, engine).await.map_err(message)?,
            });
        }
        let dims = serde_wasm_bindgen::to_value(&self.dims.get_value().unwrap_or_default()).expect("a map of numbers");
        let names = engine.call("open", &Array::of3(&files, &dims, &position.into())).await.map_err(message)?;
        let mut names = Array::from(&names).to_vec().into_iter().filter_map(|name| name.as_string());
        self.name.set(names.nth(position).ok_or("the files have changed")?);
        if position == 0 && self.siblings.read_untracked().is_empty() {
            self.siblings.set(names.collect());
        }
        ask(engine, &questions::outline().bytes).await?.ok_or_else(String::new)
    }

    fn is_served_by(self, engine: &Engine) -> bool {
        self.engine.read_value().as_ref() == Some(engine)
    }

    pub(super) fn stop(self, state: State) {
        self.engine.write_value().take().iter().for_each(Engine::close);
        self.state.set(state);
    }

    /// It is read again when it is next shown.
    pub(super) fn put_away(self) {
        self.dims.set_value(None);
        self.stop(State::Loading);
    }

    pub(super) fn download_report(self) {
        let Some(engine) = self.engine.get_value() else { return };
        spawn_local(async move {
            if let Ok(json) = engine.call("report", &Array::new()).await {
                host().download("highwater-report.json", &json);
            }
        });
    }

    /// Asks again whenever the question changes. While one is out only the newest waits, so a fast hand builds no queue.
    pub(super) fn query<T>(self, question: impl Fn() -> Option<Asked<T>> + 'static) -> Answer<T>
    where
        T: DeserializeOwned + Send + Sync + 'static,
    {
        let (answer, set_answer) = signal(None);
        let (wanted, is_out) = (StoredValue::new(None::<Vec<u8>>), StoredValue::new(false));
        Effect::new(move || {
            let bytes = question().map(|asked| asked.bytes);
            if std::mem::replace(&mut *wanted.write_value(), bytes.clone()) == bytes {
                return;
            }
            let Some((mut bytes, engine)) = bytes.zip(self.engine.get_value()) else { return set_answer.set(None) };
            if std::mem::replace(&mut *is_out.write_value(), true) {
                return;
            }
            spawn_local(async move {
                loop {
                    let reply = ask::<T>(&engine, &bytes).await;
                    // The view that asked may be gone by now.
                    match (reply, wanted.try_get_value().flatten()) {
                        (Err(error), _) if self.is_served_by(&engine) => break self.stop(State::Failed(error)),
                        (Ok(reply), Some(next)) => {
                            set_answer.set(reply.map(Arc::new));
                            if std::mem::replace(&mut bytes, next) == bytes {
                                break;
                            }
                        }
                        _ => break,
                    }
                }
                is_out.try_set_value(false);
            });
        });
        answer
    }
}

async fn ask<T: DeserializeOwned>(engine: &Engine, question: &[u8]) -> Result<Option<T>, String> {
    let reply = engine.call("ask", &Array::of1(&Uint8Array::from(question))).await.map_err(message)?;
    Ok(decode(&Uint8Array::new(&reply).to_vec()))
}
