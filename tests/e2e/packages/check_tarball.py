"""The tarball, and its static program in a root that has nothing else."""
import re
import shutil
from pathlib import Path

import pytest

from building import FAULTS, TOUCHED, UNWIND, WORK, assert_named, make_workload, package, run
from harness import needs, perfdata

PROC = ["mkdir -p root/proc", "mount -t proc proc root/proc"]
CAPTURE = "root/perf.data"


@pytest.fixture
def unpacked(scratch):
    (scratch / "local").mkdir()
    run("tar", "-xf", package("tarball"), "-C", "local", "--strip-components=1")
    return scratch / "local"


@pytest.fixture
def jailed(shell, unpacked):
    """Runs lrec in a root that holds it and one workload."""
    needs.root()
    needs.recording()
    Path("root").mkdir()
    shutil.copy(unpacked / "bin/lrec", "root")
    make_workload("root/faults")
    return lambda *args, **options: shell.run("env", "-i", shutil.which("chroot"), "root", "/lrec",
                                              *args, **options)


def test_it_has_all_that_is_installed_and_every_notice(unpacked):
    assert "\nExecStart=/usr/local/bin/lrec " in (
        unpacked / "lib/systemd/system/lrec.service").read_text()
    assert (unpacked / "share/man/man1/lrec.1").exists() and not list(unpacked.rglob("perf"))
    notices = unpacked / "share/doc/lrec/notices"
    listed = dict(re.findall(r"^(\S+\.a) +(\S+)", (notices / "README").read_text(), re.M))
    linked = set(re.findall(r"^/.*/(\S+\.a)\(", (WORK / "tarball/lrec.map").read_text(), re.M))
    assert set(listed) == linked >= {"libc.a", "libdw.a", "libiberty.a", "liblzma.a", "libpfm.a",
                                     "libyaml.a"}
    assert all("opyright" in (notices / name).read_text() for name in listed.values())
    assert (notices / "common-licenses/LGPL-2.1").exists()


def test_on_a_host_it_lacks_nothing(shell, perf, unpacked):
    needs.recording()
    lrec = unpacked / "bin/lrec"
    abilities = shell.run(lrec, "version", "--build-options").stdout
    assert all(f"{name}: [ on" in abilities for name in ("libdw", "libpfm4", "libiberty"))
    shell.run(lrec, "--dry-run", "--pfm-events", "PERF_COUNT_SW_CPU_CLOCK", "true")
    done = shell.run(lrec, *FAULTS, "-z", UNWIND, make_workload("faults"), TOUCHED)
    assert "not mounted" not in done.stderr
    assert_named(perf, unwound=True)


@pytest.mark.parametrize("mounts", [[], PROC], ids=["empty", "proc"])
@pytest.mark.parametrize("options", [[], ["-a"], [UNWIND]], ids=str)
def test_it_records_in_a_bare_root_and_says_what_is_missing(jailed, perf, mounts, options):
    said = jailed(*FAULTS, *options, "-m", "32M", "/faults", TOUCHED, mounts=mounts).stderr
    assert "/sys is not mounted" in said and ("/proc is not mounted" in said) == (not mounts)
    assert perfdata.load(CAPTURE).features["BUILD_ID"]
    assert_named(perf, "--symfs=root", file=CAPTURE, unwound=UNWIND in options)
    assert "touch_page" in jailed("profile", "--comm=faults", mounts=mounts).stdout


def test_users_are_those_of_the_passwd_file(jailed):
    args = ["--dry-run", "-u", "guest", "/faults", 1]
    assert "only the names in /etc/passwd" in jailed(*args, mounts=PROC, status=129).stderr
    Path("root/etc").mkdir()
    Path("root/etc/passwd").write_text("other:x:7:7::/:\nguest:x:0:0::/:\n")
    jailed(*args, mounts=PROC)


def test_attaching_needs_proc(jailed):
    assert "-p needs /proc" in jailed("-p", 1, "--dry-run", status=255).stderr
