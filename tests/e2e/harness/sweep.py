"""Runs a command line once for each allocation or system call in it, with that one failing.

tests/workloads/libfail.c finds the sites and fails them. Each run is held against one without a
fault. docs/testing.md has the rules.
"""
import bisect
import errno
import functools
import os
import re
import select
import shutil
import subprocess
import tempfile
import zlib
from collections import deque, namedtuple
from pathlib import Path

from . import TIMEOUT, needs, perfdata
from .process import SANITIZER_REPORT

EVERYTHING = os.environ.get("LREC_SWEEP") == "all"
ONE_SITE_IN = 13
AT_ONCE = 3  # a recording mostly waits for the kernel
EARLIER = b"an earlier result\n"
CAUSES = {errno.ENOMEM: "memory", errno.EMFILE: "open files|file descriptors"}
FIGURE = re.compile(r" *[-+]?\d[\d,.]*(e[-+]?\d+)?( ?([KMG]?i?B|[mun]?s)\b|%)?( \w+)?")
SLOWER = re.compile(r"; \S+ has clearly risen .*? and is not gated")
TEMPORARY = re.compile(r"(^|/)\.lrec[^/]*$|\.tmp$")
KNOWN_LEAKS = Path(__file__).with_name("leaks.txt")

Site = namedtuple("Site", "number call cause frames")
Fault = namedtuple("Fault", "site lasts")


def without_figures(text):
    """Figures differ from run to run, and with them units, plurals, padding and remarks."""
    return FIGURE.sub("#", SLOWER.sub("", text))


def _read_sites(log):
    lines = map(str.split, log.read_text().splitlines() if log.exists() else ())
    return [Site(int(number, 16), call, int(cause), tuple(frames))
            for number, call, cause, *frames in lines]


@functools.cache
def _functions(program):
    """The addresses of a program's functions, in order, and their names."""
    listing = subprocess.check_output(["nm", "-n", "--defined-only", program], text=True)
    rows = [row for row in map(str.split, listing.splitlines()) if row[1] in "tT"]
    return [int(row[0], 16) for row in rows], [row[2] for row in rows]


def _lot(program, site):
    """Goes by the names in the stack, so that a change elsewhere does not draw other sites."""
    starts, names = _functions(program)
    stack = [names[bisect.bisect(starts, int(frame, 16)) - 1] for frame in site.frames]
    return zlib.crc32(" ".join([site.call, *stack]).encode()) % (2 * ONE_SITE_IN)


class Run:
    """One run, in a folder of its own that is also its HOME."""

    def __init__(self, sweep, fault=None):
        self.fault, self._shell = fault, sweep.lrec.shell
        self._root = Path(tempfile.mkdtemp(dir=".")).absolute()
        self._folder = self._root / "cwd"
        self._folder.mkdir()
        for name, data in sweep.given.items():
            (self._folder / name).write_bytes(data)
        # Set by the last launcher, so that the others are not preloaded.
        env = ["env", f"LD_PRELOAD={sweep.library}", f"FAIL_LOG={self._root}/sites",
               f"HOME={self._folder}", "ASAN_OPTIONS=verify_asan_link_order=0",
               "UBSAN_OPTIONS=print_stacktrace=1",
               f"LSAN_OPTIONS=print_suppressions=0:suppressions='{KNOWN_LEAKS}'"]
        if fault:
            env.append(f"FAIL_AT={fault.site.number:x}{'+' * fault.lasts}")
        # Every descendant inherits the pipe, so it closes when the last of them has gone.
        self._lifeline, theirs = os.pipe()
        try:
            self._process = sweep.lrec.start(*sweep.args, cwd=self._folder, pass_fds=[theirs],
                                             via=env, **sweep.options)
        finally:
            os.close(theirs)

    def finish(self):
        process = self._process
        self.ended = bool(select.select([self._lifeline], [], [], TIMEOUT)[0])
        os.close(self._lifeline)
        process.close()
        self._shell.forget(process)
        self.status, self.stderr = process.returncode, process.stderr
        self.messages = set(without_figures(self.stderr).splitlines())
        self.sites = _read_sites(self._root / "sites")
        self.files = {str(path.relative_to(self._folder)): path.read_bytes()
                      for path in sorted(self._folder.rglob("*")) if path.is_file()}
        self.files["-"] = process.stdout_bytes
        shutil.rmtree(self._root)
        return self


