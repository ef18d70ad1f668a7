//! What each instruction of a program computes. FLOPs are counted as XLA's own cost analysis counts them.

use super::products::{Call, Product, element_count};
use super::shapes;
use crate::cost::work;
use crate::frameworks::xla;
use crate::recording::{Category, Collective, Operand, Strings, Workload};
use hashbrown::HashMap;
use highwater_proto::xla::{Computation, Instruction, Module};

/// A fusion has the first of these categories that any instruction in it has.
const LEADING_CATEGORIES: [Category; 9] = [
    Category::Attention,
    Category::Convolution,
    Category::Matmul,
    Category::Communication,
    Category::Normalization,
    Category::Reduction,
    Category::Indexing,
    Category::Elementwise,
    Category::Copy,
];

/// What one run of a computation does.
#[derive(Default)]
struct Summary {
    /// The work of the instruction that gives the computation its category.
    leader: Option<Workload>,
    flops: Option<u64>,
    /// For each parameter of which only slices are read, their bytes.
    sliced_bytes: HashMap<i64, u64>,
    /// It is set if the computation writes only a slice of its result.
    updated_bytes: Option<u64>,
}

pub(super) struct ProgramWorkloads<'a> {
    /// The instructions by their computation and the low half of their id. References may leave out the high half.
    instructions: HashMap<(i64, u32), &'a Instruction>,
    summaries: HashMap<i64, Summary>,
}

impl<'a> ProgramWorkloads<'a> {
    pub(super) fn new(module: &'a Module, strings: &mut Strings) -> Self {
        let mut program = Self { instructions: HashMap::new(), summaries: HashMap::new() };
        // XLA lists a computation before those that call it.
        for computation in &module.computations {
            for instruction in &computation.instructions {
                program.instructions.insert((computation.id, instruction.id as u32), instruction);
            }
            let summary = program.summarize(computation, strings);
            program.summaries.insert(computation.id, summary);
        }
        program
    }

    /// A loop or a call has no FLOPs or bytes of its own, since the instructions that it runs have theirs.
    pub(super) fn workload(&self, computation_id: i64, instruction: &Instruction, strings: &mut Strings) -> Workload {
        let target = String::from_utf8_lossy(&instruction.custom_call_target);
        let op = match instruction.opcode.as_str() {
            "custom-call" => &target,
            "fusion" | "async-start" | "async-done" => xla::instruction_kind(&instruction.name),
            opcode => opcode,
        };
        let mut workload = Workload::of_op(strings.intern(op));
        workload.category = work::category_of_instruction(op);
        let callee = instruction.called_computation_ids.first().and_then(|id| self.summaries.get(id));
        let leader = callee.and_then(|callee| callee.leader.as_ref());
        if let ("async-start", Some(leader)) = (instruction.opcode.as_str(), leader) {
            return Workload { op: workload.op, flops: None, bytes: None, ..leader.clone() };
        }
        if xla::is_control_flow(&instruction.opcode) || xla::moves_nothing(&instruction.opcode) {
            return workload;
        }

        let call = self.call(computation_id, instruction);
        workload.dtype = call.inputs.iter().chain(&call.outputs).next().and_then(|operand| operand.dtype);
        if instruction.opcode == "fusion" {
            if let Some(leader) = leader {
                workload = Workload { op: workload.op, ..leader.clone() };
            }
            workload.flops = callee.and_then(|callee| callee.flops);
            workload.bytes = callee.and_then(|callee| self.fusion_bytes(computation_id, &call, callee));
        } else if workload.category.is_some() {
            count(&mut workload, &call, callee.and_then(|callee| callee.flops));
        }
        workload.inputs = call.inputs;
        workload
    }

