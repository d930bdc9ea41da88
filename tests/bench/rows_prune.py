"""What pruning saves when samples are rare, and what its table costs."""
import json
import re
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple, Sequence

from bench import CAPTURE, LREC, TUNED_PERF, Bench, Figures, record, row, workload
from measure import count_samples, measure

RARE = ["-a", "-c", "1", "-e", "major-faults"]
CAPS_MB = (32 + 8) * 2**20 / 1e6  # the table and the queue, as docs/sideband.md states them


class Record(NamedTuple):
    kind: str
    size: int
    pid: int
    parent: int  # of a FORK
    text: str


def rare_faults(recorder: Sequence[str], *command: object) -> Figures:
    figures = record(recorder, *RARE, *command, rss=True)
    lines = measure(["perf", "script", "-F", "comm,ip,sym", "-i", CAPTURE]).output.splitlines()
    named = sum(line.endswith(" read_cold_page") and line.split()[0][0] != ":" for line in lines)
    return {**figures, "samples": count_samples(CAPTURE), "faults symbolized": named}


def against_perf(bench: Bench, share: float, *command: object) -> tuple[Figures, Figures]:
    ours, theirs = bench.compare({"lrec": partial(rare_faults, [LREC], *command),
                                  "tuned perf": partial(rare_faults, TUNED_PERF, *command)},
                                 runs=min(bench.runs, 3)).values()
    bench.at_least("tuned perf's file / lrec's", theirs["file bytes"] / ours["file bytes"], share)
    bench.at_least("faults symbolized", ours["faults symbolized"], 100)
    return ours, theirs


@row("pruned")
def pruned(bench: Bench) -> None:
    """-a -c 1 -e major-faults, 100 faults among 10,000 execs"""
    ours, theirs = against_perf(bench, 400, workload("execs"), 10000, 100)
    bench.at_most("CPU / tuned perf's", ours["CPU ms"] / theirs["CPU ms"], 1)


def read_records() -> list[Record]:
    """The samples and the sideband of tasks in CAPTURE, as perf reads them."""
    dump = measure(["perf", "report", "-D", "-i", CAPTURE]).output
    found = re.finditer(r"\[(0x\w+)\]: PERF_RECORD_(SAMPLE|MMAP2|COMM|FORK|EXIT)\b(.*)", dump)
    records = []
    for size, kind, rest in (match.groups() for match in found):
        # A name may look like a pair of ids, and COMM has the name first.
        pattern = r"(-?\d+):-?\d+" if kind in ("FORK", "EXIT") else r"(?<=[ :])(-?\d+)/-?\d+"
        ids = [int(pid) for pid in re.findall(pattern, rest)]
        records.append(Record(kind, int(size, 16), ids[-1 if kind == "COMM" else 0],
                              ids[1] if kind == "FORK" else 0, rest))
    return records


def weigh(count: int) -> Figures:
    """Tells the workload's part of a capture from that of the rest of the machine."""
    script = f"echo $$ > pid; exec {workload('execs')} {count} 100"
    # Another process's fault can bring an image to copy, and the copy's buffer is not the table's.
    figures = rare_faults([LREC], "-N", "sh", "-c", script)
    records, leader = read_records(), int(Path("pid").read_text())
    forks = [r for r in records if r.kind == "FORK"]
    family = {leader, *(r.pid for r in forks if r.parent == leader)}
    sampled = {r.pid for r in records if r.kind == "SAMPLE"}
    # The two exceptions of docs/sideband.md, which only other processes can bring about.
    jits = {r.pid for r in records if r.kind == "MMAP2" and re.search(r"xp //anon$", r.text)}
    excused = ({r.parent for r in forks if r.pid in sampled} | jits
               | {r.pid for r in forks if r.parent in jits}) - family
    unsampled = [r.pid for r in records if r.pid not in sampled]
    # A child that happens to take a fault brings its own sideband, as any other process does.
    own = [r for r in records if r.pid == leader]
    return {"RSS MB": figures["RSS MB"], "file bytes": figures["file bytes"],
            "samples": figures["samples"], "own samples": sum(r.kind == "SAMPLE" for r in own),
            "own bytes": sum(r.size for r in own),
            "stray records": sum(pid not in excused for pid in unsampled),
            "others' parents and JITs": sum(pid in excused for pid in unsampled)}


