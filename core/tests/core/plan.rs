//! What a plan tries and concludes, with a runner that computes each trial's need from a formula.

use crate::support::assert_says;
use highwater_core::Basis;
use highwater_core::cards::Card;
use highwater_core::plan::{
    self, Change, Measurement, OptionKind, Placeholder, Plan, PlanError, ProgramFacts, Question, Runner, Trial,
    TrialResult, Variant,
};
use highwater_core::view;
use wasm_bindgen_test::wasm_bindgen_test;

const GIB: u64 = 1 << 30;
const BLOCKS: u64 = 24;

/// A model whose state takes four times its weights. Its peak is in the backward pass or in the optimizer's step.
struct FakeProgram {
    weight_gib: f64,
    /// The activations of one sample.
    sample_gib: f64,
    room_gib: u64,
    /// The share of the need that another setting of the allocator would save.
    fragmentation: f64,
    obstacles: Vec<&'static str>,
    fails: fn(&Trial) -> bool,
    /// A larger batch is cut to this size.
    samples: u64,
    stops_after: usize,
    tried: Vec<Trial>,
    rounds: usize,
}

impl FakeProgram {
    fn new(weight_gib: f64, sample_gib: f64, room_gib: u64) -> Self {
        Self {
            weight_gib,
            sample_gib,
            room_gib,
            fragmentation: 0.0,
            obstacles: vec!["fused-attention"],
            fails: |_| false,
            samples: u64::MAX,
            stops_after: usize::MAX,
            tried: Vec::new(),
            rounds: 0,
        }
    }

    fn measure(&self, trial: &Trial) -> Measurement {
        let batch = trial.value.unwrap_or(1).min(self.samples);
        let mut weights = self.weight_gib;
        let mut activations = self.sample_gib * batch as f64;
        let mut has_temporaries = true;
        let mut waste = self.fragmentation;
        let mut flops = 300 * BLOCKS;
        for change in &trial.changes {
            match *change {
                Change::Checkpoint { blocks, .. } => {
                    activations *= (BLOCKS - blocks + 1) as f64 / (BLOCKS + 1) as f64;
                    flops += 100 * blocks;
                }
                Change::FusedOptimizer | Change::NoForeach => has_temporaries = false,
                Change::Autocast => activations *= 0.7,
                Change::Bf16Weights => (weights, activations) = (weights / 2.0, activations / 2.0),
                Change::Shard { gpus } => weights /= f64::from(gpus),
                Change::Allocator { .. } => waste = 0.0,
                _ => panic!("{change} cannot be run"),
            }
        }
        let live_gib = 4.0 * weights + activations.max(if has_temporaries { weights } else { 0.0 });
        let live_bytes = (live_gib * GIB as f64) as u64;
        let needed_bytes = (live_bytes as f64 * (1.0 + waste)) as u64;
        let expandable = Change::Allocator { conf: "expandable_segments:True".into() };
        let replay = Variant {
            change: expandable,
            basis: Basis::Replayed,
            peak: Default::default(),
            needed_bytes: live_bytes,
            roles: vec![],
        };
        let obstacles = self.obstacles.iter().map(|name| (name.to_string(), "It already does.".to_owned())).collect();
        Measurement {
            gpus: trial.gpus(1),
            fits: needed_bytes <= self.room_gib * GIB,
            needed_bytes,
            room_bytes: self.room_gib * GIB,
            total_requested_bytes: batch,
            flops: Some(flops),
            variants: if waste > 0.0 { vec![replay] } else { vec![] },
            facts: ProgramFacts { blocks: BLOCKS, obstacles, ..ProgramFacts::default() },
            ..Measurement::default()
        }
    }

    fn ask(&mut self, placeholder: Option<Placeholder>) -> Result<Plan, PlanError> {
        plan::plan(&Question { card: Card::named("a100-80gb").unwrap(), placeholder }, self)
    }

