"""Each function here skips the test, with the reason, when the host lacks something."""
import ctypes
import functools
import os
import platform
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

from . import BUILD

_SYS_PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}
_SYS_IO_URING_SETUP = 425
_EXCLUDE_KERNEL_AND_HV = 3 << 5


def that(condition, reason):
    if not condition:
        pytest.skip(reason)


def _gives_descriptor(number, *args):
    args = [ctypes.c_long(a) if isinstance(a, int) else a for a in (number, *args)]
    fd = ctypes.CDLL(None).syscall(*args)
    if fd >= 0:
        os.close(fd)
    return fd >= 0


@functools.cache
def _opens(kind=1, flags=_EXCLUDE_KERNEL_AND_HV, pid=0, cpu=-1, read_format=0):
    attr = struct.pack("=IIQQQQQ", kind, 128, 0, 1000000, 0, read_format, 1 | flags)
    return _gives_descriptor(_SYS_PERF_EVENT_OPEN[platform.machine()],
                             ctypes.create_string_buffer(attr, 128), pid, cpu, -1, 0)


@functools.cache
def _succeeds(*argv):
    return shutil.which(argv[0]) and subprocess.run(argv, capture_output=True).returncode == 0


def sysctl(name):
    return int(Path("/proc/sys", name.replace(".", "/")).read_text())


def has_pmu():
    return _opens(kind=0)


def sanitizers():
    """The -fsanitize list of the build under test; empty for the plain one."""
    cache = (BUILD / "CMakeCache.txt").read_text()
    return cache.partition("LREC_SANITIZE:STRING=")[2].partition("\n")[0]


def root():
    that(os.geteuid() == 0, "not root")


def recording():
    that(_opens(), "perf_event_open is refused")


def kernel_samples():
    that(_opens(flags=0), "may not sample the kernel")


def system_wide():
    that(_opens(flags=0, pid=-1, cpu=0), "may not record the whole system")


def lost_counts():
    that(_opens(read_format=16), "the kernel has no PERF_FORMAT_LOST")


def paranoid(level):
    actual = sysctl("kernel.perf_event_paranoid")
    that(actual == level, f"perf_event_paranoid is {actual}, not {level}")


def pmu():
    that(has_pmu(), "no PMU")


def no_pmu():
    recording()
    that(not has_pmu(), "this host has a PMU")


def cpus(count):
    """Returns the CPUs that the test may run on."""
    allowed = sorted(os.sched_getaffinity(0))
    that(len(allowed) >= count, f"fewer than {count} CPUs")
    return allowed


def io_uring():
    parameters = ctypes.create_string_buffer(120)
    that(_gives_descriptor(_SYS_IO_URING_SETUP, 2, parameters), "io_uring is refused")


def program(name):
    that(shutil.which(name), f"{name} is not installed")
    return shutil.which(name)


def perf():
    that(_succeeds("perf", "--version"), "no working perf")


def mount_namespace():
    root()
    that(_succeeds("unshare", "--mount", "true"), "cannot make a mount namespace")


def tracefs():
    mount_namespace()
    that("tracefs" in Path("/proc/filesystems").read_text(), "the kernel has no tracefs")


def plain_build():
    that(not sanitizers(), "needs a build without sanitizers")
