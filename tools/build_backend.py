"""The wheel's build backend (PEP 517). maturin builds the Python package, and this adds the command and the allocator.

Run as a program, it does the same with `maturin build`, and passes its arguments on to that.
The variable HIGHWATER_BUILD_PROFILE chooses another Cargo profile, such as dev.
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
# pyproject.toml names this folder. pip installs its `scripts` as commands, and its `data` into the environment's root.
DATA = ROOT / "highwater-profiler.data"
HEADER = ROOT / "native/plugin/include/highwater_allocator.h"
LIBRARY_SUFFIXES = {".so", ".dylib", ".dll"}

Settings = Mapping[str, Any] | None

# maturin would warn that pyproject.toml names another backend.
os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"


def cargo_options() -> list[str]:
    return ["--locked", "--profile", os.environ.get("HIGHWATER_BUILD_PROFILE", "wheel")]


def build_programs() -> dict[Path, str]:
    """Builds the command and the allocator library, and maps each file to its folder in the wheel's data."""
    if shutil.which("cargo") is None:
        sys.exit("Building Highwater needs Rust. Install it from https://rustup.rs, or install a built wheel.")
    packages = ["--package", "highwater", "--package", "highwater-allocator"]
    command = ["cargo", "build", *cargo_options(), *packages, "--message-format", "json-render-diagnostics"]
    messages = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout

    folders = {HEADER: "data/include"}
    for message in map(json.loads, messages.splitlines()):
        if message["reason"] != "compiler-artifact":
            continue
        if message["executable"]:
            folders[Path(message["executable"])] = "scripts"
        elif message["target"]["name"] == "highwater_allocator":
            for path in map(Path, message["filenames"]):
                if path.suffix in LIBRARY_SUFFIXES:
                    folders[path] = "data/lib"
    return folders


@contextmanager
def data_folder(files: Mapping[Path, str]) -> Iterator[None]:
    """maturin needs the folder for every task, even for those that pack nothing."""
    shutil.rmtree(DATA, ignore_errors=True)
    DATA.mkdir()
    try:
        for path, folder in files.items():
            (DATA / folder).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, DATA / folder)
        yield
    finally:
        shutil.rmtree(DATA)


def backend() -> Any:
    """maturin's own backend. It is imported late, because as a program this file needs only maturin's command."""
    import maturin

    return maturin


def with_cargo_options(settings: Settings) -> Settings:
    arguments = [*cargo_options(), *backend().get_maturin_pep517_args(settings)]
    return {**(settings or {}), "maturin.build-args": arguments}


def build_wheel(wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None) -> str:
    with data_folder(build_programs()):
        return str(backend().build_wheel(wheel_directory, with_cargo_options(config_settings), metadata_directory))


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    with data_folder(build_programs()):
        return str(backend().build_editable(wheel_directory, with_cargo_options(config_settings), metadata_directory))


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: Settings = None) -> str:
    with data_folder({}):
        return str(backend().prepare_metadata_for_build_wheel(metadata_directory, config_settings))


prepare_metadata_for_build_editable = prepare_metadata_for_build_wheel


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    with data_folder({}):
        return str(backend().build_sdist(sdist_directory, config_settings))


if __name__ == "__main__":
    with data_folder(build_programs()):
        sys.exit(subprocess.call(["maturin", "build", *cargo_options(), *sys.argv[1:]], cwd=ROOT))
