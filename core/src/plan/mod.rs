//! The cheapest change with which a program fits on a card. Serialized, a [`Plan`] is what `highwater plan --json` prints.
//!
//! This module decides what to try. A [`Runner`] makes the dry runs, so that the decisions can be tested without one.
#![allow(missing_docs)]

mod boundary;
mod change;
mod combination;
mod estimates;
mod measurement;
mod options;
mod planner;
mod search;
mod trials;

pub use change::{Change, OptionKind};
pub use measurement::{Measurement, ProgramFacts, Variant};
pub use planner::plan;
pub use trials::{Runner, Trial, TrialResult};

use crate::cards::Card;
use crate::report::{Bytes, Role};
use crate::{Basis, Recording, Warning};
use serde::{Deserialize, Serialize};

/// What the user asks of a plan.
#[derive(Debug, Clone)]
pub struct Question {
    pub card: &'static Card,
    pub placeholder: Option<Placeholder>,
}

/// A value in the command, such as `{batch}`, whose largest fitting value is searched for.
#[derive(Debug, Clone)]
pub struct Placeholder {
    pub name: String,
    /// The value that the user would like to have.
    pub wanted: Option<u64>,
}

/// The name of the placeholder that is searched unless the user names another.
pub const BATCH: &str = "batch";
/// The name of the placeholder for the length of a sequence.
pub const SEQUENCE: &str = "seq";

/// Recordings store this, so a new field here or in an option needs a default.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// The card as a sentence names it, as in "an RTX 4090".
    pub card: String,
    pub gpus: u32,
    /// Whether the program fits as it is, or with an option that was run or replayed.
    pub fits: bool,
    /// The program without any change.
    pub current: PlanOption,
    /// The name of the placeholder that was searched.
    pub placeholder: Option<String>,
    /// The placeholder's value in `current`, and in every option that does not change it.
    pub value: Option<u64>,
    /// The largest value that fits, or 0 if none does. The next one was tried, and does not fit.
    pub largest_value: Option<u64>,
    /// The same, if the placeholder is `{batch}`.
    pub largest_batch: Option<u64>,
    /// Those that fit come first, and among them the cheapest.
    pub options: Vec<PlanOption>,
    pub skipped: Vec<Skipped>,
    /// The cards on which the program would fit as it is, by their names for `--gpu`.
    pub fitting_cards: Vec<String>,
    /// What else the reader must know, in sentences.
    pub notes: Vec<String>,
    /// The warnings of the dry run of `current`.
    pub warnings: Vec<Warning>,
    /// Whether the user stopped the plan, so that it lacks some trials.
    pub is_interrupted: bool,
}

/// The program with some changes, and what it then needs on each card.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanOption {
    pub kind: OptionKind,
    /// The changes in words.
    pub change: String,
    pub changes: Vec<Change>,
    pub fits: bool,
    /// It is `dry-run` if the changed program ran, `replayed` for an allocator's setting, and else `estimated`.
    pub basis: Basis,
    pub peak: Bytes,
    /// The least room in which the requests fit, fragmentation included.
    pub needed_bytes: u64,
    /// What a card leaves for them.
    pub room_bytes: u64,
    pub gpus: u32,
    /// The FLOPs of a step, less those of the program as it is.
    pub extra_flops: Option<i64>,
    /// The FLOPs of a step.
    pub flops: Option<u64>,
    /// The bytes of a step's collectives, less those of the program as it is.
    pub extra_traffic_bytes: Option<i64>,
    /// Whether the results change by more than the order of their roundings.
    pub alters_numerics: bool,
    /// What to paste into the program, in its own dialect.
    pub lines: String,
    /// What is live at the peak.
    pub roles: Vec<RoleBytes>,
    /// The name of the recording that the figures come from, if the trials were kept.
    pub file: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct RoleBytes {
    pub role: Role,
    pub bytes: u64,
}

/// A remedy that is not among the options.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skipped {
    pub kind: OptionKind,
    pub change: String,
    /// Why, in a sentence.
    pub reason: String,
}

/// Why there is no [`Plan`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PlanError {
    #[error("the program fails as it is, so nothing can be planned: {0}")]
    ProgramFails(String),
    #[error("the plan was stopped before its first trial had finished")]
    Interrupted,
}

impl Plan {
    /// The cheapest option that is known to fit.
    pub fn best(&self) -> Option<&PlanOption> {
        self.options.iter().find(|option| option.is_proven())
    }

    /// Stores the plan in a recording, from which the viewer shows it.
    pub fn attach_to(&self, recording: &mut Recording) {
        recording.plan = Some(serde_json::to_string(self).expect("every key is a string"));
    }

    /// The plan that a recording holds, unless a later release wrote it in a form that this one cannot read.
    pub fn attached_to(recording: &Recording) -> Option<Self> {
        serde_json::from_str(recording.plan.as_deref()?).ok()
    }
}

impl PlanOption {
    pub fn is_proven(&self) -> bool {
        self.fits && self.basis != Basis::Estimated
    }
}
