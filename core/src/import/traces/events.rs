//! Turns Chrome's trace events into spans as they are read, and collects what the dialects add beside them.

use super::kineto_category::{self, MTIA_WORK};
use super::kineto_event::{self, KinetoIds, KinetoMemoryEvent};
use super::kineto_shapes::KinetoShapes;
use super::onnx_runtime::{self, NodeRun};
use super::raw_event::{
    ASYNC_BEGIN, BEGIN, COMPLETE, DEPRECATED_ASYNC_BEGIN, DEPRECATED_INSTANT, END, INSTANT, METADATA, RawEvent,
};
use super::tracks::Tracks;
use crate::import::json::{self, ScanResult, Scanner};
use crate::import::skipped;
use crate::recording::{Format, Recording, Span, SpanKind, StackId, WarningKind};
use crate::strings::Symbol;
use hashbrown::HashMap;

/// Some times are negative. This is added to all of them until the earliest is known, so that they fit a `u64`.
const TIME_BIAS_NS: u64 = 1 << 62;

pub(super) struct TraceEvents {
    pub(super) recording: Recording,
    /// Whether any object had a phase, and so was a trace event at all.
    pub(super) has_phases: bool,
    pub(super) is_kineto: bool,
    /// The process that ran the first op.
    pub(super) process_id: Option<i64>,
    /// The ids of each span.
    pub(super) span_ids: Vec<KinetoIds>,
    /// The stacks that ops list in their arguments, by span.
    pub(super) listed_stacks: HashMap<u32, StackId>,
    pub(super) memory_events: Vec<KinetoMemoryEvent>,
    pub(super) node_runs: Vec<NodeRun>,
    pub(super) tracks: Tracks,

    span_edges: Vec<SpanEdge>,
    /// The name of each accelerator, by its ordinal and by whether it is known to be an MTIA.
    gpu_names: HashMap<(i64, bool), Symbol>,
    /// The kind of device that the runtime calls are for. It is `cuda` if any of them is.
    runtime_device_type: Option<Box<[u8]>>,
    stacks_by_text: HashMap<Box<[u8]>, Option<StackId>>,
    shapes: KinetoShapes,
}

/// The beginning or the end of a span that is written as two events.
struct SpanEdge {
    track: u16,
    time_ns: u64,
    /// The name of the span that begins, or `None` for an end.
    begins: Option<Symbol>,
}

impl TraceEvents {
    pub(super) fn new() -> Self {
        Self {
            recording: Recording::new(Format::Chrome),
            has_phases: false,
            is_kineto: false,
            process_id: None,
            span_ids: Vec::new(),
            listed_stacks: HashMap::new(),
            memory_events: Vec::new(),
            node_runs: Vec::new(),
            span_edges: Vec::new(),
            tracks: Tracks::default(),
            gpu_names: HashMap::new(),
            runtime_device_type: None,
            stacks_by_text: HashMap::new(),
            shapes: KinetoShapes::default(),
        }
    }

    pub(super) fn read_event(&mut self, json: &mut Scanner) -> ScanResult<()> {
        let mut event = RawEvent::default();
        event.read(json)?;
        if !event.phase.is_empty() {
            self.has_phases = true;
        }
        match event.phase {
            COMPLETE => self.add_span(&event),
            BEGIN | END => self.add_span_edge(&event),
            INSTANT | DEPRECATED_INSTANT if kineto_event::is_memory_event(&event) => self.add_memory_event(&event),
            METADATA if event.name == b"thread_name" => self.name_track(&event),
            METADATA if event.name == b"process_name" => self.tracks.name_process(&event),
            ASYNC_BEGIN | DEPRECATED_ASYNC_BEGIN => self.warn_of_async_span(&event),
            _ => {}
        }
        Ok(())
    }

