"""Each compiler and architecture builds lrec without a warning, with all libraries and with few."""
import re
import shutil
import subprocess

import pytest

from building import FAULTS, TOUCHED, UNWIND, WORK, assert_named, build, make_workload, run
from harness import ROOT, needs
from harness.process import Lrec

each_compiler = pytest.mark.parametrize("compiler", ["gcc", "clang"])
OPTIONAL = ["libdw", "libpfm4", "libiberty"]
MINIMAL = ["-DLREC_LIBDW=OFF", "-DLREC_LIBPFM=OFF", "-DLREC_DEMANGLE=OFF"]
EM_AARCH64 = 183


def native(shell, name, compiler, *options):
    folder = build(WORK / f"{name}-{compiler}", f"-DCMAKE_C_COMPILER={compiler}", *options)
    return Lrec(shell, shutil.copy(folder / "lrec", shell.logs / "lrec"))


def libraries_in(lrec):
    on = re.findall(r"(\w+): \[ on", lrec("version", "--build-options").stdout)
    return [name for name in OPTIONAL if name in on]


@each_compiler
def test_a_full_build(shell, perf, compiler):
    lrec = native(shell, "full", compiler)
    assert libraries_in(lrec) == OPTIONAL
    needs.recording()
    lrec(*FAULTS, UNWIND, make_workload("faults"), TOUCHED)
    assert_named(perf, unwound=True)


@each_compiler
def test_a_minimal_build_says_what_it_lacks(shell, perf, compiler):
    lrec = native(shell, "minimal", compiler, *MINIMAL)
    assert libraries_in(lrec) == []
    needs.recording()
    faults = make_workload("faults")
    lrec(*FAULTS, faults, TOUCHED)
    assert_named(perf)
    lrec(*FAULTS, "--call-graph=dwarf", "-o", "stacks.data", faults, 1)
    for library, args in [("libdw", ["--call-graph=unwind", "true"]),
                          ("libdw", ["prune", "--unwind", "stacks.data", "-o", "out"]),
                          ("libpfm4", ["--pfm-events", "inst_retired", "true"]),
                          ("libpfm4", ["-e", "inst_retired.any", "true"])]:
        done = lrec(*args, status=None)
        assert done.returncode and f"{library}, which this lrec was built without" in done.stderr
    assert_named(perf)  # no refusal cost the capture
    assert "libdw" in lrec("profile", "stacks.data", status=None).stderr

    run("objcopy", "--redefine-sym", "touch_page=_Z5touchv", faults, "mangled")
    lrec(*FAULTS, "-N", "--buildid-dir=none", "./mangled", TOUCHED)
    done = lrec("profile", "--buildid-dir=none")
    assert "_Z5touchv" in done.stdout and "libiberty" in done.stdout + done.stderr


@each_compiler
@pytest.mark.parametrize("name, options", [("full", []), ("minimal", MINIMAL)])
def test_an_arm64_build_installs(scratch, compiler, name, options):
    sysroot = WORK / "sysroot"
    needs.that((sysroot / "packages").exists(), "no arm64 libraries")
    libraries = sysroot / "usr/lib/aarch64-linux-gnu"
    folder = build(
        WORK / f"arm64-{name}-{compiler}", "-DLREC_STATIC=ON", *options,
        "-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64",
        f"-DCMAKE_C_COMPILER={'aarch64-linux-gnu-gcc' if compiler == 'gcc' else compiler}",
        "-DCMAKE_C_COMPILER_TARGET=aarch64-linux-gnu", f"-DCMAKE_FIND_ROOT_PATH={sysroot}",
        f"-DCMAKE_C_FLAGS=-O2 -isystem '{sysroot}/usr/include'",
        f"-DCMAKE_EXE_LINKER_FLAGS=-L'{libraries}'", PKG_CONFIG_SYSROOT_DIR=str(sysroot),
        PKG_CONFIG_LIBDIR=str(libraries / "pkgconfig"), PKG_CONFIG_PATH="")
    linked = set(re.findall(r"/(lib\w+)\.a\(", (folder / "lrec.map").read_text()))
    assert len(linked & {"libdw", "libpfm", "libiberty"}) == (0 if options else 3)
    run("cmake", "--install", folder, "--prefix", scratch)
    assert int.from_bytes((scratch / "bin/lrec").read_bytes()[18:20], "little") == EM_AARCH64
    assert r"\-\-call\-graph" in (scratch / "share/man/man1/lrec.1").read_text()


def test_a_clone_builds_installs_and_stands_in_for_perf(shell, perf, scratch):
    in_git = subprocess.run(["git", "-C", ROOT, "rev-parse", "HEAD"], capture_output=True)
    needs.that(in_git.returncode == 0, "this is not a git checkout")
    run("git", "clone", "--quiet", ROOT.as_uri(), "clone")
    source, prefix = scratch / "clone", scratch / "prefix"
    build(source / "build-packages/clone", f"-DCMAKE_INSTALL_PREFIX={prefix}",
          "-DCMAKE_C_COMPILER=gcc", "-DLREC_PERF_LINK=ON", source=source,
          CCACHE_BASEDIR=str(source))
    run("cmake", "--install", source / "build-packages/clone")
    link = prefix / "libexec/lrec/perf"
    assert list(prefix.rglob("perf")) == [link] and link.resolve() == prefix / "bin/lrec"

    link.rename("link")
    link.write_text("the real one")
    again = shell.run("cmake", "--install", source / "build-packages/clone", status=1)
    assert "lrec replaces no perf" in " ".join(again.stderr.split())
    assert link.read_text() == "the real one"
    (scratch / "link").replace(link)

    shutil.rmtree(source)
    needs.recording()
    shell.run(link, "record", *FAULTS, make_workload("faults"), TOUCHED)
    assert_named(perf)
    assert "lrec" in perf.header()
