"""Symbols stay right when the files behind them change, and the cache that makes it so."""
import json
import os
import random
import shutil
import stat
import struct
import sys
from pathlib import Path

import pytest
from harness import needs, perfdata
from waiting import until_cached, until_it_has_run

CLOCK = ("-e", "cpu-clock:u")


@pytest.fixture(autouse=True)
def may_record():
    needs.recording()


@pytest.fixture
def app(scratch, workload):
    return Path(shutil.copy(workload("spin"), scratch / "app"))


@pytest.fixture
def id_of(shell):
    def read(path):
        return shell.run("perf", "buildid-list", "-i", path).stdout.strip()

    needs.perf()
    return read


def cache():
    return Path(os.environ["HOME"], ".debug")


def listed():
    return {entry.path: entry.id for entry in perfdata.load().features.get("BUILD_ID", [])}


def images():
    return json.loads(Path("summary.json").read_text())["sideband"]["images"]


def in_cache(build_id, folder=None):
    return ((folder or cache()) / ".build-id" / build_id[:2] / build_id[2:] / "elf").exists()


@pytest.mark.smoke
def test_a_sampled_file_is_found_after_it_has_gone(lrec, perf, app, id_of):
    lrec(*CLOCK, "sh", "-c", f"{app} 50; {until_cached(id_of(app))}")
    assert listed()[str(app)] == id_of(app) and {"[kernel.kallsyms]", "[vdso]"} <= set(listed())
    assert (cache() / str(app)[1:] / id_of(app) / "elf").read_bytes() == app.read_bytes()
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o77
                   for path in (cache(), *cache().rglob("*")))
    app.unlink()
    assert "spin_inner" in perf.report()


def test_only_touched_files_are_listed(lrec, workload):
    """A page in memory can still take a major fault, so the samples say which files to expect."""
    def files(*options):
        lrec("-N", "--no-prune", "-e", "major-faults:u", "-c", 1, *options,
             workload("major_faults"), 3)
        data = perfdata.load()
        addresses = {address for sample in data.samples
                     for address in (sample.ip, *getattr(sample, "callchain", ()))}
        code = [r for r in data.of("MMAP2") if r.filename.startswith("/") and r.prot & 4]
        touched = {r.filename for r in code if any(0 <= a - r.start < r.len for a in addresses)}
        assert workload("major_faults") in touched and len(code) >= 3
        return {path for path in listed() if path[0] == "/"}, touched, {r.filename for r in code}

    found, touched, _ = files()
    assert found == touched
    found, touched, _ = files("-g")
    assert found == touched and any("/libc.so" in path for path in found)
    for options in (("--call-graph", "dwarf"), ("--buildid-all",)):
        found, _, mapped = files(*options)
        assert found == mapped


def fake_modules(modules):
    """Mounts that give the kernel these modules, each a name, an address, a size and an id."""
    for name, _, _, build_id in modules:
        note = Path("sys", name, "notes/.note.gnu.build-id")
        note.parent.mkdir(parents=True)
        note.write_bytes(struct.pack("=III4s", 4, len(build_id), 3, b"GNU") + build_id)
    os.mkdir("real")
    os.mkdir("proc")
    for entry in Path("/proc").glob("[a-z]*"):
        if entry.name != "modules":
            Path("proc", entry.name).symlink_to(Path("real", entry.name).absolute())
    Path("proc/modules").write_text("".join(
        f"{name} {size} 0 - Live {start:#x} (O)\n" for name, start, size, _ in modules))
    return ["mount --bind sys /sys/module", "mount --rbind /proc real", "mount --bind proc /proc"]


