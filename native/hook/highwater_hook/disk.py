"""Keeps the hook's files from taking room that the program needs. `native/src/record/disk.rs` is the command's half."""

import contextlib
import errno
import os
from pathlib import Path

# The folder that holds what every process saves, and the files with which it and the command signal to each other.
# A region has no command, and gives its session a folder of its own.
PARTS_FOLDER = Path(os.environ.get("HIGHWATER_RECORD_PARTS", ""))
# The command creates this file empty. Whoever finds the disk full makes it longer, which takes no room, and every
# process then stops writing.
DISK_FULL_FILE = "disk-full"
# This much of the disk is left to the program. A dry run has no reserve, since its program saves nothing.
RESERVE_BYTES = int(os.environ.get("HIGHWATER_RECORD_RESERVE", "0"))
# The most that the files of one process may take.
MAX_PROCESS_BYTES = 200_000_000


def is_full_error(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def has_free(parts_folder: Path, size_bytes: int) -> bool:
    """Whether this much can be written without touching the reserve."""
    status = os.statvfs(parts_folder)
    # Some network and FUSE file systems report no size at all.
    return status.f_blocks == 0 or status.f_bavail * status.f_frsize >= RESERVE_BYTES + size_bytes


def mark_full(parts_folder: Path) -> None:
    # If this fails too, the command still sees for itself how little is free.
    with contextlib.suppress(OSError):
        os.truncate(parts_folder / DISK_FULL_FILE, 1)


def is_marked_full(parts_folder: Path) -> bool:
    return size_of(parts_folder / DISK_FULL_FILE) > 0


def size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except (FileNotFoundError, PermissionError):
        return 0


def files_in(folder: Path) -> list[Path]:
    return [Path(parent, name) for parent, _folders, names in os.walk(folder) for name in names]


def bytes_in(folder: Path) -> int:
    return sum(size_of(path) for path in files_in(folder))


def delete_folder(folder: Path) -> None:
    for parent, _folders, names in os.walk(folder, topdown=False):
        for name in names:
            Path(parent, name).unlink(missing_ok=True)
        os.rmdir(parent)


def empty_files_in(folder: Path) -> None:
    """The names stay, because a profiler that is writing would complain to the user if its file were gone."""
    for path in files_in(folder):
        with contextlib.suppress(FileNotFoundError, PermissionError):
            os.truncate(path, 0)
