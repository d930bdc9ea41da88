"""The command lines of programs and guides that run perf record, each with its reader."""
import os
import re
import select
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT, TIMEOUT, needs, perfdata
from harness.process import user_seconds
from harness.standin import Link, own_cgroup, path_with, script

STACK = r"spin_inner\b.*\n.*spin_outer\b.*\n.*main\b"
NODE_APP = """
function burnInJavaScript(n) { let x = 0; while (n--) x = (x * 31 + n) % 1000003; return x; }
console.log(process.pid);
const start = process.cpuUsage();
while (process.cpuUsage(start).user < 150000) burnInJavaScript(1000000);
"""


@pytest.fixture
def link(lrec):
    needs.recording()
    needs.perf()
    # Copying node, or all that runs on the host, would take most of these tests' time.
    Path("~/.perfconfig").expanduser().write_text("[record]\nbuild-id = no-cache\n")
    return Link(lrec)


@pytest.fixture
def spinner(shell, workload):
    """spinner() starts a process to attach to, and returns its pid."""
    return lambda: shell.start(workload("spin"), 60000).pid


def record(link, line, *more, **options):
    return link("record", *shlex.split(line), *more, **options)


def let_run(recorder, *pids, file="perf.data", ms=150):
    """Waits until the recording has begun, and each process has used `ms` of CPU time in it."""
    def used(pid):
        return 1000 * user_seconds(pid)

    recorder.wait_for(Path(file).exists, "the capture")
    starts = {pid: used(pid) for pid in pids}
    recorder.wait_for(lambda: all(used(pid) >= start + ms for pid, start in starts.items()))


class Control:
    """The caller's side of --control."""

    option = "fifo:ctl,ack"

    def __init__(self):
        os.mkfifo("ctl")
        os.mkfifo("ack")
        self.commands, self.answers = os.open("ctl", os.O_RDWR), os.open("ack", os.O_RDWR)

    def send(self, command):
        os.write(self.commands, command)
        assert select.select([self.answers], [], [], TIMEOUT)[0], f"no answer to {command}"
        assert os.read(self.answers, 64) == b"ack\n\0"


@pytest.fixture
def control():
    instance = Control()
    yield instance
    os.close(instance.commands)
    os.close(instance.answers)


@pytest.mark.parametrize("compression, inlining", [("", []), ("-z=3", ["--no-inline"])])
def test_cargo_flamegraph(lrec, workload, compression, inlining):
    needs.recording()
    needs.perf()
    record(lrec, f"-F 997 --call-graph dwarf,64000 -g {compression} -o perf.data",
           workload("spin"), 80)
    data = perfdata.load()
    assert data.events[0].sample_stack_user == 64000
    assert bool(data.compressed) == bool(compression)
    assert re.search(STACK, lrec("script", "--force", *inlining, "-i", "perf.data").stdout)


def test_cargo_flamegraph_attached(link, spinner):
    pids = spinner(), spinner()
    # A ring holds few samples of this size, so neither process may crowd the other out of one.
    for pid, cpu in zip(pids, sorted(os.sched_getaffinity(0))):
        os.sched_setaffinity(pid, {cpu})
    recorder = link.start(*"record -F 997 --call-graph dwarf,64000 -g -o perf.data".split(),
                          "-p", "%d,%d" % pids)
    let_run(recorder, *pids, ms=80)
    recorder.stop(signal.SIGINT)
    assert {sample.pid for sample in perfdata.load().samples} == set(pids)
    assert re.search(STACK, link("script", "--force", "--no-inline", "-i", "perf.data").stdout)


HOTSPOT = "-o F --call-graph dwarf,8192 --aio -z --sample-cpu --mmap-pages 16M"


@pytest.mark.parametrize("more", ["", "--event cpu-clock --all-cpus"])
def test_hotspot(link, perf, workload, more):
    needs.root()  # for rings of this size
    record(link, f"{HOTSPOT} {more}", workload("spin"), 60)
    assert re.search(STACK, perf.script("--no-inline", "--comms=spin", file="F"))


def test_hotspot_off_cpu(link, perf):
    record(link, f"{HOTSPOT} --event cycles --switch-events --event sched:sched_switch",
           "sleep", 0.02, tracefs=True)
    text = perf.script("--show-switch-events", "-G", file="F")
    assert "prev_comm=sleep" in text and "PERF_RECORD_SWITCH OUT" in text


def test_hotspot_elevated(link, perf, spinner, control):
    needs.root()
    pids = spinner(), spinner()
    recorder = link.start("record", *HOTSPOT.split(), "--pid", "%d,%d" % pids, "-D", -1,
                          "--control", control.option)
    control.send(b"enable\n")
    let_run(recorder, *pids, file="F", ms=80)
    control.send(b"stop\n")
    recorder.wait()
    assert re.search(STACK, perf.script("--no-inline", file="F"))


