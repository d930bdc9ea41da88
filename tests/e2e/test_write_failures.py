"""Full disks, limits, I/O errors and stalls."""
import errno
import os
import resource
import signal
import time
from collections import Counter
from pathlib import Path

import pytest

from harness import needs, perfdata
from harness.process import alive
from harness.production import disk, segments, start_ready
from harness.scenes import FAULTS, IO_MODES, start_waiting, summary

SUMMARY = ("--summary", "summary.json")


@pytest.fixture(autouse=True)
def can_record():
    needs.recording()


@pytest.fixture
def endless(workload):
    return f"exec {workload('paced_faults')} 100000000 200"


def check_what_fitted(perf, room):
    capture, figures = perfdata.load(), summary()
    event, = figures["events"]
    assert room * 0.85 < capture.size <= room
    assert figures["valid"] and figures["bytes"]["file"] == capture.size
    assert event["samples"] == len(capture.samples)
    # The kernel counts a fault just before it samples it, and may be stopped in between.
    assert 0 <= event["count"] - event["samples"] - event["lost"] - figures[
        "samples_not_written"] <= 1
    assert len(perf.fields("tid", allow="lost")) == len(capture.samples)
    assert "touch_page" in perf.report(allow="lost")


def on_small_disk(lrec, shell, size, *args):
    """Records onto a tmpfs that only lrec sees, and copies out what it leaves there."""
    needs.root()
    os.mkdir("disk")
    return shell.run("sh", "-c", '"$@"; status=$?; cp -a disk/. .; exit $status', "sh", lrec.path,
                     "-o", "disk/perf.data", *SUMMARY, *args, status=255,
                     mounts=[f"mount -t tmpfs -o size={size} tmpfs disk"])


@pytest.mark.threads
@pytest.mark.parametrize("size,options", [
    (300 << 10, []), (300 << 10, ["--io=sync", "--checkpoint=10ms"]), (100 << 10, ["-z"]),
    (5 << 20, ["--call-graph=dwarf", "--no-trim"])])
def test_a_full_disk_leaves_a_valid_file(lrec, shell, perf, endless, size, options):
    done = on_small_disk(lrec, shell, size, *FAULTS, *options, "sh", "-c", endless)
    assert "No space left on device" in done.stderr and "holds what fitted" in done.stderr
    assert "may be unnamed" not in done.stderr
    check_what_fitted(perf, size)


def record_in_one_round(lrec, shell, size, *args, command):
    """lrec is stopped meanwhile, so all the samples reach the writer before any sideband."""
    script = f"kill -STOP $PPID; {command}; kill -CONT $PPID"
    return on_small_disk(lrec, shell, size, *FAULTS, "-m", "16M", *args, "sh", "-c", script)


@pytest.mark.parametrize("size,options", [(300 << 10, []), (300 << 10, ["--no-prune"]),
                                          (100 << 10, ["-z"]), (200 << 10, ["-z9"])])
def test_samples_before_the_cut_have_their_names(lrec, shell, perf, workload, size, options):
    done = record_in_one_round(lrec, shell, size, *options,
                               command=f"{workload('minor_faults')} 100000")
    assert "holds what fitted" in done.stderr and "may be unnamed" not in done.stderr
    seen = Counter(map(tuple, perf.fields("comm,ip,sym")))
    (comm, _, symbol), count = seen.most_common(1)[0]
    assert (comm, symbol) == ("minor_faults", "touch_page") and count > 1000


def test_sideband_that_cannot_fit_is_said(lrec, shell):
    done = record_in_one_round(lrec, shell, 40 << 10,
                               command="for i in $(seq 300); do /bin/true; done")
    assert "holds what fitted" in done.stderr and "may be unnamed" in done.stderr
    assert len(perfdata.load().samples) == summary()["samples"] > 100


@pytest.mark.parametrize("size", [2000 << 10, 2060 << 10])
def test_a_full_disk_cuts_no_sample_that_spans_two_compressed_records(lrec, shell, perf, workload,
                                                                      size):
    """Three of these stacks fill two records, and the sizes are one record apart."""
    done = on_small_disk(lrec, shell, size, *FAULTS, "-z", "-N", "--call-graph=dwarf,40000",
                         "--per-thread", "-m", "8M", workload("noisy_stack"), 100)
    assert "holds what fitted" in done.stderr and "count only" not in done.stderr
    assert len(perf.fields("comm")) == len(perfdata.load().samples) == summary()["samples"] > 0


