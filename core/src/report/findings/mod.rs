//! What is wrong with a run, in sentences.

mod cpu_fallback;
mod failures;
mod host;
mod leaks;
mod recompilation;
mod time;
mod work;

use super::Memory;
use crate::Basis;
use crate::analysis::Analysis;
use crate::analysis::results::Time;
use crate::analysis::time::calls::TimedCalls;
use crate::cards::Card;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

/// Something that is wrong.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// The kind of problem.
    pub kind: FindingKind,
    /// The device whose memory it is about.
    pub device: Option<String>,
    /// The problem, in a few sentences.
    pub message: String,
    /// How its figures are known.
    pub basis: Basis,
    /// What to do about a problem with time.
    #[serde(default)]
    pub remedy: Option<String>,
    /// The most that mending a problem with time could save in a step, or in the whole recording if it marks no steps.
    #[serde(default)]
    pub cost_ns: Option<u64>,
}

impl Finding {
    fn new(kind: FindingKind, device: Option<String>, message: String, basis: Basis) -> Self {
        Self { kind, device, message, basis, remedy: None, cost_ns: None }
    }

    /// Problems with memory come first, and then those with time, the costliest first.
    fn rank(&self) -> impl Ord + use<> {
        let is_about_time = self.kind > FindingKind::Leak;
        (is_about_time, Reverse(self.cost_ns), self.kind)
    }
}

/// The kinds of [`Finding`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FindingKind {
    /// A request failed.
    OutOfMemory,
    /// Memory grows from step to step.
    Leak,
    /// The GPU has nothing to do for much of the time.
    IdleGpu,
    /// The GPU does nothing but communicate for much of the time.
    ExposedCommunication,
    /// The step waits for its batches.
    DataLoading,
    /// The host waits for the GPU, which then waits for the host.
    HostSync,
    /// The kernels are too short for the host to keep up with them.
    LaunchBound,
    /// Much of the time goes to ops that only pass over memory, and that could be fused.
    ElementwiseBound,
    /// Attention writes out its matrix of scores.
    UnfusedAttention,
    /// A matrix product has sizes that keep it off the fastest kernels.
    UnalignedMatmul,
    /// Matrix products run in float32 on a card that is much faster in lower precision.
    FullPrecisionMatmul,
    /// A function is compiled or traced again after warm-up.
    Recompilation,
    /// ONNX Runtime runs some nodes on the CPU, between copies from and to the accelerator.
    CpuFallback,
}

impl std::fmt::Display for FindingKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::OutOfMemory => "Out of memory",
            Self::Leak => "Leak",
            Self::IdleGpu => "Idle GPU",
            Self::ExposedCommunication => "Communication",
            Self::DataLoading => "Data loading",
            Self::HostSync => "Host syncs",
            Self::LaunchBound => "Launch-bound",
            Self::ElementwiseBound => "Elementwise-bound",
            Self::UnfusedAttention => "Unfused attention",
            Self::UnalignedMatmul => "Unaligned matmul",
            Self::FullPrecisionMatmul => "Full-precision matmul",
            Self::Recompilation => "Recompilation",
            Self::CpuFallback => "CPU fallback",
        })
    }
}

/// Every finding, the most important first.
pub(super) fn findings(
    analysis: Analysis,
    devices: &[Memory],
    time: &Time,
    calls: &TimedCalls,
    card: Option<&Card>,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for memory in devices {
        findings.extend(failures::out_of_memory(memory));
        findings.extend(leaks::leak(memory));
    }
    let recording = analysis.recording;
    findings.extend(time::findings(recording, time));
    findings.extend(work::findings(recording, time, calls, card));
    findings.extend(recompilation::finding(recording));
    findings.extend(cpu_fallback::finding(recording));
    findings.sort_by_key(Finding::rank);
    findings
}
