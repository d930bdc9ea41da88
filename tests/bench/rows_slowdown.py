"""What the recorded program pays.

One program has a thread for each recorder, and one that nothing records. They take turns at the
same few milliseconds of work, in a shuffled order, so the machine's drift is the same for all.
A thread pays its own CPU time, which has the kernel's sampling and the cache misses in it. With no
core to spare it also pays all of its recorder's. That is measured on a thread that never rests,
since a recorder's timers do not take turns. Writing back perf's page cache is not counted.
"""
import math
import os
import random
import statistics
import subprocess
import time
from contextlib import ExitStack
from typing import Mapping, Sequence

from bench import (CAPTURE, FLOOR, LREC, RELEASE, TUNED_PERF, Bench, clear_captures, print_table,
                   row, workload)
from loads import running
from measure import BenchError, process_cpu

SECONDS = 4  # for each of --runs, in each of the six experiments
STEPS = 250_000
BLOCKS = 20
T_95 = 2.09  # Student's, for that many
TRIMMED = 0.1  # of a block's turns at each end, which the machine's own stalls make
NONE, UNREAD = "no recorder", "rings unread"
WHOLE, UNREAD_WHOLE = "lrec, whole copies", "rings unread, whole copies"
SETTLING_SECONDS = 6  # after which unwind copies less of shallow stacks
WRITTEN = "floor: copied and written"

Series = list[float]
Recorders = Mapping[str, Sequence[object]]


class Program:
    """The workload `slices` on the first of `cpus`, and recorders of it on the second."""

    def __init__(self, stack: ExitStack, cpus: tuple[int, int], threads: int) -> None:
        self.stack, self.cpus = stack, cpus
        stack.callback(clear_captures)
        self.process = stack.enter_context(subprocess.Popen(
            ["taskset", "-c", str(cpus[0]), workload("slices"), str(threads), str(STEPS)],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0))
        self.tids = [self.turn(thread)[0] for thread in range(threads)]
        self.pids: dict[str, int] = {}

    def turn(self, thread: int) -> list[int]:
        """The thread's CPU and wall time, in nanoseconds."""
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(bytes([thread]))
        return [int(word) for word in self.process.stdout.read(100).split()]

    def recorders_time(self) -> dict[str, float]:
        return {name: process_cpu(pid) * 1e9 for name, pid in self.pids.items()}

    def record(self, recorders: Recorders) -> None:
        """Deals out the threads, and returns when every recorder has almost come to rest."""
        for number, (name, argv) in enumerate(recorders.items()):
            self.pids[name] = self.stack.enter_context(running(
                ["taskset", "-c", self.cpus[1], *argv, "-e", "cpu-clock", "-F", 5000, "-t",
                 self.tids[number % len(self.tids)], "-o", f"{CAPTURE}{number}"]))
        end = time.monotonic() + SETTLING_SECONDS * any("unwind" in a for a in recorders.values())
        while time.monotonic() < end:
            for thread in range(len(self.tids)):
                self.turn(thread)
        for _ in range(60):
            before = self.recorders_time()
            for thread in list(range(len(self.tids))) * 4:
                self.turn(thread)
            time.sleep(0.25)
            if all(now - before[name] < 5e6 for name, now in self.recorders_time().items()):
                return
        raise BenchError("a recorder did not finish starting")


def recorders_share(recorders: Recorders, cpus: tuple[int, int]) -> dict[str, float]:
    """Each one's CPU in percent of the thread's, which they all record at once."""
    with ExitStack() as stack:
        program = Program(stack, cpus, 1)
        program.record(recorders)
        for seconds in 2, 5:  # The first fills their buffers.
            before, work = program.recorders_time(), 0
            while work < seconds * 1e9:
                work += program.turn(0)[0]
        shares = {name: 100 * (now - before[name]) / work
                  for name, now in program.recorders_time().items()}
    return shares


