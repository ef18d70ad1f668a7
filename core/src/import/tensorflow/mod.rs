//! TensorFlow's `RunMetadata`, its three parts on their own (step stats, a cost graph and a graph), and saved models.

mod cost_graph;
mod detect;
mod fields;
mod function_calls;
mod graph;
mod graph_file;
mod inlining;
mod linker;
mod memory;
mod older_memory;
mod records;
mod saved_model;
mod signatures;
mod step_nodes;
mod step_stats;
mod step_timeline;
mod weights;

pub(super) use detect::is_meta_graph_file;
pub(crate) use graph_file::GraphFile;

use super::error::Fault;
use super::protobuf::{Fields, Text, Wire};
use super::{Cause, Importer, Input, Options, limits};
use crate::cost::work::{self, NodeOutputs};
use crate::graph::{Graph, Node};
use crate::recording::{Format, ModelCosts, Recording, WarningKind, Warnings};
use crate::strings::Strings;
use crate::tensor::Shape;
use detect::{detect_binary, detect_text, message_name};
use graph::Partition;
use highwater_proto::tensorflow::{TensorShapeProto, cost_graph_def};
use step_stats::StepStats;
use weights::Weights;

const NS_PER_US: u64 = 1_000;

/// The nodes with which TensorFlow begins and ends every partition.
const SOURCE: &str = "_SOURCE";
const SINK: &str = "_SINK";

/// Reads the messages in protobuf's binary form.
pub(super) struct BinaryImporter;

impl Importer for BinaryImporter {
    fn detect(&self, head: &[u8]) -> Option<Format> {
        detect_binary(head)
    }

    fn read(&self, input: &mut Input<'_>, format: Format, _: &Options) -> Result<Recording, Fault> {
        read_message(format, &mut Wire::new(input))
    }
}

/// Reads the messages in protobuf's text form.
pub(super) struct TextImporter;

impl Importer for TextImporter {
    fn detect(&self, head: &[u8]) -> Option<Format> {
        detect_text(head)
    }

    fn read(&self, input: &mut Input<'_>, format: Format, _: &Options) -> Result<Recording, Fault> {
        read_message(format, &mut Text::new(input, message_name(format)))
    }
}

fn read_message(format: Format, message: &mut dyn Fields) -> Result<Recording, Fault> {
    let mut recording = Recording::new(format);
    let mut parts = RunParts::default();
    let result = match format {
        Format::TensorflowStepStats => parts.step_stats.read(message, &mut recording.strings),
        Format::TensorflowCostGraph => parts.read_cost_graph(message),
        Format::TensorflowGraph => parts.read_whole_graph(message),
        Format::TensorflowSavedModel => parts.read_saved_model(message, &mut recording.warnings),
        _ => parts.read_run_metadata(message, &mut recording.strings),
    };
    result.map_err(|cause| cause.at(message.place()))?;
    parts.add_to(&mut recording)?;
    Ok(recording)
}

/// Whichever parts of a `RunMetadata` the file has.
#[derive(Default)]
struct RunParts {
    step_stats: StepStats,
    cost_nodes: Vec<cost_graph_def::Node>,
    partitions: Vec<Partition>,
    /// TensorFlow 2 puts a traced function's graphs here instead.
    function_partitions: Vec<Partition>,
    /// It is known only for a saved model and a frozen graph.
    weight_bytes: Option<u64>,
}

impl RunParts {
    fn read_run_metadata(&mut self, message: &mut dyn Fields, strings: &mut Strings) -> Result<(), Cause> {
        use fields::run_metadata::{COST_GRAPH, FUNCTION_GRAPHS, PARTITION_GRAPHS, STEP_STATS};
        while let Some(number) = message.next()? {
            match number {
                STEP_STATS => {
                    message.enter()?;
                    self.step_stats.read(message, strings)?;
                }
                COST_GRAPH => {
                    message.enter()?;
                    self.read_cost_graph(message)?;
                }
                PARTITION_GRAPHS => {
                    message.enter()?;
                    self.read_partition(message)?;
                }
                FUNCTION_GRAPHS => {
                    message.enter()?;
                    self.read_function_graphs(message)?;
                }
                _ => message.skip()?,
            }
        }
        Ok(())
    }

    fn read_cost_graph(&mut self, message: &mut dyn Fields) -> Result<(), Cause> {
        message.each(fields::cost_graph::NODES, |node| {
            self.cost_nodes.push(node.decode()?);
            limits::check_nodes(self.cost_nodes.len())
        })
    }

    fn read_partition(&mut self, message: &mut dyn Fields) -> Result<(), Cause> {
        self.partitions.push(Partition::read(message)?);
        Ok(())
    }

