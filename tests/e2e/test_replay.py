from conftest import FIXTURES, MLP, OOM, STREAMS, ask, run


def test_a_what_if_comes_after_the_fidelity():
    text = run("replay", OOM, "--allocator", "pytorch", "--conf", "expandable_segments:True", "--capacity", "2g").stdout
    assert (
        0
        < text.index(b"37 of 37 blocks")
        < text.index(b"expandable_segments:True on 2.00 GiB")
        < text.index(b"completes")
    )


def test_running_out_is_a_result():
    result = ask("replay", OOM, "--allocator", "pytorch", "--capacity", "2GiB")
    assert {
        key: result[key] for key in ["oom_event", "device_allocs", "retries", "smallest_capacity_bytes", "ns_per_op"]
    } == {
        "oom_event": 56,
        "device_allocs": 1,
        "retries": 1,
        "smallest_capacity_bytes": None,
        "ns_per_op": None,
    }
    assert run("export", OOM, "--to", "alloc-trace", "-o", "-").stdout.splitlines()[56] == b"a 37 629145600"


def test_the_recorded_settings_apply_unless_others_are_given():
    replay = ["replay", FIXTURES / "pytorch/oom-expandable.pickle.gz", "--allocator", "pytorch"]
    assert [ask(*replay)["conf"], ask(*replay, "--conf", "")["conf"]] == ["expandable_segments:True", ""]


def test_an_exported_trace_replays_as_its_recording_does():
    for path in (STREAMS, MLP):
        trace = run("export", path, "--to", "alloc-trace", "-o", "-").stdout
        direct, exported = ask("replay", path, "--find-capacity"), ask("replay", "-", "--find-capacity", input=trace)
        assert [direct[key] for key in ("peak", "smallest_capacity_bytes")] == [
            exported["peak"],
            exported["smallest_capacity_bytes"],
        ]
        assert ask("replay", path, "--capacity", direct["smallest_capacity_bytes"])["oom_event"] is None


def test_timing_gives_a_figure_and_changes_no_other():
    plain, timed = ask("replay", STREAMS), ask("replay", STREAMS, "--time", "2")
    assert isinstance(timed["ns_per_op"], int)
    assert timed | {"ns_per_op": None} == plain


def test_what_cannot_be_replayed_is_refused_by_name():
    assert (
        b"backend" in run("replay", OOM, "--allocator", "pytorch", "--conf", "backend:cudaMallocAsync", status=2).stderr
    )
    assert b"records no allocations" in run("replay", FIXTURES / "tensorflow/mlp.graphdef.pb", status=2).stderr
    assert b"--memory-fraction" in run("replay", OOM, "--memory-fraction", "1.5", status=2).stderr


def test_a_setting_that_can_do_nothing_says_so():
    replay = ["replay", STREAMS, "--allocator", "pytorch", "--conf", "garbage_collection_threshold:0.5"]
    assert [warning["code"] for warning in ask(*replay)["warnings"]] == ["inactive-setting"]
    assert ask(*replay, "--memory-fraction", "0.9")["warnings"] == []
