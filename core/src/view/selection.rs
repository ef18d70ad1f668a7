//! What the user can select in the viewer, and where a link leads.

use super::Grouping;
use super::graph::{GraphItem, Mark};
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

/// The block, span or box of the cost graph that is selected.
///
/// The page's URL spells it as `block-1.20`, `span-3`, `node-4` or `scope-5`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Selection {
    Block { device: u32, id: u32 },
    Span(u32),
    Box(GraphItem),
}

impl Selection {
    pub(super) fn block(device: usize, id: AllocationId) -> Self {
        Self::Block { device: device as u32, id: id.index() as u32 }
    }

    fn parse(text: &str) -> Option<Self> {
        let (kind, id) = text.split_once('-')?;
        let selection = match kind {
            "block" => {
                let (device, id) = id.split_once('.')?;
                Self::Block { device: device.parse().ok()?, id: id.parse().ok()? }
            }
            "span" => Self::Span(id.parse().ok()?),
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
        }
    }
}

impl TryFrom<String> for Selection {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("expected a block, a span, a node or a scope")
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