    fn plan(&mut self) -> Plan {
        self.ask(None).unwrap()
    }

    fn search(&mut self, wanted: Option<u64>) -> Plan {
        self.ask(Some(Placeholder { name: "batch".into(), wanted })).unwrap()
    }

    fn tried_values(&self) -> Vec<u64> {
        self.tried.iter().filter(|trial| trial.changes.is_empty()).filter_map(|trial| trial.value).collect()
    }
}

impl Runner for FakeProgram {
    fn width(&self) -> usize {
        2
    }

    fn run(&mut self, trials: &[Trial]) -> Vec<TrialResult> {
        self.rounds += 1;
        let mut results = Vec::new();
        for trial in trials {
            assert!(!self.tried.contains(trial), "{trial:?} runs twice");
            self.tried.push(trial.clone());
            results.push(if self.tried.len() > self.stops_after {
                TrialResult::Interrupted
            } else if (self.fails)(trial) {
                TrialResult::Failed("IndexError".into())
            } else {
                TrialResult::Measured(Box::new(self.measure(trial)))
            });
        }
        results
    }

    fn predict(&mut self, _: &[(u64, &Measurement)]) -> Option<u64> {
        None
    }
}

fn fitting(plan: &Plan) -> Vec<&str> {
    plan.options.iter().filter(|option| option.fits).map(|option| option.change.as_str()).collect()
}

