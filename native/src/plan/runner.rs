//! Runs a plan's trials side by side, and shows each result as it comes.

use super::{TrialFolder, TrialSetup};
use crate::{recordings, terminal};
use anyhow::Result;
use highwater::whole_file::is_ignored;
use highwater_core::facade::{self, PredictQuestion, SampleRun};
use highwater_core::plan::{Measurement, Runner, Trial, TrialResult};
use highwater_core::view;
use indicatif::ProgressBar;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

pub(crate) struct DryRunner<'a> {
    setup: TrialSetup,
    folder: &'a TrialFolder,
    placeholder: &'a str,
    jobs: usize,
    is_stopped: Arc<AtomicBool>,
    progress: ProgressBar,
    /// What the program printed in the first trial that failed.
    pub(crate) failure_output: Option<String>,
}

impl<'a> DryRunner<'a> {
    /// From here on, Ctrl-C stops the trials and not the command.
    pub(crate) fn new(setup: TrialSetup, folder: &'a TrialFolder, placeholder: &'a str, jobs: usize) -> Result<Self> {
        let is_stopped = Arc::new(AtomicBool::new(false));
        for signal in [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|signal| !is_ignored(*signal)) {
            signal_hook::flag::register(signal, Arc::clone(&is_stopped))?;
        }
        let progress = terminal::progress("Trials", 0);
        Ok(Self { setup, folder, placeholder, jobs, is_stopped, progress, failure_output: None })
    }

    fn show(&self, trial: &Trial, result: &TrialResult) {
        let outcome = match result {
            TrialResult::Measured(run) => view::plan::trial_result(run),
            TrialResult::Failed(reason) => format!("fails. {reason}"),
            TrialResult::Interrupted => return,
        };
        self.progress.suspend(|| terminal::complain(&format!("{}: {outcome}", trial.label(self.placeholder))));
        self.progress.inc(1);
    }
}

impl Runner for DryRunner<'_> {
    fn width(&self) -> usize {
        self.jobs
    }

    fn run(&mut self, trials: &[Trial]) -> Vec<TrialResult> {
        self.progress.inc_length(trials.len() as u64);
        let mut results = vec![TrialResult::Interrupted; trials.len()];
        let mut outputs = vec![String::new(); trials.len()];
        let next = AtomicUsize::new(0);
        let (sender, receiver) = mpsc::channel();
        let runner = &*self;
        let work = |sender: mpsc::Sender<_>| {
            while !runner.is_stopped.load(Ordering::Relaxed) {
                let position = next.fetch_add(1, Ordering::Relaxed);
                let Some(trial) = trials.get(position) else { return };
                let label = trial.label(runner.placeholder);
                let path = runner.folder.path_for(&label);
                runner.progress.set_message(label);
                let _ = sender.send((position, runner.setup.run(trial, &path, &runner.is_stopped)));
            }
        };
        std::thread::scope(|scope| {
            for sender in vec![sender; runner.jobs.min(trials.len())] {
                scope.spawn(|| work(sender));
            }
            for (position, finished) in receiver {
                runner.show(&trials[position], &finished.result);
                results[position] = finished.result;
                outputs[position] = finished.output;
            }
        });
        if let Some(failed) = results.iter().position(|result| matches!(result, TrialResult::Failed(_))) {
            self.failure_output.get_or_insert(outputs.swap_remove(failed));
        }
        results
    }

    fn predict(&mut self, samples: &[(u64, &Measurement)]) -> Option<u64> {
        let mut opened = Vec::new();
        for (batch, run) in samples {
            let recording = recordings::open_one(Path::new(&run.file), &Default::default()).ok()?;
            opened.push((*batch, recording));
        }
        let runs: Vec<_> = opened.iter().map(|(batch, recording)| SampleRun { batch: *batch, recording }).collect();
        let (_, first) = samples.first()?;
        let question = PredictQuestion::LargestBatchWithin { capacity_bytes: first.room_bytes };
        Some(facade::predict(&runs, None, question).ok()?.batch)
    }
}
