"""The `max_peak` marker, in projects that a real pytest runs."""

import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from xml.etree import ElementTree

import pytest

import highwater

MIB = 2**20
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="A dry run needs Linux.")


@dataclass
class Result:
    outcome: str
    text: str


def run_pytest(folder, files, *arguments):
    """Returns each test's result by its name."""
    for name, source in {"pytest.ini": "[pytest]", **files}.items():
        (folder / name).write_text(textwrap.dedent(source))
    command = [sys.executable, "-m", "pytest", "--strict-markers", "--junitxml=results.xml", *arguments]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_XDIST")}
    process = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300, check=False
    )
    print(process.stdout, process.stderr)
    assert process.returncode in (0, 1)
    results = {}
    for case in ElementTree.parse(folder / "results.xml").iter("testcase"):
        result = Result("passed", "")
        for problem in case:
            outcome = "xfailed" if problem.get("type") == "pytest.xfail" else problem.tag
            result = Result(outcome, f"{problem.get('message')}\n{problem.text}")
        results[case.get("name")] = result
    return results


def outcomes(results):
    return {name: result.outcome for name, result in results.items()}


def test_a_test_without_the_marker_loads_nothing_more(tmp_path):
    source = """
        import sys

        def test_plain():
            assert "highwater._pytest_plugin" in sys.modules
            assert not {"highwater._max_peak", "highwater_hook", "torch"} & set(sys.modules)
    """
    assert outcomes(run_pytest(tmp_path, {"test_it.py": source})) == {"test_plain": "passed"}


def test_a_check_that_cannot_be_made_fails(tmp_path):
    source = """
        import pytest
        from pytest import mark

        @mark.max_peak("2 bananas")
        def test_size(): pass

        @mark.max_peak()
        def test_no_limit(): pass

        @mark.max_peak("1GiB", card="t4")
        def test_keyword(): pass

        @mark.max_peak("1GiB", gpus=2)
        def test_no_card(): pass

        @mark.xfail
        @mark.max_peak("1GiB")
        def test_no_tensors(): pass
    """
    results = run_pytest(tmp_path, {"test_it.py": source})
    assert set(outcomes(results).values()) == {"failure"}
    assert all("The peak cannot be checked." in result.text for result in results.values())
    assert '"2 bananas" is not a size' in results["test_size"].text
    assert "neither a size nor a card" in results["test_no_limit"].text
    assert "an argument that it does not take" in results["test_keyword"].text
    assert "names no card" in results["test_no_card"].text


@needs_linux
def test_a_dry_run_keeps_the_tests_own_outcome_and_the_users_options(tmp_path):
    conftest = """
        import pytest

        def pytest_addoption(parser):
            parser.addoption("--flavour")

        @pytest.fixture
        def flavour(request):
            return request.config.getoption("flavour")
    """
    source = """
        import os
        import pytest

        on_card = pytest.mark.max_peak(gpu="t4")

        @pytest.fixture(scope="module")
        def shared(tmp_path_factory):
            yield tmp_path_factory.mktemp("shared")
            open("torn-down", "w").close()

        def test_before(shared): pass

        @on_card
        def test_fails(flavour):
            assert flavour == "sweet"

        @on_card
        def test_skips():
            pytest.skip("no data")

        @on_card
        def test_crashes():
            os._exit(0)

        @pytest.mark.max_peak(gpu="t5")
        def test_card(): pass

        def test_between(shared):
            assert shared.exists()

        @on_card
        def test_no_tensors(): pass
    """
    other = """
        import os

        def test_after():
            assert os.path.exists("torn-down")
    """
    files = {"conftest.py": conftest, "test_a.py": source, "test_b.py": other}
    results = run_pytest(tmp_path, files, "--flavour", "sour", "--basetemp=temporary")
    assert outcomes(results) == {
        "test_before": "passed",
        "test_fails": "failure",
        "test_skips": "skipped",
        "test_crashes": "failure",
        "test_card": "failure",
        "test_between": "passed",
        "test_no_tensors": "failure",
        "test_after": "passed",
    }
    assert "assert 'sour' == 'sweet'" in results["test_fails"].text
    assert "no data" in results["test_skips"].text
    assert "did not get to the end of the test" in results["test_crashes"].text
    assert "a100-80gb" in results["test_card"].text
    assert "put nothing on the GPU" in results["test_no_tensors"].text


