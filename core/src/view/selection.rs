//! What the user can select in the viewer, and where a link leads.

use super::Grouping;
use super::graph::{GraphItem, Mark};
use super::holders::HolderId;
use crate::graph::NodeId;
use crate::recording::AllocationId;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Tab {
    #[default]
    Overview,
    Graph,
    Memory,
    Addresses,
    Time,
    Roofline,
    WhatIf,
    Tuning,
    Compare,
    Plan,
}

/// What is selected.
///
/// The page's URL spells it as `block-1.20`, `span-3`, `gap-100.250`, `node-4`, `scope-5` or `module-4.2`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Selection {
    Block {
        device: u32,
        id: u32,
    },
    Span(u32),
    /// A stretch of time in which an accelerator is idle.
    Gap {
        start_ns: u64,
        end_ns: u64,
    },
    Box(GraphItem),
    /// A module in all passes. It is the one at this depth in the name of this node.
    Module {
        node: u32,
        depth: u32,
    },
    CriticalPath,
}

const CRITICAL_PATH: &str = "critical-path";

impl Selection {
    pub(super) fn block(device: usize, id: AllocationId) -> Self {
        Self::Block { device: device as u32, id: id.index() as u32 }
    }

    fn parse(text: &str) -> Option<Self> {
        if text == CRITICAL_PATH {
            return Some(Self::CriticalPath);
        }
        let (kind, id) = text.split_once('-')?;
        let selection = match kind {
            "block" => {
                let (device, id) = id.split_once('.')?;
                Self::Block { device: device.parse().ok()?, id: id.parse().ok()? }
            }
            "span" => Self::Span(id.parse().ok()?),
            "gap" => {
                let (start, end) = id.split_once('.')?;
                Self::Gap { start_ns: start.parse().ok()?, end_ns: end.parse().ok()? }
            }
            "module" => {
                let (node, depth) = id.split_once('.')?;
                Self::Module { node: node.parse().ok()?, depth: depth.parse().ok()? }
            }
            "node" => Self::Box(GraphItem::Node(id.parse().ok()?)),
            "scope" => Self::Box(GraphItem::Scope(id.parse().ok()?)),
            _ => return None,
        };
        Some(selection)
    }
}

impl From<Selection> for String {
    fn from(selection: Selection) -> Self {
        match selection {
            Selection::Block { device, id } => format!("block-{device}.{id}"),
            Selection::Span(id) => format!("span-{id}"),
            Selection::Box(GraphItem::Node(id)) => format!("node-{id}"),
            Selection::Box(GraphItem::Scope(id)) => format!("scope-{id}"),
            Selection::Gap { start_ns, end_ns } => format!("gap-{start_ns}.{end_ns}"),
            Selection::Module { node, depth } => format!("module-{node}.{depth}"),
            Selection::CriticalPath => CRITICAL_PATH.to_owned(),
        }
    }
}

impl TryFrom<String> for Selection {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("expected a block, a span, a gap, a node, a scope or a module")
    }
}

/// What changes in the viewer when a link is followed. A field that is `None` leaves its setting as it is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub tab: Option<Tab>,
    pub selection: Option<Selection>,
    pub device: Option<usize>,
    /// The moment to show, as a count of events.
    pub moment: Option<u64>,
    pub by: Option<Grouping>,
    pub mark: Option<Mark>,
    /// The start and the end of the time to zoom to.
    pub around_ns: Option<[u64; 2]>,
    /// The position of the tuned problem to show.
    pub problem: Option<usize>,
}

impl Target {
    /// Opens a tab.
    pub fn tab(tab: Tab) -> Self {
        Self { tab: Some(tab), ..Self::default() }
    }

    /// Selects something, and stays on the same tab.
    pub fn selection(selection: Selection) -> Self {
        Self { selection: Some(selection), ..Self::default() }
    }

    /// Opens a tab at one moment of one device.
    pub(super) fn moment(tab: Tab, device: usize, events: u64) -> Self {
        Self { device: Some(device), moment: Some(events), ..Self::tab(tab) }
    }

    /// Shows one holder's memory alone, and stays on the same tab.
    pub(super) fn holder(holder: HolderId) -> Self {
        Self { by: Some(Grouping::Only(holder)), ..Self::default() }
    }

    /// Selects a node in the cost graph.
    pub(super) fn node(node: NodeId) -> Self {
        Self { selection: Some(Selection::Box(GraphItem::Node(node.0))), ..Self::tab(Tab::Graph) }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub label: String,
    /// Quieter text that follows the label. It may be empty.
    pub note: String,
    pub target: Target,
}

impl Link {
    pub(super) fn new(label: impl Into<String>, note: impl Into<String>, target: Target) -> Self {
        Self { label: label.into(), note: note.into(), target }
    }
}

/// The FNV-1a hash of a name. People keep links that hold it, so it must be the same in every build.
pub(super) fn stable_hash(name: &str) -> u64 {
    const OFFSET_BASIS: u64 = 0xcbf2_9ce4_8422_2325;
    const PRIME: u64 = 0x0100_0000_01b3;
    name.bytes().fold(OFFSET_BASIS, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(PRIME))
}
