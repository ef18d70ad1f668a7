//! Shapes and multiply-adds of fused attention. A mask is not taken to save any work.

use super::op::Op;
use super::tensor::Tensor;
use super::{Computed, checked_product};
use crate::tensor::DataType;

/// A query, a key and a value.
const PROJECTIONS: i64 = 3;

/// The sizes that the several forms of attention spell in their own ways.
struct AttentionSizes {
    dtype: DataType,
    batch: i64,
    queries: i64,
    /// This includes those from earlier calls.
    keys: i64,
    query_heads: i64,
    key_heads: i64,
    key_head_size: i64,
    value_head_size: i64,
}

impl AttentionSizes {
    fn macs(&self) -> Option<u64> {
        let head_sizes = self.key_head_size.checked_add(self.value_head_size)?;
        checked_product(&[self.batch, self.query_heads, self.queries, self.keys, head_sizes])
    }

    fn joined_heads(&self) -> Option<Tensor> {
        Tensor::new(self.dtype, vec![self.batch, self.queries, self.query_heads.checked_mul(self.value_head_size)?])
    }

    /// The op's outputs in their usual order: the result, the cached keys and values, and the scores.
    fn computed(&self, result: Tensor, cache_length: i64) -> Option<Computed> {
        let cache = |head_size| Tensor::new(self.dtype, vec![self.batch, self.key_heads, cache_length, head_size]);
        let mut outputs = vec![result, cache(self.key_head_size)?, cache(self.value_head_size)?];
        outputs.extend(Tensor::new(self.dtype, vec![self.batch, self.query_heads, self.queries, self.keys]));
        Some(Computed { outputs, macs: self.macs()? })
    }
}

/// The sizes of a query, a key or a value.
struct Projection {
    heads: i64,
    tokens: i64,
    head_size: i64,
}

impl Projection {
    /// `heads` is needed only where the tensor has them joined in one axis.
    fn of(tensor: &Tensor, heads: i64) -> Option<Self> {
        match *tensor.dims.as_slice() {
            [_, tokens, hidden] => Some(Self { heads, tokens, head_size: hidden.checked_div(heads)? }),
            [_, heads, tokens, head_size] => Some(Self { heads, tokens, head_size }),
            // Several projections of one size are packed together.
            [_, tokens, heads, _, head_size] => Some(Self { heads, tokens, head_size }),
            _ => None,
        }
    }
}

/// The number of tokens in the cache that is this input, or 0 if it is left out.
fn past_length(op: &Op, position: usize) -> Option<i64> {
    if !op.has_input(position) {
        return Some(0);
    }
    let [.., tokens, _] = op.input(position)?.dims.as_slice() else { return None };
    Some(*tokens)
}

/// For an op whose first inputs are the query, the key and the value. One that is left out is packed into the one before.
fn sizes_of_projections(op: &Op, query_heads: i64, key_heads: i64, past: i64) -> Option<AttentionSizes> {
    let query_input = op.input(0)?;
    let key_input = if op.has_input(1) { op.input(1)? } else { query_input };
    let value_input = if op.has_input(2) { op.input(2)? } else { key_input };
    let query = Projection::of(query_input, query_heads)?;
    let key = Projection::of(key_input, key_heads)?;
    Some(AttentionSizes {
        dtype: query_input.dtype,
        batch: query_input.dims[0],
        queries: query.tokens,
        keys: past + key.tokens,
        query_heads: query.heads,
        key_heads: key.heads,
        key_head_size: key.head_size,
        value_head_size: Projection::of(value_input, key_heads)?.head_size,
    })
}

pub(super) fn standard_attention(op: &Op) -> Option<Computed> {
    const PAST_KEY: usize = 4;
    let query_heads = op.int_attribute("q_num_heads", 0);
    let sizes = sizes_of_projections(op, query_heads, op.int_attribute("kv_num_heads", 0), past_length(op, PAST_KEY)?)?;
    let result = match *op.input(0)?.dims.as_slice() {
        [batch, heads, tokens, _] => Tensor::new(sizes.dtype, vec![batch, heads, tokens, sizes.value_head_size])?,
        _ => sizes.joined_heads()?,
    };
    sizes.computed(result, sizes.keys)
}

pub(super) fn multi_head_attention(op: &Op) -> Option<Computed> {
    const PAST_KEY: usize = 6;
    const PAST_SEQUENCE_LENGTH: usize = 8;
    // With that input, the cache is a buffer of which only the data tell how full it is.
    if op.has_input(PAST_SEQUENCE_LENGTH) {
        return None;
    }
    let heads = op.int_attribute("num_heads", 0);
    let sizes = sizes_of_projections(op, heads, heads, past_length(op, PAST_KEY)?)?;
    sizes.computed(sizes.joined_heads()?, sizes.keys)
}

pub(super) fn group_query_attention(op: &Op) -> Option<Computed> {
    const PAST_KEY: usize = 3;
    const TOTAL_SEQUENCE_LENGTH: usize = 6;
    let query_heads = op.int_attribute("num_heads", 0);
    let key_heads = op.int_attribute("kv_num_heads", 0);
    let past = past_length(op, PAST_KEY)?;
    let mut sizes = sizes_of_projections(op, query_heads, key_heads, past)?;
    if !op.has_input(1) {
        let packed_heads = query_heads.checked_add(key_heads.checked_mul(2)?)?;
        sizes.key_head_size = Projection::of(op.input(0)?, packed_heads)?.head_size;
        sizes.value_head_size = sizes.key_head_size;
    }
    // The cache may be a longer buffer, which is then updated in place.
    if let Some(&[total]) = op.input_values(TOTAL_SEQUENCE_LENGTH) {
        sizes.keys = total;
    }
    sizes.computed(sizes.joined_heads()?, sizes.keys.max(past))
}

/// Attention that also computes its projections, from its first input and the weights that are its second.
pub(super) fn projecting_attention(op: &Op, dtype: DataType, past_position: usize) -> Option<Computed> {
    let &[batch, tokens, input_size] = op.input(0)?.dims.as_slice() else { return None };
    let &[_, projected_size] = op.input(1)?.dims.as_slice() else { return None };
    if op.has_flag("past_present_share_buffer") {
        return None;
    }
    let (key_size, value_size) = match op.attribute("qkv_hidden_sizes").map(|sizes| sizes.ints.as_slice()) {
        Some(&[_, key_size, value_size]) => (key_size, value_size),
        _ => (projected_size / PROJECTIONS, projected_size / PROJECTIONS),
    };
    let heads = op.int_attribute("num_heads", 0);
    let sizes = AttentionSizes {
        dtype,
        batch,
        queries: tokens,
        keys: past_length(op, past_position)? + tokens,
        query_heads: heads,
        key_heads: heads,
        key_head_size: key_size.checked_div(heads)?,
        value_head_size: value_size.checked_div(heads)?,
    };
    let keys_and_values = Tensor::new(dtype, vec![2, batch, heads, sizes.keys, sizes.key_head_size])?;
    let macs = checked_product(&[batch, tokens, input_size, projected_size])?.checked_add(sizes.macs()?)?;
    Some(Computed { outputs: vec![sizes.joined_heads()?, keys_and_values], macs })
}
