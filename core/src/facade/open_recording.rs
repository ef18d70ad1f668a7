//! A recording that is open for questions, and the choice of its device.

use super::Refusal;
use crate::Recording;
use crate::analysis::{Analysis, AnalysisCache};
use crate::fit::Fit;
use crate::plan::{Measurement, ProgramFacts};
use crate::replay::{SearchProgress, Trace};
use crate::report::{self, MissingKind, Report};
use std::sync::OnceLock;

/// A recording, with everything that has been worked out about it so far.
pub struct OpenRecording {
    recording: Recording,
    cache: AnalysisCache,
    pub(super) report_options: report::Options,
    report: OnceLock<Report>,
}

impl OpenRecording {
    pub fn new(recording: Recording) -> Self {
        let cache = AnalysisCache::new(&recording);
        Self { recording, cache, report_options: report::Options::default(), report: OnceLock::new() }
    }

    pub fn with_report_options(self, report_options: report::Options) -> Self {
        Self { report_options, report: OnceLock::new(), ..self }
    }

    pub fn recording(&self) -> &Recording {
        &self.recording
    }

    pub fn into_recording(self) -> Recording {
        self.recording
    }

    pub(super) fn analysis(&self) -> Analysis<'_> {
        Analysis::new(&self.recording, &self.cache)
    }

    pub fn report(&self) -> &Report {
        self.report.get_or_init(|| Report::from_analysis(self.analysis(), &self.report_options))
    }

    /// The position of the device with this name. Without a name it is the main device, if there is any device,
    /// or the one that has the phase which the report's options name.
    pub fn choose_device(&self, name: Option<&str>) -> Result<Option<usize>, Refusal> {
        let Some(name) = name else {
            let report = self.report();
            let with_phase = self.report_options.phase.as_deref().and_then(|phase| report.device_with_phase(phase));
            return Ok(with_phase.or(report.main_device()));
        };
        if let Some(device) = self.find_device(name) {
            return Ok(Some(device));
        }
        let names: Vec<&str> = self.recording.memory.iter().map(|memory| memory.device.as_str()).collect();
        let known = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
        Err(self.refuse(format!("there is no device named {name} in this recording; it has {known}")))
    }

    /// Like [`Self::choose_device`], for a question that cannot be answered without allocations.
    pub(super) fn require_device(&self, name: Option<&str>) -> Result<usize, Refusal> {
        match self.choose_device(name)? {
            Some(device) => Ok(device),
            None => {
                let format = self.recording.format();
                Err(self.refuse(format!("this {format} records no allocations{}", self.why_no_memory())))
            }
        }
    }

    pub(super) fn find_device(&self, name: &str) -> Option<usize> {
        self.recording.memory.iter().position(|memory| memory.device == name)
    }

    pub(super) fn device_name(&self, device: usize) -> &str {
        &self.recording.memory[device].device
    }

    /// Without a capacity, this takes the room that the allocator had when it ran out of memory.
    pub fn fit(&self, device: Option<&str>, capacity_bytes: Option<u64>) -> Result<Fit, Refusal> {
        self.fit_watching(device, capacity_bytes, &mut |_| {})
    }

    /// Tells `watch` how many of the settings have been tried.
    pub fn fit_watching(
        &self,
        device: Option<&str>,
        capacity_bytes: Option<u64>,
        watch: &mut dyn FnMut(SearchProgress),
    ) -> Result<Fit, Refusal> {
        let device = self.require_device(device)?;
        Fit::search(self.analysis(), device, capacity_bytes, watch).map_err(|error| self.refuse(error))
    }

    /// What this dry run tells a plan. Returns `None` if it is no dry run, or ended early.
    pub fn measure_trial(&self, facts: ProgramFacts) -> Option<Measurement> {
        Measurement::of(self.analysis(), self.report(), facts)
    }

    /// The requests that one device's allocator received.
    pub fn trace(&self, device: Option<&str>) -> Result<Trace, Refusal> {
        let device = self.require_device(device)?;
        Trace::of(&self.recording, device)
            .ok_or_else(|| self.refuse("the recording frees a block twice, so it cannot be replayed"))
    }

    pub(super) fn refuse(&self, reason: impl std::fmt::Display) -> Refusal {
        Refusal::about(self.recording.file(), reason)
    }

    /// The warnings and advice that may explain why there are no allocations, written to follow a sentence.
    pub(super) fn why_no_memory(&self) -> String {
        let report = self.report();
        let warnings = report.warnings.iter().map(|warning| &warning.message);
        let advice = report.missing.iter().filter(|missing| missing.is(MissingKind::Memory));
        let mut text = String::new();
        for message in warnings.chain(advice.map(|missing| &missing.message)) {
            text += ". ";
            text += message.trim_end_matches('.');
        }
        text
    }
}