def test_a_full_disk_leaves_only_valid_segments(lrec, shell, endless):
    on_small_disk(lrec, shell, 500 << 10, *FAULTS, "--switch-output=50ms", "sh", "-c", endless)
    assert segments() and not os.path.exists("perf.data")
    assert sum(len(perfdata.load(path).samples) for path in segments()) == summary()["samples"]


def test_a_disk_that_is_full_at_the_start_runs_nothing_and_keeps_the_old_file(lrec, shell):
    needs.root()
    os.mkdir("disk")
    done = shell.run("sh", "-c", 'echo old >disk/perf.data; "$@"; echo $?; ls -A disk; cat disk/*',
                     "sh", lrec.path, "-o", "disk/perf.data", "touch", "ran",
                     mounts=["mount -t tmpfs -o size=4k tmpfs disk"])
    assert done.stdout.split() == ["255", "perf.data", "old"] and not os.path.exists("ran")
    assert "No space left on device" in done.stderr


@pytest.mark.parametrize("io", IO_MODES)
def test_ulimit_f_leaves_a_valid_file_and_ends_the_command(lrec, perf, endless, io):
    recorder, pid = start_waiting(lrec, *FAULTS, *SUMMARY, f"--io={io}", "-N", then=endless,
                                  limits={resource.RLIMIT_FSIZE: 200_000})
    assert "ulimit -f" in recorder.wait(255).stderr
    assert not alive(pid)
    check_what_fitted(perf, 200_000)


@pytest.mark.plain
@pytest.mark.parametrize("code", [errno.EIO, errno.EDQUOT])
def test_a_failing_disk_leaves_a_valid_file(lrec, perf, workload, endless, code):
    done = lrec(*FAULTS, *SUMMARY, "--io=sync", "--checkpoint=20ms", "sh", "-c", endless,
                env=disk(workload, fail=f"400000,{code}"), status=255)
    assert os.strerror(code) in done.stderr and os.strerror(code) in summary()["error"]
    check_what_fitted(perf, 400_000)


def test_a_failure_leaves_a_p_target_alone(lrec, shell, workload):
    target = shell.start(workload("paced_faults"), 10 ** 8, 200)
    lrec(*FAULTS, "-p", target.pid, "-N", limits={resource.RLIMIT_FSIZE: 100_000}, status=255)
    assert target.running() and perfdata.load().samples


@pytest.mark.parametrize("options", [[], ["-z"], ["-z9"], ["--checkpoint=10ms", "-g"]])
def test_max_size_is_never_passed_and_is_no_failure(lrec, perf, endless, options):
    recorder, pid = start_waiting(lrec, *FAULTS, *SUMMARY, "--max-size=100K", *options,
                                  then=endless)
    sizes = []
    recorder.wait_for(lambda: sizes.append(Path("perf.data").exists() and
                                           os.path.getsize("perf.data")) or not recorder.running())
    recorder.wait(0)
    assert max(sizes) <= 100 << 10 and not alive(pid)
    assert summary()["ended_by"] == "max-size"
    check_what_fitted(perf, 100 << 10)


def test_a_max_size_with_no_room_is_refused(lrec, scratch):
    assert "allow at least" in lrec("--max-size=1K", "true", status=255).stderr
    assert not list(scratch.iterdir())


@pytest.mark.plain
def test_a_stalled_disk_bounds_memory_and_counts_loss_exactly(lrec, workload, scratch):
    recorder = start_ready(
        lrec, *FAULTS, *SUMMARY, "--io=sync", "--call-graph=dwarf,32768", "--no-trim", "-m", "4M",
        "--fail-on-loss", "sh", "-c",
        f"touch stall; {workload('paced_faults')} 9000 20; rm stall",
        env=disk(workload, stall=scratch / "stall"))
    assert "--fail-on-loss" in recorder.wait(255).stderr
    figures = summary()
    event, = figures["events"]
    assert event["lost"] > 0 and event["samples"] + event["lost"] == event["count"]
    assert len(perfdata.load().samples) == event["samples"]
    assert figures["recorder"]["peak_rss_bytes"] < (64 + 8 << 20) + (8 << 20) * os.cpu_count()


@pytest.mark.plain
def test_a_signal_stops_lrec_on_a_stalled_disk(lrec, workload, scratch):
    recorder = start_ready(lrec, *FAULTS, "--io=sync", "sleep", 60,
                           env=disk(workload, stall=scratch / "stall"))
    (scratch / "stall").touch()
    recorder.send_signal(signal.SIGTERM)
    signalled = time.monotonic()
    assert "gave up" in recorder.wait(255).stderr
    assert time.monotonic() - signalled < 10
    assert perfdata.load(unfinished=True).attrs


