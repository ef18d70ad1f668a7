//! The questions of `highwater predict`.

use super::{OpenRecording, Refusal};
use crate::predict::{Prediction, Predictor, Sample};
use crate::replay::SearchProgress;
use std::cmp::Reverse;

/// A recording, and the batch size that it was made with.
pub struct SampleRun<'a> {
    pub batch: u64,
    pub recording: &'a OpenRecording,
}

#[derive(Debug, Clone, Copy)]
pub enum PredictQuestion {
    PeakAtBatch(u64),
    LargestBatchWithin { capacity_bytes: u64 },
}

/// Without a `device`, this takes the main device of the largest run: in a small run, the host may hold more than the
/// GPU does.
pub fn predict(runs: &[SampleRun], device: Option<&str>, question: PredictQuestion) -> Result<Prediction, Refusal> {
    predict_watching(runs, device, question, &mut |_| {})
}

/// Tells `watch` how far the search for the largest batch has come.
pub fn predict_watching(
    runs: &[SampleRun],
    device: Option<&str>,
    question: PredictQuestion,
    watch: &mut dyn FnMut(SearchProgress),
) -> Result<Prediction, Refusal> {
    let mut largest_first: Vec<&SampleRun> = runs.iter().collect();
    largest_first.sort_by_key(|run| Reverse(run.batch));

    let mut samples = Vec::new();
    let mut chosen_name: Option<&str> = None;
    for SampleRun { batch, recording } in largest_first {
        let position = match chosen_name.and_then(|name| recording.find_device(name)) {
            Some(same_device) => same_device,
            None => recording.require_device(device)?,
        };
        chosen_name.get_or_insert(recording.device_name(position));
        samples.push(Sample::new(*batch, recording.recording(), position));
    }

    let predictor = Predictor::new(&samples).map_err(|error| Refusal(error.to_string()))?;
    Ok(match question {
        PredictQuestion::PeakAtBatch(batch) => predictor.at(batch),
        PredictQuestion::LargestBatchWithin { capacity_bytes } => predictor.search_batch(capacity_bytes, watch),
    })
}
