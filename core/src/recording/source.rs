//! The framework, the allocator and the accelerator that a recording comes from.

/// An accelerator as the source describes it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Accelerator {
    /// The driver's name for it. Some of AMD's drivers give none, or the same for every card.
    pub(crate) name: String,
    pub(crate) multiprocessors: Option<u32>,
    pub(crate) memory_bytes: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Framework {
    Pytorch,
    Tensorflow,
    /// JAX or TensorFlow 2. Both write XLA's formats, which do not say which of the two it was.
    Xla,
    /// An ONNX model, or ONNX Runtime running one.
    Onnx,
    /// Highwater's own executor.
    Highwater,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum AllocatorKind {
    /// PyTorch's caching allocator.
    Pytorch,
    /// Best fit with coalescing, which TensorFlow, XLA and ONNX Runtime use.
    Bfc,
    Highwater,
}

/// The settings of PyTorch's allocator that are modelled. [`Policy::parse`](crate::alloc::Policy::parse) reads them, and
/// `Display` writes those that differ from the defaults.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct PytorchSettings {
    /// `max_split_size_mb`, in bytes.
    pub(crate) max_split_bytes: Option<u64>,
    /// `roundup_power2_divisions`, for sizes from 1 MiB, 2 MiB, 4 MiB and so on. The first also covers smaller sizes.
    pub(crate) divisions: [u64; 16],
    /// `garbage_collection_threshold`.
    pub(crate) garbage_threshold: Option<f64>,
    /// `expandable_segments`.
    pub(crate) expandable: bool,
}
