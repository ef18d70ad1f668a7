//! Spans in rows, thread by thread and stream by stream, with those too narrow to see drawn as one.

use super::Window;
use crate::Recording;
use crate::analysis::Groups;
use crate::recording::{Span, SpanKind};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

/// In the order of [`Bar::kind`].
pub const SPAN_KINDS: [&str; 7] = SpanKind::NAMES;
/// Deeper spans share the last row.
const MAX_ROWS: usize = 48;
/// A lane with more rows starts folded, as do Python's and all past the first few.
const UNFOLDED_ROWS: usize = 12;
const UNFOLDED_LANES: usize = 8;
const LEAST_COLUMNS: f64 = 3.0;
const COLUMNS_FOR_A_NAME: f64 = 24.0;
/// With more in sight, only the picked span's launch is drawn.
const MAX_JOINS: usize = 60;

/// A lane, a row and a column.
pub type Spot = (usize, usize, f32);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Bars {
    pub window: Window,
    pub lanes: Vec<LaneBars>,
    /// From a launch to its kernel: its ends, and whether one of them is picked.
    pub joins: Vec<([Spot; 2], bool)>,
    /// The picked span's lane, row and edges.
    pub picked: Option<(usize, usize, [f32; 2])>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LaneBars {
    pub name: String,
    /// How many rows it has when it is not folded.
    pub depth: usize,
    pub rows: Vec<Vec<Bar>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Bar {
    /// In columns.
    pub edges: [f32; 2],
    pub kind: u8,
    /// The first of its spans.
    pub span: u32,
    pub count: u32,
    /// Empty if there is no room for it.
    pub name: String,
}

struct Lane {
    name: String,
    /// Spans by start, each with the latest end so far.
    rows: Vec<Vec<(u64, u32)>>,
}

pub(super) struct Lanes {
    lanes: Vec<Lane>,
    /// By span: its lane and its row.
    places: Vec<(u32, u8)>,
}

pub(super) fn is_on_gpu(span: &Span) -> bool {
    matches!(span.kind, SpanKind::Kernel | SpanKind::Copy)
}

pub(super) fn track_name(recording: &Recording, span: &Span) -> String {
    let side = if is_on_gpu(span) { "GPU" } else { "Host" };
    match recording.tracks.get(usize::from(span.track)) {
        Some(track) => recording.strings[*track].to_owned(),
        None => side.to_owned(),
    }
}

impl Lanes {
    pub(super) fn of(recording: &Recording) -> Self {
        let (spans, mut groups) = (&recording.spans, Groups::<_, Vec<u32>>::default());
        for (id, span) in (0..).zip(spans) {
            let is_apart = recording.tracks.is_empty() && is_on_gpu(span);
            groups.entry((span.track, is_apart, span.kind == SpanKind::Python)).push(id);
        }
        // The host's ops come first, so that the kernels lie just below their launches.
        let rank = |ids: &[u32]| {
            let rank = |id: &u32| match spans[*id as usize].kind {
                SpanKind::Op | SpanKind::Launch => 0,
                SpanKind::Kernel | SpanKind::Copy => 1,
                SpanKind::Annotation | SpanKind::Python => 2,
                SpanKind::Other => 3,
            };
            (ids.iter().map(rank).min(), Reverse(ids.len()))
        };
        groups.rows.sort_by_cached_key(|(_, ids)| rank(ids));

        let mut places = vec![(0, 0); spans.len()];
        let lane = |(number, ((.., is_python), mut ids)): (u32, ((_, _, bool), Vec<u32>))| {
            ids.sort_by_key(|id| (spans[*id as usize].start_ns, Reverse(spans[*id as usize].duration_ns)));
            let name = track_name(recording, &spans[ids[0] as usize]) + if is_python { ", Python" } else { "" };
            let mut rows = Vec::<Vec<(u64, u32)>>::new();
            for id in ids {
                let (span, reach) = (&spans[id as usize], |row: &[(u64, u32)]| row.last().map_or(0, |(end, _)| *end));
                let free = rows.iter().position(|row| reach(row) <= span.start_ns);
                let row = free.unwrap_or(rows.len().min(MAX_ROWS - 1));
                rows.resize_with(rows.len().max(row + 1), Vec::new);
                let end_ns = reach(&rows[row]).max(span.end_ns());
                rows[row].push((end_ns, id));
                places[id as usize] = (number, row as u8);
            }
            Lane { name, rows }
        };
        Self { lanes: (0..).zip(groups.rows).map(lane).collect(), places }
    }

    /// The outermost op on the same lane that is running when this span starts.
    pub(super) fn outermost_op(&self, spans: &[Span], id: usize) -> Option<usize> {
        let ((lane, row), start_ns) = (self.places[id], spans[id].start_ns);
        let around =
            |row: &Vec<(u64, u32)>| Some(row.get(row.partition_point(|(end, _)| *end <= start_ns))?.1 as usize);
        let mut outer = self.lanes[lane as usize].rows[..row.into()].iter().filter_map(around);
        outer.find(|at| {
            spans[*at].kind == SpanKind::Op
                && spans[*at].start_ns <= start_ns
                && spans[*at].end_ns() >= spans[id].end_ns()
        })
    }

    /// The lanes in `toggled` are folded if they would not be, and the other way round.
    pub(super) fn bars(
        &self,
        recording: &Recording,
        window: Window,
        width: usize,
        toggled: &[usize],
        picked: Option<usize>,
    ) -> Bars {
        let (spans, picked) = (&recording.spans, picked.filter(|id| *id < self.places.len()));
        let column = |ns: u64| (window.share(ns as f64) * width as f64).clamp(-1e5, 1e5) as f32;
        let lane = |(at, lane): (usize, &Lane)| {
            let is_python = spans[lane.rows[0][0].1 as usize].kind == SpanKind::Python && at > 0;
            let is_folded =
                (lane.rows.len() > UNFOLDED_ROWS || at >= UNFOLDED_LANES || is_python) != toggled.contains(&at);
            let rows = lane.rows.iter().take(if is_folded { 1 } else { MAX_ROWS });
            let rows = rows.map(|row| row_bars(recording, row, window, width)).collect();
            LaneBars { name: lane.name.clone(), depth: lane.rows.len(), rows }
        };
        let lanes: Vec<LaneBars> = self.lanes.iter().enumerate().map(lane).collect();

        let place = |id: usize| {
            let (lane, row) = self.places[id];
            (lane as usize, usize::from(row).min(lanes[lane as usize].rows.len() - 1))
        };
        let join = |id: usize| {
            let launch = spans[id].link.filter(|_| is_on_gpu(&spans[id]))?.index();
            let ends = [launch, id].map(|end| (place(end).0, place(end).1, column(spans[end].start_ns)));
            Some((ends, picked == Some(id) || picked == Some(launch)))
        };
        let in_sight =
            lanes.iter().flat_map(|lane| lane.rows.iter().flatten()).filter(|bar| is_on_gpu(&spans[bar.span as usize]));
        let is_sparse = in_sight.clone().map(|bar| bar.count as usize).sum::<usize>() <= MAX_JOINS;
        let all = in_sight.filter(|_| is_sparse).map(|bar| bar.span as usize);
        let launched = picked.filter(|id| !is_on_gpu(&spans[*id])).into_iter().flat_map(|id| launched_by(spans, id));
        let mut kernels: Vec<usize> = all.chain(picked).chain(launched.take(MAX_JOINS)).collect();
        kernels.sort_unstable();
        kernels.dedup();
        let joins = kernels.into_iter().filter_map(join).collect();
        let picked = picked.map(|id| (place(id).0, place(id).1, [spans[id].start_ns, spans[id].end_ns()].map(column)));
        Bars { window, lanes, joins, picked }
    }
}

pub(super) fn launched_by(spans: &[Span], id: usize) -> impl Iterator<Item = usize> {
    let is_launched = move |span: &Span| span.link.is_some_and(|link| link.index() == id) && is_on_gpu(span);
    spans.iter().enumerate().filter(move |(_, span)| is_launched(span)).map(|(at, _)| at)
}

/// The work grows with the width, and not with the number of spans.
fn row_bars(recording: &Recording, row: &[(u64, u32)], window: Window, width: usize) -> Vec<Bar> {
    let (span, column_ns) =
        (|(_, id): &(u64, u32)| &recording.spans[*id as usize], window.width() / width.max(1) as f64);
    let column = |ns: u64| ((ns as f64 - window.from) / column_ns).clamp(0.0, width as f64) as f32;
    let mut rest = &row[row.partition_point(|(end, _)| (*end as f64) < window.from)..];
    let (mut bars, mut is_last_narrow) = (Vec::<Bar>::new(), false);
    while let Some(first) = rest.first().filter(|first| (span(first).start_ns as f64) < window.to) {
        let limit = span(first).start_ns as f64 + LEAST_COLUMNS * column_ns;
        let narrow = rest.partition_point(|(end, _)| (*end as f64) < limit);
        let taken = &rest[..narrow.max(1)];
        let (edges, kind) = ([span(first).start_ns, taken[taken.len() - 1].0].map(column), span(first).kind as u8);
        let is_adjoining =
            |last: &&mut Bar| narrow > 0 && is_last_narrow && last.kind == kind && edges[0] - last.edges[1] < 1.0;
        if let Some(last) = bars.last_mut().filter(is_adjoining) {
            (last.edges[1], last.count) = (edges[1], last.count + taken.len() as u32);
        } else {
            let has_room = f64::from(edges[1] - edges[0]) >= COLUMNS_FOR_A_NAME;
            let name =
                if has_room { recording.strings[span(first).name].chars().take(160).collect() } else { String::new() };
            bars.push(Bar { edges, kind, span: first.1, count: taken.len() as u32, name });
        }
        (rest, is_last_narrow) = (&rest[taken.len()..], narrow > 0);
    }
    bars
}
