//! Every kind of warning, with its code and its severity. `docs/formats.md` says what each one means.

use serde::{Deserialize, Serialize};

/// How much a warning matters for the figures beside it, from least to most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// The figures are not affected.
    Info,
    /// Something is missing, so some figures are absent or too low.
    Incomplete,
    /// The data contradicts itself or an assumption was needed, so some figures may be wrong.
    Unreliable,
}

/// Declares [`WarningKind`] from one table, so that a new kind is one line.
macro_rules! warning_kinds {
    ($($kind:ident = $code:literal, $severity:ident;)*) => {
        /// What a warning is about. Logic goes by the kind; the code is only its name in JSON and in stored files.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[allow(missing_docs)]
        pub enum WarningKind {
            $($kind,)*
        }

        #[allow(missing_docs)]
        impl WarningKind {
            pub const ALL: &[Self] = &[$(Self::$kind,)*];

            pub fn code(self) -> &'static str {
                match self {
                    $(Self::$kind => $code,)*
                }
            }

            pub fn severity(self) -> Severity {
                match self {
                    $(Self::$kind => Severity::$severity,)*
                }
            }
        }
    };
}

warning_kinds! {
    // Reading any file.
    CutShort = "cut-short", Incomplete;
    UntimedEvent = "untimed-event", Incomplete;
    ImpossibleDuration = "impossible-duration", Incomplete;
    UnknownWork = "unknown-work", Incomplete;
    AsyncEvent = "async-event", Incomplete;
    UnusableMemoryEvent = "unusable-memory-event", Incomplete;
    CommandBuffer = "command-buffer", Incomplete;
    TooManyThreads = "too-many-threads", Unreliable;
    NoLaunch = "no-launch", Incomplete;
    NotJoined = "not-joined", Incomplete;
    PartlyJoined = "partly-joined", Incomplete;

    // Histories of memory.
    NoHistory = "no-history", Incomplete;
    HistoryStartsLate = "history-starts-late", Incomplete;
    HistoryEndsEarly = "history-ends-early", Incomplete;
    OlderMemoryUnseen = "older-memory-unseen", Incomplete;
    MissingFree = "missing-free", Unreliable;
    RepeatedFree = "repeated-free", Unreliable;
    UnmatchedFree = "unmatched-free", Unreliable;
    SegmentsDisagree = "segments-disagree", Unreliable;
    UnknownAction = "unknown-action", Incomplete;
    UnknownAllocation = "unknown-allocation", Incomplete;
    NoStepStats = "no-step-stats", Incomplete;
    NoAllocationRecords = "no-allocation-records", Incomplete;
    NoAllocatorTotals = "no-allocator-totals", Incomplete;
    UnrecordedAllocations = "unrecorded-allocations", Incomplete;
    NoBufferAssignment = "no-buffer-assignment", Incomplete;
    CompiledCode = "compiled-code", Info;
    HostBuffers = "host-buffers", Info;

    // Graphs and models.
    UnknownOp = "unknown-op", Incomplete;
    UnknownShape = "unknown-shape", Incomplete;
    MissingDim = "missing-dim", Incomplete;
    UnusedDim = "unused-dim", Info;
    NoSignature = "no-signature", Incomplete;
    OtherSignatures = "other-signatures", Info;
    MissingNode = "missing-node", Incomplete;
    NodeNotInGraph = "node-not-in-graph", Incomplete;

    // Recording a program.
    Unfinished = "unfinished", Incomplete;
    OwnProfiler = "own-profiler", Incomplete;
    OwnHistory = "own-history", Incomplete;
    RecorderFault = "recorder-fault", Incomplete;
    PeakOutsideWindow = "peak-outside-window", Incomplete;
    NotTracked = "not-tracked", Incomplete;
    NotProfiled = "not-profiled", Incomplete;
    NoShapes = "no-shapes", Info;
    StepsUnseen = "steps-unseen", Incomplete;
    UncountedWeights = "uncounted-weights", Incomplete;
    WindowFull = "window-full", Info;
    DiskFull = "disk-full", Incomplete;
    FakeTensors = "fake-tensors", Unreliable;
    EmptyRegion = "empty-region", Incomplete;
    EarlierPeak = "earlier-peak", Incomplete;
    TimeSkipped = "time-skipped", Info;
    AllocatorReplaced = "allocator-replaced", Info;
    AllocatorNotReplaced = "allocator-not-replaced", Info;

    // Dry runs.
    StoppedEarly = "stopped-early", Incomplete;
    AssumedFloat = "assumed-float", Unreliable;
    AssumedChoice = "assumed-choice", Unreliable;
    EndlessLoop = "endless-loop", Incomplete;
    UnsupportedCall = "unsupported-call", Unreliable;
    StepNotCounted = "step-not-counted", Info;
    SaveSkipped = "save-skipped", Info;

    // Running and tuning a model.
    NoCudnn = "no-cudnn", Unreliable;
    NoCublaslt = "no-cublaslt", Unreliable;
    LibraryRefused = "library-refused", Unreliable;
    NoScratch = "no-scratch", Info;
    BadKernel = "bad-kernel", Info;
    NoRedzones = "no-redzones", Info;
    NotTuned = "not-tuned", Info;
    DamagedCache = "damaged-cache", Info;
    UnusableCache = "unusable-cache", Info;
    NewerOpset = "newer-opset", Unreliable;

    // Replays, predictions and comparisons.
    UnmodelledSetting = "unmodelled-setting", Unreliable;
    InactiveSetting = "inactive-setting", Info;
    SettingsUnknown = "settings-unknown", Unreliable;
    FreshStart = "fresh-start", Unreliable;
    WeightsLeftOut = "weights-left-out", Incomplete;
    SteepGrowth = "steep-growth", Unreliable;
    UnevenGrowth = "uneven-growth", Unreliable;
    ModelGrows = "model-grows", Unreliable;
    OlderMemoryGrows = "older-memory-grows", Unreliable;
    TooLarge = "too-large", Incomplete;
    DeviceTooSmall = "device-too-small", Unreliable;
    NamesMissing = "names-missing", Incomplete;
    CaughtFailure = "caught-failure", Info;
    OtherDevice = "other-device", Info;
}

impl WarningKind {
    /// `None` for a code that a later release introduced.
    pub(super) fn from_code(code: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.code() == code)
    }
}
