//! A flat table as Arrow record batches, which other libraries take through the PyCapsule interface.

use crate::work::{Cancellation, exception};
use anyhow::{Context, Result};
use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, RecordBatchIterator, StringArray};
use arrow_schema::ffi::FFI_ArrowSchema;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use highwater_core::Recording;
use highwater_core::export::tables::{ColumnKind, FlatRow, FlatTables, TABLE_NAMES, TableColumn, columns_of};
use highwater_core::facade::OpenRecording;
use highwater_core::units::format_plural;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use std::sync::Arc;

const MAX_BATCH_ROWS: usize = 1 << 13;
/// A batch ends early once it has this much text, because Arrow's offsets into a column's text have 32 bits.
const MAX_BATCH_TEXT_BYTES: usize = 64 << 20;

/// One of a recording's tables. Pass it to pyarrow, pandas, Polars or DuckDB, as often as you like.
#[pyclass(frozen, module = "highwater._core")]
pub(crate) struct Table {
    name: String,
    columns: Vec<TableColumn>,
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
}

impl Table {
    /// The rows of all the recordings. The rank, which names a folder in a Parquet export, is the last column.
    pub(crate) fn of(recordings: &[OpenRecording], name: &str, cancellation: &Cancellation) -> Result<Self> {
        let columns = columns_of(name)
            .with_context(|| format!("there is no table named {name}; the tables are {}", TABLE_NAMES.join(", ")))?;
        let mut fields: Vec<Field> = columns.iter().map(field).collect();
        fields.push(Field::new("rank", DataType::Int64, true));

        let mut table =
            Self { name: name.to_owned(), columns, schema: Schema::new(fields).into(), batches: Vec::new() };
        for open in recordings {
            table.append(open.recording(), cancellation)?;
        }
        Ok(table)
    }

    fn append(&mut self, recording: &Recording, cancellation: &Cancellation) -> Result<()> {
        let tables = FlatTables::of(recording);
        let mut source = tables.all().into_iter().find(|table| table.name == self.name).expect("the name was checked");
        let rank = i64::from(recording.rank().unwrap_or(0));
        loop {
            cancellation.check()?;
            let rows = next_batch(&mut source.rows);
            if rows.is_empty() {
                return Ok(());
            }
            let mut arrays = Vec::new();
            for (position, column) in self.columns.iter().enumerate() {
                arrays.push(array(&rows, position, column.kind));
            }
            arrays.push(Arc::new(Int64Array::from_value(rank, rows.len())));
            self.batches.push(RecordBatch::try_new(self.schema.clone(), arrays)?);
        }
    }
}

#[pymethods]
impl Table {
    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let schema = FFI_ArrowSchema::try_from(self.schema.as_ref()).map_err(exception)?;
        PyCapsule::new_with_value(py, schema, c"arrow_schema")
    }

    /// The interface lets a producer ignore the requested schema, and the consumer then casts.
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let _ = requested_schema;
        let reader = RecordBatchIterator::new(self.batches.clone().into_iter().map(Ok), self.schema.clone());
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(reader)), c"arrow_array_stream")
    }

    fn __repr__(&self) -> String {
        let rows: usize = self.batches.iter().map(RecordBatch::num_rows).sum();
        let names: Vec<&str> = self.schema.fields().iter().map(|field| field.name().as_str()).collect();
        format!("<Arrow table {} with {}: {}>", self.name, format_plural(rows as u64, "row"), names.join(", "))
    }
}

fn field(column: &TableColumn) -> Field {
    let data_type = match column.kind {
        ColumnKind::Integer => DataType::Int64,
        ColumnKind::Text => DataType::Utf8,
        ColumnKind::Flag => DataType::Boolean,
    };
    Field::new(column.name, data_type, true)
}

fn next_batch(source: &mut impl Iterator<Item = FlatRow>) -> Vec<FlatRow> {
    let mut rows = Vec::new();
    let mut text_bytes = 0;
    while rows.len() < MAX_BATCH_ROWS
        && text_bytes < MAX_BATCH_TEXT_BYTES
        && let Some(row) = source.next()
    {
        text_bytes += row.iter().filter_map(|cell| cell.value.as_text()).map(str::len).sum::<usize>();
        rows.push(row);
    }
    rows
}

fn array(rows: &[FlatRow], position: usize, kind: ColumnKind) -> ArrayRef {
    let values = rows.iter().map(|row| &row[position].value);
    match kind {
        ColumnKind::Integer => Arc::new(Int64Array::from_iter(values.map(|value| value.as_integer()))),
        ColumnKind::Text => Arc::new(StringArray::from_iter(values.map(|value| value.as_text()))),
        ColumnKind::Flag => Arc::new(BooleanArray::from_iter(values.map(|value| value.as_flag()))),
    }
}
