"""DuckDB and `report` agree."""

import json
import shutil
from pathlib import Path

import duckdb
import pytest
from conftest import BINARY, ROOT, execute, report

SOURCES = ["resnet18-b2.pt.trace.json.gz", "resnet18-leak.pt.trace.json.gz", "oom-fragmented.pickle.gz"]


@pytest.fixture
def reported():
    """Makes a job of three ranks and one bad file, and gives its report."""
    Path("job").mkdir()
    for rank, name in enumerate(SOURCES):
        shutil.copy(ROOT / "examples" / name, f"job/rank{rank}.gz")
    Path("job/rank3.gz").write_text("<html>")
    return json.loads(execute(BINARY, "report", "job", "--json").stdout)


def rows(query):
    return duckdb.sql(query).fetchall()


def table(name):
    """How DuckDB names all the files of an exported table."""
    return f"'tables/{name}/*/*/*.parquet'"


def test_duckdb_has_each_ranks_peak_and_step(reported):
    expected = [(rank["rank"], rank["peak_bytes"], rank["step_ns"]) for rank in reported["job"]["ranks"]]
    execute(BINARY, "export", "job", "--to", "parquet", "-o", "tables")
    assert rows(f"SELECT rank, peak_bytes, step_ns FROM {table('recordings')} ORDER BY rank") == expected


def test_the_tables_add_up_to_the_report(reported):
    execute(BINARY, "export", "job", "--to", "parquet", "-o", "tables")
    for rank, summary in enumerate(reported["recordings"]):
        [memory] = summary["memory"]
        peak_event = memory["peak_at"]["events"]
        is_live = f"coalesce(made_event, 0) <= {peak_event} AND coalesce(freed_event > {peak_event}, true)"
        size = "sum(coalesce(requested_bytes, allocated_bytes))"
        roles = rows(f"SELECT role, {size} FROM {table('allocations')} WHERE rank = {rank} AND {is_live} GROUP BY role")
        assert dict(roles) == {role["role"]: role["bytes"] for role in memory["live_at_peak"]["roles"]}
        op_time = rows(f"SELECT sum(self_ns) FROM {table('spans')} WHERE rank = {rank} AND kind = 'op'")
        assert op_time == [(summary["time"]["op_ns"],)]
        ops = f"{table('spans')} WHERE rank = {rank} AND kind = 'op' AND NOT is_warm_up"
        categories = rows(f"SELECT category, sum(self_ns), sum(flops) FROM {ops} GROUP BY category")
        reported_categories = summary["time"]["categories"]
        assert {name: (ns, flops or 0) for name, ns, flops in categories} == {
            category["name"]: (category["total_ns"], category["flops"] or 0) for category in reported_categories
        }

    ooms = rows(f"SELECT run, rank, cause, requested_bytes FROM {table('ooms')}")
    assert ooms == [("job", 2, "fragmentation", 600 << 20)]

    columns = set()
    for folder in Path("tables").iterdir():
        columns.update(name for name, *_ in rows(f"DESCRIBE FROM {table(folder.name)}"))
    manual = (ROOT / "docs/jobs.md").read_text(encoding="utf-8")
    assert [column for column in columns if f"`{column}`" not in manual] == []

    # The first two ranks are profiles from a CPU, of which the second leaks.
    unfreed = rows(manual.split("```sql")[1].split("```")[0])
    for rank, path in enumerate(sorted(Path("job").iterdir())[: len(SOURCES)]):
        [memory] = report(path, "--at", "end")["memory"]
        total = sum(size for row_rank, _, size in unfreed if row_rank == rank)
        assert total == pytest.approx(memory["live_at"]["bytes"], rel=0.01)
    assert any(size > 0 for rank, _, size in unfreed if rank == 1)
