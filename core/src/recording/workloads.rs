//! What the calls of ops compute: their inputs, their arithmetic and the memory that they move.

use super::Symbol;
use crate::graph::NodeId;
use crate::id_vec::{IdVec, id};
use crate::tensor::{DataType, Shape};
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::Index;

id!(WorkloadId);

/// The kind of work that an op or a kernel does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Category {
    /// Matrix products.
    Matmul,
    /// Convolutions, forward and backward.
    Convolution,
    /// Fused attention.
    Attention,
    /// Batch, layer, group and RMS normalization.
    Normalization,
    /// Ops that compute each element on its own.
    Elementwise,
    /// Sums, softmax, pooling, sorting and losses.
    Reduction,
    /// Gathers, scatters and embeddings.
    Indexing,
    /// Copies within a device and between devices.
    Copy,
    /// Collectives.
    Communication,
    /// An optimizer's update.
    Optimizer,
    /// Work that no rule knows.
    Other,
}

impl Category {
    /// The categories in the order of their numbers in a stored file.
    pub(crate) const ALL: [Self; 11] = [
        Self::Matmul,
        Self::Convolution,
        Self::Attention,
        Self::Normalization,
        Self::Elementwise,
        Self::Reduction,
        Self::Indexing,
        Self::Copy,
        Self::Communication,
        Self::Optimizer,
        Self::Other,
    ];

    /// Whether the work is made of matrix products. Only these count as a model's FLOPs.
    pub(crate) fn is_product(self) -> bool {
        matches!(self, Self::Matmul | Self::Convolution | Self::Attention)
    }
}

impl fmt::Display for Category {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Matmul => "matmul",
            Self::Convolution => "convolution",
            Self::Attention => "attention",
            Self::Normalization => "normalization",
            Self::Elementwise => "elementwise",
            Self::Reduction => "reduction",
            Self::Indexing => "indexing",
            Self::Copy => "copy",
            Self::Communication => "communication",
            Self::Optimizer => "optimizer",
            Self::Other => "other",
        })
    }
}

/// A tensor that an op reads or writes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Operand {
    pub(crate) dtype: Option<DataType>,
    pub(crate) shape: Shape,
}

/// The sizes of the matrix product `[rows, depth] × [depth, columns]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ProductSize {
    pub(crate) rows: u64,
    pub(crate) columns: u64,
    pub(crate) depth: u64,
}

/// One exchange among the ranks of a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Collective {
    /// The source's name for it, such as `allreduce` or `_allgather_base`.
    pub(crate) name: Symbol,
    /// The size of the larger of its input and its output.
    pub(crate) bytes: Option<u64>,
    pub(crate) ranks: Option<u32>,
    /// The name of the process group, which is the same on each of its ranks.
    pub(crate) group: Option<Symbol>,
}

/// What one call of an op computes. Calls with the same op and arguments share one.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Workload {
    pub(crate) op: Symbol,
    pub(crate) inputs: Vec<Operand>,
    /// It is `None` if no rule knows the op.
    pub(crate) category: Option<Category>,
    /// A multiply-add counts as two, and a bias is not counted. Causal attention counts as if it had no mask.
    pub(crate) flops: Option<u64>,
    /// Whether a causal mask lets the kernel skip about half of `flops`.
    pub(crate) is_causal: bool,
    /// The bytes that it must read and write, if it touches each only once.
    pub(crate) bytes: Option<u64>,
    /// The type in which it computes.
    pub(crate) dtype: Option<DataType>,
    pub(crate) product: Option<ProductSize>,
    pub(crate) collective: Option<Collective>,
}

impl Workload {
    /// A call of which only the op is known.
    pub(crate) fn of_op(op: Symbol) -> Self {
        Self {
            op,
            inputs: Vec::new(),
            category: None,
            flops: None,
            is_causal: false,
            bytes: None,
            dtype: None,
            product: None,
            collective: None,
        }
    }
}

/// How often a step makes one call, in a recording that has no times.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct CountedWorkload {
    pub(crate) workload: WorkloadId,
    pub(crate) count: u64,
}

/// Each distinct workload of a recording.
#[derive(Debug, Clone, Default)]
pub(crate) struct Workloads {
    rows: IdVec<WorkloadId, Workload>,
    ids: HashMap<Workload, WorkloadId>,
    /// What each node of the graph computes in one run. It is empty unless the graph itself has the shapes.
    pub(crate) of_nodes: Vec<Option<WorkloadId>>,
    /// The calls of one step of a dry run.
    pub(crate) of_step: Vec<CountedWorkload>,
}

impl Workloads {
    pub(crate) fn intern(&mut self, workload: Workload) -> WorkloadId {
        *self.ids.entry(workload).or_insert_with_key(|workload| self.rows.push(workload.clone()))
    }

    pub(crate) fn rows(&self) -> &[Workload] {
        self.rows.rows()
    }

    pub(crate) fn of_node(&self, node: NodeId) -> Option<WorkloadId> {
        *self.of_nodes.get(node.index())?
    }
}

impl Index<WorkloadId> for Workloads {
    type Output = Workload;

    fn index(&self, id: WorkloadId) -> &Workload {
        &self.rows[id]
    }
}
