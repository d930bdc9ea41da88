"""Where `lrec profile` finds names, and that it never gives a wrong one."""
import ctypes
import lzma
import os
import platform
import re
import shutil
import struct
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
    assert "/app" in calls and not re.search(r"libdebuginfod|/store|socket\(|connect\(", calls)


def test_the_packed_symbols_of_a_stripped_file(lrec, shell, workload, scratch):
    """As Fedora ships its programs."""
    needs.recording()
    objcopy = needs.program("objcopy")
    shell.run(objcopy, "--only-keep-debug", workload("call_tree"), "symbols")
    packed = lzma.compress((scratch / "symbols").read_bytes())
    for contents, name in ((packed, "touch"), (packed[:len(packed) // 2], "[unknown]")):
        (scratch / "packed").write_bytes(contents)
        shell.run(objcopy, "--strip-all", "--add-section", ".gnu_debugdata=packed",
                  workload("call_tree"), "app")
        lrec(*FAULTS, "-N", "./app", 200)
        heaviest = lrec("profile", "--json").json()["events"][0]["rows"][0]
        assert (heaviest["name"], heaviest["file"]) == (name, str(scratch / "app"))


def test_a_file_that_claims_huge_tables_is_not_read(lrec, workload, scratch):
    image = bytearray(Path(workload("call_tree")).read_bytes())
    (table,), (count,) = struct.unpack_from("=Q", image, 40), struct.unpack_from("=H", image, 60)
    for header in range(table, table + 64 * count, 64):
        if image[header + 4] == 2:  # SHT_SYMTAB
            struct.pack_into("=Q", image, header + 32, 24 << 28)
    Path("app").write_bytes(image)
    os.truncate("app", 8 << 30)
    assert_named(lrec, lrec.shell, workload("call_tree"), str(scratch / "app"),
                 {"[unknown]": 0x1100})
    assert lrec("profile", "--json").json()["events"][0]["unknown"] == {"no_file": 1}


def assert_named(lrec, shell, image, path, offsets):
    """`offsets` gives a place in the image for each name. A capture maps the image as `path`."""
    start = 0x7f0000000000
    identity = re.search(r"Build ID: (\w+)", shell.run("readelf", "-n", image).stdout)[1]
    data = made.mmap(100, start, 0x100000, path)
    for weight, offset in enumerate(offsets.values(), 1):
        data += made.sample([start + offset], weight, mode=made.USER)
    made.write("perf.data", data, {2: made.build_id(path, bytes.fromhex(identity))})
    assert column(lrec, "self") == {name: weight for weight, name in enumerate(offsets, 1)}


@pytest.mark.parametrize("prefix, options", [
    ("", ""), ("", "-fcf-protection -Wl,-z,ibtplt,-z,now"), ("aarch64-linux-gnu-", "-shared"),
    ("aarch64-linux-gnu-", "-no-pie -Wl,-z,force-bti,-z,pac-plt")])
def test_plt_stubs_are_those_that_objdump_finds(lrec, shell, scratch, prefix, options):
    needs.that(prefix or not options or platform.machine() == "x86_64", "not x86-64")
    program = str(scratch / "app")
    Path("app.c").write_text("int getpid(void), getppid(void), getuid(void);\n"
                             "int main(void) { return getpid() + getppid() + getuid(); }\n")
    shell.run(needs.program(prefix + "gcc"), "-fPIC", *options.split(), "-o", program, "app.c")
    listing = shell.run(needs.program(prefix + "objdump"), "-dF", program).stdout
    stubs = re.findall(r"^\w+ <(\w+@plt)> \(File Offset: (\w+)\):", listing, re.M)
    assert "getppid@plt" in dict(stubs)
    for inside in (0, 4):
        assert_named(lrec, shell, program, program,
                     {name: int(offset, 16) + inside for name, offset in stubs})


def test_the_vdso(lrec, shell):
    found = re.search(r"^(\w+)-(\w+) .*\[vdso\]$", Path("/proc/self/maps").read_text(), re.M)
    needs.that(found, "this host has no vDSO")
    start, end = (int(address, 16) for address in found.groups())
    Path("vdso").write_bytes(ctypes.string_at(start, end - start))
    listing = shell.run(needs.program("readelf"), "-W", "--dyn-syms", "vdso").stdout
    address, name = re.search(r": (\w+) .* (__\w+_clock_gettime)@", listing).groups()
    assert_named(lrec, shell, "vdso", "[vdso]", {name: int(address, 16)})


def test_the_running_kernel(lrec):
    needs.kernel_samples()
    with open("/proc/kallsyms") as symbols:
        needs.that(any(int(line.split()[0], 16) for line in symbols), "its addresses are hidden")
    lrec("-e", "context-switches", "-c", 1, "-g", "sleep", 0.2)
    assert any(row["file"] == "[kernel]" and "nanosleep" in name
               for name, row in rows(lrec).items())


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
