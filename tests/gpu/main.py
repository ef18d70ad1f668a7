"""Checks Highwater on a real GPU. It needs no network, no Rust, and of Python's packages only PyTorch.

`tests/run gpu-binaries` builds what it runs. It goes on past a failure, and writes results.json and a few recordings.
"""

import argparse
import json
import os
import sys
import tempfile
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import allocator_checks
import dry_run_checks
import executor_checks
import record_checks
from machine import ROOT, Machine, Skipped, Workplace

CHECKS = [*executor_checks.CHECKS, *record_checks.CHECKS, *dry_run_checks.CHECKS, *allocator_checks.CHECKS]
# A program is stopped at this time, so that a hang costs no more of a rented card than a whole run does.
DEFAULT_LIMIT_SECONDS = 470
# Each check that shares the card may take this much of it.
BYTES_FOR_EACH_CHECK = 5 << 30


class Results:
    """Rewrites its file after each check, so that a run that is cut short leaves what it had."""

    def __init__(self, path, machine):
        self.path = path
        self.contents = {"machine": machine.description, "checks": []}
        self.lock = threading.Lock()

    def add(self, result):
        with self.lock:
            self.contents["checks"].append(result)
            self.path.write_text(json.dumps(self.contents, indent=1) + "\n")
            print(f"{result['status']:<8}{result['name']} ({result['seconds']:.0f} s)", flush=True)
            if result["reason"]:
                print("        " + result["reason"].splitlines()[-1][:300], flush=True)

    def count(self, status):
        return sum(result["status"] == status for result in self.contents["checks"])


def run_check(check, machine, work, results):
    workplace = Workplace(machine, work / check.name)
    status = "passed"
    reason = None
    began = time.monotonic()
    try:
        check.run(workplace)
    except Skipped as skipped:
        status = "skipped"
        reason = str(skipped)
    except Exception:  # noqa: BLE001 - one failure must not cost the other checks their time on the card.
        status = "failed"
        reason = traceback.format_exc().strip()
    seconds = round(time.monotonic() - began, 1)
    results.add(
        {"name": check.name, "status": status, "seconds": seconds, "figures": workplace.figures, "reason": reason}
    )


def parse_arguments():
    parser = argparse.ArgumentParser(prog="tests/run gpu", description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the checks whose names hold one of these words")
    parser.add_argument("--binaries", type=Path, default=ROOT / "target/gpu", help="the folder of the binaries")
    parser.add_argument("--out", type=Path, default=ROOT / "target/gpu-results", help="the folder for the results")
    parser.add_argument("--work", type=Path, help="keep every program's output and files in this new folder")
    parser.add_argument("--limit", type=float, default=DEFAULT_LIMIT_SECONDS, help="stop after this many seconds")
    parser.add_argument("--virtual", action="store_true", help="rehearse on the virtual GPU and the stand-in driver")
    arguments = parser.parse_args()
    if not (arguments.binaries / "highwater").exists():
        parser.error(f"{arguments.binaries} has no binaries. Build them with `tests/run gpu-binaries`, and copy them.")
    for word in arguments.names:
        if not any(word in check.name for check in CHECKS):
            parser.error(f"no check has {word} in its name")
    return arguments


def main():
    arguments = parse_arguments()
    checks = [check for check in CHECKS if not arguments.names or any(word in check.name for word in arguments.names)]
    arguments.out.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory() as temporary:
        work = (arguments.work or Path(temporary)).resolve()
        machine = Machine(arguments.binaries, arguments.out, work, arguments.limit, arguments.virtual)
        print(json.dumps(machine.description), flush=True)
        results = Results(arguments.out / "results.json", machine)

        at_once = max(min(len(os.sched_getaffinity(0)), machine.total_bytes // BYTES_FOR_EACH_CHECK), 1)
        with ThreadPoolExecutor(at_once) as pool:
            for check in checks:
                # A virtual card belongs to one process, and its times mean nothing.
                if arguments.virtual or not check.needs_whole_card:
                    pool.submit(run_check, check, machine, work, results)
        for check in checks:
            if not arguments.virtual and check.needs_whole_card:
                run_check(check, machine, work, results)

    counts = ", ".join(f"{results.count(status)} {status}" for status in ["passed", "failed", "skipped"])
    print(f"{counts}. The results are in {results.path}.")
    sys.exit(0 if results.count("passed") + results.count("skipped") == len(checks) else 1)


if __name__ == "__main__":
    main()
