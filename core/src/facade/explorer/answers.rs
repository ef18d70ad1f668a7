//! The page's questions that a command asks too: replays, what would fit, and comparisons.

use super::Explorer;
use crate::diff::Tally;
use crate::facade::DiffQuestion;
use crate::fit::Fit;
use crate::view::changes::Comparison;
use crate::view::what_if::WatchedReplay;
use crate::view::{Advice, ReplayChoice, ReplayVerdict};
use std::cell::Ref;

pub(super) struct KeptReplay {
    device: usize,
    choice: ReplayChoice,
    result: Result<WatchedReplay, String>,
}

impl Explorer {
    // What if.

    pub fn recorded_choice(&self, device: usize) -> Option<ReplayChoice> {
        let history = self.recording().memory.get(device)?;
        Some(ReplayChoice::recorded(self.recording(), history))
    }

    pub(super) fn replay(&self, device: usize, choice: ReplayChoice) -> Ref<'_, Result<WatchedReplay, String>> {
        let is_kept =
            self.last_replay.borrow().as_ref().is_some_and(|kept| kept.device == device && kept.choice == choice);
        if !is_kept {
            let result = choice.replay(self.open.analysis(), device);
            self.last_replay.replace(Some(KeptReplay { device, choice, result }));
        }
        Ref::map(self.last_replay.borrow(), |kept| &kept.as_ref().expect("a replay is kept by now").result)
    }

    pub fn verdict(&self, device: usize, choice: ReplayChoice) -> Result<ReplayVerdict, String> {
        match &*self.replay(device, choice) {
            Ok(replay) => Ok(replay.verdict.clone()),
            Err(reason) => Err(reason.clone()),
        }
    }

    /// What would make the recording fit, or why that cannot be told. Returns `None` unless `capacity` is a size.
    pub fn advice(&self, device: usize, capacity: String) -> Option<Result<Advice, String>> {
        let recording = self.recording();
        recording.memory.get(device)?;
        let capacity_bytes = crate::units::parse_capacity(capacity.trim()).ok()?;
        Some(match Fit::from_analysis(self.open.analysis(), device, Some(capacity_bytes)) {
            Ok(fit) => Ok(Advice::of(&fit, &capacity, recording.warnings())),
            Err(reason) => Err(reason.to_string()),
        })
    }

    // Comparing. The page asks the new recording for its tally, and gives that to the old one.

    pub fn tally(&self, device: Option<String>) -> Result<Tally, String> {
        Ok(self.open.tally(&DiffQuestion { device, max_growth: None })?)
    }

    pub fn compare_to(&self, device: Option<String>, new: Box<Tally>) -> Result<Comparison, String> {
        let answer = self.open.diff_to(&new, &DiffQuestion { device, max_growth: None })?;
        Ok(Comparison::of(&answer.diff, answer.why_no_changes))
    }
}
