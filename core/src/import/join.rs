//! Makes one recording of two files that complement each other.

use crate::cost::Execution;
use crate::graph::{Graph, Node, NodeId};
use crate::recording::{Call, Joinable};
use crate::{Format, Recording};
use hashbrown::HashMap;

/// Joins each Kineto trace with its Execution Trace, and each ONNX Runtime profile with its model. The others, and the
/// order, stay as they are.
pub fn join(mut recordings: Vec<Recording>) -> Vec<Recording> {
    let mut is_used = vec![false; recordings.len()];
    for at in 0..recordings.len() {
        // An Execution Trace is of one run, and a model may have had many.
        let free = recordings.iter().enumerate().filter(|(other, it)| !is_used[*other] || it.format == Format::Onnx);
        let scored = free
            .filter_map(|(other, it)| Some((other, pairs(&recordings[at], it)?)))
            .filter(|(_, pairs)| !pairs.is_empty());
        let Some((other, pairs)) = scored.rev().max_by_key(|(_, pairs)| pairs.len()) else { continue };
        let Ok([timed, described]) = recordings.get_disjoint_mut([at, other]) else { continue };
        if timed.format == Format::Kineto {
            add_dataflow(timed, described, &pairs)
        } else {
            add_model(timed, described, &pairs)
        }
        timed.file = format!("{} + {}", timed.file, described.file);
        timed.warnings.extend(described.warnings());
        is_used[other] = true;
    }
    recordings.into_iter().zip(is_used).filter(|(_, is_used)| !is_used).map(|(recording, _)| recording).collect()
}

/// Which call or node of `timed` is which node of `described`; `None` if the two are not of one program.
fn pairs(timed: &Recording, described: &Recording) -> Option<HashMap<usize, NodeId>> {
    let graph = described.graph()?;
    match (&timed.joinable, &described.joinable) {
        (Joinable::Calls { process, calls, .. }, Joinable::Operators { process: other, operators }) => {
            let is_same_process = process.zip(*other).is_none_or(|(ours, theirs)| ours == theirs);
            is_same_process.then(|| calls_as_operators(timed, calls, graph, operators))
        }
        _ if (timed.format, described.format) == (Format::OnnxruntimeProfile, Format::Onnx) => {
            let by_name: HashMap<_, _> = graph.ops().map(|(id, node)| ((&node.name, &node.op), id)).collect();
            Some(
                timed
                    .graph()?
                    .nodes()
                    .filter_map(|(id, node)| Some((id.index(), *by_name.get(&(&node.name, &node.op))?)))
                    .collect(),
            )
        }
        _ => None,
    }
}

/// Newer traces share the record function id. In older ones the external id may equal it, and else only the order does.
fn calls_as_operators(
    timed: &Recording,
    calls: &[Call],
    graph: &Graph,
    operators: &[(NodeId, u32)],
) -> HashMap<usize, NodeId> {
    let name = |call: &Call| &timed.strings[timed.spans[call.span.index()].name];
    let by_id: HashMap<_, _> =
        operators.iter().map(|(node, function)| ((*function, graph[*node].op.as_str()), *node)).collect();
    let matched = |id: fn(&Call) -> u32| -> HashMap<_, _> {
        calls.iter().enumerate().filter_map(|(at, call)| Some((at, *by_id.get(&(id(call), name(call)))?))).collect()
    };
    if calls.iter().any(|call| call.record != 0) {
        return matched(|call| call.record);
    }
    let mut by_name = HashMap::<&str, (Vec<usize>, Vec<NodeId>)>::new();
    calls.iter().enumerate().for_each(|(at, call)| by_name.entry(name(call)).or_default().0.push(at));
    operators.iter().for_each(|(node, _)| by_name.entry(&graph[*node].op).or_default().1.push(*node));
    let equally_many = by_name.into_values().filter(|(calls, nodes)| calls.len() == nodes.len());
    let (in_order, by_external): (HashMap<_, _>, _) =
        (equally_many.flat_map(|(calls, nodes)| calls.into_iter().zip(nodes)).collect(), matched(|call| call.external));
    if in_order.len() > by_external.len() { in_order } else { by_external }
}

fn nodes_of(recording: &Recording) -> Vec<Node> {
    recording.graph().into_iter().flat_map(Graph::nodes).map(|(_, node)| node.clone()).collect()
}

/// The trace gives each node its scope, time and scratch; the Execution Trace the edges and the outputs.
fn add_dataflow(timed: &mut Recording, described: &Recording, pairs: &HashMap<usize, NodeId>) {
    let Joinable::Calls { calls, owners, .. } = std::mem::take(&mut timed.joinable) else { return };
    let (mut nodes, mut executions, mut names) = (nodes_of(described), Vec::new(), HashMap::new());
    for (at, (call, (_, run))) in calls.iter().zip(&timed.executions).enumerate() {
        let Some(id) = pairs.get(&at) else { continue };
        nodes[id.index()].name =
            Node::numbered(call.path(&timed.strings, timed.spans[call.span.index()].name), &mut names);
        executions
            .push((*id, Execution { outputs: described.executions[id.index()].1.outputs.clone(), ..run.clone() }));
    }
    let unmatched =
        described.graph().map_or(0, |graph| graph.ops().count()).max(calls.len()).saturating_sub(executions.len());
    if unmatched > 0 {
        timed.warnings.add("partly-joined", || {
            format!("{unmatched} ops are in only one of the two traces, and lack their times or their edges.")
        });
    }
    let sources =
        described.executions.iter().filter(|(id, _)| nodes[id.index()].kind == crate::graph::NodeKind::Boundary);
    timed.executions = sources.cloned().chain(executions).collect();
    for (device, allocation, call) in owners {
        timed.memory[device as usize].allocations[allocation].node = pairs.get(&(call as usize)).copied();
    }
    (timed.graph, timed.tensor_census) = (Graph::new(nodes).ok(), described.tensor_census);
}

/// Nodes that the runtime made by fusing others are added without edges.
fn add_model(timed: &mut Recording, model: &Recording, pairs: &HashMap<usize, NodeId>) {
    let mut nodes = nodes_of(model);
    let mut place = |(at, node): (usize, Node)| {
        pairs.get(&at).copied().unwrap_or_else(|| {
            nodes.push(node);
            NodeId(nodes.len() as u32 - 1)
        })
    };
    let ids: Vec<NodeId> = nodes_of(timed).into_iter().enumerate().map(&mut place).collect();
    timed.executions.iter_mut().for_each(|(node, _)| *node = ids[node.index()]);
    if ids.len() > pairs.len() {
        let count = ids.len() - pairs.len();
        timed.warnings.add("partly-joined", || {
            format!("{count} nodes that ran are not in the model, as happens when ONNX Runtime optimises it. They have no edges.")
        });
    }
    (timed.graph, timed.model_costs) = (Graph::new(nodes).ok(), model.model_costs);
}
