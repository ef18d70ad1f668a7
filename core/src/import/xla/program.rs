//! A compiled program's graph. It has a node for each scheduled instruction, including those inside loops and calls,
//! but a fusion stays one node.

use super::buffers::{self, BufferOwner, BufferOwners, HostBuffers};
use super::shapes;
use super::workloads::ProgramWorkloads;
use crate::frameworks::xla;
use crate::graph::{Node, NodeId, NodeKind, Port};
use crate::import::Cause;
use crate::recording::{Frame, FrameId, Recording, StackId, WarningKind};
use crate::units::format_bytes;
use hashbrown::HashMap;
use highwater_proto::xla::{Computation, HloProto, Instruction, Module, StackFrameIndex};

/// Appends the program's nodes, with `prefix` before their names, and adds its memory and its workloads to the
/// recording. Returns the node of each instruction, by the instruction's name.
pub(super) fn add<'a>(
    hlo: &'a HloProto,
    prefix: &str,
    nodes: &mut Vec<Node>,
    recording: &mut Recording,
) -> Result<HashMap<&'a str, NodeId>, Cause> {
    let Some(module) = &hlo.hlo_module else { return Ok(HashMap::new()) };
    let program = ScheduledProgram::new(module, NodeId(nodes.len() as u32));
    let stacks = match &module.stack_frame_index {
        Some(index) => intern_stacks(index, recording),
        None => Vec::new(),
    };

    let workloads = ProgramWorkloads::new(module, &mut recording.strings);
    let mut owners = BufferOwners::default();
    let mut nodes_by_name = HashMap::new();
    for scheduled in &program.schedule {
        let instruction = scheduled.instruction;
        let node = NodeId(nodes.len() as u32);
        let source_op = SourceOp::of(instruction);
        nodes.push(program.node(scheduled, source_op.node_name(prefix, &instruction.name)));
        nodes_by_name.insert(instruction.name.as_str(), node);
        let workload = workloads.workload(scheduled.computation_id, instruction, &mut recording.strings);
        let workload = recording.workloads.intern(workload);
        recording.workloads.of_nodes.push(Some(workload));

        let stack = stack_of(instruction, source_op.op, &stacks, recording);
        owners.add(instruction, BufferOwner { node, op: recording.strings.intern(source_op.op), stack });
    }
    if let Some(assignment) = &hlo.buffer_assignment {
        let host = HostBuffers::of(assignment);
        let device = format!("xla:{}", module.name);
        recording.memory.push(buffers::history(device.clone(), assignment, &owners, &host)?);
        if host.bytes > 0 {
            recording.warnings.add_about(Some(&device), WarningKind::HostBuffers, || {
                let size = format_bytes(host.bytes);
                format!("The program {} also keeps {size} in the host's memory, which is not counted.", module.name)
            });
        }
    }
    Ok(nodes_by_name)
}

/// The framework's op that an instruction was compiled from.
struct SourceOp<'a> {
    scope: &'a str,
    op: &'a str,
}

impl<'a> SourceOp<'a> {
    /// The metadata reads "jit(step)/layer/dot_general". Of several such names, with semicolons, the first counts.
    fn of(instruction: &'a Instruction) -> Self {
        let names = instruction.metadata.as_ref().map_or("", |metadata| &metadata.op_name);
        let first_name = names.split_once(';').map_or(names, |(first, _)| first);
        match first_name.rsplit_once('/') {
            Some((scope, op)) => Self { scope, op },
            None => Self { scope: "", op: &instruction.opcode },
        }
    }

    fn node_name(&self, prefix: &str, instruction_name: &str) -> String {
        if self.scope.is_empty() {
            format!("{prefix}{instruction_name}")
        } else {
            format!("{prefix}{}/{instruction_name}", xla::with_whole_scopes(self.scope))
        }
    }
}

struct ScheduledInstruction<'a> {
    computation_id: i64,
    instruction: &'a Instruction,
}

#[derive(PartialEq, Eq, Hash)]
struct InstructionKey {
    computation_id: i64,
    instruction_id: i64,
}

/// A module's instructions in the order in which they run, which is also the order of their nodes.
struct ScheduledProgram<'a> {
    entry_computation_id: i64,
    schedule: Vec<ScheduledInstruction<'a>>,
    first_node: NodeId,
    node_ids: HashMap<InstructionKey, NodeId>,
    /// The instruction that gives each computation's result, by the computation's id.
    root_ids: HashMap<i64, i64>,
}

impl<'a> ScheduledProgram<'a> {
    fn new(module: &'a Module, first_node: NodeId) -> Self {
        let schedule = schedule(module);
        let mut node_ids = HashMap::with_capacity(schedule.len());
        for (number, scheduled) in (first_node.0..).zip(&schedule) {
            let key =
                InstructionKey { computation_id: scheduled.computation_id, instruction_id: scheduled.instruction.id };
            node_ids.insert(key, NodeId(number));
        }
        let root_ids = module.computations.iter().map(|computation| (computation.id, computation.root_id)).collect();
        Self { entry_computation_id: module.entry_computation_id, schedule, first_node, node_ids, root_ids }
    }

    fn find(&self, computation_id: i64, instruction_id: i64) -> Option<NodeId> {
        if let Some(node) = self.node_ids.get(&InstructionKey { computation_id, instruction_id }) {
            return Some(*node);
        }
        // In newer releases the high half of an id is the computation's, and references to it leave that half out.
        let instruction_id = computation_id << 32 | instruction_id;
        self.node_ids.get(&InstructionKey { computation_id, instruction_id }).copied()
    }

    fn root_of(&self, computation_id: i64) -> Option<NodeId> {
        self.find(computation_id, *self.root_ids.get(&computation_id)?)
    }

