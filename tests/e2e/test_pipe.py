"""The pipe format: -o -, FIFOs, and readers that are slow or gone."""
import os
import pty
import signal
import subprocess
import time

import pytest

from harness import needs, perfdata, wait_until
from harness.process import alive
from harness.production import read_within
from harness.scenes import FAULTS, IO_MODES, start_waiting, summary


@pytest.fixture(autouse=True)
def can_record():
    needs.recording()


@pytest.mark.parametrize("options", [[], ["-z"], ["--io=sync"], ["-e", "minor-faults"]])
def test_readers_take_the_stream(lrec, perf, workload, scratch, options):
    stream = lrec("-o", "-", "-m", "1M", *FAULTS, "-g", *options, workload("minor_faults"),
                  3000).stdout_bytes
    capture = perfdata.load(stream)
    assert capture.pipe and len(capture.samples) >= 3000
    assert not list(scratch.iterdir())
    (scratch / "stream").write_bytes(stream)
    with open("stream") as source:
        lines = perf.fields("event,ip,sym", file="-", stdin=source)
    assert sum(line[0] == "page-faults:" and line[-1] == "touch_page" for line in lines) == 3000
    with open("stream") as source:
        assert "touch_page" in perf.report(file="-", stdin=source)


def test_perf_script_prints_samples_while_lrec_still_records(lrec, shell, workload):
    needs.perf()
    source, sink = os.pipe()
    reader = shell.start("stdbuf", "-oL", "perf", "script", "-i", "-", stdin=source)
    recorder, _ = start_waiting(lrec, "-o", "-", *FAULTS, stdout=sink,
                                before=f"{workload('minor_faults')} 200")
    os.close(source)
    os.close(sink)
    recorder.wait_for(lambda: reader.stdout.count("touch_page") == 200, "live samples")
    recorder.stop()
    assert not reader.wait().stderr


def test_a_fifo_gets_the_pipe_format_and_stays_a_fifo(lrec, shell, workload, scratch):
    os.mkfifo("fifo")
    reader = shell.start("cat", "fifo")
    lrec("-o", "fifo", *FAULTS, workload("minor_faults"), 100)
    assert len(perfdata.load(reader.wait().stdout_bytes).samples) >= 100
    assert (scratch / "fifo").is_fifo()


def test_a_signal_ends_the_wait_for_a_fifos_reader(lrec):
    os.mkfifo("fifo")
    recorder = lrec.start("-o", "fifo", *FAULTS, "touch", "ran", ignore=[signal.SIGINT])
    recorder.child()
    recorder.stop(signal.SIGINT)
    assert not os.path.exists("ran")


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_the_commands_output_moves_to_stderr(lrec, name):
    done = lrec("-q", "-o", name, *FAULTS, "echo", "HELLO")
    assert done.stderr == "HELLO\n"
    assert perfdata.load(done.stdout_bytes).samples


def test_a_terminal_is_refused(lrec):
    master, terminal = pty.openpty()
    assert "terminal" in lrec("-o", "-", "true", stdout=terminal, status=129).stderr
    os.close(master)
    os.close(terminal)


def test_without_o_a_piped_stdout_is_the_commands(lrec):
    recorder = lrec.start(*FAULTS, "echo", "HELLO", stdout=subprocess.PIPE)
    assert recorder.wait().popen.stdout.read() == b"HELLO\n"
    assert perfdata.load().samples


@pytest.mark.parametrize("option", ["--switch-output", "--fsync", "--timestamp-filename"])
def test_what_needs_a_file_is_refused(lrec, option):
    assert option in lrec("-o", "-", option, "true", status=129).stderr


@pytest.mark.parametrize("io", IO_MODES)
def test_a_closed_pipe_is_an_error_that_ends_the_command(lrec, workload, io):
    source, sink = os.pipe()
    recorder, pid = start_waiting(lrec, "-o", "-", f"--io={io}", *FAULTS, stdout=sink,
                                  then=f"exec {workload('paced_faults')} 1000000 5")
    os.close(sink)
    assert read_within(source, 8) == b"PERFILE2"
    os.close(source)
    assert "its reader has closed the pipe" in recorder.wait(255).stderr
    assert not alive(pid)


@pytest.mark.parametrize("io", IO_MODES)
def test_a_pipe_that_does_not_block_loses_nothing(lrec, shell, workload, io):
    source, sink = os.pipe()
    os.set_blocking(sink, False)
    recorder = lrec.start("-o", "-", f"--io={io}", "-m", "4M", *FAULTS, "sh", "-c",
                          f"{workload('minor_faults')} 20000; touch done", stdout=sink)
    os.close(sink)
    wait_until(lambda: os.path.exists("done"), "the command")
    reader = shell.start("cat", stdin=source)
    os.close(source)
    recorder.wait()
    assert len(perfdata.load(reader.wait().stdout_bytes).samples) >= 20000


@pytest.mark.plain
def test_a_stalled_pipe_bounds_memory_and_counts_loss_exactly(lrec, shell, workload):
    source, sink = os.pipe()
    recorder = lrec.start("-o", "-", "--summary", "summary.json", *FAULTS, "--no-trim",
                          "--call-graph", "dwarf,32768", "-m", "4M", "sh", "-c",
                          f"{workload('paced_faults')} 9000 20; touch done", stdout=sink)
    os.close(sink)
    wait_until(lambda: os.path.exists("done"), "the command")
    reader = shell.start("cat", stdin=source)
    os.close(source)
    recorder.wait()
    figures = summary()
    event, = figures["events"]
    assert event["lost"] > 0 and event["samples"] + event["lost"] == event["count"]
    assert len(perfdata.load(reader.wait().stdout_bytes).samples) == event["samples"]
    rings = 2 * (4 << 20) * os.cpu_count()
    assert figures["recorder"]["peak_rss_bytes"] < (64 + 8 << 20) + rings


def test_a_signal_stops_lrec_on_a_stalled_pipe(lrec, workload):
    source, sink = os.pipe()
    recorders = []
    for io in IO_MODES:
        recorders.append(start_waiting(lrec, "-o", "-", f"--io={io}", *FAULTS, stdout=sink,
                                       before=f"{workload('minor_faults')} 10000")[0])
    for recorder in recorders:
        recorder.send_signal(signal.SIGTERM)
    signalled = time.monotonic()
    for recorder in recorders:
        assert "gave up" in recorder.wait(255).stderr
    assert time.monotonic() - signalled < 10
    os.close(source)
    os.close(sink)


def test_a_compressed_pipe_is_not_flushed_for_every_few_samples(lrec, workload):
    done = lrec("-o", "-", "-z", "--summary", "summary.json", *FAULTS, workload("minor_faults"),
                30000)
    capture = perfdata.load(done.stdout_bytes)
    allowed = summary()["duration_seconds"] / 0.05 + summary()["bytes"]["samples"] / 65536 + 10
    assert capture.counts["FINISHED_ROUND"] <= allowed
