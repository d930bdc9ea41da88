"""--control, --ready-fd and -D."""
import os
import select

import pytest

from harness import needs, perfdata
from harness.production import Control, checkpointed_bytes, read_within, start_ready
from harness.scenes import FAULTS, summary


@pytest.fixture(autouse=True)
def can_record():
    needs.recording()


class Worker:
    """A recorded shell that takes a given number of faults on request."""

    def __init__(self, workload):
        for name in ("jobs", "done"):
            os.mkfifo(name)
        self.jobs, self.done = (open(name, "r+b", buffering=0) for name in ("jobs", "done"))
        self.command = ["sh", "-c", f"while read n; do {workload('minor_faults')} $n; echo; "
                        "done <jobs >done"]

    def fault(self, count):
        self.jobs.write(b"%d\n" % count)
        read_within(self.done.fileno(), 1)


def touches(perf):
    return [line[0] for line in perf.fields("event,ip,sym") if line[-1] == "touch_page"]


@pytest.mark.threads
def test_only_what_happens_while_enabled_is_sampled_and_it_has_symbols(lrec, perf, workload):
    control, worker = Control(), Worker(workload)
    recorder = start_ready(lrec, *FAULTS, "-D", -1, control.option, "--summary", "summary.json",
                           *worker.command)
    worker.fault(1000)
    control.send("enable\n")
    worker.fault(30)
    control.send("disable\n\0")
    worker.fault(2000)
    control.send("enable\0")
    worker.fault(4)
    control.send("ping\n")
    control.send("stop\n")
    recorder.wait(0)
    assert len(touches(perf)) == 34
    assert summary()["ended_by"] == "control"
    assert recorder.stderr.count("Events enabled") == recorder.stderr.count("Events disabled") == 2


def test_one_event_is_switched_by_name(lrec, perf, workload):
    control, worker = Control(), Worker(workload)
    recorder = start_ready(lrec, "-e", "page-faults,minor-faults", "-c", 1, control.option,
                           *worker.command)
    control.send("disable page-faults\n")
    control.send("enable nosuch\n")
    control.send("evlist -F\n")
    worker.fault(10)
    control.send("stop\n")
    recorder.wait(0)
    assert touches(perf) == ["minor-faults:"] * 10
    for line in ("Event page-faults disabled", "no event named 'nosuch'",
                 "minor-faults: sample_period=1"):
        assert line in recorder.stderr


def test_descriptors_unknown_commands_and_hang_up(lrec):
    (theirs, ctl), (ack, their_ack) = os.pipe(), os.pipe()
    recorder = start_ready(lrec, *FAULTS, f"--control=fd:{theirs},{their_ack}", "sleep", 60,
                           pass_fds=[theirs, their_ack])
    os.write(ctl, b"frobnicate\n" + b"x" * 5000 + b"\npi")
    os.write(ctl, b"ng\n")
    assert read_within(ack, 64) == b"ack\n\0"
    assert "'frobnicate' is not a command" in recorder.stderr
    os.close(ctl)
    assert not select.select([ack], [], [], 0.2)[0]
    recorder.stop()
    assert perfdata.load().samples
    for fd in (theirs, ack, their_ack):
        os.close(fd)


@pytest.mark.parametrize("option,cause", [
    ("--control=fifo:missing", "not a FIFO"), ("--control=fd:77", "77 is not open"),
    ("--control=tcp:1", "fifo:CTL"), ("--ready-fd=77", "77 is not open"),
    ("--delay=20-10", "must rise"), ("--delay=-2", "ranges"), ("--delay=soon", "whole number")])
def test_mistakes_are_named(lrec, scratch, option, cause):
    assert cause in lrec(option, "true", status=129).stderr
    assert not list(scratch.iterdir())


def test_ready_fd_ends_with_the_file_in_place_and_is_not_the_commands(lrec):
    ours, theirs = os.pipe()
    recorder = lrec.start(*FAULTS, "--ready-fd", theirs, "sleep", 60, pass_fds=[theirs])
    os.close(theirs)
    assert read_within(ours, 8) == b"\n"
    assert os.path.exists("perf.data")
    assert read_within(ours, 8) == b""
    recorder.stop()
    os.close(ours)


def test_ready_fd_stays_silent_when_recording_never_begins(lrec):
    ours, theirs = os.pipe()
    lrec("--ready-fd", theirs, "no-such-command", pass_fds=[theirs], status=127)
    os.close(theirs)
    assert read_within(ours, 8) == b""
    os.close(ours)


def test_a_delay_leaves_out_the_start_and_keeps_names(lrec, perf, workload):
    recorder = lrec.start(*FAULTS, "-D", 700, workload("paced_faults"), 10 ** 7, 2)
    recorder.wait_for(lambda: "Events enabled" in recorder.stderr)
    recorder.wait_for(lambda: checkpointed_bytes() > 2000)
    recorder.stop()
    capture = perfdata.load()
    assert capture.samples[0].time > capture.of("MMAP2")[0].time
    assert {tuple(line[::2]) for line in perf.fields("comm,ip,sym")} == {
        ("paced_faults", "touch_page")}


def test_ranges_end_the_recording_after_the_last(lrec, workload):
    done = lrec(*FAULTS, "-D", "0-100,400-500", workload("paced_faults"), 10 ** 7, 2)
    states = [line.split()[-1] for line in done.stderr.splitlines() if "Events" in line]
    assert states == ["disabled", "enabled", "disabled", "enabled", "disabled"]
    assert perfdata.load().samples


def test_a_flood_of_requests_does_not_hold_up_the_end(lrec, shell):
    os.mkfifo("ctl")
    shell.start("sh", "-c", "exec yes ping >ctl")
    lrec(*FAULTS, "--control=fifo:ctl", "--duration=200ms", "sleep", 60)
    assert perfdata.load().samples
