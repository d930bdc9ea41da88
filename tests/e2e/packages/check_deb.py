"""The Debian package."""
import re
from pathlib import Path

from building import FAULTS, TOUCHED, UNWIND, assert_named, make_workload, package, run
from harness import needs

# A root that looks like this one and whose changes go to memory, with the current folder as /mnt.
OVERLAY = [
    "mkdir ../layers ../root", "mount -t tmpfs tmpfs ../layers",
    "mkdir ../layers/upper ../layers/work",
    "mount -t overlay -o lowerdir=/,upperdir=../layers/upper,workdir=../layers/work none ../root",
    "mount -t tmpfs tmpfs ../root/run", "mount -t proc proc ../root/proc",
    "mount -t sysfs -o ro sysfs ../root/sys", "touch ../root/dev/null",
    "mount --bind /dev/null ../root/dev/null", "mount --bind . ../root/mnt"]


def test_lintian_has_no_error_or_warning():
    assert not run("lintian", "--fail-on", "error,warning", package("deb"))


def test_every_library_is_a_dependency():
    run("dpkg-deb", "--extract", package("deb"), "files")
    fields = run("dpkg-deb", "--field", package("deb"), "Depends", "Recommends")
    # Both those that it is linked with and those that it opens are named in the program.
    libraries = set(re.findall(rb"(lib[\w-]+\.so\.\d+)\0",
                               Path("files/usr/bin/lrec").read_bytes()))
    assert {b"libdw.so.1", b"libpfm.so.4", b"liblzma.so.5", b"libyaml-0.so.2",
            b"libdebuginfod.so.1", b"libc.so.6"} <= libraries
    assert "libdebuginfod1" in run("dpkg-deb", "--field", package("deb"), "Suggests")
    for library in libraries - {b"libdebuginfod.so.1"}:
        owners = re.findall(r"^([\w+.-]+):", run("dpkg-query", "-S", b"*/" + library), re.M)
        assert any(owner.removesuffix("t64") in fields for owner in owners), library


def test_it_installs_records_and_leaves_nothing(shell, perf, scratch):
    needs.recording()
    needs.that("overlay" in Path("/proc/filesystems").read_text(), "the kernel has no overlayfs")
    (scratch / "lrec.deb").write_bytes(package("deb").read_bytes())
    make_workload("faults")
    done = shell.run("chroot", "../root", "sh", "-euc", f"""
        cd /mnt
        survey() {{ find /usr/bin /usr/lib/systemd /usr/share /etc -name '*lrec*' -o -name perf; }}
        dpkg --purge lrec 2>/dev/null; survey >before
        dpkg --install lrec.deb; dpkg --verify lrec; survey >installed
        grep ^ExecStart /usr/lib/systemd/system/lrec.service
        /usr/bin/lrec {' '.join(FAULTS)} {UNWIND} ./faults {TOUCHED}
        cp -r "$HOME/.debug" cache
        dpkg --purge lrec; survey >after""", mounts=OVERLAY, timeout=300)
    before, installed, after = (set(Path(name).read_text().splitlines())
                                for name in ("before", "installed", "after"))
    assert "/usr/share/man/man1/lrec.1.gz" in installed and after == before
    assert not [path for path in installed - before if path.startswith("/etc") or "perf" in path]
    assert "\nExecStart=/usr/bin/lrec " in done.stdout
    Path("cache").rename(Path.home() / ".debug")
    assert_named(perf, unwound=True)
