//! What would make a recording fit on a device. Serialized, a [`Fit`] is what `highwater fit --json` prints.

pub(crate) mod alternatives;
mod savings;
mod trials;

pub use savings::Saving;

use crate::alloc::Policy;
use crate::analysis::results::RoleShare;
use crate::analysis::survival::{CaughtFailures, Demand, survived_count};
use crate::analysis::{Analysis, AnalysisCache, holders};
use crate::recording::levels::levels;
use crate::recording::{AllocationId, MemoryHistory};
use crate::replay::{Fidelity, Outcome, ReplayCounter, SearchProgress, Trace, weights_left_out};
use crate::{Basis, Recording, Warning, WarningKind};
use serde::Serialize;
use trials::{AlternativeTrials, TrialRunner};

/// The settings that were tried, and what else would help.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Fit {
    /// The name under which the recording was read.
    pub file: String,
    /// The device whose requests were replayed.
    pub device: String,
    /// What the allocator may take.
    pub capacity_bytes: u64,
    /// What the allocator could take when the recording first ran out: what it held, and what the device had free.
    pub recorded_capacity_bytes: Option<u64>,
    /// `pytorch`, or for another framework the nearest model of its allocator.
    pub allocator: &'static str,
    /// Whether any trial completed.
    pub fits: bool,
    /// The most that is live at once, including a failed request unless the program survived it.
    pub needed_bytes: u64,
    /// The part of `needed_bytes` that is a failed request.
    pub failed_request_bytes: u64,
    /// Whether a failed request ended the recorded work, so that the needs of the work after it are unknown.
    pub ran_out: bool,
    /// Whether nothing was allocated after the last failed request.
    pub ends_at_oom: bool,
    /// Whether a backward pass was recorded. Activation checkpointing saves nothing in a program that has none.
    pub has_backward_pass: bool,
    /// The replay with the recorded settings, or with the defaults where none are recorded.
    pub recorded: Trial,
    /// The other settings that complete, the best first.
    pub settings: Vec<Trial>,
    /// The other settings that run out of memory.
    pub failed: Vec<Trial>,
    /// If nothing fits: the bytes of `needed_bytes`, without the failed request, by what they are for.
    pub roles: Vec<RoleShare>,
    /// If nothing fits: the modules whose kept activations would lower the peak most. One may lie within another.
    pub savings: Vec<Saving>,
    /// How well a snapshot's own settings replay.
    pub fidelity: Option<Fidelity>,
    /// What was missing or odd in the recording or the replays.
    pub warnings: Vec<Warning>,
}

/// One replay.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Trial {
    /// The whole value of `PYTORCH_CUDA_ALLOC_CONF`.
    pub conf: String,
    /// Replayed, or estimated if the model or its start is known to differ from the recording.
    pub basis: Basis,
    /// What happened in the replay.
    #[serde(flatten)]
    pub outcome: Outcome,
}

impl Trial {
    /// Whether no request failed.
    pub fn completes(&self) -> bool {
        self.outcome.oom.is_none()
    }
}

/// Why there is no [`Fit`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FitError {
    /// The recording has no such device.
    #[error("this file records no allocations")]
    NoMemory,
    /// No capacity was given, and the recording implies none.
    #[error("this file does not record how much memory the device had, so give --capacity")]
    NoCapacity,
    /// The recording shows one moment, at which the program would fit. That says nothing of its peak.
    #[error(
        "cannot tell whether the program fits, because this file shows only one moment and so no peak. Use \
         highwater record or, in PyTorch, call torch.cuda.memory._record_memory_history() before the work"
    )]
    NoHistory,
    /// The recorded part would fit, but the program is known to have needed more than the capacity at another time.
    #[error("the recorded part fits, but outside it the program needed more than that. Record the part with its peak")]
    PeakNotRecorded,
}

impl Fit {
    /// Replays a device, numbered as in the report. With no capacity, it takes the room that there was at the failure.
    pub fn of(recording: &Recording, device: usize, capacity_bytes: Option<u64>) -> Result<Self, FitError> {
        Self::from_analysis(Analysis::new(recording, &AnalysisCache::new(recording)), device, capacity_bytes)
    }

    pub(crate) fn from_analysis(
        analysis: Analysis,
        device: usize,
        capacity_bytes: Option<u64>,
    ) -> Result<Self, FitError> {
        Self::search(analysis, device, capacity_bytes, &mut |_| {})
    }

