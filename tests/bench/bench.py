"""What a row of scripts/bench is made from. Each rows_*.py registers its rows with @row."""
import os
import shutil
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable, Mapping, Sequence

from measure import BenchError, measure, standing_in

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("LREC_BUILD", ROOT / "build")).resolve()
LREC = str(BUILD / "lrec")
FLOOR = str(BUILD / "tests/bench/bench_floor")
TUNED_PERF = ["perf", "record", "--no-bpf-event", "-B", "-N"]
RECORDERS = {"lrec": [LREC], "lrec --io=sync": [LREC, "--io=sync"], "tuned perf": TUNED_PERF}
CAPTURE = Path("bench.data")

RELEASE = "the release"

Figures = dict[str, float]
Case = Callable[[], Figures]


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


def program_of(case: Case) -> str:
    """The first word of a partial's arguments, whether they are words or a command line."""
    first = next(iter(getattr(case, "args", ())), "")
    return str(first[0] if isinstance(first, (list, tuple)) and first else first)


def print_table(corner: str, lines: Mapping[str, Figures]) -> None:
    keys = list(dict.fromkeys(key for figures in lines.values() for key in figures))
    table = [[corner, *keys]]
    table += [[name, *(show(figures[key]) if key in figures else "" for key in keys)]
              for name, figures in lines.items()]
    widths = [max(map(len, column)) for column in zip(*table)]
    for name, *cells in table:
        print(f"  {name:{widths[0]}}", *map(str.rjust, cells, widths[1:]), sep="  ")


def cpu_of(figures: Figures) -> float:
    return figures.get("us a sample") or figures.get("CPU ms") or figures.get("wall ms") or 0


def fastest(results: Sequence[Figures]) -> Figures:
    """The figures of the one that took the least CPU, with the shortest wall time of any."""
    best = min(results, key=cpu_of).copy()
    if "wall ms" in best:
        best["wall ms"] = min(figures["wall ms"] for figures in results)
    return best


@dataclass
class Bench:
    """Given to each row, which runs in an empty folder on a disk, with a HOME of its own."""

    runs: int
    # For "perf" and for LREC: the other programs to measure in its place, by their names.
    peers: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    misses: int = 0

    def with_peers(self, name: str, recorder: Sequence[object]) -> dict[str, list[object]]:
        """The command line for each peer of its program, and last as it is."""
        return {**{f"{name} ({peer})": [*program, *recorder[1:]]
                   for peer, program in self.peers.get(str(recorder[0]), {}).items()},
                name: list(recorder)}

    def judge(self, names: Sequence[str], lines: Mapping[str, Figures]) -> dict[str, Figures]:
        """Checks lrec against the release, and lets the fastest perf stand for them all."""
        results = {}
        for name in names:
            others = [lines[line] for peer in self.peers.get("perf", {})
                      if (line := f"{name} ({peer})") in lines]
            results[name] = fastest([lines[name], *others])
            if before := cpu_of(lines.get(f"{name} ({RELEASE})", {})):
                # The same program differs this much from itself between runs.
                self.at_most(f"{name}: cost / the release's", cpu_of(lines[name]) / before, 1.25)
        return results

    def compare(self, cases: Mapping[str, Case], runs: int = 0) -> dict[str, Figures]:
        """Runs the cases in turn, reversing the order each time. Prints and returns medians.
        A partial whose arguments begin with perf or LREC also runs with each of that one's peers,
        first, so that the files it leaves are its own."""
        taken: dict[str, list[Figures]] = {}
        for turn in range(runs or self.runs):
            for name in list(cases)[::-1 if turn % 2 else 1]:
                program = program_of(cases[name])
                for peer, other in self.peers.get(program, {}).items():
                    line = f"{name} ({peer})"
                    if turn and line not in taken:
                        continue
                    try:
                        with standing_in(program, other):
                            figures = cases[name]()
                        taken.setdefault(line, []).append(figures)
                    except (BenchError, KeyError) as error:  # It may lack an option or a field.
                        print(f"        {line} is left out: {str(error).strip().splitlines()[-1]}")
                taken.setdefault(name, []).append(cases[name]())
        medians = {name: {key: statistics.median(run[key] for run in results)
                          for key in results[0]} for name, results in taken.items()}
        print_table(f"median of {runs or self.runs}", medians)
        return self.judge(list(cases), medians)

    def note(self, what: str, value: float) -> None:
        print(f"        {what}: {show(value)}")

    def check(self, what: str, met: bool) -> None:
        self.misses += not met
        print(f"  {'met ' if met else 'MISS'}  {what}")

    def at_most(self, what: str, value: float, limit: float) -> None:
        self.check(f"{what}: {show(value)}, target at most {show(limit)}", value <= limit)

    def at_most_or_near(self, what: str, value: float, limit: float, floor: float) -> None:
        """A limit below 1.5 times the floor, which does only what none can avoid, is a goal."""
        self.at_most(f"{what} (goal {show(limit)}, floor {show(floor)})", value,
                     max(limit, 1.5 * floor))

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
