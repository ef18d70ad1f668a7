//! The What if tab: the same requests replayed through another allocator, and a model at other sizes.

use super::chart::MemoryChart;
use super::controls::{Labelled, copy_button, facts, select};
use super::loading::{busy_sign, problem, warnings};
use super::recording::SlowAnswer;
use super::table::table;
use super::url_state::Navigator;
use super::viewer::Viewer;
use super::zoom::AxisZoom;
use crate::questions;
use highwater_core::view::{Advice, ReplayChoice, ReplayVerdict};
use leptos::{ev, prelude::*};
use std::collections::BTreeMap;

const CHART_HEIGHT: f64 = 190.0;

struct AllocatorOption {
    /// The name by which a replay knows the allocator.
    name: &'static str,
    title: &'static str,
    /// The placeholder of the field for its settings.
    settings_hint: &'static str,
}

const ALLOCATORS: [AllocatorOption; 3] = [
    AllocatorOption { name: "pytorch", title: "PyTorch's", settings_hint: "such as expandable_segments:True" },
    AllocatorOption { name: "bfc", title: "TensorFlow's BFC", settings_hint: "such as allow_growth:True" },
    AllocatorOption { name: "highwater", title: "Highwater's", settings_hint: "this allocator has no settings" },
];

pub(super) fn what_if(viewer: Viewer) -> impl IntoView {
    let outline = viewer.outline.get_value();
    let dimensions =
        if outline.dims.is_empty() { None } else { Some(dimensions_form(viewer.navigator, &outline.dims)) };
    let replay = if outline.devices.is_empty() { None } else { Some(replay(viewer)) };
    // An error in the shapes is why such a model has no memory to replay. Beside a replay, it is one of the warnings.
    let shape_errors = if replay.is_none() { outline.shape_errors.clone() } else { Vec::new() };
    view! { <main class="page">{dimensions} {shape_errors.into_iter().map(problem).collect_view()} {replay}</main> }
}

/// The field for the size of one of a model's named dimensions.
struct DimensionField {
    name: String,
    text: RwSignal<String>,
}

fn dimensions_form(navigator: Navigator, dims: &BTreeMap<String, Option<u64>>) -> impl IntoView + use<> {
    let mut fields = Vec::new();
    let mut inputs = Vec::new();
    for (name, size) in dims {
        let text = RwSignal::new(size.map(|size| size.to_string()).unwrap_or_default());
        fields.push(DimensionField { name: name.clone(), text });
        inputs.push(view! {
            <label>{name.clone()} <input type="number" min="0" max=u32::MAX required bind:value=text /></label>
        });
    }
    let on_submit = move |event: ev::SubmitEvent| {
        event.prevent_default();
        navigator.go(|state| state.set_dims(&typed_sizes(&fields)));
    };
    view! {
        <section>
            <h2>"The model's dimensions"</h2>
            <form class="fields" on:submit=on_submit>{inputs} <button>"Apply"</button></form>
        </section>
    }
}

fn typed_sizes(fields: &[DimensionField]) -> BTreeMap<String, u32> {
    let mut sizes = BTreeMap::new();
    for field in fields {
        // A field for numbers also accepts forms such as "1e3".
        if let Ok(size) = field.text.get_untracked().parse::<f64>() {
            sizes.insert(field.name.clone(), size as u32);
        }
    }
    sizes
}

fn replay(viewer: Viewer) -> impl IntoView {
    let form = ReplayForm::new(viewer);
    let SlowAnswer { latest: verdict, is_busy: is_replaying } =
        viewer.recording.slow_query(move || Some(questions::verdict(viewer.device.get(), form.choice.get()?)));

    let zoom = AxisZoom::new(viewer.navigator, viewer.whole_axis);
    let mut chart = MemoryChart::new(viewer, zoom, CHART_HEIGHT, form.choice.into());
    chart.shows_moment = false;
    chart.capacity = Signal::derive(move || match &*verdict.get()? {
        Ok(verdict) => verdict.capacity_bytes,
        Err(_) => None,
    });

    let SlowAnswer { latest: advice, is_busy: is_advising } = viewer.recording.slow_query(move || {
        // Advice takes a dozen replays, so it waits for the verdict.
        verdict.get()?;
        Some(questions::advice(viewer.device.get(), form.choice.get()?.capacity))
    });
    let verdict_view = move || match verdict.get().as_deref() {
        Some(Ok(verdict)) if !is_replaying.get() => outcome(verdict).into_any(),
        Some(Err(error)) if !is_replaying.get() => problem(error.clone()).into_any(),
        _ => busy_sign("Replaying…").into_any(),
    };
    // The advice is built again only for another capacity, so that a setting that was clicked keeps the focus.
    let has_verdict = Memo::new(move |_| verdict.read().is_some());
    let advice_view = move || {
        if is_advising.get() || !has_verdict.get() {
            return busy_sign("Trying other settings…").into_any();
        }
        match advice.get().as_deref() {
            Some(Ok(advice)) => remedies(viewer, advice, form).into_any(),
            Some(Err(reason)) => problem(format!("There is no advice: {reason}.")).into_any(),
            None => {
                view! { <p class="quiet">"Give a capacity to see what would make the run fit in it."</p> }.into_any()
            }
        }
    };
    view! {
        <section aria-busy=move || is_replaying.get().to_string()>
            <div class="fields">
                {form.allocator_field()} {form.settings_field()} {form.capacity_field()} {zoom.hint()}
            </div>
            {chart.interactive()}
        </section>
        {move || viewer.memory().map(|memory| warnings(&memory.warnings))}
        <div class="sheets">
            <section aria-label="The replay">{verdict_view}</section>
            <section aria-label="What would fit">{advice_view}</section>
        </div>
    }
}

