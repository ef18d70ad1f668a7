//! One device's peak, and what is live at a moment.

use super::{At, Leak, Oom, Options, Role, RoleShare, StepsFound};
use crate::Basis;
use crate::analysis::origins::Device;
use crate::analysis::{holders, leaks, levels, ooms, steps};
use crate::recording::EventIndex;
use serde::{Deserialize, Serialize};

/// One device's memory.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Memory {
    /// `cuda:0`, or a TensorFlow allocator's name.
    pub device: String,
    /// How the bytes of `live_at_peak` are known.
    pub basis: Basis,
    /// How the allocated bytes are known.
    pub allocated_basis: Option<Basis>,
    /// How the reserved bytes are known.
    pub reserved_basis: Option<Basis>,
    /// Each quantity's own maximum, memory older than the recording included.
    pub peak: Bytes,
    /// The device's size.
    pub device_bytes: Option<u64>,
    /// What the driver, libraries and other programs held of it, when that was last sampled.
    pub outside_bytes: Option<u64>,
    /// When `live_at_peak` is taken.
    pub peak_at: Moment,
    /// The recording's last moment.
    pub end: Moment,
    /// What is live at the first peak of requested bytes, or of allocated bytes if the source has only those.
    pub live_at_peak: Live,
    /// The moment that [`Options::at`] names, if this device has it.
    pub at: Option<Moment>,
    /// What is live then.
    pub live_at: Option<Live>,
    /// Every request that failed.
    pub ooms: Vec<Oom>,
    /// Every leak, the fastest growing first.
    pub leaks: Vec<Leak>,
    /// The steps in which leaks were looked for.
    pub steps: Option<StepsFound>,
}

impl Memory {
    pub(super) fn of(device: Device, options: &Options) -> Self {
        let (memory, steps) = (device.memory, steps::find(device));
        let ((moment, peak), chosen) = (levels::peak(memory), options.at.and_then(|at| at.find(device)));
        let describe =
            |at: Option<EventIndex>| Moment { events: levels::events_until(at), time_ns: memory.time_ns(at) };
        Self {
            device: memory.device.clone(),
            basis: memory.requested_basis.or(memory.allocated_basis).unwrap_or_default(),
            allocated_basis: memory.allocated_basis,
            reserved_basis: memory.reserved_basis,
            peak: peak.known(memory),
            device_bytes: options.device_bytes.or(memory.size_bytes),
            outside_bytes: memory.outside_bytes,
            peak_at: describe(moment),
            end: Moment { events: memory.events.len() as u64, time_ns: memory.duration_ns() },
            live_at_peak: holders::live_after(device, moment, options.rows),
            at: chosen.map(describe),
            live_at: chosen.map(|at| holders::live_after(device, at, options.rows)),
            ooms: ooms::ooms(device, options.device_bytes),
            leaks: steps.as_ref().map_or_else(Vec::new, |steps| leaks::leaks(device, steps)),
            steps: steps.map(|steps| StepsFound { count: steps.events.len() as u64, source: steps.source }),
        }
    }
}

impl At {
    /// The event after which to look, with `None` inside for the start; `None` if the device has no such moment.
    pub(crate) fn find(self, device: Device) -> Option<Option<EventIndex>> {
        let memory = device.memory;
        let after = |events: usize| events.checked_sub(1).map(EventIndex::from_index);
        match self {
            Self::Peak => Some(levels::peak(memory).0),
            Self::End => Some(memory.last_event()),
            Self::Oom => memory.failures().last().map(|(at, _)| Some(at)),
            Self::BackwardEnd => device.attribution.passes.last().map(|pass| Some(pass.end)),
            Self::Events(events) => (events <= memory.events.len() as u64).then(|| after(events as usize)),
            Self::TimeNs(time_ns) => (Some(time_ns) <= memory.duration_ns())
                .then(|| after(memory.times_ns.partition_point(|ns| *ns <= time_ns))),
        }
    }
}

/// The three kinds of bytes.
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
    /// The same by innermost module.
    pub modules: Vec<Share>,
    /// The same by op.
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
    /// The user's source line that made it, as `path:line`.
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
    /// The op that made most of the bytes.
    pub op: Option<String>,
}

/// The live blocks of one module or one op.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Share {
    /// `None` for the blocks that have none.
    pub name: Option<String>,
    /// Their bytes.
    pub bytes: u64,
    /// Their number.
    pub count: u64,
}
