//! What is live in memory at a moment.

use super::{Role, RoleShare};
use crate::Basis;
use crate::recording::levels::{Level, events_until};
use crate::recording::{EventIndex, MemoryHistory};
use serde::{Deserialize, Serialize};

/// An amount of memory, in each of the three ways that it can be counted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Bytes {
    /// What the program asked for.
    pub requested_bytes: Option<u64>,
    /// The whole blocks that it was given.
    pub allocated_bytes: Option<u64>,
    /// What the allocator took from the device, cache included.
    pub reserved_bytes: Option<u64>,
}

impl Bytes {
    /// The quantities of `level` that the source records.
    pub(crate) fn known(level: Level, memory: &MemoryHistory) -> Self {
        let if_recorded = |basis: Option<Basis>, bytes: u64| if basis.is_some() { Some(bytes) } else { None };
        Self {
            requested_bytes: if_recorded(memory.requested_basis, level.requested),
            allocated_bytes: if_recorded(memory.allocated_basis, level.allocated),
            reserved_bytes: if_recorded(memory.reserved_basis, level.reserved),
        }
    }

    /// Allocated bytes, or requested bytes where only those are known.
    pub fn in_use(&self) -> Option<u64> {
        self.allocated_bytes.or(self.requested_bytes)
    }
}

/// A point in a device's history.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Moment {
    /// How many allocations, frees, segment changes and failures have happened; 0 is the start.
    pub events: u64,
    /// The time since the recording began.
    pub time_ns: Option<u64>,
}

impl Moment {
    /// The moment just after `event`, or the start for `None`.
    pub(crate) fn after(event: Option<EventIndex>, memory: &MemoryHistory) -> Self {
        Self { events: events_until(event), time_ns: memory.time_ns(event) }
    }
}

/// A part of a run that the program has named with `highwater.mark`. A name that is used again continues its phase.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Phase {
    /// The name that the program gave it.
    pub name: String,
    /// Each quantity's own maximum during the phase.
    pub peak: Bytes,
    /// The first moment of the phase at which the most bytes are requested.
    pub peak_at: Moment,
}

/// What is live at one moment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Live {
    /// The number of blocks, without those of which the source tells only the total.
    pub count: u64,
    /// All the live bytes.
    pub bytes: u64,
    /// The largest blocks, largest first.
    pub largest: Vec<Block>,
    /// The largest groups of blocks, largest first: by source line, else by op.
    pub holders: Vec<Holder>,
    /// The largest groups of blocks by innermost module.
    pub modules: Vec<Share>,
    /// The same with repeated blocks taken together, as in `layers.*.mlp`. It is empty unless the modules have the
    /// program's own names.
    #[serde(default)]
    pub module_groups: Vec<Share>,
    /// The largest groups of blocks by op.
    pub ops: Vec<Share>,
    /// All the bytes, by what they are for.
    pub roles: Vec<RoleShare>,
}

/// One live block.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Block {
    /// Its size.
    pub bytes: u64,
    /// The source line that made it, in the user's code or in an installed model, as `path:line`.
    pub site: Option<String>,
    /// The type of the op that made it.
    pub op: Option<String>,
    /// The name of the graph node that made it.
    pub node: Option<String>,
    /// The path of the module that made it.
    pub module: Option<String>,
    /// What it is for.
    pub role: Role,
    /// The step that made it.
    pub step: Option<u64>,
    /// What it is to its op, such as "output" or "temp".
    pub region: Option<String>,
    /// Its tensor's element type.
    pub dtype: Option<String>,
    /// Its tensor's dimensions.
    pub shape: Option<Vec<Option<u64>>>,
    /// The stream that it was made on, numbered by first use; 0 is the default stream.
    pub stream: u32,
    /// Whether it is older than the recording.
    pub older: bool,
}

/// The live blocks of one source line or, for blocks without one, of one op.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Holder {
    /// Their bytes.
    pub bytes: u64,
    /// Their number.
    pub count: u64,
    /// How many of the bytes are older than the recording.
    pub older_bytes: u64,
    /// The source line, as `path:line`.
    pub site: Option<String>,
    /// The function that the line is in.
    pub function: Option<String>,
    /// The op that made the blocks, if one op made them all.
    pub op: Option<String>,
}

/// The live blocks of one module or one op.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Share {
    /// The module's path or the op's name. `None` for the blocks that have none.
    pub name: Option<String>,
    /// Their bytes.
    pub bytes: u64,
    /// Their number.
    pub count: u64,
}
