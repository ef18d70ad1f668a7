"""Times several runs of train.py against each other. They take turns, since a machine's speed drifts."""

import contextlib
import select
import subprocess

from machine import last_json

STEPS_IN_A_TURN = 10
TURNS = 10


def wait_until_ready(here, process):
    readable, _, _ = select.select([process.stdout], [], [], here.seconds_left())
    assert readable and process.stdout.readline(), f"The program stopped taking steps:\n{here.log()}"


def take_turns(here, commands):
    """`commands` has a command and its variables for each name. Returns each program's figures under that name."""
    with contextlib.ExitStack() as stack:
        processes = {}
        for name, (command, variables) in commands.items():
            started = here.started(command, here.machine.framework_variables | variables, stdin=subprocess.PIPE)
            processes[name] = stack.enter_context(started)
        for process in processes.values():
            wait_until_ready(here, process)

        for _ in range(TURNS if here.is_real else 2):
            for process in processes.values():
                print(STEPS_IN_A_TURN, file=process.stdin, flush=True)
                wait_until_ready(here, process)
        for process in processes.values():
            print(0, file=process.stdin, flush=True)
        return {name: last_json(here.finish(process)) for name, process in processes.items()}
