"""Makes the builds and packages that the checks here try."""
import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

from harness import ROOT

WORK = ROOT / "build-packages"
# With the real HOME, where ccache keeps its objects. Each test gets another.
ENVIRONMENT = {"CCACHE_BASEDIR": str(ROOT), **os.environ}
FAULTS = ["-e", "page-faults:u", "-c", "1"]
TOUCHED = 200
UNWIND = "--call-graph=unwind,1024"  # so small that one ring holds every sample, on any load


def run(*argv, **variables):
    done = subprocess.run(argv, env={**ENVIRONMENT, **variables}, capture_output=True, text=True,
                          stdin=subprocess.DEVNULL)
    output = re.sub(r"(?m)^\[\d+/\d+\] .*\n", "", done.stdout + done.stderr)  # ninja's progress
    assert done.returncode == 0 and "warning:" not in output, output[-8000:]
    return done.stdout


def build(folder, *options, source=ROOT, **variables):
    """Optimised, since some of gcc's warnings need its optimiser. Any warning fails it."""
    (folder / "CMakeCache.txt").unlink(missing_ok=True)
    run("cmake", "-S", source, "-B", folder, "-G", "Ninja", "-DBUILD_TESTING=OFF",
        "-DLREC_WERROR=ON", "-DCMAKE_BUILD_TYPE=None", "-DCMAKE_C_FLAGS=-O2",
        f"-DCMAKE_C_COMPILER_LAUNCHER={shutil.which('ccache') or ''}", *options, **variables)
    run("cmake", "--build", folder, "--", "-k", "0", **variables)
    return folder


@functools.cache
def package(kind):
    return Path(run(ROOT / "scripts/package", kind, "-DLREC_WERROR=ON").strip())


def make_workload(path):
    """Static and without frame pointers: it runs in any root, and only unwinding finds main."""
    run("cc", "-O1", "-static", "-fomit-frame-pointer", "-D_GNU_SOURCE", "-o", path,
        ROOT / "tests/workloads/minor_faults.c")
    return Path(path).absolute()


def assert_named(perf, *options, unwound=False, **reading):
    """perf names every fault of that workload, and if they were unwound, reaches main in each."""
    text = perf.script("--comms", "faults", "-F", "ip,sym", *options, **reading)
    stacks = [stack for stack in text.split("\n\n" if unwound else "\n") if "touch_page" in stack]
    assert len(stacks) == TOUCHED
    assert not unwound or all("main" in stack.split() for stack in stacks)
