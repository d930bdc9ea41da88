"""Every subcommand, with an allocation or a system call failing at one site after another."""
import functools
import json
import re
import resource
from collections import Counter
from pathlib import Path

import pytest

from harness import needs, perfdata
from harness.process import Lrec
from harness.sweep import EARLIER, EVERYTHING, Fault, Sweep, without_figures

FAULTS = ("-e", "page-faults:u", "-c", 1, "-m", 64)
TOUCHES = 60
VARYING_FEATURES = ("SAMPLE_TIME", "CLOCK_DATA", "BUILD_ID", "EVENT_DESC", "COMPRESSED",
                    "NUMA_TOPOLOGY", "TOTAL_MEM", "MEM_TOPOLOGY", "TRACING_DATA")


def in_full_sweep(*cases):
    """Cases that are slow, or whose sites depend on timing or on the rest of the machine."""
    return list(cases) if EVERYTHING else []


@pytest.fixture
def sweep(lrec, workload):
    """Sweeps a command line, less the sites that the command line `beyond` has too."""
    def run(*args, beyond=None, **options):
        needs.recording()
        known = Sweep(lrec, workload, beyond).sites if beyond else ()
        plan = Sweep(lrec, workload, args, **options)
        complaints = plan.complaints(plan.faults(known))
        if complaints:
            pytest.fail("\n".join(complaints), pytrace=False)
    return run


def test_the_sweep_tells_care_from_carelessness(shell, workload):
    plan = Sweep(Lrec(shell, workload("careless")), workload, [],
                 limits={resource.RLIMIT_CORE: 0})
    sites = {site.call: site for site in plan.sites}
    assert not plan.complaints([Fault(sites["realloc"], False)])
    assert "silently changed" in plan.complaints([Fault(sites["strndup"], False)])[0]
    assert "crashed" in plan.complaints([Fault(sites["strndup"], True)])[0]


def test_the_sweep_does_not_forgive_a_crash_that_does_not_repeat(shell, workload, scratch):
    program = scratch / "once"
    program.write_text(f'#!/bin/sh\n[ "$FAIL_AT" ] && mkdir "{scratch}/x" 2>&- && kill -SEGV $$\n'
                       f'exec "{workload("careless")}"\n')
    program.chmod(0o755)
    plan = Sweep(Lrec(shell, program), workload, [], limits={resource.RLIMIT_CORE: 0})
    harmless = Fault(plan.sites[0]._replace(number=1), False)
    assert "crashed" in plan.complaints([harmless])[0]
    assert not plan.complaints([harmless])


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
        elif name.endswith((".prom", ".md", ".xml")):
            found[name] = without_figures(data.decode())
    return found


def recording(files, program="minor_faults"):
    """What the captures among `files` hold of `program`, taken together, and the reports."""
    captures = [perfdata.load(data) for data in files.values() if data.startswith(b"PERFILE2")]
    records = [record for capture in captures for record in capture.records]
    pids = {r.pid for r in records if r.name == "COMM" and r.comm == program}
    own = [r for r in records if getattr(r, "pid", None) in pids]
    places = Counter((r.ip, len(getattr(r, "callchain", ()))) for r in own if r.name == "SAMPLE"
                     and not getattr(r.attr, "name", "").startswith("offcpu"))
    found = {
        "touches": sorted((count, depth) for (_, depth), count in places.items()
                          if count >= TOUCHES),
        "processes": len(pids),
        "mappings": {r.filename for r in own if r.name == "MMAP2" and r.filename[0] == "/"},
        "kernel": any(r.name in ("MMAP", "MMAP2") and "[kernel" in r.filename for r in records),
        "cgroups": any(r.name == "CGROUP" for r in records),
        "cache": {name for name in files if program in name},
        "build id": any(program in repr(c.features.get("BUILD_ID")) for c in captures),
    }
    for capture in captures[-1:]:
        found["events"] = [(attr.name, attr.raw, len(attr.ids)) for attr in capture.attrs]
        found.update({name: name in VARYING_FEATURES or repr(value)
                      for name, value in capture.features.items()})
    return {**found, **reports(files)}


@pytest.fixture
def sweep_recording(sweep, workload):
    """Sweeps what a recording does beyond the plainest one."""
    return functools.partial(sweep, beyond=[*FAULTS, "-N", workload("minor_faults"), TOUCHES],
                             essence=recording)


def test_record(sweep, workload):
    sweep(*FAULTS, workload("minor_faults"), TOUCHES, essence=recording, replaces=["perf.data"])


@pytest.mark.parametrize("options", [
    "--io=sync --fsync --summary=s.json --metrics=m.prom", "-gz", "-o -", "--overwrite",
    "-g --compact",
    "--call-graph=unwind,1024", *in_full_sweep(
        "--call-graph=dwarf,1024 --summary=s.json", "--call-graph=unwind,1024 --summary=s.json",
        "--off-cpu", "--call-graph=fp,defer",
        "-z --threads=2 -o -", "--per-thread", "--max-size=1M --no-prune",
        "--buildid-all --tail-synthesize --namespaces -v")])
