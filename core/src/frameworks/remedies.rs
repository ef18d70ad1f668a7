//! How each framework's users make their ops do less work, or do it faster.

use crate::cards::Card;
use crate::recording::Framework;
use crate::units::format_count;

/// A dimension that is a multiple of this suits every kernel and type.
const BEST_MULTIPLE: u64 = 64;

pub(crate) fn fuse_elementwise(framework: Option<Framework>) -> String {
    match framework {
        Some(Framework::Pytorch) => {
            "Fuse them with model = torch.compile(model), or with torch_compile=True in the Trainer's arguments."
        }
        Some(Framework::Tensorflow) => "Fuse them by compiling the step with XLA: tf.function(jit_compile=True).",
        Some(Framework::Xla) => {
            "Compile the whole step, with jax.jit or tf.function(jit_compile=True), so that XLA fuses them."
        }
        Some(Framework::Onnx) => {
            "Set ONNX Runtime's graph_optimization_level to ORT_ENABLE_ALL, or use a provider that fuses ops, such as \
             TensorRT."
        }
        Some(Framework::Highwater) | None => {
            "Use a compiler or fused kernels, so that each chain of ops makes one pass."
        }
    }
    .to_owned()
}

pub(crate) fn fuse_attention(framework: Option<Framework>) -> String {
    match framework {
        Some(Framework::Pytorch) => {
            "Use torch.nn.functional.scaled_dot_product_attention, or attn_implementation=\"sdpa\" in Transformers. If \
             you do already, it has fallen back to plain ops, as it does for float64, and for dropout on a CPU."
        }
        Some(Framework::Tensorflow | Framework::Xla) => {
            "Use keras.ops.dot_product_attention or jax.nn.dot_product_attention with cuDNN's flash attention."
        }
        Some(Framework::Onnx) => "Run the model through onnxruntime.transformers.optimizer, which fuses attention.",
        Some(Framework::Highwater) | None => "Use a fused attention kernel, such as FlashAttention.",
    }
    .to_owned()
}

pub(crate) fn pad_dimension(dimension: u64) -> String {
    let padded = dimension.div_ceil(BEST_MULTIPLE).saturating_mul(BEST_MULTIPLE);
    format!(
        "Pad that dimension from {} to {}. In Transformers, resize_token_embeddings does so for a vocabulary and a \
         collator for a sequence, each with pad_to_multiple_of={BEST_MULTIPLE}.",
        format_count(dimension),
        format_count(padded)
    )
}

/// A card that is not in the table is taken to be a recent one.
pub(crate) fn lower_precision(framework: Option<Framework>, card: Option<&Card>) -> String {
    let has_bfloat16 = card.is_none_or(|card| card.peak.bf16.is_some());
    let has_tf32 = card.is_none_or(|card| card.peak.tf32.is_some());
    let dtype = if has_bfloat16 { "bfloat16" } else { "float16" };
    let change = match framework {
        Some(Framework::Pytorch) if has_tf32 => format!(
            "Call torch.set_float32_matmul_precision(\"high\") for TF32, or run the model under torch.autocast(\"cuda\", \
             torch.{dtype})"
        ),
        Some(Framework::Pytorch) if has_bfloat16 => {
            "Run the model under torch.autocast(\"cuda\", torch.bfloat16)".to_owned()
        }
        Some(Framework::Pytorch) => {
            "Run the model under torch.autocast(\"cuda\", torch.float16), with a GradScaler".to_owned()
        }
        Some(Framework::Tensorflow) => format!("Call keras.mixed_precision.set_global_policy(\"mixed_{dtype}\")"),
        Some(Framework::Onnx) => "Convert the model to float16".to_owned(),
        Some(Framework::Xla | Framework::Highwater) | None => format!("Compute the products in {dtype}"),
    };
    format!("{change}. This changes the results slightly.")
}
