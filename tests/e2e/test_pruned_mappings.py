"""A mapping is written only when something lies in it, and perf cannot tell the difference."""
from collections import Counter
from pathlib import Path

import pytest
from harness import needs, perfdata

FAULTS = ("-m", "4M", "-e", "page-faults:u", "-c", 1)
FIELDS = ("-F", "comm,pid,tid,ip,sym,symoff,dso")


@pytest.fixture
def remaps(workload):
    needs.recording()
    return workload("remaps"), workload("libremap.so"), workload("libremap_twin.so")


def paths(file="perf.data"):
    return {Path(record.filename).name for record in perfdata.load(file).of("MMAP2")}


@pytest.mark.parametrize("options", [(), ("-g",), ("-d",), ("--call-graph", "dwarf,1024")],
                         ids=" ".join)
def test_perf_script_prints_the_same_after_prune(lrec, perf, remaps, options):
    lrec("--no-prune", "-N", *FAULTS, *options, *remaps, 5)
    lrec("prune", "perf.data", "-o", "pruned")
    expected = perf.script()
    assert perf.script(file="pruned") == expected
    assert all(word in expected for word in ("touch_first", "touch_twin", "/tmp/perf-"))


@pytest.mark.plain
@pytest.mark.parametrize("options", [(), ("--switch-output=10ms",), ("--overwrite",)],
                         ids=["one file", "segments", "snapshot"])
def test_a_live_capture_resolves_as_an_unpruned_one(lrec, perf, remaps, options):
    """One lrec records the other recording, so both have the very same faults. They are in one
    ring, since a file that ends lacks the sideband that is still in another."""
    lrec("--no-prune", "-B", "-o", "whole", *FAULTS, "-g",
         lrec.path, "-B", *FAULTS, "-g", *options, "taskset", "-c", needs.cpus(1)[0], *remaps, 20)

    def resolved(file):
        samples = perf.script(*FIELDS, file=file).split("\n\n")
        return Counter(sample for sample in samples if sample.startswith("remaps"))

    files = [path for path in Path().glob("perf.data*") if perfdata.load(path).samples]
    expected = resolved("whole")
    assert sum(map(resolved, files), Counter()) == expected
    assert any("touch_twin" in sample for sample in expected)


@pytest.mark.parametrize("options, all_kept", [
    ((), False), (("-g",), False), (("--call-graph", "unwind"), False),
    (("-d",), True), (("--call-graph", "dwarf,512"), True),
], ids=str)
def test_untouched_mappings_are_kept_only_where_a_reader_needs_them(lrec, remaps, options,
                                                                    all_kept):
    lrec("-N", *FAULTS, *options, *remaps, 10, "loop")
    assert "libremap_twin.so" in paths() and ("libremap.so" in paths()) == all_kept


@pytest.mark.plain
def test_mapping_code_in_a_loop_costs_less_than_the_samples(lrec, remaps):
    done = lrec("-N", "-m", "4M", "-e", "cpu-clock", "-F", 2000, *remaps, 20000, "loop")
    data = perfdata.load()
    assert len(data.of("MMAP2")) < 10 < len(data.samples)
    assert "memory cap" not in done.stderr
