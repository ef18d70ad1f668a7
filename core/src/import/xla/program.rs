//! A compiled program's graph: the instructions that are scheduled, with loops and calls opened and fusions closed.

use super::buffers;
use crate::Recording;
use crate::graph::{Node, NodeId, NodeKind, Output, Port};
use crate::import::Cause;
use crate::recording::{Frame, StackId, Symbol};
use crate::tensor::{DataType, Shape};
use hashbrown::{HashMap, HashSet};
use highwater_proto::xla::{self, Computation, HloProto, Instruction, Module};

/// What a buffer inherits from the instruction that defines it.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    /// Nodes are in the schedule's order.
    pub(super) node: NodeId,
    /// The framework's op.
    pub(super) op: Symbol,
    pub(super) stack: Option<StackId>,
}

/// Adds the program's nodes, with `prefix` before their names, and its memory. Gives each instruction's node.
pub(super) fn add<'a>(
    hlo: &'a HloProto,
    prefix: &str,
    nodes: &mut Vec<Node>,
    recording: &mut Recording,
) -> Result<HashMap<&'a str, NodeId>, Cause> {
    let Some(module) = &hlo.hlo_module else { return Ok(HashMap::new()) };
    let (schedule, stacks, first) = (schedule(module), stacks(module, recording), nodes.len() as u32);
    let ids: HashMap<(i64, i64), NodeId> =
        (first..).zip(&schedule).map(|(id, (owner, it))| ((owner.id, it.id), NodeId(id))).collect();
    // Newer releases give an operand's id within its computation, without the high half.
    let find = |owner: i64, id: i64| ids.get(&(owner, id)).or_else(|| ids.get(&(owner, owner << 32 | id))).copied();
    let roots: HashMap<i64, Option<NodeId>> =
        module.computations.iter().map(|it| (it.id, find(it.id, it.root_id))).collect();

    let mut origins = Vec::new();
    for (node, (owner, instruction)) in (first..).map(NodeId).zip(&schedule) {
        let metadata = instruction.metadata.clone().unwrap_or_default();
        // The framework's name for it reads "jit(step)/layer/dot_general".
        let (scope, op) = metadata
            .op_name
            .split(';')
            .next()
            .and_then(|name| name.rsplit_once('/'))
            .unwrap_or(("", &instruction.opcode));
        let name = format!("{prefix}{scope}{}{}", if scope.is_empty() { "" } else { "/" }, instruction.name);
        let mut outputs = Vec::new();
        instruction.shape.iter().for_each(|shape| add_leaves(shape, &mut outputs));
        outputs.resize(outputs.len().max(1), Output::default());

        let slot = |source: NodeId| {
            let parts = &schedule[(source.0 - first) as usize].1.shape.as_ref()?.tuple_shapes;
            let before =
                parts.get(..usize::try_from(instruction.tuple_index).ok()?).filter(|it| it.len() < parts.len())?;
            let start = before.iter().map(leaves).sum::<u32>();
            (leaves(&parts[before.len()]) > 0).then_some(start)
        };
        let sources = instruction.operand_ids.iter().filter_map(|operand| find(owner.id, *operand));
        let waits = instruction.control_predecessor_ids.iter().filter_map(|earlier| find(owner.id, *earlier));
        nodes.push(Node {
            kind: match instruction.opcode.as_str() {
                "parameter" if owner.id == module.entry_computation_id => NodeKind::Boundary,
                "constant" => NodeKind::Constant,
                _ => NodeKind::Compute,
            },
            inputs: sources.map(|node| Port { node, slot: slot(node).unwrap_or(0) }).collect(),
            control_inputs: waits.chain(called(instruction).filter_map(|id| *roots.get(&id)?)).collect(),
            outputs,
            ..Node::new(name, &instruction.opcode)
        });

        let Recording { strings, stacks: all, .. } = recording;
        let lone_line = || {
            let frame = Frame {
                file: strings.intern(&metadata.source_file),
                line: metadata.source_line as u32,
                function: strings.intern(op),
            };
            let frame = all.intern_frame(frame);
            all.intern_call(None, frame)
        };
        let stack = row(&stacks, metadata.stack_frame_id)
            .copied()
            .flatten()
            .or_else(|| (!metadata.source_file.is_empty()).then(lone_line));
        origins.push((*instruction, Origin { node, op: strings.intern(op), stack }));
    }
    if let Some(assignment) = &hlo.buffer_assignment {
        recording.memory.push(buffers::history(format!("xla:{}", module.name), assignment, &origins)?);
    }
    Ok(origins.into_iter().map(|(instruction, origin)| (instruction.name.as_str(), origin.node)).collect())
}

