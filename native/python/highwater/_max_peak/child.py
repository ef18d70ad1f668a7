"""The pytest inside a dry run. It has the user's own arguments, but runs one test and leaves its reports in a file."""

import json
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from .._pytest_plugin import CHILD_PLUGIN
from .names import name_in_file
from .outcomes import has_run_cleanly

REPORTS_FILE = "reports.jsonl"

# These options belong to the run as a whole. Here they would start workers, wait for input, or overwrite its files.
OPTIONS_TURNED_OFF: dict[str, object] = {
    # pytest's own.
    "usepdb": False,
    "trace": False,
    "lf": False,
    "stepwise": False,
    "cacheclear": False,
    "xmlpath": None,
    "pastebin": None,
    # pytest-xdist.
    "numprocesses": 0,
    "dist": "no",
    "distload": False,
    "tx": [],
    "looponfail": False,
    # pytest-html, pytest-reportlog and pytest-json-report.
    "htmlpath": None,
    "report_log": None,
    "json_report": False,
}


class OneTest:
    def __init__(self, folder: Path, test_file: Path, test_name: str) -> None:
        # pytest takes a plug-in's name from this attribute.
        self.__name__ = CHILD_PLUGIN
        self.folder = folder
        self.test_file = test_file
        self.test_name = test_name
        self.config: pytest.Config | None = None
        self.has_ended = False
        self.was_cut_short = False

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None, Any, None]:
        # pytest-cov starts this early. It would replace the whole run's data with that of one test.
        early_config.known_args_namespace.cov_source = []
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, None]:
        self.config = config
        # Other files are not even imported, since they may put tensors on the GPU.
        config.args = [str(self.test_file)]
        for name, value in OPTIONS_TURNED_OFF.items():
            if hasattr(config.option, name):
                setattr(config.option, name, value)
        # pytest empties both of these when it starts.
        config.option.basetemp = str(self.folder / "tmp")
        config.option.log_file = str(self.folder / "log")
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, None]:
        """The test is chosen already, so other plug-ins may mark it but cannot deselect it."""
        chosen = [item for item in items if item.path == self.test_file and name_in_file(item) == self.test_name]
        yield
        items[:] = chosen[:1]
        if not chosen:
            sys.stderr.write(
                f"\n{self.test_name} was not found. A test must have the same name with a GPU as without.\n"
            )

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        assert self.config is not None
        data = self.config.hook.pytest_report_to_serializable(config=self.config, report=report)
        with open(self.folder / REPORTS_FILE, "a", encoding="utf-8") as file:
            file.write(json.dumps(data, default=str, skipkeys=True) + "\n")
        if report.when == "teardown":
            self.has_ended = True
        elif not has_run_cleanly(report) and not hasattr(report, "context"):
            # Only a subtest's report has a context, and the test goes on after it.
            self.was_cut_short = True


def read_reports(config: pytest.Config, folder: Path) -> list[pytest.TestReport]:
    path = folder / REPORTS_FILE
    if not path.exists():
        return []
    reports = []
    # What follows the last line break is empty, or was cut short.
    for line in path.read_text(encoding="utf-8").split("\n")[:-1]:
        report = config.hook.pytest_report_from_serializable(config=config, data=json.loads(line))
        # JSON has no tuples, and pytest insists on one for the place and the reason of a skip.
        if isinstance(report.longrepr, list):
            report.longrepr = tuple(report.longrepr)
        report.location = tuple(report.location)
        reports.append(report)
    return reports


def main() -> int:
    folder, test_file, test_name, *arguments = sys.argv[1:]
    sys.argv[1:] = arguments
    plugin = OneTest(Path(folder), Path(test_file), test_name)
    pytest.main(arguments, plugins=[plugin])
    # The test's own outcome is in its reports. The status only tells the dry run whether it saw all of the test.
    return 0 if plugin.has_ended and not plugin.was_cut_short else 1


if __name__ == "__main__":
    sys.exit(main())
