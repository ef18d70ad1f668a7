//! The first page. It lists what is open, offers examples, and says how to make a recording.

use super::controls::Labelled;
use super::file_source::FileSource;
use super::host::host;
use super::loading::problem;
use super::open_recordings::OpenRecordings;
use super::recording::RecordingHandle;
use super::url_names::named_identity;
use leptos::prelude::*;

#[derive(Clone, Copy)]
struct ExampleRecording {
    title: &'static str,
    description: &'static str,
    /// `www/index.html` copies these files into the site.
    files: &'static [&'static str],
}

const EXAMPLES: [ExampleRecording; 3] = [
    ExampleRecording {
        title: "Out of memory",
        description: "A PyTorch snapshot that fails from fragmentation",
        files: &["oom-fragmented.pickle.gz"],
    },
    ExampleRecording {
        title: "ResNet-18 in PyTorch",
        description: "A training step, with its graph",
        files: &["resnet18-b2.pt.trace.json.gz", "resnet18-b2.et.json.gz"],
    },
    ExampleRecording {
        title: "ResNet-50 in TensorFlow",
        description: "A training step, node by node",
        files: &["resnet50.runmeta.pb.gz"],
    },
];

/// One way to make a recording.
struct RecordingRecipe {
    title: &'static str,
    code: &'static str,
}

const RECIPES: [RecordingRecipe; 5] = [
    RecordingRecipe {
        title: "Record PyTorch, TensorFlow or JAX without changing the code",
        code: "highwater record -- python train.py",
    },
    RecordingRecipe {
        title: "Record memory from inside PyTorch",
        code: r#"torch.cuda.memory._record_memory_history()
train_a_few_steps()
torch.cuda.memory._dump_snapshot("snapshot.pickle")"#,
    },
    RecordingRecipe {
        title: "Record memory and time from inside PyTorch",
        code: r#"with torch.profiler.profile(profile_memory=True, with_stack=True) as p:
    train_a_few_steps()
p.export_chrome_trace("trace.json")"#,
    },
    RecordingRecipe {
        title: "Profile TensorFlow or JAX, and open the .xplane.pb file under logs",
        code: r#"with tf.profiler.experimental.Profile("logs"):  # or jax.profiler.trace("logs")
    train_a_few_steps()"#,
    },
    RecordingRecipe {
        title: "Open an ONNX model as it is, or measure a run of it",
        code: "highwater run model.onnx -o run.highwater",
    },
];

pub(super) fn welcome(recordings: OpenRecordings) -> impl IntoView {
    view! {
        <main>
            <div class="notice">
                {move || recordings.server_reply.get()?.err().map(problem)}
                {missing_notice(recordings)}
                {move || open_list(recordings)}
                <h2>"Drop a recording here"</h2>
                <p>"It is read in this browser, and nothing leaves your machine."</p>
                {examples(recordings)}
                {RECIPES.map(|recipe| view! { <h3>{recipe.title}</h3> <pre>{recipe.code}</pre> })}
            </div>
        </main>
    }
}

/// Says so if the URL is of a recording that is not open, as that of a dropped file is after a reload.
fn missing_notice(recordings: OpenRecordings) -> impl IntoView {
    let missing = recordings.navigator.watch(move |state| {
        if state.page.is_some() || recordings.chosen.get().is_some() {
            return None;
        }
        named_identity(state).or(state.file.map(|_| "a recording".to_owned()))
    });
    move || {
        let text =
            format!("This address is of {}, which is not open. Open it to return to that place.", missing.get()?);
        Some(view! { <p class="warning opened" role="status">{text}</p> })
    }
}

fn open_list(recordings: OpenRecordings) -> Option<impl IntoView> {
    let labelled = recordings.labelled();
    if labelled.is_empty() {
        return None;
    }
    let close_all = move |_| recordings.close(&recordings.listed.get_untracked());
    Some(view! {
        <section class="opened" aria-label="Open files">
            <div class="head"><h2>"Open files"</h2> <button class="link" on:click=close_all>"Close all"</button></div>
            <ul>{labelled.into_iter().map(|entry| open_entry(recordings, entry)).collect_view()}</ul>
        </section>
    })
}

fn open_entry(recordings: OpenRecordings, entry: Labelled<RecordingHandle>) -> impl IntoView {
    let recording = entry.value;
    let show = move |_| recordings.choose(recording);
    let close = move |_| recordings.close(&[recording]);
    let close_label = format!("Close {}", entry.label);
    view! {
        <li>
            <button class="link" title=recording.name() on:click=show>{entry.label}</button>
            <button class="link" aria-label=close_label on:click=close>"Close"</button>
        </li>
    }
}

fn examples(recordings: OpenRecordings) -> Option<impl IntoView> {
    if !host().has_examples() {
        return None;
    }
    Some(view! { <div class="examples">{EXAMPLES.map(|example| example_button(recordings, example))}</div> })
}

fn example_button(recordings: OpenRecordings, example: ExampleRecording) -> impl IntoView {
    let open = move |_| recordings.add(vec![example.files.iter().copied().map(example_file).collect()]);
    view! {
        <button on:click=open>
            <strong>{example.title}</strong>
            <span class="quiet">{example.description}</span>
        </button>
    }
}

fn example_file(name: &str) -> FileSource {
    FileSource::Served { address: format!("examples/{name}"), name: name.to_owned() }
}
