//! The one model that every source fills and every analysis reads. It holds facts only, and no conclusions.

mod annotation;
mod basis;
mod builder;
mod coverage;
mod dry_run;
mod execution;
mod format;
mod held_segments;
mod keeper;
pub(crate) mod levels;
mod memory;
mod memory_types;
mod role;
mod source;
mod spans;
mod stacks;
mod streams;
pub(crate) mod tuning;
mod warning_kinds;
mod warnings;
mod workloads;

pub use annotation::Annotation;
pub use basis::Basis;
pub(crate) use builder::{DeviceIndex, RecordingBuilder};
pub use coverage::{Coverage, MemoryCoverage};
pub(crate) use dry_run::DryRun;
pub use dry_run::{DryRunEnding, DryRunEstimates};
pub use execution::{Buffer, Execution, Produced, Reference};
pub(crate) use execution::{ExecutionId, ProfilerIds};
pub use format::Format;
pub(crate) use held_segments::HeldSegments;
pub(crate) use keeper::KeptStack;
pub use keeper::{Keeper, KeeperKind};
pub(crate) use memory::{
    Allocation, AllocationId, AnnotationId, EventIndex, FailedRequest, MemoryEvent, MemoryHistory, PhaseMark, Segment,
    TooMuchMemory,
};
pub use memory_types::{MemoryType, NodeTypes};
pub use role::Role;
pub use source::PytorchSettings;
pub(crate) use source::{Accelerator, AllocatorKind, Framework};
pub(crate) use spans::{NodeNumber, RecordedStep, Span, SpanId, SpanKind, parents_first};
pub(crate) use stacks::{Frame, FrameId, StackId, StackNode, Stacks};
pub(crate) use streams::StreamNumbers;
pub use warning_kinds::{Severity, WarningKind};
pub use warnings::Warning;
pub(crate) use warnings::Warnings;
pub use workloads::Category;
pub(crate) use workloads::{Collective, CountedWorkload, Operand, ProductSize, Workload, WorkloadId, Workloads};

pub(crate) use crate::strings::{Strings, Symbol};
pub(crate) use crate::units::MAX_BYTES;

use crate::graph::{Graph, NodeId};
use crate::id_vec::IdVec;
use std::collections::BTreeMap;
use tuning::Tuning;

/// Counts of all the tensors that a source names, whether or not they were live together.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TensorCounts {
    pub(crate) tensors: u64,
    pub(crate) storages: u64,
    pub(crate) storage_bytes: u64,
}

/// What one run of a model would cost, from its shapes.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ModelCosts {
    pub(crate) macs: Option<u64>,
    pub(crate) parameter_bytes: Option<u64>,
    pub(crate) peak_activation_bytes: Option<u64>,
    pub(crate) weight_bytes: Option<u64>,
    pub(crate) macs_at_least: Option<u64>,
    pub(crate) peak_activation_bytes_at_least: Option<u64>,
}

/// Everything that one source tells about one run. Times count from the recording's first event.
#[derive(Debug)]
pub struct Recording {
    pub(crate) file: String,
    pub(crate) format: Format,
    /// The framework that ran the program, if the source tells.
    pub(crate) framework: Option<Framework>,
    /// The allocator that served the program, if the source tells.
    pub(crate) allocator: Option<AllocatorKind>,
    /// The settings of PyTorch's allocator. Only a snapshot records them.
    pub(crate) pytorch_settings: Option<PytorchSettings>,
    /// The process's number in a job of several.
    pub(crate) rank: Option<u32>,
    /// How many processes that job has, if the source tells.
    pub(crate) world_size: Option<u32>,
    /// The operating system's id for the process.
    pub(crate) process_id: Option<i64>,
    /// The moment that all times count from, if the source has a wall clock.
    pub(crate) origin_unix_ns: Option<u64>,
    /// It is set if a virtual GPU stood in for the card.
    pub(crate) dry_run: Option<DryRun>,
    /// The plan that this dry run was the start of, as JSON.
    pub(crate) plan: Option<String>,
    /// It is set if `highwater record` made the recording.
    pub(crate) coverage: Option<Coverage>,
    /// The accelerator that did the work, if the source describes it.
    pub(crate) accelerator: Option<Accelerator>,

    pub(crate) strings: Strings,
    pub(crate) stacks: Stacks,
    pub(crate) annotations: IdVec<AnnotationId, Annotation>,
    /// One history for each device.
    pub(crate) memory: Vec<MemoryHistory>,

    pub(crate) spans: Vec<Span>,
    pub(crate) steps: Vec<RecordedStep>,
    /// The names of the threads and streams, if the source tells them apart.
    pub(crate) tracks: Vec<Symbol>,
    pub(crate) workloads: Workloads,

    pub(crate) graph: Option<Graph>,
    /// Where each node's tensors would be if the graph ran on a GPU.
    pub(crate) memory_types: Option<Vec<NodeTypes>>,
    pub(crate) executions: Vec<(NodeId, Execution)>,
    /// The ids of each execution, in a PyTorch trace that is not yet joined. They are not stored.
    pub(crate) profiler_ids: Vec<ProfilerIds>,
    /// False if one execution stands for all the runs of its node, and has their largest costs.
    pub(crate) has_every_execution: bool,
    /// Whether the executions have outputs but no durations.
    pub(crate) is_untimed: bool,
    pub(crate) tensor_counts: Option<TensorCounts>,
    pub(crate) model_costs: Option<ModelCosts>,
    /// A model's named input dimensions, with the sizes that they were given.
    pub(crate) dims: BTreeMap<String, Option<u64>>,

