"""What a compact capture must have in common with the full one."""
import re
from collections import Counter

from . import perfdata

MERGED = 1 << 22     # the first id of a merged task
UNKNOWN = 1 << 52    # the caller that lies in no mapping

# Brief programs of several kinds, some without frame pointers, beside one that stays.
SCENE = ("for i in 1 2 3; do {call_tree} 40; {family}; {spin} 3; ls / | sort >/dev/null; done")


def scene(workload):
    return ["sh", "-c", SCENE.format(**{name: workload(name)
                                        for name in ("call_tree", "family", "spin")})]


def known_rows(perf, file, children, sort="comm,dso,sym"):
    """perf report's rows for each event, with their periods, less those of bare addresses.

    perf 7.2 finds inlined functions in only some of the processes that run the same code.
    """
    report = perf.report("--children" if children else "--no-children", "-g", "none", "--sort",
                         sort,
                         "--no-inline", "--show-total-period", "-t", "|", file=file, allow="lost")
    rows, event = [], None
    for line in report.splitlines():
        heading = re.match(r"# Samples: .* of events? '(.*)'", line)
        event = heading[1] if heading else event
        if line.startswith("# Event count") or (
                "|" in line and line[0] != "#"
                and not re.search(r"\[.\] (0x\w+|0+)\s*(\||$)", line)):
            # A row's [k] or [.] is that of whichever sample came first.
            cells = re.sub(r"\[[k.]\] ", "", line).split("|")
            rows.append((event, *(cell.strip() for cell in cells)))
    return sorted(rows)


def check_reports(perf, full, compact, sort="comm,dso,sym"):
    for children in (False, True):
        rows = known_rows(perf, full, children, sort)
        assert len(rows) > 1
        assert known_rows(perf, compact, children, sort) == rows


def periods(*files, **options):
    """The sum for each event."""
    sums = Counter()
    for file in files:
        for sample in perfdata.load(file, **options).samples:
            sums[sample.attr.name] += getattr(sample, "period", 1)
    return sums


def self_periods(perf, *files):
    """By name and function, as perf resolves them."""
    sums = Counter()
    for file in files:
        for name, period, _, function, *_ in perf.fields("comm,period,ip,sym", file=file):
            sums[name, function] += int(period)
    return sums
