//! The formulas for the nodes of ONNX and TensorFlow. Their outputs are known, so they need no attributes.

use super::Amounts;
use super::call::{Dims, bytes_of, product, sum};
use crate::recording::{Operand, ProductSize};

/// One run of a node. A tensor is `None` if its shape is unknown.
pub(crate) struct NodeCall<'a> {
    pub(crate) op: &'a str,
    pub(crate) inputs: Vec<Option<Operand>>,
    pub(crate) outputs: Vec<Option<Operand>>,
}

#[derive(Clone, Copy)]
pub(super) enum Slot {
    Input(usize),
    Output,
}

/// The dimensions of a convolution's weight that count its filters.
#[derive(Clone, Copy)]
pub(super) enum Filters {
    First,
    Last,
    LastTwo,
}

#[derive(Clone, Copy)]
pub(super) enum NodeFormula {
    /// The first input is the left factor, which may be transposed.
    Multiplies,
    /// Each element of the first tensor meets one filter of the second.
    Convolves(Slot, Slot, Filters),
    /// It reads every input and writes every output, with one FLOP for each element of the largest.
    Computes,
    /// The same, without arithmetic.
    Moves,
    /// It writes parts of its first input. They may all be the same part, so reading them is not counted.
    Picks,
    /// It touches no element.
    Views,
}

pub(super) fn apply(formula: NodeFormula, call: &NodeCall) -> Option<Amounts> {
    let tensors = || call.inputs.iter().chain(&call.outputs);
    let mut amounts = Amounts {
        bytes: sum(tensors().map(bytes)),
        dtype: tensors().flatten().next().and_then(|tensor| tensor.dtype),
        ..Amounts::default()
    };
    match formula {
        NodeFormula::Multiplies => {
            let size = product_size(call)?;
            amounts.flops = product(&[2, product(&call.dims(Slot::Output)?), size.depth]);
            amounts.product = Some(size);
        }
        NodeFormula::Convolves(elements, weight, filters) => {
            let element_dims = call.dims(elements)?;
            let weight_dims = call.dims(weight).filter(|dims| dims.len() == element_dims.len())?;
            let filter_dims = match (filters, &weight_dims[..]) {
                (Filters::First, [_, rest @ ..]) | (Filters::Last, [rest @ .., _]) => rest,
                (Filters::LastTwo, [rest @ .., _, _]) => rest,
                _ => return None,
            };
            amounts.flops = product(&[2, product(&element_dims), product(filter_dims)]);
            amounts.dtype = call.tensor(weight)?.dtype;
        }
        NodeFormula::Computes => amounts.flops = tensors().filter_map(elements).max()?,
        NodeFormula::Moves => {}
        NodeFormula::Picks => amounts.bytes = sum(call.outputs.iter().map(bytes)),
        NodeFormula::Views => amounts.bytes = Some(0),
    }
    Some(amounts)
}

impl NodeCall<'_> {
    fn tensor(&self, slot: Slot) -> Option<&Operand> {
        match slot {
            Slot::Input(position) => self.inputs.get(position)?.as_ref(),
            Slot::Output => self.outputs.first()?.as_ref(),
        }
    }

    fn dims(&self, slot: Slot) -> Option<Dims> {
        self.tensor(slot)?.shape.dims().collect()
    }
}

fn elements(tensor: &Option<Operand>) -> Option<u64> {
    Some(product(&tensor.as_ref()?.shape.dims().collect::<Option<Dims>>()?))
}

fn bytes(tensor: &Option<Operand>) -> Option<u64> {
    bytes_of(elements(tensor)?, tensor.as_ref()?.dtype?)
}

/// The right factor is not needed, and ONNX Runtime does not list a weight that it has packed.
fn product_size(call: &NodeCall) -> Option<ProductSize> {
    let left = call.dims(Slot::Input(0))?;
    let output = call.dims(Slot::Output)?;
    let right_rank = call.dims(Slot::Input(1)).map(|right| right.len());
    let is_by_vector = output.len() < left.len();
    Some(match (&left[..], &output[..]) {
        ([], _) => return None,
        ([.., depth], _) if is_by_vector => ProductSize { rows: product(&output), columns: 1, depth: *depth },
        ([.., first, second], [batch @ .., rows, columns]) => {
            let depth = if first == rows { *second } else { *first };
            // A batch that shares its right factor is one tall matrix.
            let stacked = if right_rank > Some(2) { 1 } else { product(batch) };
            ProductSize { rows: rows.saturating_mul(stacked), columns: *columns, depth }
        }
        ([.., depth], _) => ProductSize { rows: 1, columns: *output.last()?, depth: *depth },
    })
}