@pytest.mark.plain
def test_the_modules_that_samples_touch_are_listed(lrec, perf):
    """One of them claims the kernel's own text, where every kernel sample lies."""
    needs.kernel_samples()
    options = ("-N", "-e", "context-switches", "-c", 1, "-g")
    lrec(*options, "true")
    text = perfdata.load().of("MMAP")[0]
    needs.that(text.start, "kernel addresses are hidden")
    busy, idle = b"\1" * 20, b"\2" * 20
    mounts = fake_modules([("busy", text.start, text.len, busy),
                           ("idle", text.start - 8192, 4096, idle)])

    def module_ids(*more):
        done = lrec(*options, *more, "sleep", "0.01", mounts=mounts)
        if "-" in more:
            Path("piped").write_bytes(done.stdout_bytes)
            lrec("prune", "piped", "-o", "perf.data")
        assert {"[busy]", "[idle]"} < {r.filename for r in perfdata.load(foreign=True).of("MMAP")}
        entries = lrec("inspect", "--json").json()["build_ids"]
        return sorted((e["path"], e["id"]) for e in entries if e["path"] in ("[busy]", "[idle]"))

    for more in (("-o", "-"), ("--call-graph", "dwarf"), ()):
        assert module_ids(*more) == [("[busy]", busy.hex())]
    assert f"{busy.hex()} [busy]" in perf.read("buildid-list")
    assert module_ids("--buildid-all") == [("[busy]", busy.hex()), ("[idle]", idle.hex())]


@pytest.mark.plain
def test_a_module_is_mapped_by_its_file(lrec, shell):
    """By its name alone, perf has no symbols for it until it has met the kernel's own text."""
    needs.kernel_samples()
    needs.perf()
    needs.that("overlay" in Path("/proc/filesystems").read_text(), "the kernel has no overlayfs")
    folder = f"/lib/modules/{os.uname().release}"
    real = os.path.realpath(os.path.dirname(os.path.dirname(folder)))
    made = Path("more/modules", os.uname().release)
    (made / "kernel").mkdir(parents=True)
    (made / "modules.dep").write_text("kernel/other.ko:\nkernel/my-fs.ko: kernel/other.ko\n"
                                      "kernel/packed.ko.xz:\nkernel/modern.ko.zst:\n")
    Path("my.c").write_text("int my_read(int n) { return n + 1; }")
    build_id, start = b"\3" * 20, 0xffffffffc0000000
    shell.run(needs.program("cc"), "-r", "-nostdlib", f"-Wl,--build-id=0x{build_id.hex()}", "my.c",
              "-o", made / "kernel/my-fs.ko")
    names = ("my_fs", "packed", "modern", "by_hand")
    mounts = [f"mount -t overlay -o lowerdir=more:{real} none {real}",
              *fake_modules([(name, start + 4096 * i, 4096, build_id)
                             for i, name in enumerate(names)])]
    lrec("-N", "--buildid-all", "-e", "context-switches", "-c", 1, "sleep", "0.01", mounts=mounts)
    data = perfdata.load()
    paths = [f"{folder}/kernel/my-fs.ko", f"{folder}/kernel/packed.ko.xz", "[modern]", "[by_hand]"]
    assert [record.filename for record in data.of("MMAP")][1:] == paths
    assert listed()[paths[0]] == build_id.hex()

    content = Path("perf.data").read_bytes()
    for ip in {sample.ip for sample in data.samples}:
        content = content.replace(struct.pack("=Q", ip), struct.pack("=Q", start + 4))
    Path("perf.data").write_bytes(content)
    shown = shell.run("perf", "script", "-F", "ip,sym", mounts=mounts[:1]).stdout
    assert set(shown.split()[1::2]) == {"my_read"}


def test_the_options_that_turn_things_off(lrec, app, id_of, scratch):
    lrec(*CLOCK, "-B", app, 20)
    assert not listed()
    lrec(*CLOCK, "--no-sideband", app, 20)
    assert list(listed()) == ["[kernel.kallsyms]"]
    lrec(*CLOCK, "-N", app, 20)
    assert str(app) in listed()
    lrec(*CLOCK, "--buildid-dir", "some/where", "sh", "-c",
         f"{app} 20; {until_cached(id_of(app), folder='some/where')}")
    assert in_cache(id_of(app), scratch / "some/where") and not cache().exists()