def in_blocks(values: Series) -> Series:
    """Trimmed means of consecutive turns, which are nearly independent."""
    blocks = [sorted(values[len(values) * i // BLOCKS:len(values) * (i + 1) // BLOCKS])
              for i in range(BLOCKS)]
    return [statistics.mean(block[(cut := int(len(block) * TRIMMED)):len(block) - cut])
            for block in blocks]


def thread_slowdown(recorders: Recorders, cpus: tuple[int, int],
                    seconds: float) -> dict[str, list[Series]]:
    """For each recorder, in percent: how much more CPU its thread takes, and how much more time."""
    names = [*recorders, NONE]
    turns: dict[str, list[list[int]]] = {name: [] for name in names}
    with ExitStack() as stack:
        program = Program(stack, cpus, len(names))
        program.record(recorders)
        chance, end = random.Random(1), time.monotonic() + seconds
        while time.monotonic() < end or len(turns[NONE]) < BLOCKS:
            for name in chance.sample(names, len(names)):
                turns[name].append(program.turn(names.index(name)))
    work = statistics.median(cpu for cpu, _ in turns[NONE])
    return {name: [in_blocks([100 * (turn[part] - base[part]) / work
                              for turn, base in zip(turns[name], turns[NONE])]) for part in (0, 1)]
            for name in recorders}


def margin(blocks: Series) -> float:
    return T_95 * statistics.stdev(blocks) / math.sqrt(BLOCKS)


def less(first: Series, second: Series) -> Series:
    return [a - b for a, b in zip(first, second)]


def at_most(bench: Bench, what: str, ours: Series, limit: Series) -> None:
    """What the interval cannot tell from the limit meets it only if the interval is narrow."""
    excess, spread = statistics.mean(less(ours, limit)), margin(less(ours, limit))
    verdict = "not told apart" if abs(excess) < spread else "told apart"
    bench.check(f"{what}: {statistics.mean(ours):.2f}, target at most {statistics.mean(limit):.2f} "
                f"(+-{spread:.2f}, {verdict})", excess <= -spread or excess < spread <= 1)


def experiment(bench: Bench, mode: str, cpus: tuple[int, int]) -> None:
    shared = cpus[0] == cpus[1]
    graph = ["--call-graph", mode]
    perf_graph = ["--call-graph", "dwarf,8192"] if mode == "unwind" else graph
    perfs = bench.with_peers("tuned perf", [*TUNED_PERF, *perf_graph])
    recorders: dict[str, Sequence[object]] = {
        UNREAD: [FLOOR, "unread", *perf_graph], "lrec": [LREC, *graph], **perfs}
    others: dict[str, Sequence[object]] = {**bench.with_peers("lrec", [LREC, *graph])}
    if mode == "unwind":
        recorders[UNREAD_WHOLE] = [FLOOR, "unread", "--call-graph", "unwind,65528"]
        recorders[WHOLE] = [LREC, "--call-graph", "unwind,65528"]
    else:
        others[WRITTEN] = [FLOOR, "written", *graph]
    share = recorders_share({**recorders, **others}, cpus) if shared else {}
    own = thread_slowdown(recorders, cpus, SECONDS * bench.runs)
    paid = {name: [block + share.get(name, 0) * (1 + block / 100) for block in own[name][0]]
            for name in recorders}
    # The machine's speed moves all alike, so differences are surer than the figures themselves.
    above = {name: less(paid[name], paid[UNREAD]) for name in paid}
    lines = {name: {"% slower": statistics.mean(paid[name]),
                    "above unread": statistics.mean(above[name]), "+-": margin(above[name]),
                    "its thread, by the clock": statistics.mean(own[name][1])} for name in paid}
    for name in share:
        lines.setdefault(name, {})["recorder's CPU"] = share[name]
    print_table(f"{mode}, {'no' if shared else 'a'} core to spare",
                {name: {key: round(value, 2) for key, value in figures.items()}
                 for name, figures in lines.items()})

    perf = min((paid[name] for name in perfs), key=sum)
    bench.at_most("half the widest interval", max(map(margin, above.values())), 1)
    at_most(bench, "points above the unread rings, against a fifth of perf's", above["lrec"],
            [points / 5 for points in less(perf, paid[UNREAD])])
    if mode == "unwind":
        at_most(bench, "% slower, against perf's dwarf,8192", paid["lrec"], perf)
    if WRITTEN in share:
        theirs = min(share[name] for name in perfs) - share[UNREAD]
        bench.at_most_or_near("recorder's CPU above the unread rings' / perf's",
                              (share["lrec"] - share[UNREAD]) / theirs, 1 / 5,
                              (share[WRITTEN] - share[UNREAD]) / theirs)
    if before := share.get(f"lrec ({RELEASE})"):
        bench.at_most("recorder's CPU / the release's", share["lrec"] / before, 1.25)


@row("slowdown")
def slowdown(bench: Bench) -> None:
    """how much slower a program runs at 5 kHz, with 95% intervals"""
    first, *others = sorted(os.sched_getaffinity(0))
    if not others:
        raise BenchError("it needs two CPUs")
    for mode in ("fp", "dwarf", "unwind"):
        for cpu in (others[-1], first):
            experiment(bench, mode, (first, cpu))
