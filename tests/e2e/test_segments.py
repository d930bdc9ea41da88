"""Compression, rotation, retention and hooks."""
import calendar
import contextlib
import os
import shutil
import signal
import time
from pathlib import Path

import pytest

from harness import needs, perfdata, wait_until
from harness.production import Control, checkpointed_bytes, segments, start_ready, switch
from harness.scenes import FAULTS, summary

SUMMARY = ("--summary", "summary.json")


@pytest.fixture(autouse=True)
def can_record():
    needs.recording()


def start_switching(lrec, *options):
    return start_ready(lrec, *FAULTS, *SUMMARY, "--switch-output", *options, "sleep", 60)


@pytest.mark.threads
@pytest.mark.parametrize("options", [["-z"], ["-z19"], ["-z", "--call-graph=dwarf,65528",
                                                        "--no-trim", "-m", "16M"]])
def test_perf_reads_a_compressed_file(lrec, perf, workload, options):
    done = lrec(*FAULTS, *SUMMARY, *options, workload("paced_faults"), 120, 5)
    capture = perfdata.load()
    assert capture.compressed and capture.data_size < summary()["bytes"]["samples"], done
    assert len(capture.samples) == summary()["samples"] == len(perf.fields("comm", allow="lost"))
    assert "touch_page" in perf.script()


@pytest.mark.plain
@pytest.mark.parametrize("options", [[], ["--threads=2"]])
def test_perf_reads_stacks_that_do_not_compress(lrec, perf, workload, options):
    """Each needs two COMPRESSED records, and together they outlast a frame. The ring holds all."""
    needs.root()
    lrec(*FAULTS, "-z", "-N", *options, "--call-graph=dwarf,65528", "--per-thread", "-m", "64M",
         workload("noisy_stack"), 560)
    assert os.path.getsize("perf.data") > 33 << 20
    assert [line[1] for line in perf.fields("ip,sym")].count("touch_page") >= 560


@pytest.mark.threads
@pytest.mark.parametrize("options", [["--switch-output=100ms"], ["--switch-output=100ms", "-z"],
                                     ["--switch-output=50K", "--no-prune", "--io=sync"]])
def test_each_segment_stands_alone_and_no_sample_is_lost_or_repeated(lrec, perf, workload, options):
    script = (f"until {workload('paced_faults')} 6000 12; echo; set -- perf.data.2*; "
              "test $# -ge 2; do :; done")
    rounds = lrec(*FAULTS, *SUMMARY, *options, "-m", "4M", "sh", "-c", script).stdout.count("\n")
    assert len(segments()) >= 3 and not os.path.exists("perf.data")
    assert not (Path.home() / ".debug").exists()
    times, named, identified = [], 0, []
    for path in segments():
        capture = perfdata.load(path)
        assert path.stat().st_mode & 0o777 == 0o600
        assert {"CLOCK_DATA", "CLOCKID", "EVENT_DESC"} <= set(capture.features)
        times += [(sample.tid, sample.time) for sample in capture.samples]
        lines = [line[::2] for line in perf.fields("comm,ip,sym", file=path)]
        named += lines.count(["paced_faults", "touch_page"])
        if ["paced_faults", "touch_page"] in lines:
            identified.append(workload("paced_faults") in perf.read("buildid-list", file=path))
    # A switch does not wait long for a build id that is still being read.
    assert identified[-1] and identified == sorted(identified)
    assert named == 6000 * rounds
    assert len(set(times)) == len(times) == summary()["events"][0]["count"]
    assert summary()["segments"]["written"] == len(segments())


@pytest.mark.parametrize("flight", [False, True])
def test_each_segment_reads_the_wall_clock_again(lrec, flight):
    """It may have been set since. A snapshot's samples are those of its end."""
    recorder = start_switching(lrec, *["--overwrite"] * flight)
    asked, made = [], []
    for _ in range(3):
        asked.append((time.monotonic_ns(), time.time_ns()))
        made.append(switch(recorder))
    recorder.stop()
    for (monotonic, wall), path in zip(asked, made if flight else made[1:]):
        clock = perfdata.load(path).features["CLOCK_DATA"]
        assert monotonic < clock.clock_ns and wall < clock.wall_ns


