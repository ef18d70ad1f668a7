//! A recording as flat tables, for databases. `docs/jobs.md` describes the columns, which may be added
//! to, but are never removed or renamed.
#![allow(missing_docs)]

use crate::Recording;
use crate::analysis::origins::DeviceAnalysis;
use crate::analysis::results::Bytes;
use crate::analysis::time::roofline::describe;
use crate::analysis::{Analysis, AnalysisCache, holders, ooms, time};
use crate::frameworks::kernel_names::short_name;
use crate::recording::levels::{events_until, levels};
use crate::recording::{AllocationId, SpanId, SpanKind};
use crate::report::{Options, Report};
use hashbrown::HashMap;

pub use super::table_columns::{ColumnKind, TABLE_NAMES, TableColumn, columns_of};

pub enum FlatValue {
    Integer(Option<u64>),
    Text(Option<String>),
    Flag(bool),
}

impl FlatValue {
    /// Spark has no unsigned integers, so an address of 2^63 or more comes out negative, with the same bits.
    pub fn as_integer(&self) -> Option<i64> {
        match self {
            Self::Integer(Some(number)) => Some(number.cast_signed()),
            _ => None,
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => text.as_deref(),
            _ => None,
        }
    }

    pub fn as_flag(&self) -> Option<bool> {
        match self {
            Self::Flag(flag) => Some(*flag),
            _ => None,
        }
    }
}

pub struct FlatCell {
    pub column: &'static str,
    pub value: FlatValue,
}

impl FlatCell {
    fn table_column(&self) -> TableColumn {
        let kind = match self.value {
            FlatValue::Integer(_) => ColumnKind::Integer,
            FlatValue::Text(_) => ColumnKind::Text,
            FlatValue::Flag(_) => ColumnKind::Flag,
        };
        TableColumn { name: self.column, kind }
    }
}

/// Every row of a table has the same columns, with the same kinds of value.
pub type FlatRow = Vec<FlatCell>;

pub struct FlatTable<'a> {
    pub name: &'static str,
    pub rows: Box<dyn Iterator<Item = FlatRow> + 'a>,
}

fn integer(column: &'static str, value: impl Into<Option<u64>>) -> FlatCell {
    FlatCell { column, value: FlatValue::Integer(value.into()) }
}

/// A file's columns are signed, so an amount that is too large for them is unknown instead of negative.
fn amount(column: &'static str, value: Option<u64>) -> FlatCell {
    integer(column, value.filter(|value| i64::try_from(*value).is_ok()))
}

fn text(column: &'static str, value: impl Into<String>) -> FlatCell {
    optional_text(column, Some(value.into()))
}

fn optional_text(column: &'static str, value: Option<String>) -> FlatCell {
    FlatCell { column, value: FlatValue::Text(value) }
}

fn flag(column: &'static str, value: bool) -> FlatCell {
    FlatCell { column, value: FlatValue::Flag(value) }
}

/// A cell with the name that an enum's variant has in the JSON report.
fn json_name(column: &'static str, variant: impl serde::Serialize) -> FlatCell {
    match serde_json::to_value(variant) {
        Ok(serde_json::Value::String(name)) => text(column, name),
        _ => optional_text(column, None),
    }
}

/// The tables of one recording. Their rows are made as they are read.
pub struct FlatTables<'a> {
    recording: &'a Recording,
    cache: AnalysisCache,
}

impl<'a> FlatTables<'a> {
    pub fn of(recording: &'a Recording) -> Self {
        Self { recording, cache: AnalysisCache::new(recording) }
    }

    pub fn all(&self) -> Vec<FlatTable<'_>> {
        let analysis = Analysis::new(self.recording, &self.cache);
        let summary = move || summary_row(&Report::from_analysis(analysis, &Options::default()));
        vec![
            self.table("recordings", std::iter::once_with(summary)),
            self.table("levels", analysis.devices().flat_map(level_rows)),
            self.table("allocations", analysis.devices().flat_map(allocation_rows)),
            self.table("ooms", analysis.devices().flat_map(oom_rows)),
            self.table("steps", step_rows(self.recording)),
            self.table("spans", span_rows(analysis)),
        ]
    }

    /// Puts the file's name in the first column, so that the tables of many recordings can be concatenated.
    fn table<'s>(&'s self, name: &'static str, rows: impl Iterator<Item = FlatRow> + 's) -> FlatTable<'s> {
        let rows_with_file = rows.map(move |mut row| {
            row.insert(0, text("file", self.recording.file()));
            debug_assert_eq!(columns_of(name), Some(row.iter().map(FlatCell::table_column).collect()));
            row
        });
        FlatTable { name, rows: Box::new(rows_with_file) }
    }
}

fn summary_row(report: &Report) -> FlatRow {
    let memory = report.main_device().map(|device| &report.memory[device]);
    let roofline = report.time.roofline.as_ref();
    let communication_ns = match &report.time.communication {
        Some(communication) => Some(communication.total_ns),
        None => report.time.gpu.as_ref().map(|gpu| gpu.communication_ns),
    };
    vec![
        json_name("format", report.format),
        integer("origin_unix_ns", report.origin_unix_ns),
        optional_text("device", memory.map(|memory| memory.device.clone())),
        integer("device_bytes", memory.and_then(|memory| memory.device_bytes)),
        integer("peak_bytes", memory.and_then(|memory| memory.peak.in_use())),
        integer("ooms", memory.map_or(0, |memory| memory.ooms.len() as u64)),
        integer("step_ns", report.time.steps.as_ref().map(|steps| steps.median_ns)),
        integer("communication_ns", communication_ns),
        optional_text("card", roofline.and_then(|roofline| roofline.card.clone())),
        amount("step_flops", roofline.map(|roofline| roofline.step_flops)),
    ]
}

