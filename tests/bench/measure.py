"""What one run of a program costs, measured from outside and alike for lrec and perf."""
import ctypes
import os
import re
import shlex
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterator, Mapping, Sequence

PTRACE_CONT, PTRACE_SEIZE, PTRACE_O_TRACEEXIT = 7, 0x4206, 0x40
EXIT_STOP = signal.SIGTRAP | 6 << 8


class BenchError(Exception):
    """A row could not be measured."""


@dataclass
class Cost:
    wall: float         # seconds
    cpu: float          # seconds, in all its threads and none of its children
    machine_cpu: float  # seconds that any CPU was busy meanwhile
    rss: int            # its own peak in bytes, or 0 if that was not asked for
    output: str


def unwrapped(path: Path) -> list[str]:
    """What a script that only execs a program runs, so that the shell's start is not measured."""
    with path.open("rb") as file:
        wrapper = re.fullmatch(rb'#!.*\nexec (.*) "\$@"\n', file.read(4096))
    return shlex.split(os.fsdecode(wrapper[1])) if wrapper else [str(path.absolute())]


_stand_ins: dict[str, Sequence[str]] = {}


@contextmanager
def standing_in(program: str, other: Sequence[str]) -> Iterator[None]:
    """Within the block, measure() runs `other` wherever it is asked for `program`."""
    _stand_ins[program] = other
    try:
        yield
    finally:
        del _stand_ins[program]


def _machine_cpu() -> float:
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def process_cpu(pid: int) -> float:
    """Reads the process's CPU clock, which counts exited threads and io_uring workers too."""
    return time.clock_gettime(~pid << 3 | 2)


def memory(pid: int, field: str = "VmRSS") -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split(field + ":")[1].split()[0]) * 1024


def _ptrace(request: int, pid: int, data: int) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.ptrace(request, pid, None, ctypes.c_long(data)) < 0:
        raise BenchError(f"ptrace: {os.strerror(ctypes.get_errno())}")


def _await_zombie(pid: int) -> int:
    """Returns the peak RSS of a traced process, read as it exits: rusage mixes in children's."""
    peak = 0
    while True:
        event = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        if not event or event.si_code != os.CLD_TRAPPED:
            return peak
        if event.si_status == EXIT_STOP:
            peak = memory(pid, "VmHWM")
        _ptrace(PTRACE_CONT, pid, event.si_status if event.si_status < 256 else 0)


def measure(argv: Sequence[object], *, rss: bool = False, status: int | None = 0,
            during: Callable[[int], None] | None = None,
            env: Mapping[str, str] | None = None) -> Cost:
    """Runs a program to its end. `during` gets its pid, and may watch it or stop it."""
    words = [str(word) for word in argv]
    words[:1] = _stand_ins.get(words[0], words[:1])
    with tempfile.TemporaryFile() as output:
        machine, start = _machine_cpu(), time.perf_counter()
        process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=output, stderr=output,
                                   start_new_session=True, env={**os.environ, **(env or {})})
        try:
            if rss:
                _ptrace(PTRACE_SEIZE, process.pid, PTRACE_O_TRACEEXIT)
            if during:
                during(process.pid)
            peak = _await_zombie(process.pid)
            wall = time.perf_counter() - start
            cpu, machine = process_cpu(process.pid), _machine_cpu() - machine
        finally:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        output.seek(0)
        text = output.read().decode(errors="replace")
    if status is not None and process.returncode != status:
        raise BenchError(f"{' '.join(words)} ended with {process.returncode}:\n{text[-2000:]}")
    return Cost(wall, cpu, machine, peak, text)


def count_samples(file: Path) -> int:
    """By perf's count, whoever wrote the file."""
    report = measure(["perf", "report", "--stats", "-i", file]).output
    found = re.search(r"^ *SAMPLE events: +(\d+)", report, re.M)
    return int(found[1]) if found else 0
