//! What changed between two recordings. `highwater diff --json` prints a [`Diff`], and its verdict on a limit.

mod categories;
mod lines;
mod names;
mod naming;
mod tally;

pub use categories::{CategoryChange, CategoryFigures};
pub use tally::Tally;

use crate::WarningKind;
use crate::recording::Role;
use crate::report::Bytes;
use crate::{Basis, Warning};
use categories::CategoryTotals;
use naming::Age;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

/// Two recordings side by side.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Diff {
    /// The recording that came first.
    pub old: Side,
    /// The recording that came later.
    pub new: Side,
    /// Whether counts and times are for one step, as they are if both mark their steps. Otherwise they are totals.
    pub per_step: bool,
    /// Every source line that changed, the largest change first.
    pub lines: Vec<Change>,
    /// Every innermost module that changed.
    pub modules: Vec<Change>,
    /// Every op that changed.
    pub ops: Vec<Change>,
    /// Every role that changed.
    pub roles: Vec<Change>,
    /// Every kind of work whose time or FLOPs changed.
    #[serde(default)]
    pub categories: Vec<CategoryChange>,
}

/// One recording as a whole.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Side {
    /// The name under which it was read.
    pub file: String,
    /// The device that is compared.
    pub device: Option<String>,
    /// How its peak is known.
    pub basis: Basis,
    /// Its peak.
    pub peak: Bytes,
    /// How many requests failed on that device.
    pub ooms: u64,
    /// How many of those the program caught and survived.
    #[serde(default)]
    pub survived_ooms: u64,
    /// The sum over all lines.
    pub total: Figures,
    /// The time of the median step.
    pub step_ns: Option<u64>,
    /// What was missing or odd in it.
    pub warnings: Vec<Warning>,
}

impl Side {
    /// Whether a failed request ended the run. Its peak is then less than it needs.
    pub(crate) fn ran_out(&self) -> bool {
        self.ooms > self.survived_ooms
    }

    /// Whether the recording shows only what was live when it was made, so that its figures are no peak.
    pub(crate) fn is_one_moment(&self) -> bool {
        self.warnings.iter().any(|warning| warning.is(WarningKind::NoHistory))
    }

    /// Whether the recording lacks the end of its run.
    pub(crate) fn is_cut_short(&self) -> bool {
        self.warnings.iter().any(|warning| warning.is(WarningKind::CutShort) || warning.is(WarningKind::Unfinished))
    }
}

/// What one line, module, op or role cost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Figures {
    /// What it held at the recording's peak.
    pub peak_bytes: u64,
    /// How often it allocated.
    pub allocations: u64,
    /// How many ops it ran.
    pub calls: u64,
    /// The time of those ops: that of their kernels where they have any.
    pub time_ns: u64,
}

impl Figures {
    fn add(&mut self, other: Self) {
        self.peak_bytes = self.peak_bytes.saturating_add(other.peak_bytes);
        self.allocations = self.allocations.saturating_add(other.allocations);
        self.calls = self.calls.saturating_add(other.calls);
        self.time_ns = self.time_ns.saturating_add(other.time_ns);
    }

    /// Divides the counts and the time by a number of steps, to the nearest whole number. A peak is not a sum.
    fn per_step(self, steps: u64) -> Self {
        let divide = |total: u64| divide_among_steps(total, steps);
        Self {
            peak_bytes: self.peak_bytes,
            allocations: divide(self.allocations),
            calls: divide(self.calls),
            time_ns: divide(self.time_ns),
        }
    }
}

/// Rounds to the nearest whole number.
fn divide_among_steps(total: u64, steps: u64) -> u64 {
    total.saturating_add(steps / 2) / steps
}

/// One line, module, op or role in both recordings.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// Its name in the new recording, else in the old one; `None` stands for all that has none.
    pub name: Option<String>,
    /// Its name in the old recording, if that was another.
    pub old_name: Option<String>,
    /// Its costs in the old recording.
    pub old: Figures,
    /// Its costs in the new recording.
    pub new: Figures,
}

impl Diff {
    /// Compares what [`Tally::of`] gathered.
    pub fn of(old: &Tally, new: &Tally) -> Self {
        let (diff, _) = Self::with_compared_lists(old, new);
        diff
    }

    /// Also names the lists that could be compared. Any other is empty without meaning that nothing in it changed.
    pub(crate) fn with_compared_lists(old: &Tally, new: &Tally) -> (Self, Vec<&'static str>) {
        let mut ranking = ChangeRanking::new(old, new);
        let old_side = Side { total: old.side.total.per_step(ranking.old_steps), ..old.side.clone() };
        let mut new_side = Side { total: new.side.total.per_step(ranking.new_steps), ..new.side.clone() };
        if let Some(old_device) = old.device()
            && let Some(new_device) = new.device()
            && old_device != new_device
        {
            let message = format!("The old peak is on {old_device}, and the new one on {new_device}.");
            new_side.warnings.push(Warning::new(WarningKind::OtherDevice, message));
        }
        let mut diff = Self {
            old: old_side,
            new: new_side,
            per_step: ranking.is_per_step,
            lines: ranking.rank(Listing::Lines, lines::pair(&old.lines, &new.lines)),
            modules: ranking.rank(Listing::Modules, names::pair_modules(&old.modules, &new.modules)),
            ops: ranking.rank(Listing::Ops, names::pair_by_name(&old.ops, &new.ops)),
            roles: ranking.rank(Listing::Roles, names::pair_by_name(&old.roles, &new.roles)),
            categories: categories::changes(
                CategoryTotals { categories: &old.categories, steps: ranking.old_steps },
                CategoryTotals { categories: &new.categories, steps: ranking.new_steps },
            ),
        };
        diff.old.warnings.extend(ranking.missing_names_warning(Age::Old));
        diff.new.warnings.extend(ranking.missing_names_warning(Age::New));
        if ranking.are_modules_named_apart {
            let message = "The two recordings name their modules in different ways, so modules are not compared. \
                           Make both recordings in the same way.";
            diff.new.warnings.push(Warning::new(WarningKind::NamesMissing, message.to_owned()));
        }
        (diff, ranking.compared.into_iter().map(Listing::word).collect())
    }

