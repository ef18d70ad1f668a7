//! The nodes that run a subgraph.

use super::costs::Activations;
use super::inferred::{Amount, InferredGraph, StoredValue, ValueOrigin};
use super::shape_inference::{GivenValue, ModelFacts, infer_graph};
use crate::import::Cause;
use crate::onnx_ops::{Op, Tensor, is_standard_domain};
use crate::recording::Warnings;
use crate::tensor::DataType;
use hashbrown::HashSet;
use highwater_proto::onnx::{GraphProto, NodeProto};

/// A `Loop` takes the most trips and a condition, and its body the trip's number and a condition. The rest is carried.
const FIRST_CARRIED_INPUT: usize = 2;

pub(super) fn subgraphs(node: &NodeProto) -> impl Iterator<Item = &GraphProto> {
    node.attribute.iter().filter_map(|attribute| attribute.g.as_ref())
}

/// The names that a node's subgraphs read from the graphs around them, each once.
pub(super) fn captured_names(node: &NodeProto) -> Vec<&str> {
    let mut captured = Vec::new();
    for graph in subgraphs(node) {
        let mut own: HashSet<&str> = graph.input.iter().map(|input| input.name.as_str()).collect();
        own.extend(graph.initializer.iter().map(|tensor| tensor.name.as_str()));
        own.extend(graph.node.iter().flat_map(|inner| &inner.output).map(String::as_str));

        let mut read: Vec<&str> = graph.output.iter().map(|output| output.name.as_str()).collect();
        for inner in &graph.node {
            read.extend(inner.input.iter().map(String::as_str));
            read.extend(captured_names(inner));
        }
        captured.extend(read.into_iter().filter(|name| !name.is_empty() && !own.contains(name)));
    }
    captured.sort_unstable();
    captured.dedup();
    captured
}

/// What one run of a node with subgraphs makes and costs.
pub(super) struct SubgraphRun {
    pub(super) outputs: Vec<Option<Tensor>>,
    pub(super) macs: Amount,
    pub(super) peak_bytes: Amount,
    /// Whether something is unknown because the data decide what runs.
    pub(super) depends_on_data: bool,
}

impl SubgraphRun {
    fn of(graph: InferredGraph) -> Self {
        let peak_bytes = Activations::of(&graph).peak_bytes();
        Self { outputs: graph.outputs, macs: graph.macs, peak_bytes, depends_on_data: false }
    }
}

/// Infers the subgraphs of one node. Each is gone through only once, so that nested loops take no longer than flat ones.
pub(super) struct ControlFlow<'a, 'model> {
    pub(super) op: &'a Op<'a>,
    pub(super) facts: &'a ModelFacts<'a>,
    pub(super) captured: &'a [GivenValue<'model>],
    pub(super) weights: &'a mut Vec<StoredValue>,
}

impl ControlFlow<'_, '_> {
    /// Returns `None` for an op whose way of running its subgraphs is not known. Their weights count all the same.
    pub(super) fn run(&mut self, warnings: &mut Warnings) -> Result<Option<SubgraphRun>, Cause> {
        let op = self.op;
        let graph = |name| op.attribute(name).and_then(|attribute| attribute.g.as_ref());
        if is_standard_domain(&op.node.domain) {
            match (op.node.op_type.as_str(), graph("then_branch"), graph("else_branch"), graph("body")) {
                ("If", Some(first), Some(second), _) => return self.branch(first, second, warnings).map(Some),
                ("Loop", _, _, Some(body)) => return self.repeat(body, warnings).map(Some),
                _ => {}
            }
        }
        for graph in subgraphs(op.node) {
            self.infer(graph, Vec::new(), &mut Warnings::default())?;
        }
        Ok(None)
    }

    fn infer(
        &mut self,
        graph: &GraphProto,
        inputs: Vec<Option<Tensor>>,
        warnings: &mut Warnings,
    ) -> Result<SubgraphRun, Cause> {
        let mut given = self.captured.to_vec();
        let mut inputs = inputs.into_iter();
        for input in &graph.input {
            given.push(GivenValue {
                name: &input.name,
                tensor: inputs.next().flatten(),
                origin: ValueOrigin::Borrowed,
            });
        }
        let inferred = infer_graph(graph, given, self.facts, warnings)?;
        self.weights.extend(inferred.weights());
        Ok(SubgraphRun::of(inferred))
    }