def test_hotspot_probes(link):
    usage = link("record", "--help").stdout
    assert "--sample-cpu" in usage and "--switch-events" in usage
    abilities = link("version", "--build-options").stdout
    for name in ("zstd", "aio", "libtraceevent"):
        assert f"{name}: [ on  ]" in abilities


@pytest.mark.parametrize("more", [
    [], ["--compression-level=3", "-e {cpu-clock,page-faults}"],
    ["--compression-level=3", "-e {cpu-cycles,cache-references,cache-misses,instructions}"]])
def test_codspeed(link, shell, perf, workload, control, more):
    assert link("--version").stdout.startswith("perf version ")
    assert "zstd: [ on" in link("version", "--build-options").stdout
    listed = set(link("list").stdout.split())
    assert ("cpu-cycles" in listed) == needs.has_pmu()
    needs.that(listed.issuperset(more[1][4:-1].split(",") if more else []), "no PMU")
    os.mkfifo("go")
    recorder = link.start(
        "record", "--quiet", *more, *"--timestamp -k CLOCK_MONOTONIC --freq=997 --delay=-1 -g "
        "--user-callchains --call-graph=dwarf,8192".split(), f"--control={control.option}",
        "-o", "-", "--", "sh", "-c", f"read x <go; {workload('spin')} 80; : >spun; read x <go",
        stdout=subprocess.PIPE)
    copier = shell.start("cat", stdin=recorder.popen.stdout)
    control.send(b"ping\n\0")
    control.send(b"enable\n\0")
    Path("go").write_text("\n")
    recorder.wait_for(Path("spun").exists)
    control.send(b"disable\n\0")
    Path("go").write_text("\n")
    assert recorder.wait().stderr == ""
    Path("F").write_bytes(copier.wait().stdout_bytes)
    assert perfdata.load("F").pipe
    assert re.search(STACK, perf.script("--no-inline", file="F"))


def test_jmh_perfasm(link, workload):
    probe = record(link, "-q --event cycles -o - echo 1")
    assert probe.stderr == "1\n" and perfdata.load(probe.stdout_bytes).pipe
    record(link, "--freq 1000 --event cycles --output F", workload("spin"), 80)
    text = link("script", "--fields", "time,event,ip,sym,dso", "--input", "F").stdout
    assert re.search(r"^ *\d+\.\d+: +\S+: +[0-9a-f]+ spin_inner \(.*/spin\)$", text, re.M)
    assert "perf c2c" in link("c2c", "-h", status=129).stderr


@pytest.mark.parametrize("more", [
    "-m 129 -a", "-m 257 --call-graph dwarf,8192 --pid PIDS -k 1", "-m 129 -a -G CGROUP"])
def test_gprofiler(link, perf, spinner, more):
    needs.system_wide()
    needs.that("CGROUP" not in more or own_cgroup(), "no cgroup v2")
    pid = spinner()
    more = more.replace("PIDS", f"{pid},{os.getpid()}").replace("CGROUP", own_cgroup() or "")
    recorder = link.start(*"record -F 99 -g -o F --switch-output=60s,signal --switch-max-files=1"
                          .split(), *more.split())
    segments = set()
    for ms in (10, 150):
        let_run(recorder, pid, file="F", ms=ms)
        recorder.send_signal(signal.SIGUSR2)
        segments = recorder.wait_for(
            lambda old=segments: (new := set(Path().glob("F.2*"))).isdisjoint(old) and new)
    (segment,) = segments
    os.link(segment, "kept")
    recorder.stop(signal.SIGTERM)
    assert len(list(Path().glob("F.2*"))) == 1
    assert re.search(STACK, perf.script("--no-inline", "--comms=spin", file="kept"))


def test_rustc_perf(link, workload):
    needs.pmu()
    record(link, "--call-graph=dwarf --output=perf --freq=299 --event=cycles:u,instructions:u",
           workload("spin"), 100)
    assert re.search(STACK, link("script", "--no-inline", "-i", "perf").stdout)


@pytest.mark.parametrize("target", ["-a", "-p PID"])
def test_flamegraph_guide(link, spinner, target):
    needs.system_wide()
    pid = spinner()
    line = f"record -F 99 {target} -g -- sleep 60".replace("PID", str(pid))
    recorder = link.start(*line.split())
    let_run(recorder, pid)
    recorder.stop()
    assert re.search(STACK, link("script").stdout)


