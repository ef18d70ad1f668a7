"""Runs a test in a second pytest on the virtual GPU, and reports it as if it had run here."""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pytest

from .. import _command
from .._errors import HighwaterError
from . import child, outcomes
from .limits import LIMIT_BROKEN_STATUS, Limit, about_memory, describe_breach, report_on
from .names import name_in_file, recording_path

FAKE_VALUES_NOTE = "This test ran on a virtual GPU, whose floats are not computed. It cannot check a loss or an output."
SHOWN_OUTPUT_LINES = 60


@dataclass(frozen=True)
class DryRun:
    status: int
    # The command's JSON, which is empty if it made no recording.
    answer: str
    # All that the second pytest wrote, and then the command's own messages.
    output: str
    reports: list[pytest.TestReport]


def run_test(item: pytest.Item, next_item: pytest.Item | None, marker: pytest.Mark) -> None:
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    started = time.perf_counter()
    reports = reports_of(item, marker)
    # Starting Python and PyTorch is part of what the test costs.
    reports[0].duration += max(time.perf_counter() - started - sum(report.duration for report in reports), 0)

    # The test before this one has left up the fixtures that the two would have shared.
    setup_state = item.session._setupstate
    teardown = pytest.CallInfo.from_call(lambda: setup_state.teardown_exact(next_item), "teardown")
    if reports[-1].when != "teardown":
        reports.append(pytest.TestReport.from_item_and_call(item, teardown))
    elif teardown.excinfo is not None:
        reports[-1] = pytest.TestReport.from_item_and_call(item, teardown)

    for report in reports:
        report.nodeid = item.nodeid
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)


def reports_of(item: pytest.Item, marker: pytest.Mark) -> list[pytest.TestReport]:
    if sys.platform != "linux":
        return [report_raised(item, "setup", pytest.skip.Exception("A dry run needs Linux."))]
    try:
        limit = Limit.of_marker(marker)
        with recording_path(item) as path:
            dry_run = start_and_wait(item, limit, path)
            return judge(item, limit, dry_run)
    except (HighwaterError, OSError) as error:
        return unchecked(item, error)
    except pytest.fail.Exception as failure:
        # pytest-timeout raises this from a signal's handler.
        return [passed(item, "setup"), report_raised(item, "call", failure)]


def start_and_wait(item: pytest.Item, limit: Limit, recording: Path) -> DryRun:
    config = item.config
    with tempfile.TemporaryDirectory(prefix="highwater-test-") as folder:
        command = [_command.path(), "dry-run", f"--gpu={limit.gpu}", f"--gpus={limit.gpus}", "--steps=all"]
        command += ["--json", f"--output={recording}", "--"]
        command += [sys.executable, "-m", child.__name__, folder, str(item.path), name_in_file(item)]
        command += [str(argument) for argument in config.invocation_params.args]
        with subprocess.Popen(
            command,
            cwd=config.invocation_params.dir,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        ) as process:
            try:
                answer, output = process.communicate()
            except BaseException:
                # The command passes this signal on to the test. Killing it would leave the test running.
                process.terminate()
                process.communicate()
                raise
        return DryRun(process.returncode, answer, output, child.read_reports(config, Path(folder)))


def judge(item: pytest.Item, limit: Limit, dry_run: DryRun) -> list[pytest.TestReport]:
    reports = dry_run.reports
    if not any(report.when == "teardown" for report in reports):
        reports = unchecked(item, HighwaterError("The dry run did not get to the end of the test."))
        reports[-1].sections.append(("Output of the dry run", last_lines(dry_run.output)))
        return reports

    for report in reports:
        if report.failed and not outcomes.has_run_cleanly(report):
            report.sections.append(("Dry run", FAKE_VALUES_NOTE))
    # Subtests are reported as calls too, before the test itself.
    calls = [report for report in reports if report.when == "call"]
    if calls and outcomes.has_run_cleanly(calls[-1]):
        try:
            breach = find_breach(limit, dry_run)
        except HighwaterError as error:
            outcomes.fail_unchecked(calls[-1], error)
        else:
            if breach is not None:
                outcomes.fail_over_limit(calls[-1], breach)
    return reports


def find_breach(limit: Limit, dry_run: DryRun) -> str | None:
    if dry_run.status not in (0, LIMIT_BROKEN_STATUS):
        _, _, message = dry_run.output.rpartition("highwater: ")
        raise HighwaterError(last_lines(message))
    path = Path(json.loads(dry_run.answer)["recordings"][0]["file"])
    if dry_run.status == LIMIT_BROKEN_STATUS:
        return f"The test does not fit on the card {limit.gpu}.\n{about_memory(report_on(path).stdout)}"
    if limit.size is None:
        return None
    return describe_breach(path, limit.size)


def last_lines(output: str) -> str:
    return "\n".join(output.strip().splitlines()[-SHOWN_OUTPUT_LINES:])


def unchecked(item: pytest.Item, error: Exception) -> list[pytest.TestReport]:
    call = passed(item, "call")
    outcomes.fail_unchecked(call, error)
    return [passed(item, "setup"), call]


def passed(item: pytest.Item, phase: Literal["setup", "call"]) -> pytest.TestReport:
    return pytest.TestReport.from_item_and_call(item, pytest.CallInfo.from_call(lambda: None, phase))


def report_raised(item: pytest.Item, phase: Literal["setup", "call"], outcome: BaseException) -> pytest.TestReport:
    def raise_outcome() -> None:
        raise outcome

    return pytest.TestReport.from_item_and_call(item, pytest.CallInfo.from_call(raise_outcome, phase))
