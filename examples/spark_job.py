"""Converts a job's recordings to tables on Spark, and prints each rank's peak and median step time.

    spark-submit examples/spark_job.py RECORDINGS TABLES

Both folders must be on a file system that the executors share, and their Python must have Highwater and pyarrow.
"""

import sys
from pathlib import Path

import pyarrow
import pyarrow.parquet
from pyspark.sql import SparkSession

import highwater

TABLE_NAMES = ("levels", "steps")
SUMMARY_QUERY = """
    WITH peaks AS (
        SELECT rank, max(coalesce(allocated_bytes, requested_bytes)) AS peak_bytes
        FROM levels GROUP BY rank
    ),
    median_steps AS (
        SELECT rank, sort_array(collect_list(duration_ns))[int(count(*) / 2)] AS step_ns
        FROM steps WHERE NOT is_warm_up GROUP BY rank
    )
    SELECT * FROM peaks FULL JOIN median_steps USING (rank) ORDER BY rank
"""


def convert(path: Path, tables: Path) -> str:
    """Returns the error message, or "" for success. It does not raise, so that one bad file does not stop the rest."""
    try:
        recording = highwater.open(path)
    except highwater.HighwaterError as error:
        return f"{error}\n"
    for name in TABLE_NAMES:
        pyarrow.parquet.write_table(pyarrow.table(recording.table(name)), tables / name / f"part-{path.name}.parquet")
    return ""


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    recordings = sorted(Path(sys.argv[1]).resolve().iterdir())
    tables = Path(sys.argv[2]).resolve()
    for name in TABLE_NAMES:
        # Parts from an earlier job would be counted too, so the folder must be new.
        (tables / name).mkdir(parents=True)
    spark = SparkSession.builder.appName("highwater").getOrCreate()

    one_task_each = spark.sparkContext.parallelize(recordings, len(recordings))
    errors = one_task_each.map(lambda recording: convert(recording, tables)).collect()
    sys.stderr.writelines(errors)

    for name in TABLE_NAMES:
        spark.read.parquet(str(tables / name)).createTempView(name)
    for row in spark.sql(SUMMARY_QUERY).collect():
        print(row.rank, row.peak_bytes, row.step_ns)


if __name__ == "__main__":
    main()
