//! The changes that a plan can make to a program.

use crate::units::format_count;
use serde::{Deserialize, Serialize};
use std::fmt;

/// In JSON, `name` tells which change it is. The hook reads that form too.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "kebab-case")]
pub enum Change {
    /// Another value of `PYTORCH_CUDA_ALLOC_CONF`.
    Allocator {
        conf: String,
    },
    FusedOptimizer,
    /// An optimizer that updates one tensor at a time, and so has no temporaries as large as the model.
    NoForeach,
    FusedAttention,
    /// Another value for the command's placeholder.
    Value {
        placeholder: String,
        value: u64,
    },
    /// Activation checkpointing of the first `blocks` of the model's repeated blocks.
    Checkpoint {
        blocks: u64,
        of: u64,
    },
    Autocast,
    Bf16Weights,
    /// FSDP2 over so many cards.
    Shard {
        gpus: u32,
    },
    /// This and the next cannot be applied, and are only estimated.
    EightBitOptimizer,
    ChunkedLoss,
}

/// The kinds of option, in the order in which those of equal cost are listed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OptionKind {
    /// The program as it is.
    Unchanged,
    Allocator,
    Optimizer,
    Attention,
    Batch,
    Loss,
    Checkpoint,
    Precision,
    Shard,
    Combination,
}

impl Change {
    /// The `name` that it has in JSON, by which the hook says why it does not apply.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Allocator { .. } => "allocator",
            Self::FusedOptimizer => "fused-optimizer",
            Self::NoForeach => "no-foreach",
            Self::FusedAttention => "fused-attention",
            Self::Value { .. } => "value",
            Self::Checkpoint { .. } => "checkpoint",
            Self::Autocast => "autocast",
            Self::Bf16Weights => "bf16-weights",
            Self::Shard { .. } => "shard",
            Self::EightBitOptimizer => "eight-bit-optimizer",
            Self::ChunkedLoss => "chunked-loss",
        }
    }

    pub(super) fn kind(&self) -> OptionKind {
        match self {
            Self::Allocator { .. } => OptionKind::Allocator,
            Self::FusedOptimizer | Self::NoForeach | Self::EightBitOptimizer => OptionKind::Optimizer,
            Self::FusedAttention => OptionKind::Attention,
            Self::Value { .. } => OptionKind::Batch,
            Self::Checkpoint { .. } => OptionKind::Checkpoint,
            Self::Autocast | Self::Bf16Weights => OptionKind::Precision,
            Self::Shard { .. } => OptionKind::Shard,
            Self::ChunkedLoss => OptionKind::Loss,
        }
    }

    /// A smaller batch gives the same gradients if they are accumulated. Nothing makes up for a shorter sequence.
    pub(super) fn alters_numerics(&self) -> bool {
        match self {
            Self::Autocast | Self::Bf16Weights | Self::EightBitOptimizer => true,
            Self::Value { placeholder, .. } => placeholder != super::BATCH,
            _ => false,
        }
    }

    /// What the remedy is called, whatever its settings.
    pub(super) fn title(&self) -> String {
        match self {
            Self::Checkpoint { .. } => "activation checkpointing".to_owned(),
            Self::Shard { .. } => "FSDP2".to_owned(),
            _ => self.to_string(),
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Allocator { conf } if conf.is_empty() => f.write_str("the allocator's default settings"),
            Self::Allocator { conf } => f.write_str(conf),
            Self::FusedOptimizer => f.write_str("fused optimizer"),
            Self::NoForeach => f.write_str("optimizer without foreach"),
            Self::FusedAttention => f.write_str("fused attention"),
            Self::Value { placeholder, value } => write!(f, "{placeholder} {}", format_count(*value)),
            Self::Checkpoint { blocks, of } if blocks == of => write!(f, "checkpoint all {of} blocks"),
            Self::Checkpoint { blocks, of } => write!(f, "checkpoint {blocks} of {of} blocks"),
            Self::Autocast => f.write_str("bf16 autocast"),
            Self::Bf16Weights => f.write_str("bf16 weights"),
            Self::Shard { gpus } => write!(f, "FSDP2 on {gpus} GPUs"),
            Self::EightBitOptimizer => f.write_str("8-bit optimizer state"),
            Self::ChunkedLoss => f.write_str("chunked loss"),
        }
    }
}

/// Writes some changes as in "fused optimizer + bf16 autocast".
pub(super) fn describe(changes: &[Change]) -> String {
    if changes.is_empty() {
        return "no change".to_owned();
    }
    changes.iter().map(Change::to_string).collect::<Vec<_>>().join(" + ")
}
