//! The Predict page: the peak at another batch size, or the largest batch that fits.

use super::controls::{Labelled, select};
use super::file_group::{Dims, FileGroup};
use super::host::{Engine, error_message};
use super::loading::{busy_sign, problem, warnings};
use super::open_recordings::OpenRecordings;
use super::predict_form::{Goal, PredictForm, predict_form};
use super::recording::RecordingHandle;
use super::stale_files::stale_notice;
use super::surveys::Surveys;
use super::worker_task::WorkerTask;
use crate::questions::{PredictOptions, PredictReply, decode};
use highwater_core::view::prediction::PredictionSummary;
use js_sys::{Array, Uint8Array};
use leptos::prelude::*;

/// A form whose samples have been found among the open recordings.
#[derive(Clone, PartialEq)]
struct PredictRequest {
    samples: Vec<RecordingHandle>,
    options: PredictOptions,
}

impl PredictRequest {
    fn of(form: &PredictForm, open: &[RecordingHandle]) -> Result<Self, String> {
        let mut samples = Vec::new();
        for identity in form.sizes.keys() {
            let Some(sample) = open.iter().find(|recording| recording.identity().as_ref() == Some(identity)) else {
                return Err(format!("The sample {identity} is not open. Drop it here, or calculate without it."));
            };
            samples.push(*sample);
        }
        let amount_for = |goal| if form.goal == goal { Some(form.amount.trim().to_owned()) } else { None };
        let options = PredictOptions {
            sizes: form.sizes.values().cloned().collect(),
            batch: amount_for(Goal::PeakAtBatch),
            capacity: amount_for(Goal::LargestBatch),
            device: form.device.clone(),
        };
        Ok(Self { samples, options })
    }

    async fn send(self, engine: &Engine) -> Result<PredictReply, String> {
        for sample in self.samples {
            sample.group.read(engine, "add_sample", &Dims::new(), sample.place.index_in_group).await?;
        }
        let options = serde_wasm_bindgen::to_value(&self.options).expect("the options are text");
        let reply = engine.call("predict_reply", &Array::of1(&options)).await.map_err(error_message)?;
        Ok(decode(&Uint8Array::new(&reply).to_vec()))
    }
}

pub(super) fn predict(recordings: OpenRecordings) -> impl IntoView {
    // Files that may join must be read before their recordings can be listed.
    let is_unsorted = |group: &FileGroup| group.recording_count().is_none();
    let unsorted = Memo::new(move |_| recordings.groups().into_iter().filter(is_unsorted).collect());
    let surveys = Surveys::of(recordings.navigator, unsorted);
    let content = move || {
        if surveys.are_finished.get() {
            untrack(|| form_and_answer(recordings).into_any())
        } else {
            surveys.progress().into_any()
        }
    };
    view! {
        {move || stale_notice(recordings, &recordings.groups())}
        <main class="page predict">{move || surveys.failures()} {content}</main>
    }
}

fn form_and_answer(recordings: OpenRecordings) -> impl IntoView {
    let asked = recordings.navigator.watch(|state| state.sizes.as_deref().map(PredictForm::parse));
    let request = Memo::new(move |_| Some(PredictRequest::of(&asked.get()?, &recordings.listed.read())));
    let task = WorkerTask::<PredictReply>::new();
    Effect::new(move || {
        let Some(Ok(request)) = request.get() else {
            task.cancel();
            return;
        };
        for sample in &request.samples {
            sample.group.generation.track();
        }
        task.start(async move |engine| request.send(engine).await);
    });

    // The devices stay listed while another one's answer is worked out, so that their chooser keeps the focus.
    let devices = Memo::new(move |known: Option<&Vec<String>>| match task.result.get() {
        Some(Ok(reply)) => reply.devices.clone(),
        _ => known.cloned().unwrap_or_default(),
    });
    let answer = move || {
        if let Err(message) = request.get()? {
            return Some(problem(message).into_any());
        }
        Some(match task.result.get().map(|result| result?.answer.clone()) {
            None => busy_sign("Matching the samples…").into_any(),
            Some(Ok(summary)) => summary_view(summary).into_any(),
            Some(Err(message)) => problem(message).into_any(),
        })
    };
    view! {
        <section>{predict_form(recordings, asked)}</section>
        {move || device_chooser(recordings, asked, devices.get())}
        <section aria-label="The prediction" aria-live="polite" hidden=move || asked.read().is_none()>{answer}</section>
    }
}

/// Returns `None` unless there is a choice.
fn device_chooser(
    recordings: OpenRecordings,
    asked: Memo<Option<PredictForm>>,
    devices: Vec<String>,
) -> Option<impl IntoView> {
    let current = Signal::derive(move || asked.get()?.device);
    if devices.len() < 2 && current.get_untracked().is_none() {
        return None;
    }
    let mut options = vec![Labelled::new(None, "The largest sample's main device")];
    options.extend(devices.into_iter().map(|name| Labelled::new(Some(name.clone()), name)));
    let choose = move |device| {
        let form = PredictForm { device, ..asked.get_untracked().unwrap_or_default() };
        recordings.navigator.go(|state| state.sizes = Some(form.to_query()));
    };
    Some(view! { <div class="fields">{select("Device", options, current, choose)}</div> })
}

fn summary_view(summary: PredictionSummary) -> impl IntoView {
    view! {
        {summary.verdict.map(|verdict| view! { <h2>{verdict}</h2> })}
        <p>{summary.heading} ": " <strong>{summary.peak}</strong></p>
        <p class="quiet">{summary.agreement}</p>
        {warnings(&summary.warnings)}
    }
}
