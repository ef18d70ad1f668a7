//! Finds a plan and its trials among the open recordings.

use super::recording::RecordingHandle;
use std::path::Path;

/// `highwater plan` stores the plan under this name, beside its trials.
const PLAN_FILE: &str = "plan.highwater";

/// The plan that is in the same folder as the first of some recordings.
pub(super) fn plan_beside(recordings: &[RecordingHandle]) -> Option<RecordingHandle> {
    let plan = Path::new(&recordings.first()?.name()).with_file_name(PLAN_FILE);
    recordings.iter().copied().find(|recording| Path::new(&recording.name()) == plan)
}

pub(super) fn find_trial(plan: RecordingHandle, file_name: &str, open: &[RecordingHandle]) -> Option<RecordingHandle> {
    if file_name == PLAN_FILE {
        return Some(plan);
    }
    let in_plan_folder = Path::new(&plan.name()).with_file_name(file_name);
    // A dropped file has no folder, and all plans name their trials alike, so another plan's must be told apart.
    let plans = open.iter().filter(|recording| Path::new(&recording.name()).ends_with(PLAN_FILE));
    let batches_with_plans: Vec<usize> = plans.map(|other_plan| other_plan.place.batch).collect();
    let is_trial = |recording: &RecordingHandle| {
        if recording.place.batch == plan.place.batch {
            Path::new(&recording.name()) == in_plan_folder
        } else {
            recording.name() == file_name && !batches_with_plans.contains(&recording.place.batch)
        }
    };
    open.iter().copied().filter(is_trial).min_by_key(|trial| trial.place.batch.abs_diff(plan.place.batch))
}