    /// Tries the settings, and tells `watch` how far that has come.
    pub(crate) fn search(
        analysis: Analysis,
        device: usize,
        capacity_bytes: Option<u64>,
        watch: &mut dyn FnMut(SearchProgress),
    ) -> Result<Self, FitError> {
        let recording = analysis.recording;
        let fidelity = Trace::of(recording, device).ok_or(FitError::NoMemory)?.fidelity();
        let position = device;
        let device = analysis.device(position).ok_or(FitError::NoMemory)?;
        let memory = device.memory;
        let caught = CaughtFailures::of(device);
        let trace = Trace::without(recording, position, &caught).ok_or(FitError::NoMemory)?;
        let recorded_capacity_bytes = room_at_failure(recording, memory);
        let capacity_bytes = capacity_bytes.or(recorded_capacity_bytes).ok_or(FitError::NoCapacity)?;

        let demand = peak_demand(memory, &caught);
        let policy = Policy::nearest_to(recording);
        let runner = TrialRunner { trace: &trace, memory, fidelity: fidelity.as_ref(), capacity_bytes };
        let recorded = runner.run(&policy);
        // No setting can help if the live bytes alone are too many.
        let others = if demand.bytes <= capacity_bytes {
            runner.run_alternatives(&policy, &mut ReplayCounter::new(watch))
        } else {
            AlternativeTrials::default()
        };
        let advised_policy = if recorded.completes() { Some(&policy) } else { others.best_policy.as_ref() };
        let fits = advised_policy.is_some();
        if fits {
            check_peak_is_recorded(recording, memory, capacity_bytes)?;
        }

        let mut warnings: Vec<Warning> = device.warnings().cloned().collect();
        warnings.extend(caught.warning(memory));
        warnings.extend(weights_left_out(recording));
        warnings.extend(advised_policy.and_then(|policy| runner.start_warning(policy)));
        if recording.pytorch_settings.is_none() {
            warnings.push(settings_unknown(&policy));
        }

        // What holds the peak is of interest only if the program itself has to change.
        let needed = device.live_after(demand.moment).filter(|id| !caught.is_abandoned(*id));
        let to_explain: Vec<AllocationId> = if fits { Vec::new() } else { needed.collect() };
        Ok(Self {
            file: recording.file.clone(),
            device: memory.device.clone(),
            capacity_bytes,
            recorded_capacity_bytes,
            allocator: policy.name(),
            fits,
            needed_bytes: demand.bytes,
            failed_request_bytes: demand.failed_request_bytes,
            // A dry run goes on after a failure, so the needs of its later work are known.
            ran_out: memory.ooms.len() > caught.count() && recording.dry_run.is_none(),
            ends_at_oom: ends_at_failure(memory),
            has_backward_pass: !device.attribution.passes.is_empty(),
            recorded,
            settings: others.completed,
            failed: others.failed,
            roles: holders::roles(device, &to_explain),
            savings: savings::savings(device, &caught, &to_explain, demand.bytes),
            fidelity,
            warnings,
        })
    }
}

/// The first moment at which the program wants the most memory, whether or not it gets it.
fn peak_demand(memory: &MemoryHistory, caught: &CaughtFailures) -> Demand {
    let mut peak = Demand::default();
    for demand in caught.demands(memory) {
        if demand.bytes > peak.bytes {
            peak = demand;
        }
    }
    peak
}

/// A replay that completes shows that the program fits only if the recording has the program's peak.
fn check_peak_is_recorded(recording: &Recording, memory: &MemoryHistory, capacity_bytes: u64) -> Result<(), FitError> {
    let has_requests = !memory.ooms.is_empty() || memory.allocations.rows().iter().any(|block| block.born.is_some());
    if !has_requests {
        return Err(FitError::NoHistory);
    }
    match recording.coverage.as_ref().and_then(|coverage| coverage.higher_peak_bytes) {
        Some(peak_bytes) if peak_bytes > capacity_bytes => Err(FitError::PeakNotRecorded),
        _ => Ok(()),
    }
}

/// What the allocator could take when it ran out: what it held, and what the device had free. A failure that ended the
/// program counts before one that it survived.
pub(crate) fn room_at_failure(recording: &Recording, memory: &MemoryHistory) -> Option<u64> {
    let mut fatal_first = memory.failures().skip(survived_count(recording, memory)).chain(memory.failures());
    let (event, request) = fatal_first.find(|(_, request)| request.device_free.is_some())?;
    let (_, level) = levels(memory).find(|(moment, _)| *moment == Some(event))?;
    Some(level.reserved + request.device_free?)
}

/// Whether a request failed, and nothing was allocated after the last one that did.
fn ends_at_failure(memory: &MemoryHistory) -> bool {
    let Some((last_failure, _)) = memory.failures().last() else { return false };
    memory.allocations.rows().iter().all(|block| block.born < Some(last_failure))
}

fn settings_unknown(policy: &Policy) -> Warning {
    let message = format!("The recording does not include its allocator's settings, so the replay assumes {policy}.");
    Warning::new(WarningKind::SettingsUnknown, message)
}
