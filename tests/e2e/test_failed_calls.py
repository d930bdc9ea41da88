"""Every subcommand, with an allocation or a system call failing at one site after another."""
import functools
import json
import os
import re
from collections import Counter
from pathlib import Path

import pytest

from harness import needs, perfdata
from harness.sweep import EARLIER, EVERYTHING, Sweep, without_figures

FAULTS = ("-e", "page-faults:u", "-c", 1, "-m", 64)
TOUCHES = 60
VARYING_FEATURES = ("SAMPLE_TIME", "CLOCK_DATA", "BUILD_ID", "EVENT_DESC", "COMPRESSED",
                    "NUMA_TOPOLOGY", "TOTAL_MEM", "MEM_TOPOLOGY")
swept = set()


@pytest.fixture
def sweep(lrec, workload):
    def run(*args, **options):
        needs.recording()
        plan = Sweep(lrec, workload, args, **options)
        sites = plan.sites(int(os.environ.get("DEPTH", 4)))
        mine = [site for key, site in sites.items() if key not in swept]
        swept.update(sites)
        print("SITES", len(plan.clean.sites), len(sites), len(mine))
        plan.run((site, lasting) for site in mine for lasting in json.loads(os.environ.get("MODES", "[0]")))
    return run


def shape(value):
    """JSON without its figures."""
    if isinstance(value, dict):
        return {key: shape(member) for key, member in value.items()}
    if isinstance(value, list):
        return [shape(item) for item in value]
    return without_figures(str(value))


def reports(files):
    """What is the same in every run of the reports among `files`."""
    found = {}
    for name, data in files.items():
        if name.endswith(".json") and data != EARLIER:
            found.update({f"{name} {key}": shape(value) for key, value in json.loads(data).items()})
        elif name.endswith((".prom", ".md", ".xml", ".txt")):
            found[name] = without_figures(data.decode())
    return found


def recording(files, program="minor_faults"):
    """What the captures among `files` hold of `program`, taken together, and the reports."""
    captures = [perfdata.load(data) for data in files.values() if data.startswith(b"PERFILE2")]
    records = [record for capture in captures for record in capture.records]
    pids = {r.pid for r in records if r.name == "COMM" and r.comm == program}
    own = [r for r in records if getattr(r, "pid", None) in pids]
    places = Counter((r.ip, len(getattr(r, "callchain", ()))) for r in own if r.name == "SAMPLE")
    found = {
        "touches": sorted((count, depth) for (_, depth), count in places.items()
                          if count >= TOUCHES),
        "names": len(pids),
        "mappings": {r.filename for r in own if r.name in ("MMAP", "MMAP2")},
        "kernel": any(r.name in ("MMAP", "MMAP2") and "[kernel" in r.filename for r in records),
        "cache": {name for name in files if program in name},
        "build id": any(program in repr(c.features.get("BUILD_ID")) for c in captures),
    }
    for capture in captures[-1:]:
        found["events"] = [(attr.name, attr.raw, len(attr.ids)) for attr in capture.attrs]
        found.update({name: name in VARYING_FEATURES or bytes(v) if isinstance(v, memoryview)
                      else name in VARYING_FEATURES or repr(v)
                      for name, v in capture.features.items()})
    return {**found, **reports(files)}


RECORDINGS = {
    "plain": ["-g"],
    "reports": ["-N", "--io=sync", "--fsync", "--summary=s.json", "--metrics=m.prom"],
    "compressed": ["-N", "-z"],
    "pipe": ["-o", "-"],
    "flight": ["-N", "--overwrite"],
    "unwind": ["-N", "--call-graph=unwind,4096", "-m", 256],
    "dwarf": ["-N", "--call-graph=dwarf,1024"],
}


@pytest.mark.parametrize("kind", RECORDINGS)
def test_record(sweep, workload, kind):
    sweep(*FAULTS, *RECORDINGS[kind], workload("minor_faults"), TOUCHES, essence=recording,
          replaces=["perf.data"])


