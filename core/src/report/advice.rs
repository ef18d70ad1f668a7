//! What to record for an answer that a recording lacks, in terms of the way that the recording was made.

use super::MissingKind;
use crate::Recording;
use crate::analysis::results::Time;
use crate::recording::{Framework, SpanKind, WarningKind};

/// The facts about a recording that decide what advice fits it.
#[derive(Clone, Copy)]
pub(super) struct AdviceContext {
    framework: Option<Framework>,
    is_recorded: bool,
    is_dry_run: bool,
    /// What is missing from such a file may well have been recorded.
    is_cut_short: bool,
    has_memory: bool,
    has_memory_events: bool,
    has_spans: bool,
    has_host_ops: bool,
    has_graph: bool,
    has_open_dims: bool,
}

impl AdviceContext {
    pub(super) fn of(recording: &Recording, time: &Time) -> Self {
        Self {
            framework: recording.framework,
            is_recorded: recording.coverage.is_some(),
            is_dry_run: recording.dry_run.is_some(),
            is_cut_short: recording.warnings().iter().any(|warning| warning.is(WarningKind::CutShort)),
            has_memory: !recording.memory.is_empty(),
            has_memory_events: recording.memory.iter().any(|memory| memory.events.len() > 0),
            has_spans: recording.spans.iter().any(|span| span.kind != SpanKind::Other),
            has_host_ops: !time.top_ops.is_empty(),
            has_graph: recording.graph().is_some(),
            has_open_dims: recording.dims.values().any(Option::is_none),
        }
    }

    pub(super) fn advice(self, kind: MissingKind) -> &'static str {
        match kind {
            MissingKind::Memory => self.for_memory(),
            MissingKind::SourceLines => self.for_source_lines(),
            MissingKind::Leaks => self.for_leaks(),
            MissingKind::OutsideMemory => "To see how much memory is held outside the framework, pass --device-size.",
            MissingKind::Time => self.for_time(),
            MissingKind::Shapes if self.is_recorded => "To see FLOPs and rates, record the program again.",
            MissingKind::Shapes => "To see FLOPs and rates, profile with record_shapes=True.",
            MissingKind::CriticalPath => self.for_critical_path(),
        }
    }

    fn for_memory(self) -> &'static str {
        if self.is_cut_short {
            return "The part before the cut has no memory in it. To see memory, get the whole file.";
        }
        if self.has_memory {
            return "Only the CPU's memory was recorded. To see the GPU's, profile steps that allocate there, with \
                    PyTorch's caching allocator turned on.";
        }
        if self.is_recorded {
            return "No allocation was seen. To see memory, record a program that makes tensors.";
        }
        match self.framework {
            Some(Framework::Pytorch) if self.has_spans => "To see memory, profile with profile_memory=True.",
            Some(Framework::Pytorch) => "To see memory, add the run's profile, made with profile_memory=True.",
            Some(Framework::Onnx) if self.has_spans => "To see memory, add the model's ONNX file.",
            Some(Framework::Onnx) if self.has_open_dims => "To see memory, give the inputs' sizes with --dim.",
            Some(Framework::Onnx) => "To see memory, run the model with `highwater run`.",
            _ => "To see memory, run the program under `highwater record`.",
        }
    }

    fn for_source_lines(self) -> &'static str {
        if self.is_cut_short {
            "The part before the cut has no stacks in it. To see source lines, get the whole file."
        } else if self.is_recorded || self.is_dry_run {
            "Source lines are recorded only under PyTorch's own allocator, for blocks that Python code makes."
        } else if self.has_spans {
            "To see source lines and modules, profile with with_stack=True."
        } else {
            "To see source lines, record the memory history with stacks."
        }
    }

    fn for_leaks(self) -> &'static str {
        if self.is_recorded || self.is_dry_run {
            "To check for leaks, let the program run three or more steps."
        } else if self.framework == Some(Framework::Pytorch) && !self.has_memory_events {
            "To check for leaks, call torch.cuda.memory._record_memory_history() before four or more steps."
        } else if self.framework == Some(Framework::Xla) && !self.has_memory_events && !self.has_graph {
            "To check for leaks, save a second profile some steps later, and compare the two with `highwater diff`."
        } else {
            "To check for leaks, record the memory of four or more steps."
        }
    }

    fn for_time(self) -> &'static str {
        if self.is_dry_run {
            return "A dry run has no times. To see them, use `highwater record` on a real GPU.";
        }
        if self.is_cut_short {
            return "The part before the cut has no ops in it. To see where the time goes, get the whole file.";
        }
        if self.is_recorded {
            return "No op was timed. The profiler runs only for steps on the main thread, and never with --memory-only.";
        }
        match self.framework {
            Some(Framework::Pytorch) if self.has_graph && !self.has_memory => {
                "To see where the time goes, add the run's profile."
            }
            Some(Framework::Pytorch) if self.has_spans => {
                "To see where the time goes, profile with ProfilerActivity.CPU while the model runs."
            }
            Some(Framework::Pytorch) => "To see where the time goes, use torch.profiler or `highwater record`.",
            Some(Framework::Onnx) => "To see where the time goes, run the model with `highwater run`.",
            _ => "To see where the time goes, run the program under `highwater record`.",
        }
    }

    fn for_critical_path(self) -> &'static str {
        match self.framework {
            Some(Framework::Pytorch) if self.is_recorded => "To see the critical path, record with --dataflow.",
            Some(Framework::Pytorch) if !self.has_host_ops => {
                "To see the critical path, profile with ProfilerActivity.CPU too, and add the run's Execution Trace."
            }
            Some(Framework::Pytorch) => "To see the critical path, add the run's Execution Trace.",
            Some(Framework::Onnx) => "To see the critical path, add the model's ONNX file.",
            _ => "To see the critical path, add a file that has the program's graph.",
        }
    }
}
