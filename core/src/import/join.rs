//! Makes one recording of two files that complement each other.

use crate::cost::Execution;
use crate::graph::{Graph, Node, NodeId};
use crate::recording::{Call, Joinable};
use crate::{Format, Recording};
use hashbrown::HashMap;

/// The formats that [`join`] joins: one that has the times, and one that has the graph.
pub const PAIRS: &[[Format; 2]] =
    &[[Format::Kineto, Format::ExecutionTrace], [Format::OnnxruntimeProfile, Format::Onnx]];

/// For each of several files, by its format, whether it may have a partner among the others.
#[doc(hidden)]
pub fn may_join(formats: &[Option<Format>]) -> Vec<bool> {
    let complete = PAIRS.iter().filter(|pair| pair.iter().all(|format| formats.contains(&Some(*format))));
    let joinable: Vec<_> = complete.flatten().copied().map(Some).collect();
    formats.iter().map(|format| joinable.contains(format)).collect()
}

/// Joins each Kineto trace with its Execution Trace, and each ONNX Runtime profile with its model. The others, and the
/// order, stay as they are.
pub fn join(mut recordings: Vec<Recording>) -> Vec<Recording> {
    let each = || recordings.iter().enumerate();
    let all = each().flat_map(|(at, timed)| each().filter_map(move |(other, it)| Some((at, other, pairs(timed, it)?))));
    let mut matches: Vec<_> = all.filter(|(.., pairs)| !pairs.is_empty()).collect();
    matches.sort_by_key(|(.., pairs)| std::cmp::Reverse(pairs.len()));

    let mut is_joined = vec![false; recordings.len()];
    for (at, other, pairs) in matches {
        let Ok([timed, described]) = recordings.get_disjoint_mut([at, other]) else { continue };
        // An Execution Trace is of one run, and a model may have had many.
        match timed.format {
            _ if is_joined[at] => continue,
            Format::Kineto if is_joined[other] => continue,
            Format::Kineto => add_dataflow(timed, described, &pairs),
            _ => add_model(timed, described, &pairs),
        }
        timed.forget_derived();
        timed.file = format!("{} + {}", timed.file, described.file);
        timed.warnings.extend(described.warnings());
        (is_joined[at], is_joined[other]) = (true, true);
    }
    let formats: Vec<Format> = recordings.iter().map(Recording::format).collect();
    let remains = |(mut recording, is_joined): (Recording, bool)| {
        let Some([timed, _]) = PAIRS.iter().find(|[_, described]| recording.format == *described) else {
            return Some(recording);
        };
        if !is_joined && formats.contains(timed) {
            recording.warnings.add("not-joined", || {
                format!("No {timed} beside it is of the same process, ops and shapes, so it stands alone.")
            });
        }
        (!is_joined).then_some(recording)
    };
    recordings.into_iter().zip(is_joined).filter_map(remains).collect()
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
            let ran = timed.graph()?;
            let pairs: HashMap<_, _> = ran
                .nodes()
                .filter_map(|(id, node)| Some((id.index(), *by_name.get(&(&node.name, &node.op))?)))
                .collect();
            // Unnamed nodes go by their op and number, which other models have too.
            let shape = |node: &Node| node.outputs.first()?.shape.clone();
            let agree = |(at, id): (&usize, &NodeId)| Some(shape(&ran[NodeId(*at as u32)])? == shape(&graph[*id])?);
            let votes: i64 = pairs.iter().filter_map(agree).map(|agree| if agree { 1 } else { -3 }).sum();
            (votes >= 0).then_some(pairs)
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
    (timed.graph, timed.model_costs, timed.dims) = (Graph::new(nodes).ok(), model.model_costs, model.dims.clone());
}
