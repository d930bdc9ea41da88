"""Recording whole CPUs from inside a pid namespace, where every task outside has pid 0."""
import shutil
from pathlib import Path

import pytest
from harness import needs, perfdata

OUTSIDE = "idle-or-outside"
INSIDE = ["unshare", "--pid", "--fork", "--mount-proc"]
EVENT = ("-a", "-e", "page-faults:u", "-c", 20)
# Lasts until a program outside has run from its start to its end.
ONE_RUN = ("sh", "-c", "echo > runs; until [ $(wc -l < runs) -gt 3 ]; do sleep 0.01; done")


@pytest.fixture(autouse=True)
def bystander(shell, workload):
    needs.system_wide()
    needs.root()
    needs.mount_namespace()
    shutil.copy(workload("minor_faults"), "bystander")
    shell.start("sh", "-c", "while ./bystander 200; do echo >> runs; sleep 0.02; done")


def outside_names(perf, file):
    return {f[0] for f in perf.fields("comm,pid", file=file) if f[-1] == "0"}


@pytest.mark.parametrize("options", [
    (), ("--no-prune",), ("--call-graph", "unwind,512"), ("--tail-synthesize",),
    ("--switch-output=20ms",), ("--switch-output=20ms", "--no-prune"), ("--overwrite",),
], ids=" ".join)
def test_tasks_outside_have_one_name(lrec, perf, options):
    done = lrec("-B", "-m", "8M", *EVENT, *options, *ONE_RUN, via=INSIDE)
    assert "pid namespace" in done.stderr and OUTSIDE in done.stderr
    captures = [(path, perfdata.load(path)) for path in sorted(Path().glob("perf.data*"))]
    for _, data in captures:
        assert not [r for r in data.of("MMAP2", "FORK", "EXIT") if r.pid == 0]
    sampled = [path for path, data in captures if any(s.pid == 0 for s in data.samples)]
    assert sampled
    for path in sampled[-2:]:
        assert outside_names(perf, path) == {OUTSIDE}
        table = lrec("profile", "--by", "process", "--top", 0, path).stdout
        assert OUTSIDE in table and "bystander" not in table


def test_perfs_own_capture_is_not_misnamed_either(lrec, perf, shell):
    shell.run(*INSIDE, "perf", "record", "-B", "-N", "-m", "8M", *EVENT, *ONE_RUN)
    assert "bystander" in outside_names(perf, "perf.data")
    table = lrec("profile", "--by", "process", "--top", 0).stdout
    assert OUTSIDE in table and "bystander" not in table
    lrec("prune", "perf.data", "-o", "pruned")
    assert outside_names(perf, "pruned") - {"swapper"} == {OUTSIDE}


def test_the_proc_of_another_namespace_is_not_believed(lrec):
    done = lrec("-B", "--no-prune", *EVENT, "true", via=INSIDE[:-1])
    assert "/proc is that of another pid namespace" in done.stderr
    names = {r.pid: r.comm for r in perfdata.load().of("COMM") if r.pid == r.tid}
    assert names == {0: OUTSIDE, 2: "true"}
    assert "--mount-proc" in lrec("-p", 2, via=INSIDE[:-1], status=255).stderr
