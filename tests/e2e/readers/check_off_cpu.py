"""--off-cpu, --latency and deferred call chains under each Debian suite's perf."""
import re
from collections import Counter
from pathlib import Path

import pytest

from harness import needs
from harness.scenes import summary
from harness.waits import BLOCKED, RUNNABLE, measured, scripted, under

SWITCHES = ["-e", "context-switches", "-c", 1]


@pytest.fixture(autouse=True)
def can_record():
    needs.kernel_samples()


@pytest.mark.parametrize("options", [[], ["--call-graph=unwind"], ["-o", "-"], ["-a"],
                                     ["--compact", "--compression-level=0"]], ids=" ".join)
def test_waits_have_their_weights(lrec, other_perf, workload, options):
    if "-a" in options:
        needs.system_wide()
    done = lrec("--off-cpu", "-F", 99, "--summary", "summary.json", *options, "--",
                workload("waits"), "calm", 100)
    if "-" in options:
        Path("perf.data").write_bytes(done.stdout_bytes)
    allow = "." if "-a" in options else None  # other programs may lack their files
    report = other_perf.report("-g", "none", "--sort", "comm", allow=allow)
    totals = dict(re.findall(r"of event '(\S+)'\n# Event count \(approx.\): (\d+)", report))
    assert int(totals[BLOCKED]) == summary()["off_cpu"]["blocked_ns"]
    assert int(totals[RUNNABLE]) == summary()["off_cpu"]["runnable_ns"]
    waits = scripted(other_perf, allow=allow)
    said = measured(done.stderr if "-" in options else done.stdout)
    assert said and all(under(waits, f"plant_{name}") > 0.9 * ns for name, ns in said.items())


def test_the_latency_report(lrec, perf_of, workload):
    lrec("--latency", "-e", "cpu-clock", workload("waits"), "planted", 100)
    report = perf_of("sid").report("--latency", "--sort", "comm")
    shares = re.findall(r"^ +([\d.]+)% +([\d.]+)% +(\w+)", report, re.M)
    assert "Latency" in report and "busy" in (comm for *_, comm in shares)
    assert sum(float(latency) for latency, *_ in shares) == pytest.approx(100, abs=1)


def user_stacks(perf, file):
    text = perf.script("-F", "tid,ip,sym", file=file)
    return Counter(tuple(re.findall(r"^\s+(?!ffff)\w+ (\S+)", sample, re.M))
                   for sample in text.split("\n\n"))


def test_deferred_chains_are_joined_for_every_reader(lrec, other_perf, workload):
    lrec("--call-graph", "fp,defer", *SWITCHES, workload("waits"), "calm", 50)
    assert any("plant_sleep" in stack for stack in user_stacks(other_perf, "perf.data"))


def test_prune_joins_the_chains_as_perf_does(lrec, perf_of, workload):
    newest = perf_of("sid")
    newest.record("--call-graph", "fp,defer", *SWITCHES, workload("waits"), "calm", 50)
    needs.that("CALLCHAIN_DEFERRED" in newest.report("--stats", file="theirs.data"),
               "this kernel has no deferred call chains")
    lrec("prune", "theirs.data", "-o", "perf.data")
    theirs, ours = (user_stacks(newest, file) for file in ("theirs.data", "perf.data"))
    planted = {stack: count for stack, count in theirs.items() if "plant_sleep" in stack}
    assert planted and all(ours[stack] == count for stack, count in planted.items())
    assert "CALLCHAIN_DEFERRED" not in newest.report("--stats")
    lrec("prune", "--compact", "theirs.data", "-o", "folded.data")
    assert set(planted) <= set(user_stacks(newest, "folded.data"))
