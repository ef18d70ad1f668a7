//! The formulas for matrix products, convolutions and attention.

use super::Amounts;
use super::call::{Dims, OpCall, product, sum};
use crate::recording::ProductSize;

const FLOPS_PER_MULTIPLY_ADD: u64 = 2;

// The positions of the arguments of `aten::convolution` and of `aten::convolution_backward`.
const STRIDE: usize = 3;
const PADDING: usize = 4;
const DILATION: usize = 5;
const TRANSPOSED: usize = 6;
const BACKWARD_TRANSPOSED: usize = 7;
const BACKWARD_OUTPUT_MASK: usize = 10;

/// The order of the dimensions of attention's query, key and value.
#[derive(Clone, Copy)]
pub(super) enum HeadLayout {
    /// The order is batch, head, token, feature.
    HeadsFirst,
    /// The order is batch, token, head, feature.
    TokensFirst,
}

/// Multiplies the argument at `left` by the next one. Either may be a vector, a matrix or a batch of matrices.
pub(super) fn matrix_product(call: &OpCall, left: usize) -> Option<Amounts> {
    let right = call.tensor(left + 1)?;
    let left = call.tensor(left)?;
    let left_dims = left.dims()?;
    let right_dims = right.dims()?;
    let (rows, depth) = match left_dims[..] {
        [] => return None,
        [depth] => (1, depth),
        [.., rows, depth] => (rows, depth),
    };
    let columns = match right_dims[..] {
        [.., _, columns] => columns,
        _ => 1,
    };
    // In a grouped product only one side has a batch, and the groups share out the other side.
    let batch = match (&left_dims[..], &right_dims[..]) {
        ([batch, _, _], [_, _, _]) => *batch,
        _ => 1,
    };
    let output_elements = product(&[batch, rows, columns]);
    Some(Amounts {
        flops: product(&[FLOPS_PER_MULTIPLY_ADD, output_elements, depth]),
        bytes: sum([left.bytes(), right.bytes(), left.bytes_of(output_elements)]),
        dtype: left.operand.dtype,
        product: Some(ProductSize { rows, columns, depth }),
        is_causal: false,
    })
}

pub(super) fn convolution(call: &OpCall) -> Option<Amounts> {
    let input = call.tensor(0)?;
    let weight = call.tensor(1)?;
    let input_dims = input.dims()?;
    let weight_dims = weight.dims()?;
    // A transposed convolution applies its weight once for each position of its input, and writes at least as many.
    let (positions, output_channels) = if call.flag(TRANSPOSED)? {
        (positions_of(&input_dims)?, *weight_dims.get(1)?)
    } else {
        (output_positions(call, &input_dims, &weight_dims)?, *weight_dims.first()?)
    };
    Some(Amounts {
        flops: product(&[FLOPS_PER_MULTIPLY_ADD, positions, weight.elements()?]),
        bytes: sum([input.bytes(), weight.bytes(), input.bytes_of(positions.saturating_mul(output_channels))]),
        dtype: input.operand.dtype,
        ..Amounts::default()
    })
}

/// The number of elements in one channel of a batch.
fn positions_of(dims: &[u64]) -> Option<u64> {
    let [batch, _channels, spatial @ ..] = dims else { return None };
    Some(batch.saturating_mul(product(spatial)))
}

fn output_positions(call: &OpCall, input_dims: &[u64], weight_dims: &[u64]) -> Option<u64> {
    let mut positions = *input_dims.first()?;
    for (axis, (size, taps)) in input_dims.iter().zip(weight_dims).skip(2).enumerate() {
        // A list of one value stands for every axis.
        let setting = |position: usize| {
            let values = call.integers(position)?;
            u64::try_from(*values.get(axis).or(values.first())?).ok()
        };
        let reach = setting(DILATION)?.checked_mul(taps.checked_sub(1)?)?.checked_add(1)?;
        let padded = setting(PADDING)?.checked_mul(2)?.checked_add(*size)?;
        positions = positions.saturating_mul(padded.checked_sub(reach)?.checked_div(setting(STRIDE)?)? + 1);
    }
    Some(positions)
}

