"""How often `lrec gate` is wrong on a busy machine, and what it costs."""
import json
import math
import os
import platform
import shlex
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Callable, Iterator, Sequence

from bench import LREC, ROOT, Bench, Figures, row, workload
from measure import BenchError, measure

PASS, REGRESSION, INCONCLUSIVE = 0, 1, 3
CPUS = sorted(os.sched_getaffinity(0))
GATES_PER_BASELINE = 10
FAULTS, CALLS, TURNS = 750, 500, 2_000_000
SYSCALLS = "raw_syscalls:sys_enter"

SYS_PERSONALITY = {"x86_64": 135, "aarch64": 92}[platform.machine()]
# As in Docker's default profile: no counters, and ASLR stays on.
DOCKER = [workload("refuse"), f"perf_event_open,{SYS_PERSONALITY}"]


def work(faults: int = FAULTS, calls: int = CALLS, turns: int = 0) -> list[str]:
    return [workload("fixed_work"), str(faults), str(calls), str(turns)]


@contextmanager
def spinners() -> Iterator[None]:
    started = []
    try:
        for cpu in CPUS:
            started.append(subprocess.Popen([workload("spin"), "3600000"]))
            os.sched_setaffinity(started[-1].pid, {cpu})
        yield
    finally:
        for process in started:
            process.terminate()
            process.wait()


def with_tracefs() -> list[str]:
    if Path("/sys/kernel/tracing/events").exists():
        return []
    return ["unshare", "--mount", "sh", "-c",
            'mount -t tracefs tracefs /sys/kernel/tracing && exec "$@"', "sh"]


def gate(via: Sequence[str], *args: str) -> int:
    done = subprocess.run([*via, LREC, "gate", *args], stdin=subprocess.DEVNULL,
                          capture_output=True, text=True, check=False)
    if done.returncode not in (PASS, REGRESSION, INCONCLUSIVE):
        raise BenchError(done.stderr)
    return done.returncode


