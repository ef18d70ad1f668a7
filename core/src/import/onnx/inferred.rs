//! What shape inference finds out about a graph.

use crate::graph::{Node, NodeId, Port};
use crate::onnx_ops::Tensor;
use std::collections::BTreeMap;

/// A count that is only a lower bound once a part of it is unknown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Amount {
    pub(super) least: u64,
    pub(super) is_exact: bool,
}

impl Amount {
    pub(super) const UNKNOWN: Self = Self::at_least(0);

    pub(super) const fn exactly(count: u64) -> Self {
        Self { least: count, is_exact: true }
    }

    pub(super) const fn at_least(count: u64) -> Self {
        Self { least: count, is_exact: false }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        match self.least.checked_add(other.least) {
            Some(least) => Self { least, is_exact: self.is_exact && other.is_exact },
            None => Self::at_least(u64::MAX),
        }
    }

    pub(super) fn times(self, factor: u64) -> Self {
        self.least.checked_mul(factor).map_or(Self::at_least(u64::MAX), |least| Self { least, ..self })
    }

    /// The count if it is either this one or the other.
    pub(super) fn or(self, other: Self) -> Self {
        if self == other { self } else { Self::at_least(self.least.min(other.least)) }
    }

    pub(super) fn exact(self) -> Option<u64> {
        if self.is_exact { Some(self.least) } else { None }
    }

    /// The bound, if it is not the exact count and says anything at all.
    pub(super) fn bound(self) -> Option<u64> {
        if self.is_exact || self.least == 0 { None } else { Some(self.least) }
    }
}

pub(super) struct InferredGraph {
    /// The initializers, then the inputs, then the ops.
    pub(super) nodes: Vec<Node>,
    /// The outputs of all the nodes, in the same order.
    pub(super) values: Vec<InferredValue>,
    /// The graph's outputs. One is `None` if its shape is unknown.
    pub(super) outputs: Vec<Option<Tensor>>,
    /// The multiply-adds of one run.
    pub(super) macs: Amount,
    /// The peak of activations within each node that runs a subgraph, its outputs included.
    pub(super) inner_peaks: BTreeMap<NodeId, Amount>,
    /// Every subgraph's weights, whether it runs or not.
    pub(super) inner_weights: Vec<StoredValue>,
}

/// One of a graph's named tensors.
pub(super) struct InferredValue {
    pub(super) port: Port,
    /// This is `None` if the shape is unknown.
    pub(super) tensor: Option<Tensor>,
    pub(super) origin: ValueOrigin,
    pub(super) last_reader: Option<NodeId>,
    pub(super) is_graph_output: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ValueOrigin {
    /// An initializer, or a `ConstantOfShape` that stands for one.
    Initializer,
    ConstantNode,
    /// Computed from constants alone, or a constant of an enclosing graph.
    Derived,
    Activation,
    /// An activation that an enclosing graph holds.
    Borrowed,
}

impl ValueOrigin {
    pub(super) fn is_constant(self) -> bool {
        matches!(self, Self::Initializer | Self::ConstantNode | Self::Derived)
    }
}

/// A constant that the file holds and some node reads.
#[derive(Clone, Copy)]
pub(super) struct StoredValue {
    /// This is `None` for a type without a fixed size.
    pub(super) bytes: Option<u64>,
    /// Whether it is a floating-point initializer.
    pub(super) is_parameter: bool,
}

impl InferredGraph {
    /// The weights of this graph and of all within it.
    pub(super) fn weights(&self) -> impl Iterator<Item = StoredValue> {
        let is_stored = |value: &&InferredValue| {
            matches!(value.origin, ValueOrigin::Initializer | ValueOrigin::ConstantNode) && value.last_reader.is_some()
        };
        let own = self.values.iter().filter(is_stored).map(|value| StoredValue {
            bytes: value.tensor.as_ref().map(Tensor::bytes),
            is_parameter: value.origin == ValueOrigin::Initializer
                && value.tensor.as_ref().is_none_or(|tensor| tensor.dtype.is_float()),
        });
        own.chain(self.inner_weights.iter().copied())
    }
}
