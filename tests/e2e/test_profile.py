"""`lrec profile`: the table, its filters, and the difference."""
import fcntl
import os
import pty
import re
import shutil
import struct
import termios

import handmade
import made_profile as made
import pytest
from harness import needs
from made_profile import column, rows

STACKS = [(["main", "walk", "walk", "leaf"], 60, {"time": 10 ** 9}),
          (["main", "walk"], 30, {"time": 2 * 10 ** 9, "cpu": 3}),
          (["main"], 10, {"time": 3 * 10 ** 9, "pid": 200})]


def test_total_and_self_are_weighed_and_recursion_counts_once(lrec):
    made.capture("perf.data", STACKS)
    assert lrec("profile").stdout == """\
Total includes callees, Self does not.

page-faults: 3 samples, 100 events
   Total     Self    Samples  File      Function
  60.00%   60.00%          1  [kernel]  leaf
  90.00%   30.00%          1  [kernel]  walk
 100.00%   10.00%          1  [kernel]  main
"""
    assert list(rows(lrec, "--sort", "total")) == ["main", "walk", "leaf"]
    assert "(2 more;" in lrec("profile", "--top", 1).stdout


@pytest.mark.parametrize("args, expected", [
    ("--by process", {"app": 90, ":200": 10}), ("--by thread", {"app": 90, ":200": 10}),
    ("--by cpu", {"0": 70, "3": 30}), ("--by file", {"[kernel]": 100}),
    ("--pid 200,7", {"main": 10}), ("--comm app", {"leaf": 60, "walk": 30, "main": 0}),
    ("--time 2,3", {"walk": 30, "main": 0}), ("--time +1.5s,", {"main": 10}),
    ("perf.data perf.data", {"leaf": 120, "walk": 60, "main": 20})])
def test_groups_filters_and_merging(lrec, args, expected):
    made.capture("perf.data", STACKS)
    assert column(lrec, "self", *args.split()) == expected


@pytest.mark.parametrize("args, status, message", [
    ("--by cgroup", 255, "--all-cgroups"), ("--event cycles", 129, "it has page-faults"),
    ("--time 5", 129, "FROM,TO"), ("--time 2,1", 129, "does not end after"),
    ("--time 8,9", 0, "run from 1.000000 to 3.000000"), ("--comm other", 0, "no sample passed"),
    ("--folded perf.data", 129, "would destroy"), ("--folded a --pprof a", 129, "two outputs"),
    ("--json --folded -", 129, "standard output"), ("absent.data", 255, "absent.data"),
    ("--buildid-dir absent", 0, "cache absent cannot be used"),
    ("--normalize", 129, "needs --versus")])
def test_mistakes_are_explained(lrec, scratch, args, status, message):
    before = (scratch / made.capture("perf.data", STACKS)).read_bytes()
    assert message in lrec("profile", *args.split(), status=status).stderr
    assert (scratch / "perf.data").read_bytes() == before


def test_a_relative_time_needs_the_earliest_file_first(lrec):
    made.capture("early", STACKS[:1])
    made.capture("late", STACKS[1:])
    assert column(lrec, "self", "--time", "+1.5s,", "early", "late") == {"main": 10}
    assert "earliest file first" in lrec("profile", "--time", "+1.5s,", "late", "early",
                                         status=129).stderr


@pytest.mark.parametrize("word", [-1, -160, -128, -512, -640])
def test_stack_contents_are_not_taken_for_a_marker(lrec, word):
    """Without frame pointers, the kernel puts any word of the user's stack into a chain."""
    made.write("perf.data", made.mmap(100, 0x1000, 0x1000, "/leaf")
               + made.mmap(100, 0x2000, 0x1000, "/caller")
               + made.sample([0x1010, 0x2010, 2 ** 64 + word, 0x3010], mode=made.USER))
    assert column(lrec, "total", "--by", "file") == {"leaf": 1, "caller": 1}


def test_the_legend_says_how_to_get_callers(lrec, workload):
    made.capture("perf.data", [(["main"], 1)])
    assert "--call-graph unwind" in lrec("profile").stdout
    assert "--call-graph" not in lrec("profile", "--pid", 1).stdout
    needs.recording()
    lrec("-e", "page-faults:u", "-c", 1, workload("call_tree"), 1)
    assert "record with --call-graph unwind" in lrec("profile").stdout