def tally(count: int, batch: Callable[[int], list[int]]) -> Counter[int]:
    """Runs batches of GATES_PER_BASELINE gates, as many at once as there are CPUs."""
    with ThreadPoolExecutor(len(CPUS)) as pool:
        batches = pool.map(batch, range(count // GATES_PER_BASELINE))
        return Counter(status for statuses in batches for status in statuses)


def against_baselines(count: int, via: Sequence[str], events: str, rise: str = "") -> Counter[int]:
    """`rise` is the event that gets 2% more than the baseline's total."""
    def batch(number: int) -> list[int]:
        file = Path(f"base{number}.json")
        file.unlink(missing_ok=True)
        gate(via, "-e", events, "--save", str(file), *work())
        figures = json.loads(file.read_text())["benchmarks"]["default"]["figures"]
        more = {figure["event"]: math.ceil(0.02 * min(figure["values"]))
                for figure in figures.values() if figure["event"] == rise}
        now = work(FAULTS + more.get("page-faults", 0), CALLS + more.get(SYSCALLS, 0))
        return [gate(via, "--baseline", str(file), "--max-increase", "1%", *now)
                for _ in range(GATES_PER_BASELINE)]
    return tally(count, batch)


def hyperfine_alarms(count: int, now: list[str]) -> int:
    """How often the mean of 10 runs is over 1% above a stored mean of 20."""
    def mean(number: int, runs: int, command: list[str]) -> float:
        file = Path(f"hyperfine{number}.json")
        measure(["hyperfine", "-N", "--warmup", 1, "--runs", runs, "--export-json", file,
                 shlex.join(command)])
        return float(json.loads(file.read_text())["results"][0]["mean"])

    def batch(number: int) -> list[int]:
        base = mean(number, 20, work())
        return [int(mean(number, 10, now) > 1.01 * base) for _ in range(GATES_PER_BASELINE)]
    return tally(count, batch)[REGRESSION]


@row("gate-unchanged")
def unchanged(bench: Bench) -> None:
    """200 gates at 1% on an unchanged program, with a spinner on every core"""
    with spinners():
        counters = against_baselines(200, with_tracefs(), f"page-faults,{SYSCALLS}")
        bench.at_least("passes, from perf_event", counters[PASS], 200)
        rusage = against_baselines(200, DOCKER, "page-faults")
        bench.at_least("passes, from wait4 with ASLR on", rusage[PASS], 200)
        bench.note("passes, by hyperfine's means", 200 - hyperfine_alarms(200, work()))


@row("gate-rise")
def risen(bench: Bench) -> None:
    """100 gates at 1% on a rise of 2%, with a spinner on every core"""
    cases: dict[str, tuple[list[str], str]] = {
        "page faults, from perf_event": ([], "page-faults"),
        "page faults, from wait4 with ASLR on": (DOCKER, "page-faults"),
        "system calls": (with_tracefs(), SYSCALLS)}
    with spinners():
        for name, (via, event) in cases.items():
            statuses = against_baselines(100, via, event, rise=event)
            bench.at_least(f"caught in {name}", statuses[REGRESSION], 100)
        more = work(round(FAULTS * 1.02), round(CALLS * 1.02))
        bench.note("alarms on 2% more of both, by hyperfine's means", hyperfine_alarms(100, more))


@row("gate-clock")
def clock(bench: Bench) -> None:
    """100 gates on task-clock at 5% with --versus, with a spinner on every core"""
    def batch(turns: int, _: int) -> list[int]:
        return [gate([], "-e", "task-clock", "--max-increase", "5%", "--versus",
                     shlex.join(work(0, 0, TURNS)), *work(0, 0, turns))
                for _ in range(GATES_PER_BASELINE)]

    with spinners():
        same = tally(100, partial(batch, TURNS))
        bench.at_most("false alarms when unchanged", same[REGRESSION], 1)
        bench.note("inconclusive when unchanged", same[INCONCLUSIVE])
        slower = tally(100, partial(batch, TURNS * 3 // 2))
        bench.at_least("caught with 50% more work", slower[REGRESSION], 95)


@row("gate-overhead")
def overhead(bench: Bench) -> None:
    """counting one run of `true`, with a spinner on every core"""
    def cost(*argv: str) -> Figures:
        taken = measure([*argv, "true"] if argv else ["true"])
        return {"wall ms": taken.wall * 1e3, "CPU ms": taken.cpu * 1e3}

    once = [LREC, "gate", "--runs", "1", "--warmup", "0"]
    events = ["-e", "page-faults,task-clock,context-switches"]
    with spinners():
        results = bench.compare({
            "true alone": cost,
            "lrec gate": partial(cost, *once, *events),
            "perf stat": partial(cost, "perf", "stat", *events),
            "lrec gate, its default events": partial(cost, *once),
            "perf stat, its default events": partial(cost, "perf", "stat"),
        }, runs=8 * bench.runs)
    wall = {name: figures["wall ms"] - results["true alone"]["wall ms"]
            for name, figures in results.items()}
    bench.at_most("added wall time / perf stat's, on the same events",
                  wall["lrec gate"] / wall["perf stat"], 0.5)
    defaults = wall["lrec gate, its default events"] / wall["perf stat, its default events"]
    bench.at_most("the same, each on its default events", defaults, 0.5)


@row("gate-guest", on_request=True)
def guest(bench: Bench) -> None:
    """a rise of 0.1% in instructions:u, in the QEMU guest, with a spinner on every host core"""
    run = [ROOT / "tests/guest/run", "-k", "test_a_rise_of_a_thousandth"]
    measure([*run, "--collect-only"], status=None)  # builds, before the spinners start
    with spinners():
        output = measure(run, status=None).output
    bench.check("passes unchanged at 0.05%, and catches the rise",
                "1 passed, 0 failed, 0 skipped" in output)
