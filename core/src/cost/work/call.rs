//! One call of an op, in terms that every framework's importer can fill in.

use crate::recording::Operand;
use crate::tensor::{DataType, Shape};
use smallvec::SmallVec;

pub(super) type Dims = SmallVec<[u64; 5]>;

pub(crate) struct OpCall<'a> {
    pub(crate) op: &'a str,
    /// The arguments in the order of the op's signature.
    pub(crate) arguments: Vec<Argument>,
}

pub(crate) enum Argument {
    Tensor(Tensor),
    Tensors(Vec<Tensor>),
    /// A whole number or a list of them. True counts as 1.
    Integers(Vec<i64>),
    /// An argument that is absent, or whose value does not matter or was not recorded.
    Other,
}

#[derive(Clone)]
pub(crate) struct Tensor {
    pub(crate) operand: Operand,
    /// How many elements it has in memory, if that is fewer than its shape says because it was expanded.
    pub(crate) stored_elements: Option<u64>,
}

impl Tensor {
    pub(crate) fn new(dtype: Option<DataType>, shape: Shape) -> Self {
        Self { operand: Operand { dtype, shape }, stored_elements: None }
    }

    /// Returns `None` if any dimension is unknown.
    pub(super) fn dims(&self) -> Option<Dims> {
        self.operand.shape.dims().collect()
    }

    pub(super) fn elements(&self) -> Option<u64> {
        Some(product(&self.dims()?))
    }

    pub(super) fn bytes(&self) -> Option<u64> {
        self.bytes_of(self.stored_elements.or(self.elements())?)
    }

    /// The size of this many elements of the tensor's type.
    pub(super) fn bytes_of(&self, elements: u64) -> Option<u64> {
        bytes_of(elements, self.operand.dtype?)
    }
}

impl Argument {
    pub(super) fn tensors(&self) -> &[Tensor] {
        match self {
            Self::Tensor(tensor) => std::slice::from_ref(tensor),
            Self::Tensors(tensors) => tensors,
            Self::Integers(_) | Self::Other => &[],
        }
    }
}

impl OpCall<'_> {
    pub(super) fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.arguments.iter().flat_map(Argument::tensors)
    }

    pub(super) fn tensor(&self, position: usize) -> Option<&Tensor> {
        match self.arguments.get(position)? {
            Argument::Tensor(tensor) => Some(tensor),
            _ => None,
        }
    }

    pub(super) fn integers(&self, position: usize) -> Option<&[i64]> {
        match self.arguments.get(position)? {
            Argument::Integers(values) => Some(values),
            _ => None,
        }
    }

    pub(super) fn flag(&self, position: usize) -> Option<bool> {
        Some(*self.integers(position)?.first()? != 0)
    }
}

pub(super) fn product(factors: &[u64]) -> u64 {
    factors.iter().copied().fold(1, u64::saturating_mul)
}

pub(super) fn bytes_of(elements: u64, dtype: DataType) -> Option<u64> {
    Some(elements.saturating_mul(dtype.bits()?.into()).div_ceil(u8::BITS.into()))
}

/// Returns `None` if any of the amounts is unknown.
pub(super) fn sum(amounts: impl IntoIterator<Item = Option<u64>>) -> Option<u64> {
    amounts.into_iter().try_fold(0u64, |total, amount| Some(total.saturating_add(amount?)))
}
