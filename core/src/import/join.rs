//! Makes one recording of two files that complement each other: one has the times, and the other the graph.

use super::joined_workloads::{add_missing_workloads, copy_node_workloads};
use crate::graph::{Graph, Node, NodeId, NodeKind, NodeRef};
use crate::recording::{Execution, ExecutionId, ProfilerIds};
use crate::tensor::Shape;
use crate::{Format, Recording, WarningKind};
use hashbrown::HashMap;
use std::cmp::Reverse;

/// The formats that [`join`] joins: one that has the times, and one that has the graph.
pub const PAIRS: &[[Format; 2]] =
    &[[Format::Kineto, Format::ExecutionTrace], [Format::OnnxruntimeProfile, Format::Onnx]];

/// Unnamed ONNX nodes go by their op and number, which other models have too. So a profile belongs to a model only if
/// this many matched nodes agree in shape for each one that does not.
const AGREEMENTS_PER_DISAGREEMENT: usize = 3;

/// The node of the graph's file for each execution of a PyTorch profile, or for each node of an ONNX Runtime profile.
type Matches = HashMap<usize, NodeId>;

/// Two recordings, by position, that could be joined.
struct JoinCandidate {
    profile: usize,
    graph_file: usize,
    matches: Matches,
}

/// For each of several files, by its format, whether it may have a partner among the others.
#[doc(hidden)]
pub fn may_join(formats: &[Option<Format>]) -> Vec<bool> {
    let mut joinable = Vec::new();
    for pair in PAIRS {
        if pair.iter().all(|format| formats.contains(&Some(*format))) {
            joinable.extend(pair.map(Some));
        }
    }
    formats.iter().map(|format| joinable.contains(format)).collect()
}

/// Joins each Kineto trace with its Execution Trace, and each ONNX Runtime profile with its model. The others, and the
/// order, stay as they are.
pub fn join(mut recordings: Vec<Recording>) -> Vec<Recording> {
    let mut is_joined = vec![false; recordings.len()];
    for candidate in candidates(&recordings) {
        let Ok([profile, graph_file]) = recordings.get_disjoint_mut([candidate.profile, candidate.graph_file]) else {
            continue;
        };
        // An Execution Trace is of one run, whereas a model may have had many.
        let is_pytorch = profile.format == Format::Kineto;
        if is_joined[candidate.profile] || (is_pytorch && is_joined[candidate.graph_file]) {
            continue;
        }
        if is_pytorch {
            add_dataflow(profile, graph_file, &candidate.matches);
        } else {
            add_model(profile, graph_file, &candidate.matches);
        }
        profile.file = format!("{} + {}", profile.file, graph_file.file);
        profile.warnings.extend(graph_file.warnings());
        is_joined[candidate.profile] = true;
        is_joined[candidate.graph_file] = true;
    }
    drop_joined_graph_files(recordings, &is_joined)
}

/// Every pair that has anything in common, the best match first.
fn candidates(recordings: &[Recording]) -> Vec<JoinCandidate> {
    let mut candidates = Vec::new();
    for (profile, profile_recording) in recordings.iter().enumerate() {
        for (graph_file, graph_recording) in recordings.iter().enumerate() {
            if let Some(matches) = find_matches(profile_recording, graph_recording)
                && !matches.is_empty()
            {
                candidates.push(JoinCandidate { profile, graph_file, matches });
            }
        }
    }
    candidates.sort_by_key(|candidate| Reverse(candidate.matches.len()));
    candidates
}

/// Drops each graph's file that is now part of a profile. One that matched none of the profiles stays, with a warning.
fn drop_joined_graph_files(recordings: Vec<Recording>, is_joined: &[bool]) -> Vec<Recording> {
    let formats: Vec<Format> = recordings.iter().map(Recording::format).collect();
    let mut remaining = Vec::new();
    for (mut recording, is_joined) in recordings.into_iter().zip(is_joined) {
        if let Some([profile_format, _]) = PAIRS.iter().find(|[_, graph_format]| recording.format == *graph_format) {
            if *is_joined {
                continue;
            }
            if formats.contains(profile_format) {
                recording.warnings.add(WarningKind::NotJoined, || {
                    format!(
                        "This file is shown on its own, because no {profile_format} that was opened with it has the \
                         same process, ops and shapes."
                    )
                });
            }
        }
        remaining.push(recording);
    }
    remaining
}

