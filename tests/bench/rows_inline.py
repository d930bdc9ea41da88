"""Inlined functions and lines in real programs: Debian's JVM, and ripgrep."""
import os
import pwd
import random
import re
import sys
from functools import partial
from pathlib import Path

from bench import LREC, ROOT, Bench, Figures, row
from measure import BenchError, measure

sys.path.append(str(ROOT / "tests/e2e/harness"))

import locations  # noqa: E402

PROGRAMS = ROOT / "build-debuginfo"
SEARCHES = [r"-i '\w+_(open|close)\b'", r"--json -w '\p{Lu}{3,9}\d'", r"-U -C2 'struct\s+\w+\s*\{'",
            r"--color=always -r '$1' '(\w+)\((void|int)'", "-F -c -e size_t -e errno -e FILE",
            r"--sort=modified -g '*.h' -l '^#\s*if'", "-E utf-16 -a --stats x", "-tc -v -o '[a-m]'"]


def prepare(*names: str) -> None:
    measure([ROOT / "tests/bench/real_programs", *names],
            env={"HOME": pwd.getpwuid(os.getuid()).pw_dir})


def record_jvm(*options: object) -> Path:
    """While it compiles all that it runs. Gives its debug file."""
    java = next(PROGRAMS.glob("jvm/usr/lib/jvm/java-*/bin/java")).resolve()
    library = java.parents[1] / "lib/server/libjvm.so"
    identity = measure(["readelf", "-n", library]).output.split("Build ID: ")[1].split()[0]
    debug = PROGRAMS / f"jvm/usr/lib/debug/.build-id/{identity[:2]}/{identity[2:]}.debug"
    # Where its .gnu_debuglink leads. Elsewhere perf passes it over for the library's own symbols.
    link = library.with_name(
        measure(["readelf", "-p", ".gnu_debuglink", library]).output.split("]")[1].split()[0])
    if not link.exists():
        link.symlink_to(debug)
    measure([LREC, "-e", "cpu-clock:u", "-g", *options, "-o", "jvm.data", java, "-Xcomp",
             "--list-modules"])
    return debug


def check_agreement(bench: Bench, capture: str, name: str, debug: Path) -> None:
    measure([LREC, "profile", "-q", "--pprof", "out.gz", capture])
    found = sorted(place for place in locations.load("out.gz") if Path(place.image).name == name)
    chosen = random.Random(1).sample(found, min(len(found), 10000))
    wrong = locations.disagreements(chosen, str(debug))
    for ours, theirs in wrong[:3]:
        print(f"        at {ours.address:#x}, lrec has {ours.lines}\n        against {theirs}")
    bench.at_least(f"{name}: addresses", len(chosen), 10000)
    bench.note("percent of them in inlined code",
               100 * sum(len(place.lines) > 1 for place in chosen) / len(chosen))
    bench.at_least(f"{name}: percent as llvm-symbolizer has them",
                   100 - 100 * len(wrong) / len(chosen), 99.9)


@row("inline-accuracy")
def accuracy(bench: Bench) -> None:
    """every frame's function, file and line at 10,000 sampled addresses of C++ and of Rust"""
    prepare("jvm", "ripgrep")
    ripgrep = PROGRAMS / "ripgrep/bin/rg"
    script = "".join(f'"$0" {search} /usr/include/linux; for i in $(seq 60); do '
                     f'"$0" {search} /usr/include/stdio.h; done; ' for search in SEARCHES)
    measure([LREC, "-e", "cpu-clock:u", "-F", 20000, "-m", "8M", "--call-graph", "unwind",
             "-o", "rg.data", "--", "sh", "-c", f"({script}) >/dev/null; true", ripgrep])
    check_agreement(bench, "rg.data", "rg", ripgrep)
    check_agreement(bench, "jvm.data", "libjvm.so", record_jvm("-F", 10000))


def report(*argv: str) -> Figures:
    before = sum(os.times()[2:4])
    cost = measure([*argv, "-i", "jvm.data"])
    if not re.search(r"Node_Array::operator\[\].* \(inlined\)", cost.output):
        raise BenchError(f"{' '.join(argv)} shows none of the JVM's inlined functions")
    return {"wall ms": cost.wall * 1e3,
            "CPU ms, with children": (sum(os.times()[2:4]) - before) * 1e3}


@row("inline-speed")
def speed(bench: Bench) -> None:
    """--inline on the JVM, whose debug file has 150 MB"""
    prepare("jvm")
    record_jvm("-F", 1000)
    # The installed perf may show none, so it takes part only if there is no other.
    perfs = bench.peers.get("perf") or {"perf": ["perf"]}
    ours, *theirs = Bench(1).compare({
        "lrec": partial(report, LREC, "profile", "--inline", "--top", "0"),
        **{name: partial(report, *perf, "report", "--stdio", "--inline")
           for name, perf in perfs.items()}}).values()
    bench.at_least("times as fast as perf report --inline",
                   min(perf["wall ms"] for perf in theirs) / ours["wall ms"], 10)
