//! How well the model reproduces what a snapshot's own allocator did, which bounds the trust that a what-if deserves.

use super::run::Run;
use super::{Setup, Step, Trace};
use crate::units::{format_bytes, format_count};
use serde::Serialize;
use std::fmt;

/// A replay with the recorded settings, segments and segment addresses, beside the recording. `Display` says it in words.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Fidelity {
    /// The recorded settings that differ from the defaults.
    pub conf: String,
    /// How many blocks the history allocates.
    pub blocks: u64,
    /// How many of them the replay put at the recorded address.
    pub same_address: u64,
    /// The recording's peak.
    pub recorded_reserved_bytes: u64,
    /// The replay's peak.
    pub replayed_reserved_bytes: u64,
    /// How many requests failed in the recording.
    pub ooms: u64,
    /// How many of them failed in the replay, given the room that the device had then.
    pub same_ooms: u64,
    /// That room at the first failure: the allocator's reserved bytes and the device's free bytes.
    pub oom_capacity_bytes: Option<u64>,
}

impl Fidelity {
    /// Whether the replay did just what the recording shows.
    pub fn is_exact(&self) -> bool {
        (self.same_address, self.same_ooms, self.replayed_reserved_bytes)
            == (self.blocks, self.ooms, self.recorded_reserved_bytes)
    }
}

impl fmt::Display for Fidelity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.blocks + self.ooms == 0 {
            return f.write_str("The snapshot's history has no requests, so the model cannot be checked against it.");
        }
        let conf = if self.conf.is_empty() { "the defaults" } else { &self.conf };
        let [same, blocks] = [self.same_address, self.blocks].map(format_count);
        let [replayed, recorded] = [self.replayed_reserved_bytes, self.recorded_reserved_bytes].map(format_bytes);
        let verdict = if self.is_exact() { "exactly" } else { "only in part, so take what follows as an estimate" };
        write!(
            f,
            "The recorded settings ({conf}) replay {verdict}: {same} of {blocks} blocks get the recorded address, "
        )?;
        write!(f, "and {replayed} is reserved against the recorded {recorded}.")?;
        self.oom_capacity_bytes.map_or(Ok(()), |room| {
            write!(
                f,
                " {} of {} failures recur; the first had {} of room.",
                self.same_ooms,
                self.ooms,
                format_bytes(room)
            )
        })
    }
}

impl Trace {
    /// `None` unless the recording tells its allocator's settings and addresses, as a snapshot does.
    pub fn fidelity(&self) -> Option<Fidelity> {
        let (recorded, mut setup) = (self.recorded.as_ref()?, Setup::new(self.recorded_policy()?));
        // The length of an expandable segment depends on the device's size, of which only a failure tells.
        if let Some(room) = recorded.answers.iter().filter_map(|answer| answer.failed_within).max() {
            setup.capacity_bytes = room.max(recorded.peak_reserved_bytes);
        }
        let mut fidelity = Fidelity {
            conf: setup.policy.conf(),
            blocks: 0,
            same_address: 0,
            recorded_reserved_bytes: recorded.peak_reserved_bytes,
            replayed_reserved_bytes: 0,
            ooms: 0,
            same_ooms: 0,
            oom_capacity_bytes: recorded.answers.iter().find_map(|answer| answer.failed_within),
        };
        let mut run = Run::start(self, &setup);
        let mut answers = recorded.answers.iter();
        for (index, step) in self.steps.iter().enumerate().skip(run.skipped) {
            let is_recorded_request = index >= self.prologue && matches!(step, Step::Allocate { .. });
            let Some(answer) = is_recorded_request.then(|| answers.next()).flatten() else {
                let _ = run.apply(*step);
                continue;
            };
            // What else was on the device is unknown, so a flush has to be dictated.
            if answer.flushed && answer.failed_within.is_none() {
                let _ = run.apply(Step::EmptyCache);
            }
            let device = run.pool.device_mut();
            device.dictated_address = answer.segment_address;
            device.capacity = answer.failed_within.unwrap_or(setup.capacity_bytes);
            let result = run.apply(*step);
            if answer.failed_within.is_some() {
                fidelity.ooms += 1;
                fidelity.same_ooms += u64::from(result.is_err());
            } else {
                fidelity.blocks += 1;
                fidelity.same_address += u64::from(result == Ok(answer.address));
            }
        }
        fidelity.replayed_reserved_bytes = run.pool.stats().peak_reserved_bytes;
        Some(fidelity)
    }
}
