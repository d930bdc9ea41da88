"""Events that do not open as asked: each fallback is taken only when needed, and is said."""
import re
from pathlib import Path

import pytest

from harness import needs, perfdata


@pytest.fixture(autouse=True)
def recording():
    needs.recording()


@pytest.fixture
def lacking(lrec, workload):
    """Runs lrec on a kernel that lacks some features."""
    def run(features, *args, status=0):
        done = lrec(*args, via=[workload("lesser_kernel"), features], status=None)
        needs.that(done.returncode != 77, "seccomp cannot hand system calls to a supervisor")
        assert done.returncode == status, done
        return done
    return run


@pytest.mark.parametrize("events, name", [((), "cpu-clock"), (("-e", "cycles"), "cpu-clock"),
                                          (("-e", "cpu-cycles:u"), "cpu-clock:u")])
def test_cycles_become_cpu_clock_without_a_pmu(lrec, perf, workload, events, name):
    needs.no_pmu()
    needs.kernel_samples()
    done = lrec(*events, workload("spin"), 20)
    assert "no PMU, so recording cpu-clock instead of cycles" in done.stderr
    assert perf.evlist()[0].startswith(f"{name}: type: 1,")
    assert perfdata.load("perf.data").samples


@pytest.mark.parametrize("event", ["instructions", "L1-dcache-stores", "r1a8", "cycles:pp",
                                   "{cycles,instructions}"])
def test_other_hardware_events_are_refused_without_a_pmu(lrec, event):
    needs.no_pmu()
    done = lrec("-e", event, "true", status=255)
    assert "no PMU" in done.stderr and "instead" not in done.stderr
    assert not Path("perf.data").exists()


def test_an_event_that_cannot_fire_is_said(lrec):
    done = lrec("-e", "context-switches:u,page-faults", "true")
    assert re.findall(r"(\S+) cannot fire: it happens", done.stderr) == ["context-switches:u"]


@pytest.mark.parametrize("features, options, said, kept, gone", [
    ("lost", ["-v"], "not for each event", "ksymbol: 1", "LOST"),
    ("bpf", [], "does not report BPF programs", "LOST", "ksymbol"),
    ("build_id", ["--buildid-mmap"], "cannot put build ids", "LOST", "build_id"),
    ("weights", ["-W"], "one weight", "WEIGHT", "WEIGHT_STRUCT"),
    ("pmu,exclude_guest", ["-e", "cycles"], "cannot leave guests out", "LOST", None),
    ("pmu,guests", ["-e", "cycles:I"], "cannot count in guests", "cycles:IH", None),
    ("inherited_reads", ["-e", "cpu-clock:S"], "are not followed", "READ", "inherit"),
    ("pmu,precision", ["-e", "cycles:P"], "highest precision here is 1", "precise_ip: 1", None),
    ("pmu,interrupts", [], "recording cpu-clock instead", "cpu-clock", "cycles"),
    ("groups", ["-e", "{cpu-clock,page-faults}:W"], "each is on its own", "page-faults", None),
])
def test_a_missing_feature_is_dropped_alone_and_said(lacking, perf, workload, features, options,
                                                     said, kept, gone):
    needs.kernel_samples()
    needs.lost_counts()
    done = lacking(features, *options, workload("spin"), 20)
    assert said in done.stderr
    at_open = done.stderr.partition("lrec: wrote")[0]
    assert len(re.findall("this kernel|PMU cannot", at_open)) <= 1
    attrs = "\n".join(perf.evlist())
    assert kept in attrs and not (gone and gone in attrs)
    assert perfdata.load("perf.data").samples


def test_several_features_are_dropped_together(lacking, workload):
    done = lacking("lost,bpf", "-v", "-e", "cpu-clock", workload("spin"), 20)
    assert "not for each event" in done.stderr and "BPF" in done.stderr
    assert perfdata.load("perf.data").samples


def test_a_branch_stack_does_without_its_index(lacking):
    done = lacking("pmu,branch_index", "doctor", "-e", "cycles", "--call-graph", "lbr", "true")
    assert "no hardware index" in done.stderr


@pytest.mark.parametrize("features, options, cause", [
    ("pmu,precision", ["-e", "cycles:pp"], "that precisely"),
    ("pmu,interrupts", ["-e", "instructions"], "counted, but not sampled"),
    ("pmu,exclude_guest", ["-e", "cycles:H"], "cycles:H"),
    ("groups", ["-e", "{cpu-clock,page-faults}"], "does not fit in its group"),
    ("clocks", ["-e", "cpu-clock", "-k", "boottime"], "timed by that clock"),
    ("page_sizes", ["-e", "cpu-clock", "--code-page-size"], "leave out --code-page-size"),
])
def test_what_was_asked_for_is_never_dropped(lacking, features, options, cause):
    assert cause in lacking(features, *options, "true", status=255).stderr
    assert not Path("perf.data").exists()


def test_a_ring_must_hold_a_sample(lrec, workload):
    options = ["-e", "cpu-clock", "--call-graph", "dwarf,65528"]
    done = lrec(*options, "-m", 1, "true", status=129)
    pages = re.search(r"cannot hold one sample.*\n.*at least -m (\d+)", done.stderr)[1]
    lrec(*options, "-m", pages, workload("spin"), 20)
    assert perfdata.load("perf.data").samples


def test_rings_larger_than_memory_are_refused_untried(lrec):
    assert "at most -m" in lrec("-m", "16G", "true", status=129).stderr
