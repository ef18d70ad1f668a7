//! One plane of a profile: a host or a device, with a line of events for each thread or stream.

use super::event_queue::EventQueue;
use super::fields;
use crate::frameworks::xla;
use crate::import::protobuf::{Fields, Wire};
use crate::import::{Cause, json};
use crate::strings::{Strings, Symbol};
use hashbrown::HashMap;
use highwater_proto::xla::{EventMetadataEntry, StatMetadataEntry, XStat, x_stat::Value};

/// What the profiler writes for a name that it was not given. The last is a TPU's.
const NO_NAMES: [&str; 3] = ["", "(null)", "dummy"];

/// The stats that Highwater reads. A stat is a named value on an event.
#[derive(Clone, Copy)]
pub(super) enum StatKind {
    HloOp,
    HloModule,
    ProgramId,
    FrameworkOp,
    /// The outermost range around a launch, which is how early releases of TensorFlow 2 name its op.
    OuterAnnotation,
    StepNumber,
    MemcpyDetails,
    MemsetDetails,
    ProfileStartTime,
    AllocatorName,
    /// Which of the host's TPUs a memory event is about.
    DeviceIndex,
    Address,
    AllocatedBytes,
    RequestedBytes,
    TotalBytes,
    /// What a TPU has set aside for the temporaries of its programs, beside the total.
    ProgramBytes,
    Region,
    DataType,
    Shape,
    /// Whether a call of a `tf.function` traced it.
    FunctionCall,
    TracingCount,
    HloCategory,
    Flops,
    /// The FLOPs without a correction for the speed of their element type.
    ModelFlops,
    BytesAccessed,
    DeviceName,
    DeviceVendor,
    CoreCount,
    MemorySize,
    /// This must stay the last, for [`StatKind::COUNT`].
    HloProto,
}

impl StatKind {
    const COUNT: usize = Self::HloProto as usize + 1;

    fn named(name: &[u8]) -> Option<Self> {
        let kind = match name {
            b"hlo_op" => Self::HloOp,
            b"hlo_module" => Self::HloModule,
            b"program_id" => Self::ProgramId,
            b"tf_op" => Self::FrameworkOp,
            b"level 0" => Self::OuterAnnotation,
            b"step_num" => Self::StepNumber,
            b"memcpy_details" => Self::MemcpyDetails,
            b"memset_details" => Self::MemsetDetails,
            b"allocator_name" => Self::AllocatorName,
            b"index_on_host" | b"device_ordinal" => Self::DeviceIndex,
            b"profile_start_time" => Self::ProfileStartTime,
            b"bytes_reserved" => Self::ProgramBytes,
            b"addr" => Self::Address,
            b"allocation_bytes" => Self::AllocatedBytes,
            b"requested_bytes" => Self::RequestedBytes,
            b"bytes_allocated" => Self::TotalBytes,
            b"region_type" => Self::Region,
            b"data_type" => Self::DataType,
            b"shape" | b"tensor_shapes" => Self::Shape,
            b"tf_function_call" => Self::FunctionCall,
            b"tracing_count" => Self::TracingCount,
            b"hlo_category" => Self::HloCategory,
            b"flops" => Self::Flops,
            b"model_flops" => Self::ModelFlops,
            b"bytes_accessed" => Self::BytesAccessed,
            b"gpu_device_name" | b"device_type_string" => Self::DeviceName,
            b"device_vendor" => Self::DeviceVendor,
            b"core_count" => Self::CoreCount,
            b"memory_size" => Self::MemorySize,
            b"Hlo Proto" => Self::HloProto,
            _ => return None,
        };
        Some(kind)
    }
}

#[derive(Default)]
pub(super) struct Plane {
    pub(super) name: String,
    pub(super) lines: Vec<PlaneLine>,
    pub(super) event_metadata: HashMap<i64, EventMetadata>,
    pub(super) own_stats: Vec<XStat>,
    stat_metadata: HashMap<i64, StatMetadata>,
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

struct StatMetadata {
    /// The stat's name. Another stat may refer to this text as its value.
    name: Box<[u8]>,
    kind: Option<StatKind>,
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
        let name = entry.value.unwrap_or_default().name;
        let kind = StatKind::named(&name);
        self.stat_metadata.insert(entry.key, StatMetadata { name: name.into(), kind });
        Ok(())
    }

    /// Sorts stats by their kind. Of two of one kind, the later counts.
    pub(super) fn stats<'a>(&'a self, stats: impl Iterator<Item = &'a XStat>) -> EventStats<'a> {
        let mut values = [None; StatKind::COUNT];
        for stat in stats {
            if let Some(metadata) = self.stat_metadata.get(&stat.metadata_id)
                && let Some(kind) = metadata.kind
            {
                values[kind as usize] = stat.value.as_ref();
            }
        }
        EventStats { values, plane: self }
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
                events.push(wire.payload()?)?;
                line.event_count += 1;
            }
            _ => wire.skip()?,
        }
    }
    Ok(line)
}

/// The stats of one event.
pub(super) struct EventStats<'a> {
    values: [Option<&'a Value>; StatKind::COUNT],
    plane: &'a Plane,
}

impl<'a> EventStats<'a> {
    pub(super) fn has(&self, kind: StatKind) -> bool {
        self.values[kind as usize].is_some()
    }

    pub(super) fn integer(&self, kind: StatKind) -> Option<i64> {
        match self.values[kind as usize]? {
            Value::Int64Value(value) => Some(*value),
            Value::Uint64Value(value) => Some(*value as i64),
            Value::DoubleValue(value) => Some(value.round() as i64),
            _ => json::integer(self.bytes(kind)?),
        }
    }

    pub(super) fn bytes(&self, kind: StatKind) -> Option<&'a [u8]> {
        match self.values[kind as usize]? {
            Value::StrValue(bytes) | Value::BytesValue(bytes) => Some(bytes),
            Value::RefValue(id) => Some(&self.plane.stat_metadata.get(&(*id as i64))?.name),
            _ => None,
        }
    }

    /// Returns `None` for a text that is empty or only stands in for one.
    pub(super) fn symbol(&self, kind: StatKind, strings: &mut Strings) -> Option<Symbol> {
        let text = String::from_utf8_lossy(self.bytes(kind)?);
        if NO_NAMES.contains(&&*text) { None } else { Some(strings.intern(&text)) }
    }
}
