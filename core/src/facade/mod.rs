//! What every front end calls: open and join files, choose a device, and ask a question.
//!
//! Every choice and verdict is made here or below, so that the command, the page and `highwater.js` agree. This module
//! is internal to Highwater and changes with its front ends.
#![allow(missing_docs)]

mod diff;
mod explorer;
mod files;
mod job;
mod open_recording;
mod packed;
mod predict;
mod replay;
mod report;

pub use crate::gate::{Gate, GrowthLimit};
pub use crate::replay::SearchProgress;
pub use diff::{DiffAnswer, DiffQuestion};
pub use explorer::Explorer;
pub use files::{are_named_as_ranks, group_files, join};
pub use job::{JobPart, job_report, job_summary};
pub use open_recording::OpenRecording;
pub use packed::read_maybe_packed;
pub use predict::{PredictQuestion, SampleRun, predict, predict_watching};
pub use replay::{ReplayAnswer, ReplayQuestion};
pub use report::{ReportAnswer, has_fatal_failure};

/// Why a question cannot be answered, in words for the user.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

impl Refusal {
    fn about(file: &str, reason: impl std::fmt::Display) -> Self {
        Self(format!("{file}: {reason}"))
    }
}

impl From<Refusal> for String {
    fn from(refusal: Refusal) -> Self {
        refusal.0
    }
}