/// Returns `None` if the two recordings are not of one program.
fn find_matches(profile: &Recording, graph_file: &Recording) -> Option<Matches> {
    match (profile.format, graph_file.format) {
        (Format::Kineto, Format::ExecutionTrace) => match_operators(profile, graph_file),
        (Format::OnnxruntimeProfile, Format::Onnx) => match_model_nodes(profile.graph()?, graph_file.graph()?),
        _ => None,
    }
}

/// One call of a PyTorch operator, in either of the two traces.
struct OperatorCall<'a> {
    node: NodeId,
    op: &'a str,
    ids: ProfilerIds,
}

fn operator_calls(recording: &Recording) -> Option<Vec<OperatorCall<'_>>> {
    let graph = recording.graph()?;
    let mut calls = Vec::new();
    for ((id, _), ids) in recording.executions.iter().zip(&recording.profiler_ids) {
        let node = graph.node(*id);
        if node.kind != NodeKind::Boundary {
            calls.push(OperatorCall { node: *id, op: node.op, ids: *ids });
        }
    }
    Some(calls)
}

/// Newer traces share the record function id. In older ones the external id may equal it, or else only the order does.
fn match_operators(profile: &Recording, execution_trace: &Recording) -> Option<Matches> {
    // Tensors are counted only in an Execution Trace.
    let is_already_joined = profile.tensor_counts.is_some();
    let processes = profile.process_id.zip(execution_trace.process_id);
    if is_already_joined || processes.is_some_and(|(first, second)| first != second) {
        return None;
    }
    let calls = operator_calls(profile)?;
    let operators = operator_calls(execution_trace)?;
    if calls.iter().any(|call| call.ids.record_function != 0) {
        return Some(match_by_id(&calls, &operators, |ids| ids.record_function));
    }
    let by_order = match_by_order(&calls, &operators);
    let by_external_id = match_by_id(&calls, &operators, |ids| ids.external);
    Some(if by_order.len() > by_external_id.len() { by_order } else { by_external_id })
}

/// Matches the calls whose `call_id` is an operator's record function id.
fn match_by_id(calls: &[OperatorCall], operators: &[OperatorCall], call_id: fn(ProfilerIds) -> u32) -> Matches {
    let mut nodes_by_id_and_op = HashMap::with_capacity(operators.len());
    for operator in operators {
        nodes_by_id_and_op.insert((operator.ids.record_function, operator.op), operator.node);
    }
    let mut matches = Matches::new();
    for (index, call) in calls.iter().enumerate() {
        if let Some(node) = nodes_by_id_and_op.get(&(call_id(call.ids), call.op)) {
            matches.insert(index, *node);
        }
    }
    matches
}

/// Matches the calls of each op in turn, if both traces have equally many.
fn match_by_order(calls: &[OperatorCall], operators: &[OperatorCall]) -> Matches {
    let mut calls_by_op = HashMap::<&str, Vec<usize>>::new();
    for (index, call) in calls.iter().enumerate() {
        calls_by_op.entry(call.op).or_default().push(index);
    }
    let mut nodes_by_op = HashMap::<&str, Vec<NodeId>>::new();
    for operator in operators {
        nodes_by_op.entry(operator.op).or_default().push(operator.node);
    }

    let mut matches = Matches::new();
    for (op, indexes) in calls_by_op {
        if let Some(nodes) = nodes_by_op.remove(op)
            && nodes.len() == indexes.len()
        {
            matches.extend(indexes.into_iter().zip(nodes));
        }
    }
    matches
}

/// Matches nodes by name and op. Returns `None` if too many of the matched nodes differ in shape.
fn match_model_nodes(profiled: &Graph, model: &Graph) -> Option<Matches> {
    let by_name_and_op: HashMap<_, _> = model.iter_ops().map(|(id, node)| ((node.name, node.op), id)).collect();
    let mut matches = Matches::new();
    let mut agreements = 0;
    let mut disagreements = 0;
    for (id, node) in profiled.iter() {
        let Some(&model_id) = by_name_and_op.get(&(node.name, node.op)) else { continue };
        matches.insert(id.index(), model_id);
        match (first_output_shape(node), first_output_shape(model.node(model_id))) {
            (Some(seen), Some(inferred)) if seen == inferred => agreements += 1,
            (Some(_), Some(_)) => disagreements += 1,
            _ => {}
        }
    }
    if agreements >= disagreements * AGREEMENTS_PER_DISAGREEMENT { Some(matches) } else { None }
}

