//! Where the time went.

use super::{CategoryTime, ModuleTime, OpShapeTime, Roofline};
use super::{CollectiveSeries, CollectiveTime, DataLoading, HostSync, IdleCause, IdleTime};
use crate::Basis;
use crate::frameworks::gpu_libraries;
use serde::{Deserialize, Serialize};

/// Where the time went. Each list has the costliest first.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Time {
    /// The steps, if the source marks them. Other figures are their total without warm-up, unless they say so.
    pub steps: Option<Steps>,
    /// The self time of all ops together, on the host.
    pub op_ns: Option<u64>,
    /// The host's time in calls to an accelerator's runtime or driver, which is not part of `op_ns`.
    #[serde(default)]
    pub runtime_call_ns: Option<u64>,
    /// The sum of all kernels' times, on all devices, without work left over from before the recording.
    #[serde(default)]
    pub kernel_ns: Option<u64>,
    /// How long at least one kernel or copy was running on the busiest device.
    pub gpu_busy_ns: Option<u64>,
    /// How the busiest device's time divides, if the source has kernels.
    pub gpu: Option<GpuTime>,
    /// How each accelerator's time divides, in order of name.
    #[serde(default)]
    pub devices: Vec<GpuTime>,
    /// The time in collectives, if there are any.
    #[serde(default)]
    pub communication: Option<Communication>,
    /// The critical path of one step, if the source has a graph with edges and times.
    pub critical_path: Option<CriticalPath>,
    /// The op types that took the longest.
    pub top_ops: Vec<OpTime>,
    /// The calls to an accelerator's runtime or driver, such as `cudaMalloc`, that took the longest.
    #[serde(default)]
    pub top_runtime_calls: Vec<TotalTime>,
    /// The kernels that took the longest, over all devices.
    pub top_kernels: Vec<TotalTime>,
    /// The graph nodes that took the longest.
    pub top_nodes: Vec<NodeTime>,
    /// The time of each kind of work.
    #[serde(default)]
    pub categories: Vec<CategoryTime>,
    /// The ops that took the longest, with a row for each set of input shapes.
    #[serde(default)]
    pub top_op_shapes: Vec<OpShapeTime>,
    /// The modules that took the longest.
    #[serde(default)]
    pub top_modules: Vec<ModuleTime>,
    /// A step's FLOPs against the card's rates, if shapes are known.
    #[serde(default)]
    pub roofline: Option<Roofline>,
    /// The host's waits for a device.
    #[serde(default)]
    pub syncs: Vec<HostSync>,
    /// The waits for batches, if the source shows a data loader.
    #[serde(default)]
    pub data_loading: Option<DataLoading>,
}

impl Time {
    /// The time of a step, or of all the recorded work if the source marks no steps.
    pub(crate) fn step_or_whole_ns(&self) -> u64 {
        match (&self.steps, &self.gpu) {
            (Some(steps), _) => steps.median_ns,
            (None, Some(device)) if self.kernel_ns.is_some() => {
                (device.busy_ns + device.idle_ns).saturating_sub(device.left_over_ns)
            }
            (None, _) => self.op_ns.unwrap_or(0),
        }
    }

    /// What a sentence about a device begins with. The device's name is needed only among several.
    pub(crate) fn subject_for(&self, device: &GpuTime) -> String {
        match &device.device {
            Some(name) if self.devices.len() > 1 => name.clone(),
            _ => format!("The {}", device.noun()),
        }
    }
}

/// A process's time in collectives: on the accelerator that communicates most, or else on the host.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Communication {
    /// How long at least one collective was running, without work left over from before the recording.
    pub total_ns: u64,
    /// The part of that in a typical step, or all of it if the source marks no steps.
    pub step_ns: u64,
    /// Whether the host carried the collectives out, as it does for gloo.
    pub is_on_host: bool,
    /// The collectives by kind and size, the costliest first.
    #[serde(default)]
    pub collectives: Vec<CollectiveTime>,
    /// What a job matches across its ranks.
    #[serde(skip)]
    pub(crate) series: Vec<CollectiveSeries>,
}

/// Where a node's time was measured.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum TimedOn {
    /// It is the op's time on the host.
    Host,
    /// It is the time of the kernels and copies that the op launched.
    Device,
}

