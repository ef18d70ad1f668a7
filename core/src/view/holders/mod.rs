//! What holds the memory that is live at a moment, by source line, module, op or role.

mod single;

pub(super) use single::{HolderId, HolderKind, HolderMatcher};

use super::{Breakdown, BreakdownPart, PartCount, Target};
use crate::Basis;
use crate::report::{Holder, Live, RoleShare, Share};
use crate::units::{format_bytes, short_path};
use serde::{Deserialize, Serialize};

/// What live blocks are grouped by.
///
/// The page's URL spells it as `role`, `module`, `line`, `op` or, for example, `only-line-5f3a`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Grouping {
    #[default]
    Role,
    Module,
    Line,
    Op,
    /// One holder's blocks are set apart from all the others, and listed by line.
    Only(HolderId),
}

const ONLY_PREFIX: &str = "only-";

impl Grouping {
    /// The groupings that show all of the memory.
    pub const OF_ALL_BLOCKS: [Self; 4] = [Self::Role, Self::Module, Self::Line, Self::Op];

    pub fn heading(self) -> &'static str {
        match self {
            Self::Role => "Role",
            Self::Module => "Module",
            Self::Line | Self::Only(_) => "Line",
            Self::Op => "Op",
        }
    }

    /// The grouping that shows a single holder among the others of its kind. Any other grouping stays as it is.
    pub fn widened(self) -> Self {
        let Self::Only(holder) = self else { return self };
        match holder.kind {
            HolderKind::Role => Self::Role,
            HolderKind::Module | HolderKind::ModuleGroup => Self::Module,
            HolderKind::Line | HolderKind::OpInModule => Self::Line,
            HolderKind::Op => Self::Op,
        }
    }
}

impl From<Grouping> for String {
    fn from(grouping: Grouping) -> Self {
        match grouping {
            Grouping::Only(holder) => format!("{ONLY_PREFIX}{holder}"),
            _ => grouping.heading().to_lowercase(),
        }
    }
}

impl TryFrom<String> for Grouping {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let grouping = match text.strip_prefix(ONLY_PREFIX) {
            Some(holder) => HolderId::parse(holder).map(Self::Only),
            None => Self::OF_ALL_BLOCKS.into_iter().find(|grouping| String::from(*grouping) == text),
        };
        grouping.ok_or("expected role, module, line, op or a single holder")
    }
}

pub(super) const NO_MODULE: &str = "(in no module)";
pub(super) const NO_OP: &str = "(no op recorded)";

/// The heading of a column of source lines. A block that has no line is listed under its op instead.
pub(super) const MADE_BY: &str = "Made by";

pub(super) struct OwnerName {
    pub(super) short: String,
    pub(super) full: String,
}

/// Names whatever allocated a block: its source line, or else its op.
pub(super) fn owner_name(site: Option<&String>, op: Option<&String>, is_older: bool) -> OwnerName {
    if let Some(site) = site {
        return OwnerName { short: short_path(site).to_owned(), full: site.clone() };
    }
    let name = match op {
        Some(op) => op,
        None if is_older => "(older than the recording)",
        None => "(no stack recorded)",
    };
    OwnerName { short: name.to_owned(), full: name.to_owned() }
}

/// `when` completes the title, as "at the peak" does. Past `max_parts`, the last part sums up the rest.
pub(super) fn breakdown(live: &Live, when: &str, grouping: Grouping, max_parts: usize) -> Breakdown {
    let mut title = format!("Live {when}: {}", format_bytes(live.bytes));
    let mut parts = match grouping {
        Grouping::Line | Grouping::Only(_) => live.holders.iter().map(line_part).collect(),
        Grouping::Role => {
            let mut bases = live.roles.iter().map(|role| role.basis);
            let basis = bases.find(|basis| *basis != Basis::Measured).unwrap_or_default();
            title += &format!(", by role ({basis})");
            live.roles.iter().map(role_part).collect()
        }
        Grouping::Module => {
            title += ", by module";
            named_parts(&live.modules, HolderKind::Module, NO_MODULE)
        }
        Grouping::Op => {
            title += ", by op";
            named_parts(&live.ops, HolderKind::Op, NO_OP)
        }
    };
    sum_up_the_rest(&mut parts, live, max_parts);

    let parts = parts.into_iter().map(|part| part.out_of(live.bytes)).collect();
    let name_heading =
        if matches!(grouping, Grouping::Line | Grouping::Only(_)) { MADE_BY } else { grouping.heading() };
    Breakdown { notes_are_reasons: grouping == Grouping::Role, ..Breakdown::of_bytes(title, name_heading, parts) }
}

