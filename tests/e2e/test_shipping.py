"""--ship, what retention says about segments that were not shipped, and a disk that fills."""
import os
import re
import signal
import stat
import time
from pathlib import Path

import pytest

from harness import needs, perfdata, wait_until
from harness.process import alive
from harness.production import read_metrics, segments, start_ready, switch
from harness.scenes import FAULTS, IO_MODES, summary

REPORTS = ("--summary=summary.json", "--metrics=lrec.prom")
UPLOAD = 'echo "$1" >>tried; cp "$1" store/'


@pytest.fixture(autouse=True)
def can_record():
    needs.recording()


def start(lrec, *options, **settings):
    return start_ready(lrec, *FAULTS, *REPORTS, "--switch-output", *options, "sleep", 600,
                       **settings)


def lines(name):
    return Path(name).read_text().split() if os.path.exists(name) else []


def is_marked(path):
    return bool(os.stat(path).st_mode & stat.S_ISVTX)


def old_segments(lrec, count, size=0):
    """As an earlier run would have left them, oldest first."""
    lrec(*FAULTS, "-o", "model", "true")
    paths = [Path(f"perf.data.20010101{index:08}") for index in range(count)]
    for index, path in enumerate(paths):
        path.write_bytes(Path("model").read_bytes().ljust(size, b"\0"))
        path.chmod(0o600)
        os.utime(path, (1000 + index, 1000 + index))
    return paths


def test_segments_whose_hook_failed_are_named_and_counted_when_deleted(lrec):
    recorder = start(lrec, "--switch-max-files=2", "--on-segment", "false")
    made = []
    for _ in range(5):
        made.append(switch(recorder))
        recorder.wait_for(lambda: f"the hook for {made[-1]} failed" in recorder.stderr)
    recorder.stop()
    assert re.findall(r"(\S+) was deleted before its hook had succeeded",
                      recorder.stderr) == list(map(str, made[:4]))
    assert summary()["segments"]["deleted_before_hook"] == 4
    assert read_metrics()["lrec_segments_deleted_before_hook_total"] == 4
    assert read_metrics()["lrec_segments_unshipped"] == 2


def test_on_segment_neither_marks_nor_counts_what_it_shipped(lrec):
    recorder = start(lrec, "--switch-max-files=2", "--on-segment", "true")
    for done in range(1, 3):
        switch(recorder)
        recorder.wait_for(lambda: read_metrics()["lrec_hooks_succeeded_total"] == done)
    recorder.stop()
    counts = summary()["segments"]
    assert (counts["deleted"], counts["deleted_before_hook"], counts["unshipped"]) == (1, 0, 0)
    assert not any(map(is_marked, segments()))


@pytest.mark.threads
@pytest.mark.parametrize("command", [UPLOAD, UPLOAD.replace("cp", "mv")])
def test_every_segment_arrives_through_an_outage_and_a_kill(lrec, command):
    recorder = start(lrec, "--ship", command, "--checkpoint=10ms")
    for _ in range(20):
        switch(recorder)
    recorder.wait_for(lambda: read_metrics()["lrec_segments_unshipped"] == 20)
    assert read_metrics()["lrec_oldest_unshipped_age_seconds"] > 0
    assert read_metrics()["lrec_hook_last_success_timestamp_seconds"] == 0
    recorder.stop(signal.SIGKILL)
    waiting = {path.name: path.read_bytes() for path in segments()}
    os.mkdir("store")
    done = lrec(*FAULTS, *REPORTS, "--switch-output", "--ship", command, "true")
    stored = {path.name: path.read_bytes() for path in Path("store").iterdir()}
    assert len(waiting) == 20 and waiting.items() < stored.items()
    assert "shipped" not in done.stderr and all(map(is_marked, segments()))
    metrics = read_metrics()
    assert metrics["lrec_segments_unshipped"] == metrics["lrec_oldest_unshipped_age_seconds"] == 0
    assert abs(metrics["lrec_hook_last_success_timestamp_seconds"] - time.time()) < 60
    assert metrics["lrec_segments_on_disk"] == len(segments())
    assert metrics["lrec_disk_bytes"] == sum(path.stat().st_size for path in segments())


def test_what_is_shipped_stays_so_after_a_kill_and_needs_no_other_file(lrec, perf):
    os.mkdir("store")
    os.mkdir("out")
    options = ("-o", "out/perf.data", "--ship", UPLOAD)
    recorder = start(lrec, *options)
    first = switch(recorder)
    recorder.wait_for(lambda: is_marked(first))
    recorder.stop(signal.SIGKILL)
    lrec(*FAULTS, *options, "true")
    assert sorted(lines("tried")) == sorted(map(str, Path("out").iterdir()))
    assert first.stat().st_mode & 0o777 == 0o600 and perf.evlist(file=first)


def test_a_backlog_goes_oldest_first_and_has_no_limit(lrec):
    backlog = old_segments(lrec, 100)
    backlog[0].chmod(0o1777)
    lrec(*FAULTS, *REPORTS, "--ship", 'echo "$1" >>tried', "true")
    assert lines("tried") == [*map(str, backlog), summary()["output"]]


