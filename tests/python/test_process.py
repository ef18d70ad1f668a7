"""What the package does to the process that uses it: imports, threads and Ctrl-C."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from samples import OOM

TIMEOUT_SECONDS = 60

# The pipe is fed by a Python thread, which can run only while `open` has released the GIL.
ENDLESS_FILE = """
import itertools, os, signal, threading, highwater

def feed():
    try:
        with open("pipe", "w") as pipe:
            for number in itertools.count():
                pipe.write(f"a {number} 512\\nf {number}\\n")
                if number == 50_000:
                    os.kill(os.getpid(), signal.SIGINT)
    except BrokenPipeError:
        print("reading stopped")

signal.signal(signal.SIGINT, signal.default_int_handler)
os.mkfifo("pipe")
feeder = threading.Thread(target=feed)
feeder.start()
try:
    highwater.open("pipe")
except KeyboardInterrupt:
    feeder.join()
    print("interrupted")
"""

ENDLESS_PROGRAM = """
import os, signal, highwater

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    highwater.dry_run(["sh", "-c", f"echo $$ > pid; kill -INT {os.getpid()}; exec sleep 600"], gpu="t4")
except KeyboardInterrupt:
    print("interrupted")
"""


def python(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True, timeout=TIMEOUT_SECONDS)


def test_ctrl_c_stops_the_reading_of_a_file():
    assert python(ENDLESS_FILE) == "reading stopped\ninterrupted\n"


@pytest.mark.skipif(sys.platform != "linux", reason="a dry run needs Linux")
def test_ctrl_c_ends_a_dry_runs_program():
    assert python(ENDLESS_PROGRAM) == "interrupted\n"
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), signal.SIGKILL)


def test_the_import_takes_only_the_standard_library():
    code = "import sys; before = set(sys.modules); import highwater; print(*set(sys.modules) - before)"
    packages = {name.partition(".")[0] for name in python(code).split()}
    assert packages - sys.stdlib_module_names == {"highwater"}


def test_a_forked_child_can_use_its_parents_recording():
    code = f"""
import os, highwater
recording = highwater.open([{str(OOM)!r}] * 2)
if os.fork() == 0:
    print(recording.report() == highwater.open([{str(OOM)!r}] * 2).report())
else:
    os.wait()
"""
    assert python(code) == "True\n"
