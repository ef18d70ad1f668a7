//! Tuning results in words, for both the terminal and the page.

use super::{Cell, Table, Target, Unit};
use crate::tune::{Measurement, Tuning};
use crate::{Recording, WarningKind};
use hashbrown::HashSet;
use serde::{Deserialize, Serialize};

/// Whether a run lacked the memory for the scratch of a problem's fastest algorithm.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shortage {
    #[default]
    None,
    /// Some algorithm went without its scratch, and the recording does not tell whether this one ever did.
    Possible,
    /// The scratch was never allocated, so the algorithm never ran.
    Certain,
}

impl Shortage {
    /// A recording says that memory was short, but not for which problem. Its blocks show which scratch it never got.
    pub(super) fn of_each_problem(recording: &Recording) -> Vec<Self> {
        let fell_back = recording.warnings().iter().any(|warning| warning.is(WarningKind::NoScratch));
        let ran_out = recording.memory.iter().any(|memory| !memory.ooms.is_empty());
        if recording.tuning.is_empty() || !(fell_back || ran_out) {
            return vec![Self::None; recording.tuning.len()];
        }
        let blocks = recording.memory.iter().flat_map(|memory| memory.allocations.rows());
        let allocated_sizes: HashSet<u64> = blocks.map(|block| block.requested).collect();

        let mut shortages = Vec::new();
        for tuning in &recording.tuning {
            let scratch_bytes = named(tuning, &tuning.fastest).map_or(0, |fastest| fastest.scratch_bytes);
            // With an algorithm to fall back on, a lack of scratch is a warning. Without one, it ends the run.
            let was_short = if tuning.fastest_without_scratch.is_some() { fell_back } else { ran_out };
            shortages.push(if scratch_bytes == 0 || !was_short {
                Self::None
            } else if allocated_sizes.contains(&scratch_bytes) {
                Self::Possible
            } else {
                Self::Certain
            });
        }
        shortages
    }

    /// What became of the fastest algorithm.
    fn fate_of_fastest(self) -> &'static str {
        match self {
            Self::None => "chosen",
            Self::Possible => "may not always have run, for lack of memory",
            Self::Certain => "did not run, for lack of memory",
        }
    }
}

fn named<'a>(tuning: &'a Tuning, name: &Option<String>) -> Option<&'a Measurement> {
    tuning.candidates.iter().find(|candidate| Some(&candidate.name) == name.as_ref())
}

/// The algorithm that the run used, or that a run would use.
pub fn chosen(tuning: &Tuning, shortage: Shortage) -> Option<&Measurement> {
    let name = if shortage == Shortage::Certain { &tuning.fastest_without_scratch } else { &tuning.fastest };
    named(tuning, name).filter(|candidate| candidate.failure.is_none())
}

/// The device and the libraries with which a problem was tuned.
pub fn place(tuning: &Tuning) -> String {
    let libraries = tuning.problem.libraries.iter().map(|(name, version)| format!("{name} {version}"));
    format!("On {}, with {}", tuning.problem.device, libraries.collect::<Vec<_>>().join(", "))
}

pub fn fastest_first(tuning: &Tuning) -> Vec<&Measurement> {
    let mut candidates: Vec<_> = tuning.candidates.iter().collect();
    candidates.sort_by_key(|candidate| candidate.time_ns.unwrap_or(u64::MAX));
    candidates
}

/// What became of a candidate. It is empty for one that merely lost.
pub fn standing(tuning: &Tuning, candidate: &Measurement, shortage: Shortage) -> &'static str {
    if candidate.failure.is_some() {
        "failed"
    } else if tuning.fastest.as_ref() == Some(&candidate.name) {
        shortage.fate_of_fastest()
    } else if tuning.fastest_without_scratch.as_ref() != Some(&candidate.name) {
        ""
    } else if shortage == Shortage::Certain {
        "ran instead"
    } else {
        "chosen when memory is short"
    }
}

/// One row for each problem, with the algorithm that was chosen for it.
pub fn problems(tunings: &[Tuning], shortages: &[Shortage]) -> Table {
    let mut rows = Vec::new();
    for (position, (tuning, shortage)) in tunings.iter().zip(shortages).enumerate() {
        let winner = chosen(tuning, *shortage);
        let failures = tuning.candidates.iter().filter(|candidate| candidate.failure.is_some()).count() as u64;
        let note = match &tuning.fastest {
            Some(fastest) if *shortage != Shortage::None => format!("{fastest} {}", shortage.fate_of_fastest()),
            _ => String::new(),
        };
        let cells = [
            Cell::Text(tuning.problem.to_string()),
            Cell::text(winner.map(|winner| &winner.name)),
            Cell::amount(Unit::Ns, winner.and_then(|winner| winner.time_ns)),
            Cell::amount(Unit::Bytes, winner.map(|winner| winner.scratch_bytes)),
            if failures > 0 { Cell::Amount(Unit::Count, failures) } else { Cell::Empty },
            Cell::text(Some(note)),
        ];
        rows.push((cells, Some(Target { problem: Some(position), ..Target::default() })));
    }
    Table::new("Problems", ["Problem", "Chosen", "Time", "Scratch", "Failed", "Note"], rows)
}

/// One row for each candidate of one problem.
pub fn candidates(tuning: &Tuning, shortage: Shortage) -> Table {
    let mut rows = Vec::new();
    for candidate in fastest_first(tuning) {
        let mut note = standing(tuning, candidate, shortage).to_owned();
        if let Some(failure) = &candidate.failure {
            note += &format!(": {failure}");
        }
        let cells = [
            Cell::Text(candidate.name.clone()),
            Cell::amount(Unit::Ns, candidate.time_ns),
            Cell::Amount(Unit::Bytes, candidate.scratch_bytes),
            Cell::Amount(Unit::Count, candidate.runs.into()),
            Cell::text(Some(note)),
        ];
        rows.push((cells, None));
    }
    Table::new("Candidates", ["Algorithm", "Time", "Scratch", "Timed runs", "Note"], rows)
}
