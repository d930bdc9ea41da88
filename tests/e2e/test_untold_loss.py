"""Loss on a kernel without PERF_FORMAT_LOST, which tells of it only with a ring's next record."""
import pytest

from harness import needs, perfdata
from harness.scenes import FAULTS, run_while_stopped, summarized, summary


@pytest.fixture
def old_kernel(shell, workload):
    needs.recording()
    via = [workload("lesser_kernel"), "lost"]
    needs.that(shell.run(*via, "true", status=None).returncode != 77,
               "seccomp cannot hand system calls to a supervisor")
    return via


@pytest.mark.parametrize("options", [["-m", 1], ["-m", "256K", "-z"], ["-m", 1, "-k", "mono"],
                                     ["-m", "256K", "--threads"]])
def test_loss_at_the_very_end_is_counted(lrec, perf, workload, old_kernel, options):
    faults = workload("minor_faults")
    each_cpu = "; ".join(f"taskset -c {cpu} {faults} 10000" for cpu in needs.cpus(1)[:2])
    done = run_while_stopped(lrec, *FAULTS, "--no-sideband", *options, "--summary", "summary.json",
                             "--fail-on-loss", command=f"sh -c '{each_cpu}'", via=old_kernel,
                             status=255)
    report, data = summary(), perfdata.load()
    lost = report["lost"]["records"]
    assert lost > 3000 and len(data.samples) + lost == report["events"][0]["count"]
    assert sum(record.lost for record in data.of("LOST")) == lost
    assert f"  {lost:,} records lost" in done.stderr and "lower bound" not in done.stderr
    assert len(perf.fields("tid,ip", allow="lost")) == len(data.samples)


def test_rings_that_were_never_full_need_no_visit(lrec, workload, old_kernel):
    ours, other = needs.cpus(2)[:2]
    done, report, _ = summarized(lrec, *FAULTS, "--fail-on-loss", "taskset", "-c", other,
                                 workload("minor_faults"), 500,
                                 via=["taskset", "-c", ours, *old_kernel])
    assert report["lost"] == {"records": 0, "samples": 0, "sideband": 0, "exact": True}
    assert "  0 records lost" in done.stderr and "this kernel" not in done.stderr


@pytest.mark.parametrize("options", [[], ["--per-thread"]])
def test_a_ring_that_cannot_be_asked_makes_a_lower_bound(lrec, workload, old_kernel, options):
    ours, other = needs.cpus(2)[:2]
    done = run_while_stopped(lrec, *FAULTS, *options, "-m", 1, "--fail-on-loss", "--summary",
                             "summary.json", status=255, via=["taskset", "-c", ours, *old_kernel],
                             command=f"taskset -c {other} {workload('minor_faults')} 500")
    assert "at least" in done.stderr and "lower bound" in done.stderr
    assert "--fail-on-loss" in done.stderr and not summary()["lost"]["exact"]
