"""The closing report, its JSON twin, and the status line."""
import os
import pty
import re
import select
import signal
from pathlib import Path

import pytest

from harness import needs, perfdata
from harness.scenes import FAULTS, run_while_stopped, start_waiting, summarized, summary


@pytest.fixture(autouse=True)
def recording():
    needs.recording()


def numbers(done, word):
    """The whole numbers on the lines of the report that hold `word`."""
    lines = [line for line in done.stderr.splitlines() if word in line]
    return [int(n.replace(",", "")) for n in re.findall(r"\b\d[\d,]*", " ".join(lines))]


def test_each_event_has_its_samples_and_count(lrec, workload):
    done, report, data = summarized(lrec, "-e", "page-faults,alignment-faults", "-c", 10,
                                    workload("minor_faults"), 3000)
    faults, none = report["events"]
    assert report["version"] == 1
    assert [faults["name"], none["name"]] == [attr.name for attr in data.events]
    assert faults["samples"] == len(data.samples) > 0
    assert 3000 <= faults["count"] < 3300
    assert (none["samples"], none["count"]) == (0, 0)
    assert {faults["samples"], faults["count"]} <= set(numbers(done, "page-faults"))
    assert re.search(r"alignment-faults +0 samples, count 0", done.stderr)
    for word in ("lost", "throttl", "sideband", "CPU"):
        assert word in done.stderr
    assert done.stdout == ""


