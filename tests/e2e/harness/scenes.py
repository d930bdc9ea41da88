"""Situations that many tests of recording start from."""
import json
import os
import signal
from pathlib import Path

from . import perfdata, wait_until
from .process import alive, state_of

FAULTS = ("-e", "page-faults", "-c", 1)
IO_MODES = ("auto", "sync")


def start_waiting(lrec, *args, before=":", then="exec sleep 3600", **options):
    """Records a shell script. Returns lrec and the script's pid once `before` has run."""
    pid = Path("pid")
    pid.unlink(missing_ok=True)
    recorder = lrec.start(*args, "--", "sh", "-c", f"{before}; echo $$ >pid; {then}", **options)
    recorder.wait_for(lambda: pid.exists() and pid.read_text().endswith("\n"), "the command")
    return recorder, int(pid.read_text())


def run_while_stopped(lrec, *args, command, status=0, **options):
    """The whole of `command` runs while lrec is stopped, so nothing drains the rings."""
    os.mkfifo("go")
    recorder, pid = start_waiting(lrec, *args, before="echo $PPID >parent",
                                  then=f"read line <go; exec {command}", **options)
    parent = int(Path("parent").read_text())  # which is not a launcher
    os.kill(parent, signal.SIGSTOP)
    wait_until(lambda: state_of(parent) == "T", "lrec to stop")
    Path("go").write_text("\n")
    wait_until(lambda: not alive(pid), "the command to end")
    os.kill(parent, signal.SIGCONT)
    return recorder.wait(status)


def summarized(lrec, *args, **options):
    """Records, and returns the process, its --summary and its file."""
    done = lrec("--summary", "summary.json", *args, **options)
    return done, summary(), perfdata.load()


def summary():
    return json.loads(Path("summary.json").read_text())
