//! Where the host and its accelerators wait for each other.

use serde::{Deserialize, Serialize};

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
