//! The table of ops: each one's category, and the formula for its FLOPs and bytes. A new op is one more name or line.

use super::nodes::Filters::{First, Last, LastTwo};
use super::nodes::NodeFormula::{self, Computes, Convolves, Moves, Multiplies, Picks, Views};
use super::nodes::Slot::{Input, Output};
use super::products::HeadLayout::{self, HeadsFirst, TokensFirst};
use crate::frameworks::tensorflow;
use crate::recording::Category::{self, *};
use Formula::{
    Assign, AttentionBackward, Composite, ConvolutionBackward, Fill, InductorKernel, Instruction, Lookup, Node,
    Pointwise, Predicate, Product, Reads, ReadsAndRewrites, Uncounted,
};
use hashbrown::HashMap;
use std::sync::LazyLock;

/// A number in a formula is the position of one of the op's arguments.
#[derive(Clone, Copy)]
pub(super) enum Formula {
    /// The op only chooses other ops, which count on their own.
    Composite,
    /// The op does its own work, but its arguments do not tell how much.
    Uncounted,
    /// A product of the argument at `left` and the next one.
    Product {
        left: usize,
    },
    Convolution,
    ConvolutionBackward,
    Attention {
        layout: HeadLayout,
        causal: usize,
    },
    AttentionBackward {
        layout: HeadLayout,
        causal: usize,
    },
    /// It reads the tensors among its first `inputs` arguments, and writes one of their broadcast shape.
    Pointwise {
        inputs: usize,
    },
    /// The same for two inputs, with a result of booleans.
    Predicate,
    /// It only writes its first argument.
    Fill,
    /// It copies its second argument into its first.
    Assign,
    /// It reads every tensor, and writes little.
    Reads,
    /// It reads every tensor, and writes as much as its first argument holds.
    ReadsAndRewrites,
    /// It picks slices of its first argument.
    Lookup {
        indices: usize,
        dim: Option<usize>,
    },
    InductorKernel,
    /// The op is a node whose outputs are known.
    Node(NodeFormula),
    /// The op is one of XLA's, whose importer counts it from the instruction's own settings.
    Instruction,
}

pub(super) struct Rule {
    /// What each of the names begins with in a recording.
    prefix: &'static str,
    /// The names, with spaces between them.
    ops: &'static str,
    pub(super) category: Category,
    pub(super) formula: Formula,
}

const fn rule(prefix: &'static str, ops: &'static str, category: Category, formula: Formula) -> Rule {
    Rule { prefix, ops, category, formula }
}

const ATEN: &str = "aten::";
const SDPA: &str = "aten::_scaled_dot_product_";
const FOREACH: &str = "aten::_foreach_";
const FLASH_ATTENTION: &str = "flash_attn::_flash_attn_";
/// These two are in no recording. They keep the ops apart from PyTorch's custom functions, which may have any name.
const NODE: &str = "node::";
const HLO: &str = "hlo::";
const INDUCTOR: &str = "triton_";

