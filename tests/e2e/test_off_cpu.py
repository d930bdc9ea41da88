"""--off-cpu, --latency and --call-graph fp,defer. Expected times come from the workload's own
clocks, or from lrec's, so that load moves both sides alike."""
import os
import re
import signal
import struct
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

import handmade
from harness import needs, perfdata
from harness.production import Control, segments, start_ready, switch
from harness.scenes import summary
from harness.standin import own_cgroup
from harness.waits import (BLOCKED, MS, RUNNABLE, by_thread, measured, scripted, start_deadlock,
                           under)

OFF_CPU = ["--off-cpu", "-e", "cpu-clock", "-F", 99, "--summary", "summary.json"]
UNWIND = ["--call-graph", "unwind"]


@pytest.fixture(autouse=True)
def can_record():
    needs.kernel_samples()


def duration():
    return summary()["duration_seconds"] * 1000 * MS


def check_planted(waits, said):
    """A thread can also be held up just outside what it measures."""
    assert said
    for name, ns in said.items():
        assert 0.9 * ns < under(waits, f"plant_{name}") < ns + 150 * MS, name


@pytest.mark.parametrize("options", [
    [], pytest.param(UNWIND, marks=pytest.mark.threads), ["-z"], ["--compact"], ["--overwrite"],
    ["-o", "-"], ["-a", "--no-buffering"], ["--call-graph", "fp,defer"]], ids=" ".join)
def test_planted_waits_are_under_their_functions(lrec, perf, workload, options):
    if "-a" in options:
        needs.system_wide()
    done = lrec(*OFF_CPU, *options, "--", workload("waits"), "calm", 200)
    if "-" in options:
        Path("perf.data").write_bytes(done.stdout_bytes)
    file, = segments() or [Path("perf.data")]
    capture = perfdata.load(file)
    check_planted(scripted(perf, file), measured(done.stderr if "-" in options else done.stdout))
    assert not capture.of("SWITCH", "SWITCH_CPU_WIDE")
    assert not {0, done.pid} & set(by_thread(capture))
    figures = summary()["off_cpu"]
    assert figures["blocked_ns"] == sum(by_thread(capture, BLOCKED).values())
    assert figures["runnable_ns"] == sum(by_thread(capture, RUNNABLE).values())


def test_blocked_is_told_from_runnable(lrec, perf, workload):
    said = measured(lrec(*OFF_CPU, workload("waits"), "planted", 300).stdout)
    waits = scripted(perf)
    for name in ("sleep", "pipe"):
        assert under(waits, f"plant_{name}", BLOCKED) > said[name] / 2
    assert under(waits, "plant_busy", RUNNABLE) > said["busy"] / 4
    assert "nanosleep" in lrec("profile", "--wall", "perf.data").stdout


def test_totals_are_those_of_the_switch_records(lrec, workload):
    lrec(*OFF_CPU, "--switch-events", workload("waits"), "pingpong", 100, 20000)
    capture, left, expected = perfdata.load(), {}, Counter()
    for record in sorted(capture.of("SWITCH", "FORK"), key=lambda record: record.time):
        if record.name == "FORK" or record.misc & 1 << 13:
            left[record.tid] = record.time
        elif record.tid in left:
            expected[record.tid] += record.time - left.pop(record.tid)
    assert by_thread(capture) == pytest.approx(expected, rel=0.03, abs=5 * MS)
    written = sum(sample.attr.name != "cpu-clock" for sample in capture.samples)
    assert written < 60 and summary()["off_cpu"]["waits"] >= 100


@pytest.mark.parametrize("thresh", [0, 15])
def test_waits_from_the_threshold_on_are_written_as_they_end(lrec, workload, thresh):
    lrec(*OFF_CPU, "--off-cpu-thresh", thresh, workload("waits"), "calm", 100)
    capture = perfdata.load()
    hold, = (record.tid for record in capture.of("COMM") if record.comm == "hold")
    long = [sample for sample in capture.samples
            if sample.tid == hold and sample.attr.name == BLOCKED and sample.period >= 19 * MS]
    assert long and (thresh or len(capture.samples) >= summary()["off_cpu"]["waits"])
    # But for the sum of the short ones, no two overlap.
    assert sum(a.time > b.time - b.period for a, b in zip(long, long[1:])) <= bool(thresh)


