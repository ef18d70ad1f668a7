//! The dry runs of a plan, each of which is made only once.

use super::change::{self, Change};
use super::measurement::Measurement;
use crate::units::format_count;

/// One dry run of the program.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Trial {
    /// The value of the command's placeholder.
    pub value: Option<u64>,
    pub changes: Vec<Change>,
}

#[derive(Debug, Clone)]
pub enum TrialResult {
    Measured(Box<Measurement>),
    /// The program or a change failed, for this reason.
    Failed(String),
    Interrupted,
}

/// Makes the dry runs that a plan asks for.
pub trait Runner {
    /// How many trials it can run side by side.
    fn width(&self) -> usize;

    /// Gives one result for each trial, in order. Once the user has stopped the plan, they are all `Interrupted`.
    fn run(&mut self, trials: &[Trial]) -> Vec<TrialResult>;

    /// Guesses the largest value that fits from runs at values that do, if it can.
    fn predict(&mut self, samples: &[(u64, &Measurement)]) -> Option<u64>;
}

impl Trial {
    /// How many cards it takes, if the program has `gpus` as it is.
    pub fn gpus(&self, gpus: u32) -> u32 {
        let shards = self.changes.iter().find_map(|change| match change {
            Change::Shard { gpus } => Some(*gpus),
            _ => None,
        });
        shards.unwrap_or(gpus)
    }

    /// Names the trial as in "batch 24" or "bf16 autocast".
    pub fn label(&self, placeholder: &str) -> String {
        match self.value {
            Some(value) if self.changes.is_empty() => format!("{placeholder} {}", format_count(value)),
            _ => change::describe(&self.changes),
        }
    }
}

impl TrialResult {
    pub(super) fn measurement(&self) -> Option<&Measurement> {
        match self {
            Self::Measured(measurement) => Some(measurement),
            Self::Failed(_) | Self::Interrupted => None,
        }
    }
}

pub(super) struct Trials<'a> {
    pub(super) runner: &'a mut dyn Runner,
    finished: Vec<(Trial, TrialResult)>,
    pub(super) is_interrupted: bool,
}

impl<'a> Trials<'a> {
    pub(super) fn new(runner: &'a mut dyn Runner) -> Self {
        Self { runner, finished: Vec::new(), is_interrupted: false }
    }

    /// Runs those of the trials that have not run yet.
    pub(super) fn run(&mut self, trials: impl IntoIterator<Item = Trial>) {
        let mut new_trials = Vec::new();
        for trial in trials {
            if self.result(&trial).is_none() && !new_trials.contains(&trial) {
                new_trials.push(trial);
            }
        }
        if self.is_interrupted || new_trials.is_empty() {
            return;
        }
        let results = self.runner.run(&new_trials);
        for (trial, result) in new_trials.into_iter().zip(results) {
            match result {
                TrialResult::Interrupted => self.is_interrupted = true,
                _ => self.finished.push((trial, result)),
            }
        }
    }

    pub(super) fn result(&self, trial: &Trial) -> Option<&TrialResult> {
        self.finished.iter().find(|(finished, _)| finished == trial).map(|(_, result)| result)
    }

    pub(super) fn measurement(&self, trial: &Trial) -> Option<&Measurement> {
        self.result(trial)?.measurement()
    }

    pub(super) fn fits(&self, trial: &Trial) -> bool {
        self.measurement(trial).is_some_and(|measurement| measurement.fits)
    }
}
