//! Verdicts on the limits that a user sets, such as `report --max-peak` and `diff --max-growth`.
#![allow(missing_docs)]

use crate::diff::Diff;
use crate::report::Report;
use crate::units::{format_bytes, format_count, parse_size};
use serde::Serialize;
use std::fmt;
use std::str::FromStr;

/// Whether a limit was kept. It is the `gate` key of the JSON.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Gate {
    /// The largest peak, or the largest growth of the peak, that passes.
    pub limit_bytes: u64,
    pub passed: bool,
    /// One sentence for each way in which the limit was broken.
    pub breaches: Vec<String>,
}

impl Gate {
    fn new(limit_bytes: u64, breaches: Vec<String>) -> Self {
        Self { limit_bytes, passed: breaches.is_empty(), breaches }
    }

    /// Checks the peak of every device. Returns `None` if the report has no memory to check.
    pub(crate) fn on_peak(report: &Report, limit_bytes: u64) -> Option<Self> {
        if report.memory.is_empty() {
            return None;
        }
        let mut breaches = Vec::new();
        for memory in &report.memory {
            if let Some(peak_bytes) = memory.peak.in_use()
                && peak_bytes > limit_bytes
                && !report.is_host_of_gpu(memory)
            {
                breaches.push(format!(
                    "{}: {} peaks at {}, over the limit of {}.",
                    report.file,
                    memory.device,
                    format_exactly(peak_bytes),
                    format_exactly(limit_bytes)
                ));
            }
        }
        if let Some(peak_bytes) = report.coverage.as_ref().and_then(|coverage| coverage.higher_peak_bytes)
            && peak_bytes > limit_bytes
        {
            breaches.push(format!(
                "{}: outside the part that is recorded, the run peaked at {}, over the limit of {}.",
                report.file,
                format_exactly(peak_bytes),
                format_exactly(limit_bytes)
            ));
        }
        Some(Self::new(limit_bytes, breaches))
    }

    /// The smallest limit that [`Self::on_peak`] passes. Returns `None` if the report has no peak.
    pub(crate) fn tested_peak_bytes(report: &Report) -> Option<u64> {
        let devices = report.memory.iter().filter(|memory| !report.is_host_of_gpu(memory));
        let unrecorded_peak_bytes = report.coverage.as_ref().and_then(|coverage| coverage.higher_peak_bytes);
        devices.filter_map(|memory| memory.peak.in_use()).chain(unrecorded_peak_bytes).max()
    }

    /// Checks how much the peak grew. Returns `None` unless both recordings have a peak.
    pub(crate) fn on_growth(diff: &Diff, limit: GrowthLimit) -> Option<Self> {
        let (old_bytes, new_bytes) = diff.peaks()?;
        let limit_bytes = limit.bytes_over(old_bytes);
        let growth_bytes = new_bytes.saturating_sub(old_bytes);
        let mut breaches = Vec::new();
        if growth_bytes > limit_bytes {
            breaches.push(format!("The peak grew by {}, over the limit of {limit}.", format_exactly(growth_bytes)));
        } else if diff.new.ran_out() && !diff.old.ran_out() {
            // A run that ran out of memory needs more than its peak shows.
            breaches.push("The new run ran out of memory, and the old one did not.".to_owned());
        }
        Some(Self::new(limit_bytes, breaches))
    }

    /// One verdict for several recordings that were checked against the same limit.
    pub fn combine(gates: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut gates = gates.into_iter();
        let Self { limit_bytes, mut breaches, .. } = gates.next()?;
        for gate in gates {
            breaches.extend(gate.breaches);
        }
        Some(Self::new(limit_bytes, breaches))
    }
}

/// Rounded sizes can look equal even though one is over the limit, so the exact count is added.
fn format_exactly(bytes: u64) -> String {
    format!("{} ({} bytes)", format_bytes(bytes), format_count(bytes))
}

/// How much a peak may grow. As text it is a percentage such as `5%`, or a size such as `200MiB`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum GrowthLimit {
    Percent(f64),
    Bytes(u64),
}

impl GrowthLimit {
    fn bytes_over(self, old_peak_bytes: u64) -> u64 {
        match self {
            Self::Percent(percent) => (old_peak_bytes as f64 * percent / 100.0) as u64,
            Self::Bytes(bytes) => bytes,
        }
    }
}

impl FromStr for GrowthLimit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const HOW_TO_WRITE: &str = "write a percentage such as 5%, or a size such as 200MiB";
        if let Some(number) = text.trim().strip_suffix('%') {
            return match number.trim().parse::<f64>() {
                Ok(percent) if percent.is_finite() && percent >= 0.0 => Ok(Self::Percent(percent)),
                _ => Err(HOW_TO_WRITE),
            };
        }
        // A number without a unit was more likely meant as a percentage than as bytes.
        let has_unit = text.contains(char::is_alphabetic);
        match parse_size(text) {
            Ok(bytes) if has_unit || bytes == 0 => Ok(Self::Bytes(bytes)),
            _ => Err(HOW_TO_WRITE),
        }
    }
}

impl fmt::Display for GrowthLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Percent(percent) => write!(f, "{percent}%"),
            Self::Bytes(bytes) => f.write_str(&format_bytes(*bytes)),
        }
    }
}
