//! The one model that every importer fills and every analysis reads.

mod basis;
mod format;
mod held_segments;
mod joinable;
mod memory;
mod spans;
mod stacks;
mod streams;
mod strings;
mod warnings;

pub use basis::Basis;
pub use format::Format;
pub(crate) use held_segments::HeldSegments;
pub(crate) use joinable::{Call, Joinable};
pub(crate) use memory::{
    Allocation, AllocationId, AnnotationId, DeviceMemory, Event, EventIndex, MAX_BYTES, Oom, Segment, TooMuchMemory,
};
pub(crate) use spans::{NodeNumber, Span, SpanId, SpanKind, Step};
pub(crate) use stacks::{Frame, FrameId, StackId, Stacks};
pub(crate) use streams::StreamNumbers;
pub(crate) use strings::{Strings, Symbol};
pub use warnings::Warning;
pub(crate) use warnings::Warnings;

use crate::alloc::{Annotation, Policy, PytorchSettings};
use crate::analysis::{Derived, contexts::Contexts};
use crate::capture::ALLOCATOR_REPLACED;
use crate::cost::Execution;
use crate::graph::{Graph, NodeId};
use crate::memory_types::{DeviceKind, NodeTypes, TypedGraph};
use crate::table::Table;
use crate::tune::Tuning;

use std::collections::BTreeMap;

/// All the tensors that a source names, whether or not they were live together.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TensorCensus {
    pub(crate) tensors: u64,
    pub(crate) storages: u64,
    pub(crate) storage_bytes: u64,
}

/// What one run of a model would cost, from its shapes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ModelCosts {
    pub(crate) macs: Option<u64>,
    pub(crate) parameter_bytes: Option<u64>,
    pub(crate) peak_activation_bytes: Option<u64>,
}

/// Everything that one source tells about one run. Times count from the recording's first event.
#[derive(Debug)]
pub struct Recording {
    pub(crate) file: String,
    pub(crate) format: Format,
    /// The process's number in a job of several.
    pub(crate) rank: Option<u32>,
    /// When its times count from, if the source has a wall clock.
    pub(crate) origin_unix_ns: Option<u64>,
    pub(crate) strings: Strings,
    pub(crate) stacks: Stacks,
    pub(crate) annotations: Table<AnnotationId, Annotation>,
    pub(crate) memory: Vec<DeviceMemory>,
    /// Those of the allocator that made a snapshot.
    pub(crate) pytorch_settings: Option<PytorchSettings>,
    pub(crate) spans: Vec<Span>,
    pub(crate) steps: Vec<Step>,
    /// The names of the threads and streams, if the source tells them apart.
    pub(crate) tracks: Vec<Symbol>,
    pub(crate) graph: Option<Graph>,
    /// By node, as they would be on a GPU.
    pub(crate) memory_types: Option<Vec<NodeTypes>>,
    pub(crate) executions: Vec<(NodeId, Execution)>,
    /// False where one execution stands for all of a node's, with their largest costs.
    pub(crate) has_every_execution: bool,
    /// Whether the executions tell only their outputs.
    pub(crate) is_untimed: bool,
    pub(crate) tensor_census: Option<TensorCensus>,
    pub(crate) joinable: Joinable,
    pub(crate) model_costs: Option<ModelCosts>,
    /// A model's named input dimensions, with the sizes that they were given.
    pub(crate) dims: BTreeMap<String, Option<u64>>,
    pub(crate) tuning: Vec<Tuning>,
    pub(crate) warnings: Warnings,
    pub(crate) contexts: Derived<Contexts>,
    pub(crate) spans_end_ns: Derived<u64>,
}

impl Recording {
    pub(crate) fn new(format: Format) -> Self {
        Self {
            file: String::new(),
            format,
            rank: None,
            origin_unix_ns: None,
            strings: Strings::default(),
            stacks: Stacks::default(),
            annotations: Table::default(),
            memory: Vec::new(),
            pytorch_settings: None,
            spans: Vec::new(),
            steps: Vec::new(),
            graph: None,
            memory_types: None,
            executions: Vec::new(),
            has_every_execution: true,
            tracks: Vec::new(),
            is_untimed: false,
            tensor_census: None,
            joinable: Joinable::Nothing,
            model_costs: None,
            dims: BTreeMap::new(),
            tuning: Vec::new(),
            warnings: Warnings::default(),
            contexts: Derived::default(),
            spans_end_ns: Derived::default(),
        }
    }

