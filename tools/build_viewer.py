"""Builds the viewer into www/dist, and packs it into the archive that the command embeds.

Run it through tools/build-viewer, which provides trunk. With --check, it only says whether the archive is up to date.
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
# The archive is stale when any of these files has changed.
SOURCE_PATTERNS = [
    "Cargo.toml",
    "core/Cargo.toml",
    "core/src/**/*.rs",
    "core/data/*",
    "proto/*.*",
    "proto/*/*.*",
    "web/Cargo.toml",
    "web/src/**/*.rs",
    "www/*.*",
]
# Cargo splits CARGO_ENCODED_RUSTFLAGS at this character, so that a flag may hold spaces.
RUSTFLAGS_SEPARATOR = "\x1f"


def read_text(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def hash_sources() -> str:
    names = []
    for pattern in SOURCE_PATTERNS:
        names += [path.relative_to(ROOT).as_posix() for path in ROOT.glob(pattern)]
    digest = hashlib.sha256()
    for name in sorted(names):
        digest.update(f"{name}\0{read_text(ROOT / name)}\0".encode())
    return digest.hexdigest()


def run_trunk() -> None:
    # Panic messages hold source paths, and those of the building machine should not ship.
    flags = ["--cfg=erase_components", f"--remap-path-prefix={ROOT}=highwater"]
    cargo_home = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
    for registry in cargo_home.glob("registry/src/*"):
        flags.append(f"--remap-path-prefix={registry}=crates")
    environment = os.environ | {"CARGO_ENCODED_RUSTFLAGS": RUSTFLAGS_SEPARATOR.join(flags)}
    subprocess.run(["trunk", "build"], cwd=ROOT / "www", env=environment, check=True)


def append_worker_start() -> None:
    with (DIST / "worker.js").open("a", encoding="utf-8") as worker:
        worker.write(read_text(ROOT / "www/worker-start.js"))


def inline_icon() -> None:
    """A browser fetches the icon whenever the page's address changes, which fails once the server has stopped."""
    address = f"data:image/svg+xml,{urllib.parse.quote(read_text(DIST / 'icon.svg'))}"
    page = read_text(DIST / "index.html").replace('href="icon.svg"', f'href="{address}"')
    (DIST / "index.html").write_text(page, encoding="utf-8")


def policy_hash(inline_text: str) -> str:
    """The source with which a content security policy allows one inline script or style."""
    digest = hashlib.sha256(inline_text.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"


def write_single_page() -> None:
    """Writes the start of the page of `view -o`. Its script and styles are inline, and it may load nothing else."""
    script = read_text(DIST / "start.js")
    style = read_text(DIST / "style.css") + read_text(DIST / "pages.css")
    page = read_text(DIST / "index.html")

    offline_policy = f"default-src 'none'; connect-src blob: data:; style-src {policy_hash(style)}"
    replacements = {
        "default-src 'self'": offline_policy,
        "script-src 'self'": f"script-src blob: {policy_hash(script)}",
        "worker-src 'self'": "worker-src",
        '<link rel="stylesheet" href="style.css" />': f"<style>{style}</style>",
        '<link rel="stylesheet" href="pages.css" />': "",
        '<script type="module" src="start.js">': f'<script type="module">{script}',
        # The command appends the rest of the page, and HTML needs neither of these closing tags.
        "</body>": "",
        "</html>": "",
    }
    for old, new in replacements.items():
        if page.count(old) != 1:
            sys.exit(f"The page must hold {old} exactly once, so that it can be replaced.")
        page = page.replace(old, new)
    (DIST / "single.html").write_text(page, encoding="utf-8")


def pack_archive() -> None:
    """Times and owners are left out, so that the same files always give the same archive."""
    files = sorted(path for path in DIST.rglob("*") if path.is_file())
    with gzip.GzipFile(ARCHIVE, "wb", mtime=0) as packed, tarfile.open(fileobj=packed, mode="w") as archive:
        for path in files:
            entry = tarfile.TarInfo(path.relative_to(DIST).as_posix())
            entry.size = path.stat().st_size
            with path.open("rb") as contents:
                archive.addfile(entry, contents)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    arguments = parser.parse_args()

    sources_hash = hash_sources()
    if arguments.check:
        if SOURCES_HASH.read_text().strip() != sources_hash:
            sys.exit("The embedded viewer is older than its sources. Run tools/build-viewer.")
        return
    run_trunk()
    append_worker_start()
    inline_icon()
    write_single_page()
    pack_archive()
    SOURCES_HASH.write_text(sources_hash + "\n")


if __name__ == "__main__":
    main()
