//! Reads one recording off the page's thread, and answers the questions of the page and of `highwater.js` about it.

use crate::file_reading::{self, FileStream};
use crate::js_values::{from_js, to_js};
use crate::questions::{answer, decode, encode};
use highwater_core::alloc::Policy;
use highwater_core::facade::{self, DiffQuestion, Explorer, OpenRecording, ReplayQuestion, ReportAnswer};
use highwater_core::import;
use highwater_core::units::parse_capacity;
use highwater_core::view::replays;
use js_sys::Function;
use serde::Deserialize;
use wasm_bindgen::JsValue;
use web_sys::File;

/// The options of the methods in `www/highwater.js`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct QuestionOptions {
    device: Option<String>,
    capacity: Option<String>,
    max_growth: Option<String>,
    allocator: Option<String>,
    conf: Option<String>,
}

impl QuestionOptions {
    fn capacity_bytes(&self) -> Result<Option<u64>, String> {
        self.capacity.as_deref().map(parse_capacity).transpose()
    }

    fn into_diff_question(self) -> Result<DiffQuestion, String> {
        let max_growth = self.max_growth.as_deref().map(str::parse).transpose()?;
        Ok(DiffQuestion { device: self.device, max_growth })
    }

    fn into_replay_question(self) -> Result<ReplayQuestion, String> {
        let allocator = self.allocator.as_deref().unwrap_or(Policy::default().name());
        let conf = replays::settings_in(self.conf.as_deref().unwrap_or_default());
        Ok(ReplayQuestion {
            policy: Policy::parse(allocator, conf).map_err(|error| error.to_string())?,
            prefers_recorded_settings: self.conf.is_none(),
            capacity_bytes: self.capacity_bytes()?,
            memory_fraction: None,
            finds_smallest_capacity: false,
            device: self.device,
        })
    }
}

/// The files' positions, in groups that must be opened together because they may join.
pub fn group_files(files: &[File]) -> JsValue {
    let names: Vec<String> = files.iter().map(File::name).collect();
    let formats: Vec<_> = files.iter().map(|file| import::format_of("", FileStream::new(file, |_| {})).ok()).collect();
    to_js(&facade::group_files(&names, &formats))
}

#[derive(Default)]
pub struct RecordingWorker {
    explorer: Option<Explorer>,
}

impl RecordingWorker {
    /// Returns the names of the recordings that the files make, and keeps the one at position `keep`.
    pub fn open(
        &mut self,
        files: &[File],
        dims: JsValue,
        keep: usize,
        on_progress: &Function,
    ) -> Result<Vec<String>, String> {
        let joined = file_reading::open(files, dims, on_progress)?;
        let names = file_reading::names_of(&joined);
        self.explorer = joined.into_iter().nth(keep).map(Explorer::new);
        Ok(names)
    }

    fn explorer(&self) -> Result<&Explorer, String> {
        self.explorer.as_ref().ok_or_else(|| "no recording is open".to_owned())
    }

    fn recording(&self) -> Result<&OpenRecording, String> {
        Ok(self.explorer()?.open_recording())
    }

    /// Answers one of the page's [`questions`](crate::questions).
    pub fn ask(&self, question: &[u8]) -> Result<Vec<u8>, String> {
        Ok(answer(self.explorer()?, question))
    }

    fn report_answer(&self) -> Result<ReportAnswer, String> {
        Ok(ReportAnswer::new([self.recording()?.report().clone()], None))
    }

    pub fn report(&self) -> Result<JsValue, String> {
        Ok(to_js(&self.report_answer()?))
    }

    /// The report as the page saves it. In text, large integers stay exact.
    pub fn report_text(&self) -> Result<String, String> {
        serde_json::to_string_pretty(&self.report_answer()?).map_err(|error| error.to_string())
    }

    pub fn fit(&self, options: JsValue) -> Result<JsValue, String> {
        let options: QuestionOptions = from_js(options)?;
        Ok(to_js(&self.recording()?.fit(options.device.as_deref(), options.capacity_bytes()?)?))
    }

    pub fn replay(&self, options: JsValue) -> Result<JsValue, String> {
        let question = from_js::<QuestionOptions>(options)?.into_replay_question()?;
        Ok(to_js(&self.recording()?.replay(&question)?))
    }

    /// Returns bytes that mean something only to [`crate::job_worker`].
    pub fn job_part(&self) -> Result<Vec<u8>, String> {
        Ok(encode(&self.recording()?.job_part()))
    }

    /// Returns bytes that mean something only to [`Self::diff_to`], in the old recording's worker.
    pub fn tally(&self, options: JsValue) -> Result<Vec<u8>, String> {
        let question = from_js::<QuestionOptions>(options)?.into_diff_question()?;
        Ok(encode(&self.recording()?.tally(&question)?))
    }

    pub fn diff_to(&self, new_tally: &[u8], options: JsValue) -> Result<JsValue, String> {
        let question = from_js::<QuestionOptions>(options)?.into_diff_question()?;
        Ok(to_js(&self.recording()?.diff_to(&decode(new_tally), &question)?))
    }
}
