//! The top level of a JSON trace: its list of events or of nodes, and the facts beside that list.

use super::events::TraceEvents;
use super::execution_trace::ExecutionTrace;
use super::{dataflow, device_processes, kineto, onnx_runtime};
use crate::import::json::{self, ScanResult, Scanner};
use crate::import::{Cause, Input, nesting};
use crate::recording::{Accelerator, Recording, SpanKind, WarningKind};

#[derive(Default)]
pub(super) struct TraceFile {
    events: Option<TraceEvents>,
    nodes: Option<ExecutionTrace>,
    /// Whether the file has the key "schema", which tells an Execution Trace from other JSON with "nodes".
    has_schema: bool,
    /// Whether the file is an array of events with no object around it.
    is_bare_array: bool,
    process_id: Option<i64>,
    rank: Option<u32>,
    world_size: Option<u32>,
    /// The moment that newer profiles count their times from.
    base_unix_ns: u64,
    gpus: Vec<Gpu>,
}

struct Gpu {
    ordinal: i64,
    description: Accelerator,
}

impl TraceFile {
    pub(super) fn read(&mut self, input: &mut Input<'_>) -> Result<(), Cause> {
        let first_byte = json::scan(input, |json| json.peek())?;
        if first_byte == b'[' {
            self.is_bare_array = true;
            return self.read_events(input);
        }
        json::scan(input, |json| json.expect(b'{'))?;
        while let Some(key) = json::scan(input, |json| Ok(json.key()?.map(<[u8]>::to_vec)))? {
            self.read_field(&key, input)?;
        }
        self.check_end(input)
    }

    fn read_field(&mut self, key: &[u8], input: &mut Input<'_>) -> Result<(), Cause> {
        let is_array = json::scan(input, |json| json.peek())? == b'[';
        match key {
            b"traceEvents" if is_array => self.read_events(input)?,
            b"nodes" if is_array => {
                let nodes = self.nodes.get_or_insert_default();
                json::each_element(input, |json| nodes.read_node(json))?;
            }
            b"deviceProperties" if is_array => json::each_element(input, |json| self.read_gpu(json))?,
            b"distributedInfo" => json::scan(input, |json| self.read_rank(json))?,
            b"baseTimeNanoseconds" => {
                let base_ns = read_integer(input)?.unwrap_or(0);
                self.base_unix_ns = u64::try_from(base_ns).unwrap_or(0);
            }
            b"pid" => self.process_id = read_integer(input)?,
            b"schema" => {
                skip_value(input)?;
                self.has_schema = true;
            }
            _ => skip_value(input)?,
        }
        Ok(())
    }

    fn read_events(&mut self, input: &mut Input<'_>) -> Result<(), Cause> {
        let events = self.events.get_or_insert_with(TraceEvents::new);
        json::each_element(input, |json| events.read_event(json))
    }

    fn read_gpu(&mut self, json: &mut Scanner) -> ScanResult<()> {
        let mut ordinal = None;
        let mut description = Accelerator::default();
        json.fields(|key, json| {
            let value = json.value()?;
            match key {
                b"id" => ordinal = json::integer(value),
                b"name" => description.name = json::text(value).into_owned(),
                b"numSms" => description.multiprocessors = json::integer(value).and_then(|count| count.try_into().ok()),
                b"totalGlobalMem" => {
                    description.memory_bytes = json::integer(value).and_then(|size| size.try_into().ok())
                }
                _ => {}
            }
            Ok(())
        })?;
        if let Some(ordinal) = ordinal {
            self.gpus.push(Gpu { ordinal, description });
        }
        Ok(())
    }

    fn read_rank(&mut self, json: &mut Scanner) -> ScanResult<()> {
        json.fields(|key, json| {
            let number = json::integer(json.value()?).and_then(|number| u32::try_from(number).ok());
            match key {
                b"rank" => self.rank = number.or(self.rank),
                b"world_size" => self.world_size = number.or(self.world_size),
                _ => {}
            }
            Ok(())
        })
    }

    /// Refuses a trace that something else follows, such as a second trace.
    fn check_end(&self, input: &mut Input<'_>) -> Result<(), Cause> {
        let is_trace = self.events.is_some() || self.has_schema;
        match json::scan(input, |json| json.peek()) {
            Ok(_) if is_trace => Err(Cause::malformed("more follows the end of the trace")),
            // The input is expected to end here. A gzip file that lacks only its checksum counts as complete too.
            Ok(_) | Err(Cause::Truncated) => Ok(()),
            Err(cause) => Err(cause),
        }
    }

    pub(super) fn has_events_or_nodes(&self) -> bool {
        self.events.is_some() || self.nodes.is_some()
    }

    pub(super) fn into_recording(self) -> Result<Recording, Cause> {
        // An array in which no object has a phase is some other list of records.
        let mut recording = if let Some(events) = self.events
            && (events.has_phases || !self.is_bare_array)
        {
            recording_from_events(events)?
        } else if let Some(nodes) = self.nodes
            && self.has_schema
        {
            dataflow::recording(nodes, self.process_id)
        } else {
            return Err(Cause::Unsupported("JSON of no known format".into()));
        };

        recording.rank = self.rank;
        recording.world_size = self.world_size;
        if let Some(origin_ns) = recording.origin_unix_ns {
            recording.origin_unix_ns = origin_ns.checked_add(self.base_unix_ns);
        }
        for memory in &mut recording.memory {
            memory.size_bytes = gpu_named(&self.gpus, &memory.device).and_then(|gpu| gpu.memory_bytes);
        }
        if let Some(device) = recording.spans.iter().find_map(|span| span.device) {
            // ROCm numbers its GPUs differently in events and in this list.
            let first = self.gpus.first().map(|gpu| &gpu.description);
            recording.accelerator = gpu_named(&self.gpus, &recording.strings[device]).or(first).cloned();
        }
        Ok(recording)
    }
}

fn gpu_named<'a>(gpus: &'a [Gpu], device: &str) -> Option<&'a Accelerator> {
    let gpu = gpus.iter().find(|gpu| device.ends_with(&format!(":{}", gpu.ordinal)))?;
    Some(&gpu.description)
}

fn read_integer(input: &mut Input<'_>) -> Result<Option<i64>, Cause> {
    json::scan(input, |json| Ok(json::integer(json.value()?)))
}

fn skip_value(input: &mut Input<'_>) -> Result<(), Cause> {
    json::scan(input, |json| {
        json.value()?;
        Ok(())
    })
}

fn recording_from_events(mut events: TraceEvents) -> Result<Recording, Cause> {
    events.finish_reading();
    if events.is_kineto {
        return kineto::recording(events);
    }
    // Only Kineto's spans are counted by their category.
    events.recording.warnings.remove_kinds(&[WarningKind::UnknownWork]);
    if events.node_runs.is_empty() { Ok(plain_chrome_trace(events)) } else { onnx_runtime::recording(events) }
}

/// The categories of an unknown dialect mean nothing, so only the names of its processes tell what a span is.
fn plain_chrome_trace(events: TraceEvents) -> Recording {
    let TraceEvents { mut recording, tracks, .. } = events;
    device_processes::classify_spans(&mut recording, &tracks);
    nesting::keep_self_time(&mut recording.spans, |span| matches!(span.kind, SpanKind::Op | SpanKind::Kernel));
    recording
}