@pytest.mark.parametrize("option", ["-g", "-z", "--call-graph=unwind,512", "--overwrite"])
def test_record_segments(sweep, workload, option):
    work = f"{workload('minor_faults')} {TOUCHES}"
    sweep(*FAULTS, "-N", option, "--switch-output", "--max-total=1G", "--on-segment=:", "--", "sh", "-c",
          f"{work}; sleep 0.05; kill -USR2 $PPID; sleep 0.05; {work}", essence=recording)


@pytest.mark.parametrize("kind", ["process", "system"])
def test_record_running(sweep, shell, kind):
    if kind == "system":
        needs.system_wide()
    Path("sleeper").symlink_to(needs.program("sleep"))
    sleeper = shell.start("./sleeper", 3600)
    target = ["-p", sleeper.pid] if kind == "process" else ["-a", "--all-cgroups"]
    sweep("-e", "cs", "-c", 10 ** 9, "-m", 64, "-N", "--no-prune", *target, "true",
          essence=functools.partial(recording, program="sleeper"), replaces=["perf.data"])


def test_record_tracepoints(sweep, workload):
    sweep("-N", "-m", 64, "-e", "{syscalls:sys_enter_getppid,sched:sched_process_exi*}",
          "--filter", "common_pid != 1", workload("fixed_work"), 0, TOUCHES, tracefs=True,
          essence=functools.partial(recording, program="fixed_work"), replaces=["perf.data"])


READINGS = {
    "inspect": ["inspect", "in.data"],
    "inspect-json": ["inspect", "--json", "packed.data"],
    "inspect-samples": ["inspect", "--samples", "piped.data"],
    "inspect-dump": ["inspect", "--dump", "in.data"],
    "prune": ["prune", "in.data", "-z", "-o", "out"],
    "prune-unwind": ["prune", "--unwind", "piped.data", "-o", "out"],
    "repair": ["repair", "cut.data", "-o", "out"],
    "profile": ["profile", "in.data", "--flamegraph=out", "--folded=folded", "--pprof=pprof"],
    "profile-versus": ["profile", "--json", "--by=thread", "--versus=packed.data", "in.data"],
}
SOURCES = {"in.data": ["-g"], "packed.data": ["-g", "-z"], "cut.data": [],
           "piped.data": ["--call-graph=dwarf,1024", "-o", "-"]}


@pytest.mark.parametrize("kind", READINGS)
def test_reading(sweep, lrec, workload, kind):
    needs.recording()
    args, inputs = READINGS[kind], {}
    for name in re.findall(r"\w+\.data", " ".join(args)):
        done = lrec(*FAULTS, "-N", *SOURCES[name], workload("minor_faults"), TOUCHES)
        inputs[name] = done.stdout_bytes or Path("perf.data").read_bytes()
    if "cut.data" in inputs:
        inputs["cut.data"] = inputs["cut.data"][:perfdata.load().samples[-1].offset + 12]
    sweep(*args, inputs=inputs, replaces=["out"])


GATE = ("gate", "-e", "major-faults", "--runs", 6, "--warmup", 0, "--max-increase", 1000)


def test_gate_saves(sweep):
    sweep(*GATE, "--save=base.json", "--prepare=:", "--", "true", essence=reports, failure=2)


def test_gate_compares(sweep, lrec):
    needs.recording()
    lrec(*GATE, "--save=base.json", "--", "true")
    sweep(*GATE, "--baseline=base", "--json=r.json", "--markdown=r.md", "--junit=r.xml", "--",
          "true", inputs={"base": Path("base.json").read_bytes()}, essence=reports, failure=2)


@pytest.mark.parametrize("args", ["doctor", "doctor --json", "events", "events --json",
                                  "record --help", "version --build-options"])
def test_listing(sweep, args):
    sweep(*args.split(), essence=lambda files: {"-": without_figures(files["-"].decode())})
