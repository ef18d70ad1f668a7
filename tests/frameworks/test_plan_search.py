"""A plan's search for the largest batch, its estimates, and what Ctrl-C keeps."""

import json
import signal
import subprocess
import sys

import pytest
from conftest import BINARY, execute, python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a dry run needs Linux")

PARAMETERS = 2 * 32768 * 1024


def test_a_plan_that_is_stopped_after_its_search_keeps_the_batch_the_estimates_and_the_recordings():
    command = [BINARY, "plan", "--gpu", "l4", "--capacity", "3GiB", "--json", "-o", "trials", "--"]
    command += python("plan/wide_head.py", "{batch}")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as running:
        finished = [next(running.stderr)]
        while "batch" in finished[-1]:
            finished.append(next(running.stderr))
        running.send_signal(signal.SIGINT)
        plan = json.loads(running.communicate()[0])
    assert running.returncode == 0 and plan["is_interrupted"]

    largest = plan["largest_batch"]
    verdicts = {line.split(": ")[1]: "does not fit" not in line for line in finished}
    assert largest > 4 and verdicts[f"batch {largest}"] and not verdicts[f"batch {largest + 1}"]

    options = {option["change"]: option for option in plan["options"]}
    assert finished[-1].split(": ")[1] in options and "FSDP2 on 8 GPUs" not in options
    kept = json.loads(execute(BINARY, "report", "--json", "trials/" + options[f"batch {largest}"]["file"]).stdout)
    assert kept["recordings"][0]["dry_run"]["needed_bytes"] == options[f"batch {largest}"]["needed_bytes"]

    def saving(change):
        assert options[change]["basis"] == "estimated"
        return plan["current"]["peak"]["requested_bytes"] - options[change]["peak"]["requested_bytes"]

    # Adam's two moments shrink from four bytes to one.
    assert saving("8-bit optimizer state") == 2 * 3 * PARAMETERS
    # The peak holds the log-probabilities and two gradients of their size. It then moves to the weights' gradients.
    logits_bytes = (largest + 1) * 256 * 32768 * 4
    assert 2 * logits_bytes < saving("chunked loss") <= 3 * logits_bytes * 7 / 8
