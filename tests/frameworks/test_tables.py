"""Spark, DuckDB and `report` agree."""

import json
import os
import shutil
import sys
from pathlib import Path

import duckdb
import pytest
from conftest import BINARY, ROOT, execute

SOURCES = ["resnet18-b2.pt.trace.json.gz", "resnet18-leak.pt.trace.json.gz", "oom-fragmented.pickle.gz"]


@pytest.fixture
def reported():
    Path("job").mkdir()
    for rank, name in enumerate(SOURCES):
        shutil.copy(ROOT / "examples" / name, f"job/rank{rank}.gz")
    Path("job/rank3.gz").write_text("<html>")
    return json.loads(execute(BINARY, "report", "job", "--json").stdout)


def rows(query):
    return duckdb.sql(query.replace("FROM ", "FROM 'tables/").replace("/*/", "/*/*/*.parquet' ")).fetchall()


def test_spark_and_duckdb_have_each_ranks_peak_and_step(reported):
    expected = [(rank["rank"], rank["peak_bytes"], rank["step_ns"]) for rank in reported["job"]["ranks"]]
    environment = os.environ | {
        "PATH": f"{BINARY.parent}{os.pathsep}{os.environ['PATH']}",
        "PYSPARK_PYTHON": sys.executable,
        "PYSPARK_SUBMIT_ARGS": "--master local[2] --conf spark.ui.enabled=false pyspark-shell",
        "SPARK_LOCAL_IP": "127.0.0.1",
    }
    done = execute(sys.executable, ROOT / "examples/spark_job.py", "job", "tables", env=environment)
    assert done.stdout.splitlines() == [" ".join(map(str, row)) for row in expected]
    assert "rank3.gz" in done.stderr
    assert rows("SELECT rank, peak_bytes, step_ns FROM recordings/*/ ORDER BY rank") == expected


def test_the_tables_add_up_to_the_report(reported):
    execute(BINARY, "export", "job", "--to", "parquet", "-o", "tables")
    for rank, found in enumerate(reported["recordings"]):
        [memory], at = found["memory"], found["memory"][0]["peak_at"]["events"]
        live = f"rank = {rank} AND coalesce(made_event, 0) <= {at} AND coalesce(freed_event > {at}, true)"
        size = "sum(coalesce(requested_bytes, allocated_bytes))"
        roles = rows(f"SELECT role, {size} FROM allocations/*/ WHERE {live} GROUP BY role")
        assert dict(roles) == {role["role"]: role["bytes"] for role in memory["live_at_peak"]["roles"]}
        assert rows(f"SELECT sum(self_ns) FROM spans/*/ WHERE rank = {rank} AND kind = 'op'") == [
            (found["time"]["op_ns"],)
        ]
    assert rows("SELECT run, rank, cause, requested_bytes FROM ooms/*/") == [("job", 2, "fragmentation", 600 << 20)]
    columns = {row[0] for table in Path("tables").iterdir() for row in rows(f"DESCRIBE FROM {table.name}/*/")}
    manual = (ROOT / "docs/jobs.md").read_text(encoding="utf-8")
    assert [column for column in columns if f"`{column}`" not in manual] == []
