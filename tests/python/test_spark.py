"""The Spark example, and Spark's reading of the Parquet export."""

import os
import subprocess
import sys

import pytest
from samples import BATCH_2, ROOT, answer, command, make_job

# Spark is slow to start, so the example's session also reads the export.
DRIVER = """
import runpy
from pyspark.sql import SparkSession

runpy.run_path({example!r}, run_name="__main__")
for row in SparkSession.active().read.parquet("exported/recordings").orderBy("rank").collect():
    print(row.rank, row.peak_bytes, row.step_ns)
"""


@pytest.mark.spark
def test_spark_has_each_ranks_peak_and_step():
    job = make_job(BATCH_2)
    (job / "rank3.bin").write_text("<html>")
    command("export", job, "--to", "parquet", "-o", "exported")
    environment = os.environ | {
        "PYSPARK_PYTHON": sys.executable,
        "PYSPARK_SUBMIT_ARGS": "--master local[2] --conf spark.ui.enabled=false pyspark-shell",
        "SPARK_LOCAL_IP": "127.0.0.1",
    }
    driver = DRIVER.format(example=str(ROOT / "examples/spark_job.py"))
    words = [sys.executable, "-c", driver, job, "tables"]
    result = subprocess.run(words, env=environment, capture_output=True, text=True, timeout=600, check=False)
    assert result.returncode == 0, result.stderr

    ranks = answer("report", job)["job"]["ranks"]
    assert (
        result.stdout.splitlines() == [f"{rank['rank']} {rank['peak_bytes']} {rank['step_ns']}" for rank in ranks] * 2
    )
    assert "rank3.bin" in result.stderr
