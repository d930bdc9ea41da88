"""Runs programs with a timeout, fails on sanitizer reports, and leaves nothing running."""
import itertools
import json
import os
import re
import resource
import signal
import subprocess
from pathlib import Path

from . import TIMEOUT, needs, wait_until

NOBODY = 65534
LARGE_RING = 4 << 20
ENDING_SIGNALS = (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM)
SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|FATAL): \w+Sanitizer|: runtime error: ")
MOUNT_TRACEFS = ("{ test -e /sys/kernel/tracing/events || "
                 "mount -t tracefs tracefs /sys/kernel/tracing; }")


def _stat_fields(pid):
    """Those after the name."""
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()


def user_seconds(pid):
    return int(_stat_fields(pid)[11]) / os.sysconf("SC_CLK_TCK")


def state_of(pid):
    """The letter that ps shows for a process, or None when it is gone."""
    try:
        return _stat_fields(pid)[0].decode()
    except (FileNotFoundError, ProcessLookupError):
        return None


def alive(pid):
    return state_of(pid) not in (None, "Z", "X")


def _preparation(limits, ignore):
    """What the child does before its exec. With nothing to do, Python uses the faster vfork."""
    def prepare():
        for number in ENDING_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        for number in ignore:
            signal.signal(number, signal.SIG_IGN)
        for which, limit in limits.items():
            resource.setrlimit(which, limit if isinstance(limit, tuple) else (limit, limit))
    inherited = signal.SIG_IGN in map(signal.getsignal, ENDING_SIGNALS)
    return prepare if limits or ignore or inherited else None


def _ring_bytes(argv):
    """The size that -m asks for, or 0."""
    asked = re.search(r" (?:-m ?|--mmap-pages[= ])(\d+)([KM]?)(?: |$)", " ".join(argv))
    units = {"": resource.getpagesize(), "K": 1 << 10, "M": 1 << 20}
    return int(asked[1]) * units[asked[2]] if asked else 0


def _wrap(argv, nobody, mounts):
    """Each wrapper ends in exec, so the pid is the program's own."""
    if nobody and os.geteuid() == 0:
        argv = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", *argv]
    if mounts:
        needs.mount_namespace()
        script = " && ".join([*mounts, 'exec "$@"'])
        argv = ["unshare", "--mount", "--propagation=private", "sh", "-c", script, "sh", *argv]
    return argv


class Process:
    """A program in a session of its own.

    Its output goes to files, since a child that outlives it would hold a pipe open. It stays a
    zombie until close(), so its number cannot pass to a stranger that we would then signal.
    """

    def __init__(self, argv, log, *, nobody=False, tracefs=False, mounts=(), env=None,
                 limits=None, ignore=(), via=(), **popen):
        self.argv = [os.fsdecode(a) if isinstance(a, bytes) else str(a) for a in (*via, *argv)]
        self.returncode = None
        self._out, self._err = log.with_suffix(".out"), log.with_suffix(".err")
        if not (nobody or limits) and _ring_bytes(self.argv) >= LARGE_RING:
            needs.that(os.geteuid() == 0, "a ring this large needs root, for its locked memory")
        if tracefs:
            needs.tracefs()
            mounts = [MOUNT_TRACEFS, *mounts]
        reports = f"log_path={log.parent}/sanitizer"
        environment = {
            **os.environ, "ASAN_OPTIONS": reports, "TSAN_OPTIONS": reports,
            "UBSAN_OPTIONS": reports + ":print_stacktrace=1", **(env or {})}
        with open(self._out, "ab") as out, open(self._err, "ab") as err:
            self.popen = subprocess.Popen(
                _wrap(self.argv, nobody, mounts), env=environment, start_new_session=True,
                preexec_fn=_preparation(limits or {}, ignore),
                **{"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err, **popen})
        self.pid = self.popen.pid

    def __repr__(self):
        return f"{' '.join(self.argv)}\nstatus {self.returncode}, stderr:\n{self.stderr[-4000:]}"

    @property
    def stdout_bytes(self):
        return self._out.read_bytes()

    @property
    def stdout(self):
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self):
        return self._err.read_bytes().decode(errors="replace")

    def json(self):
        return json.loads(self.stdout_bytes)

    def running(self):
        if self.returncode is None:
            end = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            if end:
                self.returncode = end.si_status * (1 if end.si_code == os.CLD_EXITED else -1)
        return self.returncode is None

    def send_signal(self, number):
        assert self.running(), f"ended before the signal: {self}"
        os.kill(self.pid, number)

    def wait(self, status=0, timeout=TIMEOUT):
        """`status` is the one expected: -N for death by signal N, None for any but a crash."""
        try:
            wait_until(lambda: not self.running(), "the end", timeout)
        except AssertionError:
            raise AssertionError(f"still running after {timeout} s: {self}") from None
        assert not SANITIZER_REPORT.search(self.stderr), self
        if status is None:
            crashes = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE)
            assert -self.returncode not in crashes, self
        else:
            assert self.returncode == status, self
        return self

    def wait_for(self, condition, what="the condition", timeout=TIMEOUT):
        """Like wait_until, but fails at once if the program ends first."""
        def check():
            running = self.running()
            value = condition()
            assert value or running, f"ended before {what}: {self}"
            return value
        return wait_until(check, what, timeout)

    def child(self):
        """Waits until the program has started its one child, and returns that one's pid."""
        children = Path(f"/proc/{self.pid}/task/{self.pid}/children")
        return int(self.wait_for(children.read_text, "its child"))

    def stop(self, number=signal.SIGINT):
        """Sends a signal, and expects death by it."""
        self.send_signal(number)
        return self.wait(-number)

    def close(self):
        """Kills the whole process group, and reaps the program."""
        if self.popen.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)
            with self.popen:
                self.returncode = self.popen.wait()


class Shell:
    """Starts the programs of one test."""

    def __init__(self, logs):
        self.logs = logs
        self._started = []
        self._numbers = itertools.count()

    def start(self, *argv, **options):
        self._started.append(Process(argv, self.logs / str(next(self._numbers)), **options))
        return self._started[-1]

    def run(self, *argv, status=0, timeout=TIMEOUT, **options):
        return self.start(*argv, **options).wait(status, timeout)

    def forget(self, process):
        """For a caller that has closed `process`, and judges its standard error itself."""
        self._started.remove(process)

    def close(self):
        for process in self._started:
            process.close()
        reports = [path.read_text(errors="replace") for path in self.logs.glob("sanitizer.*")]
        reports += [process.stderr for process in self._started]
        for report in reports:
            assert not SANITIZER_REPORT.search(report), report


class Lrec:
    """The binary under test."""

    def __init__(self, shell, path):
        self.shell = shell
        self.path = path

    def start(self, *args, **options):
        return self.shell.start(self.path, *args, **options)

    def run(self, *args, **options):
        return self.shell.run(self.path, *args, **options)

    __call__ = run
