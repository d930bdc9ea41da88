"""Runs a command line once for each allocation or system call in it, with that one failing.

tests/workloads/libfail.c finds the sites and fails them. Each run is held against one without a
fault. docs/testing.md has the rules.
"""
import errno
import os
import re
import select
import shutil
import subprocess
from collections import deque, namedtuple
from pathlib import Path

from . import TIMEOUT, needs, perfdata
from .process import SANITIZER_REPORT

EVERYTHING = os.environ.get("LREC_SWEEP") == "all"
AT_ONCE = 3  # a recording mostly waits for the kernel
EARLIER = b"an earlier result\n"
FIGURE = re.compile(r" *-?\d[\d,.]*(e[-+]?\d+)?( ?([KMG]?i?B|[mun]?s)\b)?( \w+)?")
CAUSES = {errno.ENOMEM: "memory|cannot (create|allocate)", errno.EMFILE: "open files|file descriptors"}

Site = namedtuple("Site", "number call cause frames")


def without_figures(text):
    """Figures differ from run to run, and with them units, plurals and padding."""
    return FIGURE.sub("#", text)


def read_sites(log):
    lines = map(str.split, log.read_text().splitlines() if log.exists() else ())
    return [Site(number, call, int(cause), tuple(frames)) for number, call, cause, *frames in lines]


class Run:
    """One run, in a folder of its own that is also its HOME."""

    def __init__(self, sweep, fault=None):
        self.fault, self.shell = fault, sweep.lrec.shell
        sweep.runs += 1
        self.logs = Path(f"run{sweep.runs}").absolute()
        self.folder = self.logs / "cwd"
        self.folder.mkdir(parents=True)
        for name, data in sweep.given.items():
            (self.folder / name).write_bytes(data)
        env = {"LD_PRELOAD": sweep.library, "FAIL_LOG": str(self.logs / "sites"),
               "HOME": str(self.folder), "TMPDIR": str(self.folder),
               "ASAN_OPTIONS": "verify_asan_link_order=0", "UBSAN_OPTIONS": "print_stacktrace=1",
               **({"FAIL_AT": fault} if fault else {})}
        # Every descendant inherits the pipe, so it closes when the last of them has gone.
        self.lifeline, theirs = os.pipe()
        self.process = sweep.lrec.start(*sweep.args, cwd=self.folder, pass_fds=[theirs],
                                        via=["env", *(f"{k}={v}" for k, v in env.items())],
                                        **sweep.options)
        os.close(theirs)

    def finish(self):
        self.ended = bool(select.select([self.lifeline], [], [], 8)[0])
        os.close(self.lifeline)
        self.process.close()
        self.status, self.stderr = self.process.returncode, self.process.stderr
        self.messages = set(without_figures(self.stderr).splitlines())
        self.sites = read_sites(self.logs / "sites")
        self.files = {str(path.relative_to(self.folder)): path.read_bytes()
                      for path in sorted(self.folder.rglob("*")) if path.is_file()}
        self.files["-"] = self.process.stdout_bytes
        shutil.rmtree(self.logs)
        self.shell.forget(self.process)
        return self


class Sweep:
    """`essence(files)` is what a whole result has in common with every other, as a dict.

    `files` maps names to bytes, with "-" for standard output. `inputs` are put in each run's folder
    and may never change. `replaces` names files that are there before and that lrec writes anew.
    """

    def __init__(self, lrec, workload, args, *, essence=dict, inputs=None, replaces=(),
                 failure=255, **options):
        self.lrec, self.library, self.args = lrec, workload("libfail.so"), args
        self.essence, self.failure, self.options = essence, failure, options
        self.inputs, self.replaces = inputs or {}, replaces
        self.given = {**self.inputs, **dict.fromkeys(replaces, EARLIER)}
        self.runs = self.hits = 0
        self.clean = Run(self).finish()
        assert self.clean.ended and self.clean.status in (0, 1), self.clean.stderr
        assert not SANITIZER_REPORT.search(self.clean.stderr), self.clean.stderr
        needs.that(any(site.call == "realloc" for site in self.clean.sites),
                   "this build's allocator cannot be interposed")
        self.whole = self.essence(self.clean.files)

    def sites(self, depth):
        """One site for each call and its nearest `depth` callers in lrec."""
        return {(site.call, site.frames[:depth]): site for site in reversed(self.clean.sites)}

    def run(self, faults):
        """Fails with all that is wrong. A fault is (site, whether it lasts)."""
        running, wrong = deque(), []
        for site, lasting in faults:
            running.append(Run(self, site.number + "+" * lasting))
            if len(running) == AT_ONCE:
                wrong += self._judge(running.popleft().finish())
        for run in running:
            wrong += self._judge(run.finish())
        assert not wrong, f"{len(wrong)} of {self.hits} faults went wrong:\n" + "\n".join(wrong)

    def _judge(self, run):
        self.hits += len(run.sites)
        try:
            complaint = self._harm(run) or self._silence(run)
        except perfdata.FormatError as error:
            complaint = f"left a broken capture: {error}"
        return [self._describe(run, complaint)] if complaint else []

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
            if "tmp" in Path(name).name or Path(name).name.startswith(".lrec"):
                if name not in run.stderr:
                    return f"left {name} behind"
            elif data.startswith(b"PERFILE2") and name not in ("-", *self.inputs):
                perfdata.load(data, unfinished=run.status != 0)
        return None

    def _silence(self, run):
        news = run.messages - self.clean.messages
        if run.status == self.clean.status:
            essence = self.whole if news else self.essence(run.files)
            lacks = [key for key in {*self.whole, *essence}
                     if self.whole.get(key) != essence.get(key)]
            return lacks and f"silently changed {sorted(lacks)}"
        if run.status != self.failure or not run.sites:
            return "gave the wrong status"
        cause = run.sites[0].cause
        named = re.search(CAUSES.get(cause, os.strerror(cause)), run.stderr)
        return not named and "did not name the cause"

    def _describe(self, run, complaint):
        where = "no fault"
        for site in run.sites:
            names = subprocess.run(["addr2line", "-fpse", self.lrec.path, *site.frames[:7]],
                                   capture_output=True, text=True).stdout
            names = re.sub(r" \(disc.*", "", names).replace(" at ", " ")
            where = " < ".join([site.call + "+" * run.fault.endswith("+"), *names.splitlines()])
        said = [line for line in run.stderr.splitlines()
                if without_figures(line) not in self.clean.messages]
        return "\n    ".join([f"* {complaint} (status {run.status}): {where}", *said[:14]])
