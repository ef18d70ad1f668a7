//! What `www/worker-start.js` calls. The exports are here, so that the page is built without them.

use highwater_web::job_worker;
use highwater_web::predict_worker::PredictWorker;
use highwater_web::worker::{self, RecordingWorker};
use js_sys::{Function, Uint8Array};
use wasm_bindgen::prelude::*;
use web_sys::File;

#[wasm_bindgen]
#[derive(Default)]
pub struct Service {
    worker: RecordingWorker,
    predictor: PredictWorker,
}

#[wasm_bindgen]
impl Service {
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    pub fn group_files(&self, files: Vec<File>) -> JsValue {
        worker::group_files(&files)
    }

    pub fn open(
        &mut self,
        files: Vec<File>,
        dims: JsValue,
        keep: usize,
        on_progress: &Function,
    ) -> Result<Vec<String>, String> {
        self.worker.open(&files, dims, keep, on_progress)
    }

    pub fn ask(&self, question: &[u8]) -> Result<Vec<u8>, String> {
        self.worker.ask(question)
    }

    pub fn report(&self) -> Result<JsValue, String> {
        self.worker.report()
    }

    pub fn report_text(&self) -> Result<String, String> {
        self.worker.report_text()
    }

    pub fn fit(&self, options: JsValue) -> Result<JsValue, String> {
        self.worker.fit(options)
    }

    pub fn replay(&self, options: JsValue) -> Result<JsValue, String> {
        self.worker.replay(options)
    }

    pub fn tally(&self, options: JsValue) -> Result<Vec<u8>, String> {
        self.worker.tally(options)
    }

    pub fn diff_to(&self, new_tally: &[u8], options: JsValue) -> Result<JsValue, String> {
        self.worker.diff_to(new_tally, options)
    }

    pub fn job_part(&self) -> Result<Vec<u8>, String> {
        self.worker.job_part()
    }

    pub fn survey(&self, files: Vec<File>, dims: JsValue, on_progress: &Function) -> Result<Vec<u8>, String> {
        job_worker::survey(&files, dims, on_progress)
    }

    pub fn job(&self, parts: Vec<Uint8Array>) -> JsValue {
        job_worker::job(&parts)
    }

    pub fn job_summary(&self, parts: Vec<Uint8Array>) -> Vec<u8> {
        job_worker::summary(&parts)
    }

    pub fn job_report_text(&self, parts: Vec<Uint8Array>) -> Result<String, String> {
        job_worker::report_text(&parts)
    }

    pub fn add_sample(
        &mut self,
        files: Vec<File>,
        dims: JsValue,
        keep: usize,
        on_progress: &Function,
    ) -> Result<Vec<String>, String> {
        self.predictor.add_sample(&files, dims, keep, on_progress)
    }

    pub fn predict(&self, options: JsValue) -> Result<JsValue, String> {
        self.predictor.predict(options)
    }

    pub fn predict_reply(&self, options: JsValue) -> Result<Vec<u8>, String> {
        self.predictor.reply(options)
    }
}

fn main() {
    console_error_panic_hook::set_once();
}
