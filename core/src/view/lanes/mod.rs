//! Sorts spans into the lanes of the Time tab. Each thread or stream is a lane, and spans that overlap go in its rows.

mod bars;
mod waits;

pub use bars::{Bar, Bars, LaneBars, LanePoint, LaunchLine, SelectedBar};
pub(crate) use waits::Waits;
pub use waits::{WaitMark, WaitMarks};

use crate::Recording;
use crate::analysis::Groups;
use crate::frameworks::kernel_names::short_name;
use crate::recording::{Span, SpanKind};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

/// The name of each kind of span, indexed by [`Bar::kind`].
pub const SPAN_KINDS: [&str; 7] = SpanKind::NAMES;
/// Spans that are nested more deeply share the last row.
const MAX_ROWS: usize = 48;

/// What the tooltip says about a span.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpanLabel {
    pub name: String,
    pub duration_ns: u64,
}

impl SpanLabel {
    /// Returns `None` if there is no such span.
    pub(crate) fn of(recording: &Recording, span_id: u32) -> Option<Self> {
        let span = recording.spans.get(span_id as usize)?;
        Some(Self { name: shown_name(recording, span), duration_ns: span.duration_ns })
    }
}

pub(crate) struct Lanes {
    lanes: Vec<SpanLane>,
    /// The lane and the row of each span.
    slots: Vec<LaneSlot>,
}

struct SpanLane {
    name: String,
    is_python: bool,
    /// Each row has its spans in the order in which they start.
    rows: Vec<Vec<RowSpan>>,
}

#[derive(Clone, Copy)]
struct RowSpan {
    id: u32,
    /// The latest end of this span and of those before it in the row. It never falls, so a row can be searched by it.
    latest_end_ns: u64,
}

#[derive(Clone, Copy, Default)]
struct LaneSlot {
    lane: u32,
    row: u8,
}

/// Spans that have the same key share a lane.
#[derive(Clone, PartialEq, Eq, Hash)]
struct LaneKey {
    track: u16,
    /// A recording that names no tracks still gets one lane for the host and one for the GPU.
    is_unnamed_gpu: bool,
    is_python: bool,
}

impl Lanes {
    pub(crate) fn of(recording: &Recording) -> Self {
        let spans = &recording.spans;
        let mut groups = Groups::<LaneKey, Vec<u32>>::default();
        for (id, span) in spans.iter().enumerate() {
            let key = LaneKey {
                track: span.track,
                is_unnamed_gpu: recording.tracks.is_empty() && is_on_gpu(span),
                is_python: span.kind == SpanKind::Python,
            };
            groups.entry(key).push(id as u32);
        }
        groups.rows.sort_by_cached_key(|(_, span_ids)| {
            let rank = span_ids.iter().map(|id| lane_rank(spans[*id as usize].kind)).min();
            (rank, Reverse(span_ids.len()))
        });

        let mut lanes = Self { lanes: Vec::new(), slots: vec![LaneSlot::default(); spans.len()] };
        for (key, span_ids) in groups.rows {
            lanes.add_lane(recording, span_ids, key.is_python);
        }
        lanes
    }

    /// Puts each span in the first row that is free when it starts.
    fn add_lane(&mut self, recording: &Recording, mut span_ids: Vec<u32>, is_python: bool) {
        let spans = &recording.spans;
        // Of two spans that start together the longer comes first, so a caller lies above its callee.
        span_ids.sort_by_key(|id| (spans[*id as usize].start_ns, Reverse(spans[*id as usize].duration_ns)));
        let mut name = track_name(recording, &spans[span_ids[0] as usize]);
        if is_python {
            name += ", Python";
        }

        let lane = self.lanes.len() as u32;
        let mut rows: Vec<Vec<RowSpan>> = Vec::new();
        for id in span_ids {
            let span = &spans[id as usize];
            let free_row = rows.iter().position(|row| row_end_ns(row) <= span.start_ns);
            let row = free_row.unwrap_or(rows.len().min(MAX_ROWS - 1));
            if row == rows.len() {
                rows.push(Vec::new());
            }
            let latest_end_ns = row_end_ns(&rows[row]).max(span.end_ns());
            rows[row].push(RowSpan { id, latest_end_ns });
            self.slots[id as usize] = LaneSlot { lane, row: row as u8 };
        }
        self.lanes.push(SpanLane { name, is_python, rows });
    }

    /// The outermost op in the same lane that runs for the whole of this span.
    pub(super) fn outermost_op(&self, spans: &[Span], span_id: usize) -> Option<usize> {
        let span = &spans[span_id];
        let slot = self.slots[span_id];
        let rows_above = &self.lanes[slot.lane as usize].rows[..usize::from(slot.row)];
        for row in rows_above {
            let ended_before = row.partition_point(|other| other.latest_end_ns <= span.start_ns);
            let Some(candidate) = row.get(ended_before) else { continue };
            let outer = &spans[candidate.id as usize];
            if outer.kind == SpanKind::Op && outer.start_ns <= span.start_ns && outer.end_ns() >= span.end_ns() {
                return Some(candidate.id as usize);
            }
        }
        None
    }
}

/// A lane with a lower rank is drawn higher. The host's ops come first, so that kernels lie just below their launches.
fn lane_rank(kind: SpanKind) -> u8 {
    match kind {
        SpanKind::Op | SpanKind::Launch => 0,
        SpanKind::Kernel | SpanKind::Copy => 1,
        SpanKind::Annotation | SpanKind::Python => 2,
        SpanKind::Other => 3,
    }
}

fn row_end_ns(row: &[RowSpan]) -> u64 {
    row.last().map_or(0, |last| last.latest_end_ns)
}

pub(super) fn is_on_gpu(span: &Span) -> bool {
    matches!(span.kind, SpanKind::Kernel | SpanKind::Copy)
}

/// A span's name, which for a kernel is the short one.
pub(super) fn shown_name(recording: &Recording, span: &Span) -> String {
    let name = &recording.strings[span.name];
    if span.kind == SpanKind::Kernel { short_name(name) } else { name.to_owned() }
}

/// The name of the thread or the stream that ran a span.
pub(super) fn track_name(recording: &Recording, span: &Span) -> String {
    match recording.tracks.get(usize::from(span.track)) {
        Some(track) => recording.strings[*track].to_owned(),
        None if is_on_gpu(span) => "GPU".to_owned(),
        None => "Host".to_owned(),
    }
}

/// The span that launched a kernel or a copy. Returns `None` for any other span.
pub(super) fn launch_of(span: &Span) -> Option<usize> {
    let link = span.link?;
    if is_on_gpu(span) { Some(link.index()) } else { None }
}

/// The kernels and the copies that a span launched.
pub(super) fn launched_by(spans: &[Span], launch_id: usize) -> impl Iterator<Item = usize> {
    (0..spans.len()).filter(move |id| launch_of(&spans[*id]) == Some(launch_id))
}
