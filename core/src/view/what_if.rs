//! A replay with an allocator that the user has chosen, and the settings that would fit.

use super::chart::ReplayCurve;
use super::{Cell, Fact, Table, Unit, replays};
use crate::Warning;
use crate::alloc::Policy;
use crate::analysis::Analysis;
use crate::analysis::survival::CaughtFailures;
use crate::fit::{Fit, room_at_failure};
use crate::recording::{MemoryHistory, Recording};
use crate::replay::{Setup, Trace, weights_left_out};
use crate::units::parse_capacity;
use serde::{Deserialize, Serialize};

const MIB: u64 = 1 << 20;
const GROWS_WITHOUT_CAPACITY: &str = "BFC takes the whole device at once unless it may grow, so without a capacity it \
                                      is replayed with allow_growth:True.";
const CANNOT_REPLAY: &str = "the recording's requests cannot be replayed";

/// The fields of the page's form, as the user typed them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplayChoice {
    pub allocator: String,
    pub conf: String,
    /// It is empty for no limit.
    pub capacity: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplayVerdict {
    pub heading: String,
    pub completes: bool,
    pub capacity_bytes: Option<u64>,
    pub facts: Vec<Fact>,
    /// How the replay was made, and how well the recorded settings replay.
    pub notes: Vec<String>,
    /// The replay's own warnings. Those of the recording are in its [`Outline`](super::Outline).
    pub warnings: Vec<String>,
}

/// A replay's verdict, with its reserved bytes after every event.
pub(crate) struct WatchedReplay {
    pub(crate) verdict: ReplayVerdict,
    pub(crate) curve: ReplayCurve,
}

impl ReplayChoice {
    /// The recorded allocator, with the room that it had if it ran out of memory.
    pub(crate) fn recorded(recording: &Recording, history: &MemoryHistory) -> Self {
        let policy = Policy::nearest_to(recording);
        let capacity = match room_at_failure(recording, history) {
            Some(bytes) if bytes.is_multiple_of(MIB) => format!("{}MiB", bytes / MIB),
            Some(bytes) => bytes.to_string(),
            None => String::new(),
        };
        Self { allocator: policy.name().to_owned(), conf: policy.conf(), capacity }
    }

    pub(crate) fn replay(&self, analysis: Analysis, device: usize) -> Result<WatchedReplay, String> {
        let policy = Policy::parse(&self.allocator, replays::settings_in(&self.conf));
        let mut setup = Setup::new(policy.map_err(|error| error.to_string())?);
        let capacity_bytes = match self.capacity.trim() {
            "" => None,
            text => Some(parse_capacity(text)?),
        };
        setup.capacity_bytes = capacity_bytes.unwrap_or(setup.capacity_bytes);
        let mut notes = Vec::new();
        if capacity_bytes.is_none() && setup.policy == (Policy::Bfc { allow_growth: false }) {
            setup.policy = Policy::Bfc { allow_growth: true };
            notes.push(GROWS_WITHOUT_CAPACITY.to_owned());
        }
        let recording = analysis.recording;
        let analysed = analysis.device(device).ok_or(CANNOT_REPLAY)?;
        let caught = CaughtFailures::of(analysed);
        let trace = Trace::without(recording, device, &caught).ok_or(CANNOT_REPLAY)?;

        let mut curve = ReplayCurve::default();
        let outcome = trace.replay_watching(&setup, |events, reserved| curve.reserved.push(events, reserved));
        curve.failed_at = outcome.oom_event.map(|step| trace.events_by(step as usize));

        let completes = outcome.oom.is_none();
        let mut facts = Vec::new();
        if !completes {
            facts.push(replays::ending(&outcome));
        }
        facts.extend(replays::figures(&outcome));
        notes.extend(Trace::of(recording, device).and_then(|whole| whole.fidelity()).map(|it| it.to_string()));
        let warnings = [
            caught.warning(analysed.memory),
            setup.warning(),
            trace.start_warning(&setup),
            weights_left_out(analysis.recording),
        ];
        let warnings = warnings.iter().flatten().map(ToString::to_string).collect();
        let heading = match capacity_bytes {
            None if completes => replays::heading_on("a device with room to spare", &setup, &outcome),
            _ => replays::heading(&setup, &outcome),
        };
        let verdict = ReplayVerdict { heading, completes, capacity_bytes, facts, notes, warnings };
        Ok(WatchedReplay { verdict, curve })
    }
}

/// What `highwater fit` says, for the page.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Advice {
    pub text: String,
    /// The line to paste into a shell.
    pub assignment: Option<String>,
    /// The fit's caveats and its own warnings, without those of the recording.
    pub warnings: Vec<String>,
    /// Why nothing is in `savings`, if the program does not fit.
    pub why_no_savings: Option<String>,
    pub settings: Vec<WorkingSetting>,
    pub savings: Table,
}

/// A setting with which the replay completes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkingSetting {
    pub choice: ReplayChoice,
    /// How much it reserves, in words.
    pub result: String,
}

impl Advice {
    /// `capacity` is the text that the user typed.
    pub(crate) fn of(fit: &Fit, capacity: &str, recording_warnings: &[Warning]) -> Self {
        let mut settings = Vec::new();
        for trial in &fit.settings {
            let choice = ReplayChoice {
                allocator: fit.allocator.to_owned(),
                conf: trial.conf.clone(),
                capacity: capacity.to_owned(),
            };
            settings.push(WorkingSetting { choice, result: replays::result(trial) });
        }
        let savings = fit.savings.iter().map(|saving| {
            let cells = [
                Cell::Text(saving.module.clone()),
                Cell::Amount(Unit::Bytes, saving.saved_bytes),
                Cell::Amount(Unit::Count, saving.calls),
            ];
            (cells, None)
        });
        let mut warnings = replays::caveats(fit, "give that as the capacity");
        let own_warnings = fit.warnings.iter().filter(|warning| !recording_warnings.contains(warning));
        warnings.extend(own_warnings.map(ToString::to_string));
        let lacks_savings = !fit.fits && fit.savings.is_empty();
        Self {
            text: replays::verdict(fit),
            assignment: replays::advised_setting(fit).map(replays::assignment),
            warnings,
            why_no_savings: if lacks_savings { Some(replays::why_no_savings(fit).to_owned()) } else { None },
            settings,
            savings: Table::new(replays::SAVINGS_TITLE, ["Module", "Saving", "Calls"], savings),
        }
    }
}
