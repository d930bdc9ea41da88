"""`lrec profile` on time spent waiting: lrec's files, both forms of perf's, and --wall."""
import json
import re
import struct
from collections import Counter
from pathlib import Path

import made_waits
import pytest
from harness import needs
from made_profile import column, rows, warnings
from made_waits import MS, PERFS_FORMS, SCENE, SERVER, WORKER
from test_profile_exports import frames

BLOCKED = {"server;main;go_left;touch;[blocked]": 700, "worker;main;go_right;[blocked]": 300,
           "worker;main;touch;[blocked]": 600}


@pytest.fixture
def waits(shell, workload):
    return made_waits.Waits(shell, workload("call_tree"))


def folded_ms(lrec, *args):
    lines = lrec("profile", "--folded", "-", *args).stdout.splitlines()
    return {stack: int(weight) / MS for stack, weight in (line.rsplit(" ", 1) for line in lines)}


@pytest.mark.parametrize("form", ["lrec", *PERFS_FORMS])
def test_waits_have_their_own_threads_stacks_and_weights(lrec, waits, form):
    waits.write(form=form)
    assert folded_ms(lrec, "-e", "offcpu-time") == BLOCKED
    assert {row["tid"]: row["self"] / MS
            for row in rows(lrec, "-e", "offcpu-time", "--by", "thread").values()} == {
                SERVER: 700, WORKER: 900}
    assert column(lrec, "pid", "-e", "offcpu-time", "--by", "process") == {"server": SERVER}
    done = lrec("profile")
    assert re.search(r"\noffcpu-time: 1.6 s\n.* Time .*\n +81.25% .* 1.3 s  call_tree +touch\n",
                     done.stdout)
    assert not done.stderr


@pytest.mark.parametrize("form", PERFS_FORMS)
def test_inspect_gives_perfs_waits_their_own_tasks_and_periods(lrec, waits, form):
    waits.write(form=form, scene=[part for part in SCENE if part[1] == "blocked"])
    expected = sorted([(SERVER, SERVER, 700 * MS), (SERVER, WORKER, 300 * MS),
                       (SERVER, WORKER, 600 * MS)])
    for view, pattern in (("--samples", r" (\d+) +(\d+) +\d+ +(\d+) +\w+  offcpu-time"),
                          ("--dump", r"pid=(\d+) tid=(\d+) event=offcpu-time period=(\d+)")):
        lines = re.findall(pattern, lrec("inspect", view, "perf.data").stdout)
        assert sorted(tuple(map(int, line)) for line in lines) == expected
    assert "summed period 1,600,000,000" in lrec("inspect", "perf.data").stdout


@pytest.mark.parametrize("form, kept", [("older", 0), ("newer", 1300)])
def test_perfs_sums_have_no_time(lrec, waits, form, kept):
    waits.write(form=form)
    assert sum(folded_ms(lrec, "-e", "offcpu-time", "--time", "1,2").values()) == kept
    assert "perf sums short waits" in warnings(lrec, "--time", "1,2")
    assert "perf sums short waits" in warnings(lrec, "--timeline")
    assert re.search(r"from 1.000000 to [12]\.", warnings(lrec, "--time", "8,9"))
    assert re.search(r"\b(999.0 ms|1.0 s)", lrec("inspect", "perf.data").stdout)


@pytest.mark.parametrize("form", PERFS_FORMS)
def test_pruning_keeps_the_names_of_perfs_waits(lrec, waits, form):
    waits.write(form=form, scene=[part for part in SCENE if part[1] == "blocked"])
    lrec("prune", "perf.data", "-o", "pruned.data")
    assert folded_ms(lrec, "-e", "offcpu-time", "pruned.data") == BLOCKED


def test_a_packed_wait_that_is_cut_short_is_counted_as_malformed(lrec, waits):
    cut = made_waits.packed((SERVER, SERVER), MS, struct.pack("=Q", 9), 5)
    waits.write(form="newer", extra=cut)
    assert folded_ms(lrec, "-e", "offcpu-time") == BLOCKED
    assert "Malformed: 1 records" in lrec("profile").stdout


def test_a_wait_with_no_stack(lrec, waits):
    waits.write(scene=[(SERVER, "blocked", "", 0, 5)])
    assert folded_ms(lrec, "--wall") == {"server;[no stack];[blocked]": 5}


def test_wall_time_is_each_threads_lifetime(lrec, waits):
    waits.write()
    done = lrec("profile", "--wall", "--by", "thread")
    assert not done.stderr and done.stdout.endswith("""
wall-time: 2.0 s
   Total     Self       Time    Running    Blocked   Runnable  TID  Thread
  50.00%   50.00%      1.0 s   300.0 ms   700.0 ms          0  100  server
  50.00%   50.00%      1.0 s          0   900.0 ms   100.0 ms  101  worker
""")
    assert rows(lrec, "--wall")["go_right"]["states"] == {
        "running": 200 * MS, "blocked": 300 * MS, "runnable": 100 * MS}


@pytest.mark.parametrize("args, expected", [
    ("--state runnable", {"worker;main;go_right;[runnable]": 100}),
    ("--state running,runnable --focus go_right",
     {"server;main;go_right": 200, "worker;main;go_right;[runnable]": 100}),
    ("--time 1.75,1.85", {"server;main;go_left;touch;[blocked]": 50, "server;main;go_right": 50,
                          "worker;main;touch;[blocked]": 100}),
    (f"--tid {SERVER} --time +0.05s,+0.15s",
     {"server;main;go_left": 50, "server;main;go_left;touch;[blocked]": 50})])
