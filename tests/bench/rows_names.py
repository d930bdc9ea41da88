"""--embed-symbols on a host of containers. These rows need root, Node, and Python 3.12 or later,
as python3 or named by LREC_BENCH_PYTHON. LREC_BENCH_SEGMENT shortens the segment, in seconds."""
import json
import os
import re
import shutil
import signal
import subprocess
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Iterator

from bench import LREC, Bench, row, workload
from measure import BenchError

PYTHON = os.environ.get("LREC_BENCH_PYTHON", "python3")
RECORD = [LREC, "-q", "-a", "-N", "-e", "cpu-clock", "--all-cgroups"]
KINDS = ("native", "native with no id", "node", "python")
NODE = """function NAME(n) { let s = 0; for (let i = 0; i < n; i++) s += i % 7; return s; }
for (const end = Date.now() + MS; Date.now() < end;) NAME(100000);"""
PYTHON_SCRIPT = """import time
def NAME(n):
    return sum(i % 7 for i in range(n))
end = time.monotonic() + MS / 1000
while time.monotonic() < end:
    NAME(10000)"""


def container_id(number: int) -> str:
    return f"{number + 1:04x}" * 16


def command_of(number: int, milliseconds: int) -> str:
    """Each container's work is in a function that only it has."""
    kind, name = KINDS[number % len(KINDS)], f"work_{number}_"
    if kind.startswith("native"):
        strip = ["-R", ".note.gnu.build-id"] if "no id" in kind else []
        subprocess.run(["objcopy", *strip, "--redefine-sym", f"spin_inner={name}",
                        workload("spin"), f"app{number}"], check=True)
        # objcopy keeps the id, so those that have one differ by their paths.
        path = "/tmp/app" if strip else f"/tmp/app{number}"
        return f"cp app{number} {path} && exec {path} {milliseconds}"
    script = NODE if kind == "node" else PYTHON_SCRIPT
    Path(f"app{number}").write_text(script.replace("NAME", name).replace("MS", str(milliseconds)))
    runtime = "node --perf-basic-prof" if kind == "node" else f"{PYTHON} -X perf"
    return f"cp app{number} /tmp/app && cd /tmp && exec {runtime} app"


@contextmanager
def container(number: int, command: str) -> Iterator["subprocess.Popen[bytes]"]:
    """It has pids, a /tmp and a cgroup of its own."""
    mount = next((line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()
                  if " cgroup2 " in line), None)
    if not mount or os.geteuid():
        raise BenchError("this takes root and cgroup v2")
    cgroup = Path(mount, f"docker-{container_id(number)}.scope")
    cgroup.mkdir()
    process = subprocess.Popen([
        "unshare", "--mount", "--pid", "--fork", "--kill-child", "sh", "-c",
        f"mount -t tmpfs none /tmp && echo 0 >{cgroup}/cgroup.procs && {command}"])
    try:
        yield process
    finally:
        process.kill()
        process.wait()
        while "populated 1" in (cgroup / "cgroup.events").read_text():
            time.sleep(0.01)
        cgroup.rmdir()


@contextmanager
def recording(*args: str) -> Iterator[int]:
    ready, tell = os.pipe()
    recorder = subprocess.Popen([*RECORD, *args, f"--ready-fd={tell}"], pass_fds=[tell])
    os.close(tell)
    try:
        with open(ready, "rb") as pipe:
            pipe.read(1)
        yield recorder.pid
    finally:
        recorder.send_signal(signal.SIGINT)
        recorder.wait()


def read_elsewhere(path: str, *args: str) -> str:
    """As nobody, in a root that has nothing but lrec, with its libraries at other paths."""
    root = Path("elsewhere")
    libraries = re.findall(r"/\S+", subprocess.getoutput(f"ldd {LREC}"))
    if not root.exists():
        root.mkdir(0o755)
        for file in LREC, path, *libraries:
            Path(shutil.copy(file, root)).chmod(0o755)
    loader = [f"/{Path(name).name}" for name in libraries if "/ld-" in name]
    return subprocess.run(
        ["chroot", "--userspec=65534:65534", root, *loader, *["--library-path", "/"] * len(loader),
         "/lrec", "profile", *args, f"/{path}"], capture_output=True, text=True, check=True).stdout


@row("names-containers")
def containers(bench: Bench) -> None:
    """Native, Node and Python containers, most living 200 ms, read elsewhere when they are gone"""
    if subprocess.call([PYTHON, "-c", "import sys; sys.activate_stack_trampoline"],
                       stderr=subprocess.DEVNULL):
        raise BenchError(f"{PYTHON} has no -X perf; name Python 3.12 or later in LREC_BENCH_PYTHON")
    commands = [command_of(number, 1500 if number < 4 else 200) for number in range(16)]
    # Python's own functions show only as callers, and few builds of it have frame pointers.
    with recording("--embed-symbols", "--call-graph", "unwind", "-F", "499", "-o", "fleet.data"):
        for number, command in enumerate(commands):
            # The first short one of each kind comes to a recorder that has settled.
            time.sleep(1.5 if 4 <= number < 8 else 0)
            with container(number, command) as process:
                if process.wait():
                    raise BenchError(f"a {KINDS[number % len(KINDS)]} container failed")
    total = wrong = found = 0
    unnamed: Counter[str] = Counter()
    for number in range(len(commands)):
        (event,) = json.loads(read_elsewhere("fleet.data", "--json", "--top", "0", "--container",
                                             container_id(number)))["events"]
        names = [entry["name"] for entry in event["rows"]]
        owners = {int(owner) for owner in re.findall(r"work_(\d+)_", " ".join(names))}
        total += sum(entry["self"] for entry in event["rows"])
        unnamed.update(event["unknown"])
        wrong += len(owners - {number})
        found += number in owners
    bench.at_least("% of samples named", 100 - 100 * unnamed.total() / total, 99)
    for reason, weight in (+unnamed).most_common():
        bench.note(f"% unnamed for {reason}", 100 * weight / total)
    bench.at_most("functions under another container than their own", wrong, 0)
    bench.at_least("containers that show their own function", found, len(commands))


def cpu_seconds(pid: int) -> float:
    """With that of the helpers that have ended."""
    own = sum(int(task.read_text().split()[0])
              for task in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    children = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[13:15]
    return own / 1e9 + sum(map(int, children)) / os.sysconf("SC_CLK_TCK")


@row("names-segment", on_request=True)
def segment(bench: Bench) -> None:
    """What --embed-symbols adds to five minutes at 49 Hz, beside a recorder without it"""
    seconds = int(os.environ.get("LREC_BENCH_SEGMENT", 300))
    warm = min(30, seconds / 3)
    with ExitStack() as stack:
        pids = [stack.enter_context(recording("-g", "-F", "49", "-z", *args)) for args in (
            ("--embed-symbols", "--summary", "summary.json", "-o", "with.data"),
            ("-o", "without.data"))]
        for number in 16, 18, 19:
            command = command_of(number, 2000 * seconds).replace("exec ", "exec nice ")
            stack.enter_context(container(number, command))
        time.sleep(warm)
        before = [cpu_seconds(pid) for pid in pids]
        time.sleep(seconds - warm)
        used = [100 * (cpu_seconds(pid) - start) / (seconds - warm)
                for pid, start in zip(pids, before)]
    embedded = json.loads(Path("summary.json").read_text())["embedded"]
    bench.note("names", embedded["names"])
    bench.at_most(f"KB more for {seconds} s", embedded["bytes"] / 1e3, 60)
    bench.note("% of a core without names", used[1])
    bench.at_most("% of a core more, once warm", used[0] - used[1], 0.1)
