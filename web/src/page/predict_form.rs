//! The question of the Predict page, as the URL holds it and as the user edits it.

use super::controls::{Labelled, select};
use super::open_recordings::OpenRecordings;
use leptos::{ev, prelude::*};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Goal {
    #[default]
    LargestBatch,
    PeakAtBatch,
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct PredictForm {
    /// The batch size of each sample, by the recording's identity.
    pub(super) sizes: BTreeMap<String, String>,
    pub(super) goal: Goal,
    /// The capacity or the batch size, whichever the goal takes.
    pub(super) amount: String,
    pub(super) device: Option<String>,
}

impl PredictForm {
    /// Reads a query string whose keys and values are the flags of `highwater predict`.
    pub(super) fn parse(query: &str) -> Self {
        let mut form = Self::default();
        for (key, value) in serde_urlencoded::from_str::<Vec<(String, String)>>(query).unwrap_or_default() {
            match key.as_str() {
                "sample" => {
                    if let Some((size, identity)) = value.split_once('=') {
                        form.sizes.insert(identity.to_owned(), size.to_owned());
                    }
                }
                "capacity" => form.amount = value,
                "batch" => {
                    form.goal = Goal::PeakAtBatch;
                    form.amount = value;
                }
                "device" => form.device = Some(value),
                _ => {}
            }
        }
        form
    }

    pub(super) fn to_query(&self) -> String {
        let mut pairs: Vec<(&str, String)> = Vec::new();
        for (identity, size) in &self.sizes {
            pairs.push(("sample", format!("{size}={identity}")));
        }
        let amount_key = if self.goal == Goal::PeakAtBatch { "batch" } else { "capacity" };
        pairs.push((amount_key, self.amount.clone()));
        pairs.extend(self.device.clone().map(|device| ("device", device)));
        serde_urlencoded::to_string(pairs).expect("pairs of text")
    }
}

/// `asked` is what the URL says. Edits reach the URL when the form is submitted.
pub(super) fn predict_form(recordings: OpenRecordings, asked: Memo<Option<PredictForm>>) -> impl IntoView {
    let draft = RwSignal::new(PredictForm::default());
    Effect::new(move || draft.set(asked.get().unwrap_or_default()));
    let on_submit = move |event: ev::SubmitEvent| {
        event.prevent_default();
        let mut form = draft.get_untracked();
        let open: Vec<String> =
            untrack(|| recordings.listed.get().into_iter().filter_map(|it| it.identity()).collect());
        form.sizes.retain(|identity, size| !size.is_empty() && open.contains(identity));
        recordings.navigator.go(|state| state.sizes = Some(form.to_query()));
    };
    let size_fields = move || {
        let fields = recordings.labelled().into_iter();
        fields.filter_map(|entry| Some(size_field(entry.label, entry.value.identity()?, draft))).collect_view()
    };
    view! {
        <form on:submit=on_submit>
            <h2>"Predict the memory at another batch size"</h2>
            <p class="quiet">
                "Give the batch size of two recordings of one program, or of three if memory grows quadratically. "
                "Leave the others empty. The sizes may be of another quantity, such as the sequence length."
            </p>
            <div class="samples">{size_fields}</div>
            <div class="fields">{goal_field(draft)} {amount_field(draft)} <button>"Calculate"</button></div>
        </form>
    }
}

fn size_field(label: String, identity: String, draft: RwSignal<PredictForm>) -> impl IntoView {
    let own_identity = identity.clone();
    let size = move || draft.read().sizes.get(&own_identity).cloned().unwrap_or_default();
    let on_input = move |event| {
        draft.write().sizes.insert(identity.clone(), event_target_value(&event));
    };
    view! {
        <label>
            <input type="number" min="1" max=u32::MAX placeholder="batch" prop:value=size on:input=on_input />
            <span>{label}</span>
        </label>
    }
}

fn goal_field(draft: RwSignal<PredictForm>) -> impl IntoView {
    let options = vec![
        Labelled::new(Goal::LargestBatch, "The largest batch that fits"),
        Labelled::new(Goal::PeakAtBatch, "The peak at one batch size"),
    ];
    let choose = move |goal| {
        let mut form = draft.write();
        form.goal = goal;
        form.amount.clear();
    };
    view! { <label>"Question" {select("Question", options, Signal::derive(move || draft.read().goal), choose)}</label> }
}

fn amount_field(draft: RwSignal<PredictForm>) -> impl IntoView {
    let takes_batch = move || draft.read().goal == Goal::PeakAtBatch;
    view! {
        <label>
            {move || if takes_batch() { "Batch size" } else { "Capacity" }}
            <input
                required
                placeholder=move || if takes_batch() { "such as 32" } else { "such as 24GiB" }
                prop:value=move || draft.read().amount.clone()
                on:input=move |event| draft.write().amount = event_target_value(&event)
            />
        </label>
    }
}
