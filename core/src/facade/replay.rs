//! The question of `highwater replay`.

use super::{OpenRecording, Refusal};
use crate::alloc::Policy;
use crate::analysis::survival::survived_count;
use crate::replay::{Fidelity, Outcome, ReplayCounter, SearchProgress, Setup, Trace, weights_left_out};
use crate::units::format_plural;
use crate::{Warning, WarningKind};
use serde::Serialize;

#[derive(Debug, Clone)]
pub struct ReplayQuestion {
    pub device: Option<String>,
    pub policy: Policy,
    /// Whether the recorded settings replace those of `policy`, if the recording was made with the same allocator.
    pub prefers_recorded_settings: bool,
    pub capacity_bytes: Option<u64>,
    pub memory_fraction: Option<f64>,
    pub finds_smallest_capacity: bool,
}

/// What `highwater replay --json` prints.
#[derive(Serialize)]
pub struct ReplayAnswer {
    pub file: String,
    pub device: String,
    pub allocator: &'static str,
    pub conf: String,
    pub capacity_bytes: u64,
    pub events: u64,
    pub fidelity: Option<Fidelity>,
    #[serde(flatten)]
    pub outcome: Outcome,
    pub smallest_capacity_bytes: Option<u64>,
    /// A front end that has a clock fills this in, by replaying `trace` with `setup` again.
    pub ns_per_op: Option<u64>,
    pub warnings: Vec<Warning>,
    #[serde(skip)]
    pub trace: Trace,
    #[serde(skip)]
    pub setup: Setup,
}

impl OpenRecording {
    pub fn replay(&self, question: &ReplayQuestion) -> Result<ReplayAnswer, Refusal> {
        self.replay_watching(question, &mut |_| {})
    }

    /// Tells `watch` how far the search for the smallest capacity has come.
    pub fn replay_watching(
        &self,
        question: &ReplayQuestion,
        watch: &mut dyn FnMut(SearchProgress),
    ) -> Result<ReplayAnswer, Refusal> {
        let position = self.require_device(question.device.as_deref())?;
        let device = self.device_name(position);
        let trace = self.trace(Some(device))?;
        let setup = question.setup_for(&trace);
        let smallest_capacity_bytes = if question.finds_smallest_capacity {
            trace.search_capacity(&setup, &mut ReplayCounter::new(watch))
        } else {
            None
        };

        let mut warnings = self.recording().warnings().to_vec();
        warnings.extend(setup.warning());
        warnings.extend(weights_left_out(self.recording()));
        warnings.extend(self.caught_failure_warning(position));
        if let Some(warning) = trace.start_warning(&setup) {
            warnings.push(warning);
        } else if let Some(capacity_bytes) = smallest_capacity_bytes {
            warnings.extend(trace.start_warning(&Setup { capacity_bytes, ..setup.clone() }));
        }
        Ok(ReplayAnswer {
            file: self.recording().file().to_owned(),
            device: device.to_owned(),
            allocator: setup.policy.name(),
            conf: setup.policy.conf(),
            capacity_bytes: setup.capacity_bytes,
            events: trace.steps().len() as u64,
            fidelity: trace.fidelity(),
            outcome: trace.replay(&setup),
            smallest_capacity_bytes,
            ns_per_op: None,
            warnings,
            trace,
            setup,
        })
    }

    fn caught_failure_warning(&self, device: usize) -> Option<Warning> {
        let count = survived_count(self.recording(), &self.recording().memory[device]);
        if count == 0 {
            return None;
        }
        let message = format!(
            "The program went on after {}, but a replay asks for everything and ends at its first failure. \
             highwater fit leaves out what the program survived.",
            format_plural(count as u64, "failed request")
        );
        Some(Warning::new(WarningKind::CaughtFailure, message))
    }
}

impl ReplayQuestion {
    fn setup_for(&self, trace: &Trace) -> Setup {
        let policy = match trace.recorded_policy() {
            Some(recorded) if self.prefers_recorded_settings && recorded.name() == self.policy.name() => recorded,
            _ => self.policy.clone(),
        };
        let mut setup = Setup::new(policy);
        if let Some(capacity_bytes) = self.capacity_bytes {
            setup.capacity_bytes = capacity_bytes;
        }
        setup.memory_fraction = self.memory_fraction;
        setup
    }
}