def test_a_full_cache_is_told_of_at_once(lrec, app):
    recorder = lrec.start(*CLOCK, "--buildid-cache-size", 1000, app, 60000)
    recorder.wait_for(lambda: "is full" in recorder.stderr, "the notice")


def test_a_cache_of_its_own_evicts_what_was_needed_longest_ago(lrec, app, id_of, scratch):
    own, ids = scratch / "own", {"old": "aa" * 20, "recent": "bb" * 20, "perfs": "cc" * 20}
    for name, age, mode in ("old", 200, 0o600), ("recent", 100, 0o600), ("perfs", 300, 0o644):
        entry = own / "bin" / name / ids[name] / "elf"
        entry.parent.mkdir(parents=True)
        entry.touch(mode)
        os.truncate(entry, 20 << 20)
        os.utime(entry, (10 ** 9 - age,) * 2)
        (own / ".build-id" / ids[name][:2]).mkdir(parents=True)
        (own / ".build-id" / ids[name][:2] / ids[name][2:]).symlink_to(
            f"../../bin/{name}/{ids[name]}")
    done = lrec(*CLOCK, "--buildid-dir", own, "--buildid-cache-size", "60M",
                "--buildid-cache-evict", "sh", "-c",
                f"{app} 20; {until_cached(id_of(app), folder=own)}")
    assert [name for name in ids if in_cache(ids[name], own)] == ["recent", "perfs"]
    assert not (own / "bin/old").exists() and not (own / ".build-id/aa").exists()
    assert "images evicted from" in done.stderr and "is full" not in done.stderr


def test_the_shared_cache_is_never_evicted_from(lrec):
    assert "--buildid-dir" in lrec(*CLOCK, "--buildid-cache-evict", "true", status=129).stderr


def test_the_cache_stops_at_its_size(lrec, app, id_of):
    done = lrec(*CLOCK, "--buildid-cache-size", 1000, app, 20)
    assert "--buildid-cache-size" in done.stderr
    assert str(app) in listed() and not in_cache(id_of(app))


def test_the_kernels_symbols_are_kept(lrec, app):
    needs.kernel_samples()
    lrec("-e", "cpu-clock", "--no-no-buildid-cache", "sh", "-c",
         "until [ -e ~/.debug/.build-id/*/*/kallsyms ]; do sleep 0.01; done")
    copy = cache() / "[kernel.kallsyms]" / listed()["[kernel.kallsyms]"] / "kallsyms"
    with open("/proc/kallsyms") as kallsyms:
        assert copy.read_text().startswith(kallsyms.read(100000))
    assert "not the running kernel" in lrec("--vmlinux", app, "true", status=129).stderr


def test_a_file_that_was_deleted_while_it_ran(lrec, perf, shell, app, id_of):
    spin = shell.start(app, 60000)
    cached = until_cached(id_of(app))
    app.unlink()
    lrec(*CLOCK, "-p", spin.pid, "--", "sh", "-c", f"{until_it_has_run(spin.pid)}; {cached}")
    spin.close()
    assert "spin_inner" in perf.report()


@pytest.mark.threads
@pytest.mark.parametrize("pipe", [False, True], ids=["file", "pipe"])
def test_two_images_with_one_path_keep_their_own_symbols(lrec, perf, app, workload, id_of, pipe):
    twin = workload("spin_twin")
    script = (f"./app 60000 & {until_it_has_run('$!')}; {until_cached(id_of(app))}; kill $!; "
              f"cp {twin} new; mv new app; ./app 50; {until_cached(id_of(twin))}")
    done = lrec(*CLOCK, "-o", "-" if pipe else "perf.data", "sh", "-c", script)
    if pipe:
        Path("perf.data").write_bytes(done.stdout_bytes)
    perfdata.load()
    app.unlink()
    by_pid = {}
    for pid, _, symbol in (f for f in perf.fields("pid,ip,sym") if f[-1].endswith("_inner")):
        by_pid.setdefault(pid, set()).add(symbol)
    assert list(by_pid.values()) == [{"spin_inner"}, {"twin_inner"}]


