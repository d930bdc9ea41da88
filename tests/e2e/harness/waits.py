"""What the tests of --off-cpu share: the workload `waits`, and sums of waiting time."""
import re
from collections import Counter
from pathlib import Path

BLOCKED, RUNNABLE = "offcpu-time", "offcpu-runnable"
MS = 10**6


def measured(text):
    """The nanoseconds that each thread of the workload says it waited."""
    return {name: int(ns) for name, ns in re.findall(r"^(\w+) (\d+) \d+ \d+$", text, re.M)}


def scripted(perf, file="perf.data", **options):
    """Each wait as perf script shows it: the thread's name, the event, nanoseconds, functions."""
    text = perf.script("-F", "comm,event,period,ip,sym", file=file, **options)
    return [(comm.strip(), event, int(ns), re.findall(r"^\s+\w+ (\S+)", frames, re.M))
            for comm, ns, event, frames
            in re.findall(r"^(.*?) +(\d+) +(offcpu-\w+): *\n((?:\t.*\n)*)", text, re.M)]


def under(waits, function, event=None):
    return sum(ns for _, its_event, ns, stack in waits
               if function in stack and event in (None, its_event))


def by_thread(capture, *events):
    """Nanoseconds by tid, in a parsed capture."""
    sums = Counter()
    for sample in capture.samples:
        if sample.attr.name in (events or (BLOCKED, RUNNABLE)):
            sums[sample.tid] += sample.period
    return sums


def start_deadlock(shell, workload, **options):
    """Returns the process, and its tids by name, once all three threads are asleep."""
    process = shell.start(workload("waits"), "deadlock", **options)
    tasks = Path(f"/proc/{process.pid}/task")
    process.wait_for(lambda: "stuck" in process.stdout and all(
        ") S " in (task / "stat").read_text() for task in tasks.iterdir()))
    return process, {(task / "comm").read_text().strip(): int(task.name)
                     for task in tasks.iterdir()}