/// The modules with their repeated blocks taken together. Returns `None` if that says no more than the single modules.
pub(super) fn module_groups(live: &Live, when: &str, max_parts: usize) -> Option<Breakdown> {
    if live.module_groups.len() < 2 || live.module_groups == live.modules {
        return None;
    }
    let mut parts = named_parts(&live.module_groups, HolderKind::ModuleGroup, NO_MODULE);
    sum_up_the_rest(&mut parts, live, max_parts);
    let parts = parts.into_iter().map(|part| part.out_of(live.bytes)).collect();
    let title = format!("Live {when}: {}, by module, with repeated ones taken together", format_bytes(live.bytes));
    Some(Breakdown::of_bytes(title, "Modules", parts))
}

/// Bytes by role, each with the evidence for that role.
pub(super) fn roles(title: String, roles: &[RoleShare]) -> Breakdown {
    let total_bytes = roles.iter().map(|role| role.bytes).sum();
    let parts = roles.iter().map(|role| role_part(role).out_of(total_bytes)).collect();
    Breakdown { notes_are_reasons: true, ..Breakdown::of_bytes(title, Grouping::Role.heading(), parts) }
}

/// Adds a last part for what is not listed, either here or already in the report.
fn sum_up_the_rest(parts: &mut Vec<BreakdownPart>, live: &Live, max_parts: usize) {
    let total_amount = |parts: &[BreakdownPart]| parts.iter().map(|part| part.amount).sum::<u64>();
    if parts.len() <= max_parts && total_amount(parts) >= live.bytes {
        return;
    }
    parts.truncate(max_parts.saturating_sub(1));
    let listed_blocks: u64 = parts.iter().filter_map(|part| part.count.number()).sum();
    parts.push(blocks_part("(all others)", live.bytes - total_amount(parts), live.count - listed_blocks));
}

fn blocks_part(name: &str, bytes: u64, blocks: u64) -> BreakdownPart {
    BreakdownPart { count: PartCount::blocks(blocks), ..BreakdownPart::new(name, bytes) }
}

fn named_parts(shares: &[Share], kind: HolderKind, name_for_none: &str) -> Vec<BreakdownPart> {
    let mut parts = Vec::with_capacity(shares.len());
    for share in shares {
        let name = share.name.as_deref().unwrap_or(name_for_none);
        let target = Some(Target::holder(HolderId::new(kind, name)));
        parts.push(BreakdownPart { target, ..blocks_part(name, share.bytes, share.count) });
    }
    parts
}

fn role_part(role: &RoleShare) -> BreakdownPart {
    let note = if let [only] = &role.evidence[..] {
        only.reason.clone()
    } else {
        let reasons = role.evidence.iter().map(|clue| format!("{} {}", format_bytes(clue.bytes), clue.reason));
        reasons.collect::<Vec<_>>().join("; ")
    };
    let name = role.role.to_string();
    let target = Some(Target::holder(HolderId::new(HolderKind::Role, &name)));
    BreakdownPart { note, target, ..blocks_part(&name, role.bytes, role.count) }
}

/// A holder's blocks, under the name of the line or op that allocated them.
pub(super) fn holder_part(holder: &Holder) -> BreakdownPart {
    let name = owner_name(holder.site.as_ref(), holder.op.as_ref(), is_older(holder));
    let target = Some(Target::holder(HolderId::of_line(holder)));
    BreakdownPart { full_name: name.full, target, ..blocks_part(&name.short, holder.bytes, holder.count) }
}

fn line_part(holder: &Holder) -> BreakdownPart {
    if holder.count == 0 && !is_older(holder) {
        let target = Some(Target::holder(HolderId::of_line(holder)));
        return BreakdownPart { target, ..BreakdownPart::new("(recorded by no op)", holder.bytes) };
    }
    // The notes give whatever the name does not.
    let mut notes: Vec<&str> = Vec::new();
    notes.extend(holder.function.as_deref());
    if holder.site.is_some() {
        notes.extend(holder.op.as_deref());
    }
    if is_older(holder) && (holder.site.is_some() || holder.op.is_some()) {
        notes.push("older than the recording");
    }
    BreakdownPart { note: notes.join(", "), ..holder_part(holder) }
}

/// Whether all of a holder's bytes were allocated before the recording began.
fn is_older(holder: &Holder) -> bool {
    holder.older_bytes == holder.bytes
}
