//! The answers for one recording, as plain data. Serialized, a [`Report`] is one entry of `highwater report --json`.
//!
//! Bytes and nanoseconds are whole numbers, and what the recording does not tell is `None`.

mod placement;

pub use placement::{PlacedNode, Placement, TensorCopy};

use crate::analysis::{holders, levels, ooms, time};
use crate::recording::DeviceMemory;
use crate::tune::Tuning;
use crate::units::format_bytes;
use crate::{Basis, Format, Recording, Warning};
use serde::{Deserialize, Serialize};
use std::fmt;

/// The reports of several recordings, in order.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reports {
    /// One for each recording.
    pub recordings: Vec<Report>,
}

impl FromIterator<Report> for Reports {
    fn from_iter<I: IntoIterator<Item = Report>>(reports: I) -> Self {
        Self { recordings: reports.into_iter().collect() }
    }
}

/// The peak, what holds it, where time goes, and what is wrong.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The name under which the recording was read.
    pub file: String,
    /// What kind of file that was.
    pub format: Format,
    /// What was missing or odd in it.
    pub warnings: Vec<Warning>,
    /// One entry for each device or TensorFlow allocator.
    pub memory: Vec<Memory>,
    /// Where the time went.
    pub time: Time,
    /// The size of the graph, if there is one.
    pub graph: Option<GraphSize>,
    /// Each problem for which a run chose an algorithm.
    #[serde(default)]
    pub tuning: Vec<Tuning>,
}

impl Report {
    /// Analyses a recording.
    pub fn of(recording: &Recording) -> Self {
        let memory: Vec<_> = recording.memory.iter().map(|memory| Memory::of(recording, memory)).collect();
        let graph = recording.graph().map(|graph| GraphSize {
            nodes: graph.ops().count() as u64,
            data_edges: graph.ops().map(|(_, node)| node.inputs.len() as u64).sum(),
            macs: recording.model_costs.and_then(|costs| costs.macs),
            parameter_bytes: recording.model_costs.and_then(|costs| costs.parameter_bytes),
            peak_activation_bytes: recording.model_costs.and_then(|costs| costs.peak_activation_bytes),
            tensors: recording.tensor_census.map(|census| census.tensors),
            storages: recording.tensor_census.map(|census| census.storages),
            storage_bytes: recording.tensor_census.map(|census| census.storage_bytes),
        });
        Self {
            file: recording.file.clone(),
            format: recording.format,
            warnings: recording.warnings().to_vec(),
            memory,
            time: time::time(recording),
            tuning: recording.tuning.clone(),
            graph,
        }
    }

    /// The position in `memory` of the device to look at first: one that ran out, else the one with the highest peak.
    pub fn main_device(&self) -> Option<usize> {
        let urgency = |(_, memory): &(usize, &Memory)| (!memory.ooms.is_empty(), memory.peak.in_use());
        self.memory.iter().enumerate().rev().max_by_key(urgency).map(|(position, _)| position)
    }
}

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
    /// When `live_at_peak` is taken.
    pub peak_at: Moment,
    /// The recording's last moment.
    pub end: Moment,
    /// What is live at the first peak of requested bytes, or of allocated bytes if the source has only those.
    pub live_at_peak: Live,
    /// Every request that failed.
    pub ooms: Vec<Oom>,
}