def test_bytes_and_cpu(lrec, workload):
    done, report, data = summarized(lrec, "-e", "cpu-clock", "-F", 99, workload("spin"), 300)
    assert report["bytes"]["samples"] == sum(r.size for r in data.samples)
    sideband = data.of("MMAP", "MMAP2", "COMM", "FORK", "EXIT", "KSYMBOL", "BPF_EVENT")
    assert report["bytes"]["sideband"] == sum(r.size for r in sideband)
    # The process is still a zombie. Its user and system times are each rounded down.
    user, system = Path(f"/proc/{done.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    own = (int(user) + int(system) + 2) / os.sysconf("SC_CLK_TCK")
    assert 0 < report["recorder"]["cpu_seconds"] <= own, "the command's CPU is not lrec's"


@pytest.mark.parametrize("io", ["auto", "sync"])
def test_loss_at_the_very_end_is_counted(lrec, workload, io):
    needs.lost_counts()
    done = run_while_stopped(lrec, f"--io={io}", *FAULTS, "--no-sideband", "-m", 1, "--summary",
                             "summary.json", command=f"{workload('minor_faults')} 20000")
    report, data = summary(), perfdata.load()
    assert report["lost"]["records"] > 15000 and report["lost"]["exact"]
    assert len(data.samples) + report["lost"]["records"] == report["events"][0]["count"]
    assert sum(r.lost for r in data.of("LOST_SAMPLES")) == report["lost"]["records"]
    assert report["lost"]["records"] in numbers(done, "lost")


def test_loss_along_the_way_is_counted_once(lrec, workload):
    needs.lost_counts()
    _, report, data = summarized(lrec, *FAULTS, "--no-sideband", "-m", 1, "sh", "-c",
                                 f"kill -STOP $PPID; {workload('minor_faults')} 5000; "
                                 f"kill -CONT $PPID; {workload('minor_faults')} 20000")
    assert report["lost"]["records"] > 0
    assert len(data.samples) + report["lost"]["records"] == report["events"][0]["count"]


def test_throttling_is_counted(lrec, workload):
    rate = needs.sysctl("kernel.perf_event_max_sample_rate")
    done, report, data = summarized(lrec, "-e", "cpu-clock", "-c", max(10 ** 9 // rate // 2, 10000),
                                    workload("spin"), 100)
    assert report["throttles"] == data.counts["THROTTLE"]
    assert report["throttles"] in numbers(done, "throttl")


def test_the_summary_is_written_after_a_signal(lrec):
    recorder, _ = start_waiting(lrec, *FAULTS, "-q", "--summary", "summary.json")
    recorder.stop(signal.SIGTERM)
    assert summary()["events"][0]["samples"] == len(perfdata.load().samples) > 0


def test_only_a_terminal_gets_a_status_line(lrec):
    master, terminal = pty.openpty()
    logged, _ = start_waiting(lrec, *FAULTS, "-o", "logged.data")
    watched, _ = start_waiting(lrec, *FAULTS, stderr=terminal, env={"TERM": "xterm"})
    seen = bytearray()

    def redrawn():
        if select.select([master], [], [], 0)[0]:
            seen.extend(os.read(master, 4096))
        return re.search(rb"\r[^\n]*samples", seen)

    watched.wait_for(redrawn, "a status line")
    watched.stop()
    assert not re.search("[\r\x1b]", logged.stop().stderr)
    os.close(master)
    os.close(terminal)


@pytest.mark.parametrize("event", [[], ["-e", "cycles"]])
def test_no_pmu_falls_back_aloud(lrec, workload, event):
    needs.no_pmu()
    done = lrec(*event, workload("spin"), 20)
    data = perfdata.load()
    assert [(a.type, a.config) for a in data.events] == [(1, 0)] and data.samples
    assert re.search(r"cycles.*cpu-clock|cpu-clock.*cycles|PMU.*cpu-clock", done.stderr)


@pytest.mark.parametrize("event", ["instructions", "LLC-load-misses"])
def test_other_hardware_events_are_errors(lrec, event):
    needs.no_pmu()
    done = lrec("-e", f"page-faults,{event}", "touch", "ran", status=255)
    assert event in done.stderr and re.search("PMU|hardware counters", done.stderr)
    assert not os.listdir()


def test_counted_but_not_sampled_is_said(lrec):
    done = lrec("-e", "page-faults", "-c", 1000000, "true")
    assert re.search(r"page-faults.*no sample", done.stderr)


def test_an_event_that_cannot_fire_is_said(lrec):
    done = lrec("-e", "context-switches:u", "sleep", 0.01)
    assert re.search(r"context-switches:u.*(cannot|never)", done.stderr)


def test_a_rare_event_suggests_sampling_each(lrec, workload):
    rare = ["-e", "major-faults", workload("major_faults"), 50]
    assert "-c 1" in lrec("-c", 7, *rare).stderr
    assert "-c 1" not in lrec("-c", 1, *rare).stderr
    assert "-c 1" not in lrec("-e", "cpu-clock", workload("spin"), 20).stderr


@pytest.mark.parametrize("args, status, cause", [
    ("--summary=summary.json ./missing", 127, "./missing"),
    ("--summary=summary.json -e no-such-event true", 129, "no-such-event"),
    ("--summary=summary.json -o no/folder true", 255, "no/folder"),
    ("--summary=summary.json --max-total=1G true", 129, "--max-total"),
    ("-F often --summary=summary.json true", 129, "often"),
    ("--no-such-option --summary=summary.json true", 129, "--no-such-option")])
@pytest.mark.parametrize("earlier", [True, False])
def test_a_failed_start_has_a_summary_of_its_own(lrec, args, status, cause, earlier):
    _, whole, _ = summarized(lrec, *FAULTS, "true")
    capture = Path("perf.data").read_bytes()
    if not earlier:
        os.remove("summary.json")
    lrec(*args.split(), status=status)
    failed = summary()
    assert (failed["valid"], failed["ended_by"], failed["exit_status"]) == (False, "failure",
                                                                            status)
    assert cause in failed["error"] and (failed["samples"], failed["output"]) == (0, None)
    assert failed.keys() == whole.keys() and Path("perf.data").read_bytes() == capture


def test_a_killed_run_does_not_leave_the_last_summary(lrec):
    summarized(lrec, *FAULTS, "true")
    os.chmod("summary.json", 0o600)
    lrec("--summary=summary.json", "--dry-run", "-e", "no-such-event", status=129)
    assert summary()["valid"]
    lrec(*FAULTS, "--summary=summary.json", "sh", "-c", "kill -9 $PPID", status=-signal.SIGKILL)
    assert [summary()[key] for key in ("valid", "ended_by", "exit_status")] == [False, "none", None]
    assert os.stat("summary.json").st_mode & 0o777 == 0o600
