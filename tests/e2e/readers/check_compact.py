"""Compact captures under each Debian suite's perf, and under samply."""
import gzip
import json
import re
from collections import Counter
from pathlib import Path

import pytest

from harness import needs, perfdata
from harness.folding import check_reports, scene, self_periods


@pytest.fixture(autouse=True)
def can_record():
    needs.kernel_samples()


def both(lrec, *args, interval):
    lrec("-o", "full.data", *args)
    lrec("prune", f"--compact={interval}", "--compression-level=0", "full.data", "-o", "perf.data")


@pytest.mark.parametrize("interval", ["10ms", "1h"])
def test_reports_are_the_same(lrec, other_perf, workload, interval):
    both(lrec, "-g", "-e", "page-faults/period=1/,cpu-clock/freq=5000/", *scene(workload),
         interval=interval)
    check_reports(other_perf, "full.data", "perf.data")


def test_annotate_is_the_same(lrec, other_perf, workload):
    needs.program("objdump")
    both(lrec, "-e", "cpu-clock:u", "sh", "-c", '"$0" 30; "$0" 30', workload("spin"), interval="1h")
    full, compact = (re.findall(r"^ +(\d+\.\d\d) +: +(\w+):", other_perf.read(
        "annotate", "--stdio", "-s", "spin_inner", file=file, allow="."), re.M)
        for file in ("full.data", "perf.data"))
    assert compact == full and sum(float(share) for share, _ in full) > 99


@pytest.mark.parametrize("output", ["perf.data", "-"])
def test_a_live_capture(lrec, other_perf, workload, output):
    done = lrec("--compact=20ms", "--compression-level=0", "-o", output, "-g", "-e",
                "page-faults:u",
                "-c", 1, "sh", "-c", '"$0" 100 4; "$0" 100 4; :', workload("paced_faults"))
    if output == "-":
        Path("perf.data").write_bytes(done.stdout_bytes)
    assert self_periods(other_perf, "perf.data")["paced_faults", "touch_page"] == 200


def samply_stacks(shell, file):
    """The CPU time in microseconds and the count of samples, by thread name and the stack's offsets
    in files."""
    samply = needs.program("samply")
    shell.run(samply, "import", "--save-only", "-o", "profile.json.gz", file)
    profile = json.loads(gzip.decompress(Path("profile.json.gz").read_bytes()))
    times, count = Counter(), 0
    for thread in profile["threads"]:
        stacks, frames, samples = thread["stackTable"], thread["frameTable"], thread["samples"]
        count += samples["length"]
        for stack, time in zip(samples["stack"], samples["threadCPUDelta"]):
            places = []
            while stack is not None:
                frame, stack = stacks["frame"][stack], stacks["prefix"][stack]
                resource = thread["funcTable"]["resource"][frames["func"][frame]]
                if resource >= 0:
                    library = profile["libs"][thread["resourceTable"]["lib"][resource]]
                    places.append((library["name"], frames["address"][frame]))
            times[thread["name"], *places] += time
    return times, count


@pytest.mark.parametrize("interval", ["10ms", "1h"])
def test_samply_has_every_stack_and_its_time(lrec, shell, workload, interval):
    both(lrec, "-g", "-e", "cpu-clock:u", "-F", 1000, "sh", "-c", '"$0" 40; "$0" 40; :',
         workload("spin"), interval=interval)
    (full, _), (compact,
                count) = (samply_stacks(shell, file) for file in ("full.data", "perf.data"))
    assert count == len(perfdata.load().samples)
    ours, theirs = ({stack: time for stack, time in times.items() if stack[0] == "spin"}
                    for times in (compact, full))
    assert ours == theirs and any(stack[1][0] == "spin" for stack in ours)
