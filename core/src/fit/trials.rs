//! Replays one device's requests with the recorded allocator settings and with their alternatives.

use super::Trial;
use super::alternatives::alternatives;
use crate::alloc::Policy;
use crate::recording::MemoryHistory;
use crate::replay::{Fidelity, ReplayCounter, Setup, Trace};
use crate::{Basis, Warning};

/// Replays one trace on a device of one size.
pub(super) struct TrialRunner<'a> {
    pub(super) trace: &'a Trace,
    pub(super) memory: &'a MemoryHistory,
    pub(super) fidelity: Option<&'a Fidelity>,
    pub(super) capacity_bytes: u64,
}

/// How the alternatives to the recorded settings did.
#[derive(Default)]
pub(super) struct AlternativeTrials {
    /// The trials that complete, the best first.
    pub(super) completed: Vec<Trial>,
    pub(super) failed: Vec<Trial>,
    /// The settings of the first of `completed`.
    pub(super) best_policy: Option<Policy>,
}

impl TrialRunner<'_> {
    pub(super) fn run(&self, policy: &Policy) -> Trial {
        let outcome = self.trace.replay(&self.setup(policy));
        let is_exact = match self.fidelity {
            Some(fidelity) => {
                let starts_as_recorded = outcome.from_recorded_segments || self.memory.segments_at_start.is_empty();
                fidelity.is_exact() && starts_as_recorded
            }
            // There is nothing to check the replay against, so it counts as exact if each block is known singly.
            None => self.memory.allocations.rows().iter().all(|block| !block.is_aggregate),
        };
        Trial { conf: policy.conf(), basis: if is_exact { Basis::Replayed } else { Basis::Estimated }, outcome }
    }

    pub(super) fn run_alternatives(&self, recorded: &Policy, counter: &mut ReplayCounter) -> AlternativeTrials {
        let mut completed = Vec::new();
        let mut failed = Vec::new();
        let mut policies = alternatives(recorded).into_iter();
        while let Some(policy) = policies.next() {
            counter.start_replay(policies.len() as u64);
            let trial = self.run(&policy);
            if trial.completes() {
                completed.push((policy, trial));
            } else {
                failed.push(trial);
            }
        }
        // Room to spare counts most, since the needs of later work are often unknown. Equal trials keep their order.
        completed.sort_by_key(|(_, trial)| (trial.outcome.peak.reserved_bytes, trial.outcome.retries));
        AlternativeTrials {
            best_policy: completed.first().map(|(policy, _)| policy.clone()),
            completed: completed.into_iter().map(|(_, trial)| trial).collect(),
            failed,
        }
    }

    /// Warns if a replay with these settings cannot start from the recorded segments.
    pub(super) fn start_warning(&self, policy: &Policy) -> Option<Warning> {
        self.trace.start_warning(&self.setup(policy))
    }

    fn setup(&self, policy: &Policy) -> Setup {
        Setup { capacity_bytes: self.capacity_bytes, ..Setup::new(policy.clone()) }
    }
}
