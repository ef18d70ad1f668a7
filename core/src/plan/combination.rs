//! Combines changes where no single one is enough. It adds one after another, the cheapest first, until a run fits.

use super::trials::Trials;
use super::{Change, Measurement, Trial};

/// A change that raises the need by more than one part in this many does harm, and is left out.
const HARM_PARTS: u64 = 100;

/// The trials that were run, up to the first that fits. `singles` are the changes that were tried alone.
pub(super) fn climb(trials: &mut Trials, current: &Trial, singles: &[Change]) -> Vec<Trial> {
    let Some(measured) = trials.measurement(current) else { return Vec::new() };
    let mut rungs = ladder(trials, current, measured, singles);
    // More cards are a last resort, and need no combination if they are enough by themselves.
    let gpus = measured.gpus;
    let fewest_alone = singles.iter().map(|change| with(current, [change])).filter(|trial| trials.fits(trial));
    if let Some(fewest_gpus) = fewest_alone.map(|trial| trial.gpus(gpus)).min() {
        rungs.retain(|rung| rung.gpus(gpus) < fewest_gpus);
    }

    let mut tried = Vec::new();
    for round in rungs.chunks(trials.runner.width().max(1)) {
        trials.run(round.iter().cloned());
        for rung in round {
            let unfragmented = with_better_allocator(trials, rung);
            trials.run(unfragmented.clone());
            for trial in std::iter::once(rung.clone()).chain(unfragmented) {
                let fits = trials.fits(&trial);
                tried.push(trial);
                if fits {
                    return tried;
                }
            }
        }
    }
    tried
}

fn with<'a>(trial: &'a Trial, changes: impl IntoIterator<Item = &'a Change>) -> Trial {
    Trial { value: trial.value, changes: trial.changes.iter().chain(changes).cloned().collect() }
}

/// The trial with another setting of the allocator, if it does not fit and a replay says that it then would.
pub(super) fn with_better_allocator(trials: &Trials, trial: &Trial) -> Option<Trial> {
    let measured = trials.measurement(trial).filter(|measured| !measured.fits)?;
    let variant = measured.variant("allocator").filter(|variant| variant.needed_bytes <= measured.room_bytes)?;
    Some(with(trial, [&variant.change]))
}

/// Every combination that is worth a run, the cheapest first.
fn ladder(trials: &Trials, current: &Trial, measured: &Measurement, singles: &[Change]) -> Vec<Trial> {
    let need_with = |change: &Change| Some(trials.measurement(&with(current, [change]))?.needed_bytes);
    // A change that saves nothing alone may still help once another has lowered the peak elsewhere in the step.
    let is_harmless = |change: &&Change| {
        need_with(change).is_some_and(|bytes| bytes <= measured.needed_bytes + measured.needed_bytes / HARM_PARTS)
    };
    let best_of = |is_wanted: &dyn Fn(&Change) -> bool| {
        singles.iter().filter(|change| is_wanted(change)).filter(is_harmless).min_by_key(|change| need_with(change))
    };
    let has_gpus = |change: &Change| matches!(change, Change::Shard { gpus } if *gpus == measured.gpus);

    let mut rungs = Vec::new();
    let mut exact = current.clone();
    let free = [
        best_of(&|change| *change == Change::FusedOptimizer)
            .or_else(|| best_of(&|change| *change == Change::NoForeach)),
        best_of(&|change| *change == Change::FusedAttention),
    ];
    let costly = [best_of(&has_gpus), best_of(&|change| matches!(change, Change::Checkpoint { .. }))];
    for change in free.into_iter().chain(costly).flatten() {
        exact = with(&exact, [change]);
        rungs.push(exact.clone());
    }
    let mut leanest = exact.clone();
    for precision in [Change::Autocast, Change::Bf16Weights] {
        if best_of(&|change| *change == precision).is_some() {
            leanest = with(&exact, [&precision]);
            rungs.push(leanest.clone());
        }
    }

    let more_gpus = |change: &&Change| matches!(change, Change::Shard { gpus } if *gpus > measured.gpus);
    for shard in singles.iter().filter(more_gpus).filter(|shard| need_with(shard).is_some()) {
        for base in [&exact, &leanest] {
            let changes = base.changes.iter().filter(|change| !has_gpus(change)).chain([shard]);
            rungs.push(with(current, changes));
        }
    }
    rungs.retain(|rung| rung.changes.len() > 1);
    rungs.dedup();
    rungs
}
