"""`lrec profile` beside `perf report`, and `lrec gate --explain`."""
import json
import re
import shlex
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

from bench import LREC, RELEASE, ROOT, TUNED_PERF, Bench, print_table, row, workload
from measure import BenchError, measure
from rows_reading import cost

sys.path.append(str(ROOT / "tests/e2e/harness"))

import chains  # noqa: E402

PERF_RECORD = ["perf", "record", "--no-bpf-event", "-m", "1024"]
PERF_REPORT = ["perf", "report", "--stdio", "-g", "none"]
# By symbol alone, perf can split a function over rows. Without -v, it merges files of one name.
BY_FUNCTION = ["-v", "--no-inline", "--sort", "dso,sym", "-t", "|"]
PERF_ROW = re.compile(r"^ *([\d.]+)% *\| *([\d.]+)% *\|(.+?) *\|\w+ +\S \[.\] (?!0x|0{8})(.+?) *$",
                      re.M)


def output_of(*argv: str) -> str:
    """Standard output alone."""
    measure(["sh", "-c", '"$@" >output', "sh", *argv])
    return Path("output").read_text(errors="replace")


def perfs_shares(section: str) -> dict[tuple[str, str], tuple[float, float]]:
    """Total and Self by file and name. Static functions of one name are summed, as lrec does."""
    shares: dict[tuple[str, str], tuple[float, float]] = defaultdict(lambda: (0, 0))
    for total, own, file, name in PERF_ROW.findall(section):
        # After a call that never returns, perf names the caller by the next function's padding.
        if name.startswith(("__cfi_", "__pfx_")):
            continue
        key = (file.replace("[kernel.kallsyms]", "[kernel]"), name)
        shares[key] = (shares[key][0] + float(total), shares[key][1] + float(own))
    return shares


def check_agreement(bench: Bench, what: str, path: str) -> None:
    """Over the top 20 named functions of each event, by Total and by Self."""
    ours = [event for event in json.loads(output_of(LREC, "profile", "--json", "--top", "0", path))
            ["events"] if event["samples"]]
    sections = output_of(*PERF_REPORT, *BY_FUNCTION, "-i", path).split("# Samples: ")[1:]
    worst = (0.0, "")
    for event, theirs in zip(ours, filter(None, map(perfs_shares, sections)), strict=True):
        for column in (0, 1):
            for file, name in sorted(theirs, key=lambda key: theirs[key][column])[-20:]:
                total, own = theirs[file, name]
                # perf puts its return type before a C++ template.
                gaps = [max(abs(line["total_percent"] - total), abs(line["self_percent"] - own))
                        for line in event["rows"]
                        if line["file"] == file and f" {name}".endswith(f" {line['name']}")]
                worst = max(worst, (min(gaps, default=total), name))
    bench.at_most(f"points from perf report, {what} (in {worst[1]})", worst[0], 0.1)


def keep_whole_stacks(bench: Bench, source: str, target: str) -> None:
    """Copies a capture, giving a period of 0 to each sample that perf cannot unwind to its root."""
    samples = chains.parse(output_of("perf", "script", *chains.SCRIPT_OPTIONS, "-i", source))
    short = [int(time.strip(":").replace(".", "")) for (_, time), frames in samples.items()
             if not chains.reaches_root(frames)]
    data = bytearray(Path(source).read_bytes())
    if "IP|TID|TIME|ADDR|CALLCHAIN|PERIOD" not in output_of("perf", "evlist", "-v", "-i", source):
        raise BenchError("this perf's samples have other fields")
    for time in short:
        # The time identifies a sample. Its address comes next, and then its period.
        period_at = data.index(time.to_bytes(8, sys.byteorder)) + 16
        data[period_at:period_at + 8] = bytes(8)
    Path(target).write_bytes(data)
    bench.note("percent of stacks that perf leaves short", 100 * len(short) / len(samples))


@row("profile-accuracy")
def accuracy(bench: Bench) -> None:
    """Total and Self of the top 20, on perf's captures"""
    work = ["sh", "-c", '"$0" 200000; "$1" turns 5000000; "$1" calls 10000',
            workload("call_tree"), workload("planted")]
    for name, options in {"-a -g": "-a -g",
                          "several events": "-g -e cpu-clock,page-faults/period=50/"}.items():
        measure([*PERF_RECORD, *options.split(), "-o", "theirs.data", "--", *work])
        check_agreement(bench, name, "theirs.data")
    # With no shell: perf keeps its mappings across the exec, and then often cannot unwind.
    measure([*PERF_RECORD, "--call-graph", "dwarf", "-e", "cpu-clock", "-o", "theirs.data", "--",
             workload("call_tree"), 200000])
    check_agreement(bench, "DWARF, all samples", "theirs.data")
    keep_whole_stacks(bench, "theirs.data", "whole.data")
    check_agreement(bench, "DWARF, the samples that perf unwinds whole", "whole.data")


def record_chains(count: int) -> Path:
    path = Path(f"{count}.data")
    measure([*TUNED_PERF, "-m", 1024, "-e", "page-faults", "-c", 1, "-g", "-o", path,
             workload("call_tree"), count])
    return path


@row("profile-speed")
def speed(bench: Bench) -> None:
    """a million call chains to a table, and a tenth of that"""
    small, large = record_chains(10 ** 5), record_chains(10 ** 6)
    tenth, ours, theirs = bench.compare({
        "lrec, 100,000": partial(cost, [LREC, "profile"], small),
        "lrec": partial(cost, [LREC, "profile"], large),
        "perf": partial(cost, [*PERF_REPORT, "-i"], large)}, runs=min(bench.runs, 3)).values()
    bench.at_least("times as fast as perf report", theirs["wall ms"] / ours["wall ms"], 5)
    bench.at_most("RSS / perf's", ours["RSS MB"] / theirs["RSS MB"], 1)
    bench.at_most("CPU for ten times the samples", ours["CPU ms"] / tenth["CPU ms"], 11)
    bench.at_most("RSS for ten times the samples", ours["RSS MB"] / tenth["RSS MB"], 1.25)


@row("profile-exports")
def exports(bench: Bench) -> None:
    """a flame graph and folded stacks of 300,000 distinct stacks of 21 frames"""
    path = Path("distinct.data")
    measure([LREC, "-e", "page-faults:u", "-c", 1, "-m", 4096, "--call-graph", "fp,21", "-o", path,
             workload("random_calls"), 300000, 21])
    for option in ("--flamegraph", "--folded"):
        commands = bench.with_peers(option, [LREC, "profile", "-q", option, "export"])
        results = {name: cost(argv, path) for name, argv in commands.items()}
        print_table("one run", results)
        bench.at_most(f"{option}: RSS MB", results[option]["RSS MB"], 150)
        if before := results.get(f"{option} ({RELEASE})"):
            bench.at_most(f"{option}: CPU / the release's",
                          results[option]["CPU ms"] / before["CPU ms"], 1 / 3)
    with open("export", "rb") as folded:
        bench.at_least("distinct stacks", sum(1 for _ in folded), 300000)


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