    fn add_span(&mut self, event: &RawEvent) {
        let Some(start_ns) = biased_time_ns(event) else { return self.warn_untimed() };
        let Some(signed_ns) = json::thousandths(event.duration_us) else { return self.warn_untimed() };
        let duration_ns = signed_ns as u64;
        if skipped::is_impossible_duration(duration_ns) {
            return skipped::impossible_duration(&mut self.recording.warnings, &json::text(event.name));
        }
        let track = self.track(event);
        let name = json::symbol(event.name, &mut self.recording.strings);
        let mut span = Span { track, ..Span::new(kineto_category::span_kind(event), name, start_ns, duration_ns) };
        match span.kind {
            SpanKind::Kernel | SpanKind::Copy => span.device = self.gpu_name(event),
            SpanKind::Launch => self.note_runtime(event),
            SpanKind::Other if duration_ns > 0 => self.warn_of_category(event),
            _ => {}
        }
        span.workload = self.shapes.workload(event, name, &mut self.recording);
        if span.kind == SpanKind::Op && self.process_id.is_none() {
            self.process_id = json::integer(event.process);
        }
        if kineto_event::is_kineto_span(event, span.kind) {
            self.is_kineto = true;
        }

        let index = self.recording.spans.len() as u32;
        if let Some(stack) = self.listed_stack(event.args.call_stack) {
            self.listed_stacks.insert(index, stack);
        }
        if onnx_runtime::is_node_run(event) {
            self.node_runs.push(NodeRun::new(index, &event.args, &mut self.recording));
        }
        self.span_ids.push(KinetoIds::of(&event.args));
        self.recording.spans.push(span);
    }

    fn add_span_edge(&mut self, event: &RawEvent) {
        let Some(time_ns) = biased_time_ns(event) else { return self.warn_untimed() };
        let track = self.track(event);
        let name = json::symbol(event.name, &mut self.recording.strings);
        let begins = if event.phase == BEGIN { Some(name) } else { None };
        if begins.is_some() {
            self.warn_of_category(event);
        }
        self.span_edges.push(SpanEdge { track, time_ns, begins });
    }

    fn add_memory_event(&mut self, event: &RawEvent) {
        let Some(time_ns) = biased_time_ns(event) else { return self.warn_untimed() };
        let track = self.track(event);
        if let Some(memory_event) = KinetoMemoryEvent::new(event, track, time_ns) {
            self.memory_events.push(memory_event);
            self.is_kineto = true;
        } else if json::integer(event.args.bytes).is_none() {
            skipped::unusable_memory_event(&mut self.recording.warnings);
        }
    }

    fn name_track(&mut self, event: &RawEvent) {
        let track = self.track(event);
        self.recording.tracks[usize::from(track)] = self.recording.strings.intern(&json::text(event.args.name));
    }

    fn warn_untimed(&mut self) {
        self.recording.warnings.add(WarningKind::UntimedEvent, || "An event with no usable time was skipped.".into());
    }

    fn warn_of_category(&mut self, event: &RawEvent) {
        if kineto_category::is_commentary(event.category) {
            return;
        }
        self.recording.warnings.add(WarningKind::UnknownWork, || {
            let name = json::text(event.name);
            let category = json::text(event.category);
            format!(
                "Highwater cannot tell what kind of work \"{name}\" (category \"{category}\") is. Such events are on \
                 the timeline, but in no total."
            )
        });
    }

    fn warn_of_async_span(&mut self, event: &RawEvent) {
        self.recording.warnings.add(WarningKind::AsyncEvent, || {
            format!("Asynchronous events, such as \"{}\", were skipped.", json::text(event.name))
        });
    }

    fn track(&mut self, event: &RawEvent) -> u16 {
        self.tracks.of_event(event, &mut self.recording)
    }

    fn gpu_name(&mut self, event: &RawEvent) -> Option<Symbol> {
        // A copy between two GPUs has no "device", but every event of a GPU has its ordinal for a process id.
        let ordinal = json::integer(event.args.gpu).or_else(|| json::integer(event.process))?;
        // ONNX Runtime does not tell which GPU ran a kernel, and writes -1.
        if ordinal < 0 {
            return None;
        }
        let is_mtia = event.category == MTIA_WORK;
        let device_type = if is_mtia { "mtia" } else { "cuda" };
        let strings = &mut self.recording.strings;
        let name = self.gpu_names.entry((ordinal, is_mtia));
        Some(*name.or_insert_with(|| strings.intern(&format!("{device_type}:{ordinal}"))))
    }

    fn note_runtime(&mut self, event: &RawEvent) {
        let Some(device_type) = kineto_category::device_type_of_runtime(event.category) else { return };
        if self.runtime_device_type.as_deref().is_none_or(|known| known != b"cuda" && device_type == b"cuda") {
            self.runtime_device_type = Some(device_type.into());
        }
    }

