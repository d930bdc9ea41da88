"""`lrec profile` on generated code: JIT maps as runtimes write them."""
import os
import platform
import random
import struct
import sys
from collections import Counter
from pathlib import Path

import made_profile as made
import pytest
from harness import needs
from made_profile import column, rows, warnings

PID = 2 ** 23 + 4 * os.getpid()  # above any real one, and with room for descendants


@pytest.fixture
def jit_map():
    """Gives the path of a process's map, and removes the file afterwards."""
    paths = []

    def path_of(pid=PID):
        paths.append(Path(f"/tmp/perf-{pid}.map"))
        return paths[-1]

    yield path_of
    for path in paths:
        path.unlink(missing_ok=True)


def sampled(weights, before=b"", pid=PID):
    """`weights` is by address, in memory that PID mapped."""
    made.write("perf.data", made.mmap(PID, 0x1000, 0x10000, "//anon", time=1) + before + b"".join(
        made.sample([address], weight, pid=pid, mode=made.USER)
        for address, weight in weights.items()))


def test_a_jit_map_whose_later_line_wins(lrec, jit_map):
    sampled({0x1008: 1, 0x1108: 1, 0x1800: 1, 0x1808: 1})
    jit_map().write_text(
        "1000 10 old\nnonsense\n0x1100 0x20 Lcom/a;::b (c)\n1000 10 new\n1800 8 last")
    assert column(lrec, "self") == {"new": 1, "Lcom/a;::b (c)": 1, "last": 1, "[unknown]": 1}
    assert f"line 2 of /tmp/perf-{PID}.map is not START SIZE NAME" in lrec("profile").stderr


@pytest.mark.parametrize("text", [
    "1000\t10\tone two\n1100\t10\tthree\n", "1000 10 one two\r\n1100 10 three\r\n",
    "1000 10 one two\r1100 10 three\r", "1000 10 one two\n1100 10 three",
    "\ufeff1000 10 one two\n\n \n  0X1100   0010 three \t\n\n"])
def test_a_map_is_the_same_however_it_is_spaced(lrec, jit_map, text):
    sampled({0x1008: 1, 0x1108: 2})
    jit_map().write_bytes(text.encode())
    assert column(lrec, "self") == {"one two": 1, "three": 2}
    assert not lrec("profile").stderr


def test_code_of_another_size_replaces_only_what_it_covers(lrec, jit_map):
    sampled({0x1008: 1, 0x1048: 2, 0x10f0: 4, 0x2008: 8, 0x2048: 16, 0x20f0: 32})
    jit_map().write_text("1000 100 large\n1040 10 small\n2040 10 freed\n2000 100 larger\n")
    assert column(lrec, "self") == {"large": 5, "small": 2, "larger": 56}
    assert "33% of the samples have an address that a JIT map lists for several" in warnings(lrec)


def test_the_same_code_listed_twice_is_no_reuse(lrec, jit_map):
    sampled({0x1008: 1})
    jit_map().write_text("1000 10 same\n1000 10 same\n1010 10 next\n1008 0 empty\n")
    assert column(lrec, "self") == {"same": 1} and not warnings(lrec)


def test_each_address_has_the_last_line_that_covers_it(lrec, jit_map):
    draw = random.Random(1)
    lines = [(0x1000 + draw.randrange(4000), draw.choice([1, 8, 30, 30, 900]), f"f{number}")
             for number in range(200)]
    owners = {}
    for start, size, name in lines:
        owners.update(dict.fromkeys(range(start, start + size), name))
    addresses = range(0x1000, 0x2400)
    sampled(dict.fromkeys(addresses, 1))
    jit_map().write_text("".join(f"{start:x} {size:x} {name}\n" for start, size, name in lines))
    assert column(lrec, "self") == Counter(owners.get(at, "[unknown]") for at in addresses)


def test_a_map_that_is_not_read_is_named(lrec, jit_map, scratch):
    sampled({0x1008: 1})
    (scratch / "other").write_text("1000 10 secret\n")
    jit_map().symlink_to(scratch / "other")
    done = lrec("profile")
    assert f"perf-{PID}.map is not read" in done.stderr and "secret" not in done.stdout


def test_a_forked_child_has_its_parents_code_and_its_own(lrec, jit_map):
    sampled({0x1008: 1, 0x1108: 2}, made.fork(PID + 1, PID, time=2), pid=PID + 1)
    jit_map().write_text("1000 10 inherited\n1100 10 made_by_the_parent_later\n")
    jit_map(PID + 1).write_text("1100 10 own\n")
    assert column(lrec, "self") == {"inherited": 1, "own": 2}