def test_intervals_do_not_drift(lrec):
    """A clock that drifts counts from the last switch, so it never makes up for a late one."""
    recorder = start_ready(lrec, *FAULTS, "--switch-output=200ms", *SUMMARY, "sleep", 600)

    def catches_up():
        recorder.send_signal(signal.SIGSTOP)
        time.sleep(0.3)
        made = len(segments())
        recorder.send_signal(signal.SIGCONT)
        recorder.wait_for(lambda: len(segments()) >= made + 2)
        late, following = (path.stat().st_mtime for path in segments()[made:made + 2])
        return following - late < 0.15

    recorder.wait_for(catches_up, "a short interval after a late switch")
    recorder.stop()
    assert len(segments()) <= summary()["duration_seconds"] / 0.2 + 1


@pytest.mark.plain
@pytest.mark.parametrize("options", [[], ["-z"]])
def test_branch_stacks_go_through_rotation(lrec, perf, workload, options):
    recorder = start_ready(lrec, "-e", "cycles:u", "-b", *SUMMARY, "--switch-output", *options,
                           "-F", 999, workload("spin"), 600000,
                           env={"LD_PRELOAD": workload("libfakepmu.so")})
    for _ in range(2):
        recorder.wait_for(lambda: "spin_" in perf.script("-F", "brstacksym", file=switch(recorder)))
    recorder.stop()
    captures = [perfdata.load(path) for path in segments()]
    samples = [sample for capture in captures for sample in capture.samples]
    assert all("BRANCH_STACK" in capture.features for capture in captures)
    assert len(samples) == summary()["samples"] and {len(s.branches) for s in samples} == {6}


def test_an_event_switches(lrec, workload):
    control = Control()
    recorder = start_ready(lrec, "-e", "cpu-clock", "--switch-output-event",
                           "major-faults/period=1/", control.option, "sh", "-c",
                           f"{workload('major_faults')} 1; exec sleep 60")
    recorder.wait_for(segments)
    control.send("stop\n")
    recorder.wait()
    assert len(segments()) >= 2


def test_sigusr2_without_switching_is_said(lrec):
    recorder = start_ready(lrec, *FAULTS, "sleep", 60)
    recorder.send_signal(signal.SIGUSR2)
    recorder.wait_for(lambda: "SIGUSR2 does nothing" in recorder.stderr)
    recorder.stop()
    assert not segments()


def test_timestamp_filename_is_perfs_local_time(lrec):
    lrec(*FAULTS, "--timestamp-filename", "true", env={"TZ": "XXX-5"})
    path, = segments()
    stamped = time.mktime(time.strptime(path.suffix[1:15], "%Y%m%d%H%M%S"))
    assert abs(stamped - time.mktime(time.gmtime(time.time() + 5 * 3600)[:8] + (-1,))) < 60
    assert not os.path.exists("perf.data")


def test_switch_max_files_keeps_this_runs_newest(lrec):
    lrec(*FAULTS, "--timestamp-filename", "true")
    earlier = segments()
    recorder = start_switching(lrec, "--switch-max-files=2")
    made = [switch(recorder) for _ in range(4)]
    recorder.stop()
    assert segments() == [*earlier, made[-1], Path(summary()["output"])]


def test_max_total_deletes_by_time_and_only_segments(lrec, scratch):
    lrec(*FAULTS, "-o", "model", "true")
    model = Path("model").read_bytes().ljust(100_000, b"\0")
    oldest, newer = "perf.data.2099010100000000", "perf.data.2001010100000000"
    strangers = ["perf.data.old", "perf.data.123", "other.data.2000010100000000",
                 "perf.data.2000010100000000.gz"]
    for age, name in enumerate([newer, oldest, *strangers]):
        Path(name).write_bytes(model)
        os.utime(name, (1000 - age, 1000 - age))
    Path("perf.data.2000010100000001").write_text("not a capture")
    os.symlink("model", "perf.data.2000010100000002")
    os.mkfifo("perf.data.2000010100000003")
    before = set(os.listdir())
    lrec(*FAULTS, "--switch-output", "--max-total=150K", "true")
    assert before - set(os.listdir()) == {oldest}


