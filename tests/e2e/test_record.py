"""What `record` and the allocator library do without a framework. tests/frameworks has the rest."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import BINARY, ROOT, ask, run


def record(program, *flags, python=(), **options):
    return run("record", *flags, "--", sys.executable, *python, "-c", program, **options)


def test_input_output_and_the_exit_code_pass_through():
    done = record("import sys; print(input()); print('mine', file=sys.stderr); sys.exit(7)", input=b"said\n", status=7)
    assert done.stdout == b"said\n" and done.stderr.startswith(b"mine\n")
    assert b"no work of PyTorch, TensorFlow or JAX was seen" in done.stderr
    assert os.listdir() == []


def test_a_python_that_ignores_the_hook_is_named():
    assert b"hook never ran" in record("pass", python=["-I"]).stderr


def test_an_existing_sitecustomize_still_runs(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("mark = 'theirs'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    done = record("import sitecustomize, sys; print(sitecustomize.mark, 'highwater_hook' in sys.modules)")
    assert done.stdout == b"theirs True\n"


def test_a_framework_that_the_hook_does_not_understand_still_runs():
    Path("torch.py").write_text("answer = 42")
    done = record("import torch; print(torch.answer)")
    assert done.stdout == b"42\n" and b"A part of the recording is missing" in done.stderr


def test_mistakes_are_refused_before_the_program_runs():
    Path("train.py").write_text("print('ran')")
    assert b"cannot be run" in run("record", "--", "no-such-program", status=2).stderr
    for output, reason in [("train.py", b"one of the inputs"), ("-", b"standard output"), ("train.py/x", b"written")]:
        done = run("record", "-o", output, "--", sys.executable, "train.py", status=2)
        assert reason in done.stderr and done.stdout == b""
    assert os.listdir() == ["train.py"]


C_PROGRAM = r"""
#include <assert.h>
#include <string.h>
#include "highwater_allocator.h"

static int failures;
static void count(void) { failures++; }

int main(void) {
  highwater_stats stats;
  highwater_start_recording(1000, count);
  char *first = highwater_allocate(1000, 0, NULL), *second = highwater_cupy_allocate(NULL, 5 << 20, 0);
  memset(first, 1, 1000), memset(second, 2, 5 << 20);
  assert(first[999] == 1 && !highwater_allocate(0, 0, NULL));
  assert(!highwater_allocate((size_t)2 << 30, 0, NULL) && strstr(highwater_last_error(), "out of memory"));
  assert(!highwater_allocate(8, 9, NULL) && !highwater_allocate(8, -1, NULL) && failures == 1);
  assert(!highwater_allocate(8, 0, (void *)2) && strstr(highwater_last_error(), "cudaStreamPerThread"));
  highwater_free(first, 0, 0, NULL), highwater_free(NULL, 0, 0, NULL), highwater_cupy_free(NULL, second, 0);
  highwater_empty_cache();
  highwater_get_stats(0, &stats);
  assert(stats.reserved_bytes == 0 && stats.peak_requested_bytes == 1000 + (5 << 20));
  assert(highwater_write_recording("missing/c.highwater") == -1);
  return highwater_write_recording("c.highwater");
}
"""


@pytest.mark.usefixtures("stand_in")
def test_a_c_program_uses_the_library_through_its_header():
    Path("program.c").write_text(C_PROGRAM)
    library, include = BINARY.with_name("libhighwater_allocator.so"), ROOT / "native/plugin/include"
    subprocess.run(["cc", "-Wall", "-Werror", "-I", include, "program.c", library, "-o", "program"], check=True)
    subprocess.run(["./program"], check=True)
    [memory] = ask("report", "c.highwater")["recordings"][0]["memory"]
    assert memory["peak"]["requested_bytes"] == 1000 + (5 << 20)
    assert [oom["cause"] for oom in memory["ooms"]] == ["capacity"]