/// The computations that an instruction runs as steps of their own.
fn called(instruction: &Instruction) -> impl DoubleEndedIterator<Item = i64> {
    let is_control = matches!(instruction.opcode.as_str(), "while" | "call" | "conditional" | "async-start");
    instruction.called_computation_ids.iter().copied().filter(move |_| is_control)
}

/// Each computation comes once, after the instruction that first calls it.
fn schedule(module: &Module) -> Vec<(&Computation, &Instruction)> {
    let computations: HashMap<i64, &Computation> = module.computations.iter().map(|it| (it.id, it)).collect();
    let (mut order, mut pending, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    let mut open = |id: i64, pending: &mut Vec<_>| {
        let Some(computation) = computations.get(&id).copied().filter(|_| seen.insert(id)) else { return };
        let sequence = module.schedule.as_ref().and_then(|schedule| schedule.sequences.get(&id));
        let places: HashMap<u32, usize> =
            sequence.iter().flat_map(|it| &it.instruction_ids).map(|id| *id as u32).zip(0..).collect();
        let mut instructions: Vec<_> = computation.instructions.iter().map(|it| (computation, it)).collect();
        instructions.sort_by_key(|(_, it)| places.get(&(it.id as u32)).copied());
        pending.extend(instructions.into_iter().rev());
    };
    open(module.entry_computation_id, &mut pending);
    while let Some((computation, instruction)) = pending.pop() {
        order.push((computation, instruction));
        // A loop lists its body first, and runs its condition first.
        let ids: Vec<i64> = if instruction.opcode == "while" {
            called(instruction).collect()
        } else {
            called(instruction).rev().collect()
        };
        ids.into_iter().for_each(|id| open(id, &mut pending));
    }
    order
}

/// Ids count from 1.
fn row<T>(rows: &[T], id: i32) -> Option<&T> {
    rows.get(usize::try_from(id).ok()?.checked_sub(1)?)
}

/// By frame.
fn stacks(module: &Module, Recording { strings, stacks, .. }: &mut Recording) -> Vec<Option<StackId>> {
    let mut known = Vec::new();
    for (index, frame) in
        module.stack_frame_index.iter().flat_map(|index| index.stack_frames.iter().map(move |frame| (index, frame)))
    {
        let caller = row(&known, frame.parent_frame_id).copied().flatten();
        known.push(row(&index.file_locations, frame.file_location_id).and_then(|place| {
            let (file, function) =
                (row(&index.file_names, place.file_name_id)?, row(&index.function_names, place.function_name_id)?);
            let frame = stacks.intern_frame(Frame {
                file: strings.intern(file),
                line: place.line as u32,
                function: strings.intern(function),
            });
            Some(stacks.intern_call(caller, frame))
        }));
    }
    known
}

const TUPLE: i32 = 13;

fn leaves(shape: &xla::Shape) -> u32 {
    if shape.element_type == TUPLE { shape.tuple_shapes.iter().map(leaves).sum() } else { 1 }
}

/// A tuple's arrays are the node's outputs.
fn add_leaves(shape: &xla::Shape, outputs: &mut Vec<Output>) {
    /// TensorFlow's number for each of XLA's.
    const NUMBERS: [i32; 33] = [
        0, 10, 6, 5, 3, 9, 4, 17, 22, 23, 19, 1, 2, 0, 0, 8, 14, 0, 18, 24, 25, 29, 30, 27, 28, 26, 31, 32, 25, 25, 0,
        0, 33,
    ];
    if shape.element_type == TUPLE {
        return shape.tuple_shapes.iter().for_each(|part| add_leaves(part, outputs));
    }
    let dtype = NUMBERS.get(shape.element_type as usize).and_then(|number| DataType::from_tensorflow(*number));
    outputs.push(Output { dtype, shape: Some(Shape::new(shape.dimensions.iter().copied())) });
}