/// PyTorch's in-place ops, such as `add_`, go by the name without the underscore.
#[rustfmt::skip]
const RULES: &[Rule] = &[
    // PyTorch's products.
    rule(ATEN, "mm bmm mv dot vdot _int_mm _scaled_mm _scaled_mm_v2 _grouped_mm _scaled_grouped_mm", Matmul, Product { left: 0 }),
    rule(ATEN, "addmm baddbmm addbmm addmv _addmm_activation", Matmul, Product { left: 1 }),
    rule(ATEN, "linear matmul einsum tensordot bilinear outer", Matmul, Composite),
    rule(ATEN, "_cudnn_rnn _cudnn_rnn_backward miopen_rnn miopen_rnn_backward mkldnn_rnn_layer mkldnn_rnn_layer_backward", Matmul, Uncounted),
    rule(ATEN, "mkldnn_linear _weight_int4pack_mm _weight_int8pack_mm _sparse_mm _sparse_addmm _cslt_sparse_mm", Matmul, Uncounted),
    rule(ATEN, "convolution _convolution", Convolution, Formula::Convolution),
    rule(ATEN, "convolution_backward", Convolution, ConvolutionBackward),
    rule(ATEN, "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d", Convolution, Composite),
    rule(ATEN, "cudnn_convolution cudnn_convolution_transpose cudnn_convolution_relu cudnn_convolution_add_relu", Convolution, Uncounted),
    rule(ATEN, "cudnn_convolution_backward cudnn_convolution_transpose_backward miopen_convolution mkldnn_convolution", Convolution, Uncounted),
    rule(SDPA, "flash_attention flash_attention_for_cpu", Attention, Formula::Attention { layout: HeadsFirst, causal: 4 }),
    rule(SDPA, "efficient_attention cudnn_attention", Attention, Formula::Attention { layout: HeadsFirst, causal: 6 }),
    rule(SDPA, "flash_attention_backward efficient_attention_backward", Attention, AttentionBackward { layout: HeadsFirst, causal: 11 }),
    rule(SDPA, "flash_attention_for_cpu_backward", Attention, AttentionBackward { layout: HeadsFirst, causal: 7 }),
    rule(SDPA, "cudnn_attention_backward", Attention, AttentionBackward { layout: HeadsFirst, causal: 14 }),
    rule(ATEN, "_flash_attention_forward", Attention, Formula::Attention { layout: TokensFirst, causal: 8 }),
    rule(ATEN, "_flash_attention_backward", Attention, AttentionBackward { layout: TokensFirst, causal: 11 }),
    rule(ATEN, "_efficient_attention_forward", Attention, Formula::Attention { layout: TokensFirst, causal: 9 }),
    rule(ATEN, "_efficient_attention_backward", Attention, AttentionBackward { layout: TokensFirst, causal: 14 }),
    rule(FLASH_ATTENTION, "forward", Attention, Formula::Attention { layout: TokensFirst, causal: 5 }),
    rule(FLASH_ATTENTION, "backward", Attention, AttentionBackward { layout: TokensFirst, causal: 11 }),
    rule(FLASH_ATTENTION, "varlen_forward varlen_backward", Attention, Uncounted),

    // PyTorch's normalizations and reductions.
    rule(ATEN, "native_layer_norm native_group_norm _fused_rms_norm native_batch_norm cudnn_batch_norm miopen_batch_norm", Normalization, ReadsAndRewrites),
    rule(ATEN, "_native_batch_norm_legit _native_batch_norm_legit_no_training batch_norm_elemt", Normalization, ReadsAndRewrites),
    rule(ATEN, "native_layer_norm_backward native_group_norm_backward _fused_rms_norm_backward", Normalization, ReadsAndRewrites),
    rule(ATEN, "native_batch_norm_backward cudnn_batch_norm_backward miopen_batch_norm_backward batch_norm_backward_elemt", Normalization, ReadsAndRewrites),
    rule(ATEN, "batch_norm_stats batch_norm_backward_reduce _weight_norm_interface _weight_norm_interface_backward", Normalization, Reads),
    rule(ATEN, "layer_norm group_norm rms_norm batch_norm instance_norm _batch_norm_impl_index", Normalization, Composite),
    rule(ATEN, "_softmax _log_softmax _softmax_backward_data _log_softmax_backward_data cumsum cumprod sort", Reduction, ReadsAndRewrites),
    rule(ATEN, "sum nansum mean prod var std var_mean std_mean amax amin aminmax argmax argmin all any topk median", Reduction, Reads),
    rule(ATEN, "norm linalg_vector_norm logsumexp count_nonzero mse_loss smooth_l1_loss huber_loss binary_cross_entropy", Reduction, Reads),
    rule(ATEN, "max_pool2d_with_indices max_pool3d_with_indices avg_pool2d avg_pool3d _adaptive_avg_pool2d adaptive_max_pool2d", Reduction, Reads),
    rule(ATEN, "max_pool2d_with_indices_backward max_pool3d_with_indices_backward avg_pool2d_backward avg_pool3d_backward", Reduction, Reads),
    rule(ATEN, "_adaptive_avg_pool2d_backward adaptive_max_pool2d_backward", Reduction, Reads),
    rule(ATEN, "nll_loss_forward nll_loss_backward nll_loss2d_forward nll_loss2d_backward _ctc_loss _ctc_loss_backward", Reduction, Uncounted),
    rule(ATEN, "multinomial _unique2 unique_consecutive bincount histc nonzero searchsorted bucketize randperm", Reduction, Uncounted),
    rule(ATEN, "softmax log_softmax _safe_softmax max min cross_entropy_loss nll_loss max_pool2d adaptive_avg_pool2d", Reduction, Composite),
    rule(FOREACH, "norm max", Reduction, Reads),

    // PyTorch's elementwise ops.
    rule(ATEN, "neg abs sign sgn reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p erf erfinv sin cos tan atan", Elementwise, Pointwise { inputs: 1 }),
    rule(ATEN, "floor ceil round trunc nan_to_num tril triu bitwise_not native_dropout _fused_dropout log_sigmoid_forward", Elementwise, Pointwise { inputs: 1 }),
    rule(ATEN, "relu threshold leaky_relu elu gelu silu mish sigmoid tanh softplus hardtanh hardswish hardsigmoid", Elementwise, Pointwise { inputs: 1 }),
    rule(ATEN, "add sub rsub mul div floor_divide remainder fmod pow atan2 maximum minimum clamp_min clamp_max masked_fill", Elementwise, Pointwise { inputs: 2 }),
    rule(ATEN, "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift _prelu_kernel _masked_scale", Elementwise, Pointwise { inputs: 2 }),
    rule(ATEN, "threshold_backward leaky_relu_backward elu_backward gelu_backward silu_backward mish_backward sigmoid_backward", Elementwise, Pointwise { inputs: 2 }),
    rule(ATEN, "tanh_backward softplus_backward hardtanh_backward hardswish_backward hardsigmoid_backward native_dropout_backward", Elementwise, Pointwise { inputs: 2 }),
    rule(ATEN, "addcmul addcdiv lerp clamp where mse_loss_backward log_sigmoid_backward", Elementwise, Pointwise { inputs: 3 }),
    rule(ATEN, "eq ne lt le gt ge isnan isneginf isposinf logical_and logical_or logical_not logical_xor", Elementwise, Predicate),
    rule(ATEN, "fill zero uniform normal bernoulli random exponential", Elementwise, Fill),
    rule(ATEN, "glu glu_backward arange linspace _thnn_fused_lstm_cell _thnn_fused_gru_cell", Elementwise, Uncounted),
    rule(ATEN, "_amp_foreach_non_finite_check_and_unscale _amp_update_scale", Elementwise, Uncounted),
    rule(ATEN, "dropout square zeros zeros_like ones ones_like full full_like rand randn randint randn_like", Elementwise, Composite),
    rule(FOREACH, "add sub mul div neg abs sqrt rsqrt pow reciprocal lerp addcmul addcdiv maximum minimum clamp_min clamp_max", Elementwise, ReadsAndRewrites),
    rule(FOREACH, "zero", Elementwise, Fill),

    // PyTorch's indexing, copies and optimizers.
    rule(ATEN, "embedding", Indexing, Lookup { indices: 1, dim: None }),
    rule(ATEN, "index_select", Indexing, Lookup { indices: 2, dim: Some(1) }),
    rule(ATEN, "embedding_dense_backward upsample_nearest2d_backward upsample_bilinear2d_backward", Indexing, Reads),
    rule(ATEN, "upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_bilinear2d upsample_bicubic2d", Indexing, Reads),
    rule(ATEN, "index gather take masked_select masked_scatter scatter scatter_add scatter_reduce index_add index_copy index_fill", Indexing, Uncounted),
    rule(ATEN, "_index_put_impl _embedding_bag _embedding_bag_backward grid_sampler_2d grid_sampler_2d_backward repeat_interleave", Indexing, Uncounted),
    rule(ATEN, "index_put embedding_backward embedding_bag", Indexing, Composite),
    rule(ATEN, "copy", Copy, Assign),
    rule(FOREACH, "copy", Copy, Assign),
    rule(ATEN, "cat _cat flip roll constant_pad_nd reflection_pad2d replication_pad2d im2col", Copy, ReadsAndRewrites),
    rule(ATEN, "_chunk_cat split_with_sizes_copy col2im _local_scalar_dense", Copy, Uncounted),
    rule(ATEN, "to _to_copy clone contiguous stack pad repeat slice_backward select_backward", Copy, Composite),
    rule(ATEN, "_fused_adam _fused_adamw _fused_sgd _fused_adagrad", Optimizer, ReadsAndRewrites),

    // The kernels that torch.compile generates.
    rule(INDUCTOR, "poi", Elementwise, InductorKernel),
    rule(INDUCTOR, "red per", Reduction, InductorKernel),

    // The nodes of ONNX and TensorFlow, which mean the same by the names that they share.
    rule(NODE, "MatMul Gemm FusedMatMul FusedGemm MatMulInteger MatMulIntegerToFloat", Matmul, Node(Multiplies)),
    rule(NODE, "DynamicQuantizeMatMul QLinearMatMul QGemm MatMulNBits BatchMatMul SparseMatMul", Matmul, Node(Multiplies)),
    rule(NODE, "Einsum LSTM GRU RNN CudnnRNN CudnnRNNBackprop LSTMBlockCell BlockLSTM MoE", Matmul, Uncounted),
    rule(NODE, "SparseTensorDenseMatMul", Matmul, Uncounted),
    rule(NODE, "Conv FusedConv NhwcConv NhwcFusedConv ConvInteger", Convolution, Node(Convolves(Output, Input(1), First))),
    rule(NODE, "QLinearConv", Convolution, Node(Convolves(Output, Input(3), First))),
    rule(NODE, "ConvTranspose", Convolution, Node(Convolves(Input(0), Input(1), First))),
    rule(NODE, "Conv2D FusedConv2D Conv2DWithBias Conv3D", Convolution, Node(Convolves(Output, Input(1), Last))),
    rule(NODE, "Conv2DBackpropInput Conv3DBackpropInput", Convolution, Node(Convolves(Input(2), Input(1), Last))),
    rule(NODE, "Conv2DBackpropFilter Conv3DBackpropFilter", Convolution, Node(Convolves(Input(2), Output, Last))),
    rule(NODE, "DepthwiseConv2dNative", Convolution, Node(Convolves(Output, Input(1), LastTwo))),
    rule(NODE, "DepthwiseConv2dNativeBackpropInput", Convolution, Node(Convolves(Input(2), Input(1), LastTwo))),
    rule(NODE, "DepthwiseConv2dNativeBackpropFilter", Convolution, Node(Convolves(Input(2), Output, LastTwo))),
    rule(NODE, "Attention MultiHeadAttention GroupQueryAttention PackedAttention QAttention", Attention, Uncounted),
    rule(NODE, "BatchNormalization LayerNormalization InstanceNormalization GroupNormalization", Normalization, Node(Computes)),
    rule(NODE, "RMSNormalization LpNormalization GroupNorm SkipLayerNormalization", Normalization, Node(Computes)),
    rule(NODE, "SimplifiedLayerNormalization SkipSimplifiedLayerNormalization LRN LRNGrad", Normalization, Node(Computes)),
    rule(NODE, "FusedBatchNorm FusedBatchNormEx FusedBatchNormGrad FusedBatchNormGradEx", Normalization, Node(Computes)),
    rule(NODE, "LayerNorm", Normalization, Node(Computes)),
    rule(NODE, "EmbedLayerNormalization", Normalization, Uncounted),
    rule(NODE, "Softmax LogSoftmax BiasSoftmax ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd", Reduction, Node(Computes)),
    rule(NODE, "ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp ArgMax ArgMin TopK InTopK CumSum", Reduction, Node(Computes)),
    rule(NODE, "Cumsum MaxPool AveragePool GlobalAveragePool GlobalMaxPool MaxPoolGrad AvgPool", Reduction, Node(Computes)),
    rule(NODE, "AvgPoolGrad MaxPool3D AvgPool3D Sum Mean Max Min Prod All Any BiasAddGrad L2Loss", Reduction, Node(Computes)),
    rule(NODE, "Unique NonZero NonMaxSuppression SoftmaxCrossEntropyLoss", Reduction, Node(Computes)),
    rule(NODE, "SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits UnsortedSegmentSum", Reduction, Node(Computes)),
    rule(NODE, "SegmentSum", Reduction, Node(Computes)),
    rule(NODE, "Add AddN Sub Mul MulNoNan Div DivNoNan RealDiv FloorDiv FloorMod Mod Neg Abs Sign", Elementwise, Node(Computes)),
    rule(NODE, "Pow Square SquaredDifference Sqrt Rsqrt Reciprocal Exp Log Log1p Erf Sin Cos Floor", Elementwise, Node(Computes)),
    rule(NODE, "Ceil Round Maximum Minimum Clip ClipByValue Where Select Trilu BiasAdd Relu Relu6", Elementwise, Node(Computes)),
    rule(NODE, "LeakyRelu PRelu Elu Selu Gelu FastGelu BiasGelu QuickGelu Sigmoid HardSigmoid", Elementwise, Node(Computes)),
    rule(NODE, "HardSwish Mish Tanh Softplus ReluGrad Relu6Grad LeakyReluGrad EluGrad SigmoidGrad", Elementwise, Node(Computes)),
    rule(NODE, "TanhGrad SqrtGrad RsqrtGrad SoftplusGrad Dropout RotaryEmbedding Equal NotEqual", Elementwise, Node(Computes)),
    rule(NODE, "Less LessEqual LessOrEqual Greater GreaterEqual GreaterOrEqual And Or Not Xor", Elementwise, Node(Computes)),
    rule(NODE, "LogicalAnd LogicalOr LogicalNot IsNaN IsNan IsInf IsFinite QuantizeLinear", Elementwise, Node(Computes)),
    rule(NODE, "DequantizeLinear DynamicQuantizeLinear UnaryOpsComposition", Elementwise, Node(Computes)),
    rule(NODE, "Cast CastLike Fill ConstantOfShape Range RandomUniform RandomUniformInt RandomNormal", Elementwise, Node(Moves)),
    rule(NODE, "RandomStandardNormal TruncatedNormal StatelessRandomUniform StatelessRandomNormal", Elementwise, Node(Moves)),
    rule(NODE, "ZerosLike OnesLike", Elementwise, Node(Picks)),
    rule(NODE, "AssignAdd AssignSub AssignAddVariableOp AssignSubVariableOp", Elementwise, Uncounted),
    rule(NODE, "Gather GatherElements GatherND GatherNd ResourceGather OneHot Resize Upsample", Indexing, Node(Picks)),
    rule(NODE, "ResizeBilinear ResizeNearestNeighbor GridSample RoiAlign", Indexing, Node(Picks)),
    rule(NODE, "ScatterElements ScatterND ScatterNd ScatterAdd ScatterSub ResourceScatterAdd", Indexing, Uncounted),
    rule(NODE, "TensorScatterUpdate DynamicStitch SparseToDense ResizeBilinearGrad", Indexing, Uncounted),
    rule(NODE, "Transpose Concat Pack Unpack Split SplitV Pad MirrorPad Tile Expand BroadcastTo Reverse", Copy, Node(Moves)),
    rule(NODE, "DepthToSpace SpaceToDepth SpaceToBatchND BatchToSpaceND StridedSliceGrad ReorderInput", Copy, Node(Moves)),
    rule(NODE, "ReorderOutput Memcpy MemcpyToHost MemcpyFromHost CopyToHost CopyToDevice", Copy, Node(Moves)),
    rule(NODE, "Slice StridedSlice", Copy, Node(Picks)),
    rule(NODE, "Assign AssignVariableOp Send Recv HostSend HostRecv Snapshot", Copy, Uncounted),
    rule(NODE, "Reshape Flatten Squeeze Unsqueeze ExpandDims Identity IdentityN StopGradient Shape ShapeN", Copy, Node(Views)),
    rule(NODE, "Size Rank Constant Const ReadVariableOp", Copy, Node(Views)),
    rule(NODE, "CollectiveReduce CollectiveGather CollectiveBcastSend CollectiveBcastRecv", Communication, Uncounted),
    rule(NODE, "CollectiveAllToAll NcclAllReduce NcclReduce NcclBroadcast HorovodAllreduce", Communication, Uncounted),
    rule(NODE, "HorovodAllgather HorovodBroadcast AllReduce AllGather AllToAll", Communication, Uncounted),
    rule(NODE, "Apply", Optimizer, Uncounted),

    // XLA's opcodes, the beginnings of its custom calls' targets, and a TPU's names for kinds of fusion.
    rule(HLO, "dot ragged-dot scaled-dot __cublas __triton_gemm __onednn$matmul te_gemm te_grouped_gemm", Matmul, Instruction),
    rule(HLO, "convolution convolution_fusion output_fusion __cudnn$conv __onednn$convolution", Convolution, Instruction),
    rule(HLO, "__cudnn$fmha te_fused_attn", Attention, Instruction),
    rule(HLO, "batch-norm-training batch-norm-inference batch-norm-grad __cudnn$norm", Normalization, Instruction),
    rule(HLO, "__onednn$layernorm te_norm te_layernorm te_rmsnorm", Normalization, Instruction),
    rule(HLO, "reduce reduce-window select-and-scatter sort topk TopK __cub __onednn$softmax", Reduction, Instruction),
    rule(HLO, "input_fusion", Reduction, Instruction),
    rule(HLO, "add subtract multiply divide remainder negate abs sign maximum minimum clamp select", Elementwise, Instruction),
    rule(HLO, "compare convert bitcast-convert stochastic-convert reduce-precision floor ceil", Elementwise, Instruction),
    rule(HLO, "round-nearest-afz round-nearest-even is-finite and or xor not shift-left", Elementwise, Instruction),
    rule(HLO, "shift-right-logical shift-right-arithmetic popcnt count-leading-zeros real imag", Elementwise, Instruction),
    rule(HLO, "complex map iota rng rng-bit-generator exponential exponential-minus-one log", Elementwise, Instruction),
    rule(HLO, "log-plus-one logistic power sqrt rsqrt cbrt erf sine cosine tan tanh sinh cosh asin", Elementwise, Instruction),
    rule(HLO, "acos asinh acosh atanh atan2 loop_fusion non-fusion_elementwise cu_threefry2x32", Elementwise, Instruction),
    rule(HLO, "hip_threefry2x32", Elementwise, Instruction),
    rule(HLO, "gather scatter dynamic-slice dynamic-update-slice", Indexing, Instruction),
    rule(HLO, "copy transpose reshape broadcast slice concatenate pad reverse data_formatting infeed", Copy, Instruction),
    rule(HLO, "outfeed", Copy, Instruction),
    rule(HLO, "all-reduce all-gather all-to-all ragged-all-to-all reduce-scatter", Communication, Instruction),
    rule(HLO, "collective-permute collective-broadcast send recv", Communication, Instruction),
];

