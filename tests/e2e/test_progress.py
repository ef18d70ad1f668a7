"""What a terminal shows while a command is at work."""

from pathlib import Path

from benchmark_growth import as_trace, small_holes
from terminal import on_a_terminal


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
