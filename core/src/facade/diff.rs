//! The question of `highwater diff`.
//!
//! It takes two calls, because the page holds each recording in a worker of its own: [`OpenRecording::tally`] on the
//! new recording, and then [`OpenRecording::diff_to`] on the old one.

use super::{Gate, GrowthLimit, OpenRecording, Refusal};
use crate::diff::{Diff, Tally};
use crate::view::changes;
use serde::Serialize;

#[derive(Debug, Clone, Default)]
pub struct DiffQuestion {
    /// The device to compare. Without one, it is the new recording's main device.
    pub device: Option<String>,
    pub max_growth: Option<GrowthLimit>,
}

/// What `highwater diff --json` prints.
#[derive(Debug, Serialize)]
pub struct DiffAnswer {
    #[serde(flatten)]
    pub diff: Diff,
    /// The verdict on `--max-growth`, if that was given.
    pub gate: Option<Gate>,
    /// Why there is no list of changes, if there is none.
    #[serde(skip)]
    pub why_no_changes: Option<String>,
}

impl OpenRecording {
    /// Gathers what a comparison needs of the new recording.
    pub fn tally(&self, question: &DiffQuestion) -> Result<Tally, Refusal> {
        let device = self.choose_device(question.device.as_deref())?;
        Ok(Tally::from_analysis(self.analysis(), device))
    }

    /// What changed from this recording to the new one. The same device is compared, if this recording has it.
    pub fn diff_to(&self, new: &Tally, question: &DiffQuestion) -> Result<DiffAnswer, Refusal> {
        let device = match new.device().and_then(|name| self.find_device(name)) {
            Some(same_device) => Some(same_device),
            None => self.choose_device(question.device.as_deref())?,
        };
        let (diff, compared_lists) = Diff::with_compared_lists(&Tally::from_analysis(self.analysis(), device), new);
        let why_no_changes = changes::why_no_changes(&diff, &compared_lists);

        let both_have_times = diff.old.total.time_ns > 0 && diff.new.total.time_ns > 0;
        if diff.peaks().is_none() && !both_have_times {
            let reason = "the two recordings share neither memory nor times, so there is nothing to compare";
            return Err(Refusal(reason.to_owned()));
        }
        let Some(limit) = question.max_growth else {
            return Ok(DiffAnswer { diff, gate: None, why_no_changes });
        };
        match Gate::on_growth(&diff, limit) {
            Some(gate) => Ok(DiffAnswer { diff, gate: Some(gate), why_no_changes }),
            None => Err(Refusal("--max-growth cannot be checked unless both files record allocations".to_owned())),
        }
    }
}
