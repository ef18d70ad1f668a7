"""Runs the command with a terminal as its standard error."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import termios
from contextlib import contextmanager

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