impl Memory {
    fn of(recording: &Recording, memory: &DeviceMemory) -> Self {
        let (moment, peak) = levels::peak(memory);

        Self {
            device: memory.device.clone(),
            basis: memory.requested_basis.or(memory.allocated_basis).unwrap_or_default(),
            allocated_basis: memory.allocated_basis,
            reserved_basis: memory.reserved_basis,
            peak: peak.known(memory),
            peak_at: Moment { events: levels::events_until(moment), time_ns: memory.time_ns(moment) },
            end: Moment { events: memory.events.len() as u64, time_ns: memory.duration_ns() },
            live_at_peak: holders::live_after(recording, memory, moment),
            ooms: ooms::ooms(recording, memory),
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

/// A request that failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Oom {
    /// The size of the request.
    pub requested_bytes: u64,
    /// The stream that it was made on, numbered by first use; 0 is the default stream.
    pub stream: u32,
    /// Why it failed.
    pub cause: OomCause,
    /// The bytes of the blocks that were live.
    pub allocated_bytes: u64,
    /// The bytes that the allocator held but was not using.
    pub cached_bytes: u64,
    /// The bytes that the device had free.
    pub device_free_bytes: Option<u64>,
    /// The time since the recording began.
    pub time_ns: Option<u64>,
    /// The user's source line that made it, as `path:line`.
    pub site: Option<String>,
}

impl fmt::Display for Oom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [request, live, cached] = [self.requested_bytes, self.allocated_bytes, self.cached_bytes].map(format_bytes);
        write!(f, "A request for {request} failed with {live} in use, {cached} cached")?;
        if let Some(free) = self.device_free_bytes {
            write!(f, " and {} free on the device", format_bytes(free))?;
        }
        f.write_str(match self.cause {
            OomCause::Fragmentation => ". That is fragmentation: there was enough, but not in one piece.",
            OomCause::Capacity => ". There was not enough left.",
        })
    }
}

/// Why a request failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum OomCause {
    /// The cached and the free bytes together were too few.
    Capacity,
    /// The cached and the free bytes together would have held it.
    Fragmentation,
}

/// Where the time went. Each list has the costliest first.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Time {
    /// The steps, if the source marks them. Every other figure here is their total, without warm-up.
    pub steps: Option<Steps>,
    /// The self time of all ops together.
    pub op_ns: Option<u64>,
    /// How long at least one kernel or copy was running.
    pub gpu_busy_ns: Option<u64>,
    /// By op type.
    pub top_ops: Vec<OpTime>,
    /// By kernel name.
    pub top_kernels: Vec<TotalTime>,
    /// By graph node.
    pub top_nodes: Vec<NodeTime>,
}

/// How long the steps took.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Steps {
    /// How many there are, without warm-up.
    pub count: u64,
    /// The time of the middle one.
    pub median_ns: u64,
    /// The time of the fastest.
    pub fastest_ns: u64,
    /// The time of the slowest.
    pub slowest_ns: u64,
    /// How many steps of warm-up came before them.
    pub warm_up_count: u64,
    /// The time of those together.
    pub warm_up_ns: u64,
}

/// The time of one type of op.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OpTime {
    /// The op type.
    pub name: String,
    /// How often it ran.
    pub count: u64,
    /// Its time on the host, without that of the ops it called.
    pub self_ns: u64,
}

/// The time of one graph node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NodeTime {
    /// Its name.
    pub name: String,
    /// How often it ran. A cost graph does not tell, and gives only the longest run.
    pub count: Option<u64>,
    /// The time of those runs.
    pub total_ns: u64,
}

/// The time of one kernel.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TotalTime {
    /// Its name.
    pub name: String,
    /// How often it ran.
    pub count: u64,
    /// The time of all those runs.
    pub total_ns: u64,
}

/// The size of a graph.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GraphSize {
    /// The number of ops.
    pub nodes: u64,
    /// The number of tensors that pass from one op to another.
    pub data_edges: u64,
    /// The multiply-adds of one run, for a format that tells them.
    pub macs: Option<u64>,
    /// The bytes of the weights, for a format that tells them.
    pub parameter_bytes: Option<u64>,
    /// The peak of live activations, for a format that tells it.
    pub peak_activation_bytes: Option<u64>,
    /// The number of tensor ids in an Execution Trace.
    pub tensors: Option<u64>,
    /// The number of its storage ids.
    pub storages: Option<u64>,
    /// The largest size of each of those, summed. It is no peak.
    pub storage_bytes: Option<u64>,
}