/// The gradients of the input and of the weight each take as much arithmetic as the forward pass.
pub(super) fn convolution_backward(call: &OpCall) -> Option<Amounts> {
    let gradient = call.tensor(0)?;
    let input = call.tensor(1)?;
    let weight = call.tensor(2)?;
    let [wants_input, wants_weight, ..] = call.integers(BACKWARD_OUTPUT_MASK)? else { return None };
    let passes = u64::from(*wants_input != 0) + u64::from(*wants_weight != 0);
    let positions = positions_of(&if call.flag(BACKWARD_TRANSPOSED)? { input } else { gradient }.dims()?)?;
    // Each pass reads one of the input and the weight, and writes the other's gradient.
    let pass_bytes = sum([input.bytes(), weight.bytes()]).map(|bytes| bytes.saturating_mul(passes));
    Some(Amounts {
        flops: product(&[FLOPS_PER_MULTIPLY_ADD, passes, positions, weight.elements()?]),
        bytes: sum([gradient.bytes(), pass_bytes]),
        dtype: gradient.operand.dtype,
        ..Amounts::default()
    })
}

/// The sizes of one attention, whose query, key and value are three arguments in a row.
struct AttentionSize {
    /// The number of pairs of a query and a key.
    scores: u64,
    key_features: u64,
    value_features: u64,
    input_bytes: Option<u64>,
    output_bytes: Option<u64>,
}

impl AttentionSize {
    fn of(call: &OpCall, first: usize, layout: HeadLayout) -> Option<Self> {
        let query = call.tensor(first)?;
        let key = call.tensor(first + 1)?;
        let value = call.tensor(first + 2)?;
        let [batch, heads, query_tokens, key_features] = heads_first(query.dims()?, layout)?;
        let [_, _, key_tokens, value_features] = heads_first(value.dims()?, layout)?;
        let queries = product(&[batch, heads, query_tokens]);
        Some(Self {
            scores: queries.saturating_mul(key_tokens),
            key_features,
            value_features,
            input_bytes: sum([query.bytes(), key.bytes(), value.bytes()]),
            output_bytes: query.bytes_of(queries.saturating_mul(value_features)),
        })
    }

    /// The FLOPs of so many products over the key's features, and so many over the value's.
    fn flops(&self, key_products: u64, value_products: u64) -> u64 {
        let key_features = self.key_features.saturating_mul(key_products);
        let features = key_features.saturating_add(self.value_features.saturating_mul(value_products));
        product(&[FLOPS_PER_MULTIPLY_ADD, self.scores, features])
    }
}

/// Returns `None` for packed sequences, whose lengths are not in their shapes.
fn heads_first(dims: Dims, layout: HeadLayout) -> Option<[u64; 4]> {
    let [batch, second, third, features] = dims[..] else { return None };
    Some(match layout {
        HeadLayout::HeadsFirst => [batch, second, third, features],
        HeadLayout::TokensFirst => [batch, third, second, features],
    })
}

/// Where the mask was not recorded it is taken to be causal, so that no bound is too high.
fn is_causal(call: &OpCall, position: usize) -> bool {
    call.flag(position).unwrap_or(true)
}

pub(super) fn attention(call: &OpCall, layout: HeadLayout, causal: usize) -> Option<Amounts> {
    let size = AttentionSize::of(call, 0, layout)?;
    Some(Amounts {
        flops: size.flops(1, 1),
        bytes: sum([size.input_bytes, size.output_bytes]),
        dtype: call.tensor(0)?.operand.dtype,
        product: None,
        is_causal: is_causal(call, causal),
    })
}

/// It computes the scores again, and then the gradients of the scores, the query, the key and the value.
pub(super) fn attention_backward(call: &OpCall, layout: HeadLayout, causal: usize) -> Option<Amounts> {
    let size = AttentionSize::of(call, 1, layout)?;
    let forward_bytes = sum([size.input_bytes, size.output_bytes]);
    Some(Amounts {
        flops: size.flops(3, 2),
        // Each tensor of the forward pass has a gradient of its own size.
        bytes: sum([forward_bytes, forward_bytes]),
        dtype: call.tensor(1)?.operand.dtype,
        product: None,
        is_causal: is_causal(call, causal),
    })
}
