"""--threads: where its readers run, and that a capture is the same with them."""
import os
from pathlib import Path

import pytest

from harness import needs, perfdata, wait_until
from harness.scenes import FAULTS, IO_MODES, start_waiting, summarized

NODES = "/sys/devices/system/node"


def readers(pid):
    """The CPUs that each may run on."""
    return sorted(sorted(os.sched_getaffinity(int(task.name)))
                  for task in Path(f"/proc/{pid}/task").iterdir()
                  if (task / "comm").read_text() == "lrec-read\n")


def needs_cpus_0_and_1():
    needs.recording()
    needs.that({0, 1} <= os.sched_getaffinity(0), "CPUs 0 and 1")


def placed(lrec, spec, expected, **options):
    recorder, _ = start_waiting(lrec, *FAULTS, f"--threads={spec}", **options)
    wait_until(lambda: readers(recorder.pid) == expected, f"readers on {expected}")
    recorder.stop(15)
    return recorder


def test_readers_run_where_they_are_told(lrec):
    needs_cpus_0_and_1()
    placed(lrec, "0/1:1/0-1", [[0, 1], [1]])
    placed(lrec, "0-1/0", [[0]])


def test_a_reader_that_cannot_be_pinned_is_said(lrec):
    needs_cpus_0_and_1()
    recorder = placed(lrec, "0/8000", [sorted(os.sched_getaffinity(0))])
    assert "may not run on CPUs 8000" in recorder.stderr


@pytest.mark.parametrize("spec, nodes, expected", [
    ("numa", ["0-1"], [[0, 1]]), ("2", ["0-1"], [[0, 1], [0, 1]]), ("cpu", ["0-1"], [[0], [1]]),
    *((spec, ["0", "1"], [[0], [1]]) for spec in ("numa", "package", "1"))])
def test_no_reader_spans_two_nodes(lrec, spec, nodes, expected):
    needs.root()
    needs_cpus_0_and_1()
    needs.that(os.path.isdir(NODES), "a kernel with NUMA")
    mounts = [f"mount -t tmpfs none {NODES}", f"echo 0-{len(nodes) - 1} >{NODES}/has_cpu"]
    mounts += [f"mkdir {NODES}/node{number} && echo {cpus} >{NODES}/node{number}/cpulist"
               for number, cpus in enumerate(nodes)]
    placed(lrec, spec, expected, mounts=mounts)


@pytest.mark.threads
@pytest.mark.parametrize("io, options", zip(IO_MODES * 2, [
    ["--threads"], ["--threads=numa", "-z"], ["--threads=0/0"], ["--threads", "--per-thread"]]))
def test_each_record_is_written_or_counted(lrec, workload, io, options):
    needs.lost_counts()
    _, report, data = summarized(lrec, f"--io={io}", *FAULTS, "--no-sideband", "-m", 2, "-T",
                                 *options, workload("minor_faults"), 20000)
    assert len(data.samples) + report["lost"]["records"] == report["events"][0]["count"] > 20000
    assert len({sample.time for sample in data.samples}) == len(data.samples)


@pytest.mark.threads
def test_an_attach_hands_the_rings_to_readers(lrec, perf, shell, workload):
    needs.recording()
    os.mkfifo("go")
    target = shell.start("sh", "-c", f"read line <go; {workload('minor_faults')} 3000")
    recorder = lrec.start(*FAULTS, "--threads", "-p", target.pid)
    recorder.wait_for(Path("perf.data").exists, "the recording")
    Path("go").write_text("\n")
    recorder.wait()
    assert [words[-1] for words in perf.fields("ip,sym")].count("touch_page") == 3000


def test_unwinding_says_that_it_has_no_readers(lrec):
    needs.recording()
    assert "starts no readers" in lrec(*FAULTS, "--threads", "--call-graph=unwind", "true").stderr
    assert perfdata.load().samples


@pytest.mark.parametrize("spec", ["0", "cores", "0/", "0/x", "0/0:"])
def test_a_bad_specification_is_refused(lrec, spec):
    assert "--threads" in lrec("--dry-run", f"--threads={spec}", "true", status=129).stderr