    fn branch(
        &mut self,
        then_branch: &GraphProto,
        else_branch: &GraphProto,
        warnings: &mut Warnings,
    ) -> Result<SubgraphRun, Cause> {
        // A branch that may not be taken often does not suit the inputs' shapes, and that is no fault.
        let ignored = &mut Warnings::default();
        if let Some(&[condition]) = self.op.input_values(0) {
            let (taken, other) = if condition != 0 { (then_branch, else_branch) } else { (else_branch, then_branch) };
            self.infer(other, Vec::new(), ignored)?;
            return self.infer(taken, Vec::new(), warnings);
        }

        let first = self.infer(then_branch, Vec::new(), ignored)?;
        let second = self.infer(else_branch, Vec::new(), ignored)?;
        let outputs: Vec<_> = first.outputs.iter().zip(&second.outputs).map(|(a, b)| common_shape(a, b)).collect();
        let macs = first.macs.or(second.macs);
        let peak_bytes = first.peak_bytes.or(second.peak_bytes);
        let depends_on_data = outputs.contains(&None) || !macs.is_exact || !peak_bytes.is_exact;
        Ok(SubgraphRun { outputs, macs, peak_bytes, depends_on_data })
    }

    fn repeat(&mut self, body: &GraphProto, warnings: &mut Warnings) -> Result<SubgraphRun, Cause> {
        let op = self.op;
        let always = Tensor::new(DataType::BOOL, Vec::new()).map(|scalar| scalar.with_values(Some(vec![1])));
        let carried_inputs = op.inputs.iter().skip(FIRST_CARRIED_INPUT);
        let carried: Vec<_> = carried_inputs.map(|input| input.map(Tensor::without_values)).collect();
        let inputs = [vec![Tensor::new(DataType::INT64, Vec::new()), always], carried.clone()].concat();
        let trip = self.infer(body, inputs, warnings)?;

        let mut trip_outputs = trip.outputs.into_iter();
        let goes_on = trip_outputs.next().flatten().is_some_and(|condition| condition.values == Some(vec![1]));
        let starts = !op.has_input(1) || op.input_values(1) == Some(&[1]);
        let most_trips = op.input_values(0).and_then(|values| u64::try_from(*values.first()?).ok());
        // Without a condition as an input, the body's is ignored.
        let trips = if starts && (goes_on || !op.has_input(1)) { most_trips } else { None };

        let mut outputs: Vec<_> =
            carried.iter().zip(&mut trip_outputs).map(|(old, new)| common_shape(old, &new)).collect();
        let are_trips_alike = !outputs.contains(&None);
        if !are_trips_alike {
            // A shape that holds through the first trip may follow another that has changed in a later one.
            outputs.fill(None);
        }
        let alike_trips = if are_trips_alike { trips } else { None };
        let mut stacked_bytes = Amount::exactly(0);
        for slice in trip_outputs {
            let stacked = stacked(slice, alike_trips);
            stacked_bytes = stacked_bytes.plus(Amount::exactly(stacked.as_ref().map_or(0, Tensor::bytes)));
            outputs.push(stacked);
        }

        let runs_once = starts && (!op.has_input(0) || most_trips > Some(0));
        let (macs, peak_bytes) = match alike_trips {
            Some(0) => (Amount::exactly(0), Amount::exactly(0)),
            Some(trips) => (trip.macs.times(trips), trip.peak_bytes.plus(stacked_bytes)),
            None if runs_once => (Amount::at_least(trip.macs.least), Amount::at_least(trip.peak_bytes.least)),
            None => (Amount::UNKNOWN, Amount::UNKNOWN),
        };
        Ok(SubgraphRun { outputs, macs, peak_bytes, depends_on_data: alike_trips.is_none() })
    }
}

/// What is known of a tensor that is either of these two.
fn common_shape(first: &Option<Tensor>, second: &Option<Tensor>) -> Option<Tensor> {
    let shape = first.as_ref()?.without_values();
    if shape == second.as_ref()?.without_values() { Some(shape) } else { None }
}

/// The slices of all trips, along a new first axis.
fn stacked(slice: Option<Tensor>, trips: Option<u64>) -> Option<Tensor> {
    let mut slice = slice?;
    slice.dims.insert(0, trips?.try_into().ok()?);
    Tensor::new(slice.dtype, slice.dims)
}