def test_kernel_frames_come_when_asked_for(lrec, perf, workload):
    needs.root()
    lrec(*OFF_CPU, "--off-cpu-kernel", workload("waits"), "calm", 30)
    assert any({"schedule", "plant_sleep"} <= set(stack) for *_, stack in scripted(perf))


@pytest.mark.parametrize("options", [[], UNWIND, ["--compact"], ["--overwrite"]], ids=" ".join)
def test_a_deadlock_shows_in_every_segment(lrec, perf, workload, options):
    recorder = start_ready(lrec, *OFF_CPU, "--switch-output", *options, "--", workload("waits"),
                           "deadlock")
    recorder.wait_for(lambda: "stuck" in recorder.stdout)
    tasks = recorder.child()
    recorder.wait_for(lambda: all(") S " in stat.read_text()
                                  for stat in Path(f"/proc/{tasks}/task").glob("*/stat")))

    def shows_it(file):
        perfdata.load(file)
        waits = scripted(perf, file)
        return under(waits, "plant_left", BLOCKED) and under(waits, "plant_right", BLOCKED)

    def has_been_unwound():
        """A switch does not wait long for code to be read, and leaves its stacks to the next."""
        switch(recorder)
        return shows_it(segments()[-1])

    if options == UNWIND:
        recorder.wait_for(has_been_unwound)
    earlier = len(segments())
    for _ in range(2):
        switch(recorder)
    recorder.stop(signal.SIGINT)
    assert [bool(shows_it(file)) for file in segments()[earlier:]] == [True] * 3


@pytest.mark.parametrize("target", ["-p", "-t", "-a", "-G"])
def test_threads_that_were_asleep_before_the_capture(lrec, shell, perf, workload, target):
    if target in ("-a", "-G"):
        needs.system_wide()
        needs.that(target == "-a" or own_cgroup(), "there is no cgroup v2 to record")
    process, tids = start_deadlock(shell, workload)
    lrec(*OFF_CPU, "--duration=150ms", *{"-p": ["-p", process.pid], "-t": ["-t", tids["left"]],
                                         "-a": ["-a"], "-G": ["-a", "-G", own_cgroup()]}[target])
    sums = by_thread(perfdata.load(), BLOCKED)
    if summary()["off_cpu"]["gap_ns"] == 0:
        assert sums[tids["left"]] == pytest.approx(duration(), rel=0.3, abs=100 * MS)
    assert (tids["right"] in sums) == (target != "-t")
    assert any(comm == "left" and stack for comm, *_, stack in scripted(perf, allow="."))


@pytest.mark.parametrize("options", [[], UNWIND, ["--per-thread", "--all-cgroups"]], ids=" ".join)
def test_a_sleeper_is_unwound(lrec, shell, perf, workload, options):
    process, _ = start_deadlock(shell, workload)
    said = lrec(*OFF_CPU, *options, "--duration=50ms", "-p", process.pid).stderr
    assert ("reached their root" in said) == (options == UNWIND)
    assert under(scripted(perf), "lock_both") > 2 * 40 * MS
    assert summary()["off_cpu"]["found_asleep"] == 3
    assert ("unwound" in perfdata.load().features["VERSION"]) == (options == UNWIND)


def test_the_shortest_capture_has_every_sleeper(lrec, shell, workload):
    process = shell.start(workload("many_threads"), 400, stdin=subprocess.PIPE)
    stats = Path(f"/proc/{process.pid}/task").glob
    process.wait_for(lambda: process.stdout and all(") S " in stat.read_text()
                                                    for stat in stats("*/stat")))
    lrec(*OFF_CPU, "--duration=1ms", "-p", process.pid)
    assert len(by_thread(perfdata.load())) > 400


