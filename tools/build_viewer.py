"""Build the viewer into www/dist and pack it into the archive that the command embeds.

Run it through tools/build-viewer, which provides trunk. With --check, only say whether the archive is up to date.
"""

import argparse
import base64
import gzip
import hashlib
import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DIST = ROOT / "www/dist"
ARCHIVE = ROOT / "native/assets/viewer.tar.gz"
SOURCES_HASH = ROOT / "native/assets/viewer.sources.sha256"
SOURCES = ["Cargo.toml", "core/Cargo.toml", "core/src/**/*.rs", "core/data/*", "proto/*.*", "proto/*/*.*"]
SOURCES += ["web/Cargo.toml", "web/src/**/*.rs", "www/*.*"]


def hash_sources() -> str:
    digest = hashlib.sha256()
    for name in sorted(path.relative_to(ROOT).as_posix() for pattern in SOURCES for path in ROOT.glob(pattern)):
        digest.update(f"{name}\0{(ROOT / name).read_text(encoding='utf-8')}\0".encode())
    return digest.hexdigest()


def build() -> None:
    # Panic messages hold source paths, and those of the building machine should not ship.
    cargo_home = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
    remaps = {ROOT: "highwater"} | dict.fromkeys(cargo_home.glob("registry/src/*"), "crates")
    flags = ["--cfg=erase_components", *(f"--remap-path-prefix={old}={new}" for old, new in remaps.items())]
    environment = os.environ | {"CARGO_ENCODED_RUSTFLAGS": "\x1f".join(flags)}
    subprocess.run(["trunk", "build"], cwd=ROOT / "www", env=environment, check=True)


def allow_start_up_script() -> None:
    index = DIST / "index.html"
    page = re.sub(r"<!--.*?-->", "", index.read_text(encoding="utf-8"))
    (script,) = re.findall(r"<script[^>]*>(.*?)</script>", page, re.DOTALL)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    index.write_text(page.replace("START_UP_SCRIPT", f"'sha256-{digest}'"), encoding="utf-8")


def pack() -> None:
    """Leave out times and owners, so that the same files give the same archive."""
    with gzip.GzipFile(ARCHIVE, "wb", mtime=0) as packed, tarfile.open(fileobj=packed, mode="w") as archive:
        for path in sorted(path for path in DIST.rglob("*") if path.is_file()):
            entry = tarfile.TarInfo(path.relative_to(DIST).as_posix())
            entry.size = path.stat().st_size
            with path.open("rb") as contents:
                archive.addfile(entry, contents)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    sources = hash_sources()
    if parser.parse_args().check:
        if SOURCES_HASH.read_text().strip() != sources:
            sys.exit("The embedded viewer is older than its sources. Run tools/build-viewer.")
        return
    build()
    allow_start_up_script()
    pack()
    SOURCES_HASH.write_text(sources + "\n")


if __name__ == "__main__":
    main()
