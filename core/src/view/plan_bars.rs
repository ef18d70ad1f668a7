//! A plan as the page shows it: a bar for each option, stacked by role, against the room that the card leaves.

use super::bands::role_band;
use super::{Statement, plan};
use crate::Basis;
use crate::plan::{Change, Plan, PlanOption};
use crate::report::Role;
use crate::units::format_bytes;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The axis is longer than the longest bar by this factor, so that a line at its end stays visible.
const AXIS_MARGIN: f64 = 1.02;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PlanBars {
    pub verdict: Statement,
    /// The options in the plan's order, and then the program as it is.
    pub bars: Vec<PlanBar>,
    /// Each kind of part that some bar has, in the order of the stacks.
    pub legend: Vec<PlanPartKind>,
    /// What the line across the bars stands for.
    pub room_label: String,
    /// The lines to paste. Those that the terminal prints come first, and are `recommended_recipes` in number.
    pub recipes: Vec<Statement>,
    pub recommended_recipes: usize,
    pub skipped: Vec<Statement>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PlanBar {
    /// The cells under [`plan::HEADINGS`].
    pub cells: [String; 5],
    pub parts: Vec<PlanPart>,
    /// Where the card's room ends, as a share of the axis. A job on several cards has less, because of NCCL.
    pub room: f64,
    pub fits: bool,
    pub is_estimate: bool,
    /// The name of the recording that the figures come from, in the plan's folder.
    pub file: Option<String>,
    /// The allocator's settings, if the figures come from a replay of that recording.
    pub replayed_conf: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PlanPart {
    pub kind: PlanPartKind,
    pub bytes: u64,
    /// A share of the axis.
    pub width: f64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanPartKind {
    pub name: String,
    /// The role's band in the memory chart, or `None` for fragmentation.
    pub band: Option<u8>,
}

impl PlanBars {
    pub fn of(plan: &Plan) -> Self {
        let options: Vec<&PlanOption> = plan.options.iter().chain([&plan.current]).collect();
        let lengths = options.iter().map(|option| option.needed_bytes.max(option.room_bytes).max(live_bytes(option)));
        let axis_bytes = lengths.max().unwrap_or(0).max(1) as f64 * AXIS_MARGIN;
        let bars: Vec<PlanBar> = options.iter().map(|option| PlanBar::of(option, axis_bytes)).collect();

        let recommended = plan::recipes(plan, false);
        let mut recipes = plan::recipes(plan, true);
        recipes.sort_by_key(|option| !recommended.contains(option));
        Self {
            verdict: plan::verdict(plan),
            legend: legend(&bars),
            room_label: room_label(plan),
            bars,
            recipes: recipes.iter().map(|option| statement(&option.change, &option.lines)).collect(),
            recommended_recipes: recommended.len(),
            skipped: plan.skipped.iter().map(|skipped| statement(&skipped.change, &skipped.reason)).collect(),
            notes: notes(plan),
            warnings: plan.warnings.iter().map(ToString::to_string).collect(),
        }
    }
}

impl PlanBar {
    fn of(option: &PlanOption, axis_bytes: f64) -> Self {
        let mut roles = option.roles.clone();
        roles.sort_by_key(|share| role_band(share.role));
        let part = |kind, bytes| PlanPart { kind, bytes, width: bytes as f64 / axis_bytes };
        let mut parts: Vec<PlanPart> =
            roles.iter().map(|share| part(PlanPartKind::of_role(share.role), share.bytes)).collect();
        let fragmentation = PlanPartKind { name: "fragmentation".to_owned(), band: None };
        parts.push(part(fragmentation, option.needed_bytes.saturating_sub(live_bytes(option))));
        parts.retain(|part| part.bytes > 0);

        let replayed_conf = match &option.changes[..] {
            [Change::Allocator { conf }] if option.basis == Basis::Replayed => Some(conf.clone()),
            _ => None,
        };
        Self {
            cells: plan::cells(option),
            parts,
            room: option.room_bytes as f64 / axis_bytes,
            fits: option.fits,
            is_estimate: option.basis == Basis::Estimated,
            file: option.file.clone(),
            replayed_conf,
        }
    }
}

impl PlanPartKind {
    fn of_role(role: Role) -> Self {
        Self { name: role.to_string(), band: Some(role_band(role)) }
    }
}

fn live_bytes(option: &PlanOption) -> u64 {
    option.roles.iter().map(|share| share.bytes).fold(0, u64::saturating_add)
}

fn legend(bars: &[PlanBar]) -> Vec<PlanPartKind> {
    let mut kinds = BTreeMap::new();
    for part in bars.iter().flat_map(|bar| &bar.parts) {
        kinds.insert(part.kind.band.unwrap_or(u8::MAX), part.kind.clone());
    }
    kinds.into_values().collect()
}

/// The terminal's notes, and those that only the bars need.
fn notes(plan: &Plan) -> Vec<String> {
    let mut notes = plan::notes(plan);
    if plan.options.iter().any(|option| option.gpus > 1 && plan.current.gpus == 1) {
        notes.push("A job on several cards has less room on each, because NCCL takes some.".to_owned());
    }
    if plan.options.iter().any(|option| option.basis == Basis::Estimated) {
        notes.push("An estimate's bar opens the recording that it was worked out from.".to_owned());
    }
    notes.push(plan::fitting_cards(plan));
    notes
}

fn room_label(plan: &Plan) -> String {
    let room_bytes = plan.current.room_bytes;
    if plan.options.iter().all(|option| option.room_bytes == room_bytes) {
        format!("{} of room on {}", format_bytes(room_bytes), plan.card)
    } else {
        format!("each option's room on {}", plan.card)
    }
}

fn statement(title: &str, text: &str) -> Statement {
    Statement { title: title.to_owned(), text: text.to_owned(), links: Vec::new() }
}
