//! The details panel: all that is known about the selection, and what stands for it in each tab.

mod block;
mod gap;
mod runs;
mod span;
mod stack;

pub use stack::StackLine;

use super::op_costs::span_target;
use super::{Axis, Fact, GraphItem, Link, Selection, Tab, Target};
use crate::Recording;
use crate::graph::NodeId;
use crate::recording::levels::events_until;
use crate::units::{format_bytes, format_count, format_ns};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::ops::Range;

/// A longer list of links is cut, and its title says so.
pub(super) const MAX_LINKS: usize = 50;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Detail {
    /// What is selected, such as "Block". It is empty when the panel describes the whole graph.
    pub kind: String,
    pub name: String,
    pub facts: Vec<Fact>,
    pub lists: Vec<LinkList>,
    /// Every node of the critical path in order, if that is what is described.
    pub path: Vec<Link>,
    /// Says whose frames `stack` holds.
    pub stack_title: String,
    /// The frames of the code that is nearest to the user. The innermost comes first.
    pub stack: Vec<StackLine>,
    /// Every frame. It is empty if `stack` has them all.
    pub whole_stack: Vec<StackLine>,
    pub focus: Focus,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LinkList {
    pub title: String,
    pub links: Vec<Link>,
}

/// What each tab highlights for the selection.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Focus {
    /// The selection that this is about. The page may have moved on to another in the meantime.
    pub selection: Option<Selection>,
    pub item: Option<GraphItem>,
    /// The scopes that must be open for `item` to show.
    pub ancestors: Vec<u32>,
    pub span: Option<usize>,
    /// The device that `blocks` and `during_events` refer to.
    pub device: usize,
    pub blocks: Vec<u32>,
    during_events: Option<Range<u64>>,
    during_ns: Option<Range<u64>>,
}

impl Focus {
    /// The part of a device's chart during which the selected block is live, or the selected span runs.
    pub fn during(&self, axis: Axis, device: usize) -> Option<Range<f64>> {
        let range = match axis {
            Axis::Time => self.during_ns.as_ref()?,
            Axis::Events if device == self.device => self.during_events.as_ref()?,
            Axis::Events => return None,
        };
        Some(range.start as f64..range.end as f64)
    }

    /// Whether the selection is a block that is not live on this device after this many events.
    pub fn is_block_absent(&self, device: usize, events: u64) -> bool {
        let is_live = self.during_events.as_ref().is_some_and(|lifetime| lifetime.contains(&events));
        matches!(self.selection, Some(Selection::Block { .. })) && (device != self.device || !is_live)
    }
}

impl Detail {
    pub(super) fn new(kind: &str, name: impl Into<String>) -> Self {
        Self { kind: kind.to_owned(), name: name.into(), ..Self::default() }
    }

    /// Adds a fact, unless its value is `None` or empty.
    pub(super) fn add_fact(&mut self, name: &str, value: impl Into<Option<String>>) {
        if let Some(value) = value.into()
            && !value.is_empty()
        {
            self.facts.push(Fact::new(name, value));
        }
    }

    /// Adds a list, unless it has no links.
    pub(super) fn add_list(&mut self, title: &str, links: impl IntoIterator<Item = Link>) {
        let mut remaining = links.into_iter();
        let links: Vec<Link> = remaining.by_ref().take(MAX_LINKS).collect();
        if links.is_empty() {
            return;
        }
        let title = match remaining.count() {
            0 => title.to_owned(),
            left_out => format!("{title} (the first {MAX_LINKS} of {})", format_count((MAX_LINKS + left_out) as u64)),
        };
        self.lists.push(LinkList { title, links });
    }

    /// Adds what a graph node is in the other tabs: its longest run, its blocks and its stack.
    pub(super) fn add_node_activity(&mut self, recording: &Recording, device: usize, node: NodeId) {
        if let Some(span_id) = runs::find_span(recording, node, runs::WantedRun::Longest) {
            self.focus_on_span(recording, device, span_id);
            let duration = format_ns(recording.spans[span_id].duration_ns);
            self.add_list("Show", [Link::new("Its longest run", duration, zoom_to_span(recording, span_id))]);
        }
        self.add_node_blocks(recording, device, node);
        if let Some(first_run) = runs::executions_of(recording, node).next() {
            self.add_stack(recording, first_run.stack);
        }
    }

    /// Links to a node, and highlights it in the cost graph.
    fn add_node_link(&mut self, recording: &Recording, node: NodeId) {
        let Some(graph) = recording.graph() else { return };
        self.focus.item = Some(GraphItem::Node(node.0));
        self.add_list("Node", [Link::new(graph.node(node).name, "", Target::node(node))]);
    }

    /// Links to the blocks that a node allocated, largest first, and highlights them.
    fn add_node_blocks(&mut self, recording: &Recording, device: usize, node: NodeId) {
        let Some(memory) = recording.memory.get(device) else { return };
        let mut blocks: Vec<_> = memory.allocations.iter().filter(|(_, block)| block.node == Some(node)).collect();
        blocks.sort_by_key(|(_, block)| Reverse(block.requested));
        self.focus.device = device;
        self.focus.blocks = blocks.iter().map(|(id, _)| id.index() as u32).collect();

        let links = blocks.iter().map(|(id, block)| {
            let at_allocation = Target::moment(Tab::Memory, device, events_until(block.born));
            let target = Target { selection: Some(Selection::block(device, *id)), ..at_allocation };
            Link::new(format_bytes(block.requested), "", target)
        });
        self.add_list("The node's blocks", links);
    }

    /// Highlights a span, and the part of the memory chart during which it runs.
    fn focus_on_span(&mut self, recording: &Recording, device: usize, span_id: usize) {
        let span = &recording.spans[span_id];
        self.focus.span = Some(span_id);
        self.focus_on_time(recording, device, span.start_ns..span.end_ns());
    }

    fn focus_on_time(&mut self, recording: &Recording, device: usize, during_ns: Range<u64>) {
        self.focus.device = device;
        if let Some(memory) = recording.memory.get(device)
            && !memory.times_ns.is_empty()
        {
            let events_by = |time_ns: u64| memory.times_ns.partition_point(|event_ns| *event_ns <= time_ns) as u64;
            self.focus.during_events = Some(events_by(during_ns.start)..events_by(during_ns.end));
        }
        self.focus.during_ns = Some(during_ns);
    }
}

/// Zooms the Time tab to a span, and leaves the selection as it is.
fn zoom_to_span(recording: &Recording, span_id: usize) -> Target {
    Target { selection: None, ..span_target(recording, span_id) }
}