def test_fail_on_loss_passes_without_loss(lrec):
    assert "0 records lost" in lrec(*FAULTS, "--fail-on-loss", "true").stderr


def test_unread_messages_stop_neither_the_recording_nor_a_signal(lrec):
    source, sink = os.pipe2(os.O_NONBLOCK)
    os.write(sink, bytes(1 << 20))
    os.set_blocking(sink, True)
    recorder = start_ready(lrec, *FAULTS, "--switch-output=10ms", "sleep", 60, stderr=sink)
    recorder.wait_for(lambda: len(segments()) > 5)
    recorder.stop(signal.SIGTERM)
    assert all(perfdata.load(path).attrs for path in segments())
    os.close(source)
    os.close(sink)


def test_ulimit_f_on_a_snapshot_is_a_failure(lrec, endless):
    done = lrec(*FAULTS, "--overwrite", "--switch-output=200ms", "sh", "-c", endless,
                limits={resource.RLIMIT_FSIZE: 50_000}, status=255)
    assert "ulimit -f" in done.stderr


def test_a_max_size_that_would_cut_a_snapshot_is_refused(lrec):
    assert "newest samples" in lrec("--overwrite", "--max-size=100K", "true", status=129).stderr


def test_build_ids_that_outgrow_max_size_are_no_failure(lrec, workload):
    programs = [Path("d" * 200 + str(index)) for index in range(12)]
    for index, program in enumerate(programs):
        program.write_bytes(Path(workload("minor_faults")).read_bytes() + bytes(index))
        program.chmod(0o755)
    script = "".join(f"./{program} 1; " for program in programs) + "exec sleep 0.1"
    lrec("-e", "page-faults", "-c", 10, "-N", "sh", "-c", script)
    limit = perfdata.load().size - 1500
    lrec("-e", "page-faults", "-c", 10, "-N", f"--max-size={limit}", "sh", "-c", script)
    assert perfdata.load().size <= limit and perfdata.load().samples


def test_a_file_that_cannot_be_renamed_is_still_reported_valid(lrec, scratch):
    needs.root()
    needs.paranoid(2)
    os.mkdir("out")
    os.chmod("out", 0o777)
    recorder = start_ready(lrec, *FAULTS, *SUMMARY, "-o", "out/p", "--switch-output", "sleep", 60,
                           nobody=True)
    os.chmod("out", 0o555)
    recorder.send_signal(signal.SIGUSR2)
    assert "cannot rename" in recorder.wait(255).stderr and "moved" not in recorder.stderr
    assert summary()["valid"] and summary()["samples"] == len(perfdata.load("out/p").samples)


def test_an_earlier_file_that_cannot_move_is_refused_before_the_command(lrec):
    needs.root()
    for name in ("perf.data", "other"):
        Path(name).write_text("earlier")
    done = lrec("touch", "ran", mounts=["mount --bind other perf.data"], status=255)
    assert "mount point" in done.stderr and not os.path.exists("ran")


@pytest.mark.parametrize("options", [["--summary=perf.data.old"], ["-o", "-", "--ready-fd=1"]])
def test_nothing_else_is_written_into_a_capture(lrec, options):
    assert "capture" in lrec(*options, "true", status=129).stderr


def test_max_total_makes_room_on_a_disk_that_is_full_at_the_start(lrec, shell):
    needs.root()
    lrec(*FAULTS, "-o", "model", "true")
    os.mkdir("disk")
    shell.run("sh", "-c", 'for n in 1 2 3; do cat model /dev/zero | head -c 100K '
              '>disk/p.200001010000000$n; done; "$@"', "sh", lrec.path, *FAULTS, "-o", "disk/p",
              "--switch-output", "--max-total=150K", "true",
              mounts=["mount -t tmpfs -o size=300k tmpfs disk"])


@pytest.mark.plain
def test_a_signal_during_the_start_leaves_nothing_behind(lrec, workload, scratch):
    (scratch / "stall").touch()
    recorder = lrec.start(*FAULTS, "--io=sync", "touch", "ran",
                          env=disk(workload, stall=scratch / "stall"))
    # The command is forked right after lrec has taken over its signals.
    recorder.child()
    recorder.send_signal(signal.SIGTERM)
    (scratch / "stall").unlink()
    recorder.wait(-signal.SIGTERM)
    assert not list(scratch.iterdir())