fn first_output_shape(node: NodeRef<'_>) -> Option<&Shape> {
    node.outputs.first()?.shape.as_ref()
}

/// The profile gives each node its scope, time and scratch. The Execution Trace gives the edges and the outputs.
fn add_dataflow(profile: &mut Recording, execution_trace: &Recording, matches: &Matches) {
    let traced_workloads = copy_node_workloads(execution_trace, &mut profile.strings, &mut profile.workloads);
    add_missing_workloads(profile, |index, _| *traced_workloads.get(matches.get(&index)?.index())?);
    profile.workloads.of_nodes = traced_workloads;
    let Some(module_tree) = profile.graph() else { return };
    let Some(dataflow) = execution_trace.graph() else { return };

    let mut nodes = dataflow.to_nodes();
    let mut executions = execution_trace.executions.clone();
    executions.retain(|(id, _)| dataflow.node(*id).kind == NodeKind::Boundary);

    let mut new_execution_ids = vec![None; profile.executions.len()];
    let mut name_counts = HashMap::new();
    for (index, (module_node, call)) in profile.executions.iter().enumerate() {
        let Some(&id) = matches.get(&index) else { continue };
        let path = module_tree.node(*module_node).name;
        nodes[id.index()].name = Node::numbered(path.to_owned(), &mut name_counts);
        // An Execution Trace has one execution for each node, in order.
        let (_, traced) = &execution_trace.executions[id.index()];
        new_execution_ids[index] = Some(ExecutionId::from_index(executions.len()));
        executions.push((id, Execution { outputs: traced.outputs.clone(), ..call.clone() }));
    }

    let unmatched = dataflow.iter_ops().count().max(profile.executions.len()).saturating_sub(matches.len());
    if unmatched > 0 {
        profile.warnings.add(WarningKind::PartlyJoined, || {
            format!("{unmatched} ops are in only one of the two traces, so their times or their edges are missing.")
        });
    }

    move_allocations_to_new_nodes(profile, matches, &new_execution_ids);
    profile.executions = executions;
    profile.profiler_ids.clear();
    profile.graph = Graph::new(nodes).ok();
    profile.tensor_counts = execution_trace.tensor_counts;
}

/// Points each allocation at the node and the execution that its call has in the joined graph.
fn move_allocations_to_new_nodes(
    profile: &mut Recording,
    matches: &Matches,
    new_execution_ids: &[Option<ExecutionId>],
) {
    for memory in &mut profile.memory {
        for block in memory.allocations.rows_mut() {
            if let Some(call) = block.execution {
                block.node = matches.get(&call.index()).copied();
                block.execution = new_execution_ids[call.index()];
            }
        }
    }
}

/// Gives the profile the model's graph. Nodes that ONNX Runtime made by fusing others are not in the model, so they are
/// added without edges.
fn add_model(profile: &mut Recording, model: &Recording, matches: &Matches) {
    let inferred_workloads = copy_node_workloads(model, &mut profile.strings, &mut profile.workloads);
    add_missing_workloads(profile, |_, node| *inferred_workloads.get(matches.get(&node.index())?.index())?);
    let Some(profiled_graph) = profile.graph() else { return };
    let Some(model_graph) = model.graph() else { return };

    let mut nodes = model_graph.to_nodes();
    let mut new_ids = Vec::new();
    for (id, node) in profiled_graph.iter() {
        match matches.get(&id.index()) {
            Some(model_id) => {
                node.device.clone_into(&mut nodes[model_id.index()].device);
                new_ids.push(*model_id);
            }
            None => {
                new_ids.push(NodeId(nodes.len() as u32));
                nodes.push(node.to_node());
            }
        }
    }
    // A node that did not run has no workload, since the node that it was fused into has that work.
    let mut of_nodes = vec![None; nodes.len()];
    for (node, execution) in &mut profile.executions {
        *node = new_ids[node.index()];
        of_nodes[node.index()] = execution.workload;
    }
    profile.workloads.of_nodes = of_nodes;

    let fused_count = new_ids.len() - matches.len();
    if fused_count > 0 {
        profile.warnings.add(WarningKind::PartlyJoined, || {
            format!(
                "{fused_count} nodes that ran are not in the model, as happens when ONNX Runtime optimises it. \
                 They have no edges."
            )
        });
    }
    profile.graph = Graph::new(nodes).ok();
    profile.model_costs = model.model_costs;
    profile.dims = model.dims.clone();
}
