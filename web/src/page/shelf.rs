//! The recordings on the page. Each is read when it is first shown.

use super::document::{Document, Source};
use super::host::{host, message};
use super::place::Navigator;
use highwater_core::view::Tab;
use js_sys::{Array, Uint32Array};
use leptos::prelude::*;
use leptos::task::spawn_local;
use wasm_bindgen::JsValue;
use web_sys::{File, FileList};

/// Going through a job's ranks would otherwise fill the memory.
const MAX_OPEN: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Shelf {
    pub(super) navigator: Navigator,
    pub(super) documents: RwSignal<Vec<Document>>,
    pub(super) chosen: Memo<usize>,
    /// `None` until the server has said what it serves.
    pub(super) served: RwSignal<Option<Result<(), String>>>,
    view: Memo<Option<Tab>>,
    /// The latest to be shown comes last.
    open: StoredValue<Vec<Document>>,
    /// Documents outlive the handlers that add them.
    owner: StoredValue<Owner>,
}

impl Shelf {
    pub(super) fn new(navigator: Navigator) -> Self {
        let (documents, file) = (RwSignal::<Vec<Document>>::default(), navigator.watch(|place| place.file));
        let shelf = Self {
            navigator,
            documents,
            chosen: Memo::new(move |_| file.get().filter(|at| *at < documents.read().len()).unwrap_or(0)),
            served: RwSignal::default(),
            view: navigator.watch(|place| place.view),
            open: StoredValue::default(),
            owner: StoredValue::new(Owner::current().expect("components have an owner")),
        };
        spawn_local(async move {
            let names = host().served().await.map(|names| Array::from(&names).to_vec()).map_err(message);
            let mut numbers = 0..;
            for group in names.iter().flatten() {
                let source = |(name, number): (JsValue, u32)| Source::Site {
                    address: format!("files/{number}"),
                    name: name.as_string().unwrap_or_default(),
                };
                shelf.put(Array::from(group).into_iter().zip(&mut numbers).map(source).collect());
            }
            shelf.served.set(Some(names.map(drop)));
        });
        shelf
    }

    fn put(self, sources: Vec<Source>) {
        self.owner.get_value().with(|| {
            let document = Document::new(sources);
            self.documents.write().push(document);
            Effect::new(move || {
                let siblings = document.siblings.get().into_iter().zip(1..);
                let siblings: Vec<_> =
                    self.owner.get_value().with(|| siblings.map(|(name, at)| document.sibling(name, at)).collect());
                self.documents.maybe_update(|documents| {
                    documents.extend(&siblings);
                    !siblings.is_empty()
                });
            });
        });
    }

    /// Each group is one recording's files. The first is shown, or compared if a comparison is on the screen.
    pub(super) fn add(self, groups: Vec<Vec<Source>>) {
        let first = self.documents.read_untracked().len();
        groups.into_iter().filter(|group| !group.is_empty()).for_each(|group| self.put(group));
        match self.view.get_untracked() {
            _ if first == self.documents.read_untracked().len() => {}
            Some(Tab::Compare) if first > 0 => self.navigator.go(|place| place.against = Some(first)),
            _ if first > 0 => self.navigator.go(|place| place.turn_to(first, None)),
            // After a reload, the address still tells where the reader was in the file that is dropped again.
            _ => {}
        }
    }

    pub(super) fn add_files(self, list: Option<FileList>) {
        let files: Vec<File> = list.iter().flat_map(|list| (0..list.length()).filter_map(|at| list.get(at))).collect();
        spawn_local(async move {
            let mut joinable = Vec::new();
            if files.len() > 1 {
                let engine = host().engine();
                let positions = engine.call("joinable", &Array::of1(&Array::from_iter(&files))).await;
                joinable = positions.map(|positions| Uint32Array::new(&positions).to_vec()).unwrap_or_default();
                engine.close();
            }
            let (together, alone): (Vec<_>, Vec<_>) = (0..).zip(files).partition(|(at, _)| joinable.contains(at));
            let source = |(_, file)| Source::Chosen(file);
            let alone = alone.into_iter().map(|file| vec![source(file)]);
            self.add(std::iter::once(together.into_iter().map(source).collect()).chain(alone).collect());
        });
    }

    /// Makes room for one that is about to be shown.
    pub(super) fn keep_open(self, document: Document) {
        let (chosen, mut open) = (untrack(|| self.get(self.chosen.get())), self.open.write_value());
        open.retain(|other| *other != document);
        open.push(document);
        if let Some(oldest) = open.iter().position(|it| Some(*it) != chosen).filter(|_| open.len() > MAX_OPEN) {
            open.remove(oldest).put_away();
        }
    }

    pub(super) fn get(self, position: usize) -> Option<Document> {
        self.documents.read().get(position).copied()
    }

    pub(super) fn names(self) -> Vec<(usize, String)> {
        self.documents.read().iter().map(|document| document.name.get()).enumerate().collect()
    }

    pub(super) fn choose(self, position: usize) {
        self.navigator.go(|place| place.turn_to(position, place.view));
    }
}