def test_a_time_namespace_does_not_shift_the_waits(lrec, shell, workload):
    shifted = [needs.program("unshare"), "-T", "--fork", "--monotonic", 1000]
    needs.that(shell.run(*shifted, "true", status=None).returncode == 0, "no time namespaces")
    lrec(*OFF_CPU, "--duration=100ms", workload("waits"), "deadlock", via=shifted)
    assert 0 < max(by_thread(perfdata.load()).values()) < duration() + 100 * MS


def test_a_wait_is_dropped_when_its_thread_leaves_the_cgroup(lrec, shell, workload):
    needs.root()
    needs.that(own_cgroup(), "there is no cgroup v2 to record")
    mount = re.search(r"(\S+) cgroup2 ", Path("/proc/mounts").read_text())
    outer = Path(f"{mount[1]}{own_cgroup()}") if mount else None
    needs.that(outer and os.access(outer, os.W_OK), "no cgroup can be made")
    (leaver, _), (stayer, _) = (start_deadlock(shell, workload) for _ in range(2))
    inner = outer / f"lrec-test-{os.getpid()}"
    inner.mkdir()
    try:
        for process in (leaver, stayer):
            (inner / "cgroup.procs").write_text(str(process.pid))
        control = Control()
        recorder = start_ready(lrec, *OFF_CPU, control.option, "-a", "-G",
                               f"{own_cgroup()}/{inner.name}")
        control.send("ping\n")
        control.send("ping\n")
        (outer / "cgroup.procs").write_text(str(leaver.pid))
        control.send("stop\n")
        recorder.wait(0)
    finally:
        leaver.close()
        stayer.close()
        inner.rmdir()
    waiting = {sample.pid for sample in perfdata.load().samples if sample.attr.name == BLOCKED}
    assert waiting == {stayer.pid} and summary()["off_cpu"]["dropped"] == 3


def test_prune_keeps_what_the_waits_of_perf_need(lrec):
    data = handmade.comm(100, b"gone") + handmade.samples(0, 3)
    event = handmade.attr(config=10)
    names = struct.pack("=II", 1, len(event)) + event + struct.pack("=I", 1)
    names += handmade.string(BLOCKED.encode()) + struct.pack("=Q", handmade.ID)
    Path("theirs.data").write_bytes(handmade.file(data, {12: names}, event))
    assert "all sideband is kept" in lrec("prune", "theirs.data", "-o", "perf.data").stderr
    assert "timeless" in lrec("prune", "--compact", "theirs.data", "-o", "x", status=None).stderr


def test_time_while_disabled_is_no_wait(lrec, shell, workload):
    process, tids = start_deadlock(shell, workload)
    control = Control()
    recorder = start_ready(lrec, *OFF_CPU, "-D", -1, control.option, "-p", process.pid)
    shell.run("sleep", 0.1)
    before = time.monotonic_ns()
    for request in ("enable offcpu-time", "ping", "ping", "disable"):
        control.send(request + "\n")
    most = time.monotonic_ns() - before
    shell.run("sleep", 0.1)
    control.send("stop\n")
    recorder.wait(0)
    assert 0 < by_thread(perfdata.load())[tids["left"]] < most


@pytest.mark.parametrize("options", [[], UNWIND], ids=" ".join)
def test_threads_born_while_disabled_are_found(lrec, workload, options):
    control = Control()
    recorder = start_ready(lrec, *OFF_CPU, *options, "-D", -1, control.option, "--",
                           workload("waits"), "deadlock")
    recorder.wait_for(lambda: "stuck" in recorder.stdout)
    child = recorder.child()
    recorder.wait_for(lambda: all(") S " in stat.read_text()
                                  for stat in Path(f"/proc/{child}/task").glob("*/stat")))
    control.send("enable\n")
    recorder.stop(signal.SIGINT)
    assert len(by_thread(perfdata.load())) == 3


