//! Sums up a job in a worker. Each rank is read on its own into a part, and only the parts meet.

use crate::file_reading;
use crate::js_values::to_js;
use crate::questions::{SurveyedRecording, decode, encode};
use highwater_core::facade::{self, JobPart};
use js_sys::{Function, Uint8Array};
use wasm_bindgen::JsValue;
use web_sys::File;

/// Reads files without keeping them, and returns a [`SurveyedRecording`] for each recording that they make.
pub fn survey(files: &[File], dims: JsValue, on_progress: &Function) -> Result<Vec<u8>, String> {
    let mut surveyed = Vec::new();
    for open in file_reading::open(files, dims, on_progress)? {
        surveyed.push(SurveyedRecording {
            name: open.recording().file().to_owned(),
            rank: open.recording().rank(),
            job_part: encode(&open.job_part()),
        });
    }
    Ok(encode(&surveyed))
}

/// The job for `highwater.js`.
pub fn job(parts: &[Uint8Array]) -> JsValue {
    to_js(&facade::job_report(decode_all(parts)).reports.job)
}

/// The job for the page.
pub fn summary(parts: &[Uint8Array]) -> Vec<u8> {
    encode(&facade::job_summary(decode_all(parts)))
}

/// The report of all the recordings, as the page saves it.
pub fn report_text(parts: &[Uint8Array]) -> Result<String, String> {
    serde_json::to_string_pretty(&facade::job_report(decode_all(parts))).map_err(|error| error.to_string())
}

fn decode_all(parts: &[Uint8Array]) -> Vec<JobPart> {
    parts.iter().map(|part| decode(&part.to_vec())).collect()
}