FORKING_JIT = """
import ctypes, mmap, os, sys
page = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
page.write(bytes.fromhex(sys.argv[1]))
start = ctypes.addressof(ctypes.c_char.from_buffer(page))
if not os.fork():
    ctypes.CFUNCTYPE(None, ctypes.c_long)(start)(200_000_000)
    os._exit(0)
os.wait()
print(os.getpid(), f"{start:x}")
"""
COUNT_DOWN = {"x86_64": "48ffcf 75fb c3", "aarch64": "000400f1 e1ffff54 c0035fd6"}


def test_code_that_only_a_child_runs_keeps_its_maker_through_pruning(lrec, jit_map):
    needs.recording()
    pid, start = lrec("-e", "cpu-clock:u", sys.executable, "-c", FORKING_JIT,
                      COUNT_DOWN[platform.machine()]).stdout.split()
    jit_map(pid).write_text(f"{start} 10 count_down\n")
    assert "count_down" in rows(lrec)


def test_a_grandchild_has_the_code_of_each_ancestor(lrec, jit_map):
    sampled({0x1008: 1, 0x1108: 2}, made.fork(PID + 1, PID, time=2)
            + made.fork(PID + 2, PID + 1, time=3), pid=PID + 2)
    jit_map().write_text("1000 10 first\n")
    jit_map(PID + 1).write_text("1100 10 second\n")
    assert column(lrec, "self") == {"first": 1, "second": 2}


def test_memory_that_a_child_mapped_is_not_in_its_parents_map(lrec, jit_map):
    sampled({0x1008: 1}, made.fork(PID + 1, PID, time=2)
            + made.mmap(PID + 1, 0x1000, 0x1000, "//anon", time=3), pid=PID + 1)
    jit_map().write_text("1000 10 of_the_parent\n")
    assert column(lrec, "self") == {"[unknown]": 1}


def test_injected_code_with_no_build_ids(lrec, shell, workload, scratch):
    """As perf 7.2 writes it. Each file's mapping has a generation of 1, whatever the inode's is."""
    needs.recording()
    needs.program("perf")
    lrec("-k", 1, "-e", "cpu-clock:u", workload("jit"))
    shell.run("perf", "inject", "--jit", "-i", "perf.data", "-o", "jit.data")
    data = (scratch / "jit.data").read_bytes()
    features_at = sum(struct.unpack_from("=QQ", data, 40))
    (scratch / "jit.data").write_bytes(data[:features_at]
                                       + data[features_at:].replace(b"jitted-", b"absent-"))
    assert next(iter(rows(lrec, "jit.data"))) == "jitted_loop"


@pytest.mark.parametrize("has_map", [False, True])
@pytest.mark.parametrize("has_pointers", [False, True])
def test_the_flags_that_java_lacks(lrec, jit_map, has_map, has_pointers):
    chain = [0x1008, 0x1108, 0x20008] if has_pointers else [0x1008, 0x77]
    made.write("perf.data", made.mmap(PID, 0x1000, 0x1000, "//anon")
               + made.mmap(PID, 0x20000, 0x1000, "/no/such/libjvm.so")
               + made.sample([0x20008, 0x20108], pid=PID, mode=made.USER)
               + 30 * made.sample(chain, pid=PID, mode=made.USER))
    if has_map:
        jit_map().write_text("1000 1000 void App.run()\n")
    said = warnings(lrec)
    assert ("-XX:+DumpPerfMapAtExit" in said) != has_map
    assert ("-XX:+PreserveFramePointer" in said) != has_pointers
    assert "unwind" not in said


@pytest.mark.parametrize("name, advised", [("python3.12", True), ("python3.11", False)])
def test_the_flag_that_python_lacks(lrec, shell, workload, name, advised):
    needs.recording()
    needs.program("objcopy")
    shell.run("objcopy", "--redefine-sym", "go_left=_PyEval_EvalFrameDefault",
              workload("call_tree"), name)
    lrec("-e", "page-faults:u", "-c", 1, "-g", f"./{name}", 500)
    assert ("run it with -X perf" in warnings(lrec)) == advised


SCRIPT = """
function add(count) { let sum = 0; for (let i = 0; i < count; i++) sum += i % 7; return sum; }
for (const start = process.cpuUsage(); process.cpuUsage(start).user < 200000;) add(100000);
console.log(process.pid);
"""


