//! The answers for one recording, as plain data. Serialized, a [`Report`] is one entry of `highwater report --json`.
//!
//! Bytes and nanoseconds are whole numbers, and what the recording does not tell is `None`.

mod advice;
mod dry_run;
mod findings;
mod job;
mod memory;
mod missing;
mod options;
mod placement;
mod rank_waits;

pub use crate::analysis::results::{
    Block, Bytes, CriticalPath, Evidence, Gap, GpuTime, Holder, Leak, LeakKind, Live, Moment, NodeTime, Oom, OomCause,
    OpTime, PathNode, Phase, PinnedSegment, Role, RoleShare, Share, StepSource, Steps, StepsFound, Time, TotalTime,
};
pub use crate::analysis::results::{Bound, CategoryTime, ModuleTime, OpShapeTime, Ratio, Roofline};
pub use crate::analysis::results::{CollectiveTime, DataLoading, IdleCause, Loader};
pub use crate::analysis::results::{Communication, HostSync, IdleTime, TimedOn};
pub use crate::recording::{Category, Coverage, DryRunEnding, DryRunEstimates, Keeper, KeeperKind, MemoryCoverage};
pub(crate) use dry_run::least_room;
pub use dry_run::{DryRunStep, DryRunVerdict};
pub use findings::{Finding, FindingKind};
pub use job::{Job, Rank, Spread, Straggler};
pub use memory::Memory;
pub use missing::Missing;
#[doc(hidden)]
pub use missing::MissingKind;
pub use options::{At, Options, ParseAtError};
pub use placement::{PlacedNode, Placement, TensorCopy};
pub use rank_waits::CollectiveWait;
pub(crate) use rank_waits::RankSeries;

use crate::analysis::time::{calls::TimedCalls, roofline};
use crate::analysis::{self, Analysis, AnalysisCache};
use crate::frameworks::pytorch::CPU_DEVICE;
use crate::frameworks::tensorflow;
use crate::graph::Graph;
use crate::recording::tuning::Tuning;
use crate::recording::{Framework, ModelCosts, Workload};
use crate::units::format_bytes;
use crate::{Format, Recording, Warning, WarningKind};
use serde::{Deserialize, Serialize};

/// A GPU counts as doing a program's work if its peak is at least one part in this many of the CPU's.
const WORKING_GPU_PARTS: u64 = 100;

/// The reports of several recordings, in order.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reports {
    /// One report for each recording.
    pub recordings: Vec<Report>,
    /// How the ranks differ, if the recordings are of several.
    pub job: Option<Job>,
}

impl FromIterator<Report> for Reports {
    fn from_iter<I: IntoIterator<Item = Report>>(reports: I) -> Self {
        let recordings: Vec<_> = reports.into_iter().collect();
        Self { job: Job::of(recordings.iter().filter_map(Rank::of)), recordings }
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
    /// The process's number in a job of several.
    pub rank: Option<u32>,
    /// How many processes that job has, if the source tells.
    #[serde(default)]
    pub world_size: Option<u32>,
    /// When its times count from, if the source has a wall clock.
    pub origin_unix_ns: Option<u64>,
    /// What is wrong, the most important first.
    pub findings: Vec<Finding>,
    /// The questions that the recording cannot answer, with what to record instead.
    pub missing: Vec<Missing>,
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
    /// The verdict, if the recording comes from a dry run.
    #[serde(default)]
    pub dry_run: Option<DryRunVerdict>,
    /// Which parts of the run were seen, if `highwater record` made the recording.
    #[serde(default)]
    pub coverage: Option<Coverage>,
}

impl Report {
    /// Analyses a recording.
    pub fn of(recording: &Recording) -> Self {
        Self::with(recording, &Options::default())
    }

    /// Analyses a recording with options, such as the size of the device or a moment to look at.
    pub fn with(recording: &Recording, options: &Options) -> Self {
        Self::from_analysis(Analysis::new(recording, &AnalysisCache::new(recording)), options)
    }

