//! The formats that are JSON: Chrome's trace events in their dialects, and PyTorch's Execution Traces.

mod dataflow;
mod device_processes;
mod events;
mod execution_trace;
mod file;
mod kineto;
mod kineto_category;
mod kineto_event;
mod kineto_launches;
mod kineto_shapes;
mod kineto_sweep;
mod module_tree;
mod onnx_runtime;
mod raw_event;
mod tracks;

use super::error::Fault;
use super::{Cause, Importer, Input, Options, Place};
use crate::recording::{Format, Recording};
use file::TraceFile;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Deeper scopes are left out of a node's path, since the paths of a recursion would take quadratic room.
const MAX_SCOPE_DEPTH: usize = 32;

/// Text that gives a dialect away. An Execution Trace has all of its marks, and the others have any of theirs.
const EXECUTION_TRACE_MARKS: [&str; 2] = ["\"schema\"", "\"rf_id\""];
const KINETO_MARKS: [&str; 4] = ["\"External id\"", "\"deviceProperties\"", "\"cpu_op\"", "\"python_function\""];
const ONNX_RUNTIME_MARKS: [&str; 2] = ["_kernel_time\"", "\"session_initialization\""];
const CHROME_MARK: &str = "\"ph\"";

pub(super) struct JsonImporter;

impl Importer for JsonImporter {
    fn detect(&self, head: &[u8]) -> Option<Format> {
        // Every dialect counts as a Chrome trace until more of it is read.
        if starts_like_trace(head) { Some(Format::Chrome) } else { None }
    }

    fn read(&self, input: &mut Input<'_>, _: Format, _: &Options) -> Result<Recording, Fault> {
        read_trace(input)
    }

    fn exact_format(&self, input: &mut Input<'_>, _: Format) -> Result<Format, Fault> {
        match guess_dialect(input.head()?) {
            Some(format) => Ok(format),
            None => Ok(read_trace(input)?.format),
        }
    }
}

/// Whether a file starts as a trace does: with an object that has a key, or with an array of such objects.
fn starts_like_trace(head: &[u8]) -> bool {
    let mut rest = head;
    for optional_prefix in [BYTE_ORDER_MARK, b"[", b"{},"] {
        rest = rest.strip_prefix(optional_prefix).unwrap_or(rest).trim_ascii_start();
    }
    let Some(fields) = rest.strip_prefix(b"{") else { return false };
    fields.trim_ascii_start().starts_with(b"\"")
}

/// The dialect, if the first bytes tell it.
fn guess_dialect(head: &[u8]) -> Option<Format> {
    let text = String::from_utf8_lossy(head);
    if EXECUTION_TRACE_MARKS.iter().all(|mark| text.contains(mark)) {
        Some(Format::ExecutionTrace)
    } else if KINETO_MARKS.iter().any(|mark| text.contains(mark)) {
        Some(Format::Kineto)
    } else if ONNX_RUNTIME_MARKS.iter().any(|mark| text.contains(mark)) {
        Some(Format::OnnxruntimeProfile)
    } else if text.contains(CHROME_MARK) {
        Some(Format::Chrome)
    } else {
        None
    }
}

fn read_trace(input: &mut Input<'_>) -> Result<Recording, Fault> {
    if input.peek(BYTE_ORDER_MARK.len())? == BYTE_ORDER_MARK {
        input.take(BYTE_ORDER_MARK.len())?;
    }
    let mut file = TraceFile::default();
    let is_cut_short = match file.read(input) {
        Ok(()) => false,
        Err(Cause::Truncated) if file.has_events_or_nodes() => true,
        Err(cause) => return Err(cause.at(Place::Byte(input.offset()))),
    };
    let mut recording = file.into_recording()?;
    if is_cut_short {
        if recording.is_empty() {
            return Err(Cause::Truncated.into());
        }
        recording.warnings.cut_short();
    }
    Ok(recording)
}
