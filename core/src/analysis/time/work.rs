//! Each accelerator's kernels and copies, in order of time, with what the other analyses of time ask about them.

use crate::Recording;
use crate::analysis::Groups;
use crate::frameworks::gpu_libraries;
use crate::graph::NodeId;
use crate::recording::{Span, SpanId, SpanKind, Symbol};
use hashbrown::HashMap;

/// The work of one accelerator, without warm-up. It is never empty.
pub(super) struct DeviceWork<'a> {
    recording: &'a Recording,
    pub(super) name: Option<&'a str>,
    rows: Vec<WorkRow>,
}

/// The small form of a [`Work`], of which a recording may have millions.
struct WorkRow {
    span: SpanId,
    communicates: bool,
    is_left_over: bool,
}

/// One kernel or copy.
#[derive(Clone, Copy)]
pub(super) struct Work<'a> {
    pub(super) id: SpanId,
    pub(super) span: &'a Span,
    /// The span on the host that launched it.
    pub(super) launch: Option<&'a Span>,
    pub(super) communicates: bool,
    /// Whether it was launched before the recording began.
    pub(super) is_left_over: bool,
}

/// What one stream's launches show.
#[derive(Default)]
struct StreamLaunches {
    /// When the first work that has a launch starts.
    first_launched_ns: Option<u64>,
    /// Whether later work lacks its launch, so that a missing launch proves nothing.
    has_lost_launches: bool,
}

impl<'a> DeviceWork<'a> {
    /// The work of each accelerator, in order of name.
    pub(super) fn of_each_device(recording: &'a Recording) -> Vec<Self> {
        let mut collectives = CollectiveNames::new(recording);
        let mut rows_by_device = Groups::<Option<Symbol>, Vec<WorkRow>>::default();
        for (index, span) in recording.spans.iter().enumerate() {
            if span.kind.is_on_gpu() && !span.is_warm_up {
                let communicates = collectives.communicates(span);
                let row = WorkRow { span: SpanId::from_index(index), communicates, is_left_over: false };
                rows_by_device.entry(span.device).push(row);
            }
        }

        let mut devices = Vec::new();
        for (device, mut rows) in rows_by_device.rows {
            rows.sort_by_cached_key(|row| recording.spans[row.span.index()].start_ns);
            let mut work = Self { recording, name: device.map(|name| &recording.strings[name]), rows };
            work.mark_left_over();
            devices.push(work);
        }
        // Comparing the lengths first puts cuda:10 after cuda:9.
        devices.sort_by_key(|device| (device.name.map(str::len), device.name));
        devices
    }

    /// The kernels and copies, in order of their start.
    pub(super) fn iter(&self) -> impl Iterator<Item = Work<'a>> {
        let spans = &self.recording.spans;
        self.rows.iter().map(|row| {
            let span = &spans[row.span.index()];
            let launch = span.link.map(|launch| &spans[launch.index()]);
            Work { id: row.span, span, launch, communicates: row.communicates, is_left_over: row.is_left_over }
        })
    }

    /// A stream runs its work in order, so what has no launch and precedes all that has one was launched earlier.
    fn mark_left_over(&mut self) {
        let Some(first_launch_ns) = self.iter().filter_map(|work| work.launch).map(|span| span.start_ns).min() else {
            return;
        };
        let mut streams = HashMap::<u16, StreamLaunches>::new();
        for work in self.iter() {
            let stream = streams.entry(work.span.track).or_default();
            if work.launch.is_some() {
                stream.first_launched_ns.get_or_insert(work.span.start_ns);
            } else if stream.first_launched_ns.is_some() {
                stream.has_lost_launches = true;
            }
        }
        let first_on_any_stream_ns = streams.values().filter_map(|stream| stream.first_launched_ns).min();

        let spans = &self.recording.spans;
        let is_left_over = |span: &Span| {
            if span.link.is_some() {
                return false;
            }
            let stream = &streams[&span.track];
            if stream.has_lost_launches {
                return span.start_ns < first_launch_ns;
            }
            Some(span.start_ns) < stream.first_launched_ns.or(first_on_any_stream_ns)
        };
        // Some sources never give a copy its launch, so copies alone are no sign of earlier work.
        if self.iter().any(|work| work.span.kind == SpanKind::Kernel && is_left_over(work.span)) {
            for row in &mut self.rows {
                row.is_left_over = is_left_over(&spans[row.span.index()]);
            }
        }
    }
}

/// Tells collectives from other work. Millions of kernels share a few names, so each name is matched only once.
struct CollectiveNames<'a> {
    recording: &'a Recording,
    by_name: Vec<Option<bool>>,
    by_node: Vec<Option<bool>>,
}

impl<'a> CollectiveNames<'a> {
    fn new(recording: &'a Recording) -> Self {
        let node_count = recording.graph().map_or(0, |graph| graph.node_count());
        Self { recording, by_name: vec![None; recording.strings.rows().len()], by_node: vec![None; node_count] }
    }

    fn communicates(&mut self, span: &Span) -> bool {
        let name = &self.recording.strings[span.name];
        if *self.by_name[span.name.index()].get_or_insert_with(|| gpu_libraries::is_communication_kernel(name)) {
            return true;
        }
        // A TPU's kernel is named after its instruction, such as `psum.3`, and only the opcode tells what it does.
        let (Some(node), Some(graph)) = (span.node, self.recording.graph()) else { return false };
        *self.by_node[node.index()]
            .get_or_insert_with(|| gpu_libraries::is_communication_kernel(graph.node(NodeId(node.index() as u32)).op))
    }
}
