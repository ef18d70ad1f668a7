//! The empty page: examples, and how to record.

use super::document::Source;
use super::host::host;
use super::shelf::Shelf;
use leptos::prelude::*;

/// `www/index.html` copies these files into the site.
const EXAMPLES: [(&str, &str, &[&str]); 3] = [
    ("Out of memory", "A PyTorch snapshot with room to spare", &["oom-fragmented.pickle.gz"]),
    (
        "ResNet-18 in PyTorch",
        "A training step, with its graph",
        &["resnet18-b2.pt.trace.json.gz", "resnet18-b2.et.json.gz"],
    ),
    ("ResNet-50 in TensorFlow", "A training step, node by node", &["resnet50.runmeta.pb.gz"]),
];

const RECIPES: [(&str, &str); 5] = [
    ("PyTorch, TensorFlow or JAX, with no change to the code", "highwater record -- python train.py"),
    (
        "From inside PyTorch, for memory",
        "torch.cuda.memory._record_memory_history()\ntrain_a_few_steps()\ntorch.cuda.memory._dump_snapshot(\"snapshot.pickle\")",
    ),
    (
        "From inside PyTorch, for time too",
        "with torch.profiler.profile(profile_memory=True, with_stack=True) as p:\n    train_a_few_steps()\np.export_chrome_trace(\"trace.json\")",
    ),
    (
        "TensorFlow and JAX: open the .xplane.pb under logs",
        "with tf.profiler.experimental.Profile(\"logs\"):  # or jax.profiler.trace(\"logs\")\n    train_a_few_steps()",
    ),
    ("ONNX: open the model itself, or measure it", "highwater run model.onnx -o run.highwater"),
];

pub(super) fn welcome(shelf: Shelf, error: Option<String>) -> impl IntoView {
    let example = move |(title, note, files): (&'static str, &'static str, &'static [&'static str])| {
        let source = |name: &&str| Source::Site { address: format!("examples/{name}"), name: (*name).to_owned() };
        let open = move |_| shelf.add(vec![files.iter().map(source).collect()]);
        view! { <button on:click=open><strong>{title}</strong> <span class="quiet">{note}</span></button> }
    };
    view! {
        <main>
            <div class="notice">
                {error.map(|error| view! { <p class="problem" role="alert">{error}</p> })}
                <h2>"Drop a recording here"</h2>
                <p>"It is read in this browser, and nothing leaves your machine."</p>
                {host().has_examples().then(|| view! { <div class="examples">{EXAMPLES.map(example)}</div> })}
                {RECIPES.map(|(title, code)| view! { <h3>{title}</h3> <pre>{code}</pre> })}
            </div>
        </main>
    }
}