#[wasm_bindgen_test(unsupported = test)]
fn the_largest_batch_is_confirmed_from_both_sides_in_few_trials() {
    for (sample_gib, largest) in [(50.0, 0), (30.0, 1), (9.0, 3), (1.3, 24), (0.01, 3200)] {
        for wanted in [None, Some(1), Some(64)] {
            let mut program = FakeProgram::new(2.0, sample_gib, 40);
            assert_eq!(program.search(wanted).largest_batch, Some(largest), "{sample_gib} {wanted:?}");
            let tried = program.tried_values();
            assert!(tried.contains(&(largest + 1)) && (largest == 0 || tried.contains(&largest)));
            assert!(tried.len() <= 14, "{tried:?}");
        }
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn the_remedies_are_tried_at_the_wanted_batch_or_else_the_first_that_does_not_fit() {
    assert_eq!(FakeProgram::new(2.0, 1.3, 40).search(None).value, Some(25));
    let plan = FakeProgram::new(2.0, 1.3, 40).search(Some(64));
    assert_eq!(plan.value, Some(64));
    assert_says(&plan.best().unwrap().lines, "3 batches of 22");
}

#[wasm_bindgen_test(unsupported = test)]
fn a_search_says_so_where_memory_is_not_what_limits_it() {
    let mut failing = FakeProgram { fails: |trial| trial.value > Some(10), ..FakeProgram::new(2.0, 1.0, 40) };
    let plan = failing.search(None);
    assert_eq!((plan.largest_batch, plan.value), (Some(10), Some(10)));
    assert_says(&plan.notes[0], "At batch 11 the program fails for another reason than memory: IndexError");

    let plan = FakeProgram { samples: 8, ..FakeProgram::new(2.0, 1.0, 40) }.search(None);
    assert_eq!(plan.largest_batch, None);
    assert_says(&plan.notes[0], "cannot be told");
}

#[wasm_bindgen_test(unsupported = test)]
fn the_fewest_checkpoints_come_before_all_and_before_other_numerics() {
    let mut program = FakeProgram::new(2.0, 50.0, 40);
    let plan = program.plan();
    assert_eq!(fitting(&plan), ["checkpoint 9 of 24 blocks", "checkpoint all 24 blocks", "bf16 weights"]);
    assert!(program.tried.iter().any(|trial| trial.changes == [Change::Checkpoint { blocks: 8, of: BLOCKS }]));
    assert_eq!(view::plan::cells(&plan.options[1])[3], "+33% FLOPs");
    assert_eq!(plan.fitting_cards, ["h100", "a100-80gb", "h200", "b200"]);
}

#[wasm_bindgen_test(unsupported = test)]
fn what_the_program_already_does_is_not_run_and_a_failed_trial_is_no_option() {
    let fails = |trial: &Trial| matches!(trial.changes[..], [Change::Shard { .. }]);
    let mut program = FakeProgram { fails, ..FakeProgram::new(1.0, 1.0, 40) };
    let plan = program.plan();
    assert!(plan.fits && plan.options.iter().any(|option| option.kind == OptionKind::Checkpoint));
    assert!(program.tried.iter().all(|trial| !trial.changes.contains(&Change::FusedAttention)));
    let reasons = |kind| plan.skipped.iter().filter(move |skipped| skipped.kind == kind).map(|skipped| &skipped.reason);
    assert!(reasons(OptionKind::Attention).eq(["It already does."]));
    assert!(reasons(OptionKind::Shard).eq(["Its trial failed: IndexError"]));
}

#[wasm_bindgen_test(unsupported = test)]
fn changes_are_combined_until_a_run_fits_and_one_card_comes_before_several() {
    // The optimizer's temporaries make the peak only once checkpointing has removed the activations.
    let mut program = FakeProgram::new(9.0, 60.0, 40);
    let plan = program.plan();
    let best = plan.best().unwrap();
    assert_eq!((best.change.as_str(), best.basis), ("fused optimizer + checkpoint all 24 blocks", Basis::DryRun));
    assert!(program.tried.iter().any(|trial| trial.changes == best.changes));

    let plan = FakeProgram::new(40.0, 60.0, 24).plan();
    assert_eq!(
        plan.best().unwrap().change,
        "fused optimizer + checkpoint all 24 blocks + bf16 weights + FSDP2 on 4 GPUs"
    );
}

#[wasm_bindgen_test(unsupported = test)]
fn an_allocator_setting_is_the_cheapest_and_can_finish_a_combination() {
    let plan = FakeProgram { fragmentation: 0.1, ..FakeProgram::new(2.0, 30.0, 40) }.plan();
    assert_eq!((plan.options[0].kind, plan.options[0].basis), (OptionKind::Allocator, Basis::Replayed));
    let plan = FakeProgram { fragmentation: 0.1, ..FakeProgram::new(9.0, 60.0, 40) }.plan();
    assert_eq!(plan.best().unwrap().change, "fused optimizer + checkpoint all 24 blocks + expandable_segments:True");
}

#[wasm_bindgen_test(unsupported = test)]
fn nothing_fits_if_every_combination_is_too_large() {
    let plan = FakeProgram::new(400.0, 60.0, 24).plan();
    assert!(!plan.fits && fitting(&plan).is_empty() && plan.fitting_cards.is_empty());
    assert_eq!(plan.options.iter().filter(|option| option.kind == OptionKind::Combination).count(), 1);
    assert_eq!(view::plan::verdict(&plan).title, "Nothing fits");
}

#[wasm_bindgen_test(unsupported = test)]
fn a_stopped_plan_keeps_its_finished_trials_and_starts_no_more() {
    let mut program = FakeProgram { stops_after: 3, ..FakeProgram::new(9.0, 60.0, 40) };
    let plan = program.plan();
    assert_eq!((plan.is_interrupted, plan.options.len(), program.rounds), (true, 2, 2));
    assert_eq!(view::plan::verdict(&plan).title, "Cannot tell");

    let stopped_at_once = FakeProgram { stops_after: 0, ..FakeProgram::new(1.0, 1.0, 40) }.ask(None);
    assert_eq!(stopped_at_once, Err(PlanError::Interrupted));
    let broken = FakeProgram { fails: |_| true, ..FakeProgram::new(1.0, 1.0, 40) }.ask(None);
    assert_eq!(broken, Err(PlanError::ProgramFails("IndexError".into())));
}