def size_of_segments():
    total = 0
    for path in segments():
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def test_a_crash_loop_stays_within_max_total_and_leaves_segments(lrec, workload):
    for _ in range(5):
        recorder = start_ready(lrec, *FAULTS, "--switch-output=1h", "--max-total=150K",
                               "--checkpoint=10ms", "sh", "-c",
                               f"{workload('minor_faults')} 1500; exec sleep 60")
        recorder.wait_for(lambda: checkpointed_bytes() > 1500 * 32)
        recorder.wait_for(lambda: size_of_segments() <= 150 << 10, "old segments to go")
        recorder.stop(signal.SIGKILL)
    assert "kept the unfinished file" in recorder.stderr
    assert not os.path.exists("perf.data.old")
    assert 1 <= len(segments()) < 4


def test_the_hour_that_comes_twice_repeats_no_name_that_was_shipped(lrec):
    """What a crash leaves is named after the time of its last write."""
    recorder = start_switching(lrec, "--checkpoint=10ms")
    recorder.wait_for(lambda: checkpointed_bytes() > 1024)
    recorder.stop(signal.SIGKILL)
    os.rename("perf.data", "crashed")
    os.mkdir("store")
    for hour in 0, 1:
        shutil.copy("crashed", "perf.data")
        os.utime("perf.data", (calendar.timegm((2025, 10, 26, hour, 30, 0)),) * 2)
        lrec(*FAULTS, "--ship", 'mv "$1" store/', "true", env={"TZ": "CET-1CEST,M3.5.0,M10.5.0/3"})
    assert len(list(Path("store").glob("perf.data.20251026023000*"))) == 2


@pytest.mark.parametrize("options", [[], ["-z"]])
def test_a_killed_flight_recorder_leaves_no_empty_segment(lrec, options):
    start_ready(lrec, *FAULTS, "--overwrite", *options, "sleep", 60).stop(signal.SIGKILL)
    done = lrec(*FAULTS, "--overwrite", "true")
    assert "which held no samples" in done.stderr and os.listdir() == ["perf.data"]


def test_a_crashed_file_with_data_past_its_checkpoint_is_kept(lrec):
    start_ready(lrec, *FAULTS, "--overwrite", "sleep", 60).stop(signal.SIGKILL)
    with open("perf.data", "ab") as file:
        file.write(b"x" * 8192)
    lrec(*FAULTS, "--overwrite", "true")
    assert len(segments()) == 1


@pytest.mark.parametrize("options", [["--switch-events", "--no-sideband"], []])
def test_a_crashed_file_whose_records_are_not_samples_is_kept(lrec, options):
    recorder = start_ready(lrec, "-e", "dummy", *options, "--switch-output=1h", "--checkpoint=10ms",
                           "sh", "-c", "until test -e stop; do sleep 0.01; done; exec sleep 60")
    recorder.wait_for(lambda: checkpointed_bytes() > 2048)
    Path("stop").touch()
    recorder.stop(signal.SIGKILL)
    done = lrec("-e", "dummy", "--switch-output=1h", "true")
    assert "kept the unfinished file" in done.stderr and len(segments()) == 2


def test_a_finished_file_is_not_taken_for_a_segment(lrec):
    lrec(*FAULTS, "true")
    earlier = Path("perf.data").read_bytes()
    lrec(*FAULTS, "--switch-output", "--max-total=1", "true")
    assert Path("perf.data.old").read_bytes() == earlier and len(segments()) == 1


def test_a_second_lrec_is_refused_before_and_after_a_switch(lrec):
    recorder = start_switching(lrec)
    for _ in range(2):
        assert "another lrec is writing" in lrec("touch", "ran", status=255).stderr
        switch(recorder)
    recorder.stop()
    assert len(segments()) == 3 and not os.path.exists("ran")


def test_a_file_deleted_underneath_does_not_end_the_recording(lrec):
    recorder = start_switching(lrec)
    os.unlink("perf.data")
    recorder.send_signal(signal.SIGUSR2)
    recorder.wait_for(lambda: "moved or deleted" in recorder.stderr)
    recorder.stop()
    assert len(segments()) == 1


