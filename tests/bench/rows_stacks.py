"""Whole stacks without frame pointers, beside perf record --call-graph dwarf,64000."""
import json
import os
import re
import sys
from functools import partial
from pathlib import Path
from typing import Sequence

from bench import CAPTURE, LREC, ROOT, TUNED_PERF, Bench, Figures, record, row, workload
from measure import count_samples, measure

sys.path.append(str(ROOT / "tests/e2e/harness"))

import chains  # noqa: E402

DWARF = ["-F", "997", "--call-graph", "dwarf,64000"]
UNWIND = ["-F", "997", "--call-graph", "unwind"]
# With its own default ring, perf loses samples this large.
PERF = ["perf", "record", "-m", "2048"]

PYTHON_WORK = """
import hashlib, json, re, sys, time, zlib
data = {str(i): [i, {"text": "x" * i}] for i in range(200)}
end = time.monotonic() + float(sys.argv[1])
while time.monotonic() < end:
    text = json.dumps(data)
    sorted(json.loads(text), key=lambda key: -int(key))
    re.findall("[0-9]+", text)
    hashlib.sha256(zlib.compress(text.encode()))
"""
CXX_SOURCE = """
#include <algorithm>
#include <iostream>
#include <map>
#include <random>
int main() {
    std::mt19937 random;
    std::map<int, std::vector<std::string>> groups;
    for (int i = 0; i < 99; i++) groups[random() % 9].push_back(std::to_string(random()));
    for (auto &group : groups) std::stable_sort(group.second.begin(), group.second.end());
    std::cout << groups.size();
}
"""


def python(seconds: float) -> list[str]:
    return ["/usr/bin/python3", "-c", PYTHON_WORK, str(seconds)]


def programs() -> dict[str, list[str]]:
    Path("sample.cc").write_text(CXX_SOURCE)
    measure(["g++", "-E", "sample.cc", "-o", "sample.ii"])
    # Not through the driver: perf keeps mappings across exec, and then often cannot unwind.
    compiler = measure(["g++", "-print-prog-name=cc1plus"]).output.strip()
    return {"Python": python(2), "a C++ compile": [compiler, "-quiet", "-O2", "sample.ii"],
            "a threaded server": [workload("stack_server"), "1000"]}


def read_chains(file: object) -> chains.Samples:
    script = ["sh", "-c", '"$@" 2>/dev/null', "-", "perf", "script", *chains.SCRIPT_OPTIONS]
    return chains.parse(measure([*script, "-i", file]).output)


def sized(recorder: Sequence[str], options: Sequence[str], command: Sequence[str]) -> float:
    """The file's bytes for each sample, since no two runs have the same number."""
    return record(recorder, *options, "--", *command)["file bytes"] / count_samples(CAPTURE)


@row("unwind-frames")
def frames(bench: Bench) -> None:
    """perf's unwinder and lrec's, on the same samples"""
    for name, command in programs().items():
        record(PERF, *DWARF, "--", *command)
        measure([LREC, "prune", "--unwind", CAPTURE, "-o", "unwound.data"])
        rooted, different = chains.compare(read_chains(CAPTURE), read_chains("unwound.data"))
        bench.at_least(f"{name}: % identical of the {rooted} stacks that perf takes to the root",
                       100 * (1 - len(different) / rooted) if rooted else 0, 99.5)


@row("unwind-size")
def size(bench: Bench) -> None:
    """file sizes with unwind and with trimmed dwarf, for each sample"""
    for name, command in programs().items():
        theirs = sized(PERF, DWARF, command)
        bench.at_most(f"{name}: unwind / perf's", sized([LREC], UNWIND, command) / theirs, 1 / 100)
        bench.at_most(f"{name}: with -z, / perf's with -z", sized([LREC, "-z"], UNWIND, command)
                      / sized([*PERF, "-z"], DWARF, command), 1 / 10)
        if name == "Python":
            bench.at_most(f"{name}: trimmed dwarf / perf's",
                          sized([LREC], DWARF, command) / theirs, 1 / 5)


def counted(recorder: Sequence[str], options: Sequence[str], seconds: float) -> Figures:
    return {**record(recorder, *options, "--", *python(seconds)), "samples": count_samples(CAPTURE)}


