//! One plane of a profile: a host or a device, with a line of events for each thread or stream.

use super::event_queue::EventQueue;
use super::fields;
use super::stats::{EventStats, NO_NAMES, StatNames};
use crate::frameworks::xla;
use crate::import::Cause;
use crate::import::protobuf::{Fields, Wire};
use crate::strings::{Strings, Symbol};
use hashbrown::HashMap;
use highwater_proto::xla::{EventMetadataEntry, StatMetadataEntry, XStat};

#[derive(Default)]
pub(super) struct Plane {
    pub(super) name: String,
    pub(super) lines: Vec<PlaneLine>,
    pub(super) event_metadata: HashMap<i64, EventMetadata>,
    pub(super) own_stats: Vec<XStat>,
    pub(super) stat_names: StatNames,
}

#[derive(Default)]
pub(super) struct PlaneLine {
    pub(super) name: String,
    pub(super) start_ns: i64,
    /// How many of the events in the plane's queue belong to this line.
    pub(super) event_count: u64,
}

/// What all the events of one name share.
pub(super) struct EventMetadata {
    pub(super) name: Symbol,
    /// The instruction that the events ran, if they are on a TPU's line of instructions.
    pub(super) instruction: Symbol,
    pub(super) is_python_call: bool,
    pub(super) tensorflow_op: Option<TensorflowOp>,
    pub(super) stats: Vec<XStat>,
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
    pub(super) fn read(wire: &mut Wire, events: &mut EventQueue, strings: &mut Strings) -> Result<Self, Cause> {
        let mut plane = Self::default();
        wire.enter()?;
        while let Some(number) = wire.next()? {
            match number {
                fields::plane::NAME => plane.name = String::from_utf8_lossy(wire.payload()?).into_owned(),
                fields::plane::LINES => plane.lines.push(read_line(wire, events)?),
                fields::plane::EVENT_METADATA => plane.read_event_metadata(wire, strings)?,
                fields::plane::STAT_METADATA => plane.read_stat_metadata(wire)?,
                fields::plane::STATS => plane.own_stats.push((wire as &mut dyn Fields).decode()?),
                _ => wire.skip()?,
            }
        }
        Ok(plane)
    }

    fn read_event_metadata(&mut self, wire: &mut dyn Fields, strings: &mut Strings) -> Result<(), Cause> {
        let entry: EventMetadataEntry = wire.decode()?;
        let stored = entry.value.unwrap_or_default();
        let name = String::from_utf8_lossy(&stored.name);
        let display_name = String::from_utf8_lossy(&stored.display_name);

        // Other names have colons too, but only an op is displayed as the part after the colon.
        let mut tensorflow_op = None;
        if name.rsplit_once(':').is_some_and(|(_, op)| !op.is_empty() && op == display_name) {
            tensorflow_op = TensorflowOp::parse(&name, strings);
        }
        let python_call = xla::python_call_of_event(&name);
        let metadata = EventMetadata {
            name: strings.intern(python_call.unwrap_or(&name)),
            instruction: strings.intern(instruction_name(&name, &display_name)),
            is_python_call: python_call.is_some(),
            tensorflow_op,
            stats: stored.stats,
        };
        self.event_metadata.insert(entry.key, metadata);
        Ok(())
    }

    fn read_stat_metadata(&mut self, wire: &mut dyn Fields) -> Result<(), Cause> {
        let entry: StatMetadataEntry = wire.decode()?;
        self.stat_names.insert(entry.key, entry.value.unwrap_or_default().name);
        Ok(())
    }

    /// Sorts stats by their kind.
    pub(super) fn stats<'a>(&'a self, stats: &'a [XStat]) -> EventStats<'a> {
        let mut sorted = EventStats::new(&self.stat_names);
        sorted.inherit(stats);
        sorted
    }
}

fn read_line(wire: &mut Wire, events: &mut EventQueue) -> Result<PlaneLine, Cause> {
    let mut line = PlaneLine::default();
    wire.enter()?;
    while let Some(field) = wire.next_or_integer()? {
        match (field.number, field.integer) {
            (fields::line::NAME, None) => line.name = String::from_utf8_lossy(wire.payload()?).into_owned(),
            (fields::line::TIMESTAMP_NS, Some(start_ns)) => line.start_ns = start_ns as i64,
            (fields::line::EVENTS, None) => {
                events.push(wire.payload()?);
                line.event_count += 1;
            }
            _ => wire.skip()?,
        }
    }
    Ok(line)
}
