//! Where the host and its accelerators wait for each other.

use serde::{Deserialize, Serialize};
use std::fmt;

/// The host's waits for a device at one op and line.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HostSync {
    /// The op that waits, or the runtime call if it lies in no op.
    pub op: String,
    /// The line that calls it, as `path:line`, if the source has stacks.
    pub site: Option<String>,
    /// How often it waited.
    pub count: u64,
    /// The time of those waits.
    pub total_ns: u64,
    /// The idle time of a device that they caused. It is 0 for waits after which the device has enough to do.
    #[serde(default)]
    pub idle_ns: u64,
    /// The position of its longest wait among the recording's spans.
    pub span: u32,
}

/// Why an accelerator was idle. The four parts add up to its idle time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct IdleTime {
    /// The host was loading data.
    pub data_loading_ns: u64,
    /// A host sync had emptied the queue, and the host had yet to fill it again.
    pub sync_ns: u64,
    /// The host was launching work more slowly than the accelerator finished it.
    pub launch_ns: u64,
    /// The host was doing something else.
    pub other_ns: u64,
}

impl IdleTime {
    /// Each cause with its time.
    pub fn parts(&self) -> [(IdleCause, u64); 4] {
        [
            (IdleCause::DataLoading, self.data_loading_ns),
            (IdleCause::Sync, self.sync_ns),
            (IdleCause::Launch, self.launch_ns),
            (IdleCause::Other, self.other_ns),
        ]
    }
}

/// One of the parts of [`IdleTime`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum IdleCause {
    /// The host was loading data.
    DataLoading,
    /// A host sync had emptied the queue.
    Sync,
    /// The host was launching work.
    Launch,
    /// The host was doing something else.
    Other,
}

impl fmt::Display for IdleCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::DataLoading => "data loading",
            Self::Sync => "host syncs",
            Self::Launch => "launch overhead",
            Self::Other => "other host work",
        })
    }
}

/// The program's waits for its next batch.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DataLoading {
    /// What delivers the batches.
    pub loader: Loader,
    /// How many batches it delivered.
    pub count: u64,
    /// The time that the host waited for them.
    pub total_ns: u64,
    /// The mean wait in a step while the busiest accelerator had nothing to do, or all of it if no steps are marked.
    pub exposed_ns: u64,
    /// The time that `exposed_ns` is a part of: from one step to the next, or the whole recording.
    pub period_ns: u64,
}

/// What delivers a program's batches.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Loader {
    /// PyTorch's `DataLoader`, in the training process itself.
    SingleProcess,
    /// PyTorch's `DataLoader`, with worker processes.
    Workers,
    /// TensorFlow's `tf.data`.
    TfData,
}

/// The runs of one kind of collective at one size.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CollectiveTime {
    /// The kind, such as `all-reduce`, or the kernel's name if that tells no kind.
    pub name: String,
    /// The larger of one run's input and output, if the source tells it.
    pub bytes: Option<u64>,
    /// How many ranks take part, if the source tells it.
    pub ranks: Option<u32>,
    /// How often it ran.
    pub count: u64,
    /// The time of those runs, which includes waiting for other ranks.
    pub total_ns: u64,
    /// The time of the fastest run, which waited least.
    pub fastest_ns: u64,
    /// The bytes of all runs over their time. NCCL calls this the algorithm bandwidth.
    pub bytes_per_second: Option<u64>,
    /// The rate at which each rank must send for that, which compares with a link's. NCCL calls this the bus bandwidth.
    pub bus_bytes_per_second: Option<u64>,
}

/// The runs of one kind of collective in one process group and step, in order. Each rank of the group has the same.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct CollectiveSeries {
    pub(crate) key: SeriesKey,
    pub(crate) durations_ns: Vec<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct SeriesKey {
    /// The step's position among the timed ones. It is 0 if the recording marks no steps.
    pub(crate) step: usize,
    pub(crate) group: Option<String>,
    pub(crate) name: &'static str,
}