fn level_rows(device: DeviceAnalysis<'_>) -> impl Iterator<Item = FlatRow> {
    let memory = device.memory;
    levels(memory).map(move |(moment, level)| {
        let bytes = Bytes::known(level, memory);
        vec![
            text("device", &memory.device),
            integer("event", events_until(moment)),
            integer("time_ns", memory.time_ns(moment)),
            integer("requested_bytes", bytes.requested_bytes),
            integer("allocated_bytes", bytes.allocated_bytes),
            integer("reserved_bytes", bytes.reserved_bytes),
        ]
    })
}

fn allocation_rows(device: DeviceAnalysis<'_>) -> impl Iterator<Item = FlatRow> {
    device.memory.allocations.iter().map(move |(id, _)| allocation_row(device, id))
}

fn allocation_row(device: DeviceAnalysis<'_>, id: AllocationId) -> FlatRow {
    let memory = device.memory;
    let allocation = &memory.allocations[id];
    let block = holders::block(device, id);
    // A size without a basis is one that the source does not record.
    let requested_bytes = memory.requested_basis.and(Some(allocation.requested));
    let allocated_bytes = memory.allocated_basis.and(Some(allocation.allocated));
    vec![
        text("device", &memory.device),
        integer("address", allocation.address),
        integer("requested_bytes", requested_bytes),
        integer("allocated_bytes", allocated_bytes),
        integer("stream", u64::from(block.stream)),
        integer("made_event", allocation.born.map(|event| events_until(Some(event)))),
        integer("freed_event", allocation.died.map(|event| events_until(Some(event)))),
        integer("made_ns", allocation.born.and_then(|event| memory.time_ns(Some(event)))),
        integer("freed_ns", allocation.died.and_then(|event| memory.time_ns(Some(event)))),
        optional_text("site", block.site),
        optional_text("op", block.op),
        optional_text("module", block.module),
        json_name("role", block.role),
    ]
}

fn oom_rows(device: DeviceAnalysis<'_>) -> impl Iterator<Item = FlatRow> {
    ooms::ooms(device, None).into_iter().map(move |oom| {
        vec![
            text("device", &device.memory.device),
            integer("event", oom.events),
            integer("time_ns", oom.time_ns),
            integer("requested_bytes", oom.requested_bytes),
            integer("allocated_bytes", oom.allocated_bytes),
            integer("cached_bytes", oom.cached_bytes),
            json_name("cause", oom.cause),
            optional_text("site", oom.site),
        ]
    })
}

fn step_rows(recording: &Recording) -> impl Iterator<Item = FlatRow> {
    recording.steps.iter().zip(time::step_durations_ns(recording)).zip(0..).map(|((step, duration_ns), number)| {
        vec![
            integer("step", number),
            integer("start_ns", step.start_ns),
            integer("duration_ns", duration_ns),
            flag("is_warm_up", step.is_warm_up),
            integer("host_duration_ns", step.duration_ns),
        ]
    })
}

fn span_rows(analysis: Analysis<'_>) -> impl Iterator<Item = FlatRow> {
    let recording = analysis.recording;
    let mut short_names = HashMap::new();
    recording.spans.iter().enumerate().map(move |(index, span)| {
        let name = &recording.strings[span.name];
        let track = recording.tracks.get(usize::from(span.track));
        let kernel_name = match span.kind {
            SpanKind::Kernel => Some(short_names.entry(span.name).or_insert_with(|| short_name(name)).clone()),
            _ => None,
        };
        let mut row = vec![
            text("kind", SpanKind::NAMES[span.kind as usize].to_lowercase()),
            text("name", name),
            optional_text("track", track.map(|track| recording.strings[*track].to_owned())),
            integer("start_ns", span.start_ns),
            integer("duration_ns", span.duration_ns),
            integer("self_ns", span.self_ns),
            flag("is_warm_up", span.is_warm_up),
            optional_text("device", span.device.map(|device| recording.strings[device].to_owned())),
            integer("span", index as u64),
            optional_text("short_name", kernel_name),
        ];
        row.extend(work_cells(analysis, SpanId::from_index(index)));
        row
    })
}

/// Only the span that is the call has its inputs, FLOPs and bytes, so that a sum over spans counts each call once.
fn work_cells(analysis: Analysis, id: SpanId) -> FlatRow {
    let recording = analysis.recording;
    let work = analysis.span_work().of_span(id);
    let op = work.and_then(|work| work.innermost_op).map(|op| recording.spans[op.index()].name);
    let module = work.and_then(|work| work.module);
    let workload = match work {
        Some(work) if work.call == id => work.workload.map(|workload| &recording.workloads[workload]),
        _ => None,
    };
    let inputs: Vec<String> = workload.iter().flat_map(|workload| &workload.inputs).map(describe).collect();
    vec![
        optional_text("category", work.map(|work| work.category.to_string())),
        optional_text("op", op.map(|op| recording.strings[op].to_owned())),
        optional_text("module", module.map(|module| analysis.contexts().modules[module].to_owned())),
        flag("is_backward", work.is_some_and(|work| work.is_backward)),
        integer("call_span", work.map(|work| work.call.index() as u64)),
        optional_text("inputs", if inputs.is_empty() { None } else { Some(inputs.join(", ")) }),
        amount("flops", workload.and_then(|workload| workload.flops)),
        amount("bytes_moved", workload.and_then(|workload| workload.bytes)),
    ]
}
