//! One problem, from its candidates to a choice: the cache, the checks, and then a race or a vote.

use super::race::race;
use super::{
    AllFailed, Cache, Choice, Failure, FailureKind, Measurement, Problem, Tuning, VotingMap, VotingRule, choose,
};
use crate::units::format_bytes;

/// Runs one problem's candidates, which go by their position.
pub trait Bench {
    /// Runs it for the first time, and checks what it wrote. That cold run is never timed.
    fn verify(&mut self, candidate: usize) -> Result<(), Failure>;

    /// Runs it once more.
    fn time_ns(&mut self, candidate: usize) -> Result<u64, Failure>;
}

/// How candidates that are not in the cache are timed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    /// They take turns, and clear losers leave early.
    #[default]
    Race,
    /// Each trial runs them all once, and its winner gets a vote.
    Vote(VotingRule),
    /// They are not. With nothing in the cache, the choice is the first candidate, so runs repeat exactly.
    Frozen,
}

/// Start from the default, and set what differs.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Tuner {
    /// Racing, by default.
    pub method: Method,
    /// The most scratch that a candidate may need; 4 GiB by default.
    pub scratch_limit: u64,
    /// A race ends early once its runs add up to this; half a second by default.
    pub budget_ns: u64,
    /// What is known. Each new result is added.
    pub cache: Cache,
}

impl Default for Tuner {
    fn default() -> Self {
        Self { method: Method::Race, scratch_limit: 4 << 30, budget_ns: 500_000_000, cache: Cache::default() }
    }
}

impl Tuner {
    /// Chooses among `candidates`, whose order breaks ties. Only those that are untried and not in the cache are run.
    pub fn tune(
        &mut self,
        problem: &Problem,
        candidates: &[Measurement],
        bench: &mut dyn Bench,
    ) -> Result<Tuning, AllFailed> {
        let mut candidates: Vec<Measurement> = candidates.iter().map(|offered| self.recall(problem, offered)).collect();
        let is_new = |at: &usize| candidates[*at].is_untried() && self.method != Method::Frozen;
        let new: Vec<usize> = (0..candidates.len()).filter(is_new).collect();

        let mut entrants = new.clone();
        entrants.retain(|at| bench.verify(*at).map_err(|failure| candidates[*at].fail(failure)).is_ok());
        let mut votes = Vec::new();
        match self.method {
            _ if entrants.is_empty() => {}
            Method::Vote(rule) => votes = self.vote(&mut candidates, &entrants, rule, bench),
            _ => race(&mut candidates, &entrants, self.budget_ns, bench),
        }

        // When all fail, the fault is more likely the device's, and nothing is remembered.
        let mut tuning = Tuning::new(problem, candidates, self.scratch_limit)?;
        let was_run =
            |at: &&usize| tuning.candidates[**at].failure.as_ref().is_none_or(|it| it.kind != FailureKind::Skipped);
        (tuning.measured, tuning.votes) = (new.iter().filter(was_run).count() as u32, votes);
        if tuning.measured > 0 {
            tuning.candidates.iter().for_each(|candidate| self.cache.insert(problem, candidate.clone()));
        }
        Ok(tuning)
    }

    fn recall(&self, problem: &Problem, offered: &Measurement) -> Measurement {
        let is_current = |known: &&Measurement| {
            known.scratch_bytes == offered.scratch_bytes
                && known.failure.as_ref().is_none_or(|it| it.kind != FailureKind::Unsupported)
        };
        let known = self.cache.get(problem, &offered.name).filter(is_current).filter(|_| offered.is_untried());
        let mut candidate = known.unwrap_or(offered).clone();
        if candidate.is_untried() && candidate.scratch_bytes > self.scratch_limit {
            candidate.fail(Failure::new(
                FailureKind::Skipped,
                format!("its scratch is over the limit of {}", format_bytes(self.scratch_limit)),
            ));
        }
        candidate
    }

    /// Leaves the times of a trial that the accepted choice won, so that the cache gives that choice again.
    fn vote(
        &self,
        candidates: &mut [Measurement],
        entrants: &[usize],
        rule: VotingRule,
        bench: &mut dyn Bench,
    ) -> Vec<String> {
        let (map, mut won) = (VotingMap::<(), Choice>::new(rule), Vec::<(Choice, Vec<Option<u64>>)>::new());
        while map.find(&()).is_none() {
            for at in entrants {
                match candidates[*at].failure.is_none().then(|| bench.time_ns(*at)) {
                    Some(Ok(time_ns)) => {
                        (candidates[*at].time_ns, candidates[*at].runs) = (Some(time_ns), candidates[*at].runs + 1)
                    }
                    Some(Err(failure)) => candidates[*at].fail(failure),
                    None => {}
                }
            }
            let Ok(winner) = choose(candidates, self.scratch_limit) else { break };
            won.retain(|(earlier, _)| *earlier != winner);
            won.push((winner, candidates.iter().map(|candidate| candidate.time_ns).collect()));
            map.insert(&(), winner);
        }
        let accepted = map.find(&());
        for (_, times) in won.into_iter().filter(|(winner, _)| Some(*winner) == accepted) {
            candidates
                .iter_mut()
                .zip(times)
                .for_each(|(candidate, time_ns)| candidate.time_ns = candidate.time_ns.and(time_ns));
        }
        let describe = |Choice { fastest, without_scratch }| match without_scratch.filter(|frugal| *frugal != fastest) {
            Some(frugal) => format!("{}, else {}", candidates[fastest].name, candidates[frugal].name),
            None => candidates[fastest].name.clone(),
        };
        map.take_log().into_iter().map(|vote| format!("{} {}", vote.action, describe(vote.config))).collect()
    }
}

impl Tuning {
    /// The log of a choice among results that are already known.
    pub fn new(problem: &Problem, candidates: Vec<Measurement>, scratch_limit: u64) -> Result<Self, AllFailed> {
        let Choice { fastest, without_scratch } = choose(&candidates, scratch_limit)?;
        let [fastest, fastest_without_scratch] =
            [Some(fastest), without_scratch].map(|at| Some(candidates[at?].name.clone()));
        Ok(Self {
            problem: problem.clone(),
            candidates,
            fastest,
            fastest_without_scratch,
            measured: 0,
            votes: Vec::new(),
        })
    }
}
