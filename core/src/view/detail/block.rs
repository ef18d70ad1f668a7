//! The details of a selected block of memory.

use super::runs::{self, WantedRun};
use super::{Detail, zoom_to_span};
use crate::Recording;
use crate::analysis::holders;
use crate::analysis::origins::DeviceAnalysis;
use crate::graph::NodeId;
use crate::recording::levels::events_until;
use crate::recording::{Allocation, AllocationId, EventIndex, MemoryHistory};
use crate::tensor::{DataType, Shape};
use crate::units::{format_bytes, format_count, format_ns, format_plural};
use crate::view::{Link, Tab, Target};

impl Detail {
    /// Returns `None` if the device has no such block.
    pub(crate) fn of_block(device: DeviceAnalysis, device_index: usize, block_id: u32) -> Option<Self> {
        let recording = device.recording;
        let memory = device.memory;
        let allocation = memory.allocations.rows().get(block_id as usize)?;
        let mut detail = describe_block(device, AllocationId::from_index(block_id as usize));
        detail.add_lifetime_facts(memory, allocation);

        if let Some(node) = allocation.node {
            detail.add_node_link(recording, node);
            let wanted = match event_time_ns(memory, allocation.born) {
                Some(time_ns) => WantedRun::LatestBy { time_ns },
                None => WantedRun::Longest,
            };
            detail.focus.span = runs::find_span(recording, node, wanted);
        }

        let at_allocation = Target::moment(Tab::Memory, device_index, events_until(allocation.born));
        let mut links = vec![Link::new("What is live when it is allocated", "", at_allocation)];
        if allocation.address.is_some() {
            // A block is selected only while it is live, so the moment can stay.
            links.push(Link::new("Its place in the address map", "", Target::tab(Tab::Addresses)));
        }
        if let Some(span_id) = detail.focus.span {
            links.push(Link::new("The op that allocated it", "", zoom_to_span(recording, span_id)));
        }
        detail.add_list("Show", links);
        detail.add_stack(recording, allocation.stack);

        detail.focus.device = device_index;
        detail.focus.blocks = vec![block_id];
        detail.focus_on_lifetime(memory, allocation);
        Some(detail)
    }

    fn add_lifetime_facts(&mut self, memory: &MemoryHistory, allocation: &Allocation) {
        let made = match allocation.born {
            Some(event) => describe_event(memory, event),
            None => "before the recording".to_owned(),
        };
        let freed = match allocation.died {
            Some(event) => describe_event(memory, event),
            None => "not in the recording".to_owned(),
        };
        self.add_fact("Made", made);
        self.add_fact("Freed", freed);
        if let Some(born_ns) = event_time_ns(memory, allocation.born)
            && let Some(died_ns) = event_time_ns(memory, allocation.died)
        {
            self.add_fact("Lifetime", format_ns(died_ns.saturating_sub(born_ns)));
        }
    }

    /// Highlights the part of the memory chart during which a block is live.
    fn focus_on_lifetime(&mut self, memory: &MemoryHistory, allocation: &Allocation) {
        let end_events = match allocation.died {
            Some(event) => events_until(Some(event)),
            None => memory.events.len() as u64 + 1,
        };
        self.focus.during_events = Some(events_until(allocation.born)..end_events);
        if let Some(duration_ns) = memory.duration_ns() {
            let start_ns = event_time_ns(memory, allocation.born).unwrap_or(0);
            let end_ns = event_time_ns(memory, allocation.died).unwrap_or(duration_ns);
            self.focus.during_ns = Some(start_ns..end_ns);
        }
    }
}

/// Starts the panel with a block's size, its tensor, who allocated it and where it lies.
fn describe_block(device: DeviceAnalysis, id: AllocationId) -> Detail {
    let memory = device.memory;
    let allocation = &memory.allocations[id];
    let block = holders::block(device, id);
    let kind = if allocation.is_aggregate { "Blocks" } else { "Block" };
    let mut detail = Detail::new(kind, format_bytes(block.bytes));
    if memory.requested_basis.is_some() {
        detail.add_fact("Requested", format_plural(allocation.requested, "byte"));
    }
    if memory.allocated_basis.is_some() {
        detail.add_fact("Allocated", format_plural(allocation.allocated, "byte"));
    }

    let shape = allocation.annotation.and_then(|id| device.recording.annotations[id].shape.as_ref());
    let mut tensor_words = Vec::new();
    tensor_words.extend(block.dtype);
    tensor_words.extend(shape.map(Shape::to_string));
    tensor_words.extend(block.region);
    if !tensor_words.is_empty() {
        detail.add_fact("Tensor", tensor_words.join(" "));
    } else if let Some(node) = allocation.node {
        detail.add_fact("Tensor", infer_tensor(device.recording, node, allocation.requested));
    }

    detail.add_fact("Role", format!("{}: {}", block.role, device.clue(id).reason()));
    detail.add_fact("Line", block.site);
    detail.add_fact("Module", block.module);
    detail.add_fact("Op", block.op);
    if let Some(address) = allocation.address {
        detail.add_fact("Address", format!("{address:#x} on {}", memory.device));
    }
    if block.stream > 0 {
        detail.add_fact("Stream", block.stream.to_string());
    }
    detail
}

/// Returns `None` if there is no event, or if the recording has no clock.
fn event_time_ns(memory: &MemoryHistory, event: Option<EventIndex>) -> Option<u64> {
    memory.time_ns(Some(event?))
}

/// An example is "1.5 ms, event 120".
fn describe_event(memory: &MemoryHistory, event: EventIndex) -> String {
    let number = format_count(events_until(Some(event)));
    match memory.time_ns(Some(event)) {
        Some(time_ns) => format!("{}, event {number}", format_ns(time_ns)),
        None => format!("event {number}"),
    }
}

/// Infers a block's type and shape from the outputs of its node that have the block's size.
///
/// Returns `None` if there is no such output, or if there are several and their shapes differ.
fn infer_tensor(recording: &Recording, node: NodeId, bytes: u64) -> Option<String> {
    let declared_outputs = recording.graph()?.node(node).outputs;
    let recorded_outputs = runs::executions_of(recording, node).flat_map(|run| &run.outputs);
    let recorded = recorded_outputs.filter_map(|output| SizedOutput::new(output.dtype, output.shape.as_ref()));
    let declared = declared_outputs.iter().filter_map(|output| SizedOutput::new(output.dtype, output.shape.as_ref()));

    let mut matching = recorded.chain(declared).filter(|output| output.shape.least_bytes(output.dtype) == bytes);
    let first = matching.next()?;
    if matching.any(|other| other.shape != first.shape) {
        return None;
    }
    Some(format!("{} {}, inferred from the node's output of this size", first.dtype, first.shape))
}

/// An output whose type and dimensions are all known.
struct SizedOutput<'a> {
    dtype: DataType,
    shape: &'a Shape,
}

impl<'a> SizedOutput<'a> {
    fn new(dtype: Option<DataType>, shape: Option<&'a Shape>) -> Option<Self> {
        let shape = shape?;
        if shape.dims().any(|dim| dim.is_none()) {
            return None;
        }
        Some(Self { dtype: dtype?, shape })
    }
}