    fn node(&self, scheduled: &ScheduledInstruction, name: String) -> Node {
        let &ScheduledInstruction { computation_id, instruction } = scheduled;
        let mut node = Node::new(name, &instruction.opcode);
        node.kind = match instruction.opcode.as_str() {
            "parameter" if computation_id == self.entry_computation_id => NodeKind::Boundary,
            "constant" => NodeKind::Constant,
            _ => NodeKind::Compute,
        };
        node.outputs = shapes::outputs(instruction.shape.as_ref());
        for operand_id in &instruction.operand_ids {
            if let Some(operand) = self.find(computation_id, *operand_id) {
                let slot = self.slot_of_element(operand, instruction.tuple_index).unwrap_or(0);
                node.inputs.push(Port { node: operand, slot });
            }
        }
        let predecessors = instruction.control_predecessor_ids.iter().filter_map(|id| self.find(computation_id, *id));
        let called_roots = called_computations(instruction).iter().filter_map(|id| self.root_of(*id));
        node.control_inputs = predecessors.chain(called_roots).collect();
        node
    }

    /// Which output of a node holds this element of the tuple that it returns, if it returns a tuple.
    fn slot_of_element(&self, node: NodeId, tuple_index: i64) -> Option<u32> {
        let producer = self.schedule[node.index() - self.first_node.index()].instruction;
        shapes::slot_of_element(producer.shape.as_ref()?, tuple_index)
    }
}

fn called_computations(instruction: &Instruction) -> &[i64] {
    if xla::is_control_flow(&instruction.opcode) { &instruction.called_computation_ids } else { &[] }
}

/// Each computation comes once, right after the instruction that first calls it.
fn schedule(module: &Module) -> Vec<ScheduledInstruction<'_>> {
    let mut unscheduled: HashMap<i64, &Computation> =
        module.computations.iter().map(|computation| (computation.id, computation)).collect();
    // This is a stack, so whatever is pushed last runs first.
    let mut pending = Vec::new();
    if let Some(entry) = unscheduled.remove(&module.entry_computation_id) {
        push_instructions(entry, module, &mut pending);
    }

    let mut schedule = Vec::new();
    while let Some(scheduled) = pending.pop() {
        let mut last_to_first = called_computations(scheduled.instruction).to_vec();
        // A loop lists its body before its condition, which runs first. The others list their computations in order.
        if scheduled.instruction.opcode != "while" {
            last_to_first.reverse();
        }
        for id in last_to_first {
            if let Some(computation) = unscheduled.remove(&id) {
                push_instructions(computation, module, &mut pending);
            }
        }
        schedule.push(scheduled);
    }
    schedule
}

/// Pushes a computation's instructions so that they are popped in the order of the module's own schedule.
fn push_instructions<'a>(computation: &'a Computation, module: &Module, pending: &mut Vec<ScheduledInstruction<'a>>) {
    // Only the low half of an id is compared, since a sequence may leave out the high half.
    let mut positions = HashMap::<u32, usize>::new();
    if let Some(schedule) = &module.schedule
        && let Some(sequence) = schedule.sequences.get(&computation.id)
    {
        for (position, id) in sequence.instruction_ids.iter().enumerate() {
            positions.insert(*id as u32, position);
        }
    }
    let mut instructions: Vec<&Instruction> = computation.instructions.iter().collect();
    instructions.sort_by_key(|instruction| positions.get(&(instruction.id as u32)).copied());
    for instruction in instructions.into_iter().rev() {
        pending.push(ScheduledInstruction { computation_id: computation.id, instruction });
    }
}

/// The ids of a stack frame index count from 1.
fn row_with_id<T>(rows: &[T], id: i32) -> Option<&T> {
    rows.get(usize::try_from(id).ok()?.checked_sub(1)?)
}

/// The stack that ends in each of the index's frames, or `None` for a frame whose location is missing.
fn intern_stacks(index: &StackFrameIndex, recording: &mut Recording) -> Vec<Option<StackId>> {
    let mut stacks = Vec::new();
    for stored in &index.stack_frames {
        let caller = row_with_id(&stacks, stored.parent_frame_id).copied().flatten();
        let frame = intern_location(index, stored.file_location_id, recording);
        stacks.push(frame.map(|frame| recording.stacks.intern_call(caller, frame)));
    }
    stacks
}

fn intern_location(index: &StackFrameIndex, location_id: i32, recording: &mut Recording) -> Option<FrameId> {
    let location = row_with_id(&index.file_locations, location_id)?;
    let file = row_with_id(&index.file_names, location.file_name_id)?;
    let function = row_with_id(&index.function_names, location.function_name_id)?;
    Some(intern_frame(file, location.line, function, recording))
}

fn intern_frame(file: &str, line: i32, function: &str, recording: &mut Recording) -> FrameId {
    let file = recording.strings.intern(file);
    let function = recording.strings.intern(function);
    recording.stacks.intern_frame(Frame { file, line: line as u32, function })
}

/// An instruction that has no stack may still name one source line, which then becomes a stack of one frame.
fn stack_of(
    instruction: &Instruction,
    op: &str,
    stacks: &[Option<StackId>],
    recording: &mut Recording,
) -> Option<StackId> {
    let metadata = instruction.metadata.as_ref()?;
    if let Some(Some(stack)) = row_with_id(stacks, metadata.stack_frame_id) {
        return Some(*stack);
    }
    if metadata.source_file.is_empty() {
        return None;
    }
    let frame = intern_frame(&metadata.source_file, metadata.source_line, op, recording);
    Some(recording.stacks.intern_call(None, frame))
}
