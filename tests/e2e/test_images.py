"""A sample is named from the build that ran, or not at all; and where images are looked for."""
import json
import os
import re
import shutil
import struct
from pathlib import Path

import pytest
from harness import needs, perfdata
from made_profile import rows
from waiting import until_cached, until_it_has_run

CLOCK = ("-e", "cpu-clock:u")
FAULTS = ("-e", "page-faults:u", "-c", 1)
UNKNOWN_ID = "ff" * 20
BUILDS = ("spin", "spin_twin")
NAMES = [{"spin_inner"}, {"twin_inner"}]


def unmount(*folders):
    """lrec may have the program open for a moment more."""
    return "; ".join(f"until umount {folder}; do sleep 0.01; done" for folder in folders)


# How a build gets to be root/app, and how it goes again.
DEPLOYMENTS = {
    "written over": ("cat {} >root/app; chmod +x root/app", ":"),
    "written over with its time kept": ("cp {} new; touch -d @1 new; cp -p new root/app", ":"),
    "tmpfs": ("mount -t tmpfs none root; cp {} root/app", unmount("root")),
    "overlay on tmpfs": (
        "mount -t tmpfs none layers; mkdir layers/a layers/b; cp {} layers/a/app; "
        "mount -t overlay -o lowerdir=layers/a:layers/b none root", unmount("root", "layers")),
    "overlay on the disk": (
        "mkdir layers/a layers/b; cp {} layers/a/app; "
        "mount -t overlay -o lowerdir=layers/a:layers/b none root",
        unmount("root") + "; rm -r layers/*"),
}


@pytest.fixture(autouse=True)
def may_record():
    needs.recording()


@pytest.fixture
def id_of(shell):
    readelf = needs.program("readelf")
    return lambda path: re.search(r"Build ID: (\w+)", shell.run(readelf, "-n", path).stdout)[1]


@pytest.fixture
def kernel(workload):
    """The options of lrec() for who finds the ids."""
    return {"kernel": {}, "lrec": {"via": [workload("lesser_kernel"), "build_id"]}}


def in_namespace(script):
    needs.mount_namespace()
    needs.that("overlay" not in script or "overlay" in Path("/proc/filesystems").read_text(),
               "the kernel has no overlayfs")
    return "unshare", "--mount", "sh", "-ec", script


def cache():
    return Path(os.environ["HOME"], ".debug")


def link_of(build_id):
    return cache() / ".build-id" / build_id[:2] / build_id[2:]


def names_by_process(perf, file="perf.data"):
    names = {}
    for pid, *_, symbol in perf.fields("pid,ip,sym", file=file, allow="not found|no symbols"):
        if symbol.endswith("_inner"):
            names.setdefault(pid, set()).add(symbol)
    return list(names.values())


def names_in_profile(lrec, *arguments):
    found = lrec("profile", "--json", *arguments).json()["events"][0]["rows"]
    return {row["name"] for row in found if row["name"].endswith("_inner")}


def rolled_out(workload, id_of, deployment, between=":"):
    """Runs one build and then the other as root/app, each until lrec has a copy of it."""
    os.mkdir("root")
    os.mkdir("layers")
    install, remove = DEPLOYMENTS[deployment]
    script = f"; {between}; ".join(
        f"{install.format(workload(build))}; root/app 60000 & {until_it_has_run('$!')}; "
        f"{until_cached(id_of(workload(build)))}; kill $!; wait; {remove}" for build in BUILDS)
    return in_namespace(script) if "mount" in script else ("sh", "-ec", script)


@pytest.mark.parametrize("finder", ["kernel", pytest.param("lrec", marks=pytest.mark.threads)])
@pytest.mark.parametrize("deployment", DEPLOYMENTS)
def test_the_next_build_has_its_own_names(lrec, perf, workload, id_of, kernel, deployment, finder):
    lrec(*CLOCK, *rolled_out(workload, id_of, deployment), **kernel[finder])
    perfdata.load()
    assert names_by_process(perf) == NAMES
    assert names_in_profile(lrec) == {"spin_inner", "twin_inner"}


@pytest.mark.parametrize("options", [["--no-buildid-mmap"], ["--no-prune"], ["-o", "-"],
                                     ["--call-graph", "dwarf"]], ids=" ".join)
