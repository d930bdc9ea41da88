"""A signal while the output is behind."""
import os
import pty
import select
import signal
import time
from pathlib import Path

import pytest

from harness import needs, perfdata
from harness.production import checkpointed_bytes, disk, read_within
from harness.scenes import FAULTS, IO_MODES, start_waiting, summary

SUMMARY = ("--summary", "summary.json")
WAITING = "a second signal gives that up"


@pytest.fixture(autouse=True)
def can_record():
    needs.recording()


def check_figures(samples):
    """`samples` is how many a reader finds."""
    event, = summary()["events"]
    assert summary()["samples"] == event["samples"] == samples
    # The kernel counts a fault just before it samples it, and may be stopped in between.
    assert 0 <= event["count"] - event["lost"] - samples - summary()["samples_not_written"] <= 1


def behind_a_pipe(lrec, workload, *args, **options):
    source, sink = os.pipe()
    recorder, _ = start_waiting(lrec, *FAULTS, *SUMMARY, "-o", "-", "-m", "2M", *args, stdout=sink,
                                before=f"{workload('minor_faults')} 20000", **options)
    os.close(sink)
    return recorder, source


def read_the_rest(source):
    with open(source, "rb") as pipe:
        return pipe.read()


@pytest.mark.plain
def test_a_slow_reader_gets_everything(lrec, workload):
    """For longer than an output may stall. Both ways of writing share that time."""
    runs = [behind_a_pipe(lrec, workload, f"--io={io}", f"--summary={io}.json") for io in IO_MODES]
    taken = [b""] * len(runs)
    for recorder, _ in runs:
        recorder.send_signal(signal.SIGINT)
    for _ in range(10):
        time.sleep(0.5)
        taken = [data + read_within(source, 32768) for data, (_, source) in zip(taken, runs)]
    assert all(recorder.running() and WAITING in recorder.stderr for recorder, _ in runs)
    # Parsing one may take longer than the other would wait.
    taken = [data + read_the_rest(source) for data, (_, source) in zip(taken, runs)]
    for io, data, (recorder, _) in zip(IO_MODES, taken, runs):
        samples = perfdata.load(data).samples
        recorder.wait(-signal.SIGINT)
        os.rename(f"{io}.json", "summary.json")
        assert summary()["valid"] and not summary()["samples_not_written"]
        check_figures(len(samples))


def test_a_signal_that_arrives_twice_at_once_is_one_request(lrec, workload):
    recorder, source = behind_a_pipe(lrec, workload)
    recorder.send_signal(signal.SIGSTOP)
    for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGCONT):
        recorder.send_signal(number)
    recorder.wait_for(lambda: WAITING in recorder.stderr)
    assert len(perfdata.load(read_the_rest(source)).samples) >= 20000
    recorder.wait(-signal.SIGHUP)


def signal_twice(recorder):
    recorder.send_signal(signal.SIGINT)
    recorder.wait_for(lambda: WAITING in recorder.stderr)
    recorder.send_signal(signal.SIGINT)
    assert "at the second signal" in recorder.wait(255).stderr
    assert not summary()["valid"] and summary()["samples_not_written"] > 0
    assert "were not written" in recorder.stderr


@pytest.mark.threads
def test_a_second_signal_gives_up_a_pipe_and_counts_what_it_took(lrec, workload):
    needs.io_uring()  # which shows each part of a write
    recorder, source = behind_a_pipe(lrec, workload)
    signal_twice(recorder)
    Path("cut").write_bytes(read_the_rest(source))
    lrec("repair", "cut", "-o", "perf.data")
    check_figures(len(perfdata.load().samples))


@pytest.mark.plain
@pytest.mark.parametrize("options", [[], ["-z"]])
def test_a_file_that_is_given_up_counts_its_last_checkpoint(lrec, workload, scratch, options):
    os.mkfifo("go")
    faults = workload("minor_faults")
    recorder, _ = start_waiting(
        lrec, *FAULTS, *SUMMARY, *options, "--io=sync", "--checkpoint=20ms",
        before=f"{faults} 2000", then=f"read line <go; {faults} 2000; touch done; exec sleep 60",
        env=disk(workload, stall=scratch / "stall"))
    recorder.wait_for(lambda: checkpointed_bytes() > 2000)
    Path("stall").touch()
    Path("go").write_text("\n")
    recorder.wait_for(Path("done").exists)
    signal_twice(recorder)
    assert summary()["samples_not_written"] >= 2000
    # The disk may have stalled between a checkpoint's writes.
    header = Path("perf.data").read_bytes()[:104]
    needs.that(any(header[72:]), "the stall left the file without its features")
    check_figures(len(perfdata.load(unfinished=True).samples))


@pytest.mark.threads
@pytest.mark.parametrize("options", [[], ["--threads"]])
def test_a_signal_finishes_slow_compression_at_a_fast_level(lrec, perf, workload, options):
    """Level 19 is far behind, and the frames of both levels must decode as one stream."""
    recorder, _ = start_waiting(lrec, *FAULTS, *SUMMARY, "-z19", "--call-graph=dwarf,40000", "-N",
                                "-m", "8M", *options, before=f"{workload('noisy_stack')} 150")
    recorder.stop()
    assert summary()["valid"] and not summary()["samples_not_written"]
    check_figures(len(perfdata.load().samples))
    assert len(perf.fields("comm", allow="lost")) == summary()["samples"]


def test_a_terminal_shows_what_is_left(lrec, workload):
    terminal, theirs = pty.openpty()
    recorder, source = behind_a_pipe(lrec, workload, stderr=theirs, env={"TERM": "xterm"})
    recorder.send_signal(signal.SIGINT)
    shown = []
    recorder.wait_for(lambda: select.select([terminal], [], [], 0)[0] and (
        shown.append(os.read(terminal, 4096)) or b"left to write" in b"".join(shown)))
    read_the_rest(source)
    recorder.wait(-signal.SIGINT)
    os.close(terminal)
    os.close(theirs)
