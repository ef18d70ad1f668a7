//! One plane of a profile: a host or a device, with a line of events for each thread or stream.

use super::fields;
use super::id_table::IdTable;
use super::stats::{EventStats, NO_NAMES, StatName, StatNames};
use super::waiting_events::WaitingEvents;
use crate::frameworks::xla;
use crate::import::Cause;
use crate::import::protobuf::{Fields, Wire};
use crate::strings::{Strings, Symbol};
use highwater_proto::xla::{EventMetadataEntry, StatMetadataEntry, XStat};

#[derive(Default)]
pub(super) struct Plane {
    pub(super) name: String,
    pub(super) lines: Vec<PlaneLine>,
    pub(super) event_metadata: IdTable<EventMetadata>,
    pub(super) own_stats: Vec<XStat>,
    pub(super) stat_names: StatNames,
}

#[derive(Default)]
pub(super) struct PlaneLine {
    pub(super) name: String,
    pub(super) start_ns: i64,
    /// How many of the events that are waiting belong to this line.
    pub(super) event_count: u64,
}

/// What all the events of one name share.
pub(super) struct EventMetadata {
    pub(super) name: Symbol,
    /// The instruction that the events ran, if they are on a TPU's line of instructions.
    pub(super) instruction: Symbol,
    pub(super) meaning: EventMeaning,
    pub(super) tensorflow_op: Option<TensorflowOp>,
    pub(super) stats: Vec<XStat>,
}

/// What an event's name tells of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum EventMeaning {
    Allocation,
    Free,
    /// This marks the end of an op that has a span of its own.
    EndOfOp,
    PythonCall,
    CommandBufferLaunch,
    Other,
}

impl EventMeaning {
    fn of(name: &str) -> Self {
        match name {
            "MemoryAllocation" => Self::Allocation,
            "MemoryDeallocation" => Self::Free,
            _ if name.starts_with("end: ") => Self::EndOfOp,
            _ if xla::python_call_of_event(name).is_some() => Self::PythonCall,
            _ if xla::launches_command_buffer(name) => Self::CommandBufferLaunch,
            _ => Self::Other,
        }
    }
}

/// The two parts of `node:Op`, which is how a profile names one of TensorFlow's ops.
#[derive(Clone, Copy)]
pub(super) struct TensorflowOp {
    pub(super) node: Symbol,
    pub(super) op: Symbol,
}

impl TensorflowOp {
    pub(super) fn parse(text: &str, strings: &mut Strings) -> Option<Self> {
        let (node, op) = text.rsplit_once(':')?;
        // Two colons are those of a C++ function's name.
        if NO_NAMES.contains(&node) || node.ends_with(':') {
            return None;
        }
        Some(Self { node: strings.intern(node), op: strings.intern(op) })
    }
}

/// A TPU names an event by its instruction's whole text, "%fusion.1 = f32[8] fusion(...)", and displays it as "fusion.1".
fn instruction_name<'a>(name: &'a str, display_name: &'a str) -> &'a str {
    let text = if display_name.is_empty() { name } else { display_name };
    text.split_once(" = ").map_or(text, |(instruction, _)| instruction).trim_start_matches('%')
}

impl Plane {
    /// Reads the plane that comes next, and puts the events of all its lines into `events`, in order.
    pub(super) fn read(wire: &mut Wire, events: &mut WaitingEvents, strings: &mut Strings) -> Result<Self, Cause> {
        let mut plane = Self::default();
        let mut event_metadata = Vec::new();
        let mut stat_names = Vec::new();
        wire.enter()?;
        while let Some(number) = wire.next()? {
            match number {
                fields::plane::NAME => plane.name = String::from_utf8_lossy(wire.payload()?).into_owned(),
                fields::plane::LINES => plane.lines.push(read_line(wire, events)?),
                fields::plane::EVENT_METADATA => event_metadata.push(read_event_metadata(wire, strings)?),
                fields::plane::STAT_METADATA => stat_names.push(read_stat_name(wire)?),
                fields::plane::STATS => plane.own_stats.push((wire as &mut dyn Fields).decode()?),
                _ => wire.skip()?,
            }
        }
        Ok(Self { event_metadata: IdTable::new(event_metadata), stat_names: IdTable::new(stat_names), ..plane })
    }

    /// Sorts stats by their kind.
    pub(super) fn stats<'a>(&'a self, stats: &'a [XStat]) -> EventStats<'a> {
        let mut sorted = EventStats::new(&self.stat_names);
        sorted.inherit(stats);
        sorted
    }
}

fn read_event_metadata(wire: &mut dyn Fields, strings: &mut Strings) -> Result<(i64, EventMetadata), Cause> {
    let entry: EventMetadataEntry = wire.decode()?;
    let stored = entry.value.unwrap_or_default();
    let name = String::from_utf8_lossy(&stored.name);
    let display_name = String::from_utf8_lossy(&stored.display_name);

    // Other names have colons too, but only an op is displayed as the part after the colon.
    let mut tensorflow_op = None;
    if name.rsplit_once(':').is_some_and(|(_, op)| !op.is_empty() && op == display_name) {
        tensorflow_op = TensorflowOp::parse(&name, strings);
    }
    let metadata = EventMetadata {
        name: strings.intern(xla::python_call_of_event(&name).unwrap_or(&name)),
        instruction: strings.intern(instruction_name(&name, &display_name)),
        meaning: EventMeaning::of(&name),
        tensorflow_op,
        stats: stored.stats,
    };
    Ok((entry.key, metadata))
}

fn read_stat_name(wire: &mut dyn Fields) -> Result<(i64, StatName), Cause> {
    let entry: StatMetadataEntry = wire.decode()?;
    Ok((entry.key, StatName::new(entry.value.unwrap_or_default().name)))
}

fn read_line(wire: &mut Wire, events: &mut WaitingEvents) -> Result<PlaneLine, Cause> {
    let mut line = PlaneLine::default();
    wire.enter()?;
    while let Some(field) = wire.next_or_integer()? {
        match (field.number, field.integer) {
            (fields::line::NAME, None) => line.name = String::from_utf8_lossy(wire.payload()?).into_owned(),
            (fields::line::TIMESTAMP_NS, Some(start_ns)) => line.start_ns = start_ns as i64,
            (fields::line::EVENTS, None) => {
                events.push(wire.payload()?);
                line.event_count += 1;
                while let Some(length) = wire.peek_short_field(fields::line::EVENTS) {
                    events.push(wire.take_short_field(length)?);
                    line.event_count += 1;
                }
            }
            _ => wire.skip()?,
        }
    }
    Ok(line)
}