@pytest.mark.torch
def test_a_limit_counts_the_fixtures_and_names_the_holders(tmp_path):
    source = """
        import unittest
        import pytest
        import torch

        MIB = 2**20

        @pytest.fixture(scope="class")
        def weights():
            return torch.ones(8 * MIB, dtype=torch.uint8)

        @pytest.mark.max_peak("11MiB")
        class TestModel:
            @pytest.mark.parametrize("batch", [2, 4])
            def test_step(self, weights, batch):
                torch.ones(batch * MIB, dtype=torch.uint8)

        @pytest.mark.max_peak("1MiB")
        def test_fails():
            held = torch.ones(64 * MIB, dtype=torch.uint8)
            assert len(held) == 0

        @pytest.mark.max_peak(2 * MIB)
        def test_after_a_failure():
            torch.ones(MIB, dtype=torch.uint8)

        @pytest.mark.xfail(strict=True)
        @pytest.mark.max_peak("1MiB")
        def test_known():
            torch.ones(MIB)

        class Old(unittest.TestCase):
            @pytest.mark.max_peak("1MiB")
            def test_unittest(self):
                torch.ones(MIB)
    """
    results = run_pytest(tmp_path, {"test_it.py": source}, "--highwater-dir=kept")
    assert outcomes(results) == {
        "test_step[2]": "passed",
        "test_step[4]": "failure",
        "test_fails": "failure",
        "test_after_a_failure": "passed",
        "test_known": "xfailed",
        "test_unittest": "failure",
    }
    assert "cpu peaks at 12.0 MiB (12,582,912 bytes), over the limit of 11.0 MiB" in results["test_step[4]"].text
    assert "test_it.py:16" in results["test_step[4]"].text
    assert "Time in ops" not in results["test_step[4]"].text
    assert "over the limit" not in results["test_fails"].text
    [kept] = (tmp_path / "kept").glob("test_it-TestModel-test_step-2-*.highwater")
    assert highwater.open(kept).peak_bytes == 10 * MIB


@needs_linux
@pytest.mark.torch
def test_a_dry_run_checks_the_size_and_the_card_under_xdist(tmp_path):
    source = """
        import pytest
        import torch

        GIB = 2**30
        pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

        @pytest.fixture
        def weights():
            return torch.empty(GIB, device="cuda")

        class TestModel:
            @pytest.mark.max_peak(gpu="t4", gpus=2)
            @pytest.mark.parametrize("batch", [1, 4])
            def test_step(self, weights, batch):
                assert torch.cuda.device_count() == 2
                torch.empty(batch * GIB, device="cuda")

        @pytest.mark.max_peak("3GiB", gpu="a100-80gb")
        def test_size(weights): pass
    """
    results = run_pytest(tmp_path, {"test_it.py": source}, "--numprocesses=1", "--highwater-dir=kept")
    assert outcomes(results) == {"test_step[1]": "passed", "test_step[4]": "failure", "test_size": "failure"}
    assert "does not fit on the card t4" in results["test_step[4]"].text
    assert "test_it.py:17" in results["test_step[4]"].text
    assert "cuda:0 peaks at 4.00 GiB (4,294,967,296 bytes), over the limit of 3.00 GiB" in results["test_size"].text
    assert "test_it.py:10" in results["test_size"].text
    assert "This is a dry run" in results["test_size"].text
    peaks = [highwater.open(path).peak_bytes // 2**30 for path in sorted((tmp_path / "kept").iterdir())]
    assert peaks == [8, 20, 4]