def per_sample(recorder: Sequence[str]) -> Figures:
    """What the samples after the first second add."""
    brief, whole = (counted(recorder, UNWIND, seconds) for seconds in (1, 10))
    return {**whole, "us a sample": 1000 * (whole["CPU ms"] - brief["CPU ms"])
            / (whole["samples"] - brief["samples"])}


@row("unwind-cpu")
def cpu(bench: Bench) -> None:
    """the recorder's CPU for 10 s of Python"""
    counted([LREC], UNWIND, 0.5)  # fills the build-id cache
    ours, theirs = bench.compare({
        "lrec": partial(per_sample, [LREC]),
        "tuned perf": partial(counted, [*TUNED_PERF, "-m", "2048"], DWARF, 10)}, runs=1).values()
    bench.at_most("CPU / tuned perf's", ours["CPU ms"] / theirs["CPU ms"], 1 / 2)
    bench.at_most("µs a sample after the first second", ours["us a sample"], 4)


GO_ROOTS = re.compile(r"runtime\.(goexit|mstart|rt0_go)\b")


def go_profile(mode: str) -> Figures:
    """The shares, in %, of the samples in user code."""
    record([LREC], "-e", "cpu-clock:u", "-F", "3000", "--call-graph", mode, "./go_work", 250)
    measure([LREC, "profile", CAPTURE, "--folded", "folded"])
    total = named = whole = 0
    for line in Path("folded").read_text().splitlines():
        stack, weight = line.rsplit(" ", 1)
        _, *names = stack.split(";")
        total += int(weight)
        named += int(weight) * ("[unknown]" not in names[-1])
        whole += int(weight) * bool(GO_ROOTS.match(names[0]))
    return {"% named": 100 * named / total, "% whole": 100 * whole / total}


@row("unwind-go")
def go(bench: Bench) -> None:
    """a stripped Go program that keeps its runtime busy"""
    measure(["go", "build", "-ldflags=-s -w", ROOT / "tests/workloads/go_work.go"])
    ours, pointers = bench.compare({"unwind": partial(go_profile, "unwind"),
                                    "-g": partial(go_profile, "fp")}, runs=3).values()
    bench.at_least("% named", ours["% named"], 99)
    bench.at_least("% of stacks that are whole, beside -g's", ours["% whole"], pointers["% whole"])


def to_script(recorder: Sequence[str], options: Sequence[str]) -> Figures:
    wall = record(recorder, *options, "--", workload("timed"), "times", *python(3))["wall ms"]
    recording = wall - 1e3 * float(Path("times").read_text().split()[0])
    script = 1e3 * measure(["sh", "-c", f"perf script -i {CAPTURE} >/dev/null"]).wall
    return {"recording ms": recording, "perf script ms": script, "total ms": recording + script}


@row("unwind-script")
def script(bench: Bench) -> None:
    """from the start until perf script ends, less the command's own 3 s"""
    ours, theirs = bench.compare({"lrec": partial(to_script, [LREC], UNWIND),
                                  "perf": partial(to_script, PERF, DWARF)}, runs=1).values()
    bench.at_least("times as fast as perf", theirs["total ms"] / ours["total ms"], 3)


@row("unwind-build")
def build(bench: Bench) -> None:
    """-F 99 --call-graph unwind on a parallel build of lrec"""
    measure(["cmake", "-S", ROOT, "-B", "build", "-G", "Ninja", "-DBUILD_TESTING=OFF"])
    # The first capture after a boot also copies the kernel's symbols into the cache.
    for cache in ("an empty", "a filled"):
        print(f"  with {cache} build-id cache")
        measure(["ninja", "-C", "build", "clean"])
        figures = record([LREC], "-F", "99", "--call-graph", "unwind", "--summary",
                         "summary.json", "ninja", "-C", "build",
                         f"-j{2 * len(os.sched_getaffinity(0))}", rss=True)
        summary = json.loads(Path("summary.json").read_text())
        unwound = summary["stacks"]["unwound"]
        bench.at_most("% of one core", 100 * figures["CPU ms"] / figures["wall ms"], 1)
        bench.at_most("RSS MB", figures["RSS MB"], 64)
        bench.at_most("records lost, and stacks cut short by overload",
                      summary["lost"]["records"] + unwound["ended_by"]["overload"], 0)
        bench.note("% of stacks that reached their root",
                   100 * unwound["ended_by"]["root"] / unwound["stacks"])
