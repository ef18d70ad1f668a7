//! The names of the spans in which a host waits: for a device, for a batch, or for other ranks.

use super::gpu_libraries;

/// How a call makes the host wait for a device.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SyncCall {
    /// A runtime call that returns only once the device has caught up.
    Blocking,
    /// A copy that blocks unless it stays on the device.
    Copy,
    /// An asynchronous copy, which blocks all the same if the host's memory is not pinned.
    AsyncCopy,
    /// Freeing memory waits for whatever is running. Otherwise it is only a slow call.
    Free,
    /// A framework's own wait for a result.
    Framework,
}

const RUNTIME_PREFIXES: [&str; 2] = ["cu", "hip"];
const FREE_CALLS: [&str; 3] = ["cudaFree", "hipFree", "cuMemFree_v2"];

/// How the names end of the spans in which JAX and TensorFlow wait for a result.
const FRAMEWORK_SYNCS: [&str; 6] = [
    "block_until_ready",
    "np.asarray(jax.Array)",
    "np.asarray",
    "BlockHostUntilReady",
    "BlockHostUntilDone",
    "BlockUntilReady",
];

pub(crate) fn sync_call(name: &str) -> Option<SyncCall> {
    if FRAMEWORK_SYNCS.iter().any(|ending| name.ends_with(ending)) {
        return Some(SyncCall::Framework);
    }
    if !RUNTIME_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) || name.contains([' ', ':']) {
        None
    } else if name.contains("Synchronize") {
        Some(SyncCall::Blocking)
    } else if name.contains("Memcpy") {
        Some(if name.contains("Async") { SyncCall::AsyncCopy } else { SyncCall::Copy })
    } else if FREE_CALLS.contains(&name) {
        Some(SyncCall::Free)
    } else {
        None
    }
}

/// Whether a copy on a device, such as `Memcpy DtoH (Device -> Pageable)`, reads or writes memory that is not pinned.
pub(crate) fn is_pageable_copy(name: &str) -> bool {
    name.contains("Pageable")
}

pub(crate) fn is_copy_within_device(name: &str) -> bool {
    name.contains("DtoD") || name.contains("DeviceToDevice")
}

/// Whether a copy's name says that it runs from the host to a device or back, as `Memcpy HtoD` does.
pub(crate) fn is_copy_between_host_and_device(name: &str) -> bool {
    ["HtoD", "DtoH", "H2D", "D2H", "HostToDevice", "DeviceToHost"].iter().any(|direction| name.contains(direction))
}

/// Whether a PyTorch op moves a tensor between the host and a device.
pub(crate) fn is_transfer_op(op: &str) -> bool {
    matches!(op, "aten::to" | "aten::_to_copy" | "aten::copy_")
}

/// Whether a PyTorch op turns a tensor into a Python number or truth value.
pub(crate) fn reads_scalar(op: &str) -> bool {
    matches!(op, "aten::item" | "aten::_local_scalar_dense" | "aten::is_nonzero" | "aten::equal" | "aten::allclose")
}

/// The call in which a program gets its next batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum BatchCall {
    PytorchSingleProcess,
    PytorchWorkers,
    TfData,
}

/// The ops with which a TensorFlow step takes a batch. Other iterator ops run in the background.
const TF_DATA_OPS: [&str; 5] = [
    "IteratorGetNext",
    "IteratorGetNextSync",
    "IteratorGetNextAsOptional",
    "IteratorGetNextOp::DoCompute",
    "IteratorGetNextAsOptionalOp::DoCompute",
];

/// The wrappers of Transformers, Accelerate and Lightning all end in the `DataLoader`'s own span.
pub(crate) fn batch_call(name: &str) -> Option<BatchCall> {
    if let Some(iterator) = name.strip_prefix("enumerate(DataLoader)#") {
        let has_workers = iterator.contains("MultiProcessing");
        return Some(if has_workers { BatchCall::PytorchWorkers } else { BatchCall::PytorchSingleProcess });
    }
    if TF_DATA_OPS.contains(&name) { Some(BatchCall::TfData) } else { None }
}

/// What a collective does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum CollectiveKind {
    AllReduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    Broadcast,
    Barrier,
    PointToPoint,
}

/// The first part that a name has, in lower case and without punctuation, tells its kind.
const COLLECTIVE_NAMES: [(&str, CollectiveKind); 9] = [
    ("allreduce", CollectiveKind::AllReduce),
    ("allgather", CollectiveKind::AllGather),
    ("reducescatter", CollectiveKind::ReduceScatter),
    ("alltoall", CollectiveKind::AllToAll),
    ("broadcast", CollectiveKind::Broadcast),
    ("barrier", CollectiveKind::Barrier),
    ("send", CollectiveKind::PointToPoint),
    ("recv", CollectiveKind::PointToPoint),
    ("collectivepermute", CollectiveKind::PointToPoint),
];

impl CollectiveKind {
    pub(crate) fn of(name: &str) -> Option<Self> {
        let letters = gpu_libraries::own_name(name).replace(['_', '-'], "").to_ascii_lowercase();
        let (_, kind) = COLLECTIVE_NAMES.iter().find(|(part, _)| letters.contains(part))?;
        Some(*kind)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::AllReduce => "all-reduce",
            Self::AllGather => "all-gather",
            Self::ReduceScatter => "reduce-scatter",
            Self::AllToAll => "all-to-all",
            Self::Broadcast => "broadcast",
            Self::Barrier => "barrier",
            Self::PointToPoint => "send-recv",
        }
    }

    /// How many bytes each rank must send for each byte of the collective.
    pub(crate) fn traffic_factor(self, ranks: Option<u32>) -> Option<f64> {
        let foreign_share = ranks.filter(|ranks| *ranks > 0).map(|ranks| f64::from(ranks - 1) / f64::from(ranks));
        match self {
            Self::AllReduce => Some(2.0 * foreign_share?),
            Self::AllGather | Self::ReduceScatter | Self::AllToAll => foreign_share,
            Self::Broadcast | Self::PointToPoint => Some(1.0),
            Self::Barrier => None,
        }
    }
}

/// Whether a span is the one in which `torch.distributed` enqueues a collective, such as `nccl:all_to_all`.
pub(crate) fn enqueues_collective(name: &str) -> bool {
    name.starts_with("nccl:") || name.starts_with("xccl:")
}