def test_record_with(sweep_recording, workload, options):
    sweep_recording(*FAULTS, "-N", *options.split(), workload("minor_faults"), TOUCHES,
                    replaces=["perf.data"])


@pytest.mark.parametrize("option", ["-g", *in_full_sweep("-z", "--call-graph=unwind,1024",
                                                         "--overwrite", "--io=sync")])
def test_record_segments(sweep_recording, workload, option):
    work = f"{workload('minor_faults')} {TOUCHES}"
    # The pauses let rounds pass, so that records are pruned and written in mid-recording.
    pause = "sleep 0.05" if EVERYTHING else ":"
    sweep_recording(*FAULTS, "-N", option, "--switch-output", "--max-total=1G", "--on-segment=:",
                    "--", "sh", "-c", f"{work}; {pause}; kill -USR2 $PPID; {pause}; {work}")


def test_record_shipping(sweep_recording, workload):
    sweep_recording(*FAULTS, "-N", "--switch-max-files=9", "--ship=:", workload("minor_faults"),
                    TOUCHES)


@pytest.mark.parametrize("target", [
    "-p {}", *in_full_sweep("-t {}", "-a --all-cgroups", "--off-cpu -p {}")])
def test_record_running(sweep_recording, shell, target):
    if "-a" in target:
        needs.system_wide()
    Path("sleeper").symlink_to(needs.program("sh"))
    sleeper = shell.start("./sleeper", "-c", "echo; kill -STOP $$")
    sleeper.wait_for(lambda: sleeper.stdout, "its libraries to be mapped")
    sweep_recording("-e", "cs:u", "-c", 10 ** 9, "-m", 64, "-N", "--no-prune",
                    *target.format(sleeper.pid).split(), "true", replaces=["perf.data"],
                    essence=functools.partial(recording, program="sleeper"))


def test_record_tracepoints(sweep_recording, workload):
    sweep_recording("-N", "-m", 64, "-e", "{syscalls:sys_enter_getppid,sched:sched_process_exi*}",
                    "--filter", "common_pid != 1", workload("fixed_work"), 0, TOUCHES,
                    tracefs=True, replaces=["perf.data"],
                    essence=functools.partial(recording, program="fixed_work"))


SOURCES = {"in.data": ["-g"], "packed.data": ["-gz"], "cut.data": [],
           "waits.data": ["--off-cpu", "-e", "cpu-clock"],
           "piped.data": ["--call-graph=dwarf,1024", "-o", "-"]}


@pytest.mark.parametrize("args", [
    "inspect --json packed.data",
    "prune in.data -z -o out",
    "prune in.data --compact -o out",
    "prune --unwind piped.data -o out",
    "repair cut.data -o out",
    "profile in.data --flamegraph=out --folded=folded --pprof=pprof",
    *in_full_sweep("inspect in.data", "inspect --samples piped.data", "inspect --dump in.data",
                   "prune packed.data -o -", "profile piped.data --by=file",
                   "profile in.data --callers=touch* --ignore=none --merge-threads --short-names",
                   "profile waits.data --wall --by=thread --timeline --speedscope=out",
                   "profile --json --by=thread --versus=packed.data in.data --flamegraph=out")])
def test_reading(sweep, lrec, workload, args):
    (needs.kernel_samples if "waits.data" in args else needs.recording)()
    inputs = {}
    for name in re.findall(r"\w+\.data", args):
        done = lrec(*FAULTS, "-N", *SOURCES[name], workload("minor_faults"), TOUCHES)
        inputs[name] = done.stdout_bytes or Path("perf.data").read_bytes()
    if "cut.data" in inputs:
        inputs["cut.data"] = inputs["cut.data"][:perfdata.load().samples[-1].offset + 12]
    sweep(*args.split(), inputs=inputs, replaces=["out"])


GATE = ("gate", "-e", "minor-faults", "--runs", 6, "--warmup", 0, "--max-increase", 1000,
        "--json=r.json", "--markdown=r.md", "--junit=r.xml")


@pytest.mark.parametrize("options", [
    "--baseline=base", *in_full_sweep("--save=new.json --prepare=: --timeout=1m",
                                      "--versus=true --source=wait4")])
def test_gate(sweep, lrec, options):
    needs.recording()
    lrec(*GATE, "--save=base", "--", "true")
    sweep(*GATE, *options.split(), "--", "true", inputs={"base": Path("base").read_bytes()},
          beyond=None if "baseline" in options else [*GATE, "--versus=true", "true"],
          essence=reports, failures=[2])


if EVERYTHING:
    def test_gate_explains(sweep, workload):
        work, gate = workload("fixed_work"), ["gate", "-e", "minor-faults:u", *GATE[3:]]
        sweep(*gate, f"--versus={work} 0", "--explain=why", "--", work, 1200, status=1,
              beyond=[*gate, f"--versus={work} 0", "--", work, 0], failures=[2],
              essence=dict.fromkeys)


@pytest.mark.parametrize("args", ["doctor", "events --json cpu", *in_full_sweep(
    "doctor --json", "doctor -e cs:u true", "events", "record --help", "version --build-options")])
def test_listing(sweep, args):
    sweep(*args.split(), failures=[1, 255],
          essence=lambda files: {"-": without_figures(files["-"].decode())})