@pytest.mark.parametrize("kept", [1, 7, 8, 20])
@pytest.mark.parametrize("pack", [bytes, handmade.compressed], ids=["plain", "compressed"])
def test_a_pipe_is_read_up_to_a_cut(lrec, shell, scratch, pack, kept):
    whole = pack(handmade.samples(0, 100))
    (scratch / "cut").write_bytes(handmade.pipe(whole + whole[:kept]))
    piped = shell.run("sh", "-c", 'cat cut | "$0" profile -', lrec.path)
    for done in (lrec("profile", "cut"), piped):
        assert ": 100 samples" in done.stdout
        assert f"is cut short: it ends {kept} B into a record" in done.stderr
    assert "is cut short" in lrec("inspect", "cut", status=255).stderr


def test_a_pipe_that_is_cut_before_its_data_is_refused(lrec, scratch):
    (scratch / "cut").write_bytes(handmade.pipe(b"")[:-1])
    assert "is cut short" in lrec("profile", "cut", status=255).stderr


def test_only_a_terminal_gets_long_names_cut(lrec):
    made.capture("perf.data", [(["é" * 200], 1)])
    assert "é" * 200 in lrec("profile").stdout
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb"):
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
        lrec("profile", stdout=theirs)
        shown = b""
        while not re.search(rb"kernel.*\n", shown):
            shown += screen.read(65536)
    row = shown.decode().splitlines()[-1]
    assert len(row) == 100 and row.endswith("é…")


def test_loss_and_unknown_symbols_come_first(lrec):
    lost = handmade.record(2, struct.pack("=QQ", handmade.ID, 5) + made.trailer())
    gone = made.mmap(100, 0x1000, 0x1000, "/no/such/file")
    made.capture("perf.data", STACKS, extra=lost + gone + made.sample([0x1010], 25, mode=made.USER))
    lines = lrec("profile").stdout.splitlines()
    assert lines[0].startswith("Lost: 5 records")
    assert lines[1] == "Unknown symbols: 20.00% of page-faults"
    assert re.search("cannot be read here.*/no/such/file", lines[2])


def test_a_sample_has_the_mapping_of_its_time(lrec):
    """The later mapping is first in the file, as when it came through another CPU's ring."""
    made.write("perf.data", made.mmap(100, 0x1000, 0x1000, "/second", time=20) + handmade.ROUND
               + made.sample([0x1010], 2, time=25, mode=made.USER)
               + made.sample([0x1010], 1, time=15, mode=made.USER)
               + made.mmap(100, 0x1000, 0x1000, "/first", time=10) + handmade.ROUND)
    assert column(lrec, "self", "--by", "file") == {"second": 2, "first": 1}


def test_the_cores_of_a_hybrid_cpu_are_shown_together(lrec):
    for core in ("core", "atom"):
        names = (struct.pack("=II", 1, 128) + handmade.attr() + struct.pack("=I", 1)
                 + handmade.string(f"cpu_{core}/cycles/u".encode())
                 + struct.pack("=Q", handmade.ID))
        made.write(core, made.sample([made.CODE], 4), {12: names})
    events = lrec("profile", "--json", "-e", "cycles", "core", "atom").json()["events"]
    assert [(event["name"], event["weight"]) for event in events] == [("cycles:u", 8)]


def test_versus_ranks_by_change(lrec):
    made.capture("base", [(["main", "heavy"], 1000), (["main", "gone"], 20), (["main", "up"], 5)])
    made.capture("perf.data", [(["main", "heavy"], 1001), (["main", "up"], 55)], name="renamed")
    assert list(column(lrec, "self_change", "--versus", "base").items()) == [
        ("up", 50), ("gone", -20), ("heavy", 1), ("main", 0)]
    assert re.search(r"\+4.88% +\+4.88% +5 +55 .* up\n", lrec("profile", "--versus", "base").stdout)
    twice = column(lrec, "self_change", "--versus", "base", "--normalize", "base", "base")
    assert set(twice.values()) == {0}