    /// The name under which it was read.
    pub fn file(&self) -> &str {
        &self.file
    }

    /// The kind of file that it was read from.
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

    /// The graph with the memory type of each tensor, if the source describes its nodes well enough to tell.
    pub fn typed_graph(&self, device: DeviceKind) -> Option<TypedGraph> {
        let types = self.memory_types.as_ref()?;
        Some(TypedGraph::new(self.graph.clone()?, device, |id, _| types[id.index()].clone()))
    }

    /// Each run of a node of [`Recording::graph`]. A node in a loop has several. Those of warm-up are left out.
    pub fn executions(&self) -> impl Iterator<Item = (NodeId, &Execution)> {
        self.executions
            .iter()
            .filter(|(_, execution)| !execution.is_namesake && !execution.is_warm_up)
            .map(|(node, execution)| (*node, execution))
    }

    /// What was missing or odd in the source.
    pub fn warnings(&self) -> &[Warning] {
        self.warnings.as_slice()
    }

    /// It holds for a recording that was exported and read again, too.
    pub(crate) fn is_from_pytorch(&self) -> bool {
        self.pytorch_settings.is_some()
            || self.tensor_census.is_some()
            || self.graph().is_some_and(|graph| graph.ops().any(|(_, node)| node.op.starts_with("aten::")))
    }

    /// The recorded allocator, or else the nearest model of it.
    pub(crate) fn likely_policy(&self) -> Policy {
        let is_own_run = self.graph().is_some_and(|graph| graph.nodes().any(|(_, node)| node.op == "initializer"))
            && self.format == Format::Highwater
            && self.model_costs.is_none();
        match () {
            () if self.warnings().iter().any(|warning| warning.code == ALLOCATOR_REPLACED) => Policy::Highwater,
            // Bare requests come from PyTorch's snapshots, if from anywhere.
            () if self.is_from_pytorch() || self.graph.is_none() => {
                Policy::Pytorch(self.pytorch_settings.clone().unwrap_or_default())
            }
            () if is_own_run => Policy::Highwater,
            () => Policy::Bfc { allow_growth: false },
        }
    }

    pub(crate) fn contexts(&self) -> &Contexts {
        self.contexts.get_or_init(|| Contexts::of(self))
    }

    pub(crate) fn spans_end_ns(&self) -> u64 {
        *self.spans_end_ns.get_or_init(|| self.spans.iter().map(Span::end_ns).max().unwrap_or(0))
    }

    /// To be called on changing a recording that may have been analysed.
    pub(crate) fn forget_derived(&mut self) {
        (self.contexts, self.spans_end_ns) = Default::default();
        self.memory.iter_mut().for_each(|memory| memory.attribution = Derived::default());
    }

    /// For an importer that has already named nodes: without a graph, nothing may refer to one.
    pub(crate) fn settle_graph(&mut self, graph: Option<Graph>) {
        if graph.is_none() {
            (self.executions, self.memory_types) = Default::default();
            self.spans.iter_mut().for_each(|span| span.node = None);
            self.memory.iter_mut().flat_map(|memory| memory.allocations.rows_mut()).for_each(|block| block.node = None);
        }
        self.graph = graph;
    }

    /// Whether anything is known of a run of the graph's nodes.
    pub(crate) fn has_run(&self) -> bool {
        self.executions().next().is_some() || self.spans.iter().any(|span| span.node.is_some())
    }

    /// Past the most that there can be, the rest share the last.
    pub(crate) fn add_track(&mut self, name: &str) -> u16 {
        let Ok(track) = u16::try_from(self.tracks.len()) else {
            self.warnings.add("too-many-threads", || {
                "Threads past the first 65,535 are taken as one, so their self times are wrong.".into()
            });
            return u16::MAX;
        };
        self.tracks.push(self.strings.intern(name));
        track
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.spans.is_empty()
            && self.memory.iter().all(DeviceMemory::is_empty)
            && self.graph.as_ref().is_none_or(|graph| graph.ops().next().is_none())
    }
}
