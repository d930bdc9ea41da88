"""The cost of plain recording: heavy captures, start-up, rare events and many rings."""
import json
import math
import os
import re
import statistics
import sys
from functools import partial
from pathlib import Path
from typing import Sequence

from bench import (BUILD, CAPTURE, FLOOR, LREC, RECORDERS, TUNED_PERF, Bench, Figures,
                   clear_captures, record, row, workload)
from measure import count_samples, measure

RING = ["-m", "1024"]
DWARF_PERIOD, FAULTS = 50_000, 1_500_000
DWARF = ["-e", "cpu-clock", "-c", str(DWARF_PERIOD), "--call-graph", "dwarf"]
COST = "us a sample"
WRITTEN = "floor: copied and written"
JUDGED = {"lrec": [LREC], "tuned perf": TUNED_PERF, WRITTEN: [FLOOR, "written"]}
NOTED = {"lrec --io=sync": [LREC, "--io=sync"], "lrec --threads": [LREC, "--threads"],
         "tuned perf --aio": [*TUNED_PERF, "--aio"],
         "tuned perf --threads": [*TUNED_PERF, "--threads"],
         "floor: rings unread": [FLOOR, "unread"]}


def busy_python(seconds: float) -> list[str]:
    """A fixed amount of work, so that a recorder that slows it down shows."""
    def command(loops: int) -> list[str]:
        return [sys.executable, "-c", f"for _ in range({loops}): sum(i * i for i in range(10000))"]
    return command(int(1000 * seconds / measure(command(1000)).cpu))


def busy_pythons(seconds: float) -> list[str]:
    """Several, since where a stack happens to begin can double what its samples hold."""
    return ["sh", "-c", 'for _ in $(seq 12); do "$@"; done', "sh", *busy_python(seconds / 12)]


def timed(recorder: Sequence[str], options: Sequence[str], command: Sequence[str]) -> Figures:
    """A timer gives more samples when the same work takes longer, so costs are for each sample."""
    figures = record(recorder, *RING, *options, "--", workload("timed"), "times", *command)
    wall, cpu = map(float, Path("times").read_text().split())
    if recorder[0] == FLOOR:  # which keeps no file
        samples = cpu * 1e9 / DWARF_PERIOD if "cpu-clock" in options else FAULTS
    else:
        samples = count_samples(CAPTURE)
    return {**figures, "command ms": wall * 1e3, "command CPU ms": cpu * 1e3, "samples": samples,
            COST: figures["CPU ms"] * 1e3 / samples}


def heavy(bench: Bench, options: Sequence[str], command: Sequence[str]) -> tuple[Figures, Figures]:
    """Returns lrec's figures and perf's."""
    results = bench.compare({name: partial(timed, recorder, options, command)
                             for name, recorder in JUDGED.items()})
    ours, theirs = results["lrec"], results["tuned perf"]
    bench.at_most_or_near("CPU / tuned perf's", ours[COST] / theirs[COST], 1 / 10,
                          results[WRITTEN][COST] / theirs[COST])
    for name, recorder in NOTED.items():
        bench.note(f"the same for {name}, in one run",
                   timed(recorder, options, command)[COST] / theirs[COST])
    bench.at_most("command's time / under tuned perf", ours["command ms"] / theirs["command ms"], 1)
    bench.note("machine CPU / tuned perf's", ours["machine CPU ms"] / theirs["machine CPU ms"])
    return ours, theirs


@row("dwarf")
def dwarf(bench: Bench) -> None:
    """-e cpu-clock -c 50000 --call-graph dwarf, a busy Python, 3 s"""
    ours, theirs = (figures["samples"] / figures["command CPU ms"]
                    for figures in heavy(bench, DWARF, busy_pythons(3)))
    # A command that runs for less time has fewer samples to keep. Timers jitter by about 1%.
    bench.at_least("samples for each ms of the command / perf's", ours / theirs, 0.99)


@row("faults")
def faults(bench: Bench) -> None:
    """-e page-faults -c 1 -g, 1.5 million faults"""
    ours, theirs = heavy(bench, ["-e", "page-faults", "-c", "1", "-g"],
                         [workload("minor_faults"), str(FAULTS)])
    # Starting the command takes a few faults more or fewer each time.
    bench.at_least("samples / perf's", ours["samples"] / theirs["samples"], 0.9999)


def steady_run(recorder: Sequence[str], options: Sequence[str], rate: int) -> tuple[float, bool]:
    """Takes faults for a second or so. Returns the rate reached, and whether all were kept."""
    clear_captures()
    said = measure([*recorder, "-o", CAPTURE, "-e", "page-faults:u", "-c", 1, *options,
                    workload("steady_faults"), rate, rate]).output
    reached, = re.findall(r"^(\d+) faults a second", said, re.M)
    stats = measure(["perf", "report", "--stats", "-i", CAPTURE]).output
    return float(reached), "LOST" not in stats and count_samples(CAPTURE) >= rate


