//! What the timed work computes, and how near it comes to what the card could do.
//!
//! The times are those of kernels and copies on all accelerators together, without warm-up and without work left over
//! from before the recording. Where no accelerator works, they are the ops' own times on the host.

use crate::recording::Category;
use serde::{Deserialize, Serialize};

/// A share of a whole, usually from 0 to 1. In JSON it is a number.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Ratio(f64);

/// A ratio is always finite.
impl Eq for Ratio {}

impl Ratio {
    /// Returns `None` if the whole is 0.
    pub(crate) fn of(part: f64, whole: f64) -> Option<Self> {
        let ratio = part / whole;
        if ratio.is_finite() { Some(Self(ratio)) } else { None }
    }

    /// The ratio as a number.
    pub fn get(self) -> f64 {
        self.0
    }
}

/// The time of one kind of work.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CategoryTime {
    /// The kind of work.
    pub name: Category,
    /// How many kernels and copies ran, or how many ops on the host.
    pub count: u64,
    /// Their time.
    pub total_ns: u64,
    /// The part of that in backward passes.
    pub backward_ns: u64,
    /// The FLOPs of the calls whose shapes are known.
    pub flops: Option<u64>,
    /// The bytes that those calls must read and write.
    pub bytes: Option<u64>,
    /// The time of those calls.
    pub shaped_ns: u64,
}

/// What limits an op on a card.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Bound {
    /// Its arithmetic takes longer than its reads and writes.
    Compute,
    /// Its reads and writes take longer than its arithmetic.
    Memory,
}

/// The calls of one op with the same inputs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OpShapeTime {
    /// The op, or the kernel's short name if no op launched it.
    pub op: String,
    /// The tensors that it takes, as in `bfloat16[8944, 1024]`. The list is empty if they are unknown.
    pub inputs: Vec<String>,
    /// The kind of work.
    pub category: Category,
    /// The type in which it computes, such as `bfloat16` or `tf32`.
    pub precision: Option<String>,
    /// How often it was called.
    pub count: u64,
    /// The time of those calls.
    pub total_ns: u64,
    /// The part of that in backward passes.
    pub backward_ns: u64,
    /// The FLOPs of all the calls.
    pub flops: Option<u64>,
    /// The bytes that all the calls must read and write.
    pub bytes: Option<u64>,
    /// The rate of its arithmetic, without what a causal mask skips.
    pub flops_per_second: Option<u64>,
    /// The rate of its reads and writes.
    pub bytes_per_second: Option<u64>,
    /// The card's highest rate of arithmetic in this precision.
    pub peak_flops_per_second: Option<u64>,
    /// What limits it on the card.
    pub bound: Option<Bound>,
    /// The rate that limits it, as a share of the card's. Data that lies in the cache can take this above 1.
    pub efficiency: Option<Ratio>,
    /// How much longer the calls took than they would at the card's rates.
    pub above_bound_ns: Option<u64>,
    /// The short name of its costliest kernel.
    pub kernel: Option<String>,
    /// The position of its longest call among the recording's spans.
    pub span: u32,
}

/// The time of one module, together with the same module of every other repeated block.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModuleTime {
    /// Its path, as in `model.layers.*.mlp`.
    pub name: String,
    /// The time of its forward passes.
    pub forward_ns: u64,
    /// The time of its backward passes.
    pub backward_ns: u64,
    /// The FLOPs of its matrix products, convolutions and attention, in both passes.
    pub flops: Option<u64>,
}

/// The work of a step against what a card could do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Roofline {
    /// The card, as `--gpu` names it, if Highwater knows its rates.
    pub card: Option<String>,
    /// The source's own name for the card.
    pub device_name: Option<String>,
    /// The card's memory bandwidth.
    pub peak_bytes_per_second: Option<u64>,
    /// The precision in which most of the FLOPs are computed.
    pub precision: Option<String>,
    /// The card's highest rate of arithmetic in that precision.
    pub peak_flops_per_second: Option<u64>,
    /// The FLOPs of the matrix products, convolutions and attention of one step, on one device. If the source marks no
    /// steps, they are those of the whole recording.
    pub step_flops: u64,
    /// The share of the time of such work whose FLOPs are known.
    pub counted_share: Option<Ratio>,
    /// The model FLOPs utilization: `step_flops` over what the card could compute in the step's time.
    pub mfu: Option<Ratio>,
    /// No run of the step on this card can be faster than this.
    pub least_step_ns: Option<u64>,
}
