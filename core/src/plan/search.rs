//! The two searches of a plan: for a placeholder's largest value, and for the fewest blocks to checkpoint.

use super::boundary::Boundary;
use super::trials::Trials;
use super::{Change, Placeholder, PlanError, SEQUENCE, Trial, TrialResult};
use crate::units::format_count;

/// Batch normalization refuses a batch of one, so a search starts above that.
const FIRST_VALUES: [u64; 2] = [2, 4];
/// A sequence of a few tokens says little about a long one, and some models refuse it.
const FIRST_LENGTHS: [u64; 2] = [128, 256];
const MAX_VALUE: u64 = 1 << 30;

/// What the search for a placeholder's largest value has found.
pub(super) struct ValueSearch {
    /// The value at which the remedies are tried: the wanted one, or else the first that does not fit.
    pub(super) value: u64,
    /// The largest value that was seen to fit.
    pub(super) fitting: Option<u64>,
    /// Whether the value after that is known not to do.
    pub(super) is_confirmed: bool,
    pub(super) note: Option<String>,
}

pub(super) fn at_value(value: u64) -> Trial {
    Trial { value: Some(value), changes: Vec::new() }
}

pub(super) fn largest_value(trials: &mut Trials, placeholder: &Placeholder) -> Result<ValueSearch, PlanError> {
    let mut boundary = Boundary::between(1, MAX_VALUE);
    let mut values = match placeholder.wanted {
        Some(1) => vec![1, 2],
        Some(wanted) => vec![wanted, wanted / 2],
        None if placeholder.name.starts_with(SEQUENCE) => FIRST_LENGTHS.to_vec(),
        None => FIRST_VALUES.to_vec(),
    };
    let first_value = values[0];
    let mut has_predicted = false;
    while !values.is_empty() {
        trials.run(values.iter().copied().map(at_value));
        for value in &values {
            boundary.add(*value, trials.result(&at_value(*value)));
        }
        match boundary.result(first_value) {
            Some(TrialResult::Measured(_)) => {}
            Some(TrialResult::Failed(reason)) => return Err(PlanError::ProgramFails(reason.clone())),
            Some(TrialResult::Interrupted) | None => return Err(PlanError::Interrupted),
        }
        if trials.is_interrupted || stops_growing(&boundary) {
            break;
        }
        // A prediction scales each allocation, which matters most for the first, long jump.
        let fitting = boundary.fitting();
        let should_predict = !has_predicted && fitting.len() >= 2;
        let guess = if should_predict { trials.runner.predict(&fitting) } else { None };
        has_predicted |= should_predict;
        values = boundary.next_round(guess);
    }
    Ok(conclude(&boundary, placeholder, first_value, values.is_empty()))
}

/// Whether the two largest values that fit make the very same requests, as when the data set is smaller than a batch.
fn stops_growing(boundary: &Boundary) -> bool {
    let [.., (_, smaller), (_, larger)] = boundary.fitting()[..] else { return false };
    boundary.first_beyond().is_none() && smaller.total_requested_bytes == larger.total_requested_bytes
}

fn conclude(boundary: &Boundary, placeholder: &Placeholder, first_value: u64, is_complete: bool) -> ValueSearch {
    let name = &placeholder.name;
    let fitting = boundary.largest_fitting();
    let beyond = boundary.first_beyond().and_then(|value| Some((value, boundary.result(value)?)));
    let note = match beyond {
        Some((value, TrialResult::Failed(reason))) => Some(format!(
            "At {name} {} the program fails for another reason than memory: {reason}",
            format_count(value)
        )),
        None if stops_growing(boundary) => Some(format!(
            "The program makes the same requests with a larger {name}, so its largest value cannot be told. Check that \
             the program uses {{{name}}}, and has enough data for it."
        )),
        _ => None,
    };
    let too_large = beyond.filter(|(_, result)| result.measurement().is_some()).map(|(value, _)| value);
    ValueSearch {
        value: placeholder.wanted.or(too_large).or(fitting).unwrap_or(first_value),
        fitting,
        is_confirmed: is_complete && beyond.is_some(),
        note,
    }
}

/// The trial with the fewest checkpointed blocks that fits. `current` must not fit, and must with all blocks.
pub(super) fn fewest_checkpoints(trials: &mut Trials, current: &Trial, blocks: u64) -> Option<Trial> {
    let keeping = |kept: u64| match blocks - kept {
        0 => current.clone(),
        checkpointed => Trial { changes: vec![Change::Checkpoint { blocks: checkpointed, of: blocks }], ..*current },
    };
    let mut boundary = Boundary::between(0, blocks);
    let mut counts = vec![0, blocks];
    while !counts.is_empty() && !trials.is_interrupted {
        trials.run(counts.iter().copied().map(keeping));
        for kept in counts {
            boundary.add(kept, trials.result(&keeping(kept)));
        }
        counts = boundary.next_round(None);
    }
    boundary.largest_fitting().map(keeping)
}