@row("rate")
def highest_rate(bench: Bench) -> None:
    """the highest rate of page faults that is sampled without loss, at the default ring size"""
    recorders = {"lrec": [LREC], "tuned perf": TUNED_PERF}
    for options in (["--call-graph", "dwarf"], ["-g"]):
        held = dict.fromkeys(recorders, 0.0)
        climbing, rate = list(recorders), 2000
        while climbing:
            turns = [{name: steady_run(recorders[name], options, rate) for name in climbing}
                     for _ in range(3)]
            for name in list(climbing):
                reached = statistics.median(turn[name][0] for turn in turns)
                # One run in three may meet a stall of the machine, which no recorder could help.
                whole = sum(turn[name][1] for turn in turns) >= 2
                held[name] = max(held[name], reached * whole)
                if not whole or reached < rate * 0.7:
                    climbing.remove(name)
                    why = "the workload goes no faster" if whole else f"it loses at {reached:,.0f}"
                    bench.note(f"{' '.join(options)}, samples a second by {name} ({why})",
                               held[name])
                    held[name] = math.inf if whole else held[name]
            rate *= 2
        bench.check(f"{' '.join(options)}: lrec holds no lower a rate than perf",
                    held["lrec"] >= held["tuned perf"])


@row("true")
def startup(bench: Bench) -> None:
    """recording `true`"""
    recorders = {**RECORDERS, "perf": ["perf", "record"], WRITTEN: JUDGED[WRITTEN]}
    results = bench.compare({name: partial(record, recorder, "true")
                             for name, recorder in recorders.items()})
    wall = {name: figures["wall ms"] for name, figures in results.items()}
    bench.at_most_or_near("wall time / tuned perf's", wall["lrec"] / wall["tuned perf"], 1 / 50,
                          wall[WRITTEN] / wall["tuned perf"])
    bench.at_most("wall time / plain perf's", wall["lrec"] / wall["perf"], 1 / 50)


RARE = ["-e", "major-faults", "--no-sideband"]


def rare_faults(recorder: Sequence[str], *options: str) -> Figures:
    figures = record(recorder, "-a", *options, workload("execs"), 10000, 100, rss=True)
    # With no sideband there are no names, but one instruction takes all the workload's faults.
    places = measure(["perf", "script", "-F", "pid,ip", "-i", CAPTURE]).output.splitlines()
    return {**figures, "samples": count_samples(CAPTURE),
            "kept": max(map(places.count, places), default=0)}


@row("no-sideband")
def no_sideband(bench: Bench) -> None:
    """-a -e major-faults --no-sideband, 100 faults among 10,000 execs"""
    cases = {"lrec": partial(rare_faults, [LREC], *RARE),
             "lrec -c 1": partial(rare_faults, [LREC], *RARE, "-c1"),
             "lrec --io=sync -c 1": partial(rare_faults, RECORDERS["lrec --io=sync"], *RARE, "-c1"),
             "tuned perf -c 1": partial(rare_faults, RECORDERS["tuned perf"], *RARE[:2], "-c1")}
    results = bench.compare(cases)
    for name in ("lrec", "lrec -c 1"):
        figures = results[name]
        bench.at_least(f"{name}: faults kept", figures["kept"], 100)
        bench.at_most(f"{name}: bytes", figures["file bytes"], 48 * figures["samples"] + 8192)
        bench.at_most(f"{name}: RSS MB", figures["RSS MB"], 6)


@row("per-cpu")
def per_cpu(bench: Bench) -> None:
    """what each further CPU adds to -e major-faults --no-sideband"""
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        bench.check("not measured: needs two CPUs", False)
        return
    one, every = bench.compare({
        f"{count} of {len(cpus)} CPUs":
            partial(record, [LREC], "-C", ",".join(map(str, cpus[:count])), *RARE,
                    "--duration", "200ms", rss=True) for count in (1, len(cpus))}).values()
    for key in ("file bytes", "RSS MB"):
        bench.note(f"{key} for each further CPU", (every[key] - one[key]) / (len(cpus) - 1))


@row("rings")
def rings(bench: Bench) -> None:
    """one thread draining 256 rings in ordinary memory"""
    def drain(size: int) -> Figures:
        return dict(json.loads(measure([BUILD / "tests/bench/bench_rings", size]).output))
    bench.compare({f"{size}-byte samples": partial(drain, size) for size in (40, 128, 8448)})