def test_wall_time_is_narrowed(lrec, waits, args, expected):
    waits.write()
    assert folded_ms(lrec, "--wall", *args.split()) == expected


def test_a_wait_is_shared_among_the_slices_that_it_spans(lrec, waits):
    waits.write()
    (event,) = lrec("profile", "--wall", "--timeline=250ms", "--json").json()["events"]
    assert [(part["weight"] / MS, part["top"]["name"]) for part in event["timeline"]] == [
        (500, "go_right"), (500, "touch"), (500, "touch"), (500, "touch")]
    assert "summed each second" in warnings(lrec, "--wall", "--timeline=250ms")
    assert re.search(r"\n1,2 +2.0 s ", lrec("profile", "--wall", "--timeline").stdout)


def test_wall_time_is_compared(lrec, waits):
    waits.write("base", scene=[*SCENE[:-1], (WORKER, "blocked", "main touch", 400, 100)])
    waits.write()
    name, row = next(iter(rows(lrec, "--wall", "--versus", "base").items()))
    assert (name, row["self_change"]) == ("touch", 500 * MS)
    assert row["base_states"]["blocked"] == 800 * MS
    assert re.search(r" 0 +\+500.0 ms +0 .*touch\n",
                     lrec("profile", "--wall", "--versus", "base").stdout)


def test_states_have_colours_and_threads_their_order(lrec, waits):
    waits.write()
    done = lrec("profile", "--wall", "--flamegraph", "out.svg", "--speedscope", "out.json")
    assert "summed each second" in done.stderr
    fills = {name: bytes.fromhex(rect.get("fill")[1:])
             for name, (rect, _) in frames("out.svg").items()}
    assert [fills[name].index(max(fills[name])) for name in ("[runnable]", "[blocked]")] == [1, 2]
    lrec("profile", "--wall", "--state", "running", "--flamegraph", "out.svg")
    assert frames("out.svg")["main"][0].get("fill").startswith("#f5")
    export = json.loads(Path("out.json").read_text())
    assert {thread["name"]: [(export["shared"]["frames"][stack[-1]]["name"], weight / MS)
                             for stack, weight in zip(thread["samples"], thread["weights"])]
            for thread in export["profiles"]} == {
                "server 100": [("go_left", 100), ("[blocked]", 700), ("go_right", 200)],
                "worker 101": [("[blocked]", 300), ("[runnable]", 100), ("[blocked]", 600)]}


@pytest.mark.parametrize("args, kind, states", [
    ("--wall", "wall", {"running": 300, "blocked": 1600, "runnable": 100}),
    ("--wall --pprof-limit=4", "wall", {"running": 300, "blocked": 1600, "runnable": 100}),
    ("-e offcpu-time", "offcpu_time", {"blocked": 1600})])
def test_pprof_does_not_take_waits_for_cpu_time(lrec, shell, waits, args, kind, states):
    waits.write()
    lrec("profile", *args.split(), "--pprof", "out.gz")
    go = needs.program("go")
    raw = shell.run(go, "tool", "pprof", "-raw", "-symbolize=none", "out.gz").stdout
    found = Counter()
    for weight, state in re.findall(r"^ *(\d+):.*\n.* state:\[(\w+)\]", raw, re.M):
        found[state] += int(weight) / MS
    assert f"Samples:\n{kind}/nanoseconds\n" in raw and found == states


def test_cycles_stand_for_cpu_time_by_their_frequency(lrec, waits):
    waits.write(cycles=True)
    assert rows(lrec, "--wall")["main"]["states"]["running"] == 300 * MS
    assert "estimated from the number of samples" in warnings(lrec, "--wall")


@pytest.mark.parametrize("form", PERFS_FORMS)
def test_perf_has_no_runnable_time(lrec, waits, form):
    waits.write(form=form)
    assert column(lrec, "self", "--wall", "--by", "thread") == {"server": 1000 * MS,
                                                                "worker": 900 * MS}
    assert "no time spent waiting for a CPU" in warnings(lrec, "--wall")
    assert "not recorded" in lrec("profile", "--wall", "--state", "runnable", status=255).stderr


@pytest.mark.parametrize("output", [[], ["--compact"]], ids=["plain", "compact"])
def test_real_waits_add_up_to_what_the_recorder_wrote(lrec, workload, output):
    needs.kernel_samples()
    lrec("--off-cpu", "-e", "cpu-clock", "--summary", "summary.json", *output, workload("waits"),
         "calm", 100)
    written = json.loads(Path("summary.json").read_text())["off_cpu"]
    threads = lrec("profile", "--wall", "--by", "thread", "--json").json()["events"][0]["rows"]
    if not output:  # where brief tasks have made-up ids
        assert sorted(row["name"] for row in threads) == ["hold", "pipe", "sleep", "waits"]
    for state in ("blocked", "runnable"):
        assert sum(row["states"][state] for row in threads) == written[f"{state}_ns"]
    assert rows(lrec, "--wall", "--state", "blocked")["plant_sleep"]["total"] > 0