def test_a_file_in_another_mount_namespace(lrec, perf, workload, id_of):
    needs.mount_namespace()
    build_id = id_of(workload("spin"))
    os.mkdir("inside")
    lrec(*CLOCK, "unshare", "--mount", "sh", "-c",
         f"mount -t tmpfs none inside; cp {workload('spin')} inside/app; inside/app 60000 & "
         f"{until_it_has_run('$!')}; {until_cached(build_id)}; kill $!")
    assert not os.listdir("inside") and "spin_inner" in perf.report()


@pytest.mark.parametrize("change", ["rm app; mkfifo app", "rm app; cp {twin} app"])
def test_what_has_taken_a_files_place_is_not_read(lrec, app, workload, change):
    """lrec is stopped until the process and its file have gone, and the kernel gives no ids."""
    change = change.format(twin=workload("spin_twin"))
    done = lrec(*CLOCK, "--no-buildid-mmap", "--summary", "summary.json", "sh", "-c",
                f"kill -STOP $PPID; ./app 30; {change}; kill -CONT $PPID")
    assert str(app) not in listed() and images()["unread_paths"] == [str(app)]
    assert f"{app}: replaced" in done.stderr


def test_no_link_in_the_cache_leads_a_write_out_of_it(lrec, app, scratch):
    (scratch / "outside").mkdir()
    cache().mkdir()
    (cache() / app.parts[1]).symlink_to(scratch / "outside")
    assert "could not be copied" in lrec(*CLOCK, app, 20).stderr
    assert not os.listdir("outside")


def test_a_path_cannot_name_the_caches_own_folders(lrec, perf, workload, id_of):
    os.mkdir(".build-id")
    app = shutil.copy(workload("spin"), ".build-id/..app")
    lrec(*CLOCK, "sh", "-c", f"{app} 20; {until_cached(id_of(app))}")
    os.unlink(app)
    assert list(cache().rglob("_build-id/_.app/*/elf")) and "spin_inner" in perf.report()


def test_many_libraries_are_cached_past_the_page_cache(lrec, shell, workload, id_of):
    """There are more of them than lrec keeps open between reading an id and copying."""
    original = Path(workload("libdisk.so"))
    content, old_id = original.read_bytes(), bytes.fromhex(id_of(original))
    new_ids = [old_id[:-2] + number.to_bytes(2, "big") for number in range(140)]
    for number, new_id in enumerate(new_ids):
        Path(f"lib{number}.so").write_bytes(content.replace(old_id, new_id))
    script = """import glob, mmap, sys, time
kept = [mmap.mmap(file.fileno(), 0, prot=mmap.PROT_EXEC)
        for file in map(open, glob.glob("lib*.so"))]
while len(glob.glob(sys.argv[1])) < len(kept):
    time.sleep(0.05)"""
    lrec(*CLOCK, "--buildid-all", sys.executable, "-c", script,
         f"{cache()}{Path.cwd()}/lib*.so/*/elf")
    assert {new_id.hex() for new_id in new_ids} <= set(listed().values())
    copies = list(cache().rglob("lib*.so/*/elf"))
    assert len(copies) == 140
    kind = shell.run("stat", "-f", "-c", "%T", ".").stdout.strip()
    needs.that(kind in ("ext2/ext3", "xfs"), f"{kind} may have no O_DIRECT")
    pages = shell.run(needs.program("fincore"), "-nro", "PAGES", *copies).stdout.split()
    assert set(pages) == {"0"}


@pytest.mark.parametrize("size", [2 << 20, (5 << 20) + 1])
def test_a_large_image_is_copied_whole(lrec, app, id_of, size):
    content = app.read_bytes()
    app.write_bytes(content + random.Random(size).randbytes(size - len(content)))
    lrec(*CLOCK, "sh", "-c", f"{app} 20; {until_cached(id_of(app))}")
    assert next(cache().rglob("app/*/elf")).read_bytes() == app.read_bytes()
