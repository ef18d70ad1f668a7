//! What one run of one node did.

use super::{StackId, WorkloadId};
use crate::id_vec::id;
use crate::tensor::{DataType, Shape};
use std::num::NonZeroU64;

id!(
    /// A position in a recording's executions.
    ExecutionId
);

/// The numbers by which PyTorch's profilers know one call of an operator. 0 means that the source has none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct ProfilerIds {
    pub(crate) record_function: u32,
    pub(crate) external: u32,
}

/// The memory behind a tensor.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Buffer {
    /// The allocator's id for it, if the allocator gives ids.
    pub allocation_id: Option<NonZeroU64>,
    /// Which allocator it came from, in any numbering that holds within a run.
    pub allocator: u32,
    /// Where it starts, if known.
    pub address: Option<u64>,
}

impl Buffer {
    /// A buffer known by its allocation id alone; 0 means unknown.
    pub fn with_id(allocation_id: u64) -> Self {
        Self { allocation_id: NonZeroU64::new(allocation_id), ..Self::default() }
    }

    /// Whether both are known to be the same memory. An unknown id matches nothing.
    ///
    /// Equal ids are not enough, because some allocators number each node's allocations from 1.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let has_same_id = self.allocation_id.is_some() && self.allocation_id == other.allocation_id;
        let has_other_address = self.address.is_some() && other.address.is_some() && self.address != other.address;
        has_same_id && self.allocator == other.allocator && !has_other_address
    }
}

/// One tensor that an execution produced.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Produced {
    /// Which output of the node it is.
    pub slot: u32,
    /// The bytes that the tensor asked for.
    pub requested_bytes: Option<u64>,
    /// The bytes of the whole block that holds it.
    pub allocated_bytes: Option<u64>,
    /// Its element type.
    pub dtype: Option<DataType>,
    /// Its shape.
    pub shape: Option<Shape>,
    /// The memory behind it.
    pub buffer: Buffer,
}

impl Produced {
    /// An output of which only the slot and the requested size are known.
    pub fn new(slot: u32, requested_bytes: u64) -> Self {
        Self { slot, requested_bytes: Some(requested_bytes), ..Self::default() }
    }

    /// The memory that the tensor occupies: its block, else its request, else the least that its shape needs.
    pub(crate) fn bytes(&self) -> Option<u64> {
        if let Some(bytes) = self.allocated_bytes.or(self.requested_bytes) {
            return Some(bytes);
        }
        Some(self.shape.as_ref()?.least_bytes(self.dtype?))
    }
}

/// A buffer that an execution read, wrote or borrowed as scratch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reference {
    /// The buffer that was used.
    pub buffer: Buffer,
    /// The bytes that it asked for.
    pub requested_bytes: u64,
    /// Whether nothing else refers to it, so that it is freed when the op ends.
    pub is_last: bool,
}

impl Reference {
    /// A reference with all of its fields given.
    pub fn new(buffer: Buffer, requested_bytes: u64, is_last: bool) -> Self {
        Self { buffer, requested_bytes, is_last }
    }
}

/// One run of one node.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Execution {
    /// How long it computed.
    pub duration_ns: u64,
    /// The outputs it produced, which may be fewer than the node has.
    pub outputs: Vec<Produced>,
    /// Each buffer that it used, once, if the source tells.
    pub references: Vec<Reference>,
    /// Scratch memory, freed before it ended.
    pub temporary_bytes: u64,
    /// Memory that the node keeps between steps.
    pub persistent_bytes: u64,
    /// The allocation ids of that memory.
    pub persistent_ids: Vec<NonZeroU64>,
    /// The arithmetic that it did, if its shapes are known. A multiply-add counts as two, and a bias is not counted.
    pub flops: Option<u64>,
    /// The bytes that it had to read and write, if its shapes are known.
    pub bytes_moved: Option<u64>,
    /// The call, with its inputs. The two figures above also include the ops that it called.
    pub(crate) workload: Option<WorkloadId>,
    /// The cost as TensorFlow counts it: whole microseconds, from before the node starts to compute.
    pub(crate) tensorflow_cost_us: Option<u64>,
    /// Whether the run belongs to a node of the same name inside a function. TensorFlow counts it for the outer node.
    pub(crate) is_inside_function: bool,
    pub(crate) start_ns: Option<u64>,
    pub(crate) is_warm_up: bool,
    /// The Python code that called the op.
    pub(crate) stack: Option<StackId>,
}

impl Execution {
    /// An execution of which only the duration is known.
    pub fn lasting(duration_ns: u64) -> Self {
        Self { duration_ns, ..Self::default() }
    }
}