    pub(crate) tuning: Vec<Tuning>,
    pub(crate) warnings: Warnings,
}

impl Recording {
    /// Whether `record` looked at the program's arrays only between steps.
    pub(crate) fn is_sampled(&self) -> bool {
        self.coverage.as_ref().is_some_and(|coverage| coverage.memory == MemoryCoverage::BetweenSteps)
    }

    /// An empty recording, with the framework and the allocator that the format implies.
    pub(crate) fn new(format: Format) -> Self {
        Self {
            file: String::new(),
            format,
            framework: format.framework(),
            allocator: format.allocator(),
            pytorch_settings: None,
            rank: None,
            world_size: None,
            process_id: None,
            origin_unix_ns: None,
            dry_run: None,
            plan: None,
            coverage: None,
            accelerator: None,
            strings: Strings::default(),
            stacks: Stacks::default(),
            annotations: IdVec::default(),
            memory: Vec::new(),
            spans: Vec::new(),
            steps: Vec::new(),
            tracks: Vec::new(),
            workloads: Workloads::default(),
            graph: None,
            memory_types: None,
            executions: Vec::new(),
            profiler_ids: Vec::new(),
            has_every_execution: true,
            is_untimed: false,
            tensor_counts: None,
            model_costs: None,
            dims: BTreeMap::new(),
            tuning: Vec::new(),
            warnings: Warnings::default(),
        }
    }

    /// For an importer that learns the format only from the content. The framework and the allocator follow it.
    pub(crate) fn set_format(&mut self, format: Format) {
        self.format = format;
        self.framework = format.framework();
        self.allocator = format.allocator();
    }

    /// The name under which the recording was read.
    pub fn file(&self) -> &str {
        &self.file
    }

    /// The kind of file that the recording was read from.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The process's number in a job of several, if the source or its name tells.
    pub fn rank(&self) -> Option<u32> {
        self.rank
    }

    /// The program's graph, if the source has one.
    pub fn graph(&self) -> Option<&Graph> {
        self.graph.as_ref()
    }

    /// Each run of a node of [`Recording::graph`]. A node in a loop has several. Runs during warm-up are left out.
    pub fn executions(&self) -> impl Iterator<Item = (NodeId, &Execution)> {
        self.executions
            .iter()
            .filter(|(_, execution)| !execution.is_inside_function && !execution.is_warm_up)
            .map(|(node, execution)| (*node, execution))
    }

    /// What was missing or odd in the source.
    pub fn warnings(&self) -> &[Warning] {
        self.warnings.as_slice()
    }

    pub(crate) fn is_from_pytorch(&self) -> bool {
        self.framework == Some(Framework::Pytorch)
    }

    /// Whether the memory is a list of the arrays that JAX held at one moment, which says nothing about the peak.
    pub(crate) fn is_list_of_live_arrays(&self) -> bool {
        self.framework == Some(Framework::Xla)
            && self.warnings().iter().any(|warning| warning.is(WarningKind::NoHistory))
    }

    /// The costs of a model whose shapes were inferred. Of a TensorFlow model, only the weights are known.
    pub(crate) fn inferred_costs(&self) -> Option<ModelCosts> {
        if self.framework == Some(Framework::Tensorflow) { None } else { self.model_costs }
    }

    /// When the last span ends, or 0 if there is none. This reads every span.
    pub(crate) fn spans_end_ns(&self) -> u64 {
        self.spans.iter().map(Span::end_ns).max().unwrap_or(0)
    }

    /// Sets the graph. If there is none, this also drops every reference to a node that an importer has made.
    pub(crate) fn set_graph(&mut self, graph: Option<Graph>) {
        self.graph = graph;
        if self.graph.is_some() {
            return;
        }
        self.executions.clear();
        self.memory_types = None;
        self.workloads.of_nodes.clear();
        for span in &mut self.spans {
            span.node = None;
        }
        for memory in &mut self.memory {
            for allocation in memory.allocations.rows_mut() {
                allocation.node = None;
                allocation.execution = None;
            }
        }
    }

    /// Whether anything is known of a run of the graph's nodes.
    pub(crate) fn has_run(&self) -> bool {
        self.executions().next().is_some() || self.spans.iter().any(|span| span.node.is_some())
    }

    /// Adds a thread or a stream and returns its number. Once the numbers run out, all further tracks share the last.
    pub(crate) fn add_track(&mut self, name: &str) -> u16 {
        let Ok(track) = u16::try_from(self.tracks.len()) else {
            self.warnings.add(WarningKind::TooManyThreads, || {
                "The trace has over 65,535 threads. The rest are merged, so their self times are wrong.".into()
            });
            return u16::MAX;
        };
        self.tracks.push(self.strings.intern(name));
        track
    }

    pub(crate) fn is_empty(&self) -> bool {
        let has_ops = self.graph().is_some_and(|graph| graph.iter_ops().next().is_some());
        self.spans.is_empty() && self.memory.iter().all(MemoryHistory::is_empty) && !has_ops
    }
}