@pytest.mark.parametrize("hook", ['cp -t shipped --', 'cp -- "$1" shipped/'])
def test_the_hook_gets_each_complete_segment_as_an_argument(lrec, hook):
    name = "-a $(touch run) 'b\"; touch run"
    os.mkdir("shipped")
    recorder = start_switching(lrec, f"--output={name}", "--on-segment", hook)
    switch(recorder)
    recorder.stop()
    assert len(segments(name)) == 2 == summary()["segments"]["hooks_succeeded"]
    for path in segments(name):
        assert (Path("shipped") / path).read_bytes() == path.read_bytes()
    assert not os.path.exists("run")


NOTE = """#!/bin/sh
printf '[%s]' "$@" >>args
touch "noted"
"""


@pytest.mark.parametrize("hook, args", [
    ("./note;", []), ("./note &", []), ("./note # it's a note", []), ("./note # of $1", []),
    ("./note ; # one\n\n# two\n", []), ("true && ./note a &\n", ["a"]), ("./note; status=$?", []),
    ("./note >log 2>&1;", []), ("./note &>log", []), ("./note a \\\n", ["a"]),
    ("X=1 ./note a#b $# '; #' \\;", ["a#b", "1", "; #", ";"]),
    ('./note "$(echo "a #b")" `echo c` $((1 << 2)) ${x:- #d}', ["a #b", "c", "4", "#d"]),
    ("if true; then :; fi; ./note done", ["done"]), ('(./note "${1}") # as it is', []),
    ('{ cmp -s - perf.data && ./note perf.data; } <', []), ("sh <<E\n./note $1\nE", [])])
def test_the_path_is_the_last_argument_of_the_last_program(lrec, hook, args):
    Path("note").write_text(NOTE)
    Path("note").chmod(0o755)
    done = lrec(*FAULTS, *SUMMARY, "--on-segment", hook, "true")
    assert "hook" not in done.stderr and "--on-segment" not in done.stderr
    wait_until(Path("noted").exists)
    assert Path("args").read_text() == "".join(f"[{arg}]" for arg in [*args, "perf.data"])
    assert summary()["segments"]["hooks_succeeded"] == 1


@pytest.mark.parametrize("hook, output", [
    ("eval 'echo $1 >out'", "perf.data\n"), ("(echo ran >out)", "ran\n"),
    ("for path; do echo $path; done >out", "perf.data\n"), ("cat >out <<E\nran\nE", "ran\n")])
def test_a_hook_with_no_place_for_the_path_runs_as_it_is_and_says_so(lrec, hook, output):
    assert 'write "$1" where' in lrec(*FAULTS, "--on-segment", hook, "true").stderr
    assert Path("out").read_text() == output


@pytest.mark.parametrize("hook", ["true &&", "true |", "# nothing", "X=1", ">log"])
def test_the_path_is_never_run(lrec, hook):
    os.mkdir("bin")
    Path("bin/perf.data").write_text("#!/bin/sh\ntouch ran\n")
    Path("bin/perf.data").chmod(0o755)
    done = lrec(*FAULTS, "--on-segment", hook, "true", env={"PATH": "bin:" + os.environ["PATH"]})
    assert "failed" in done.stderr or 'write "$1" where' in done.stderr
    assert not os.path.exists("ran")


def test_a_failing_hook_is_reported_and_changes_nothing(lrec):
    done = lrec(*FAULTS, *SUMMARY, "--on-segment", 'test -s "$1" && exit 7', "true")
    assert "the hook for perf.data failed with status 7" in done.stderr
    assert summary()["segments"]["hooks_failed"] == 1


def test_a_slow_hook_never_stalls_and_deleted_segments_are_counted(lrec):
    recorder = start_switching(lrec, "--switch-max-files=1", "--on-segment",
                               'echo "$1" >>seen; until test -e go; do sleep 0.02; done')
    made = [switch(recorder) for _ in range(4)]
    recorder.wait_for(lambda: recorder.stderr.count("deleted before its hook") == 3)
    seen = recorder.wait_for(lambda: os.path.exists("seen") and Path("seen").read_text())
    assert "still running" in recorder.stderr and seen.split() == [made[0].name]
    Path("go").touch()
    recorder.wait_for(lambda: made[3].name in Path("seen").read_text())
    recorder.stop()
    assert summary()["segments"]["deleted_before_hook"] >= 3


