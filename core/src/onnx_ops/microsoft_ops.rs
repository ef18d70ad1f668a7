//! Shapes of the ops that ONNX Runtime's optimiser and quantiser put into a model.

use super::Computed;
use super::ShapeRule::{self, ManyOutputs, OneOutput, Product};
use super::attention_ops::{group_query_attention, multi_head_attention, projecting_attention};
use super::layout_ops::{concat, gathered_dims};
use super::math_ops::{elementwise, like_first_input};
use super::op::Op;
use super::product_ops::{gemm, mat_mul, recurrent, transposing_mat_mul};
use super::quantised_ops::{self, QLINEAR_OPERANDS, with_dtype};
use super::tensor::Tensor;
use super::window_ops::{convolution, global_pool, pool};
use crate::tensor::DataType;

pub(crate) const MICROSOFT_DOMAIN: &str = "com.microsoft";

pub(super) fn rule(op_type: &str) -> Option<ShapeRule> {
    const ATTENTION_PAST: usize = 4;
    const QUANTISED_ATTENTION_BIAS: usize = 2;
    const QUANTISED_ATTENTION_PAST: usize = 8;
    Some(match op_type {
        "Gelu" | "FastGelu" | "BiasGelu" | "QuickGelu" | "BiasAdd" | "BiasSoftmax" | "GroupNorm"
        | "RotaryEmbedding" | "QLinearSigmoid" | "QLinearLeakyRelu" | "QLinearSoftmax" => OneOutput(like_first_input),
        "BiasSplitGelu" => OneOutput(|op| with_last_dim(op.input(0)?, op.input(0)?.dims.last()? / 2)),
        "SkipLayerNormalization" | "SkipSimplifiedLayerNormalization" => ManyOutputs(skip_layer_normalization),
        "EmbedLayerNormalization" => ManyOutputs(embed_layer_normalization),

        "Attention" => Product(|op| projecting_attention(op, op.input(0)?.dtype, ATTENTION_PAST)),
        "QAttention" => {
            Product(|op| projecting_attention(op, op.input(QUANTISED_ATTENTION_BIAS)?.dtype, QUANTISED_ATTENTION_PAST))
        }
        "MultiHeadAttention" => Product(multi_head_attention),
        "GroupQueryAttention" => Product(group_query_attention),

        "FusedConv" => Product(convolution),
        "FusedGemm" => Product(gemm),
        "FusedMatMul" => Product(fused_mat_mul),
        "MatMulNBits" | "MatMulBnb4" => Product(packed_mat_mul),
        "DynamicQuantizeMatMul" => Product(|op| mat_mul(op.input(0)?, op.input(1)?)),
        "MatMulIntegerToFloat" => Product(|op| with_dtype(mat_mul(op.input(0)?, op.input(1)?)?, op.input(2)?.dtype)),
        "DynamicQuantizeLSTM" => Product(recurrent),
        "QGemm" => Product(quantised_gemm),

        "QuantizeLinear" | "DequantizeLinear" => return quantised_ops::rule(op_type),
        "QLinearAdd" | "QLinearMul" => {
            OneOutput(|op| elementwise(&op.with_inputs(QLINEAR_OPERANDS), op.input(0)?.dtype))
        }
        // The output's scale and zero point come first, and each operand is followed by its own.
        "QLinearConcat" => OneOutput(|op| concat(&op.with_inputs((2..op.inputs.len()).step_by(3)))),
        "QLinearAveragePool" => ManyOutputs(|op| pool(with_channels_first(op)?)),
        "QLinearGlobalAveragePool" => OneOutput(|op| global_pool(with_channels_first(op)?)),
        "GatherBlockQuantized" => OneOutput(gather_block_quantised),
        _ => return None,
    })
}

fn with_channels_first<'a>(op: &'a Op<'a>) -> Option<&'a Op<'a>> {
    if op.has_flag("channels_last") { None } else { Some(op) }
}

fn with_last_dim(tensor: &Tensor, length: i64) -> Option<Tensor> {
    let mut dims = tensor.dims.clone();
    *dims.last_mut()? = length;
    Tensor::new(tensor.dtype, dims)
}

/// The outputs are the result, its mean, its inverse deviation, and the sum before it was normalised.
fn skip_layer_normalization(op: &Op) -> Option<Vec<Tensor>> {
    let result = like_first_input(op)?;
    let statistic = Tensor::new(DataType::FLOAT32, with_last_dim(&result, 1)?.dims)?;
    Some(vec![result.clone(), statistic.clone(), statistic, result])
}

/// The outputs are the result, each sequence's length, and the sum before it was normalised.
fn embed_layer_normalization(op: &Op) -> Option<Vec<Tensor>> {
    let &[batch, tokens] = op.input(0)?.dims.as_slice() else { return None };
    let word_embeddings = op.input(2)?;
    let result = Tensor::new(word_embeddings.dtype, vec![batch, tokens, *word_embeddings.dims.last()?])?;
    Some(vec![result.clone(), Tensor::new(DataType::INT32, vec![batch])?, result])
}

fn fused_mat_mul(op: &Op) -> Option<Computed> {
    if op.has_flag("transBatchA") || op.has_flag("transBatchB") { None } else { transposing_mat_mul(op) }
}

/// The right factor is packed into bytes, and attributes give its shape.
fn packed_mat_mul(op: &Op) -> Option<Computed> {
    let left = op.input(0)?;
    mat_mul(left, &Tensor::new(left.dtype, vec![op.attribute("K")?.i, op.attribute("N")?.i])?)
}

fn quantised_gemm(op: &Op) -> Option<Computed> {
    const OUTPUT_ZERO_POINT: usize = 8;
    let dtype = op.input(OUTPUT_ZERO_POINT).map_or(DataType::FLOAT32, |zero_point| zero_point.dtype);
    with_dtype(gemm(&op.with_inputs(QLINEAR_OPERANDS))?, dtype)
}

fn gather_block_quantised(op: &Op) -> Option<Tensor> {
    const DEFAULT_BITS: i64 = 4;
    let table = op.input(0)?;
    let scales = op.input(2)?;
    let mut dims = gathered_dims(op, op.int_attribute("gather_axis", 0))?;
    // A table of bytes has several elements packed into each.
    if table.dtype == DataType::UINT8 {
        *dims.last_mut()? *= i64::from(u8::BITS).checked_div(op.int_attribute("bits", DEFAULT_BITS))?;
    }
    Tensor::new(scales.dtype, dims)
}