def test_so_it_has_with_other_options(lrec, perf, workload, id_of, kernel, options):
    done = lrec(*CLOCK, *options, *rolled_out(workload, id_of, "overlay on tmpfs"),
                **kernel["lrec"])
    if done.stdout_bytes:
        Path("perf.data").write_bytes(done.stdout_bytes)
    assert names_in_profile(lrec) == {"spin_inner", "twin_inner"}
    if "dwarf" not in options:
        assert names_by_process(perf) == NAMES


@pytest.mark.parametrize("finder", ["kernel", "lrec"])
def test_so_it_has_in_a_later_segment(lrec, workload, id_of, kernel, finder):
    switch = "kill -USR2 $PPID; until [ -e perf.data.2* ]; do sleep 0.01; done"
    lrec(*CLOCK, "--switch-output=signal", "--no-no-buildid-cache",
         *rolled_out(workload, id_of, "overlay on tmpfs", switch), **kernel[finder])
    assert [names_in_profile(lrec, path) for path in sorted(Path().glob("perf.data.2*"))] == NAMES


def unseen(script):
    """lrec is stopped until the script has run."""
    return ("sh", "-ec", "kill -STOP $PPID; until grep -q '^State:.T' /proc/$PPID/status; do :; "
            f"done; {script}; kill -CONT $PPID")


@pytest.mark.parametrize("options", [[], ["--no-buildid-mmap"]], ids=["default", "inodes"])
def test_a_build_that_was_written_over_unseen_has_no_names(lrec, perf, workload, id_of, options):
    first, second = map(workload, BUILDS)
    done = lrec(*CLOCK, *options, "--summary", "summary.json", *unseen(
        f"cp {first} app; ./app 30; touch -r app time; cp {second} app; touch -r time app; "
        "./app 30"))
    app = os.path.abspath("app")
    assert f"{app}: replaced" in done.stderr
    summary = json.loads(Path("summary.json").read_text())
    assert summary["sideband"]["images"]["unread_paths"] == [app]
    ids = [record.build_id for record in perfdata.load().of("MMAP2") if record.filename == app]
    assert ids[0] in (UNKNOWN_ID, id_of(first)) and ids[1] == id_of(second)
    assert names_by_process(perf) == NAMES[1:]
    assert names_in_profile(lrec) == {"twin_inner"} and app in lrec("profile").stderr


def test_builds_with_no_id_are_not_taken_for_each_other(lrec, perf, shell, workload):
    for build in BUILDS:
        shell.run(needs.program("objcopy"), "-R", ".note.gnu.build-id", workload(build), build)
    shutil.copy("spin", "app")
    lrec(*CLOCK, "./app", 30)
    assert names_by_process(perf) == NAMES[:1] and names_in_profile(lrec) == {"spin_inner"}

    os.mkfifo("go")
    os.unlink("perf.data")
    recorder = lrec.start(*CLOCK, "sh", "-c", "./app 30; read line <go; cp spin_twin app; ./app 30")
    recorder.wait_for(
        lambda: re.search(" r-x .*/app", lrec("inspect", "--dump", status=None).stdout), "a mapping"
    )
    Path("go").write_text("\n")
    recorder.wait()
    assert names_in_profile(lrec) == {"twin_inner"}
    first, _ = (r.pid for r in perfdata.load().of("MMAP2") if r.filename.endswith("/app"))
    assert not [line for line in perf.fields("pid,ip,sym", allow="not found|no symbols")
                if int(line[0]) == first and line[-1].endswith("_inner")]


def test_a_containers_short_programs_are_found_through_its_shell(lrec, workload, id_of, kernel):
    os.mkdir("root")
    twin = workload("spin_twin")
    script = (f"mount -t tmpfs none root; cp {twin} root/short; "
              f"{unseen('root/short 30')[2]}; "
              f"until {lrec.path} inspect --dump 2>&1 | grep -q ' r[-]x .*/short'; "
              "do sleep 0.05; done")
    lrec(*CLOCK, *in_namespace(script), **kernel["lrec"])
    assert [record.build_id for record in perfdata.load().of("MMAP2")
            if record.filename.endswith("/short")] == [id_of(twin)]


@pytest.mark.plain
def test_the_kernel_is_not_asked_where_that_would_harm_other_profilers(lrec, workload, id_of):
    spin = workload("spin")
    env = {"LD_PRELOAD": workload("libodd_kernel.so"), "ODD_KERNEL": "mislabels"}
    done = lrec(*CLOCK, spin, 20, env=env)
    assert done.stderr.count("asked for build ids") == 1  # by the probe
    assert [r.build_id for r in perfdata.load().of("MMAP2") if r.filename == spin] == [id_of(spin)]


