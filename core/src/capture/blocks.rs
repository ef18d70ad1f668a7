//! The list of blocks that the tracker writes for PyTorch, and the hook for the arrays of JAX and TensorFlow.
//!
//! Times are nanoseconds of Unix time. A reference to a row counts from 1, with 0 for none.

use crate::recording::{
    Allocation, AllocationId, Annotation, AnnotationId, Basis, FailedRequest, Format, Frame, Framework, MemoryHistory,
    Recording, Role, StackId, Symbol,
};
use crate::tensor::{DataType, Shape};
use serde::Deserialize;

/// As a time of birth, this is before the recording. As a time of death, it is never.
const NO_TIME: u64 = 0;

#[derive(Debug, Deserialize)]
pub struct BlockList {
    frames: Vec<ListedFrame>,
    stacks: Vec<ListedCall>,
    modules: Vec<String>,
    tensors: Vec<ListedTensor>,
    pub(super) devices: Vec<ListedDevice>,
}

// Each of the small structs is written as a list of its fields.

#[derive(Debug, Deserialize)]
struct ListedFrame {
    file: String,
    line: u32,
    function: String,
}

#[derive(Debug, Deserialize)]
struct ListedCall {
    caller: usize,
    frame: usize,
}

#[derive(Debug, Deserialize)]
struct ListedTensor {
    dtype: String,
    shape: Vec<i64>,
}

#[derive(Debug, Deserialize)]
pub(super) struct ListedDevice {
    pub(super) name: String,
    /// Whether the memory was looked at only between steps.
    #[serde(default)]
    pub(super) is_sampled: bool,
    /// Blocks that were freed up to this time may be missing, unless they were live at the peak.
    pub(super) complete_since_ns: u64,
    blocks: Vec<ListedBlock>,
    failures: Vec<ListedFailure>,
}

#[derive(Debug, Deserialize)]
struct ListedBlock {
    address: u64,
    bytes: u64,
    born_ns: u64,
    died_ns: u64,
    stack: usize,
    module: usize,
    tensor: usize,
    role: Option<Role>,
}

#[derive(Debug, Deserialize)]
struct ListedFailure {
    bytes: u64,
    time_ns: u64,
    stack: usize,
    module: usize,
}

/// Of two changes at one time, the one that is listed first here is taken to come first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum ListedChange {
    Free(usize),
    Allocate(usize),
    /// The block was freed at the very time of its allocation.
    FreeAtOnce(usize),
    Fail(usize),
}

/// The recording's ids for the rows of a list's tables.
struct RowIds {
    stacks: Vec<Option<StackId>>,
    modules: Vec<Symbol>,
    tensors: Vec<AnnotationId>,
}

fn row<T: Copy>(rows: &[T], number: usize) -> Option<T> {
    rows.get(number.checked_sub(1)?).copied()
}

impl BlockList {
    /// `None` if the list has no blocks. Its times count from `began_ns` if that is given, and else from its first change.
    pub(super) fn to_recording(&self, began_ns: Option<u64>) -> Option<Recording> {
        let mut recording = Recording::new(Format::Highwater);
        // The arrays of the other frameworks are sampled.
        if self.devices.iter().any(|device| !device.is_sampled) {
            recording.framework = Some(Framework::Pytorch);
        }
        let times_ns = self.devices.iter().flat_map(ListedDevice::changes).map(|(time_ns, _)| time_ns);
        let origin_ns = times_ns.chain(began_ns).min();
        recording.origin_unix_ns = origin_ns;

        let ids = self.add_tables(&mut recording);
        for device in &self.devices {
            let memory = device.to_history(&ids, origin_ns.unwrap_or(0));
            if !memory.is_empty() && memory.check_sizes().is_ok() {
                recording.memory.push(memory);
            }
        }
        if recording.memory.is_empty() { None } else { Some(recording) }
    }

    fn add_tables(&self, recording: &mut Recording) -> RowIds {
        let mut frames = Vec::new();
        for ListedFrame { file, line, function } in &self.frames {
            let file = recording.strings.intern(file);
            let function = recording.strings.intern(function);
            frames.push(recording.stacks.intern_frame(Frame { file, line: *line, function }));
        }
        let mut stacks = Vec::new();
        for call in &self.stacks {
            let caller = row(&stacks, call.caller).flatten();
            stacks.push(row(&frames, call.frame).map(|frame| recording.stacks.intern_call(caller, frame)));
        }
        let mut tensors = Vec::new();
        for tensor in &self.tensors {
            let dtype = DataType::named(&tensor.dtype);
            let shape = Some(Shape::new(tensor.shape.iter().copied()));
            tensors.push(recording.annotations.push(Annotation { dtype, shape, ..Annotation::default() }));
        }
        let modules = self.modules.iter().map(|name| recording.strings.intern(name)).collect();
        RowIds { stacks, modules, tensors }
    }
}

impl ListedDevice {
    /// Each change with its time, in no order.
    fn changes(&self) -> Vec<(u64, ListedChange)> {
        let mut changes = Vec::new();
        for (index, block) in self.blocks.iter().enumerate() {
            if block.born_ns != NO_TIME {
                changes.push((block.born_ns, ListedChange::Allocate(index)));
            }
            if block.died_ns > block.born_ns {
                changes.push((block.died_ns, ListedChange::Free(index)));
            } else if block.died_ns != NO_TIME {
                changes.push((block.born_ns, ListedChange::FreeAtOnce(index)));
            }
        }
        for (index, failure) in self.failures.iter().enumerate() {
            changes.push((failure.time_ns, ListedChange::Fail(index)));
        }
        changes
    }

    fn to_history(&self, ids: &RowIds, origin_ns: u64) -> MemoryHistory {
        let mut memory = MemoryHistory {
            device: self.name.clone(),
            allocated_basis: Some(Basis::Measured),
            ..MemoryHistory::default()
        };
        let mut allocations: Vec<Option<AllocationId>> = vec![None; self.blocks.len()];
        for (block, id) in self.blocks.iter().zip(&mut allocations) {
            if block.born_ns == NO_TIME {
                *id = Some(memory.allocations.push(block.to_allocation(ids)));
            }
        }

        let mut changes = self.changes();
        changes.sort_unstable();
        for (unix_ns, change) in changes {
            let time_ns = Some(unix_ns - origin_ns);
            match change {
                ListedChange::Allocate(index) => {
                    allocations[index] = Some(memory.allocate(self.blocks[index].to_allocation(ids), time_ns));
                }
                ListedChange::Free(index) | ListedChange::FreeAtOnce(index) => {
                    if let Some(id) = allocations[index] {
                        memory.free(id, time_ns);
                    }
                }
                ListedChange::Fail(index) => memory.fail(self.failures[index].to_request(ids), time_ns),
            }
        }
        memory
    }
}

impl ListedBlock {
    fn to_allocation(&self, ids: &RowIds) -> Allocation {
        Allocation {
            address: Some(self.address),
            requested: self.bytes,
            allocated: self.bytes,
            stack: row(&ids.stacks, self.stack).flatten(),
            module: row(&ids.modules, self.module),
            annotation: row(&ids.tensors, self.tensor),
            label: self.role,
            ..Allocation::default()
        }
    }
}

impl ListedFailure {
    fn to_request(&self, ids: &RowIds) -> FailedRequest {
        FailedRequest {
            requested: self.bytes,
            stack: row(&ids.stacks, self.stack).flatten(),
            module: row(&ids.modules, self.module),
            ..FailedRequest::default()
        }
    }
}
