"""`lrec profile` beside `perf report`, and `lrec gate --explain`."""
import json
import re
import shlex
from functools import partial
from pathlib import Path

from bench import LREC, TUNED_PERF, Bench, row, workload
from measure import measure
from rows_reading import cost

PERF_RECORD = ["perf", "record", "--no-bpf-event", "-m", "1024"]
PERF_REPORT = ["perf", "report", "--stdio", "-g", "none"]
PERF_ROW = re.compile(r"^ +([\d.]+)% +([\d.]+)% +\[.\] (.+?) *$", re.M)


def check_agreement(bench: Bench, what: str, path: str) -> None:
    """Over the top 20 named functions of each event, by Total and by Self."""
    measure(["sh", "-c", '"$0" profile --json --top 0 "$1" >profile.json', LREC, path])
    ours = [event for event in json.loads(Path("profile.json").read_text())["events"]
            if event["samples"]]
    report = measure([*PERF_REPORT, "--no-inline", "--sort", "sym", "-i", path]).output
    sections = [part for part in report.split("# Samples: ")[1:] if PERF_ROW.search(part)]
    worst = (0.0, "")
    for event, section in zip(ours, sections, strict=True):
        theirs = [(name, float(total), float(own)) for total, own, name in PERF_ROW.findall(section)
                  if not name.startswith("0")]
        for column in (1, 2):
            for name, total, own in sorted(theirs, key=lambda found: found[column])[-20:]:
                # Several files may have a function of one name, and perf shows no parameters.
                gaps = [max(abs(line["total_percent"] - total), abs(line["self_percent"] - own))
                        for line in event["rows"] if (line["name"] + "(").startswith(name + "(")]
                worst = max(worst, (min(gaps, default=total), name))
    bench.at_most(f"points from perf report, {what} (in {worst[1]})", worst[0], 0.1)


@row("profile-accuracy")
def accuracy(bench: Bench) -> None:
    """Total and Self of the top 20, on perf's captures"""
    work = ["sh", "-c", '"$0" 200000; "$1" turns 5000000; "$1" calls 10000',
            workload("call_tree"), workload("planted")]
    for name, options in {"-a -g": "-a -g", "DWARF": "--call-graph dwarf",
                          "several events": "-g -e cpu-clock,page-faults/period=50/"}.items():
        # perf keeps a shell's mappings across exec, and then often cannot unwind.
        command = [workload("call_tree"), "200000"] if name == "DWARF" else work
        measure([*PERF_RECORD, *options.split(), "-o", "theirs.data", "--", *command])
        check_agreement(bench, name, "theirs.data")
        if name == "DWARF":
            # This leaves out the stacks that only one of the two unwinders can finish.
            measure([LREC, "prune", "--unwind", "-o", "chains.data", "theirs.data"])
            check_agreement(bench, "DWARF unwound by lrec", "chains.data")


def chains(count: int) -> Path:
    path = Path(f"{count}.data")
    measure([*TUNED_PERF, "-m", 1024, "-e", "page-faults", "-c", 1, "-g", "-o", path,
             workload("call_tree"), count])
    return path


@row("profile-speed")
def speed(bench: Bench) -> None:
    """a million call chains to a table, and a tenth of that"""
    small, large = chains(10 ** 5), chains(10 ** 6)
    tenth, ours, theirs = bench.compare({
        "lrec, 100,000": partial(cost, [LREC, "profile"], small),
        "lrec": partial(cost, [LREC, "profile"], large),
        "perf": partial(cost, [*PERF_REPORT, "-i"], large)}, runs=min(bench.runs, 3)).values()
    bench.at_least("times as fast as perf report", theirs["wall ms"] / ours["wall ms"], 5)
    bench.at_most("RSS / perf's", ours["RSS MB"] / theirs["RSS MB"], 1)
    bench.at_most("CPU for ten times the samples", ours["CPU ms"] / tenth["CPU ms"], 11)
    bench.at_most("RSS for ten times the samples", ours["RSS MB"] / tenth["RSS MB"], 1.25)


@row("explain")
def explain(bench: Bench) -> None:
    """ten planted regressions, each in another function"""
    kinds = [("page-faults", "faults", 100, 150), ("minor-faults", "faults", 400, 600),
             ("task-clock", "turns", 10 ** 6, 2 * 10 ** 7)]
    found = 0
    for culprit in range(10):
        event, kind, amount, extra = kinds[culprit % len(kinds)]
        before = [workload("planted"), kind, str(amount)]
        measure([LREC, "gate", "-e", event, "--explain", "why", "--json", "gate.json",
                 "--versus", shlex.join(before), "--", *before, culprit, extra], status=1)
        figure = next(figure for figure in json.loads(Path("gate.json").read_text())["figures"]
                      if figure["verdict"] == "regression")
        found += figure["explanation"]["functions"][0]["name"] == f"step_{culprit}"
    bench.at_least("culprits ranked first", found, 10)