def test_failures_are_tried_again_ever_more_slowly(lrec):
    recorder = start(lrec, "--ship", 'date +%s.%N >>times; test "$(wc -l <times)" -gt 2; exit $?; '
                     ': "$1"')
    made = switch(recorder)
    recorder.wait_for(lambda: is_marked(made))
    first, second, third = map(float, lines("times"))
    assert second - first >= 0.5 and third - second >= 1
    assert recorder.stderr.count(f"shipping {made} failed with status 1") == 2


def test_a_segment_that_always_fails_holds_up_no_other(lrec):
    bad, *good = old_segments(lrec, 4)
    recorder = start(lrec, "--ship", f'test "$1" != {bad}')
    recorder.wait_for(lambda: all(map(is_marked, good)))
    assert not is_marked(bad)


def test_the_end_gives_up_on_a_store_that_is_down_and_says_so(lrec):
    done = lrec(*FAULTS, *REPORTS, "--ship", "false", "true")
    assert "1 segment is not shipped yet" in done.stderr
    counts = summary()["segments"]
    assert (counts["hooks_failed"], counts["hooks_not_run"], counts["unshipped"]) == (3, 0, 1)


@pytest.mark.parametrize("trap", ["exit 0", ""], ids=["exits with 0", "ignores SIGTERM"])
def test_a_hung_command_is_ended_with_its_children_and_tried_again(lrec, trap):
    segment, = old_segments(lrec, 1)
    recorder = start(lrec, "--ship-timeout=500ms", "--ship",
                     f'test -s child && exit; trap "{trap}" TERM; '
                     '(trap "" TERM; exec sleep 600) & echo $! >child; wait; : "$1"')
    recorder.wait_for(lambda: is_marked(segment))
    assert f"shipping {segment} timed out after 500" in recorder.stderr
    wait_until(lambda: not alive(int(lines("child")[0])))
    recorder.stop()
    assert summary()["segments"]["hooks_timed_out"] >= 1


def test_a_second_signal_ends_the_command_and_leaves_its_segment_unshipped(lrec):
    segment, = old_segments(lrec, 1)
    recorder = start(lrec, "--ship", 'echo $$ >child; exec sleep 600; : "$1"')
    child = int(recorder.wait_for(lambda: lines("child"))[0])
    recorder.wait_for(lambda: os.kill(recorder.pid, signal.SIGTERM) or not recorder.running())
    wait_until(lambda: not alive(child))
    assert not is_marked(segment)


def test_max_total_takes_shipped_segments_first_and_names_the_others(lrec):
    old = old_segments(lrec, 5, 100_000)
    for shipped in old[2], old[4]:
        shipped.chmod(0o1600)
    recorder = start(lrec, "--max-total=250000", "--ship", "false")
    recorder.wait_for(lambda: "before it was shipped" in recorder.stderr)
    assert segments() == [old[3], old[4]]  # The newest always stays.
    assert re.findall(r"(\S+) was deleted before it was shipped",
                      recorder.stderr) == list(map(str, old[:2]))


def test_switch_max_files_takes_shipped_segments_first(lrec):
    recorder = start(lrec, "--switch-max-files=2", "--ship",
                     'test -e bad || echo "$1" >bad; test "$1" != "$(cat bad)"')
    bad, good = switch(recorder), switch(recorder)
    recorder.wait_for(lambda: is_marked(good))
    newest = switch(recorder)
    recorder.wait_for(lambda: segments() == [bad, newest])
    assert "was deleted before" not in recorder.stderr


@pytest.mark.parametrize("limit", ["--switch-max-files=1", "--max-total=1"])
def test_retention_waits_for_the_segment_that_is_being_shipped(lrec, limit):
    os.mkdir("store")
    recorder = start(lrec, limit, "--ship",
                     'touch began; until test -e go; do sleep 0.02; done; cp "$1" store/')
    first = switch(recorder)
    recorder.wait_for(Path("began").exists)
    second, third = switch(recorder), switch(recorder)
    recorder.wait_for(lambda: f"{second} was deleted before it was shipped" in recorder.stderr)
    assert segments() == [first, third]
    Path("go").touch()
    recorder.wait_for(lambda: segments() == [third] and is_marked(third))
    assert sorted(os.listdir("store")) == [first.name, third.name]
    assert recorder.stderr.count("was deleted before") == 1


def test_an_unshipped_segment_that_someone_removes_is_named(lrec):
    first, second = old_segments(lrec, 2)
    recorder = start(lrec, "--ship", 'touch began; exec sleep 600; : "$1"')
    recorder.wait_for(Path("began").exists)
    second.unlink()
    switch(recorder)
    recorder.wait_for(lambda: f"{second} is gone before it was shipped" in recorder.stderr)


