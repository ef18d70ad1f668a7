"""The card and the binaries under test, and the ways in which a check starts programs on them."""

import contextlib
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(__file__).resolve().parent / "programs"
MIB = 1 << 20
GIB = 1 << 30
VIRTUAL_GPU_BYTES = 16 * GIB
QUOTED_CHARACTERS = 3000

sys.path.append(str(ROOT / "tools"))


class Check(NamedTuple):
    name: str
    run: Callable
    # It fills the card or times it, so nothing else may run meanwhile.
    needs_whole_card: bool = False


class Skipped(Exception):
    pass


class Machine:
    def __init__(self, binaries, out, work, limit_seconds, is_virtual):
        self.binaries = binaries.resolve()
        self.out = out.resolve()
        self.deadline = time.monotonic() + limit_seconds
        self.is_virtual = is_virtual
        # These are the variables of a program that uses the card through PyTorch, and through Highwater's own code.
        self.framework_variables = {}
        self.driver_variables = {}
        if is_virtual:
            import virtual_gpu

            (work / "virtual-gpu").mkdir(parents=True)
            library = virtual_gpu.build(work / "virtual-gpu")
            self.framework_variables = virtual_gpu.variables(library, 1, VIRTUAL_GPU_BYTES)
            self.driver_variables = {"LD_LIBRARY_PATH": str(ROOT / "target/stand-in")}

        try:
            self.description = Workplace(self, work / "machine").alone(python("describe.py"))
        except AssertionError as error:
            sys.exit(f"PyTorch cannot use a GPU in {sys.executable}. Set PYTHON to a Python in which it can.\n{error}")
        self.description["is_virtual"] = is_virtual
        self.total_bytes = self.description["total_bytes"]


def python(program, *arguments):
    return [sys.executable, PROGRAMS / program, *arguments]


def require(*packages):
    for package in packages:
        if importlib.util.find_spec(package) is None:
            raise Skipped(f"The package {package} is not installed.")


def last_json(output):
    """Each program prints its own figures as JSON, on its last line."""
    return json.loads(output.splitlines()[-1])


def memory_of(summary, device="cuda:0"):
    by_device = {memory["device"]: memory for memory in summary["memory"]}
    assert device in by_device, f"The recording has {list(by_device)}, and not {device}."
    return by_device[device]


def assert_equal(got, wanted, what):
    assert got == wanted, f"{what}: {got} instead of {wanted}"


class Workplace:
    """One check's folder and figures. Whatever its programs write to standard error is kept in the file `log`."""

    def __init__(self, machine, folder):
        self.machine = machine
        self.is_real = not machine.is_virtual
        self.folder = folder
        self.binary = machine.binaries / "highwater"
        self.figures = {}
        folder.mkdir(parents=True)

    @contextlib.contextmanager
    def started(self, command, variables=None, **options):
        """Gives the running process, and kills it with all its children afterwards."""
        if time.monotonic() > self.machine.deadline:
            raise TimeoutError("The run's time was over before this program could start.")
        words = [str(word) for word in command]
        private = {
            "HIGHWATER_TUNE_CACHE": str(self.folder / "tuning.json"),
            "TORCHINDUCTOR_CACHE_DIR": str(self.folder.parent / "inductor-cache"),
            "HF_HUB_OFFLINE": "1",
        }
        environment = os.environ | private | (variables or {})
        with (self.folder / "log").open("a") as log:
            print("$", *words, file=log, flush=True)
            options = {"stdout": subprocess.PIPE, "stderr": log, "text": True, "start_new_session": True, **options}
            with subprocess.Popen(words, cwd=self.folder, env=environment, **options) as process:
                try:
                    yield process
                finally:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)

    def seconds_left(self):
        return max(self.machine.deadline - time.monotonic(), 0)

    def finish(self, process, statuses=(0,)):
        """Waits for the process, and returns its standard output."""
        output, _ = process.communicate(timeout=self.seconds_left())
        if process.returncode not in statuses:
            quoted = f"{output[-QUOTED_CHARACTERS:]}\n{self.log()[-QUOTED_CHARACTERS:]}".strip()
            raise AssertionError(f"{' '.join(process.args)} ended with status {process.returncode}:\n{quoted}")
        return output

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def execute(self, command, variables=None, statuses=(0,)):
        with self.started(command, variables) as process:
            return self.finish(process, statuses)

    def on_card(self, command, variables=None, statuses=(0,)):
        return self.execute(command, self.machine.framework_variables | (variables or {}), statuses)

    def alone(self, program, variables=None):
        """Runs a program without Highwater, and returns its figures."""
        return last_json(self.on_card(program, variables))

    def record_command(self, program, name, *flags):
        return [self.binary, "record", "-o", f"{name}.highwater", *flags, "--", *program]

    def record(self, program, name, *flags, variables=None):
        """Records a program as NAME.highwater, and returns its figures."""
        return last_json(self.on_card(self.record_command(program, name, *flags), variables))

    def ask(self, *arguments, statuses=(0,)):
        return json.loads(self.execute([self.binary, *arguments, "--json"], self.machine.driver_variables, statuses))

    def report(self, name):
        [summary] = self.ask("report", f"{name}.highwater")["recordings"]
        faults = [warning for warning in summary["warnings"] if warning["code"] == "recorder-fault"]
        assert not faults, faults
        return summary

    def keep(self, name):
        shutil.copy(self.folder / f"{name}.highwater", self.machine.out)
