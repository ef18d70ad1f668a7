//! Tuning results in words, so that the terminal and the page say the same.

use super::{Cell, Sheet, Target, Unit};
use crate::tune::{Measurement, Tuning};

pub fn place(tuning: &Tuning) -> String {
    let libraries = tuning.problem.libraries.iter().map(|(name, version)| format!("{name} {version}"));
    format!("On {}, with {}", tuning.problem.device, libraries.collect::<Vec<_>>().join(", "))
}

pub fn fastest_first(tuning: &Tuning) -> Vec<&Measurement> {
    let mut candidates: Vec<_> = tuning.candidates.iter().collect();
    candidates.sort_by_key(|candidate| candidate.time_ns.unwrap_or(u64::MAX));
    candidates
}

pub fn standing(tuning: &Tuning, candidate: &Measurement) -> &'static str {
    match Some(&candidate.name) {
        _ if candidate.failure.is_some() => "failed",
        name if tuning.fastest.as_ref() == name => "chosen",
        name if tuning.fastest_without_scratch.as_ref() == name => "chosen when memory is short",
        _ => "",
    }
}

pub fn problems(tunings: &[Tuning]) -> Sheet {
    let row = |(at, tuning): (usize, &Tuning)| {
        let winner = tuning.candidates.iter().find(|candidate| Some(&candidate.name) == tuning.fastest.as_ref());
        let failures = tuning.candidates.iter().filter(|candidate| candidate.failure.is_some()).count() as u64;
        let cells = [
            Cell::Text(tuning.problem.to_string()),
            Cell::text(tuning.fastest.as_ref()),
            Cell::amount(Unit::Ns, winner.and_then(|winner| winner.time_ns)),
            Cell::amount(Unit::Bytes, winner.map(|winner| winner.scratch_bytes)),
            Cell::amount(Unit::Count, (failures > 0).then_some(failures)),
        ];
        (cells, Some(Target { problem: Some(at), ..Target::default() }))
    };
    Sheet::new("Problems", ["Problem", "Chosen", "Time", "Scratch", "Failed"], tunings.iter().enumerate().map(row))
}

pub fn candidates(tuning: &Tuning) -> Sheet {
    let row = |candidate: &Measurement| {
        let reason = candidate.failure.as_ref().map(|failure| format!(": {failure}")).unwrap_or_default();
        let cells = [
            Cell::Text(candidate.name.clone()),
            Cell::amount(Unit::Ns, candidate.time_ns),
            Cell::Amount(Unit::Bytes, candidate.scratch_bytes),
            Cell::Amount(Unit::Count, candidate.runs.into()),
            Cell::text(Some(format!("{}{reason}", standing(tuning, candidate)))),
        ];
        (cells, None)
    };
    Sheet::new(
        "Candidates",
        ["Algorithm", "Time", "Scratch", "Runs", "Note"],
        fastest_first(tuning).into_iter().map(row),
    )
}
