//! The order of a plan: the program as it is, then each change alone, and then changes together.

use super::search::{self, ValueSearch};
use super::trials::Trials;
use super::{BATCH, Change, Measurement, Plan, PlanError, PlanOption, Question, Runner, Skipped, Trial, TrialResult};
use super::{OptionKind, change, combination, options};

/// The numbers of cards over which sharding is tried, beside the number that the program has.
const SHARD_COUNTS: [u32; 3] = [2, 4, 8];

pub fn plan(question: &Question, runner: &mut dyn Runner) -> Result<Plan, PlanError> {
    let mut trials = Trials::new(runner);
    let search = match &question.placeholder {
        Some(placeholder) => Some(search::largest_value(&mut trials, placeholder)?),
        None => None,
    };
    let current = Trial { value: search.as_ref().map(|search| search.value), changes: Vec::new() };
    trials.run([current.clone()]);
    let measured = match trials.result(&current) {
        Some(TrialResult::Measured(measured)) => Measurement::clone(measured),
        Some(TrialResult::Failed(reason)) => return Err(PlanError::ProgramFails(reason.clone())),
        Some(TrialResult::Interrupted) | None => return Err(PlanError::Interrupted),
    };

    let mut planner = Planner { question, trials, current, measured, options: Vec::new(), skipped: Vec::new() };
    if let Some(search) = &search {
        planner.add_smaller_value(search);
    }
    planner.add_variants();
    let singles = planner.try_each_change();
    planner.try_fewer_checkpoints();
    planner.try_combinations(&singles);
    Ok(planner.finish(search))
}

struct Planner<'a> {
    question: &'a Question,
    trials: Trials<'a>,
    /// The program as it is.
    current: Trial,
    measured: Measurement,
    options: Vec<PlanOption>,
    skipped: Vec<Skipped>,
}