@pytest.fixture
def record_node(lrec, scratch, jit_map):
    """The script spends 200 ms of CPU time in add(), in whichever tier."""
    needs.recording()
    needs.program("node")

    def record(*flags, folder="app", prefix=""):
        script = scratch / folder / "v.js"
        script.parent.mkdir()
        script.write_text(prefix + SCRIPT)
        done = lrec("-e", "cpu-clock:u", "-F", 999, "-g", "-o", f"{folder}.data",
                    "node", *flags, script)
        jit_map(int(done.stdout))
        return f"{folder}.data"

    return record


@pytest.mark.parametrize("flags, advice", [
    ("", "run it with --perf-basic-prof"),
    ("--perf-basic-prof --no-opt --no-sparkplug", "run it with --interpreted-frames-native-stack"),
    ("--perf-basic-prof --no-opt --no-sparkplug --interpreted-frames-native-stack", None)])
def test_the_flags_that_node_lacks(lrec, record_node, flags, advice):
    said = warnings(lrec, record_node(*flags.split()))
    assert advice in said if advice else "run it with" not in said


def test_a_script_of_nodes_that_moved_has_not_changed(lrec, record_node):
    flags = ("--perf-basic-prof", "--interpreted-frames-native-stack")
    base = record_node(*flags, "--no-opt", folder="old")
    now = record_node(*flags, folder="new", prefix="\n")
    ((name, row),) = [item for item in rows(lrec, "--versus", base, now).items()
                      if "add " in item[0] and "v.js" in item[0]]
    assert "/new/v.js:3" in name and row["total"] and row["base_total"]


@pytest.mark.parametrize("name, is_managed", [
    ("py::run:/srv/app.py", True), ("JS:*run /srv/v.js:1:2", True), ("void App.run(int)", True),
    ("LApp;::run", True), ("Interpreter", True), ("Builtin:ArrayMap", False),
    ("StubRoutines (2)", False), ("I2C/C2I adapters(0xbb)", False)])
def test_native_code_is_charged_to_the_nearest_managed_frame(lrec, jit_map, name, is_managed):
    native = made.mmap(PID, 0x20000, 0x1000, "/no/such/runtime")
    made.write("perf.data", made.mmap(PID, 0x1000, 0x1000, "//anon") + native
               + made.sample([0x20008, 0x1108, 0x20008, 0x1008, 0x20008], 5, PID, mode=made.USER)
               + made.sample([0x20008], 2, PID, mode=made.USER))
    jit_map().write_text(f"1000 100 py::main:app.py\n1100 100 {name}\n")
    stack = "py::main:app.py" + (";" + name.replace(";", "\\x3b")) * is_managed
    assert made.folded(lrec, "--no-native") == {stack: 5, "[unknown] runtime": 2}


def test_nodes_native_code_is_charged_to_its_script(lrec, record_node):
    file = record_node("--perf-basic-prof", "--interpreted-frames-native-stack", prefix="""
        function dump(list) { return JSON.stringify(list); }
        for (let i = 0; i < 20; i++) dump(Array(50000).fill(0.1));""")
    plain, charged = ([sum(row[key] for row in rows(lrec, "--focus=dump", *args, file).values()
                           if "dump " in row["name"]) for key in ("self", "total")]
                      for args in ([], ["--no-native"]))
    assert plain[0] < plain[1] / 2 and charged == [plain[1], plain[1]]


def test_a_map_on_another_host_is_not_used(lrec, jit_map):
    made.write("perf.data", made.mmap(PID, 0x1000, 0x1000, "//anon")
               + made.sample([0x1008], pid=PID, mode=made.USER),
               {3: struct.pack("=I64s", 64, b"elsewhere")})
    jit_map().write_text("1000 10 unrelated\n")
    assert "unrelated" not in rows(lrec) and "from the host elsewhere" in warnings(lrec)


@pytest.mark.parametrize("aged, cause", [("capture", "before this boot"), ("map", "older than")])
def test_a_map_of_another_time_is_not_used(lrec, jit_map, aged, cause):
    sampled({0x1008: 1})
    jit_map().write_text("1000 10 unrelated\n")
    os.utime(jit_map() if aged == "map" else "perf.data", (10 ** 9, 10 ** 9))
    assert "unrelated" not in rows(lrec) and cause in warnings(lrec)
