"""How the time to start grows with the number of threads and processes that are already there."""
import subprocess
from contextlib import contextmanager
from functools import partial
from typing import Iterator, Sequence

from bench import RECORDERS, Bench, Figures, record, row, workload


@contextmanager
def waiting(argv: Sequence[str]) -> Iterator[int]:
    """Runs a program that prints a line when it is ready, and ends when its input does."""
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        process.stdout.readline()
        yield process.pid
        process.communicate()


def start_and_stop(bench: Bench, count: int, *target: object) -> Figures:
    results = bench.compare({
        f"{name}, {count:,}": partial(record, recorder, "-e", "cpu-clock", *target, "--", "true")
        for name, recorder in RECORDERS.items()})
    ours, theirs = results[f"lrec, {count:,}"], results[f"tuned perf, {count:,}"]
    bench.at_most("wall time / tuned perf's", ours["wall ms"] / theirs["wall ms"], 1 / 2)
    return ours


def check_linear(bench: Bench, small: Figures, large: Figures) -> None:
    bench.at_most("wall time for ten times as many / for the fewer",
                  large["wall ms"] / small["wall ms"], 10)


@row("attach")
def attach(bench: Bench) -> None:
    """attaching to 100 and to 1,000 threads"""
    results = []
    for count in (100, 1000):
        with waiting([workload("many_threads"), str(count)]) as pid:
            results.append(start_and_stop(bench, count, "-p", pid))
    check_linear(bench, *results)


@row("crowd")
def crowd(bench: Bench) -> None:
    """starting -a among 200 and 2,000 more processes"""
    results = []
    for count in (200, 2000):
        script = f"exec 3<&0; for i in $(seq {count}); do cat <&3 & done; echo ready; wait"
        with waiting(["sh", "-c", script]):
            results.append(start_and_stop(bench, count, "-a"))
    check_linear(bench, *results)
