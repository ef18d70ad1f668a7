"""Build the viewer into www/dist and pack it into the archive that the command embeds.

Run it through tools/build-viewer, which provides trunk. With --check, only say whether the archive is up to date.
"""

import argparse
import base64
import gzip
import hashlib
import os
import subprocess
import sys
import tarfile
import urllib.parse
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


def finish_worker() -> None:
    with (DIST / "worker.js").open("a", encoding="utf-8") as worker:
        worker.write((ROOT / "www/worker-start.js").read_text(encoding="utf-8"))


def write_single_page() -> None:
    """The start of what `view -o` writes: the page with its script and styles inline, and allowed nothing from outside."""
    script, style, icon, page = (
        (DIST / name).read_text(encoding="utf-8") for name in ["start.js", "style.css", "icon.svg", "index.html"]
    )
    script_hash, style_hash = (
        base64.b64encode(hashlib.sha256(it.encode()).digest()).decode() for it in (script, style)
    )
    replacements = {
        "default-src 'self'": f"default-src 'none'; connect-src blob: data:; img-src data:; style-src 'sha256-{style_hash}'",
        "script-src 'self'": f"script-src blob: 'sha256-{script_hash}'",
        'href="icon.svg"': f'href="data:image/svg+xml,{urllib.parse.quote(icon)}"',
        '<link rel="stylesheet" href="style.css" />': f"<style>{style}</style>",
        '<script type="module" src="start.js">': f'<script type="module">{script}',
        # The command appends the rest, and HTML needs neither of these.
        "</body>": "",
        "</html>": "",
    }
    for old, new in replacements.items():
        before, after = page.split(old)
        page = before + new + after
    (DIST / "single.html").write_text(page, encoding="utf-8")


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
    finish_worker()
    write_single_page()
    pack()
    SOURCES_HASH.write_text(sources + "\n")


if __name__ == "__main__":
    main()