@row("pruned-long")
def pruned_long(bench: Bench) -> None:
    """the same among 100,000 execs"""
    short, long = bench.compare({f"{count:,} execs": partial(weigh, count)
                                 for count in (10000, 100000)}, runs=1).values()
    bench.at_most("RSS / that among 10,000", long["RSS MB"] / short["RSS MB"], 1.1)
    bench.at_most("sideband records of processes with no sample",
                  short["stray records"] + long["stray records"], 0)
    bench.at_least("the workload's samples", min(short["own samples"], long["own samples"]), 100)
    bench.at_most("the workload's bytes a sample / those among 10,000",
                  long["own bytes"] / long["own samples"]
                  / (short["own bytes"] / short["own samples"]), 1.1)


@row("pruned-spread")
def pruned_spread(bench: Bench) -> None:
    """the 100 faults in 100 short-lived processes"""
    against_perf(bench, 50, "sh", "-c", f"for i in $(seq 100); do {workload('execs')} 98; "
                 f"{workload('major_faults')} 1; done")


@row("mappings")
def mappings(bench: Bench) -> None:
    """one process making a million mappings"""
    def run(count: int) -> Figures:
        return record([LREC], "-m", "4M", *RARE[1:], workload("mappings"), count, rss=True)

    none, quarter, whole = bench.compare({f"{count:,} mappings": partial(run, count)
                                          for count in (0, 250000, 1000000)}, runs=1).values()
    bench.at_most("RSS MB added", whole["RSS MB"] - none["RSS MB"], CAPS_MB)
    bench.at_most("CPU a mapping / that of 250,000", whole["CPU ms"] / quarter["CPU ms"] / 4, 1.5)


@row("remapping")
def remapping(bench: Bench) -> None:
    """-F 999 on one process that maps and unmaps code 200,000 times"""
    def run(*options: str) -> Figures:
        figures = record([LREC], "-e", "cpu-clock", "-F", 999, "--summary", "summary.json",
                         *options, workload("remaps"), workload("libremap.so"),
                         workload("libremap_twin.so"), 200000, "loop")
        sizes = json.loads(Path("summary.json").read_text())["bytes"]
        return {**figures, "sample bytes": sizes["samples"], "sideband bytes": sizes["sideband"]}

    pruned, whole = bench.compare({"lrec": run, "--no-prune": partial(run, "--no-prune")}).values()
    bench.at_most("sideband / samples", pruned["sideband bytes"] / pruned["sample bytes"], 1)
    bench.at_most("CPU / that with --no-prune", pruned["CPU ms"] / whole["CPU ms"], 1)


@row("stop")
def stop(bench: Bench) -> None:
    """stopping after 300 libraries of 1 MB were mapped, with an empty build-id cache"""
    original = workload("libdisk.so")
    old_id = bytes.fromhex(measure(["perf", "buildid-list", "-i", original]).output.split()[0])
    content = Path(original).read_bytes().ljust(10 ** 6, b"\0")
    for number in range(300):
        new_id = old_id[:-2] + number.to_bytes(2, "big")
        Path(f"lib{number}.so").write_bytes(content.replace(old_id, new_id))
    script = ("import glob, mmap, sys, time;"
              "kept = [mmap.mmap(file.fileno(), 0, prot=mmap.PROT_EXEC)"
              " for file in map(open, glob.glob('lib*.so'))]; time.sleep(float(sys.argv[1]))")

    def run(seconds: float) -> Figures:
        shutil.rmtree("cache", ignore_errors=True)
        figures = record([LREC], "-e", "cpu-clock:u", "--call-graph", "dwarf", "--buildid-dir",
                         "cache", "--summary", "summary.json", sys.executable, "-c", script,
                         seconds)
        summary = json.loads(Path("summary.json").read_text())
        return {"stopping ms": figures["wall ms"] - summary["duration_seconds"] * 1e3,
                "cached": summary["sideband"]["images"]["cached"]}

    for name, figures in bench.compare({"a second later": partial(run, 1),
                                        "at once": partial(run, 0)}).items():
        bench.at_most(f"{name}: stopping ms", figures["stopping ms"], 1000)
        bench.at_least(f"{name}: images cached", figures["cached"], 300)