@pytest.mark.parametrize("line", [
    "-e cycles:u -j any,u -o perf.data --", "-e cycles:u -j any,u -a -o perf.data --",
    "-e cycles:u -j any,u --",
    "-e BR_INST_RETIRED.NEAR_TAKEN:k -a -N -b -c 500009 -o perf.data --",
], ids=["bolt", "bolt -a", "propeller", "kernel autofdo"])
def test_branch_guides(link, shell, workload, line):
    needs.pmu()
    probe = shell.run("perf", "record", "--no-bpf-event", "-o", "/dev/null", *line.split(), "true",
                      status=None)
    needs.that(probe.returncode == 0, "this PMU has no such branch records")
    record(link, line, workload("minor_faults"), 200000)
    assert re.search(r"0x\w+/0x\w+/", link("script", "-F", "pid,brstack").stdout)


def test_cpython_guide(link):
    Path("script.py").write_text("sum(i * i for i in range(500000))\n")
    record(link, "-F 9999 -g -o perf.data", sys.executable, "script.py")
    assert "_PyEval_EvalFrameDefault" in link("report", "--stdio", "-n", "-g", "none").stdout


@pytest.fixture
def node_app():
    """Node always writes its symbols to /tmp. Append the process whose first word is its pid."""
    needs.program("node")
    Path("app.js").write_text(NODE_APP)
    started = []
    yield started
    for process in started:
        for pid in re.findall(r"^\d+$", process.stdout, re.M):
            Path(f"/tmp/perf-{pid}.map").unlink(missing_ok=True)


def test_node_guide(link, node_app):
    node_app.append(record(link, "-e cycles:u -g -- node --perf-basic-prof app.js"))
    assert "burnInJavaScript" in link("script").stdout


def test_node_guide_attached(link, shell, node_app):
    Path("app.js").write_text(NODE_APP.replace("< 150000", "< 60000000"))
    # Given time, the function would be inlined into the loop, and lose its name.
    node = shell.start("node", "--perf-basic-prof", "--no-turbo-inlining", "app.js")
    node_app.append(node)
    node.wait_for(lambda: node.stdout)
    recorder = link.start("record", "-F", 99, "-p", node.pid, "-g")
    let_run(recorder, node.pid)
    recorder.stop()
    assert "burnInJavaScript" in link("script").stdout


def test_0x(link, shell, node_app):
    program = ROOT / "build-npm/node_modules/0x/cmd.js"
    needs.that(program.exists(), "0x is not installed: scripts/test does that, given npm")
    # 0x runs everything through sudo. This one gives no privilege, and notes each command.
    script("bin/sudo", 'case $1 in -*) shift;; esac; echo "$*" >>commands; exec "$@"')
    node_app.append(shell.start("node", program, "--kernel-tracing", "--output-dir", "out", "--",
                                "node", "app.js", env=path_with("bin")))
    node_app[0].wait()
    capture = Path(re.search(r"^perf record -q -F 99 -g -o (\S+)", Path("commands").read_text(),
                             re.M)[1])
    data = capture.read_bytes()
    capture.unlink()
    assert "lrec" in perfdata.load(data).features["VERSION"]
    assert "burnInJavaScript" in Path("out/flamegraph.html").read_text()


def test_a_command_inherits_the_callers_descriptors(link):
    with open("extra", "w") as extra:
        link("record", "-q", "-F 99", "-g", "-o", "F", "--", "sh", "-c",
             f"echo through >/dev/fd/{extra.fileno()}", pass_fds=[extra.fileno()])
    assert Path("extra").read_text() == "through\n"


@pytest.mark.parametrize("line, idle_ms, code_first", [
    ("--call-graph dwarf -k 1", 0, 0),  # as Julia's users run it
    # The first sample comes long after the mappings, which pruning holds until then.
    ("-k 1 -e cpu-clock -c 20000000", 100, 1),
    ("-k 1 -e cpu-clock -c 10000000 -a", 100, 0),
])
def test_a_jit_dump_names_its_code(link, perf, workload, line, idle_ms, code_first):
    if "-a" in line.split():
        needs.system_wide()
    record(link, line, workload("jit"), idle_ms, code_first)
    assert "pruned" in perfdata.load().features["VERSION"]
    (dump,) = Path().glob("jit-*.dump")
    only = ("--pid", dump.stem[4:])
    anonymous = [words for words in perf.fields("ip,dso", *only) if "/tmp/perf-" in words[-1]]
    link("inject", "--jit", "-i", "perf.data", "-o", "jitted.data")
    names = [words[-1] for words in perf.fields("ip,sym", *only, file="jitted.data")]
    assert names.count("jitted_loop") == len(anonymous) > 0
