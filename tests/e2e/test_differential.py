"""The same command lines through lrec and the installed perf record.

The attrs are compared as `perf evlist -v` shows them, and the samples of exact events one by one.
The differences that `shown` allows are the deliberate ones in docs/compatibility.md.
"""
import os
import re
import shlex
from collections import Counter
from pathlib import Path

import pytest

from harness import needs, perfdata, wait_until
from harness.standin import own_cgroup

# The preloaded stand-in for a PMU cannot come before a sanitizer's runtime.
pytestmark = pytest.mark.plain

HITS = 60
TRACEPOINT = "syscalls:sys_enter_getpgid"
# Fields that two runs of a program at the same addresses have in common.
STABLE = "misc ip addr period cpu data_src data_page_size code_page_size transaction".split()

# Each follows `-e page-faults -c 1`.
WITH_FAULTS = """
-g
--call-graph fp,2
--call-graph dwarf,512
--call-graph=dwarf,1001 -g --user-callchains
-g --kernel-callchains
--all-user
-d
-d --phys-data --data-page-size --code-page-size
--sample-cpu --sample-identifier
--no-timestamp
-TP
-R
-W --transaction
-Isp
--user-regs
-s
-k CLOCK_MONOTONIC_RAW
--switch-events
--namespaces --all-cgroups
--buildid-mmap
--per-thread
--per-thread -T
-i
--no-no-inherit --no-data
-z3 -m 64
--aio=2 --affinity cpu --mmap-flush 1K --num-thread-synthesize 2 --proc-map-timeout 900
--no-buffering
--tail-synthesize --timestamp-boundary
--max-size 100M --realtime 0
--overwrite -k mono
--call-g=fp --sample-c --clock mono --no-pid --no-cpu --no-uid
""".strip().splitlines()

FAULT_EVENTS = """
-e minor-faults:u -c1
-e faults/period=1,name=mine/
-e faults/period=1,call-graph=fp/,minor-faults/period=1/
-e {faults,minor-faults}:u -c 1
-e {faults,minor-faults}:S -c 1 --running-time
-e software/config=2/ --count=1
-e faults:D -e minor-faults -c 1
""".strip().splitlines()

# ADDRESS is the word that the workload writes.
WATCHED_EVENTS = f"""
-e mem:ADDRESS:w
-e mem:ADDRESS/8:w -c 6 -d
-e mem:ADDRESS:rw:u -g
-e {TRACEPOINT}
-e {TRACEPOINT} --filter 'pid < 20'
-e {TRACEPOINT} -a --exclude-perf
-e {TRACEPOINT} -C CPU -g
""".strip().splitlines()

TIMED = """
-F 99
'-F 997' -g -e cpu-clock
-e task-clock -c 1000000 -P
-e cpu-clock --no-period
-e cpu-clock --all-kernel
-e cpu-clock -n
-e cpu-clock -D 1
-e cpu-clock -D -1
-e cs -a -F 9 --switch-events
-e cycles:u,instructions:u --freq=299 --call-graph=dwarf
-e cycles:pp,branch-misses:k,r1a8:H,cache-misses:G
-e {cycles,instructions}:W
-e L1-dcache-load-misses,dTLB-stores:I -c 100003
-e cycles -n -b
-e cycles:u -n -j any,u
-e cycles -n --call-graph lbr
-e cs/freq=5,time=1,no-inherit/,migrations/period=3,max-stack=4/
""".strip().splitlines()


def stem(name):
    """Of a breakpoint's or a cache event's name, perf 6.1 keeps only this much."""
    return re.sub(r"^(mem:\w+|dTLB-stores).*", r"\1", name)


def shown(line, identified):
    """A line of `perf evlist -v` as a dict, without what lrec changes on purpose."""
    name, rest = re.match(r"(.*?): ((?:type|size): .*)", line).groups()
    fields = dict(re.findall(r"(\w+|\{.*?\}): ([^,]+)", rest), name=stem(name))
    sample = set(fields["sample_type"].split("|"))
    if identified:
        sample -= {"ID", "IDENTIFIER"}
    if name.startswith("dummy"):
        sample -= {"PERIOD"}
        for key in ("name", "freq", "{ sample_period, sample_freq }", "exclude_kernel",
                    "exclude_hv", "exclude_guest"):
            fields.pop(key, None)
    for key in ("write_backward", "size", "build_id"):
        fields.pop(key, None)
    if "READ" in sample:
        fields["read_format"] = fields["read_format"].removesuffix("|LOST")
    return {**fields, "sample_type": sample}


def attrs(perf, file, attached):
    lines = [line for line in perf.evlist(file=file) if not line.startswith("#")]
    return [shown(line, attached or len(lines) > 1) for line in lines]


