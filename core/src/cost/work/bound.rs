//! The roofline: how long a card needs for a workload's arithmetic, and how long for its memory.

use crate::cards::Card;
use crate::recording::Workload;
use crate::tensor::DataType;
use std::fmt;

/// The arithmetic that a card has a rate for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Precision {
    Float32,
    /// Tensor cores that take float32 and keep only ten bits of its mantissa.
    Tf32,
    Float16,
    Bfloat16,
    Float8,
}

impl Precision {
    /// Returns `None` for integers and float64, whose rates the table of cards lacks.
    pub(crate) fn of(dtype: DataType) -> Option<Self> {
        match dtype.value() {
            DataType::FLOAT32 => Some(Self::Float32),
            DataType::FLOAT16 => Some(Self::Float16),
            DataType::BFLOAT16 => Some(Self::Bfloat16),
            other if other.is_float() && other.bits() == Some(8) => Some(Self::Float8),
            _ => None,
        }
    }

    /// The fastest arithmetic in which a card may compute this type.
    pub(crate) fn fastest_for(dtype: DataType, card: &Card) -> Option<Self> {
        match Self::of(dtype)? {
            Self::Float32 if card.peak.tf32.is_some() => Some(Self::Tf32),
            precision => Some(precision),
        }
    }

    /// The size of an element, if tensor cores compute in this precision.
    pub(crate) fn bytes_on_tensor_cores(self) -> Option<u64> {
        match self {
            Self::Float32 => None,
            Self::Tf32 => Some(4),
            Self::Float16 | Self::Bfloat16 => Some(2),
            Self::Float8 => Some(1),
        }
    }

    pub(crate) fn peak_flops_per_second(self, card: &Card) -> Option<u64> {
        let teraflops = match self {
            Self::Float32 => card.peak.fp32,
            Self::Tf32 => card.peak.tf32?,
            Self::Float16 => card.peak.fp16,
            Self::Bfloat16 => card.peak.bf16?,
            Self::Float8 => card.peak.fp8?,
        };
        Some((teraflops * 1e12).round() as u64)
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Float32 => "float32",
            Self::Tf32 => "tf32",
            Self::Float16 => "float16",
            Self::Bfloat16 => "bfloat16",
            Self::Float8 => "float8",
        })
    }
}

/// The FLOPs that a kernel cannot skip.
pub(crate) fn needed_flops(workload: &Workload) -> Option<u64> {
    let flops = workload.flops?;
    Some(if workload.is_causal { flops / 2 } else { flops })
}

/// How long some work takes at a card's highest rates.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RooflineTimes {
    pub(crate) compute_ns: f64,
    pub(crate) memory_ns: f64,
}

impl RooflineTimes {
    /// Arithmetic whose rate is unknown takes no time.
    pub(crate) fn of(flops: u64, bytes: u64, precision: Option<Precision>, card: &Card) -> Self {
        let peak = precision.and_then(|precision| precision.peak_flops_per_second(card));
        Self {
            compute_ns: peak.map_or(0.0, |peak| flops as f64 * 1e9 / peak as f64),
            memory_ns: bytes as f64 * 1e9 / card.bytes_per_second() as f64,
        }
    }

    pub(crate) fn longer_ns(self) -> f64 {
        self.compute_ns.max(self.memory_ns)
    }
}

/// A time that no call with this workload can beat on the card.
///
/// A call may find its inputs in the cache and leave its outputs there, so twice the cache's size is free.
pub(crate) fn least_ns(workload: &Workload, card: &Card) -> u64 {
    let precision = workload.dtype.and_then(|dtype| Precision::fastest_for(dtype, card));
    let uncached_bytes = workload.bytes.unwrap_or(0).saturating_sub(2 * card.cache_bytes());
    RooflineTimes::of(needed_flops(workload).unwrap_or(0), uncached_bytes, precision, card).longer_ns() as u64
}