    fn operands(&self, computation_id: i64, instruction: &Instruction) -> impl Iterator<Item = &'a Instruction> {
        let find = move |id: &i64| self.instructions.get(&(computation_id, *id as u32)).copied();
        instruction.operand_ids.iter().filter_map(find)
    }

    /// An operand that is a tuple is only a table of pointers, and is left out.
    fn call<'b>(&self, computation_id: i64, instruction: &'b Instruction) -> Call<'b> {
        let inputs = self.operands(computation_id, instruction).filter_map(array_of).collect();
        let mut outputs = Vec::new();
        for output in shapes::outputs(instruction.shape.as_ref()) {
            outputs.extend(output.shape.map(|shape| Operand { dtype: output.dtype, shape }));
        }
        Call { instruction, inputs, outputs }
    }

    fn summarize(&self, computation: &Computation, strings: &mut Strings) -> Summary {
        let mut summary = Summary { flops: Some(0), ..Summary::default() };
        let rank = |workload: &Workload| {
            let position = LEADING_CATEGORIES.iter().rev().position(|category| workload.category == Some(*category));
            (position, workload.flops)
        };
        for instruction in &computation.instructions {
            let workload = self.workload(computation.id, instruction, strings);
            if workload.flops.is_none() && workload.category.is_some_and(Category::is_product) {
                summary.flops = None;
            }
            summary.flops = summary.flops.map(|flops| flops.saturating_add(workload.flops.unwrap_or(0)));
            if summary.leader.as_ref().is_none_or(|leader| rank(&workload) > rank(leader)) {
                summary.leader = Some(workload);
            }
        }
        self.find_slices(computation, &mut summary);
        summary
    }

    fn find_slices(&self, computation: &Computation, summary: &mut Summary) {
        // For each instruction, what is read of its result, or `None` if that is all of it. Readers come last.
        let mut read_bytes = HashMap::<u32, Option<u64>>::new();
        for instruction in computation.instructions.iter().rev() {
            let own_read = read_bytes.get(&(instruction.id as u32)).copied().flatten();
            let first_read = match instruction.opcode.as_str() {
                "slice" | "dynamic-slice" | "gather" => array_of(instruction).as_ref().and_then(bytes_of),
                "bitcast" | "reshape" => own_read,
                "dynamic-update-slice" => Some(0),
                _ => None,
            };
            for (position, id) in instruction.operand_ids.iter().enumerate() {
                let read = if position == 0 { first_read } else { None };
                let total = read_bytes.entry(*id as u32).or_insert(Some(0));
                *total = total.zip(read).map(|(total, read)| total.saturating_add(read));
            }
            if let ("parameter", Some(bytes)) = (instruction.opcode.as_str(), own_read) {
                summary.sliced_bytes.insert(instruction.parameter_number, bytes);
            }
            if instruction.opcode == "dynamic-update-slice" {
                let update = self.operands(computation.id, instruction).nth(1).and_then(array_of);
                let bytes = update.as_ref().and_then(bytes_of).unwrap_or(0);
                summary.updated_bytes = Some(bytes.saturating_add(summary.updated_bytes.unwrap_or(0)));
            }
        }
    }

    fn fusion_bytes(&self, computation_id: i64, call: &Call, fused: &Summary) -> Option<u64> {
        let mut total = fused.updated_bytes.or_else(|| total_bytes(&call.outputs))?;
        for (number, operand) in (0..).zip(self.operands(computation_id, call.instruction)) {
            let whole = array_of(operand).map_or(Some(0), |array| bytes_of(&array))?;
            total = total.saturating_add(fused.sliced_bytes.get(&number).map_or(whole, |bytes| whole.min(*bytes)));
        }
        Some(total)
    }
}

fn array_of(instruction: &Instruction) -> Option<Operand> {
    shapes::array(instruction.shape.as_ref()?)
}

fn bytes_of(operand: &Operand) -> Option<u64> {
    Some(operand.shape.least_bytes(operand.dtype?))
}

fn total_bytes(operands: &[Operand]) -> Option<u64> {
    operands.iter().try_fold(0, |total: u64, operand| Some(total.saturating_add(bytes_of(operand)?)))
}

