"""Tables reach other libraries through Arrow, and equal the Parquet export."""

from pathlib import Path

import duckdb
import pandas
import polars
import pyarrow
import pyarrow.parquet
from samples import BATCH_2, GRAPH, OOM, command, make_job

import highwater

TABLES = ["recordings", "levels", "allocations", "ooms", "steps", "spans"]


def test_each_table_of_a_job_is_the_exported_one():
    job = make_job(BATCH_2)
    command("export", job, "--to", "parquet", "-o", "tables")
    recording = highwater.open(job)
    assert sorted(path.name for path in Path("tables").iterdir()) == sorted(TABLES)
    for name in TABLES:
        parts = []
        for path in sorted(Path("tables", name).glob("*/*/*.parquet")):
            part = pyarrow.parquet.ParquetFile(path).read()
            rank = int(path.parent.name.removeprefix("rank="))
            parts.append(part.append_column("rank", pyarrow.repeat(rank, len(part))))
        table = pyarrow.table(recording.table(name))
        table.validate(full=True)
        assert table.equals(pyarrow.concat_tables(parts)), name


def test_a_table_with_no_rows_has_its_columns():
    empty = highwater.open(GRAPH).table("ooms")
    assert pyarrow.table(empty).num_rows == 0
    assert pyarrow.schema(empty) == pyarrow.table(highwater.open(OOM).table("ooms")).schema
    assert polars.DataFrame(empty).columns == pyarrow.schema(empty).names
    assert repr(empty).startswith("<Arrow table ooms with 0 rows: file, device, ")


def test_every_library_reads_one_table_of_several_batches():
    sizes = range(1, 20_001)
    Path("trace").write_text("".join(f"a {size} {size}\nf {size}\n" for size in sizes))
    allocations = highwater.open("trace").table("allocations")

    assert pyarrow.table(allocations)["requested_bytes"].to_pylist() == list(sizes)
    assert polars.DataFrame(allocations)["requested_bytes"].to_list() == list(sizes)
    assert duckdb.sql("SELECT sum(requested_bytes), count(site) FROM allocations").fetchall() == [(sum(sizes), 0)]
    # pandas 3, which has `from_arrow`, does not run on Python 3.10.
    if hasattr(pandas.DataFrame, "from_arrow"):
        frame = pandas.DataFrame.from_arrow(allocations)
    else:
        frame = pyarrow.table(allocations).to_pandas()
    assert frame["requested_bytes"].tolist() == list(sizes)
