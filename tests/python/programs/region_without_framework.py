"""Records regions in which nothing runs."""

import os
import sys

from region_checks import process_state, raises, summary_of, warning_codes

import highwater

before = process_state()
with highwater.record() as outer:
    highwater.mark("idle")
    with raises(highwater.HighwaterError, "has not ended yet"):
        outer.report()
    with raises(highwater.HighwaterError, "cannot nest"), highwater.record():
        pass
assert process_state() == before
assert outer.peak_bytes is None
assert summary_of(outer)["file"] == "region"
assert warning_codes(summary_of(outer)) == ["empty-region"]
with raises(highwater.HighwaterError, "--max-peak cannot be checked. No work or memory"):
    outer.report(max_peak="1GiB")

with raises(KeyError), highwater.record() as failed:
    raise KeyError
assert failed.peak_bytes is None

with highwater.record() as forked:
    child = os.fork()
if child == 0:
    with raises(highwater.HighwaterError, "forked child"):
        forked.report()
    sys.exit()
assert os.waitpid(child, 0)[1] == 0
assert warning_codes(summary_of(forked)) == ["empty-region"]
assert process_state() == before