/// The fields that choose the allocator, its settings and the capacity of the replay.
#[derive(Clone, Copy)]
struct ReplayForm {
    navigator: Navigator,
    /// What the URL says, and otherwise what was recorded. This is `None` until the worker has told the latter.
    choice: Memo<Option<ReplayChoice>>,
}

impl ReplayForm {
    fn new(viewer: Viewer) -> Self {
        let recorded = viewer.recording.query(move || Some(questions::recorded_choice(viewer.device.get())));
        let choice = viewer.navigator.watch(move |state| {
            let recorded = recorded.get()?;
            Some(ReplayChoice {
                allocator: state.allocator.as_ref().unwrap_or(&recorded.allocator).clone(),
                conf: state.conf.as_ref().unwrap_or(&recorded.conf).clone(),
                capacity: state.capacity.as_ref().unwrap_or(&recorded.capacity).clone(),
            })
        });
        Self { navigator: viewer.navigator, choice }
    }

    fn current(self) -> ReplayChoice {
        self.choice.get().unwrap_or_default()
    }

    fn current_untracked(self) -> ReplayChoice {
        self.choice.get_untracked().unwrap_or_default()
    }

    fn choose(self, choice: ReplayChoice) {
        self.navigator.go(|state| {
            state.allocator = Some(choice.allocator);
            state.conf = Some(choice.conf);
            state.capacity = Some(choice.capacity);
        });
    }

    fn allocator_field(self) -> impl IntoView {
        let options = ALLOCATORS.iter().map(|option| Labelled::new(option.name.to_owned(), option.title)).collect();
        let current = Signal::derive(move || self.current().allocator);
        // One allocator's settings mean nothing to another.
        let choose =
            move |allocator| self.choose(ReplayChoice { allocator, conf: String::new(), ..self.current_untracked() });
        view! { <label>"Allocator" {select("Allocator", options, current, choose)}</label> }
    }

    fn settings_field(self) -> impl IntoView {
        let hint = move || {
            let allocator = self.current().allocator;
            ALLOCATORS.iter().find(|option| option.name == allocator).map(|option| option.settings_hint)
        };
        let on_change =
            move |event| self.choose(ReplayChoice { conf: event_target_value(&event), ..self.current_untracked() });
        view! {
            <label class="wide">
                "Settings"
                <input placeholder=hint spellcheck="false" prop:value=move || self.current().conf on:change=on_change />
            </label>
        }
    }

    fn capacity_field(self) -> impl IntoView {
        let on_change =
            move |event| self.choose(ReplayChoice { capacity: event_target_value(&event), ..self.current_untracked() });
        view! {
            <label>
                "Capacity"
                <input placeholder="such as 24GiB" prop:value=move || self.current().capacity on:change=on_change />
            </label>
        }
    }
}

fn outcome(verdict: &ReplayVerdict) -> impl IntoView + use<> {
    let title = if verdict.completes { "The replay completes" } else { "The replay runs out of memory" };
    let notes = verdict.notes.iter().map(|note| view! { <p class="quiet">{note.clone()}</p> });
    view! {
        <h2 class:failed=!verdict.completes>{title}</h2>
        <p>{verdict.heading.clone()}</p>
        {facts(&verdict.facts)}
        {warnings(&verdict.warnings)}
        {notes.collect_view()}
    }
}

fn remedies(viewer: Viewer, advice: &Advice, form: ReplayForm) -> impl IntoView + use<> {
    let settings_heading = if advice.settings.is_empty() {
        None
    } else {
        Some(view! { <h3>"These settings complete, the best first. Click one to replay it."</h3> })
    };
    let settings = advice.settings.iter().map(|working| setting(form, working.choice.clone(), working.result.clone()));
    view! {
        <h2>"What would fit"</h2>
        <p>{advice.text.clone()}</p>
        {advice.assignment.clone().map(shell_line)}
        {warnings(&advice.warnings)}
        {settings_heading}
        <ul>{settings.collect_view()}</ul>
        {table(viewer, &advice.savings)}
        {advice.why_no_savings.clone().map(|note| view! { <p class="quiet">{note}</p> })}
    }
}

/// A line to paste into a shell, with a button that copies it.
fn shell_line(line: String) -> impl IntoView {
    let shown = line.clone();
    view! { <div class="head"><pre>{shown}</pre> {copy_button("Copy", move || line.clone())}</div> }
}

fn setting(form: ReplayForm, choice: ReplayChoice, result: String) -> impl IntoView {
    let label = if choice.conf.is_empty() { "the defaults".to_owned() } else { choice.conf.clone() };
    view! {
        <li>
            <button class="link" on:click=move |_| form.choose(choice.clone())>{label}</button>
            " "
            <span class="quiet">{result}</span>
        </li>
    }
}
