//! The questions that Python asks of open recordings.

use crate::arguments::{number_from, parse, parse_optional};
use crate::table::Table;
use crate::work::{exception, interruptibly};
use anyhow::{Context, Result, anyhow, bail};
use highwater_core::cards::Card;
use highwater_core::facade::{self, DiffQuestion, Gate, OpenRecording, PredictQuestion, ReportAnswer, SampleRun};
use highwater_core::units::{format_bytes, format_plural, parse_capacity, parse_size};
use highwater_core::{export, report};
use highwater_files::recordings::several_recordings;
use highwater_files::{paths, printable, whole_file};
use pyo3::prelude::*;
use std::path::PathBuf;
use std::sync::Arc;

/// What one call of `open` gave: a recording, or the ranks of a job. A clone shares them.
#[pyclass(frozen, from_py_object, module = "highwater._core")]
#[derive(Clone)]
pub(crate) struct Recordings {
    /// There is at least one.
    all: Arc<[OpenRecording]>,
    named: Arc<[PathBuf]>,
    /// The files that were read. The paths are absolute, since a program may change its working folder.
    files: Arc<[PathBuf]>,
}

impl Recordings {
    pub(crate) fn new(all: Vec<OpenRecording>, named: &[PathBuf], files: &[PathBuf]) -> Self {
        let files = files.iter().filter_map(|path| std::path::absolute(path).ok()).collect();
        Self { all: all.into(), named: named.into(), files }
    }

    fn only(&self) -> Result<&OpenRecording> {
        match (&*self.all, &*self.named) {
            ([only], _) => Ok(only),
            (_, [folder]) => Err(several_recordings(folder)),
            _ => bail!("these files are {} recordings, which do not join; open one", self.all.len()),
        }
    }

    fn highest_peak_bytes(&self) -> Option<u64> {
        self.all.iter().filter_map(OpenRecording::peak_bytes).max()
    }

    fn report_answer(&self, options: &report::Options, limit_bytes: Option<u64>) -> Result<ReportAnswer> {
        let mut reports = Vec::new();
        let mut gates = Vec::new();
        for recording in self.all.iter() {
            if let Some(limit_bytes) = limit_bytes {
                gates.push(recording.check_peak(limit_bytes)?);
            }
            reports.push(recording.report_with(options)?);
        }
        Ok(ReportAnswer::new(reports, Gate::combine(gates)))
    }

    fn description(&self) -> String {
        let mut parts = Vec::new();
        if let [only] = &*self.all {
            parts.push(only.recording().file().to_owned());
            parts.push(only.recording().format().to_string());
        } else {
            if let [folder] = &*self.named {
                parts.push(folder.display().to_string());
            }
            parts.push(format_plural(self.all.len() as u64, "recording"));
        }
        if let Some(peak_bytes) = self.highest_peak_bytes() {
            parts.push(format!("peak {}", format_bytes(peak_bytes)));
        }
        if self.all.iter().any(|open| facade::has_fatal_failure(open.recording())) {
            parts.push("ran out of memory".to_owned());
        }
        printable(&parts.join(", "))
    }

    /// Asks a question without the GIL.
    fn ask<T: Send + 'static>(
        &self,
        py: Python<'_>,
        question: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let recordings = self.clone();
        interruptibly(py, move |_| question(&recordings))
    }
}

#[pymethods]
impl Recordings {
    fn report(
        &self,
        py: Python<'_>,
        at: Option<&str>,
        max_peak: Option<&str>,
        rows: Option<&str>,
        device_size: Option<&str>,
        gpu: Option<&str>,
    ) -> PyResult<String> {
        let limit_bytes = parse_optional("max_peak", max_peak, parse_size)?;
        let mut options = report::Options::default();
        options.look_at(at);
        options.device_bytes = parse_optional("device_size", device_size, parse_capacity)?;
        options.card = parse_optional("gpu", gpu, Card::named)?;
        if let Some(rows) = parse_optional("rows", rows, number_from(2))? {
            options.rows = rows as usize;
        }
        self.ask(py, move |recordings| json(&recordings.report_answer(&options, limit_bytes)?))
    }

    fn fit(&self, py: Python<'_>, capacity: Option<&str>, device: Option<String>) -> PyResult<String> {
        let capacity_bytes = parse_optional("capacity", capacity, parse_capacity)?;
        self.ask(py, move |recordings| json(&recordings.only()?.fit(device.as_deref(), capacity_bytes)?))
    }

    fn diff(&self, py: Python<'_>, new: Self, max_growth: Option<&str>, device: Option<String>) -> PyResult<String> {
        let question = DiffQuestion { device, max_growth: parse_optional("max_growth", max_growth, str::parse)? };
        self.ask(py, move |old| {
            let tally = new.only()?.tally(&question)?;
            json(&old.only()?.diff_to(&tally, &question)?)
        })
    }

    fn peak_bytes(&self, py: Python<'_>) -> PyResult<Option<u64>> {
        self.ask(py, |recordings| Ok(recordings.highest_peak_bytes()))
    }

    fn describe(&self, py: Python<'_>) -> PyResult<String> {
        self.ask(py, |recordings| Ok(recordings.description()))
    }

    fn table(&self, py: Python<'_>, name: String) -> PyResult<Table> {
        let all = self.all.clone();
        interruptibly(py, move |cancellation| Table::of(&all, &name, cancellation))
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        paths::check_not_input(&path, &self.files).map_err(exception)?;
        let bytes = self.ask(py, |recordings| Ok(export::highwater(recordings.only()?.recording())))?;
        // The write is never abandoned, or a program that ends at Ctrl-C would leave a temporary file.
        py.detach(|| whole_file::replace(&path, &bytes)).with_context(|| paths::unwritable(&path)).map_err(exception)
    }

    /// Each recording's name, and its bytes in Highwater's own format.
    fn packed(&self, py: Python<'_>) -> PyResult<Vec<(String, Vec<u8>)>> {
        self.ask(py, |recordings| {
            let all = recordings.all.iter().map(OpenRecording::recording);
            Ok(all.map(|recording| (recording.file().to_owned(), export::highwater(recording))).collect())
        })
    }
}

#[pyfunction]
pub(crate) fn predict(
    py: Python<'_>,
    samples: Vec<(String, Recordings)>,
    batch: Option<&str>,
    capacity: Option<&str>,
    device: Option<String>,
) -> PyResult<String> {
    let batch = parse_optional("batch", batch, number_from(1))?;
    let question = match (batch, parse_optional("capacity", capacity, parse_capacity)?) {
        (Some(batch), None) => PredictQuestion::PeakAtBatch(batch.into()),
        (None, Some(capacity_bytes)) => PredictQuestion::LargestBatchWithin { capacity_bytes },
        _ => return Err(exception(anyhow!("give either batch or capacity"))),
    };
    let mut sized_samples = Vec::new();
    for (batch, recordings) in samples {
        sized_samples.push((u64::from(parse("samples", &batch, number_from(0))?), recordings));
    }
    interruptibly(py, move |_| {
        let mut runs = Vec::new();
        for (batch, recordings) in &sized_samples {
            runs.push(SampleRun { batch: *batch, recording: recordings.only()? });
        }
        json(&facade::predict(&runs, device.as_deref(), question)?)
    })
}

fn json(answer: &impl serde::Serialize) -> Result<String> {
    Ok(serde_json::to_string(answer)?)
}