/// Fills in the amounts of an instruction that is no fusion. `applied_flops` are those of the function that it applies.
fn count(workload: &mut Workload, call: &Call, applied_flops: Option<u64>) {
    let Some(category) = workload.category else { return };
    let instruction = call.instruction;
    if category.is_product() {
        let source_op = instruction.metadata.as_ref().map_or("", |metadata| &metadata.op_name);
        if instruction.opcode == "convolution" && xla::is_matrix_product(source_op) {
            workload.category = Some(Category::Matmul);
        }
        if let Some(Product { flops, size, is_causal }) = call.product(category) {
            workload.flops = Some(flops);
            workload.product = size;
            workload.is_causal = is_causal;
        }
    } else if instruction.opcode != "custom-call" {
        workload.flops = other_flops(call, category, applied_flops.unwrap_or(0));
    }
    if category == Category::Communication && !instruction.opcode.ends_with("done") {
        workload.collective = Some(Collective {
            name: workload.op,
            bytes: exchanged_bytes(call),
            ranks: group_size(instruction),
            group: None,
        });
    }
    workload.bytes = moved_bytes(call);
}

fn other_flops(call: &Call, category: Category, applied_flops: u64) -> Option<u64> {
    let opcode = call.instruction.opcode.as_str();
    let input = |position: usize| element_count(call.inputs.get(position)?);
    let results = element_count(call.outputs.first()?)?;
    let windows = call.instruction.window.iter().flat_map(|window| &window.dimensions);
    let window_size = windows.map(|axis| axis.size.unsigned_abs()).fold(1, u64::saturating_mul);
    let applications = match opcode {
        "reduce" => input(0)?.saturating_sub(results),
        "reduce-window" => results.saturating_mul(window_size.saturating_sub(1)),
        "select-and-scatter" => input(1)?.saturating_mul(window_size),
        "scatter" => element_count(call.inputs.last()?)?,
        "map" | "all-reduce" | "all-reduce-start" => results,
        "sort" => return input(0)?.checked_mul(input(0)?.checked_next_power_of_two()?.ilog2().into()),
        _ if category == Category::Elementwise && xla::counts_as_arithmetic(opcode) => return Some(results),
        _ => 0,
    };
    Some(applications.saturating_mul(applied_flops))
}

fn moved_bytes(call: &Call) -> Option<u64> {
    let (read, written) = match call.instruction.opcode.as_str() {
        "slice" | "dynamic-slice" | "gather" => (&call.outputs[..], &call.outputs[..]),
        "dynamic-update-slice" => (call.inputs.get(1..2)?, call.inputs.get(1..2)?),
        "scatter" => (call.inputs.get(1..)?, call.inputs.get(call.inputs.len().checked_sub(1)?..)?),
        // A library's further results are mostly scratch.
        "custom-call" => (&call.inputs[..], call.outputs.get(..1)?),
        // The halves of an asynchronous op only start it and wait for it, so their times say nothing of its rate.
        opcode if opcode.ends_with("-start") || opcode.ends_with("-done") => return None,
        _ => (&call.inputs[..], &call.outputs[..]),
    };
    Some(total_bytes(read)?.saturating_add(total_bytes(written)?))
}

/// The larger of a collective's input and its output.
fn exchanged_bytes(call: &Call) -> Option<u64> {
    let input_bytes = total_bytes(&call.inputs)?;
    let output_bytes = total_bytes(&call.outputs)?;
    Some(match call.instruction.opcode.as_str() {
        // These return their inputs beside their outputs.
        "all-gather-start" => output_bytes.saturating_sub(input_bytes),
        "collective-permute-start" | "send" => input_bytes,
        _ => input_bytes.max(output_bytes),
    })
}

fn group_size(instruction: &Instruction) -> Option<u32> {
    let list = instruction.collective_device_list.as_ref();
    if let Some(iota) = list.and_then(|list| list.iota_replica_group_list.as_ref()) {
        return iota.num_devices_per_group.try_into().ok();
    }
    let groups = list.map_or(&instruction.replica_groups, |list| &list.replica_groups);
    groups.first()?.replica_ids.len().try_into().ok()
}
