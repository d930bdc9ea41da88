"""The cost of reading an existing capture: `lrec inspect` and `lrec prune`."""
import os
import signal
import time
from functools import partial
from pathlib import Path
from typing import Sequence

from bench import LREC, TUNED_PERF, Bench, Figures, row, workload
from measure import measure


def capture(name: str, size: int) -> Path:
    """Has perf record `size` bytes of call chains, from a busy process among short-lived ones."""
    path = Path(name)

    def stop_when_large(pid: int) -> None:
        deadline = time.monotonic() + 300
        while time.monotonic() < deadline and not (path.exists() and path.stat().st_size >= size):
            time.sleep(0.01)
        os.kill(pid, signal.SIGINT)

    # Eight samples for each fault fill the file sooner.
    events = ",".join(["page-faults", "minor-faults"] * 4)
    measure([*TUNED_PERF, "-m", 2048, "-e", events, "-c", 1, "-g", "-d", "-o", path, "--",
             "sh", "-c", 'while :; do "$0" 50000; "$1" 20; done', workload("minor_faults"),
             workload("execs")], during=stop_when_large, status=None)
    os.sync()
    return path


def cost(argv: Sequence[object], path: Path) -> Figures:
    taken = measure([*argv, path], rss=True)
    return {"wall ms": taken.wall * 1e3, "CPU ms": taken.cpu * 1e3, "RSS MB": taken.rss / 1e6,
            "input MB": path.stat().st_size / 1e6}


@row("inspect")
def inspect(bench: Bench) -> None:
    """lrec inspect on 1 GB of call chains"""
    path = capture("large.data", 10 ** 9)
    try:
        results = bench.compare({"lrec": partial(cost, [LREC, "inspect"], path),
                                 "perf": partial(cost, ["perf", "report", "--stats", "-i"], path)})
    finally:
        path.unlink()
    bench.at_least("times as fast as perf report --stats",
                   results["perf"]["wall ms"] / results["lrec"]["wall ms"], 5)
    bench.at_most("RSS MB", results["lrec"]["RSS MB"], 32)


def prune_cost(path: Path) -> Figures:
    output = Path("pruned.data")
    try:
        return cost([LREC, "prune", "-o", output], path)
    finally:
        output.unlink(missing_ok=True)


@row("prune-file")
def prune_file(bench: Bench) -> None:
    """lrec prune on 100 MB and on 1 GB of call chains"""
    paths = {"100 MB": capture("small.data", 10 ** 8), "1 GB": capture("large.data", 10 ** 9)}
    try:
        small, large = bench.compare({name: partial(prune_cost, path)
                                      for name, path in paths.items()}).values()
    finally:
        for path in paths.values():
            path.unlink()
    growth = large["input MB"] / small["input MB"]
    bench.at_most("CPU for each MB, 1 GB / 100 MB",
                  large["CPU ms"] / small["CPU ms"] / growth, 1.25)
    bench.note("wall time for each MB, 1 GB / 100 MB", large["wall ms"] / small["wall ms"] / growth)
    bench.at_most("RSS, 1 GB / 100 MB", large["RSS MB"] / small["RSS MB"], 1.1)