impl Planner<'_> {
    fn with(&self, change: Change) -> Trial {
        Trial { value: self.current.value, changes: vec![change] }
    }

    fn add_smaller_value(&mut self, search: &ValueSearch) {
        if let Some(placeholder) = &self.question.placeholder
            && let Some(value) = search.fitting.filter(|value| *value < search.value)
            && let Some(run) = self.trials.measurement(&search::at_value(value))
        {
            self.options.push(options::of_value(&placeholder.name, value, run, placeholder.wanted));
        }
    }

    fn add_variants(&mut self) {
        let lacking = [
            (Change::Allocator { conf: String::new() }, "Replays show that no other setting needs less room."),
            (Change::EightBitOptimizer, "The optimizer's state is a small part of the peak."),
            (Change::ChunkedLoss, "The logits of a cross-entropy loss are no large part of the peak."),
        ];
        for (change, reason) in lacking {
            let obstacle = self.measured.facts.obstacles.get(change.name());
            match self.measured.variant(change.name()) {
                Some(variant) if obstacle.is_none() => self.options.push(options::of_variant(variant, &self.measured)),
                _ => self.skip(&change, obstacle.map_or(reason, String::as_str).to_owned()),
            }
        }
    }

    /// Returns the changes that apply to the program.
    fn try_each_change(&mut self) -> Vec<Change> {
        let blocks = self.measured.facts.blocks;
        let mut candidates = vec![
            Change::Checkpoint { blocks, of: blocks },
            Change::FusedOptimizer,
            Change::FusedAttention,
            Change::Autocast,
            Change::Bf16Weights,
            Change::NoForeach,
        ];
        candidates.extend(shard_counts(self.measured.gpus).into_iter().map(|gpus| Change::Shard { gpus }));

        let mut singles = Vec::new();
        for change in candidates {
            match self.obstacle(&change) {
                Some(reason) => self.skip(&change, reason),
                None => singles.push(change),
            }
        }
        let trials: Vec<Trial> = singles.iter().map(|change| self.with(change.clone())).collect();
        self.trials.run(trials.clone());
        for trial in &trials {
            self.add_trial(trial);
        }
        singles
    }

    fn obstacle(&self, change: &Change) -> Option<String> {
        let obstacles = &self.measured.facts.obstacles;
        let card = self.question.card;
        match change {
            _ if obstacles.contains_key(change.name()) => obstacles.get(change.name()).cloned(),
            Change::Checkpoint { of: 0, .. } => Some("The model has no repeated blocks.".to_owned()),
            Change::Autocast | Change::Bf16Weights if card.peak.bf16.is_none() => {
                Some(format!("There is no hardware for bf16 in {}.", card.title))
            }
            _ => None,
        }
    }

    fn skip(&mut self, change: &Change, reason: String) {
        let title =
            if change.kind() == OptionKind::Allocator { "allocator settings".to_owned() } else { change.title() };
        let skipped = Skipped { kind: change.kind(), change: title, reason };
        if !self.skipped.contains(&skipped) {
            self.skipped.push(skipped);
        }
    }

    fn add_trial(&mut self, trial: &Trial) {
        match self.trials.result(trial) {
            Some(TrialResult::Measured(run)) => self.options.push(options::of_run(&trial.changes, run, &self.measured)),
            Some(TrialResult::Failed(reason)) => {
                let reason = format!("Its trial failed: {reason}");
                match &trial.changes[..] {
                    [change] => self.skip(change, reason),
                    changes => {
                        self.skipped.push(Skipped {
                            kind: OptionKind::Combination,
                            change: change::describe(changes),
                            reason,
                        });
                    }
                }
            }
            Some(TrialResult::Interrupted) | None => {}
        }
    }

    fn try_fewer_checkpoints(&mut self) {
        let blocks = self.measured.facts.blocks;
        let all_blocks = self.with(Change::Checkpoint { blocks, of: blocks });
        if !self.measured.fits
            && self.trials.fits(&all_blocks)
            && let Some(fewest) = search::fewest_checkpoints(&mut self.trials, &self.current, blocks)
            && fewest != all_blocks
        {
            self.add_trial(&fewest);
        }
    }

    /// A smaller value or more cards are not what the user asked for, so they do not make a combination needless.
    fn try_combinations(&mut self, singles: &[Change]) {
        let is_enough = |option: &PlanOption| {
            option.is_proven() && option.gpus == self.measured.gpus && option.kind != OptionKind::Batch
        };
        if self.measured.fits || self.options.iter().any(is_enough) {
            return;
        }
        let tried = combination::climb(&mut self.trials, &self.current, singles);
        // One that fits is the answer. Otherwise the nearest miss shows how far off the program is.
        let measured = tried.iter().filter_map(|trial| Some((trial, self.trials.measurement(trial)?)));
        let best = measured.min_by_key(|(_, run)| (!run.fits, run.needed_bytes)).map(|(trial, _)| trial);
        for trial in &tried {
            if Some(trial) == best || self.trials.measurement(trial).is_none() {
                self.add_trial(trial);
            }
        }
    }

    fn finish(mut self, search: Option<ValueSearch>) -> Plan {
        options::rank(&mut self.options);
        let placeholder = self.question.placeholder.as_ref().map(|placeholder| placeholder.name.clone());
        let largest_value =
            search.as_ref().filter(|search| search.is_confirmed).map(|search| search.fitting.unwrap_or(0));
        Plan {
            card: self.measured.card.clone(),
            gpus: self.measured.gpus,
            fits: self.measured.fits || self.options.iter().any(PlanOption::is_proven),
            current: options::of_run(&[], &self.measured, &self.measured),
            value: self.current.value,
            largest_value,
            largest_batch: largest_value.filter(|_| placeholder.as_deref() == Some(BATCH)),
            placeholder,
            options: self.options,
            skipped: self.skipped,
            fitting_cards: options::fitting_cards(&self.measured),
            notes: search.and_then(|search| search.note).into_iter().collect(),
            warnings: self.measured.warnings,
            is_interrupted: self.trials.is_interrupted,
        }
    }
}

fn shard_counts(gpus: u32) -> Vec<u32> {
    let mut counts: Vec<u32> = SHARD_COUNTS.into_iter().filter(|count| *count > gpus).collect();
    if gpus > 1 {
        counts.insert(0, gpus);
    }
    counts
}