    pub(crate) fn from_analysis(analysis: Analysis, options: &Options) -> Self {
        let recording = analysis.recording;
        let memory: Vec<_> = analysis.devices().map(|device| Memory::of(device, options)).collect();
        let mut time = analysis::time::time(analysis, options.rows);
        let card = options.card.or_else(|| roofline::recorded_card(recording));
        let calls = TimedCalls::of(analysis);
        analysis::time::add_work(&mut time, analysis, &calls, card, options.rows);
        let mut warnings = recording.warnings().to_vec();
        warnings.extend(device_too_small(&memory, options));
        let mut report = Self {
            file: recording.file.clone(),
            format: recording.format,
            rank: recording.rank,
            world_size: recording.world_size,
            origin_unix_ns: recording.origin_unix_ns,
            warnings,
            findings: findings::findings(analysis, &memory, &time, &calls, card),
            missing: missing::missing(recording, &memory, &time),
            memory,
            time,
            tuning: recording.tuning.clone(),
            graph: GraphSize::of(recording),
            dry_run: None,
            coverage: recording.coverage.clone(),
        };
        if let Some(device) = report.main_device()
            && let Some(verdict) = DryRunVerdict::of(recording, device, &report.memory[device])
        {
            verdict.qualify_failure(&report.memory[device], &mut report.findings);
            report.dry_run = Some(verdict);
        }
        report
    }

    /// The position in `memory` of the device to look at first: one that ran out, else the one with the highest peak.
    pub fn main_device(&self) -> Option<usize> {
        // `max_by_key` takes the last of equal devices, so reversing them makes it take the first.
        let last_to_first = self.memory.iter().enumerate().rev();
        let urgency = |memory: &Memory| {
            let ran_out = memory.fatal_failure().is_some();
            (ran_out, !self.is_host_of_gpu(memory), self.sampled_steps(memory), memory.most_bytes_seen())
        };
        let (position, _) = last_to_first.max_by_key(|(_, memory)| urgency(memory))?;
        Some(position)
    }

    /// The main device if it has this phase, and else the one with the highest peak in it. A profile's devices have none.
    pub(crate) fn device_with_phase(&self, name: &str) -> Option<usize> {
        let main_device = self.main_device();
        let candidates = self.memory.iter().enumerate().filter_map(|(position, memory)| {
            let phase = memory.phases.iter().find(|phase| phase.name == name)?;
            Some((position, phase.peak.in_use()))
        });
        let (position, _) = candidates.max_by_key(|(position, bytes)| (Some(*position) == main_device, *bytes))?;
        Some(position)
    }

    /// A recording of JAX or TensorFlow has some devices for the whole run, and others only for the profiled steps.
    fn sampled_steps(&self, memory: &Memory) -> Option<u64> {
        let is_sampled = self.coverage.as_ref()?.memory == MemoryCoverage::BetweenSteps;
        if is_sampled { Some(memory.steps.as_ref()?.count) } else { None }
    }

