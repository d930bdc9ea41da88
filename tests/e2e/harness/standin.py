"""lrec in perf's place."""
import os
import re
from pathlib import Path

NO_PERF = {"PATH": "/nonexistent"}


def script(path, text):
    """Writes an executable shell script, and returns its absolute path."""
    path = Path(path).absolute()
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def path_with(*folders):
    """The environment for a PATH that begins with these."""
    return {"PATH": ":".join([*(os.path.abspath(f) for f in folders), os.environ["PATH"]])}


def own_cgroup():
    """As -G takes it. It is None unless the perf_event controller is in the unified tree."""
    lines = Path("/proc/self/cgroup").read_text()
    found = re.search(r"^0::(.*)", lines, re.M)
    return found[1] if found and "perf_event" not in lines else None


class Link:
    """A link named perf, first on PATH. It is used like the `lrec` fixture."""

    def __init__(self, lrec):
        self.shell = lrec.shell
        self.path = Path("bin/perf").absolute()
        self.path.parent.mkdir()
        self.path.symlink_to(lrec.path)

    def start(self, *args, env=None, **options):
        return self.shell.start(self.path, *args, env={**path_with("bin"), **(env or {})},
                                **options)

    def __call__(self, *args, status=0, **options):
        return self.start(*args, **options).wait(status)
