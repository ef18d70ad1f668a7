//! The formats that can be read, and what each implies about the program that wrote it.

use super::{AllocatorKind, Framework};
use serde::{Deserialize, Serialize};
use std::fmt;

/// The kind of file that a recording was read from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Format {
    /// TensorFlow's `RunMetadata`.
    TensorflowRunMetadata,
    /// TensorFlow's `StepStats`.
    TensorflowStepStats,
    /// TensorFlow's `CostGraphDef`.
    TensorflowCostGraph,
    /// TensorFlow's `GraphDef`.
    TensorflowGraph,
    /// What `torch.cuda.memory._dump_snapshot` writes.
    PytorchSnapshot,
    /// A model in ONNX's format.
    Onnx,
    /// Lines of allocations and frees.
    AllocTrace,
    /// Highwater's own recording.
    Highwater,
    /// What `torch.profiler` exports.
    Kineto,
    /// What PyTorch's `ExecutionTraceObserver` writes.
    ExecutionTrace,
    /// Any other list of Chrome's trace events.
    Chrome,
    /// The `XSpace` of TensorFlow 2's and JAX's profilers.
    Xplane,
    /// XLA's `HloProto`.
    Hlo,
    /// What ONNX Runtime's profiler writes.
    OnnxruntimeProfile,
    /// TensorFlow's `saved_model.pb`.
    TensorflowSavedModel,
    /// What `jax.profiler.save_device_memory_profile` writes.
    JaxMemoryProfile,
}

impl Format {
    /// The framework that writes this format. It is `None` for the formats that any program may write.
    pub(super) fn framework(self) -> Option<Framework> {
        match self {
            Self::PytorchSnapshot | Self::Kineto | Self::ExecutionTrace => Some(Framework::Pytorch),
            Self::TensorflowRunMetadata
            | Self::TensorflowStepStats
            | Self::TensorflowCostGraph
            | Self::TensorflowGraph
            | Self::TensorflowSavedModel => Some(Framework::Tensorflow),
            Self::Xplane | Self::Hlo | Self::JaxMemoryProfile => Some(Framework::Xla),
            Self::Onnx | Self::OnnxruntimeProfile => Some(Framework::Onnx),
            _ => None,
        }
    }

    /// The allocator whose work this format records. It is `None` if the format records no allocator's work, or may
    /// record any allocator's.
    pub(super) fn allocator(self) -> Option<AllocatorKind> {
        match self {
            Self::PytorchSnapshot | Self::Kineto => Some(AllocatorKind::Pytorch),
            Self::TensorflowRunMetadata | Self::TensorflowStepStats | Self::Xplane | Self::OnnxruntimeProfile => {
                Some(AllocatorKind::Bfc)
            }
            _ => None,
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TensorflowRunMetadata => "TensorFlow RunMetadata",
            Self::TensorflowStepStats => "TensorFlow StepStats",
            Self::TensorflowCostGraph => "TensorFlow CostGraphDef",
            Self::TensorflowGraph => "TensorFlow GraphDef",
            Self::TensorflowSavedModel => "TensorFlow SavedModel",
            Self::JaxMemoryProfile => "JAX device memory profile",
            Self::PytorchSnapshot => "PyTorch memory snapshot",
            Self::Onnx => "ONNX model",
            Self::Kineto => "PyTorch profile",
            Self::ExecutionTrace => "PyTorch Execution Trace",
            Self::Chrome => "Chrome trace",
            Self::Xplane => "XPlane profile",
            Self::Hlo => "compiled XLA program",
            Self::OnnxruntimeProfile => "ONNX Runtime profile",
            Self::AllocTrace => "allocation trace",
            Self::Highwater => "Highwater recording",
        })
    }
}
