"""These tests use the installed package. They take only sample files from the checkout."""

import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "torch: it needs a CUDA build of PyTorch")
    config.addinivalue_line("markers", "spark: it needs PySpark and Java")
    config.addinivalue_line("markers", "notebook: it needs Jupyter and Chromium")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
