//! The page: a header, and the views of the chosen recording. It computes nothing but pixels.

mod detail;
mod document;
mod graph;
mod summary;
mod timeline;
mod transfer;
mod viewport;

use document::{Document, Source, State};
use highwater_core::Format;
use highwater_core::report::Report;
use leptos::prelude::*;
use leptos::task::spawn_local;
use std::sync::Arc;
use web_sys::{DragEvent, FileList, HtmlInputElement};

pub fn start() {
    console_error_panic_hook::set_once();
    if let Some(notice) = leptos::prelude::document().get_element_by_id("starting") {
        notice.remove();
    }
    mount_to_body(App);
}

/// The recordings on the page, and which one is shown.
#[derive(Clone, Copy)]
struct Shelf {
    documents: RwSignal<Vec<Document>>,
    chosen: RwSignal<usize>,
    /// Documents outlive the handlers that add them.
    owner: StoredValue<Owner>,
}

impl Shelf {
    fn add(self, sources: impl IntoIterator<Item = (String, Source)>) {
        let first = self.documents.read_untracked().len();
        let added =
            sources.into_iter().map(|(name, source)| self.owner.get_value().with(|| Document::new(name, source)));
        let added: Vec<_> = added.collect();
        if !added.is_empty() {
            self.documents.write().extend(added);
            self.chosen.set(first);
        }
    }

    fn add_files(self, list: Option<FileList>) {
        let files = list.iter().flat_map(|list| (0..list.length()).filter_map(|index| list.get(index)));
        self.add(files.map(|file| (file.name(), Source::Chosen(file.into()))));
    }

    fn current(self) -> Option<Document> {
        self.documents.read().get(self.chosen.get()).copied()
    }
}

#[component]
fn App() -> impl IntoView {
    let owner = StoredValue::new(Owner::current().expect("components have an owner"));
    let shelf = Shelf { documents: RwSignal::default(), chosen: RwSignal::default(), owner };
    let server_error = RwSignal::new(None);
    spawn_local(async move {
        match transfer::served_files().await {
            Ok(files) => shelf.add(files),
            Err(error) => server_error.set(Some(error)),
        }
    });
    let on_drop = move |event: DragEvent| {
        event.prevent_default();
        shelf.add_files(event.data_transfer().and_then(|transfer| transfer.files()));
    };
    let content = move || match shelf.current() {
        Some(document) => view! { <Shown document /> }.into_any(),
        None => view! { {server_error.get().map(failure)} <Welcome /> }.into_any(),
    };
    view! {
        <div class="app" on:dragover=|event| event.prevent_default() on:drop=on_drop>
            <Header shelf />
            {content}
        </div>
    }
}

#[component]
fn Header(shelf: Shelf) -> impl IntoView {
    let on_files = move |event| {
        let input: HtmlInputElement = event_target(&event);
        shelf.add_files(input.files());
        // Choosing the same file again must fire again.
        input.set_value("");
    };
    let chooser = move || {
        let names: Vec<String> = shelf.documents.read().iter().map(|document| document.name()).collect();
        match names.as_slice() {
            [] => ().into_any(),
            [only] => view! { <span class="file">{only.clone()}</span> }.into_any(),
            _ => select("Recording", names, shelf.chosen).into_any(),
        }
    };
    view! {
        <header>
            <h1>"Highwater"</h1>
            {chooser}
            <label class="button open">"Open…" <input type="file" multiple on:change=on_files /></label>
        </header>
    }
}

#[component]
fn Welcome() -> impl IntoView {
    view! {
        <main class="notice">
            <h2>"Drop a recording here"</h2>
            <p>"It is read in this browser, and nothing leaves your machine."</p>
            <h3>"PyTorch"</h3>
            <pre>
                "torch.cuda.memory._record_memory_history()\ntrain_a_few_steps()\n"
                "torch.cuda.memory._dump_snapshot(\"snapshot.pickle\")"
            </pre>
            <h3>"TensorFlow"</h3>
            <pre>
                "v1 = tf.compat.v1\n"
                "options = v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE, output_partition_graphs=True)\n"
                "metadata = v1.RunMetadata()\nsession.run(train_op, options=options, run_metadata=metadata)\n"
                "open(\"run.pb\", \"wb\").write(metadata.SerializeToString())"
            </pre>
        </main>
    }
}

#[component]
fn Shown(document: Document) -> impl IntoView {
    document.load();
    move || match document.state.get() {
        State::Loading => view! {
            <main class="notice">
                <h2>"Reading " {document.name()}</h2>
                <progress value=move || document.progress.get()></progress>
            </main>
        }
        .into_any(),
        State::Failed(message) => failure(message).into_any(),
        State::Ready(report) => view! { <Views document report /> }.into_any(),
    }
}

fn failure(message: String) -> impl IntoView {
    view! {
        <main class="notice">
            <h2>"This could not be opened"</h2>
            <p class="problem" role="alert">{message}</p>
        </main>
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tab {
    Summary,
    Graph,
}

#[component]
fn Views(document: Document, report: Arc<Report>) -> impl IntoView {
    let has_graph = report.graph.is_some();
    // A model whose sizes are unknown opens on the summary, which says why they are.
    let is_only_graph = has_graph && report.memory.is_empty() && report.format != Format::Onnx;
    let tab = RwSignal::new(if is_only_graph { Tab::Graph } else { Tab::Summary });
    let (format, for_download) = (report.format.to_string(), report.clone());
    let content = move || match tab.get() {
        Tab::Summary => view! { <summary::Summary document report=report.clone() /> }.into_any(),
        Tab::Graph if has_graph => view! { <graph::CostGraph document /> }.into_any(),
        Tab::Graph => {
            view! { <main class="notice"><p>"A " {report.format.to_string()} " holds no graph."</p></main> }.into_any()
        }
    };
    view! {
        <nav>
            {switch("View", [(Tab::Summary, "Summary"), (Tab::Graph, "Cost graph")], tab)}
            <span class="quiet">{format}</span>
            <button class="last" on:click=move |_| transfer::download_report(&for_download)>"Download JSON"</button>
        </nav>
        {content}
    }
}

/// A row of buttons of which one is pressed.
fn switch<T, const N: usize>(label: &'static str, options: [(T, &'static str); N], value: RwSignal<T>) -> impl IntoView
where
    T: Copy + PartialEq + Send + Sync + 'static,
{
    let button = move |(option, text)| {
        let is_pressed = move || (value.get() == option).to_string();
        view! { <button aria-pressed=is_pressed on:click=move |_| value.set(option)>{text}</button> }
    };
    view! { <div class="switch" role="group" aria-label=label>{options.map(button)}</div> }
}

fn select(label: &'static str, names: Vec<String>, chosen: RwSignal<usize>) -> impl IntoView {
    let option = |(index, name): (usize, String)| {
        view! { <option value=index prop:selected=move || chosen.get() == index>{name}</option> }
    };
    view! {
        <select aria-label=label on:change=move |event| chosen.set(event_target_value(&event).parse().unwrap_or(0))>
            {names.into_iter().enumerate().map(option).collect_view()}
        </select>
    }
}