    /// The old and the new peak: of allocated bytes, or of requested bytes unless both have those.
    pub fn peaks(&self) -> Option<(u64, u64)> {
        let old = self.old.peak;
        let new = self.new.peak;
        let allocated = old.allocated_bytes.zip(new.allocated_bytes);
        let requested = old.requested_bytes.zip(new.requested_bytes);
        allocated.or(requested).or(old.in_use().zip(new.in_use()))
    }
}

/// One of the lists of changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Listing {
    Lines,
    Modules,
    Ops,
    Roles,
}

impl Listing {
    fn word(self) -> &'static str {
        match self {
            Self::Lines => "source lines",
            Self::Modules => "modules",
            Self::Ops => "ops",
            Self::Roles => "roles",
        }
    }
}

/// Scales and orders the changes between two recordings, and notes the lists that cannot be compared.
struct ChangeRanking {
    is_per_step: bool,
    /// What each recording's totals are divided by.
    old_steps: u64,
    new_steps: u64,
    /// Whether both recordings have each kind of figure.
    has_peaks: bool,
    has_allocations: bool,
    has_times: bool,
    has_calls: bool,
    has_one_module_source: bool,
    compared: Vec<Listing>,
    /// The lists that were left out, each with the recording that lacks its names.
    lacking: Vec<(Listing, Age)>,
    are_modules_named_apart: bool,
}

impl ChangeRanking {
    fn new(old: &Tally, new: &Tally) -> Self {
        let steps = old.steps.zip(new.steps);
        let (old_steps, new_steps) = steps.unwrap_or((1, 1));
        let both_have = |figure: fn(&Figures) -> u64| figure(&old.side.total) > 0 && figure(&new.side.total) > 0;
        Self {
            is_per_step: steps.is_some(),
            old_steps,
            new_steps,
            has_peaks: old.device().is_some() && new.device().is_some(),
            has_allocations: both_have(|total| total.allocations),
            has_times: both_have(|total| total.time_ns),
            has_calls: both_have(|total| total.calls),
            has_one_module_source: old.module_source == new.module_source,
            compared: Vec::new(),
            lacking: Vec::new(),
            are_modules_named_apart: false,
        }
    }

    /// Drops the figures that only one recording has, since they would seem to have come or gone.
    fn comparable(&self, figures: Figures) -> Figures {
        Figures {
            peak_bytes: if self.has_peaks { figures.peak_bytes } else { 0 },
            allocations: if self.has_allocations { figures.allocations } else { 0 },
            calls: if self.has_calls { figures.calls } else { 0 },
            time_ns: if self.has_times { figures.time_ns } else { 0 },
        }
    }

    /// Keeps the rows that differ, with the largest change first.
    fn rank(&mut self, listing: Listing, mut changes: Vec<Change>) -> Vec<Change> {
        for change in &mut changes {
            change.old = self.comparable(change.old.per_step(self.old_steps));
            change.new = self.comparable(change.new.per_step(self.new_steps));
        }
        let no_name = if listing == Listing::Roles { Some(Role::Unknown.to_string()) } else { None };
        let is_named = |change: &Change| change.name != no_name;
        if naming::has_no_names(&changes, is_named) {
            return Vec::new();
        }
        if let Some(age) = naming::lacking_names(&changes, is_named) {
            self.lacking.push((listing, age));
            return Vec::new();
        }
        if listing == Listing::Modules && !self.has_one_module_source && naming::share_few_names(&changes) {
            self.are_modules_named_apart = true;
            return Vec::new();
        }
        self.compared.push(listing);
        changes.retain(|change| change.old != change.new);
        changes.sort_by_key(|Change { old, new, .. }| {
            Reverse([
                old.peak_bytes.abs_diff(new.peak_bytes),
                old.time_ns.abs_diff(new.time_ns),
                old.allocations.abs_diff(new.allocations),
                old.calls.abs_diff(new.calls),
            ])
        });
        changes
    }

    fn missing_names_warning(&self, age: Age) -> Option<Warning> {
        let lacking = self.lacking.iter().filter(|(_, lacking_age)| *lacking_age == age);
        let words: Vec<&str> = lacking.map(|(listing, _)| listing.word()).collect();
        let (last, others) = words.split_last()?;
        let names = if others.is_empty() { (*last).to_owned() } else { format!("{} and {last}", others.join(", ")) };
        let message = format!(
            "The {} recording lacks the {names} that the {} one has, wholly or in large part, so they are not \
             compared. Make both recordings in the same way, with stacks and from the same point in the program.",
            age.word(),
            age.other().word()
        );
        Some(Warning::new(WarningKind::NamesMissing, message))
    }
}
