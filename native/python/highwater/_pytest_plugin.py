"""The pytest plug-in's hooks. pytest loads this module in every run, so the rest is imported only for marked tests."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from ._max_peak.in_process import RecordedTest

MARKER = "max_peak"
# The name of the plug-in that runs one test inside a dry run.
CHILD_PLUGIN = "highwater-dry-run"
RECORDED_TEST_ATTRIBUTE = "_highwater_recorded_test"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("highwater").addoption(
        "--highwater-dir", metavar="FOLDER", help="Keep the recording of each test marked max_peak in this folder."
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{MARKER}(size=None, *, gpu=None, gpus=1): fail if the test's tensors peak above the size, such as '2GiB'. "
        "With a card, such as gpu='a100-80gb', the test is a dry run, which needs no GPU and must fit on that card.",
    )


def marker_to_check(item: pytest.Item) -> pytest.Mark | None:
    marker = item.get_closest_marker(MARKER)
    if marker is None or item.config.pluginmanager.has_plugin(CHILD_PLUGIN):
        return None
    # With these options no test is called, so there is nothing to measure.
    if item.config.getoption("setuponly", False) or item.config.getoption("setupplan", False):
        return None
    return marker


def recorded_test(item: pytest.Item) -> RecordedTest | None:
    return getattr(item, RECORDED_TEST_ATTRIBUTE, None)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
    """Hands over the whole of a test with a card, since its fixtures and its conditions for skipping need the GPU."""
    marker = marker_to_check(item)
    if marker is None or marker.kwargs.get("gpu") is None:
        return None
    from ._max_peak import dry_run

    dry_run.run_test(item, nextitem, marker)
    return True


# The wrappers are of the older kind, since the newer would break every run of a pytest that predates it.


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, Any, None]:
    """Starts recording before the fixtures, so that a model that one of them builds is counted."""
    marker = marker_to_check(item)
    if marker is None:
        yield
        return
    from ._max_peak.in_process import RecordedTest

    test = RecordedTest(item, marker)
    setattr(item, RECORDED_TEST_ATTRIBUTE, test)
    test.start()
    outcome = yield
    if outcome.excinfo is not None:
        test.stop()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    yield
    test = recorded_test(item)
    if test is not None:
        test.stop()


# This wraps all others, so that it sees the report as `xfail` and `unittest` have left it.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    outcome = yield
    test = recorded_test(item)
    if test is None or outcome.excinfo is not None:
        return
    # A subtest is reported while its test is still running.
    if call.when == "call" and not test.is_running:
        test.judge(outcome.get_result())
    elif call.when == "teardown":
        test.stop()
        delattr(item, RECORDED_TEST_ATTRIBUTE)
