"""A folder of many ranks."""

import shutil
from pathlib import Path

import pytest
from browsing import header_button, open_files, peak, rows
from conftest import OOM, ROOT, STREAMS, ask, run
from made_up import write_profiled_job
from playwright.sync_api import expect


@pytest.fixture
def job():
    Path("job").mkdir()
    for rank in range(12):
        shutil.copy(OOM if rank == 10 else STREAMS, f"job/rank{rank}.pickle.gz")
    return Path("job")


def test_a_job_is_summed_up_and_bad_files_are_named(job):
    (job / "rank3.pickle.gz").write_bytes(STREAMS.read_bytes()[:2000])
    (job / "rank5.pickle.gz").write_bytes(b"")
    (job / "rank5.log").write_text("step 1\n")
    done = run("report", job)
    complaints = sorted(done.stderr.decode().splitlines())
    assert [line.split(": ")[1] for line in complaints] == [f"passed over job/rank{it}.pickle.gz" for it in (3, 5)]
    (job / "trainer-xk2fq.pickle").write_text('{"epochs": 3}')
    assert b"passed over job/trainer-xk2fq.pickle: this is JSON of no known format\n" in run("report", job).stderr
    text = done.stdout.decode()
    assert "A job of 10 ranks" in text and "only rank 10 ran out" in text and "rank 3, 5" in text
    assert text.count("Peak on") == 1 and "job/rank10.pickle.gz (" in text

    assert b"job/rank2.pickle.gz (" in run("report", job, "--rank", 2).stdout
    assert b"When the request" in run("report", job, "--at", "oom").stdout
    assert b"no recording is of rank 3" in run("report", job, "--rank", 3, status=2).stderr
    found = ask("report", job)
    assert [report["rank"] for report in found["recordings"]] == [0, 1, 2, 4, 6, 7, 8, 9, 10, 11]
    assert (found["job"]["runs_out_first"], found["job"]["missing_ranks"]) == (10, [3, 5])


def test_each_rank_joins_its_own_execution_trace():
    for rank in range(2):
        for kind in ("pt.trace", "et"):
            shutil.copy(ROOT / f"examples/resnet18-b2.{kind}.json.gz", f"{kind}.rank{rank}.gz")
    files = [report["file"] for report in ask("report", ".")["recordings"]]
    assert files == [f"./pt.trace.rank{rank}.gz + ./et.rank{rank}.gz" for rank in range(2)]


def test_the_viewer_opens_on_the_job_and_holds_only_a_few_ranks(page, view, job):
    (job / "rank3.pickle.gz").write_bytes(STREAMS.read_bytes()[:-2000])
    page.goto(view(job))
    expect(page.get_by_label("The job")).to_contain_text("only rank 10 ran out")
    expect(page.get_by_role("alert")).to_contain_text("Left out: job/rank3.pickle.gz")
    expect(rows(page, "Ranks")).to_have_count(11)
    page.get_by_role("button", name="See the memory of rank 10").click()
    expect(peak(page, "reserved")).to_contain_text("1.86 GiB")

    chooser = page.get_by_label("Recording")
    expect(chooser.locator("option")).to_have_text([f"rank{rank}.pickle.gz" for rank in range(12)])
    for rank in [1, 2, 4, 5, 10]:
        with page.expect_worker():
            chooser.select_option(index=rank)
        expect(peak(page, "reserved")).to_contain_text("1.86 GiB" if rank == 10 else "404.0 MiB")
    assert len(page.workers) == 4


def test_dropped_ranks_are_a_job_and_each_opens_by_its_number(page, view):
    page.goto(view())
    expect(page.get_by_text("Drop a recording here")).to_be_visible()
    open_files(page, *reversed(write_profiled_job([f"rank{rank}.json" for rank in range(4)])))
    expect(page.get_by_label("The job")).to_contain_text("rank 3: the median rank waits")
    expect(page.get_by_label("The job")).to_contain_text("is waiting for the last of these ranks to arrive")
    page.get_by_role("button", name="Rank 1", exact=True).click()
    expect(peak(page, "allocated")).to_contain_text("64.0 MiB")
    page.go_back()
    expect(rows(page, "Ranks").last).to_contain_text("straggler")

    page.get_by_role("table", name="Ranks").get_by_role("button", name="Rank", exact=True).click()
    page.get_by_role("button", name="Rank 1", exact=True).click()
    expect(peak(page, "allocated")).to_contain_text("64.0 MiB")
    page.go_back()
    expect(rows(page, "Ranks").first).to_contain_text("straggler")


def test_ranks_that_only_the_contents_tell_are_offered_as_a_job(page, view):
    page.goto(view(*sorted(write_profiled_job(["host-c.json", "host-a.json", "host-b.json"]))))
    header_button(page, "Job").click()
    page.get_by_role("button", name="See the straggler, rank 2").click()
    expect(page.get_by_label("Recording").locator("option:checked")).to_have_text("rank 2: host-b.json")


def test_tables_are_partitioned_and_a_second_export_replaces_the_first(job):
    for _ in range(2):
        run("export", job, "--to", "parquet", "-o", "tables")
    assert len(list(Path("tables").glob("allocations/run=job/rank=*/part-*.parquet"))) == 12
    assert [path.name for path in Path("tables/ooms/run=job").iterdir()] == ["rank=10"]
    assert b"letters" in run("export", job, "--to", "parquet", "--run", "../x", "-o", "tables", status=2).stderr
