"""What a terminal shows while a command is at work."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import termios
from contextlib import contextmanager
from pathlib import Path

from benchmark_growth import as_trace, small_holes
from conftest import BINARY

POLL_SECONDS = 0.05


@contextmanager
def on_a_terminal(*args):
    """Starts the command, and gives it with a function that returns all that it has drawn so far."""
    terminal, device = pty.openpty()
    fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 24, 200, 0, 0))
    drawn = bytearray()

    def read_screen():
        if select.select([terminal], [], [], POLL_SECONDS)[0]:
            drawn.extend(os.read(terminal, 1 << 16))
        return drawn.decode(errors="replace")

    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": device}
    with subprocess.Popen([BINARY, *args], bufsize=0, env={**os.environ, "TERM": "xterm"}, **streams) as process:
        try:
            yield process, read_screen
        finally:
            process.kill()
            os.close(terminal)
            os.close(device)


def test_a_slow_pipe_shows_how_much_has_been_read():
    with on_a_terminal("report", "-") as (process, read_screen):
        for _ in range(1_000):
            process.stdin.write(b"a block 512\nf block\n" * 5_000)
            if "Reading" in read_screen():
                break
        assert "iB " in read_screen().partition("Reading")[2]


def test_a_long_search_counts_its_replays():
    # The search would take many seconds, and is stopped as soon as its bar appears.
    Path("holes").write_bytes(as_trace(small_holes)(300_000))
    with on_a_terminal("replay", "holes", "--allocator", "bfc", "--find-capacity") as (process, read_screen):
        while " replays" not in read_screen():
            assert process.poll() is None, read_screen()
        assert "Replaying" in read_screen()
