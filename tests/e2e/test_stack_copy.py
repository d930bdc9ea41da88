"""How much of each stack `unwind` has the kernel copy, when it is given no size."""
import contextlib
import os
import re
from pathlib import Path

import pytest

from harness import chains, needs, perfdata, scenes
from harness.process import user_seconds

PERIOD = 500_000
CLOCK = ("-v", "-e", "cpu-clock:u", "-c", PERIOD, "--summary", "summary.json")
LESS, ALL = "only 8.0 KiB of each is copied", "all of each is copied"


@pytest.fixture(autouse=True)
def recording():
    needs.recording()


@pytest.fixture
def growing(workload):
    """It stays on one CPU, since each CPU's counters change at a moment of their own."""
    return ("taskset", "-c", max(os.sched_getaffinity(0)), workload("stack_shapes"), "growing", 10)


def let_work(process, pid, seconds):
    end = user_seconds(pid) + seconds
    process.wait_for(lambda: user_seconds(pid) >= end, "the program's work")


@pytest.mark.parametrize("target", ["command", "attached"])
def test_less_is_copied_until_a_stack_needs_more(lrec, shell, perf, growing, target):
    program = shell.start(*growing) if target == "attached" else None
    if program:
        let_work(program, program.pid, 0.1)
    recorder = lrec.start(*CLOCK, "--call-graph", "unwind",
                          *(["-p", program.pid] if program else growing))
    pid = program.pid if program else recorder.child()
    for notice, next_step in ((LESS, "grow"), (ALL, "end")):
        recorder.wait_for(lambda: notice in recorder.stderr, notice)
        let_work(recorder, pid, 0.4)
        Path(next_step).touch()
    recorder.wait()

    summary = scenes.summary()
    unwound, (event,) = summary["stacks"]["unwound"], summary["events"]
    cut = unwound["ended_by"]["shallow_copy"]
    assert cut and unwound["shallow_copies"] - cut > 100 and unwound["suggested_size"] is None
    assert f"{cut:,} ended early: stacks grew" in recorder.stderr
    assert "record with --call-graph unwind,65528" in recorder.stderr
    assert event["count"] >= 0.99 * PERIOD * event["samples"]

    script = chains.parse(perf.script(*chains.SCRIPT_OPTIONS))
    assert len(script) == len(perfdata.load().samples) == event["samples"]
    burning = [names for frames in script.values()
               if (names := " ".join(chains.user_names(frames))).startswith("burn")]
    kinds = [re.sub(r" growing \S+ \S+$", " whole", names) for names in burning]
    turns = [kind for kind, before in zip(kinds, [None, *kinds]) if kind != before]
    assert turns == ["burn middle whole", "burn middle large_frame",
                     "burn middle large_frame whole"]
    assert kinds.count(turns[1]) <= cut and kinds.count(turns[2]) > 100


def sampling_counters(pid):
    """Less each ring's owner, and the counter of its sideband."""
    count = 0
    for fd in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # descriptors come and go
            count += os.readlink(fd).endswith("[perf_event]")
    return count - 2 * os.cpu_count()


@pytest.mark.parametrize("options, copies", [
    (["--call-graph", "unwind"], 2),
    (["--call-graph", "unwind,65528"], 1),
    (["--call-graph", "unwind", "--overwrite"], 1),
    (["--call-graph", "unwind", "-e", "page-faults:u"], 1),
    (["--call-graph", "unwind", "-e", "cpu-clock/stack-size=32768/u"], 1),
], ids=["default", "size", "flight recorder", "each hit counts", "size in a term"])
def test_only_a_plain_profile_has_counters_that_copy_less(lrec, options, copies):
    recorder, _ = scenes.start_waiting(lrec, *options)
    assert sampling_counters(recorder.pid) == copies * os.cpu_count()


def test_counters_that_would_never_be_used_are_closed(lrec, growing):
    Path("grow").touch()
    recorder = lrec.start(*CLOCK, "--call-graph", "unwind", *growing)
    let_work(recorder, recorder.child(), 0.1)
    recorder.wait_for(lambda: sampling_counters(recorder.pid) == os.cpu_count(), "their closing")
    Path("end").touch()
    recorder.wait()
    unwound = scenes.summary()["stacks"]["unwound"]
    assert unwound["shallow_copies"] == unwound["ended_by"]["shallow_copy"] == 0
