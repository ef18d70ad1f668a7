//! What a kernel's name tells of its work. This decides where no op with a rule launched the kernel.

use super::kernel_names::short_name;
use crate::recording::Category::{self, *};

/// The first line that has a part of the name decides. The parts are in lower case, with spaces between them.
#[rustfmt::skip]
const CATEGORIES: &[(Category, &str)] = &[
    (Copy, "reshape_and_cache store_cache store_kv kv_cache"),
    (Optimizer, "adam adagrad _sgd sgdfunctor sgdmath lamb_ lambstage rmsprop optimizer"),
    (Attention, "attn attention fmha flash_fwd flash_bwd sdpa sage_fwd _mha_ mla_ batchprefill batchdecode"),
    (Normalization, "layer_norm layernorm rms_norm rmsnorm batch_norm batchnorm group_norm groupnorm bn_fw bn_bw ln_fwd ln_bwd"),
    (Normalization, "rowwisemoments gammabeta computefusedparams instancenorm"),
    (Copy, "nchwtonhwc nhwctonchw converttensor"),
    (Convolution, "conv_ conv1d conv2d conv3d convol miopenconv miopensp3 scudnn hcudnn 884cudnn 688cudnn 816cudnn winograd"),
    (Convolution, "fprop dgrad wgrad igemm_ implicit_gemm im2col col2im fft2d gcgemm cf32cf32 depthwise"),
    (Matmul, "gemm gemv matmul nvjet cijk_ bmm_ xmma cublas splitk marlin machete fused_moe scaled_mm dot_kernel triton_tem triton_mm"),
    (Indexing, "embedding_bag embeddingbag embedding_codegen embedding_backward split_embedding fbgemm"),
    (Elementwise, "rotary rope elementwise: foreach:"),
    (Reduction, "reduce softmax scan sort topk argmax pool nll_loss cross_entropy _sum sum_ histogram unique sampl triton_red triton_per"),
    (Indexing, "index gather scatter embedding routing permute moe expand_to upsample dynamic_slice dynamic_update select_if"),
    (Elementwise, "elementwise pointwise triton_poi triton_for silu gelu glu relu act_and_mul activation dropout quant cast convert"),
    (Copy, "copy memcpy memset transpose concat swapdimension pad_ _pad slice"),
    (Elementwise, "fusion fused wrapped_ eigen bias fill subtensorop optensor op_generic op1d op2d op4d scale random philox _gpu_dt_ functor"),
];

/// How the names of the kernels that a compiler has fused begin: Inductor's, XLA's and nvFuser's.
const COMPILED_KERNELS: [&str; 7] = ["triton_", "loop_", "input_", "fusion", "wrapped_", "nvfuser", "fused_"];

/// Kernels that compute float32 on tensor cores have one of these in their names.
const TF32_MARKS: [&str; 6] = ["tf32", "xf32", "tensorop", "s1688", "nvjet", "fmha_cutlass"];
/// Kernels that compute float32 in full have one of these, and none of the above.
const FLOAT32_MARKS: [&str; 8] = ["sgemm", "scudnn", "simt", "ffma", "gemv", "gemmsn", "_sb_", "_engine<float"];
/// These also show that the inputs are float32.
const FLOAT32_PRODUCTS: [&str; 5] = ["sgemm", "scudnn", "ffma", "_sb_", "_engine<float"];

pub(crate) fn category_of_kernel(name: &str) -> Option<Category> {
    let short = short_name(name).to_lowercase();
    // Inductor names a kernel after the ops around it too, so a product in its name need not be in the kernel.
    if short.starts_with("triton_") && !short.starts_with("triton_tem") {
        let lines = CATEGORIES.iter().filter(|(category, _)| !category.is_product());
        let kind = short.split("_fused").next().unwrap_or(&short);
        return first_match(lines, kind).or(Some(Elementwise));
    }
    first_match(CATEGORIES.iter(), &short).or_else(|| first_match(CATEGORIES.iter(), &name.to_lowercase()))
}

fn first_match<'a>(mut lines: impl Iterator<Item = &'a (Category, &'a str)>, name: &str) -> Option<Category> {
    let (category, _) = lines.find(|(_, parts)| parts.split(' ').any(|part| name.contains(part)))?;
    Some(*category)
}

/// Whether a compiler generated the kernel, and so has fused what it could.
pub(crate) fn is_compiled_kernel(name: &str) -> bool {
    let name = name.trim_start_matches('%');
    COMPILED_KERNELS.iter().any(|start| name.starts_with(start)) || name.contains("_fusion")
}

/// Whether a kernel with float32 inputs computes in TF32. Returns `None` if its name does not tell.
pub(crate) fn uses_tf32(name: &str) -> Option<bool> {
    let name = name.to_lowercase();
    if TF32_MARKS.iter().any(|mark| name.contains(mark)) {
        Some(true)
    } else if FLOAT32_MARKS.iter().any(|mark| name.contains(mark)) {
        Some(false)
    } else {
        None
    }
}

/// Whether a kernel's name alone shows that it computes products in full float32.
pub(crate) fn is_float32_product(name: &str) -> bool {
    let lowercase = name.to_lowercase();
    uses_tf32(name) == Some(false) && FLOAT32_PRODUCTS.iter().any(|mark| lowercase.contains(mark))
}

/// How many elements a kernel of CUTLASS loads at a time, from a name that has `align2`.
pub(crate) fn alignment(name: &str) -> Option<u64> {
    let (_, rest) = name.split_once("_align")?;
    rest.split(|character: char| !character.is_ascii_digit()).next()?.parse().ok()
}
