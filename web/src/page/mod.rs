//! The page: a header, and the views of the chosen recording. It computes nothing but pixels.

mod addresses;
mod chart;
mod compare;
mod controls;
mod detail;
mod document;
mod graph;
mod host;
mod memory;
mod overview;
mod place;
mod plot;
mod sheet;
mod shelf;
mod surface;
mod time;
mod tuning;
mod viewer;
mod welcome;
mod what_if;

pub use host::Host;

use controls::{file_button, select};
use document::{Document, State};
use leptos::prelude::*;
use place::Navigator;
use shelf::Shelf;
use web_sys::DragEvent;

pub fn show(host: Host) {
    host.install();
    if let Some(notice) = leptos::prelude::document().get_element_by_id("starting") {
        notice.remove();
    }
    mount_to_body(app);
}

fn app() -> impl IntoView {
    let shelf = Shelf::new(Navigator::new());
    let on_drop = move |event: DragEvent| {
        event.prevent_default();
        shelf.add_files(event.data_transfer().and_then(|transfer| transfer.files()));
    };
    let chooser = move || match &shelf.names()[..] {
        [] => ().into_any(),
        [(_, only)] => view! { <span class="file">{only.clone()}</span> }.into_any(),
        all => select("Recording", all.to_vec(), shelf.chosen.into(), move |at| shelf.choose(at)).into_any(),
    };
    let current = Memo::new(move |_| shelf.get(shelf.chosen.get()));
    let content = move || match current.get() {
        Some(document) => {
            when_read(shelf, document, move |outline| viewer::views(shelf, document, outline).into_any()).into_any()
        }
        None => shelf.served.get().map(|served| welcome::welcome(shelf, served.err())).into_any(),
    };
    view! {
        <div class="app" on:dragover=|event| event.prevent_default() on:drop=on_drop>
            <header><h1>"Highwater"</h1> {chooser} <span class="last">{file_button("Open…", shelf)}</span></header>
            {content}
        </div>
    }
}

/// Reads a recording, with its progress or its failure on the page, and then shows it.
fn when_read(
    shelf: Shelf,
    document: Document,
    show: impl Fn(std::sync::Arc<highwater_core::view::Outline>) -> AnyView + Send + 'static,
) -> impl IntoView {
    let dims = shelf.navigator.watch(place::Place::dims);
    Effect::new(move || {
        shelf.keep_open(document);
        document.need(dims.get());
    });
    let again = move || view! { <button on:click=move |_| document.load()>"Read it again"</button> };
    move || match document.state.get() {
        State::Ready(outline) => show(outline),
        State::Loading => view! {
            <div class="notice">
                <h2>"Reading " {document.name}</h2>
                <progress aria-label="Read so far" value=move || document.progress.get()></progress>
                <button on:click=move |_| document.stop(State::Cancelled)>"Cancel"</button>
            </div>
        }
        .into_any(),
        State::Cancelled => view! { <div class="notice"><h2>"Reading was cancelled"</h2> {again()}</div> }.into_any(),
        State::Failed(message) => view! {
            <div class="notice">
                <h2>"This could not be opened"</h2>
                <p class="problem" role="alert">{message}</p>
                {again()}
            </div>
        }
        .into_any(),
    }
}