    /// Whether this is the CPU of a recorded program that works on a GPU. The CPU's peak may be the higher one, since
    /// a model is often loaded there first, but it is not the one that users ask about.
    pub(crate) fn is_host_of_gpu(&self, memory: &Memory) -> bool {
        let peak_bytes = |memory: &Memory| memory.peak.in_use().unwrap_or(0);
        let is_working_gpu =
            |other: &Memory| other.device != CPU_DEVICE && peak_bytes(other) >= peak_bytes(memory) / WORKING_GPU_PARTS;
        self.coverage.is_some() && memory.device == CPU_DEVICE && self.memory.iter().any(is_working_gpu)
    }
}

/// Warns if the device size that the user gave was set aside, because the allocator held more at a failure.
fn device_too_small(devices: &[Memory], options: &Options) -> Option<Warning> {
    let size = format_bytes(options.device_bytes?);
    let was_set_aside = devices.iter().flat_map(|memory| &memory.ooms).any(|oom| oom.device_bytes.is_none());
    if !was_set_aside {
        return None;
    }
    let message = format!("The allocator held more than the {size} given as the device's size. Check that size.");
    Some(Warning::new(WarningKind::DeviceTooSmall, message))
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
    /// The FLOPs of one run of each node, elementwise ops included. A loop's body counts once.
    #[serde(default)]
    pub flops: Option<u64>,
    /// The bytes that those runs must read and write.
    #[serde(default)]
    pub bytes_moved: Option<u64>,
    /// The bytes of the floating-point weights, for a format that tells them.
    pub parameter_bytes: Option<u64>,
    /// The peak of live activations, for a format that tells it.
    pub peak_activation_bytes: Option<u64>,
    /// The bytes of every constant that a node reads, of any type.
    #[serde(default)]
    pub weight_bytes: Option<u64>,
    /// A lower bound, where `macs` is unknown because some shapes or ops are.
    #[serde(default)]
    pub macs_at_least: Option<u64>,
    /// The same for `peak_activation_bytes`.
    #[serde(default)]
    pub peak_activation_bytes_at_least: Option<u64>,
    /// The number of tensor ids in an Execution Trace.
    pub tensors: Option<u64>,
    /// The number of its storage ids.
    pub storages: Option<u64>,
    /// The sum of each storage's largest size. This is not a peak, since they are not all live at once.
    pub storage_bytes: Option<u64>,
}

impl GraphSize {
    fn of(recording: &Recording) -> Option<Self> {
        let graph = recording.graph()?;
        let costs = recording.model_costs;
        let counts = recording.tensor_counts;
        Some(Self {
            nodes: graph.iter_ops().count() as u64,
            data_edges: graph.iter_ops().map(|(_, node)| node.inputs.len() as u64).sum(),
            macs: costs.and_then(|costs| costs.macs),
            flops: total_of_nodes(recording, |workload| workload.flops),
            bytes_moved: total_of_nodes(recording, |workload| workload.bytes),
            parameter_bytes: costs.and_then(|costs| costs.parameter_bytes),
            peak_activation_bytes: costs.and_then(|costs| costs.peak_activation_bytes),
            weight_bytes: costs.and_then(|costs| costs.weight_bytes),
            macs_at_least: costs.and_then(|costs| costs.macs_at_least),
            peak_activation_bytes_at_least: costs.and_then(|costs| costs.peak_activation_bytes_at_least),
            tensors: counts.map(|counts| counts.tensors),
            storages: counts.map(|counts| counts.storages),
            storage_bytes: counts.map(|counts| counts.storage_bytes),
        })
    }
}

/// Returns `None` if a model's shapes are incomplete or the amount of any product is unknown, since the sum would then
/// be far too low.
fn total_of_nodes(recording: &Recording, amount: fn(&Workload) -> Option<u64>) -> Option<u64> {
    let is_incomplete = |costs: ModelCosts| costs.macs.is_none() || costs.peak_activation_bytes.is_none();
    if (recording.inferred_costs().is_some_and(is_incomplete) || hides_work_in_functions(recording))
        && !recording.has_run()
    {
        return None;
    }
    let mut total: u64 = 0;
    for id in recording.workloads.of_nodes.iter().flatten() {
        let workload = &recording.workloads[*id];
        if amount(workload).is_none() && workload.category.is_some_and(Category::is_product) {
            return None;
        }
        total = total.saturating_add(amount(workload).unwrap_or(0));
    }
    if total > 0 { Some(total) } else { None }
}

/// Whether a TensorFlow graph has a loop, a branch or a call whose own nodes are not in it.
fn hides_work_in_functions(recording: &Recording) -> bool {
    let mut ops = recording.graph().into_iter().flat_map(Graph::iter_ops);
    recording.framework == Some(Framework::Tensorflow) && ops.any(|(_, node)| tensorflow::hides_its_work(node.op))
}
