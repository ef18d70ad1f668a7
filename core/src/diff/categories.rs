//! How the time and the FLOPs of each kind of work changed.

use crate::recording::Category;
use crate::report::CategoryTime;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

/// One kind of work in both recordings.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CategoryChange {
    /// The kind of work.
    pub name: Category,
    /// Its costs in the old recording.
    pub old: CategoryFigures,
    /// Its costs in the new recording.
    pub new: CategoryFigures,
}

/// What one kind of work cost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CategoryFigures {
    /// The time of its kernels and copies, or of its ops where no accelerator works.
    pub time_ns: u64,
    /// Its FLOPs, if both recordings know them.
    pub flops: Option<u64>,
}

/// The FLOPs of a kind of work are compared only if they stand for all but one part in this many of its time.
const UNCOUNTED_PARTS: u64 = 20;

/// One recording's categories, and the number of steps by which they are divided.
#[derive(Clone, Copy)]
pub(super) struct CategoryTotals<'a> {
    pub(super) categories: &'a [CategoryTime],
    pub(super) steps: u64,
}

impl CategoryTotals<'_> {
    fn figures(self, name: Category) -> CategoryFigures {
        let Some(category) = self.categories.iter().find(|category| category.name == name) else {
            return CategoryFigures { time_ns: 0, flops: Some(0) };
        };
        let is_counted = category.total_ns.saturating_sub(category.shaped_ns) <= category.total_ns / UNCOUNTED_PARTS;
        let flops = if is_counted { category.flops } else { None };
        CategoryFigures {
            time_ns: super::divide_among_steps(category.total_ns, self.steps),
            flops: flops.map(|flops| super::divide_among_steps(flops, self.steps)),
        }
    }

    /// A recording in which no rule knows any work would seem to have lost all of it.
    fn has_known_work(self) -> bool {
        self.categories.iter().any(|category| category.name != Category::Other)
    }
}

/// The kinds of work that differ, with the largest change of time first.
pub(super) fn changes(old: CategoryTotals, new: CategoryTotals) -> Vec<CategoryChange> {
    if !old.has_known_work() || !new.has_known_work() {
        return Vec::new();
    }
    let mut changes = Vec::new();
    for name in Category::ALL {
        let mut change = CategoryChange { name, old: old.figures(name), new: new.figures(name) };
        if change.old.flops.is_none() || change.new.flops.is_none() {
            change.old.flops = None;
            change.new.flops = None;
        }
        if change.old != change.new {
            changes.push(change);
        }
    }
    changes.sort_by_key(|change| Reverse(change.old.time_ns.abs_diff(change.new.time_ns)));
    changes
}
