"""Names a test in a way that holds in another process, and in another checkout."""

import contextlib
import hashlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

# File systems allow 255 bytes.
MAX_READABLE_LENGTH = 150
HASH_LENGTH = 8


def name_in_file(item: pytest.Item) -> str:
    """Such as `TestModel::test_step[8]`. The node's id will not do, since pytest-xdist adds to it."""
    nodes = [node for node in item.listchain() if node.path == item.path and not isinstance(node, pytest.File)]
    return "::".join(node.name for node in nodes)


def recording_name(item: pytest.Item) -> str:
    file = Path(os.path.relpath(item.path, item.config.rootpath)).with_suffix("").as_posix()
    full_name = f"{file}::{name_in_file(item)}"
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", full_name).strip("-")[-MAX_READABLE_LENGTH:].lstrip("-")
    # The hash keeps apart the tests whose names differ only in case or in punctuation.
    digest = hashlib.sha256(full_name.encode(errors="backslashreplace")).hexdigest()[:HASH_LENGTH]
    return f"{readable}-{digest}.highwater"


@contextlib.contextmanager
def recording_path(item: pytest.Item) -> Iterator[Path]:
    """Where the test's recording goes: into the folder of `--highwater-dir`, or else into a temporary one."""
    kept_folder = item.config.getoption("highwater_dir")
    if kept_folder is None:
        with tempfile.TemporaryDirectory(prefix="highwater-test-") as folder:
            yield Path(folder, recording_name(item))
        return
    path = Path(item.config.invocation_params.dir, kept_folder, recording_name(item))
    path.parent.mkdir(parents=True, exist_ok=True)
    # If this run leaves no recording, an earlier one must not be taken for it.
    path.unlink(missing_ok=True)
    yield path
