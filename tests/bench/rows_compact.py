"""Small files: -z and --compact beside perf record -z, all recording one load at once."""
import json
import os
import sys
from functools import partial
from pathlib import Path
from typing import Mapping, Sequence

import loads
from bench import CAPTURE, FLOOR, LREC, RELEASE, Bench, Figures, row, workload
from measure import measure
from rows_production import COMPRESSED, at_once, watch
from rows_record import RING

SECONDS = int(os.environ.get("LREC_BENCH_SECONDS", 120))
SYSTEM = ["-a", "-g", "-F", "99"]


def beside_perf(bench: Bench, targets: Mapping[str, float]) -> dict[str, Figures]:
    """`targets` has the share of perf's file that each option may take."""
    recorders: dict[str, Sequence[object]] = {
        **bench.with_peers("-z", [LREC, *SYSTEM, "-z"]),
        **{option: [LREC, *SYSTEM, option] for option in ("--compact", "--compact=60s")},
        "no option": [LREC, *SYSTEM], COMPRESSED: [FLOOR, "compressed", *SYSTEM],
        **bench.with_peers("perf -z", ["perf", "record", *SYSTEM, "-z"])}
    results = at_once(bench, recorders, SECONDS)
    for option, share in targets.items():
        ours = results[option]
        bench.at_most(f"{option}: file / perf's",
                      ours["file bytes"] / results["perf -z"]["file bytes"],
                      share)
        bench.at_most_or_near(f"{option}: CPU / perf's",
                              ours["CPU ms"] / results["perf -z"]["CPU ms"], 1 / 3,
                              results[COMPRESSED]["CPU ms"] / results["perf -z"]["CPU ms"])
        if option != "-z" and (release := results.get(f"-z ({RELEASE})")):
            bench.at_most(f"{option}: CPU / the release's with -z",
                          ours["CPU ms"] / release["CPU ms"], 1.25)
    return results


@row("small-build")
def small_build(bench: Bench) -> None:
    """-a -g -F 99 for 120 s, on a parallel build with shells and interpreters"""
    with loads.build():
        beside_perf(bench, {"-z": 0.5, "--compact": 1 / 8})


@row("small-servers")
def small_servers(bench: Bench) -> None:
    """the same on long-lived servers"""
    with loads.servers():
        results = beside_perf(bench, {"-z": 0.8, "--compact=60s": 1 / 8})
    bench.note("--compact=60s: perf's file / its, with a goal of 20",
               results["perf -z"]["file bytes"] / results["--compact=60s"]["file bytes"])


PYTHON_WORK = """
import difflib, json, re, time
text = open(difflib.__file__).read()
while time.process_time() < 5:
    words = json.loads(json.dumps(re.findall(r"\\w+", text)))
    difflib.SequenceMatcher(None, words[:2000], sorted(words)[:2000]).ratio()
"""


@row("small-unwind")
def small_unwind(bench: Bench) -> None:
    """--call-graph unwind --compact beside perf's -z with dwarf,64000, on 5 s of Python"""
    def run(*recorder: object) -> Figures:
        cost = measure([*recorder, "-o", CAPTURE, "-e", "cpu-clock", *RING,
                        sys.executable, "-c", PYTHON_WORK])
        return {"CPU ms": cost.cpu * 1e3, "file bytes": CAPTURE.stat().st_size}

    ours, theirs = bench.compare({
        "lrec": partial(run, LREC, "--call-graph", "unwind", "--compact"),
        "perf": partial(run, "perf", "record", "-z", "--call-graph", "dwarf,64000")},
                                 runs=1).values()
    bench.at_least("perf's file / lrec's", theirs["file bytes"] / ours["file bytes"], 200)


@row("compact-soak", on_request=True)
def compact_soak(bench: Bench) -> None:
    """30 minutes of --compact=60s on ever new stacks, in ever new processes"""
    readings = watch(["--compact=60s", "-e", "page-faults:u", "-c", 1, "--duration=30m", "sh", "-c",
                      'while :; do "$0" 5000 1; done', workload("new_stacks")])
    peaks = [rss for rss, _ in readings]
    figures = json.loads(Path("summary.json").read_text())
    bench.note("samples", figures["samples"])
    bench.at_least("intervals that a full table ended", figures["compact"]["ended_early"], 10)
    bench.at_most("peak RSS MB", peaks[-1] / 1e6, 32)
    bench.at_most("peak RSS / that after a quarter of the time",
                  peaks[-1] / peaks[len(peaks) // 4], 1.1)