    /// Kernels are taken to be CUDA's until the whole trace has shown that another runtime launched them.
    fn name_other_devices(&mut self) {
        let Some(device_type) = self.runtime_device_type.as_deref().map(json::text) else { return };
        if device_type == "cuda" {
            return;
        }
        let mut ordinals = HashMap::new();
        for (&(ordinal, is_mtia), &name) in &self.gpu_names {
            if !is_mtia {
                ordinals.insert(name, ordinal);
            }
        }
        let Recording { spans, strings, .. } = &mut self.recording;
        let mut new_names = HashMap::new();
        for span in spans {
            if let Some(ordinal) = span.device.and_then(|name| ordinals.get(&name)) {
                let name =
                    new_names.entry(ordinal).or_insert_with(|| strings.intern(&format!("{device_type}:{ordinal}")));
                span.device = Some(*name);
            }
        }
    }

    /// Many ops list the same stack, so each text is parsed once.
    fn listed_stack(&mut self, text: &[u8]) -> Option<StackId> {
        if text.is_empty() {
            return None;
        }
        let recording = &mut self.recording;
        *self.stacks_by_text.entry_ref(text).or_insert_with(|| kineto_event::parse_stack(&json::text(text), recording))
    }

    pub(super) fn finish_reading(&mut self) {
        self.pair_span_edges();
        self.name_other_devices();
        self.span_ids.resize(self.recording.spans.len(), KinetoIds::default());
        self.count_times_from(self.earliest_time_ns());
    }

    /// Makes a span of each beginning and its end. A span that never ends lasts until the end of the trace.
    fn pair_span_edges(&mut self) {
        self.span_edges.sort_by_key(|edge| (edge.track, edge.time_ns));
        let Some(last_edge_ns) = self.span_edges.iter().map(|edge| edge.time_ns).max() else { return };
        let trace_end_ns = last_edge_ns.max(self.recording.spans_end_ns());

        let spans = &mut self.recording.spans;
        for track_edges in self.span_edges.chunk_by(|first, second| first.track == second.track) {
            let mut open_spans = Vec::new();
            for edge in track_edges {
                if let Some(name) = edge.begins {
                    let span = Span::new(SpanKind::Other, name, edge.time_ns, trace_end_ns - edge.time_ns);
                    open_spans.push(spans.len());
                    spans.push(Span { track: edge.track, ..span });
                } else if let Some(index) = open_spans.pop() {
                    spans[index].duration_ns = edge.time_ns - spans[index].start_ns;
                } else {
                    let message = || "The end of a span that has no beginning was skipped.".into();
                    self.recording.warnings.add(WarningKind::UntimedEvent, message);
                }
            }
        }
    }

    /// Kineto wraps everything in one span of its own, which starts long before the first op and so does not count.
    fn earliest_time_ns(&self) -> u64 {
        let mut earliest_ns = u64::MAX;
        for span in &self.recording.spans {
            let is_wrapper = self.is_kineto && kineto_event::is_profiler_span(span, &self.recording.strings);
            if !is_wrapper {
                earliest_ns = earliest_ns.min(span.start_ns);
            }
        }
        for event in &self.memory_events {
            earliest_ns = earliest_ns.min(event.change.time_ns);
        }
        earliest_ns
    }

    fn count_times_from(&mut self, origin_ns: u64) {
        for span in &mut self.recording.spans {
            let before_origin_ns = origin_ns.saturating_sub(span.start_ns);
            span.duration_ns = span.duration_ns.saturating_sub(before_origin_ns);
            span.self_ns = span.duration_ns;
            span.start_ns = span.start_ns.saturating_sub(origin_ns);
        }
        for event in &mut self.memory_events {
            event.change.time_ns -= origin_ns;
        }
        // Only Kineto's times are known to be on the wall clock.
        if self.is_kineto {
            self.recording.origin_unix_ns = origin_ns.checked_sub(TIME_BIAS_NS);
        }
    }
}

fn biased_time_ns(event: &RawEvent) -> Option<u64> {
    let time_ns = json::thousandths(event.time_us)?;
    // A time that has wrapped around is too large to be held, and would stretch the trace over centuries.
    if time_ns == i64::MAX { None } else { Some(TIME_BIAS_NS.saturating_add_signed(time_ns)) }
}
