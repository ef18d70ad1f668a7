//! The columns of the flat tables, which a table with no rows has too. Debug builds check each row against them.
#![allow(missing_docs)]

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ColumnKind {
    Integer,
    Text,
    Flag,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TableColumn {
    pub name: &'static str,
    pub kind: ColumnKind,
}

pub const TABLE_NAMES: [&str; 6] = ["recordings", "levels", "allocations", "ooms", "steps", "spans"];

/// Returns `None` if no table has this name.
pub fn columns_of(table_name: &str) -> Option<Vec<TableColumn>> {
    let own_columns = match table_name {
        "recordings" => RECORDINGS,
        "levels" => LEVELS,
        "allocations" => ALLOCATIONS,
        "ooms" => OOMS,
        "steps" => STEPS,
        "spans" => SPANS,
        _ => return None,
    };
    Some([&[text("file")], own_columns].concat())
}

const RECORDINGS: &[TableColumn] = &[
    text("format"),
    integer("origin_unix_ns"),
    text("device"),
    integer("device_bytes"),
    integer("peak_bytes"),
    integer("ooms"),
    integer("step_ns"),
    integer("communication_ns"),
    text("card"),
    integer("step_flops"),
];

const LEVELS: &[TableColumn] = &[
    text("device"),
    integer("event"),
    integer("time_ns"),
    integer("requested_bytes"),
    integer("allocated_bytes"),
    integer("reserved_bytes"),
];

const ALLOCATIONS: &[TableColumn] = &[
    text("device"),
    integer("address"),
    integer("requested_bytes"),
    integer("allocated_bytes"),
    integer("stream"),
    integer("made_event"),
    integer("freed_event"),
    integer("made_ns"),
    integer("freed_ns"),
    text("site"),
    text("op"),
    text("module"),
    text("role"),
];

const OOMS: &[TableColumn] = &[
    text("device"),
    integer("event"),
    integer("time_ns"),
    integer("requested_bytes"),
    integer("allocated_bytes"),
    integer("cached_bytes"),
    text("cause"),
    text("site"),
];

const STEPS: &[TableColumn] =
    &[integer("step"), integer("start_ns"), integer("duration_ns"), flag("is_warm_up"), integer("host_duration_ns")];

const SPANS: &[TableColumn] = &[
    text("kind"),
    text("name"),
    text("track"),
    integer("start_ns"),
    integer("duration_ns"),
    integer("self_ns"),
    flag("is_warm_up"),
    text("device"),
    integer("span"),
    text("short_name"),
    text("category"),
    text("op"),
    text("module"),
    flag("is_backward"),
    integer("call_span"),
    text("inputs"),
    integer("flops"),
    integer("bytes_moved"),
];

const fn integer(name: &'static str) -> TableColumn {
    TableColumn { name, kind: ColumnKind::Integer }
}

const fn text(name: &'static str) -> TableColumn {
    TableColumn { name, kind: ColumnKind::Text }
}

const fn flag(name: &'static str) -> TableColumn {
    TableColumn { name, kind: ColumnKind::Flag }
}