def test_hooks_cannot_pile_up(lrec):
    recorder = start_ready(lrec, *FAULTS, *SUMMARY, "--switch-output=10ms", "--on-segment",
                           'until test -e go; do sleep 0.05; done; : "$1"', "sleep", 60)
    recorder.wait_for(lambda: "goes without" in recorder.stderr)
    children = [pid for task in Path(f"/proc/{recorder.pid}/task").iterdir()
                if (task / "comm").read_text() in ("lrec\n", "lrec-hook\n")
                for pid in (task / "children").read_text().split()]
    assert len(children) == 2
    Path("go").touch()
    recorder.stop()
    counts = summary()["segments"]
    assert counts["hooks_not_run"] >= 1
    assert counts["hooks_not_run"] + counts["hooks_succeeded"] >= counts["written"] - 1


@pytest.mark.parametrize("options,cause", [
    (["--switch-output=5"], "'5' is not"), (["--switch-output=1ms"], "10ms or more"),
    (["--max-total=1G"], "--switch-output"), (["--overwrite", "--switch-output=1M"], "by size"),
    (["--checkpoint=0"], "above 0"), (["--on-segment= "], "empty")])
def test_mistakes_are_named(lrec, options, cause):
    assert cause in lrec(*options, "true", status=129).stderr


def test_a_segment_reads_on_another_machine_and_has_wall_clock_times(lrec, perf, workload):
    needs.root()
    shutil.copy(workload("minor_faults"), "app")
    started = time.time()
    lrec("-e", "cpu-clock:k,page-faults/period=1000/", "--switch-output=1h",
         "--no-no-buildid-cache", "--buildid-dir", "symbols", "./app", 50000)
    path, = segments()
    os.unlink("app")
    os.mkdir("elsewhere")
    for name in (path.name, "symbols"):
        os.rename(name, f"elsewhere/{name}")
    os.chdir("elsewhere")
    lines = perf.read("--buildid-dir", "symbols", "script", "-F", "ip,sym,dso", file=path,
                      mounts=["mount --bind /dev/null /proc/kallsyms",
                              "mount -t tmpfs tmpfs /sys/kernel"]).splitlines()
    assert any("touch_page" in line for line in lines)
    in_kernel = [line for line in lines if "[kernel.kallsyms]" in line]
    assert in_kernel and not any("[unknown]" in line for line in in_kernel)
    first = perf.script("-F", "tod,time", file=path, env={"TZ": "UTC"}).split()[:2]
    second = " ".join(first).partition(".")[0]
    assert abs(calendar.timegm(time.strptime(second, "%Y-%m-%d %H:%M:%S")) - started) < 30
    assert second[11:] in lrec("inspect", path, env={"TZ": "UTC"}).stdout


def test_a_size_below_what_opens_a_file_does_not_switch_without_end(lrec):
    done = lrec(*FAULTS, "--switch-output=1B", "--no-prune", "sleep", 0.3)
    assert done.stderr.count("files will be twice that") == 1
    # Each switch takes some 400 new bytes, and the command gives about 5,000.
    assert len(segments()) < 25


@pytest.mark.plain
def test_a_crashed_file_sheds_its_reserved_space_as_it_becomes_a_segment(lrec, workload):
    recorder = start_ready(lrec, *FAULTS, "--switch-output=1h", "--call-graph=dwarf", "--no-trim",
                           "-m", "16M", "sh", "-c",
                           f"{workload('paced_faults')} 1500 50; exec sleep 60")
    recorder.wait_for(lambda: checkpointed_bytes() > 1500 * 8192)
    recorder.stop(signal.SIGKILL)
    data = checkpointed_bytes()
    lrec(*FAULTS, "--switch-output", "true")
    assert data < segments()[0].stat().st_size < data + (4 << 20)
    samples = perfdata.load(segments()[0], unfinished=True).samples
    assert sum(sample.size for sample in samples) > data - (64 << 10)