@pytest.mark.parametrize("options", [["-m", 2], ["-m", 32, *UNWIND]], ids=["fp", "unwind"])
def test_loss_invents_no_wait(lrec, shell, workload, options):
    os.mkfifo("go")
    recorder = start_ready(lrec, *OFF_CPU, "--off-cpu-thresh", 0, *options, "--", "sh", "-c",
                           'read x <go; "$0" pingpong 50; sleep .25; echo over',
                           workload("waits"))
    recorder.send_signal(signal.SIGSTOP)
    Path("go").write_text("\n")
    recorder.wait_for(lambda: "over" in recorder.stdout)
    recorder.send_signal(signal.SIGCONT)
    recorder.wait(0)
    capture, figures = perfdata.load(), summary()["off_cpu"]
    assert figures["dropped"] and figures["gap_ns"] > 200 * MS and "-m" in recorder.stderr
    assert sum(by_thread(capture).values()) < 4 * (duration() - figures["gap_ns"]
                                                   + 20 * MS)


def test_a_deadlock_shows_though_the_capture_ends_just_after_loss(lrec, shell, workload):
    stuck, tids = start_deadlock(shell, workload)
    os.mkfifo("go")
    noisy = shell.start("sh", "-c", 'read x <go; "$0" pingpong 50; echo over', workload("waits"))
    control = Control()
    recorder = start_ready(lrec, *OFF_CPU, "-m", 32, *UNWIND, control.option, "-p",
                           f"{stuck.pid},{noisy.pid}")
    recorder.send_signal(signal.SIGSTOP)
    Path("go").write_text("\n")
    noisy.wait(0)
    recorder.send_signal(signal.SIGCONT)
    control.send("ping\n")
    control.send("ping\n")
    drained = time.monotonic_ns()
    shell.run("sleep", 0.1)
    control.send("stop\n")
    recorder.wait(0)
    assert summary()["off_cpu"]["gap_ns"]
    assert any(sample.tid == tids["left"] and sample.time > drained and sample.period > 100 * MS
               for sample in perfdata.load().samples)


def test_an_ordinary_user_gets_times_without_stacks(lrec, workload):
    needs.paranoid(2)
    done = lrec(*OFF_CPU, workload("waits"), "calm", 100, nobody=True)
    capture = perfdata.load()
    sums = by_thread(capture)
    names = {record.comm: record.tid for record in capture.of("COMM")}
    for name, ns in measured(done.stdout).items():
        assert 0.9 * ns < sums[names[name]] < duration()
    assert sum("CAP_PERFMON" in line and "no stacks" in line
               for line in done.stderr.splitlines()) == 1
    assert not summary()["off_cpu"]["stacks"]


@pytest.mark.parametrize("options, said", [
    (["--off-cpu-thresh", 1], "without --off-cpu"), (["--off-cpu", "--off-cpu-thresh=x"], "'x'"),
    (["--off-cpu", "-C", 0], "leave out -C"), (["--off-cpu", "--no-timestamp"], "time order"),
    (["--latency", "-a"], "-a"), (["--latency", "--compact"], "--latency")])
def test_refusals(lrec, options, said):
    needs.cpus(2)
    assert said in lrec(*options, "true", status=129).stderr


def test_latency_records_switches(lrec, workload):
    lrec("--latency", workload("waits"), "calm", 10)
    capture = perfdata.load()
    assert capture.of("SWITCH") and capture.attrs[0].context_switch


def test_deferred_chains_are_joined_while_recording(lrec, perf, workload):
    done = lrec("--call-graph", "fp,defer", "-e", "context-switches", "-c", 1, "--summary",
                "summary.json", workload("waits"), "calm", 50)
    needs.that("cannot defer" not in done.stderr, "this kernel has no deferred call chains")
    capture = perfdata.load()
    assert not any(2**64 - 640 in sample.callchain for sample in capture.samples)
    assert summary()["deferred"]["joined"] >= 3
    assert "plant_sleep" in perf.script()
