"""Checks that every ELF file in a wheel runs on a manylinux_2_28 system. It needs `readelf`.

maturin checks only the extension module. This also checks the command, the allocator library, and the libraries that
the command carries inside itself.
"""

import os
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator

# The start of a 64-bit, little-endian ELF file's header, up to its type, which is that of a shared object.
EMBEDDED_LIBRARY = re.compile(rb"\x7fELF\x02\x01\x01[\x00\x03]\x00{8}\x03\x00")
NEWEST_VERSIONS = {"GLIBC": (2, 28), "GLIBCXX": (3, 4, 24), "CXXABI": (1, 3, 11), "GCC": (7, 0, 0)}
SYSTEM_LIBRARY = re.compile(r"(lib(c|m|dl|rt|util|pthread|gcc_s|stdc\+\+)|ld-linux[\w-]*)\.so\.\d")


def elf_files(wheel: str) -> Iterator[tuple[str, bytes]]:
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            content = archive.read(name)
            if not content.startswith(b"\x7fELF"):
                continue
            yield name, content
            for match in EMBEDDED_LIBRARY.finditer(content, 1):
                yield f"{name}, the library at byte {match.start()}", content[match.start() :]


def read_elf(content: bytes) -> str:
    with tempfile.NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        command = ["readelf", "--wide", "--dynamic", "--version-info", file.name]
        return subprocess.check_output(command, text=True, env=os.environ | {"LC_ALL": "C"})


def needed_versions(listing: str) -> list[str]:
    return sorted(set(re.findall(r"Name: (\S+)", listing.partition("Version needs section")[2])))


def is_old_enough(version: str) -> bool:
    family, _, number = version.partition("_")
    if family not in NEWEST_VERSIONS or not re.fullmatch(r"[\d.]+", number):
        return False
    return tuple(map(int, number.split("."))) <= NEWEST_VERSIONS[family]


def faults(listing: str) -> Iterator[str]:
    versions = needed_versions(listing)
    if not versions:
        yield "lists no symbol versions, so it cannot be checked"
    for version in versions:
        if not is_old_enough(version):
            yield f"needs {version}"
    for library in re.findall(r"\(NEEDED\).*\[(.*)\]", listing):
        if not SYSTEM_LIBRARY.fullmatch(library):
            yield f"needs {library}"
    for folder in re.findall(r"\((?:RPATH|RUNPATH)\).*\[(.*)\]", listing):
        yield f"looks for libraries in {folder}"


def main() -> int:
    [wheel] = sys.argv[1:]
    has_failed = False
    for name, content in elf_files(wheel):
        found = list(faults(read_elf(content)))
        print(f"{name}: {', '.join(found) or 'runs on manylinux_2_28'}")
        has_failed = has_failed or bool(found)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
