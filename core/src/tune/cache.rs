//! Each candidate's result for each problem, and its form as a file.

use super::{FailureKind, Measurement, Problem};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::BTreeMap;

const FORMAT: &str = "highwater-tuning";
const VERSION: u32 = 1;

/// Results by problem and candidate.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Cache(BTreeMap<Problem, Vec<Measurement>>);

/// Why bytes are not a cache.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CacheError {
    /// They are damaged, for this reason.
    #[error("it is not a sound tuning cache ({0})")]
    Damaged(String),
    /// They are sound JSON of some other kind.
    #[error("it is not a tuning cache")]
    Foreign,
    /// They are of this version, which a later release introduced.
    #[error("it is in version {0} of the tuning cache's format, which is newer than this program; update Highwater")]
    Newer(u32),
}

#[derive(Serialize, Deserialize)]
struct File {
    format: String,
    version: u32,
    problems: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    problem: Problem,
    candidates: Vec<Measurement>,
}

impl Cache {
    /// Reads what [`Cache::to_json`] wrote, in this release or an earlier one.
    pub fn from_json(bytes: &[u8]) -> Result<Self, CacheError> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let damaged = |error: serde_json::Error| CacheError::Damaged(error.to_string());
        let file: serde_json::Value = serde_json::from_slice(bytes).map_err(damaged)?;
        match file["version"].as_u64() {
            _ if file["format"] != FORMAT => return Err(CacheError::Foreign),
            Some(version) if version > VERSION.into() => {
                return Err(CacheError::Newer(version.try_into().unwrap_or(u32::MAX)));
            }
            _ => {}
        }
        let mut cache = Self::default();
        for Entry { problem, candidates } in serde_json::from_value::<File>(file).map_err(damaged)?.problems {
            candidates.into_iter().for_each(|candidate| cache.insert(&problem, candidate));
        }
        Ok(cache)
    }

    /// The same cache always gives the same text.
    pub fn to_json(&self) -> String {
        let entries = self
            .0
            .iter()
            .map(|(problem, candidates)| Entry { problem: problem.clone(), candidates: candidates.clone() });
        let file = File { format: FORMAT.to_owned(), version: VERSION, problems: Vec::from_iter(entries) };
        serde_json::to_string_pretty(&file).expect("every key is a string") + "\n"
    }

    /// One candidate's result.
    pub fn get(&self, problem: &Problem, name: &str) -> Option<&Measurement> {
        self.0.get(problem)?.iter().find(|known| known.name == name)
    }

    /// Replaces any earlier result of that candidate. One that was not tried is left out.
    pub fn insert(&mut self, problem: &Problem, candidate: Measurement) {
        if candidate.is_untried() || candidate.failure.as_ref().is_some_and(|it| it.kind == FailureKind::Skipped) {
            return;
        }
        let known = self.0.entry(problem.clone()).or_default();
        match known.iter_mut().find(|known| known.name == candidate.name) {
            Some(known) => *known = candidate,
            None => known.push(candidate),
        }
    }

    /// Adds another cache. Where both have a candidate, a failure is kept, and else the time that rests on more runs.
    pub fn merge(&mut self, other: &Self) {
        let weight = |it: &Measurement| (it.failure.as_ref().map(|failure| failure.kind), it.runs, Reverse(it.time_ns));
        for (problem, candidate) in other.problems().flat_map(|(problem, all)| all.iter().map(move |it| (problem, it)))
        {
            if self.get(problem, &candidate.name).is_none_or(|ours| weight(candidate) > weight(ours)) {
                self.insert(problem, candidate.clone());
            }
        }
    }

    /// Every problem, with its candidates.
    pub fn problems(&self) -> impl ExactSizeIterator<Item = (&Problem, &[Measurement])> {
        self.0.iter().map(|(problem, candidates)| (problem, candidates.as_slice()))
    }
}
