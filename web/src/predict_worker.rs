//! Predicts in a worker. The samples are matched block by block, so this one worker reads them all.

use crate::file_reading;
use crate::js_values::{from_js, to_js};
use crate::questions::{PredictOptions, PredictReply, encode};
use highwater_core::facade::{self, OpenRecording, PredictQuestion, SampleRun};
use highwater_core::predict::Prediction;
use highwater_core::units::parse_capacity;
use highwater_core::view::prediction::PredictionSummary;
use js_sys::Function;
use wasm_bindgen::JsValue;
use web_sys::File;

#[derive(Default)]
pub struct PredictWorker {
    samples: Vec<OpenRecording>,
}

impl PredictWorker {
    /// Returns the names of the recordings that the files make, and takes the one at position `keep` as a sample.
    pub fn add_sample(
        &mut self,
        files: &[File],
        dims: JsValue,
        keep: usize,
        on_progress: &Function,
    ) -> Result<Vec<String>, String> {
        let recordings = file_reading::open(files, dims, on_progress)?;
        let names = file_reading::names_of(&recordings);
        self.samples.extend(recordings.into_iter().nth(keep));
        Ok(names)
    }

    /// The prediction for `highwater.js`.
    pub fn predict(&self, options: JsValue) -> Result<JsValue, String> {
        Ok(to_js(&self.prediction(&from_js(options)?)?))
    }

    /// The prediction for the page, as a [`PredictReply`].
    pub fn reply(&self, options: JsValue) -> Result<Vec<u8>, String> {
        let answer = self.prediction(&from_js(options)?).map(|prediction| PredictionSummary::of(&prediction));
        let memories = self.samples.iter().flat_map(|sample| &sample.report().memory);
        let mut devices: Vec<String> = memories.map(|memory| memory.device.clone()).collect();
        devices.sort();
        devices.dedup();
        Ok(encode(&PredictReply { answer, devices }))
    }

    fn prediction(&self, options: &PredictOptions) -> Result<Prediction, String> {
        let question = match (&options.batch, &options.capacity) {
            (Some(batch), None) => PredictQuestion::PeakAtBatch(parse_batch(batch)?),
            (None, Some(capacity)) => PredictQuestion::LargestBatchWithin { capacity_bytes: parse_capacity(capacity)? },
            _ => return Err("give either batch or capacity".to_owned()),
        };
        let mut runs = Vec::new();
        for (size, recording) in options.sizes.iter().zip(&self.samples) {
            runs.push(SampleRun { batch: parse_batch(size)?, recording });
        }
        Ok(facade::predict(&runs, options.device.as_deref(), question)?)
    }
}

fn parse_batch(text: &str) -> Result<u64, String> {
    match text.trim().parse::<u32>() {
        Ok(batch) if batch > 0 => Ok(batch.into()),
        _ => Err(format!("\"{text}\" is not a batch size; write a whole number from 1")),
    }
}