/// How long the steps took. A step lasts until the accelerators have finished the work that it launched.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Steps {
    /// How many there are, without warm-up.
    pub count: u64,
    /// The median time of a step.
    pub median_ns: u64,
    /// The time of the fastest step.
    pub fastest_ns: u64,
    /// The time of the slowest step.
    pub slowest_ns: u64,
    /// The median time that the host spends in a step, which is less where it runs ahead of an accelerator.
    #[serde(default)]
    pub host_median_ns: u64,
    /// How many steps of warm-up came before them.
    pub warm_up_count: u64,
    /// The total time of the warm-up steps.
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
    /// Where that time was measured, if the source shows it.
    #[serde(default)]
    pub timed_on: Option<TimedOn>,
    /// How much longer it could take in a step before the critical path does.
    pub slack_ns: Option<u64>,
}

/// The time of one kernel, or of one runtime call.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TotalTime {
    /// Its name.
    pub name: String,
    /// How often it ran.
    pub count: u64,
    /// The time of all those runs.
    pub total_ns: u64,
    /// How many of the runs were launched before the recording began.
    #[serde(default)]
    pub left_over_count: u64,
    /// The time of those.
    #[serde(default)]
    pub left_over_ns: u64,
    /// A kernel's name without its arguments. No other kernel in the list has the same.
    #[serde(default)]
    pub short_name: Option<String>,
    /// The innermost op that launches the kernel, or the one for which it runs the longest if several do.
    #[serde(default)]
    pub op: Option<String>,
}

impl TotalTime {
    /// The time of the runs that were launched during the recording.
    pub(crate) fn own_ns(&self) -> u64 {
        self.total_ns.saturating_sub(self.left_over_ns)
    }
}

/// The longest chain of nodes that wait for one another in a step. No number of devices or threads could beat it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CriticalPath {
    /// The time of the chain.
    pub length_ns: u64,
    /// The time of all the graph's nodes in a step.
    pub all_nodes_ns: u64,
    /// Always estimated, since each node's runs count as one, and a loop's iterations as overlapping.
    pub basis: Basis,
    /// The whole chain, in order.
    pub nodes: Vec<PathNode>,
}

/// One node of a [`CriticalPath`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PathNode {
    /// Its name.
    pub name: String,
    /// The time of its runs in a step.
    pub total_ns: u64,
    /// Where that time was measured, if the source shows it.
    #[serde(default)]
    pub timed_on: Option<TimedOn>,
}

/// The time of one GPU or other accelerator, from the start of its first kernel or copy to the end of its last.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GpuTime {
    /// The device's name, such as `cuda:0` or `TPU:0`, if the source tells it.
    #[serde(default)]
    pub device: Option<String>,
    /// How the figures are known.
    pub basis: Basis,
    /// How long at least one kernel or copy was running.
    pub busy_ns: u64,
    /// How long no kernel or copy was running.
    pub idle_ns: u64,
    /// Why it was idle, if the source shows what the host did.
    #[serde(default)]
    pub idle: Option<IdleTime>,
    /// The same for a typical step, or for the whole recording if it marks no steps.
    #[serde(default)]
    pub step_idle: Option<IdleTime>,
    /// The part of the launch overhead that lies between kernels that were already queued. No faster host shortens it.
    #[serde(default)]
    pub queued_idle_ns: u64,
    /// The median time of a kernel.
    #[serde(default)]
    pub median_kernel_ns: Option<u64>,
    /// How long a kernel other than a collective was running.
    #[serde(default)]
    pub computing_ns: u64,
    /// How long a copy was running.
    #[serde(default)]
    pub copy_ns: u64,
    /// How much of the busy time went to work that was launched before the recording began.
    #[serde(default)]
    pub left_over_ns: u64,
    /// How long a collective, such as an all-reduce, was running.
    pub communication_ns: u64,
    /// How much of the communication did not overlap with another kernel.
    pub exposed_communication_ns: u64,
    /// The longest idle stretches, longest first.
    pub gaps: Vec<Gap>,
}

impl GpuTime {
    /// What to call the device: "GPU", "TPU" or "device".
    pub(crate) fn noun(&self) -> &'static str {
        gpu_libraries::accelerator_noun(self.device.as_deref())
    }
}

/// A stretch in which an accelerator had nothing to do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gap {
    /// The time since the recording began.
    pub start_ns: u64,
    /// Its length.
    pub duration_ns: u64,
    /// The op, call or annotation that the host was in, if one fills a tenth of the gap or more.
    pub host: Option<String>,
    /// The kernel or copy that ended it.
    pub next_kernel: String,
    /// What accounts for most of it, if the source shows what the host did.
    #[serde(default)]
    pub cause: Option<IdleCause>,
}
