//! One plane of a profile: a host or a device, with a line for each thread or stream.

use super::held::Held;
use crate::import::Cause;
use crate::import::protobuf::{Fields, Wire};
use crate::recording::{Strings, Symbol};
use hashbrown::HashMap;
use highwater_proto::xla::{EventMetadataEntry, StatMetadataEntry, XStat, x_stat::Value};

/// The stats that are read, in the order of [`Stat`].
const STATS: [&str; 16] = [
    "hlo_op",
    "hlo_module",
    "program_id",
    "tf_op",
    "step_num",
    "memcpy_details",
    "memset_details",
    "allocator_name",
    "addr",
    "allocation_bytes",
    "requested_bytes",
    "bytes_allocated",
    "region_type",
    "data_type",
    "shape",
    "Hlo Proto",
];

#[derive(Clone, Copy)]
pub(super) enum Stat {
    HloOp,
    HloModule,
    Program,
    FrameworkOp,
    Step,
    CopyDetails,
    FillDetails,
    Allocator,
    Address,
    AllocatedBytes,
    RequestedBytes,
    TotalBytes,
    Region,
    DataType,
    Shape,
    HloProto,
}

#[derive(Default)]
pub(super) struct Line {
    pub(super) name: String,
    pub(super) start_ns: i64,
    /// How many of the plane's events are its own.
    pub(super) events: u64,
}

/// What all the events of one name share.
pub(super) struct Metadata {
    pub(super) name: Symbol,
    /// For one of TensorFlow's ops, which are named `node:Op`.
    pub(super) node_and_op: Option<(Symbol, Symbol)>,
    pub(super) stats: Vec<XStat>,
}

#[derive(Default)]
pub(super) struct Plane {
    pub(super) name: String,
    pub(super) lines: Vec<Line>,
    pub(super) metadata: HashMap<i64, Metadata>,
    /// Each stat's name, which may also be another stat's value, with its place in `STATS`.
    stat_names: HashMap<i64, (Box<[u8]>, Option<usize>)>,
}

/// The stats of one event.
pub(super) struct Stats<'a> {
    values: [Option<&'a Value>; STATS.len()],
    plane: &'a Plane,
}

impl Plane {
    pub(super) fn read(wire: &mut Wire, events: &mut Held, strings: &mut Strings) -> Result<Self, Cause> {
        let mut plane = Self::default();
        wire.enter()?;
        while let Some(number) = wire.next()? {
            match number {
                2 => plane.name = String::from_utf8_lossy(wire.payload()?).into_owned(),
                3 => plane.lines.push(read_line(wire, events)?),
                4 => {
                    let EventMetadataEntry { key, value } = (wire as &mut dyn Fields).decode()?;
                    let value = value.unwrap_or_default();
                    let [name, shown] = [&value.name, &value.display_name].map(|text| String::from_utf8_lossy(text));
                    let parts = name.rsplit_once(':').filter(|(_, op)| *op == shown && !op.is_empty());
                    let node_and_op = parts.map(|(node, op)| (strings.intern(node), strings.intern(op)));
                    plane
                        .metadata
                        .insert(key, Metadata { name: strings.intern(&name), node_and_op, stats: value.stats });
                }
                5 => {
                    let StatMetadataEntry { key, value } = (wire as &mut dyn Fields).decode()?;
                    let name = value.unwrap_or_default().name;
                    let place = STATS.iter().position(|known| known.as_bytes() == name);
                    plane.stat_names.insert(key, (name.into(), place));
                }
                _ => wire.skip()?,
            }
        }
        Ok(plane)
    }

    pub(super) fn stats<'a>(&'a self, stats: impl Iterator<Item = &'a XStat>) -> Stats<'a> {
        let mut values = [None; STATS.len()];
        for stat in stats {
            if let Some((_, Some(place))) = self.stat_names.get(&stat.metadata_id) {
                values[*place] = stat.value.as_ref();
            }
        }
        Stats { values, plane: self }
    }
}

fn read_line(wire: &mut Wire, events: &mut Held) -> Result<Line, Cause> {
    let mut line = Line::default();
    wire.enter()?;
    while let Some(field) = wire.next_or_integer()? {
        match field {
            (2, None) => line.name = String::from_utf8_lossy(wire.payload()?).into_owned(),
            (3, Some(start_ns)) => line.start_ns = start_ns as i64,
            (4, None) => events.push(wire.payload()?).map(|()| line.events += 1)?,
            _ => wire.skip()?,
        }
    }
    Ok(line)
}

impl<'a> Stats<'a> {
    pub(super) fn has(&self, stat: Stat) -> bool {
        self.values[stat as usize].is_some()
    }

    pub(super) fn integer(&self, stat: Stat) -> Option<i64> {
        match self.values[stat as usize]? {
            Value::Int64Value(value) => Some(*value),
            Value::Uint64Value(value) => Some(*value as i64),
            _ => None,
        }
    }

    pub(super) fn bytes(&self, stat: Stat) -> Option<&'a [u8]> {
        match self.values[stat as usize]? {
            Value::StrValue(bytes) | Value::BytesValue(bytes) => Some(bytes),
            Value::RefValue(id) => Some(&self.plane.stat_names.get(&(*id as i64))?.0),
            _ => None,
        }
    }

    pub(super) fn symbol(&self, stat: Stat, strings: &mut Strings) -> Option<Symbol> {
        self.bytes(stat).map(|bytes| strings.intern(&String::from_utf8_lossy(bytes)))
    }
}
