"""Converts a job's recordings on Spark, and prints each rank's peak and median step.

    spark-submit examples/spark_job.py RECORDINGS TABLES

Both folders must be on a file system that the executors share, and `highwater` must be on their PATH.
"""

import subprocess
import sys
from pathlib import Path

from pyspark.sql import SparkSession

recordings, tables = (Path(argument).resolve() for argument in sys.argv[1:])
spark = SparkSession.builder.appName("highwater").getOrCreate()


def convert(file: Path) -> list[str]:
    """Gives the complaint, if there is one, so that one bad file does not stop the rest."""
    command = ["highwater", "export", str(file), "--to", "parquet", "--run", "job", "-o", str(tables)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return [done.stderr] if done.returncode else []


files = sorted(recordings.iterdir())
sys.stderr.writelines(spark.sparkContext.parallelize(files, len(files)).flatMap(convert).collect())

for table in ("levels", "steps"):
    spark.read.parquet(str(tables / table)).where("run = 'job'").createTempView(table)
summary = spark.sql("""
    WITH peaks AS (SELECT rank, max(coalesce(allocated_bytes, requested_bytes)) AS peak_bytes FROM levels GROUP BY rank),
    times AS (
        SELECT rank, sort_array(collect_list(duration_ns))[int(count(*) / 2)] AS step_ns
        FROM steps WHERE NOT is_warm_up GROUP BY rank
    )
    SELECT * FROM peaks FULL JOIN times USING (rank) ORDER BY rank
""")
for row in summary.collect():
    print(row.rank, row.peak_bytes, row.step_ns)
