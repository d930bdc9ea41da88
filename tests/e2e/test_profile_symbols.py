"""Where `lrec profile` finds names, and that it never gives a wrong one."""
import os
import re
import shutil
from pathlib import Path

import made_profile as made
import pytest
from harness import needs
from made_profile import column, rows

FAULTS = ("-e", "page-faults:u", "-c", 1, "-g")
KERNEL_ID = bytes(range(20))
TEXT = 0xffffffff81000000


def test_the_cache_outlives_the_file_and_another_build_is_unknown(lrec, workload):
    needs.recording()
    shutil.copy(workload("call_tree"), "app")
    lrec(*FAULTS, "./app", 200)
    os.unlink("app")
    shutil.copy(workload("planted"), "app")
    assert rows(lrec)["touch"]["self"] == 200

    done = lrec("profile", "--json", "--buildid-dir", "empty")
    (event,) = done.json()["events"]
    assert event["unknown"]["other_build"] >= 200
    assert {row["name"] for row in event["rows"] if "/app" in str(row["file"])} == {"[unknown]"}
    assert re.search("/app here is not the one that ran, whose build id is [0-9a-f]+", done.stderr)


@pytest.mark.parametrize("with_id", [True, False])
def test_a_separate_debug_file(lrec, shell, workload, with_id):
    needs.recording()
    objcopy = needs.program("objcopy")
    removal = [] if with_id else ["-R", ".note.gnu.build-id"]
    shell.run(objcopy, *removal, workload("call_tree"), "a")
    shell.run(objcopy, "--only-keep-debug", "a", "app.debug")
    shell.run(objcopy, "--strip-all", "--add-gnu-debuglink=app.debug", "a", "app")
    lrec(*FAULTS, "./app", 200)
    assert rows(lrec)["touch"]["self"] == 200
    shell.run(objcopy, "--only-keep-debug", workload("planted"), "app.debug")
    assert lrec("profile", "--json").json()["events"][0]["unknown"]["no_symbol"] >= 200
    assert not any(name.startswith("step_") for name in rows(lrec))


@pytest.mark.plain
def test_nothing_is_fetched(lrec, shell, workload, scratch):
    needs.recording()
    shell.run(needs.program("strip"), "-o", "app", workload("call_tree"))
    lrec("-e", "page-faults:u", "-c", 1, "--call-graph", "dwarf", "./app", 10)
    (scratch / "store").mkdir()
    lrec("profile", via=[needs.program("strace"), "-f", "-o", "calls", "-e", "%network,openat"],
         env={"DEBUGINFOD_URLS": f"file://{scratch}/store"})
    calls = (scratch / "calls").read_text()
    assert "/app" in calls and not re.search(r"debuginfod|/store|socket\(|connect\(", calls)


def test_plt_stubs_are_those_that_objdump_finds(lrec, shell, workload):
    needs.recording()
    program = workload("planted")
    lrec(*FAULTS, program, "calls", 1)
    listing = shell.run(needs.program("objdump"), "-dF", program).stdout
    stubs = re.findall(r"^\w+ <(\w+@plt)> \(File Offset: (\w+)\):", listing, re.M)
    identity = re.search(r"Build ID: (\w+)", shell.run("readelf", "-n", program).stdout)[1]
    data = made.mmap(100, 0x10000, 0x100000, program)
    for weight, (_, offset) in enumerate(stubs, 1):
        data += made.sample([0x10000 + int(offset, 16) + 4], weight, mode=made.USER)
    made.write("perf.data", data, {2: made.build_id(program, bytes.fromhex(identity))})
    assert "getppid@plt" in dict(stubs)
    assert column(lrec, "self") == {name: weight for weight, (name, _) in enumerate(stubs, 1)}


def test_the_vdso(lrec, shell):
    needs.recording()
    lrec("-e", "cpu-clock:u", "-c", 50000, "/usr/bin/python3", "-c",
         "import time\nfor _ in range(300000): time.monotonic()")
    found = [row for row in lrec("profile", "--json", "--top", 0).json()["events"][0]["rows"]
             if row["file"] == "[vdso]"]
    needs.that(found, "this host's clock does not use the vDSO")
    assert "other_build" not in lrec("profile", "--json").json()["events"][0]["unknown"]
    assert all(re.search("clock_gettime|unknown", row["name"]) for row in found)


def test_a_jit_map_whose_later_line_wins(lrec):
    pid = 2 ** 23 + os.getpid()  # above any real one
    path = Path(f"/tmp/perf-{pid}.map")
    made.write("perf.data", made.mmap(pid, 0x1000, 0x1000, "//anon") + b"".join(
        made.sample([address], pid=pid, mode=made.USER) for address in (0x1008, 0x1108, 0x1800)))
    try:
        path.write_text("1000 10 old\nnonsense\n0x1100 0x20 Lcom/a;::b (c)\n1000 10 new\n1800 8 cu")
        assert column(lrec, "self") == {"new": 1, "Lcom/a;::b (c)": 1, "[unknown]": 1}
    finally:
        path.unlink()


def test_another_kernel_is_named_only_from_its_cached_list(lrec, scratch):
    moved, module = TEXT + 0x200000, made.CODE
    made.write("perf.data", b"".join([
        made.mmap(2 ** 32 - 1, moved, 0x100000, "[kernel.kallsyms]_text", moved, made.KERNEL),
        made.mmap(2 ** 32 - 1, module, 0x1000, "/lib/modules/a-b.ko.xz", 0, made.KERNEL),
        made.mmap(2 ** 32 - 1, module + 0x8000, 0x1000, "[moved]", 0, made.KERNEL),
        made.sample([moved + 0x110], 1), made.sample([module + 0x20], 2),
        made.sample([module + 0x8020], 4)]), {2: made.build_id("[kernel.kallsyms]", KERNEL_ID)})
    done = lrec("profile", "--json")
    assert done.json()["events"][0]["unknown"] == {"other_build": 7}
    assert KERNEL_ID.hex() in done.stderr

    entry = scratch / "cache/.build-id/00" / KERNEL_ID.hex()[2:]
    entry.mkdir(parents=True)
    (entry / "kallsyms").write_text(
        f"{TEXT:x} T _text\n{TEXT + 0x100:x} t inner\n{TEXT + 0x200:x} T _etext\n"
        f"{module + 0x10:x} t driver\t[a_b]\n{module + 0x7000:x} t wrong\t[moved]\n")
    assert column(lrec, "self", "--buildid-dir", "cache") == {"inner": 1, "driver": 2,
                                                              "[unknown]": 4}