    fn read_whole_graph(&mut self, message: &mut dyn Fields) -> Result<(), Cause> {
        let mut partition = Partition::default();
        let mut weights = Weights::default();
        let library = graph::read_graph(message, |node| {
            weights.add_node(&node);
            partition.add_node(node)
        })?;
        partition.declare_functions(&library);
        self.partitions.push(partition);
        // Nothing in such a graph tells the model's variables from an optimizer's, or weights from initial values.
        if !weights.has_variables() {
            self.weight_bytes = weights.total_bytes(&library);
        }
        Ok(())
    }

    fn read_saved_model(&mut self, message: &mut dyn Fields, warnings: &mut Warnings) -> Result<(), Cause> {
        let model = saved_model::read(message, warnings)?;
        self.partitions.push(model.graph);
        self.weight_bytes = model.weight_bytes;
        Ok(())
    }

    fn read_function_graphs(&mut self, message: &mut dyn Fields) -> Result<(), Cause> {
        message.each(fields::function_graphs::PARTITION_GRAPHS, |graph| {
            graph.enter()?;
            self.function_partitions.push(Partition::read(graph)?);
            Ok(())
        })
    }

    /// The costs come from the step stats if there are any, and otherwise from the cost graph.
    fn add_to(mut self, recording: &mut Recording) -> Result<(), Cause> {
        let mut nodes = self.take_nodes(recording)?;
        let has_runs = !self.step_stats.runs.is_empty();
        if !has_runs {
            recording.has_every_execution = false;
            recording.executions = cost_graph::executions(&self.cost_nodes, &nodes);
            warn_of_missing_step_stats(recording);
        } else {
            step_nodes::match_runs(&mut self.step_stats, &mut nodes, recording)?;
            recording.memory = memory::histories(&self.step_stats, &recording.strings, &mut recording.warnings)?;
        }
        let graph = Graph::new(nodes).map_err(|error| Cause::malformed(error.to_string()))?;
        add_workloads(&graph, &mut self.step_stats, recording);
        if has_runs {
            step_timeline::add(self.step_stats, recording);
        }
        let has_ops = graph.iter_ops().next().is_some();
        recording.set_graph(if has_ops { Some(graph) } else { None });
        if let Some(bytes) = self.weight_bytes.filter(|bytes| *bytes > 0) {
            recording.model_costs = Some(ModelCosts { weight_bytes: Some(bytes), ..ModelCosts::default() });
        }
        Ok(())
    }

    /// Takes the graph's structure from the part that tells the most about it.
    fn take_nodes(&mut self, recording: &mut Recording) -> Result<Vec<Node>, Cause> {
        let partitions = if self.partitions.is_empty() { &mut self.function_partitions } else { &mut self.partitions };
        if !partitions.is_empty() {
            let linked = linker::link(std::mem::take(partitions), &mut recording.warnings)?;
            recording.memory_types = Some(linked.memory_types);
            return Ok(linked.nodes);
        }
        if !self.cost_nodes.is_empty() {
            return cost_graph::nodes(&self.cost_nodes);
        }
        // Labels have no attributes and name nodes that did not run, so the linker's warnings would say nothing.
        let partition = step_nodes::partition_from_labels(&self.step_stats, &recording.strings);
        let linked = linker::link(vec![partition], &mut Warnings::default())?;
        Ok(linked.nodes)
    }
}

fn warn_of_missing_step_stats(recording: &mut Recording) {
    // A saved model is not expected to have any, and is seldom run in a session.
    if recording.format == Format::TensorflowSavedModel {
        return;
    }
    recording.warnings.add(WarningKind::NoStepStats, || {
        "This file has no step stats, so there is no memory peak. Run with \
         RunOptions(trace_level=FULL_TRACE, output_partition_graphs=True) and save the RunMetadata."
            .into()
    });
}

/// The shapes of a run's inputs are those that their producers last gave, since a loop may change them.
fn add_workloads(graph: &Graph, step: &mut StepStats, recording: &mut Recording) {
    let Recording { executions, strings, workloads, .. } = recording;
    let mut outputs = NodeOutputs::declared_in(graph);
    for (node, execution) in executions.iter() {
        outputs.observe(*node, &execution.outputs);
    }

    let mut runs: Vec<_> = step.runs.iter_mut().collect();
    runs.sort_by_key(|run| run.start_ns);
    for run in runs {
        let workload = if let Some(node) = run.own_node() {
            outputs.observe(node, &run.execution.outputs);
            outputs.workload(graph, node, strings, workloads)
        } else {
            run.op.map(|op| workloads.intern(work::workload_without_shapes(op, strings)))
        };
        work::assign(&mut run.execution, workload, workloads);
    }

    outputs.describe_nodes(graph, strings, workloads);
    for (node, execution) in executions {
        work::assign(execution, workloads.of_node(*node), workloads);
    }
}

fn shape(proto: &TensorShapeProto) -> Option<Shape> {
    if proto.unknown_rank {
        return None;
    }
    Some(Shape::new(proto.dim.iter().map(|dim| dim.size)))
}

/// A count or a time, or 0 where a broken counter or clock has made it negative.
fn unsigned(value: i64) -> u64 {
    value.max(0) as u64
}
