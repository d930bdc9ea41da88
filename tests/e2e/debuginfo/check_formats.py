"""Each compiler and each form of debug information, against known lines and llvm-symbolizer."""
import json
import os
import shutil
import struct
from pathlib import Path

import inlined
import pytest
from harness import locations, needs

RUST = """
#[inline(always)]
fn checksum(pages: &mut [u8]) {
    for page in pages.chunks_mut(1 << 16) {
        page[100] = 1;
    }
}

fn main() {
    let count: usize = std::env::args().nth(1).unwrap().parse().unwrap();
    let mut pages = vec![0u8; count << 16];
    checksum(&mut pages);
    println!("{:p}", pages.as_ptr());
}
"""


def check_with_llvm(lrec, image="app"):
    needs.program("llvm-symbolizer")
    lrec("profile", "-q", "--pprof", "out.gz")
    ours = [place for place in locations.load("out.gz") if place.image.endswith("/app")]
    assert any(len(place.lines) > 1 for place in ours)
    assert not locations.disagreements(ours, image)


def split_off(shell, program, *options):
    objcopy = needs.program("objcopy")
    shell.run(objcopy, "--only-keep-debug", *options, program, f"{program}.debug")
    shell.run(objcopy, "--strip-all", f"--add-gnu-debuglink={program}.debug", program)


@pytest.mark.parametrize("version", [4, 5])
@pytest.mark.parametrize("command", [
    "gcc", "gcc -flto", "gcc -gsplit-dwarf", "gcc -gz", "gcc -gdwarf64", "gcc -no-pie", "gcc -g1",
    "g++", "g++ -fdebug-types-section", "gcc -ffunction-sections -Wl,--gc-sections",
    "clang", "clang -flto -fuse-ld=lld", "clang -flto=thin -fuse-ld=lld", "clang -gsplit-dwarf",
    "clang++ -xc++", "clang -gline-tables-only"])
def test_compilers(lrec, build, command, version):
    if "lld" in command:
        needs.program("ld.lld")
    build(f"{command} ".replace(" ", f" -gdwarf-{version} ", 1))
    inlined.record(lrec, "./app")
    inlined.check(lrec)
    if "split" not in command:  # where llvm-symbolizer 14 misses inlined functions
        check_with_llvm(lrec)


@pytest.mark.parametrize("flags", [
    "-g", "-Cdebuginfo=1", "-g -Clto", "-g -Csplit-debuginfo=unpacked",
    "-g -Csymbol-mangling-version=v0"])
def test_rust(lrec, shell, flags):
    Path("app.rs").write_text(RUST)
    home = {"HOME": os.path.expanduser(f"~{Path(needs.program('rustc')).owner()}")}
    shell.run("rustc", "-O", *flags.split(), "app.rs", env=home)
    inlined.record(lrec, "./app")
    name, first = next(iter(inlined.rows(lrec, "--inline").items()))
    assert name == "app::checksum (inlined)" and first["self"] >= inlined.FAULTS - 1
    check_with_llvm(lrec)


@pytest.mark.parametrize("packing", ["none", "zlib", "zlib-gnu", "zstd"])
def test_a_separate_file(lrec, shell, build, packing):
    build()
    split_off(shell, "app", f"--compress-debug-sections={packing}")
    inlined.record(lrec, "./app")
    if packing == "zstd" and "cannot unpack" in lrec("profile", "--inline").stderr:
        inlined.check_plain(lrec, "cannot unpack")
        pytest.skip("libelf unpacks zstd only from 0.189")
    inlined.check(lrec)


@pytest.mark.parametrize("options", ["", "--relative", "--dwarf-5"])
def test_dwz(lrec, shell, build, scratch, options):
    for name in ("app", "twin"):
        build(output=name)
    shell.run(needs.program("dwz"), *options.split(), "-m", scratch / "common", "app", "twin")
    assert b"checksum\0" in Path("common").read_bytes()
    split_off(shell, "app")
    inlined.record(lrec, "./app")
    inlined.check(lrec)
    shutil.copy("twin", "common")
    inlined.check_plain(lrec, "common, which is missing or of another build")