static RULES_BY_OP: LazyLock<HashMap<String, &'static Rule>> = LazyLock::new(|| {
    let mut by_op = HashMap::new();
    for rule in RULES {
        by_op.extend(rule.ops.split(' ').map(|op| (format!("{}{op}", rule.prefix), rule)));
    }
    by_op
});

pub(super) fn find(op: &str) -> Option<&'static Rule> {
    // Inductor names a kernel after its kind and then the ops in it, as in `triton_poi_fused_add_3`.
    let name = if op.starts_with(INDUCTOR) { op.split("_fused").next()? } else { op.trim_end_matches('_') };
    RULES_BY_OP.get(name).copied()
}

pub(super) fn find_node(op: &str) -> Option<&'static Rule> {
    let find = |name: &str| RULES_BY_OP.get(&format!("{NODE}{name}")).copied();
    if tensorflow::is_optimizer_op(op) {
        return find("Apply");
    }
    find(op).or_else(|| find(tensorflow::plain_op(op)))
}

/// The two halves of an asynchronous op go by the op's own name.
pub(super) fn find_instruction(op: &str) -> Option<&'static Rule> {
    let name = op.trim_end_matches("-start").trim_end_matches("-done");
    if let Some(rule) = RULES_BY_OP.get(&format!("{HLO}{name}")) {
        return Some(rule);
    }
    let begins_name = |target: &str| target.contains('_') && name.starts_with(target);
    RULES.iter().find(|rule| rule.prefix == HLO && rule.ops.split(' ').any(begins_name))
}

#[cfg(test)]
mod tests {
    #[wasm_bindgen_test::wasm_bindgen_test(unsupported = test)]
    fn no_op_has_two_rules() {
        let names: usize = super::RULES.iter().map(|rule| rule.ops.split(' ').count()).sum();
        assert_eq!(super::RULES_BY_OP.len(), names);
    }
}