class Sweep:
    """`essence(files)` is a dict of what a whole result has in common with every other.

    `files` maps names to bytes, with "-" for standard output. `inputs` are put in each run's folder
    and may never change. `replaces` names files that are there before and that lrec writes anew.
    `status` is that of a run without a fault, and `failures` are the others that it may give.
    """

    def __init__(self, lrec, workload, args, *, essence=dict, inputs=None, replaces=(), status=0,
                 failures=(255,), **options):
        self.lrec, self.library, self.args = lrec, workload("libfail.so"), args
        self.essence, self.status, self.failures = essence, status, failures
        self.inputs, self.replaces, self.options = inputs or {}, replaces, options
        self.given = {**self.inputs, **dict.fromkeys(replaces, EARLIER)}
        self._run_clean()
        self.sites = self.clean.sites
        needs.that(any(site.call == "realloc" for site in self.sites),
                   "this build's allocator cannot be interposed")

    def _run_clean(self):
        self.clean = Run(self).finish()
        assert self.clean.status == self.status and not self._harm(self.clean), self.clean.stderr
        self.whole = self.essence(self.clean.files)

    def faults(self, beyond=()):
        """All, or a fixed share of them, less those at the sites `beyond`."""
        known = {site.number for site in beyond}
        return [Fault(site, lasts) for site in self.sites for lasts in (False, True)
                if site.number not in known
                and (EVERYTHING or _lot(self.lrec.path, site) == lasts)]

    def complaints(self, faults):
        return [self._describe(run, complaint) for run in self._runs(faults)
                if (complaint := self._harm(run) or self._silence(run))]

    def _runs(self, faults):
        running = deque()
        for fault in faults:
            running.append(Run(self, fault))
            if len(running) == AT_ONCE:
                yield running.popleft().finish()
        yield from map(Run.finish, running)

    def _harm(self, run):
        if not run.ended:
            return "hung, or left a process behind"
        if run.status < 0 or SANITIZER_REPORT.search(run.stderr):
            return "crashed or leaked"
        if any(run.files.get(name) != data for name, data in self.inputs.items()):
            return "changed its input"
        for name in self.replaces:
            kept = EARLIER in (run.files.get(name), run.files.get(f"{name}.old"))
            if not kept and (f"{name}.old" in self.clean.files or not run.files.get(name)):
                return f"lost the earlier {name}"
        for name, data in run.files.items():
            if TEMPORARY.search(name) and name not in run.stderr:
                return f"left {name} behind"
            if data.startswith(b"PERFILE2") and name not in ("-", *self.inputs):
                try:
                    perfdata.load(data, unfinished=run.status != self.status)
                except perfdata.FormatError as error:
                    return f"left a broken {name}: {error}"
        return None

    def _silence(self, run):
        cause = run.sites[0].cause if run.sites else 0
        printed = os.strerror(cause).encode() in run.files["-"]  # as doctor does
        if run.status != self.status:
            if run.status not in self.failures or not cause:
                return "gave the wrong status"
            named = printed or re.search(CAUSES.get(cause, os.strerror(cause)), run.stderr)
            return not named and "did not name the cause"
        if printed or run.messages - self.clean.messages:
            return None
        essence = self.essence(run.files)
        changed = [key for key in {*self.whole, *essence}
                   if self.whole.get(key) != essence.get(key)]
        return changed and f"silently changed {sorted(changed)}"

    def _describe(self, run, complaint):
        site = run.fault.site
        callers = subprocess.run(["addr2line", "-fpse", self.lrec.path, *site.frames[:8]],
                                 capture_output=True, text=True).stdout
        callers = re.sub(r" \(discriminator.*| at(?= )", "", callers).splitlines()
        where = " < ".join([site.call + "+" * run.fault.lasts, *callers])
        said = [line for line in run.stderr.splitlines()
                if without_figures(line) not in self.clean.messages]
        return "\n    ".join([f"* {complaint} (status {run.status}): "
                              f"{where if run.sites else 'with no fault'}", *said[:16]])
