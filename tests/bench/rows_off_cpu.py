"""--off-cpu: how exact it is, and what it costs."""
import json
import re
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import loads
from bench import CAPTURE, LREC, TUNED_PERF, Bench, Figures, capture_size, clear_captures, row
from bench import workload
from measure import measure

OFF_CPU = [LREC, "--off-cpu", "--summary", "summary.json", "-o", CAPTURE]
UNWIND = ["--call-graph", "unwind"]
PLANTED = ["sleep", "mutex", "pipe", "fsync", "busy"]


def summary() -> Any:
    return json.loads(Path("summary.json").read_text())


def samples() -> list[tuple[str, str, int, list[str]]]:
    """As perf reads them: the thread's name, the event, the period, and the functions."""
    text = measure(["perf", "script", "-F", "comm,event,period,ip,sym", "-i", CAPTURE]).output
    return [(comm.strip(), event, int(period), re.findall(r"^\s+\w+ (\S+)", frames, re.M))
            for comm, period, event, frames
            in re.findall(r"^(.*?) +(\d+) +(\S+): *\n((?:\t.*\n)*)", text, re.M)]


@row("off-cpu-planted")
def planted(bench: Bench) -> None:
    """--off-cpu on 5 s of known waits, beside the program's own clocks"""
    said = measure([*OFF_CPU, "-e", "cpu-clock", workload("waits"), "planted", 5000]).output
    # The clocks of a busy thread would count as waiting what a hypervisor steals.
    own = {name: (name == "busy" and int(queued) or int(waited), int(life))
           for name, waited, life, queued in re.findall(r"^(\w+) (\d+) (\d+) (\d+)$", said, re.M)}
    waited: Counter[str] = Counter()
    lived: Counter[str] = Counter()
    for comm, event, period, stack in samples():
        lived[comm] += period
        waited[comm] += period * (event.startswith("offcpu") and f"plant_{comm}" in stack)
    for name in PLANTED:
        bench.at_most(f"{name}: error of the waiting under its function, %",
                      100 * abs(waited[name] / own[name][0] - 1), 3)
    bench.at_most("CPU time plus waiting against the lifetime, worst thread, %",
                  max(100 * abs(lived[name] / life - 1) for name, (_, life) in own.items()), 3)


def passes(output: str) -> int:
    return int(re.findall(r"^passes (\d+)", output, re.M)[0])


@row("off-cpu-switches")
def switches(bench: Bench) -> None:
    """--off-cpu -g on two threads that pass a byte 100,000 times a second for 10 s"""
    cost = measure([*OFF_CPU, "-g", workload("waits"), "pingpong", 10000, 100000])
    bench.at_least("passes a second", passes(cost.output) / 10, 95000)
    bench.at_most("records lost", summary()["lost"]["records"], 0)
    bench.at_most("lrec's share of a core, %", 100 * cost.cpu / cost.wall, 10)
    bench.at_most("file bytes", capture_size(), 1e6)
    events = json.loads(measure([LREC, "inspect", "--json", CAPTURE]).output)["events"]
    bench.note("of those, in samples of waiting",
               sum(event["bytes"] for event in events if event["name"].startswith("offcpu")))
    measure([LREC, "prune", "-z", CAPTURE, "-o", "small.data"])
    bench.at_most("file bytes with -z", Path("small.data").stat().st_size, 1e6)


@row("off-cpu-slowdown")
def slowdown(bench: Bench) -> None:
    """the same two threads at full speed, beside perf's record of every switch"""
    def run(*recorder: object) -> Figures:
        clear_captures()
        cost = measure([*recorder, workload("waits"), "pingpong", 1000])
        return {"ns a pass": 1e9 / passes(cost.output), "CPU ms": cost.cpu * 1e3}

    results = bench.compare({
        "alone": run,
        "lrec": lambda: run(*OFF_CPU, "-g"),
        "perf": partial(run, *TUNED_PERF, "-o", CAPTURE, "-e", "context-switches", "-c", 1, "-g",
                        "--switch-events")})
    added = {name: figures["ns a pass"] - results["alone"]["ns a pass"]
             for name, figures in results.items()}
    bench.at_most("ns added to a pass, beside perf's", added["lrec"], added["perf"])


@row("off-cpu-server")
def server(bench: Bench) -> None:
    """--off-cpu --call-graph unwind on Redis under load, for 5 s"""
    with loads.redis() as pid:
        cost = measure([*OFF_CPU, *UNWIND, "-p", pid, "--duration", "5s"])
    waits = [(period, stack) for _, event, period, stack in samples() if "offcpu" in event]
    whole = sum(period for period, stack in waits
                if stack and re.search("^_start$|clone3?$", stack[-1]))
    bench.note("waits a second", summary()["off_cpu"]["waits"] / 5)
    bench.note("lrec's share of a core, %", 100 * cost.cpu / cost.wall)
    bench.at_most("records lost", summary()["lost"]["records"], 0)
    bench.at_least("waiting time with whole stacks, %",
                   100 * whole / sum(period for period, _ in waits), 95)
