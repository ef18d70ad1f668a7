//! Writes a recording's tables into folders that Spark and DuckDB read as partitions.

use crate::files;
use anyhow::{Context, Result};
use highwater_core::Recording;
use highwater_core::export::tables::{FlatRow, FlatTable, FlatTables, FlatValue};
use parquet::basic::Compression;
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::Type;
use std::path::Path;

/// Rows are gathered and written in groups of this many, so that a large table is never in memory as rows all at once.
const ROWS_PER_GROUP: usize = 1 << 15;

/// Writes each table that has rows to `folder/TABLE/run=RUN/rank=RANK/`.
///
/// The files are named after the recording's path, so that many processes can share a folder, and a second export
/// replaces the first.
pub(crate) fn write(recording: &Recording, folder: &Path, run: &str) -> Result<()> {
    let mut path_checksum = flate2::Crc::new();
    path_checksum.update(std::path::absolute(recording.file())?.as_os_str().as_encoded_bytes());
    let file_name = format!("part-{:08x}.parquet", path_checksum.sum());
    let rank = recording.rank().unwrap_or(0);

    for table in FlatTables::of(recording).all() {
        let partition = folder.join(format!("{}/run={run}/rank={rank}", table.name));
        let Some(bytes) = encode(table)? else { continue };
        std::fs::create_dir_all(&partition).with_context(|| files::unwritable(&partition))?;
        files::write_output(&partition.join(&file_name), &bytes, &[])?;
    }
    Ok(())
}

/// Returns the bytes of a Parquet file, or `None` for a table with no rows.
fn encode(table: FlatTable) -> Result<Option<Vec<u8>>> {
    let mut rows = table.rows.peekable();
    let Some(first_row) = rows.peek() else { return Ok(None) };
    let schema = schema_of(table.name, first_row)?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = SerializedFileWriter::new(Vec::new(), schema.into(), properties.into())?;
    while rows.peek().is_some() {
        let group: Vec<FlatRow> = rows.by_ref().take(ROWS_PER_GROUP).collect();
        write_row_group(&mut writer, &group)?;
    }
    Ok(Some(writer.into_inner()?))
}

/// All the rows of a table have the same columns, so any of them gives the schema.
fn schema_of(table_name: &str, row: &FlatRow) -> Result<Type> {
    let mut fields = String::new();
    for cell in row {
        let column = cell.column;
        fields += &match cell.value {
            FlatValue::Integer(_) => format!("optional int64 {column};"),
            FlatValue::Text(_) => format!("optional binary {column} (STRING);"),
            FlatValue::Flag(_) => format!("optional boolean {column};"),
        };
    }
    Ok(parse_message_type(&format!("message {table_name} {{ {fields} }}"))?)
}

/// Writes at least one row, column by column.
fn write_row_group(writer: &mut SerializedFileWriter<Vec<u8>>, rows: &[FlatRow]) -> Result<()> {
    let mut group = writer.next_row_group()?;
    for (position, first_cell) in rows[0].iter().enumerate() {
        let column = group.next_column()?.expect("the schema has a column for each cell");
        let values = rows.iter().map(|row| &row[position].value);
        match first_cell.value {
            FlatValue::Integer(_) => write_column::<Int64Type>(column, values.map(FlatValue::as_integer))?,
            FlatValue::Text(_) => {
                write_column::<ByteArrayType>(column, values.map(|value| value.as_text().map(ByteArray::from)))?
            }
            FlatValue::Flag(_) => write_column::<BoolType>(column, values.map(FlatValue::as_flag))?,
        }
    }
    group.close()?;
    Ok(())
}

fn write_column<T: DataType>(
    mut column: SerializedColumnWriter,
    values: impl Iterator<Item = Option<T::T>>,
) -> Result<()> {
    // Parquet stores only the values that are present, with a definition level of 1 for each and of 0 for each null.
    let mut present_values = Vec::new();
    let mut definition_levels = Vec::new();
    for value in values {
        definition_levels.push(i16::from(value.is_some()));
        if let Some(value) = value {
            present_values.push(value);
        }
    }
    column.typed::<T>().write_batch(&present_values, Some(&definition_levels), None)?;
    Ok(column.close()?)
}