def test_versus_follows_names_that_moved(lrec, scratch):
    made.capture("base", [(["py::run:/old/app.py", "crunch.constprop.0"], 1000),
                          (["JS:*f v.js:4:14"], 400), (["JS:^f v.js:4:14"], 100), (["up"], 5)])
    made.capture("perf.data", [(["py::run:/new/app.py", "crunch"], 900),
                               (["py::run:/new/app.py", "crunch.cold"], 100),
                               (["JS:*f v.js:5:14"], 500), (["up"], 55)])
    found = rows(lrec, "--versus", "base", "--flamegraph", "change.svg")
    assert {name: row["total_change"] for name, row in found.items()} == {
        "up": 50, "crunch": 0, "py::run:/new/app.py": 0, "JS:*f v.js:5:14": 0}
    assert re.search(r"<title>crunch\n.*; 0\), Self 1,000 .*; 0\)<",
                     (scratch / "change.svg").read_text())
    assert "crunch.cold" in rows(lrec)


@pytest.fixture
def tree(workload):
    """perf merges programs of one name, and other tests run this one meanwhile."""
    return shutil.copy(workload("call_tree"), f"./tree-{os.getpid()}")


def assert_agrees(lrec, perf, file, program, functions):
    """For each event. Sorted by symbol alone, perf can split a function over several rows."""
    report = perf.report("-g", "none", "--children", "--no-inline", "--no-group",
                         "--sort", "dso,sym", file=file, allow=".")
    pattern = rf"^ +([\d.]+)% +([\d.]+)% +{program[2:]} +\[\.\] (\w+) *$"
    events = lrec("profile", "--json", "--top", 0, file).json()["events"]
    for event, section in zip(events, report.split("# Samples: ")[1:], strict=True):
        theirs = {name: (float(total), float(own))
                  for total, own, name in re.findall(pattern, section, re.M)}
        ours = {row["name"]: (row["total_percent"], row["self_percent"]) for row in event["rows"]
                if row["file"] == os.path.abspath(program)}
        for name in functions:
            assert ours[name] == pytest.approx(theirs[name], abs=0.011), name


@pytest.mark.parametrize("options", ["-a -g", "-g -e cpu-clock,page-faults/period=21/",
                                     "-g -e {cpu-clock,page-faults}:S"])
def test_percentages_are_perfs(lrec, perf, tree, options):
    needs.kernel_samples()  # where nearly all of its time goes
    if "-a" in options.split():
        needs.system_wide()
    file = perf.record(*options.split(), "--", tree, 40000)
    assert_agrees(lrec, perf, file, tree, ["main", "go_left", "go_right", "touch"])


def test_dwarf_percentages_are_perfs(lrec, perf, tree):
    """Faults, since perf's unwinder gives up in an epilogue, where a timer can land."""
    needs.recording()
    file = perf.record("--call-graph", "dwarf", "-e", "page-faults:u", "-c", 23, "--", tree, 5000)
    assert_agrees(lrec, perf, file, tree, ["go_left", "go_right", "touch"])


def test_a_pipe_and_an_event_with_no_samples(lrec, shell, workload):
    needs.recording()
    done = shell.run("sh", "-c", '"$0" -q -z -e page-faults,alignment-faults -c 1 -g -o - "$1" 300'
                     ' | "$0" profile -', lrec.path, workload("call_tree"))
    assert re.search(r" 300  call_tree +touch\n", done.stdout)
    assert re.search(r"\nalignment-faults\S*: no samples\n", done.stdout)


def test_without_sideband_there_are_pids_cpus_and_addresses(lrec, workload):
    needs.recording()
    lrec("--no-sideband", "--sample-cpu", "-e", "page-faults:u", "-c", 1,
         workload("call_tree"), 300)
    name, row = next(iter(rows(lrec).items()))
    assert re.fullmatch("0x[0-9a-f]+", name) and row["samples"] == 300
    (process,) = rows(lrec, "--by", "process").values()
    assert process["pid"] > 0 and process["samples"] >= 300
    assert sum(column(lrec, "samples", "--by", "cpu").values()) == process["samples"]


def test_by_cgroup(lrec, workload):
    needs.system_wide()
    lrec("--all-cgroups", "-e", "page-faults", "-c", 1, workload("call_tree"), 300)
    ((name, row),) = rows(lrec, "--by", "cgroup").items()
    assert name.startswith("/") and row["self_percent"] == 100