def test_a_mark_that_is_refused_is_said_once_and_nothing_is_shipped_twice(lrec, workload):
    old_segments(lrec, 2)
    done = lrec(*FAULTS, "--ship", 'echo "$1" >>tried', "true", via=[workload("refuse"), "fchmod"])
    assert done.stderr.count("cannot mark") == 1
    assert lines("tried") == list(map(str, segments()))


@pytest.mark.parametrize("inotify", [True, False])
def test_max_total_follows_what_others_do_to_the_folder(lrec, workload, inotify):
    old = old_segments(lrec, 4, 100_000)
    os.rename(old[0], "aside")
    recorder = start(lrec, "--max-total=380000",
                     via=[] if inotify else [workload("refuse"), "inotify_init1"])
    made = [switch(recorder)]
    old[3].unlink()
    os.rename("aside", old[0])
    made += [switch(recorder), switch(recorder)]
    assert segments() == [*old[:3], *made]
    with open(old[2], "ab") as file:
        file.write(bytes(100_000))
    made += [switch(recorder), switch(recorder)]
    assert segments() == [*old[1:3], *made]


@pytest.mark.plain
def test_a_switch_looks_at_no_segment_that_stays(lrec):
    needs.program("strace")
    old = old_segments(lrec, 3)
    lrec(*FAULTS, *REPORTS, "--switch-output=20ms", "--max-total=1G", "sh", "-c",
         "until set -- perf.data.2*; test $# -gt 6; do sleep 0.02; done",
         via=["strace", "-f", "-o", "calls", "-e", "trace=openat"])
    assert Path("calls").read_text().count(old[1].name) == 1


def on_disk(lrec, shell, mount, before, *args, status=0):
    """Records onto a tmpfs that only lrec sees, and copies out what it leaves there."""
    needs.root()
    os.mkdir("disk")
    return shell.run("sh", "-c", f'{before}; "$@"; status=$?; cp -a disk/perf* .; exit $status',
                     "sh", lrec.path, "-o", "disk/perf.data", *REPORTS, *FAULTS, "-N", *args,
                     status=status, mounts=[f"mount -t tmpfs -o {mount} tmpfs disk"])


@pytest.mark.threads
@pytest.mark.parametrize("options", [[f"--io={io}", "--max-total=1G"] for io in IO_MODES] + [
    ["--switch-max-files=1000", "--checkpoint=10ms", "-z"]])
def test_a_disk_that_fills_costs_the_oldest_segments_and_no_sample(lrec, shell, workload, options):
    old = old_segments(lrec, 12, 40_000)
    done = on_disk(lrec, shell, "size=500k", "mv perf.data.* disk", "--switch-output=100ms",
                   *options, workload("paced_faults"), 6000, 20)
    deleted = re.findall(r"the disk is full, so the old segment disk/(\S+) was", done.stderr)
    assert 0 < len(deleted) == summary()["segments"]["deleted_for_room"] < len(old)
    assert deleted == list(map(str, old[:len(deleted)]))
    assert sum(len(perfdata.load(path).samples) for path in segments() if path not in old) == \
        summary()["events"][0]["count"] - summary()["lost"]["samples"]


@pytest.mark.parametrize("limit", ["--max-total=1G", "--switch-max-files=9"])
@pytest.mark.parametrize("mount", ["size=300k", "nr_inodes=4"])
def test_a_restart_on_a_full_disk_goes_on_and_takes_shipped_segments_first(lrec, shell, limit,
                                                                           mount):
    unshipped, shipped, newest = old_segments(lrec, 3, 100 << 10)
    for path in shipped, newest:
        path.chmod(0o1600)
    on_disk(lrec, shell, mount, "mv perf.data.* disk", limit, "--ship", "true", "true")
    assert unshipped in segments() and shipped not in segments()
    assert summary()["valid"] and not summary()["segments"]["deleted_before_hook"]


def test_a_full_disk_deletes_nothing_without_a_retention_option(lrec, shell):
    old = old_segments(lrec, 3, 100 << 10)
    on_disk(lrec, shell, "size=300k", "mv perf.data.* disk", "--ship", "true", "true", status=255)
    assert segments() == old


def test_a_disk_that_one_segment_fills_ends_with_what_fitted(lrec, shell, workload):
    old_segments(lrec, 1, 100 << 10)
    done = on_disk(lrec, shell, "size=300k", "mv perf.data.* disk", "--switch-output",
                   "--max-total=1G", workload("paced_faults"), 10 ** 8, 200, status=255)
    assert "No space left on device" in done.stderr and "holds what fitted" in done.stderr
    last, = segments()
    assert len(perfdata.load(last).samples) == summary()["samples"] > 0


@pytest.mark.parametrize("options,cause", [
    (["--ship= "], "--ship: the command is empty"), (["--ship-timeout=1s"], "needs --ship"),
    (["--ship=a", "--on-segment=b"], "cannot go together"),
    (["--ship=a", "-o", "-"], "--ship needs a regular file")])
def test_mistakes_are_named(lrec, options, cause):
    assert cause in lrec(*options, "true", status=129).stderr