@pytest.mark.plain
@pytest.mark.parametrize("options", [[], ["--no-buildid-mmap"]], ids=["default", "inodes"])
def test_an_overlay_whose_records_and_stat_disagree(lrec, workload, id_of, kernel, options):
    spin = workload("spin")
    env = {"LD_PRELOAD": workload("libodd_kernel.so"), "ODD_KERNEL": "layer_inodes"}
    os.mkdir("root")
    os.mkdir("layers")
    script = (f"{DEPLOYMENTS['overlay on tmpfs'][0].format(spin)}; root/app 60000 & "
              f"{until_it_has_run('$!')}; {until_cached(id_of(spin))}; kill $!")
    done = lrec(*CLOCK, *options, *in_namespace(script), env=env, **kernel["lrec"])
    assert "could not be read" not in done.stderr and names_in_profile(lrec) == {"spin_inner"}


@pytest.fixture
def split(shell, workload):
    """Makes a stripped `app` and its `app.debug`."""
    def make(name, *more):
        objcopy = needs.program("objcopy")
        shell.run(objcopy, "--only-keep-debug", workload(name), "app.debug")
        shell.run(objcopy, "--strip-all", *more, workload(name), "app")
    return make


def test_a_debug_file_in_the_cache_names_a_stripped_program(lrec, perf, shell, split, id_of):
    split("call_tree")
    shell.run("perf", "buildid-cache", "-a", "app.debug")
    link = link_of(id_of("app"))
    target, content = os.readlink(link), Path("app.debug").read_bytes()
    os.unlink("app.debug")
    lrec(*FAULTS, "-N", "./app", 200)
    assert rows(lrec)["touch"]["self"] == 200

    lrec(*FAULTS, "./app", 200)
    os.unlink("app")
    assert rows(lrec)["touch"]["self"] == 200
    assert (os.readlink(link), (link / "elf").read_bytes()) == (target, content)


def test_a_stripped_copy_in_the_cache_does_not_hide_the_program(lrec, workload, split):
    split("call_tree")
    lrec(*FAULTS, "./app", 200)
    lrec(*FAULTS, workload("call_tree"), 200)
    assert rows(lrec)["touch"]["self"] == 200


@pytest.fixture
def vmlinux(id_of, workload):
    """An image with the running kernel's build id."""
    needs.kernel_samples()
    notes = Path("/sys/kernel/notes").read_bytes()
    at = notes.find(struct.pack("=III4s", 4, 20, 3, b"GNU")) + 16
    needs.that(at >= 16, "the kernel has no build id of 20 bytes")
    spin = workload("spin")
    Path("vmlinux").write_bytes(
        Path(spin).read_bytes().replace(bytes.fromhex(id_of(spin)), notes[at:at + 20]))
    return notes[at:at + 20].hex()


def test_the_link_to_a_vmlinux_is_kept(lrec, perf, shell, vmlinux):
    shell.run("perf", "buildid-cache", "-a", "vmlinux")
    target = os.readlink(link_of(vmlinux))
    copy = cache() / "[kernel.kallsyms]" / vmlinux / "kallsyms"
    lrec("-e", "cpu-clock", "--no-no-buildid-cache", "sh", "-c",
         f"until [ -e '{copy}' ]; do sleep 0.01; done")
    assert os.readlink(link_of(vmlinux)) == target
    assert (link_of(vmlinux) / "elf").read_bytes() == Path("vmlinux").read_bytes()


@pytest.mark.parametrize("there", ["a debug file", "an old entry", "nothing", "another's folder"])
def test_what_an_ids_link_leads_to_is_kept(lrec, workload, id_of, scratch, there):
    spin = workload("spin")
    link = link_of(id_of(spin))
    link.parent.mkdir(parents=True)
    target = str(scratch / "outside") if there == "another's folder" else "../../earlier"
    link.symlink_to(target)
    if there == "an old entry":
        shutil.copy(spin, cache() / "earlier")
    elif there != "nothing":
        link.resolve().mkdir()
        (link / "debug").write_text("kept")
    done = lrec(*CLOCK, spin, 20)
    assert (os.readlink(link) == target) == (there != "nothing")
    assert ("could not be copied" in done.stderr) == (there == "another's folder")
    if there == "an old entry":
        assert link.read_bytes() == Path(spin).read_bytes()
    else:
        assert set(os.listdir(link)) == {"a debug file": {"debug", "elf"}, "nothing": {"elf"},
                                         "another's folder": {"debug"}}[there]
