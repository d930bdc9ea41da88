"""What a row of scripts/bench is made from. Each rows_*.py registers its rows with @row."""
import os
import shutil
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Mapping, Sequence

from measure import measure

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("LREC_BUILD", ROOT / "build")).resolve()
LREC = str(BUILD / "lrec")
TUNED_PERF = ["perf", "record", "--no-bpf-event", "-B", "-N"]
RECORDERS = {"lrec": [LREC], "lrec --io=sync": [LREC, "--io=sync"], "tuned perf": TUNED_PERF}
CAPTURE = Path("bench.data")

Figures = dict[str, float]


def workload(name: str) -> str:
    return str(BUILD / "tests/workloads" / name)


def show(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def clear_captures() -> None:
    for old in Path().glob(f"{CAPTURE}*"):
        shutil.rmtree(old) if old.is_dir() else old.unlink()
    os.sync()


def capture_size() -> int:
    """perf record --threads writes a folder."""
    return sum(file.stat().st_size for file in [CAPTURE, *CAPTURE.glob("*")] if file.is_file())


def record(recorder: Sequence[str], *args: object, rss: bool = False) -> Figures:
    """Records into a new CAPTURE. An earlier one, left in the page cache, would slow this run."""
    clear_captures()
    cost = measure([*recorder, "-o", CAPTURE, *args], rss=rss)
    figures = {"CPU ms": cost.cpu * 1e3, "wall ms": cost.wall * 1e3,
               "machine CPU ms": cost.machine_cpu * 1e3, "file bytes": capture_size()}
    return {**figures, "RSS MB": cost.rss / 1e6} if rss else figures


@dataclass
class Bench:
    """Given to each row, which runs in an empty folder on a disk, with a HOME of its own."""

    runs: int
    misses: int = 0

    def compare(self, cases: Mapping[str, Callable[[], Figures]],
                runs: int = 0) -> dict[str, Figures]:
        """Runs the cases in turn, reversing the order each time. Prints and returns medians."""
        taken: dict[str, list[Figures]] = {name: [] for name in cases}
        for turn in range(runs or self.runs):
            for name in list(cases)[::-1 if turn % 2 else 1]:
                taken[name].append(cases[name]())
        medians = {name: {key: statistics.median(run[key] for run in results)
                          for key in results[0]} for name, results in taken.items()}
        keys = list(dict.fromkeys(key for figures in medians.values() for key in figures))
        table = [[f"median of {runs or self.runs}", *keys]]
        table += [[name, *(show(figures[key]) if key in figures else "" for key in keys)]
                  for name, figures in medians.items()]
        widths = [max(map(len, column)) for column in zip(*table)]
        for name, *cells in table:
            print(f"  {name:{widths[0]}}", *map(str.rjust, cells, widths[1:]), sep="  ")
        return medians

    def note(self, what: str, value: float) -> None:
        print(f"        {what}: {show(value)}")

    def check(self, what: str, met: bool) -> None:
        self.misses += not met
        print(f"  {'met ' if met else 'MISS'}  {what}")

    def at_most(self, what: str, value: float, limit: float) -> None:
        self.check(f"{what}: {show(value)}, target at most {show(limit)}", value <= limit)

    def at_least(self, what: str, value: float, limit: float) -> None:
        self.check(f"{what}: {show(value)}, target at least {show(limit)}", value >= limit)


Row = Callable[[Bench], None]
ROWS: dict[str, Row] = {}
ON_REQUEST: set[str] = set()


def row(name: str, *, on_request: bool = False) -> Callable[[Row], Row]:
    """The function's docstring is the row's title. A row `on_request` runs only when named."""
    def register(function: Row) -> Row:
        assert name not in ROWS, f"two rows are named {name}"
        ROWS[name] = function
        if on_request:
            ON_REQUEST.add(name)
        return function
    return register