@pytest.mark.parametrize("replacement", ["none", "other", "fifo"])
def test_split_dwarf_that_is_gone(lrec, build, replacement):
    build("gcc -gsplit-dwarf")
    inlined.record(lrec, "./app")
    (part,) = Path().glob("*.dwo")
    part.unlink()
    if replacement == "other":
        build("gcc -gsplit-dwarf -O1", "other")
        next(Path().glob("*.dwo")).rename(part)
    elif replacement == "fifo":
        os.mkfifo(part)
    inlined.check_plain(lrec, "takes over 2" if replacement == "fifo" else part.name,
                        "--dwarf-limit", "200ms" if replacement == "fifo" else "60s")


def test_a_package_of_split_dwarf(lrec, shell, build):
    build("clang -gsplit-dwarf")
    (part,) = Path().glob("*.dwo")
    shell.run(needs.program("llvm-dwp"), part, "-o", "app.dwp")
    part.unlink()
    inlined.record(lrec, "./app")
    if "needs libdw 0.191" in lrec("profile", "--inline").stderr:
        inlined.check_plain(lrec, "a .dwp file")
        pytest.skip("libdw reads a .dwp file only from 0.191")
    inlined.check(lrec)


@pytest.mark.plain
def test_a_section_that_unpacks_to_too_much(lrec, shell, build):
    build()
    inlined.record(lrec, "./app")
    with open("zeros", "wb") as zeros:
        zeros.truncate(200 << 20)
    shell.run("objcopy", "--update-section", ".debug_str=zeros", "app")
    shell.run("objcopy", "--compress-debug-sections=zlib", "app")
    inlined.check_plain(lrec, "takes over 100", "--dwarf-limit", ",100M")


def test_damage_anywhere_is_survived(lrec, build):
    build()
    inlined.record(lrec, "./app")
    whole = Path("app").read_bytes()
    (headers,), (count, names) = struct.unpack_from("=Q", whole, 40), struct.unpack_from(
        "=HH", whole, 60)
    sections = [struct.unpack_from("=I20xQQ", whole, headers + 64 * i) for i in range(count)]
    targets = [(start, size) for name, start, size in sections
               if whole.startswith(b".debug_", sections[names][1] + name)]
    assert len(targets) >= 5
    for start, size in targets:
        for at in range(start, start + size - 4, size // 6):
            Path("app").write_bytes(whole[:at] + b"\xff" * 4 + whole[at + 4:])
            assert inlined.rows(lrec, "--inline")["handle"]["total"] == inlined.FAULTS


def test_lines_that_moved_are_not_compared_in_silence(lrec, shell):
    for name, above in ("base", "\n\n"), ("perf", ""):
        Path("app.c").write_text(above + inlined.SOURCE.read_text())
        shell.run("gcc", "-O2", "-g", "app.c", "-o", name)
        inlined.record(lrec, f"./{name}", "-o", f"{name}.data")
    assert "has moved from" in lrec("profile", "--versus=base.data", "--by=line").stderr
    assert "has moved" not in lrec("profile", "--versus=base.data", "--inline").stderr


def test_a_listing_says_when_its_source_may_be_wrong(lrec, shell):
    shutil.copy(inlined.SOURCE, "app.c")
    shell.run("gcc", "-O2", "-g", "app.c", "-o", "app")
    inlined.record(lrec, "./app")
    Path("app.c").write_text("\x1b[2J\n" * 50)
    os.utime("app.c", (2 ** 32, 2 ** 32))
    listing = lrec("profile", "--source", "touch").stdout
    assert "is newer than the program" in listing and "\x1b" not in listing
    os.remove("app.c")
    assert "app.c cannot be read" in lrec("profile", "--source", "touch").stdout


@pytest.mark.parametrize("command", ["gcc", "gcc -no-pie"])
def test_valgrind_counts_inlined_functions(lrec, build, command):
    needs.program("valgrind")
    build(command)
    lrec("gate", "--source", "valgrind", "-e", "instructions", "--runs", 2, "--explain", "why",
         "--json", "gate.json", "--versus", "./app 0400", "--", "./app", 4400, status=1)
    figure = json.loads(Path("gate.json").read_text())["figures"][0]
    grown = {(row["name"], row["inlined"]): row["now"] - row["before"]
             for row in figure["explanation"]["functions"]}
    assert list(grown)[0] == ("checksum", True) and grown["touch", True] % 3000 == 0
    assert "touch (inlined)" in Path(figure["explanation"]["flame_graph"]).read_text()
