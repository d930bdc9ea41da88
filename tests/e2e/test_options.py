"""The recording options that lrec shares with perf, and mistakes in them."""
import os
import re
import time
from pathlib import Path

import pytest

from harness import needs, perfdata
from harness.scenes import FAULTS, start_waiting


@pytest.fixture(autouse=True)
def recording():
    needs.recording()


@pytest.mark.parametrize("prefix", [[], ["record"]])
def test_a_command_and_its_children_are_recorded(lrec, perf, workload, prefix):
    lrec(*prefix, *FAULTS, "sh", "-c", f"{workload('minor_faults')} 200; exit 0")
    lines = perf.fields("comm,ip,sym")
    assert [line[-1] for line in lines if line[0] == "minor_faults"].count("touch_page") == 200
    assert {line[0] for line in lines} <= {"sh", "minor_faults", "perf-exec", "lrec"}


def test_options_after_the_command_are_its_own(lrec):
    assert lrec("echo", "-o", "x", "--help").stdout == "-o x --help\n"
    assert os.listdir() == ["perf.data"]


def test_all_cpus_sees_other_processes(lrec, shell, workload):
    needs.system_wide()
    recorder, _ = start_waiting(lrec, "-a", "-e", "major-faults", "-c", 1)
    other = shell.run(workload("major_faults"), 20)
    recorder.stop()
    assert sum(s.pid == other.pid for s in perfdata.load().samples) >= 20


def test_cpu_list_samples_only_those(lrec, workload):
    needs.system_wide()
    first, second = needs.cpus(2)[:2]
    faults = workload("major_faults")
    done = lrec("-C", second, "-e", "major-faults", "-c", 1, "sh", "-c",
                f"for c in {first} {second}; do taskset -c $c {faults} 30 & echo $!; wait; done")
    outside, inside = map(int, done.stdout.split())
    samples = perfdata.load().samples
    assert {s.cpu for s in samples} == {second}
    assert sum(s.pid == inside for s in samples) >= 30 > sum(s.pid == outside for s in samples)


@pytest.mark.parametrize("option, freq, value", [("-F", 1, 500), ("-c", 0, 2000000)])
def test_rate(lrec, workload, option, freq, value):
    start = time.monotonic()
    lrec("-e", "cpu-clock", option, value, workload("spin"), 100)
    elapsed = time.monotonic() - start
    data = perfdata.load()
    assert (data.events[0].freq, data.events[0].sample_period) == (freq, value)
    # A stalled virtual CPU skips samples, so only the upper bound is sure.
    assert 0 < len(data.samples) <= 500 * elapsed


@pytest.mark.parametrize("option", ["-g", "--call-graph=fp", "--call-graph=dwarf"])
def test_call_graphs_reach_main(lrec, perf, workload, option):
    lrec("-e", "cpu-clock:u", "-F", 999, option, workload("spin"), 50)
    assert perfdata.load().samples
    assert re.search(r"spin_inner\s+\w+ spin_outer\s+\w+ main", perf.script("-F", "ip,sym"))


@pytest.mark.parametrize("mode, size", [
    ("dwarf", 8192), ("dwarf,1024", 1024), ("dwarf,1001", 1008)])
def test_stack_size(lrec, mode, size):
    lrec(*FAULTS, "--call-graph", mode, "true")
    data = perfdata.load()
    assert data.events[0].sample_stack_user == size
    assert 0 < max(len(s.stack) for s in data.samples) <= size


@pytest.mark.parametrize("value, size", [
    (8, 8 * os.sysconf("SC_PAGESIZE")), (5, 8 * os.sysconf("SC_PAGESIZE")), ("256K", 256 << 10)])
def test_ring_size(lrec, value, size):
    maps = lrec("-m", value, "sh", "-c", "cat /proc/$PPID/maps").stdout
    rings = re.findall(r"^(\w+)-(\w+) .*\[perf_event\]", maps, re.M)
    assert {int(end, 16) - int(start, 16) for start, end in rings} == {
        size + os.sysconf("SC_PAGESIZE")}


def test_output_name(lrec):
    lrec(*FAULTS, "-o", "a b%s.data", "true")
    assert os.listdir() == ["a b%s.data"]
    assert perfdata.load("a b%s.data").samples


def test_quiet_and_verbose(lrec):
    quiet, usual, verbose = (lrec(*flag, *FAULTS, "true") for flag in (["-q"], [], ["-v"]))
    assert quiet.stdout == usual.stdout == verbose.stdout == quiet.stderr == ""
    assert 0 < len(usual.stderr.splitlines()) < len(verbose.stderr.splitlines())
    assert "no-such-program" in lrec("-q", "no-such-program", status=127).stderr


def test_help_and_version(lrec):
    text = lrec("--help").stdout
    for option in "-a -C -F -c -g --call-graph -m -o -q -v --duration --io --summary".split():
        assert re.search(rf"\s{option}\b", text), option
    assert re.match(r"lrec \d+\.\d+", lrec("--version").stdout)
    assert not os.listdir()


def test_duration_needs_no_command(lrec):
    needs.system_wide()
    start = time.monotonic()
    lrec("-a", "-e", "major-faults", "--duration", "300ms")
    assert time.monotonic() - start >= 0.3
    assert perfdata.load().events[0].name == "major-faults"


def test_a_command_ends_a_long_duration(lrec):
    lrec("--duration", "30m", "sh", "-c", "exit 3", status=3)


@pytest.mark.parametrize("args, words", [
    ("-e page-fualts", ["page-fualts", "page-faults"]),
    ("--call-grpah fp", ["--call-grpah", "--call-graph"]),
    ("--durtion=1s", ["--duration"]),
    ("-c 0", ["-c"]),
    ("-F 0", ["-F"]),
    ("-c -1", ["-c"]),
    ("-F 9x", ["9x"]),
    ("-F 99 -c 5", ["-F", "-c"]),
    ("-C 4000", ["4000"]),
    ("-m lots", ["lots"]),
    ("--call-graph dwarf,70000", ["70000"]),
    ("--duration soon", ["soon"]),
    ("--io=fast", ["fast", "uring"]),
])
def test_a_mistake_is_named_and_costs_nothing(lrec, args, words):
    Path("perf.data").write_text("earlier")
    done = lrec(*args.split(), "touch", "ran", status=129)
    assert all(word in done.stderr for word in words), done
    assert os.listdir() == ["perf.data"] and Path("perf.data").read_text() == "earlier"


def test_an_offline_cpu_is_refused(lrec):
    Path("online").write_text("0\n")
    done = lrec("-C", 1, "true", status=129,
                mounts=["mount --bind online /sys/devices/system/cpu/online"])
    assert re.search(r"CPU 1\b.*(offline|not online)", done.stderr)