def hits(file, **options):
    """The workload's samples at its busiest address, for each event."""
    data = perfdata.load(file, **options)
    pid = int(Path(f"{file}.pid").read_text())
    own = [sample for sample in data.samples if sample.pid == pid]
    busiest = Counter(sample.ip for sample in own).most_common(1)[0][0]
    return Counter(
        (stem(sample.attr.name), *(getattr(sample, field, None) for field in STABLE),
         tuple(getattr(sample, "callchain", ())[:3]), len(getattr(sample, "regs_user", ())),
         len(getattr(sample, "regs_intr", ())), len(getattr(sample, "values", ())),
         bytes(getattr(sample, "raw", b"")[8:24]))
        for sample in own if sample.ip == busiest)


@pytest.fixture
def both(lrec, perf, shell):
    """Records with both at once, into `ours` and `theirs`, and compares the attrs."""
    needs.kernel_samples()
    needs.lost_counts()

    def record(line, command, **options):
        cpu = str(min(os.sched_getaffinity(0)))
        args = [cpu if word == "CPU" else word for word in shlex.split(line)]
        if {"-a", "-C", "-u", "--phys-data", "--namespaces"} & set(args):
            needs.system_wide()
        files = {"ours": [lrec.path], "theirs": ["perf", "record"]}
        running = [
            shell.start(*recorder, "--no-bpf-event", "-B", "--synth=no", "-o", file, *args, "--",
                        "taskset", "-c", cpu, "setarch", "-R", "sh", "-c",
                        f"echo $$ >{file}.pid; exec {command}", **options)
            for file, recorder in files.items()]
        for process in running:
            process.wait()
        attached = bool({"-p", "-u"} & set(args))
        theirs = attrs(perf, "theirs", attached)
        if not any(word.startswith(("-e", "--event")) for word in args):
            theirs[0].pop("exclude_guest", None)  # perf 6.1 sets it, but not on AMD
        assert attrs(perf, "ours", attached) == theirs
    return record


def assert_same_hits(count):
    ours = hits("ours")
    assert ours == hits("theirs", foreign=True)
    assert sum(ours.values()) >= count


@pytest.mark.parametrize("line", [f"-e page-faults -c 1 {line}" for line in WITH_FAULTS]
                         + FAULT_EVENTS)
def test_faults(both, workload, line):
    both(line, f"{workload('minor_faults')} {HITS}")
    assert_same_hits(HITS)


@pytest.mark.parametrize("line", WATCHED_EVENTS)
def test_breakpoints_and_tracepoints(both, shell, workload, line):
    address = shell.run(workload("watched")).stdout.strip()
    if "mem:" in line:
        probe = shell.run("perf", "stat", "-e", f"mem:{address}:w", "true", status=None)
        needs.that(probe.returncode == 0 and "not supported" not in probe.stderr, "no breakpoints")
    both(line.replace("ADDRESS", address), f"{workload('watched')} {HITS}",
         tracefs=TRACEPOINT in line)
    assert_same_hits(HITS // 6)


@pytest.mark.parametrize("line", ["-e cpu-clock -g -p PID", "-e cpu-clock -t PID"])
def test_attrs_when_attached(both, shell, line):
    both(line.replace("PID", str(shell.start("sleep", 60).pid)), "true")


def test_attrs_for_a_user(both, shell):
    needs.root()
    user = "bin"  # perf needs a named user, and this one runs nothing else
    sleeper = shell.start("setpriv", f"--reuid={user}", "sleep", 60)
    sleeper.wait_for(lambda: Path(f"/proc/{sleeper.pid}/comm").read_text() == "sleep\n")
    both(f"-e cpu-clock -g -u {user}", "true")


def test_a_cgroup(both, workload):
    needs.that(own_cgroup(), "no cgroup v2")
    needs.root()  # for rings that also hold the faults of all else in the cgroup
    both(f"-e page-faults -c 1 -m 32M -a -G {own_cgroup()}", f"{workload('minor_faults')} {HITS}")
    assert_same_hits(HITS)


@pytest.mark.parametrize("line", TIMED)
def test_attrs_alone(both, workload, line):
    both(line, "true", env={"LD_PRELOAD": workload("libfakepmu.so")})


def test_the_highest_rate(lrec, perf):
    """The kernel lowers its limit whenever a PMU's interrupts are slow, so both must see one."""
    def limit():
        return needs.sysctl("kernel.perf_event_max_sample_rate")

    def recorded_under_one_limit():
        before = limit()
        line = ["-e", "cpu-clock", "-F", "max", "--strict-freq", "--no-bpf-event", "-B", "true"]
        ends = [lrec("-o", "ours", *line, status=None),
                lrec.shell.run("perf", "record", "-o", "theirs", *line, status=None)]
        return limit() == before and ends

    needs.kernel_samples()
    needs.lost_counts()
    assert [end.returncode for end in wait_until(recorded_under_one_limit)] == [0, 0]
    assert attrs(perf, "ours", False) == attrs(perf, "theirs", False)
