"""The questions that follow the first table: callers, focus, the timeline, and short names."""
import json
import re
from pathlib import Path

import made_fleet
import made_profile as made
import pytest
from made_profile import column, folded, rows, warnings
from test_profile_exports import frames

STACKS = [(["main", "app::parse(int)", "scan", "malloc"], 40),
          (["main", "app::parse(int)", "app::parse(int)", "list", "app::parse(int)", "malloc"], 20),
          (["main", "app::parse(int)"], 10), (["main", "draw", "malloc"], 25),
          (["main", "draw"], 5)]
SECOND = 10 ** 9
PHASES = [(["main", name], weight, {"time": int(time * SECOND), "pid": pid})
          for name, weight, time, pid in [("load", 5, 1.1, 100), ("load", 1, 1.2, 100),
                                          ("log", 2, 1.5, 200), ("save", 4, 3.2, 100),
                                          ("load", 3, 3.9, 100)]]


def tree(lrec, form, function, *args):
    (event,) = lrec("profile", "--json", f"--{form}", function, *args).json()["events"]
    return [(row["depth"], row["name"], row["total"]) for row in event[form]]


def test_callers(lrec):
    made.capture("perf.data", STACKS)
    assert lrec("profile", "--callers", "malloc", "--top", 6).stdout.endswith("""
page-faults: 3 samples, 85 events (85.00% of all)
   Total     Events  File      Function
 100.00%         85  [kernel]  malloc
  47.06%         40  [kernel]    scan
  47.06%         40  [kernel]      app::parse(int)
  47.06%         40  [kernel]        main
  29.41%         25  [kernel]    draw
  29.41%         25  [kernel]      main
(4 more; --top 0 shows all)
""")


def test_recursion_hides_no_caller_and_no_callee(lrec):
    made.capture("perf.data", STACKS)
    parse = "app::parse(int)"
    assert tree(lrec, "callers", "parse") == [(0, parse, 70), (1, "main", 50), (1, "list", 20),
                                              (2, parse, 20), (3, "main", 20)]
    assert tree(lrec, "callees", "parse") == [(0, parse, 70), (1, "scan", 40), (2, "malloc", 40),
                                              (1, "list", 20), (2, parse, 20), (3, "malloc", 20)]


def test_a_tree_is_compared(lrec):
    made.capture("base", [*STACKS, (["main", "draw", "gone"], 7)])
    made.capture("perf.data", [*STACKS, (["main", "draw", "malloc"], 3)])
    (event,) = lrec("profile", "--json", "--callees", "draw", "--versus", "base").json()["events"]
    assert {row["name"]: row["total_change"] for row in event["callees"]} == {
        "draw": -4, "malloc": 3, "gone": -7}


def test_an_inlined_function_without_parameters_is_joined_unless_it_has_overloads(lrec):
    made.capture("base", [(["sum (inlined)"], 10), (["put (inlined)"], 3)])
    made.capture("perf.data", [(["sum(void (*)(int)) const"], 11), (["put(int)"], 2),
                               (["put(long)"], 4)])
    assert column(lrec, "self_change", "--versus", "base") == {
        "sum(void (*)(int)) const": 1, "put": -3, "put(int)": 2, "put(long)": 4}


@pytest.mark.parametrize("option, key", [("--callees", "callees"), ("--focus", "rows")])
def test_normalizing_goes_by_the_whole_captures(lrec, option, key):
    made.capture("base", [(["draw"], 10), (["rest"], 90)])
    made.capture("perf.data", [(["draw"], 100), (["rest"], 100)])
    (event,) = lrec("profile", "--json", option, "draw", "--versus", "base",
                    "--normalize").json()["events"]
    assert [row["total_change"] for row in event[key]] == [80]


@pytest.mark.parametrize("name, patterns, others", [
    ("app::Map<int>::at(int) const",
     ["at", "Map::at", "app::Map::at", "*Map<int>*", "at(int)", "Map<int>::at"],
     ["a", "Map", "at(long)", "Map<int>"]),
    ("crunch.constprop.0", ["crunch", "cru*", "crunch.constprop.0"], ["0"]),
    ("A::operator[](int)", ["operator[]"], ["operator"]),
    ("net/http.(*conn).serve", ["serve", "(*conn).serve", "conn.serve"], ["conn", "http"]),
    ("main.Sum[go.shape.[]int]", ["Sum", "main.Sum"], ["main", "shape"]),
    ("<app::Job<T> as app::Work>::run", ["run", "Job::run", "app::Work::run"], ["Job", "as"]),
    ("py::Job.run:/srv/app.py", ["run", "Job.run", "*app.py"], ["app"]),
    ("JS:*render /srv/v.js:4:14", ["render"], ["v.js"]),
    ("long app.Main.work(int)", ["work", "Main.work"], ["long"])])
def test_a_pattern_is_a_name_as_people_say_it(lrec, name, patterns, others):
    made.capture("perf.data", [([name], 1)])
    said = warnings(lrec, *(f"--focus={pattern}" for pattern in patterns + others))
    assert re.findall("no function matches '(.*)'", said) == others


@pytest.mark.parametrize("args, weight", [
    ("--focus parse", 70), ("--focus scan --focus draw", 70), ("--ignore malloc", 15),
    ("--focus parse --ignore sc*", 30), ("--focus draw --ignore main", 0)])
def test_focus_and_ignore_apply_to_every_output(lrec, args, weight):
    made.capture("perf.data", STACKS)
    (event,) = lrec("profile", *args.split(), "--json", "--by", "thread", "--folded", "out.txt",
                    "--flamegraph", "out.svg", "--speedscope", "out.json").json()["events"]
    assert event["weight"] == weight
    assert sum(map(int, re.findall(r"\d+$", Path("out.txt").read_text(), re.M))) == weight
    assert f">page-faults: {weight} in " in Path("out.svg").read_text()
    assert weight == sum(sum(thread["weights"])
                         for thread in json.loads(Path("out.json").read_text())["profiles"])


@pytest.mark.parametrize("args, status, message", [
    ("--callers prase", 255, "did you mean parse?"), ("--callees zzz*", 255, "no sample has"),
    ("--callers main --timeline", 129, "give one of"), ("--callers main --by cpu", 129, "--focus"),
    ("--timeline --versus perf.data", 129, "not with --versus"),
    ("--speedscope perf.data", 129, "would destroy"), ("--timeline=0", 129, "--timeline"),
    ("--ignore nothing", 0, "no function matches 'nothing'"), ("--no-native", 0, "changes nothing"),
    ("--wall", 255, "record with --off-cpu"), ("--state blocked", 255, "was not recorded"),
    ("--by line --no-inline", 129, "not with --no-inline"),
    ("--inline --callers main --pprof out", 0, "no addresses or lines"),
    ("--state asleep", 129, "running, blocked, runnable"),
    ("--folded /dev/full", 255, "No space"), ("--speedscope /dev/full", 255, "No space")])
def test_mistakes_are_explained(lrec, args, status, message):
    made.capture("perf.data", STACKS)
    assert message in lrec("profile", *args.split(), status=status).stderr


def test_the_timeline(lrec):
    made.capture("perf.data", PHASES)
    assert lrec("profile", "--timeline=1s").stdout.endswith("""
--time         Events                          Self  File      Function
1,2                 8  ####################   75.0%  [kernel]  load
2,3                 0
3,4                 7  ##################     57.1%  [kernel]  save
""")
    assert "give a longer slice" in lrec("profile", "--timeline=10us", status=129).stderr


@pytest.mark.parametrize("option", ["--timeline", "--timeline=700ms"])
@pytest.mark.parametrize("has_wall_clock", [False, True])
def test_each_slice_is_a_span_for_time(lrec, option, has_wall_clock):
    if has_wall_clock:
        made_fleet.segment("perf.data", seconds=3)
    else:
        made.capture("perf.data", PHASES)
    (event,) = lrec("profile", "--json", option, env={"TZ": "Asia/Kolkata"}).json()["events"]
    assert 3 <= len(event["timeline"]) <= 50
    assert sum(part["weight"] for part in event["timeline"]) == event["weight"]
    for part in filter(lambda part: part["top"], event["timeline"]):
        assert sum(column(lrec, "self", "--time", part["time"]).values()) == part["weight"]


def test_a_long_timeline_is_thinned_and_loses_nothing(lrec):
    made.capture("perf.data", [(["early" if index < 70000 else "late"], 1,
                                {"time": SECOND + index * 10 ** 5}) for index in range(80000)])
    (event,) = lrec("profile", "--json", "--timeline").json()["events"]
    assert [(part["weight"], part["top"]["name"]) for part in event["timeline"]] == (
        14 * [(5000, "early")] + 2 * [(5000, "late")])


def test_speedscope_has_each_thread_in_time_order(lrec):
    made.capture("perf.data", PHASES[::-1])
    export = lrec("profile", "--speedscope", "-").json()
    assert {thread["name"]: [([export["shared"]["frames"][at]["name"] for at in stack], weight)
                             for stack, weight in zip(thread["samples"], thread["weights"])]
            for thread in export["profiles"]} == {
                "app 100": [(["main", "load"], 6), (["main", "save"], 4), (["main", "load"], 3)],
                ":200 200": [(["main", "log"], 2)]}


def test_speedscope_has_one_order_for_samples_of_one_time(lrec):
    made.capture("perf.data", [([name], 1) for name in "abab"])
    assert lrec("profile", "--speedscope", "-").json()["profiles"][0]["weights"] == [2, 2]


def test_speedscope_follows_a_renamed_thread_but_not_a_reused_id(lrec):
    names = (made.fork(7, 100, 10) + made.comm(7, "first", 11) + made.comm(7, "second", 30)
             + made.fork(7, 100, 50) + made.comm(7, "third", 51))
    made.capture("perf.data", [(["run"], time, {"pid": 7, "time": time}) for time in (20, 40, 60)],
                 extra=names)
    assert {thread["name"]: sum(thread["weights"])
            for thread in lrec("profile", "--speedscope", "-").json()["profiles"]} == {
                "second 7": 60, "third 7": 60}


def test_a_pools_threads_are_merged(lrec):
    names = ["pool-1-thread-1", "pool-1-thread-2", "GC Thread#0", "GC Thread#12", "io 1 (rx)",
             "io 2 (rx)", "python3", "C1 Compiler", "C2 Compiler"]
    made.capture("perf.data", [(["run"], 1, {"pid": pid}) for pid in range(1, len(names) + 1)],
                 extra=b"".join(made.comm(pid, name) for pid, name in enumerate(names, 1)))
    pools = {"pool-1-thread-*": 2, "GC Thread#*": 2, "io * (rx)": 2, "python3": 1, "C1 Compiler": 1,
             "C2 Compiler": 1}
    assert column(lrec, "self", "--merge-threads", "--by", "comm", "--folded", "out.txt",
                  "--flamegraph", "out.svg") == pools
    assert set(Path("out.txt").read_text().splitlines()) == {
        f"{name};run {weight}" for name, weight in pools.items()}
    assert set(frames("out.svg")) == {"all", "run", *pools}


def test_short_names_stay_apart_and_files_keep_them_whole(lrec):
    text = "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >"
    names = {f"{text}::append(char const*)": "std::basic_string::append",
             f"find({text} const&)": "find(std::basic_string const&)", "find(int)": "find(int)",
             "Box<int>::get()": "Box<int>::get()", "Box<long>::get()": "Box<long>::get()"}
    made.capture("perf.data", [([name], 100 - index) for index, name in enumerate(names)])

    def shown(*args):
        return re.findall(r"\[kernel\]  (.*)", lrec("profile", *args).stdout)

    assert shown("--short-names") == list(names.values())
    assert shown() == list(rows(lrec, "--short-names")) == list(names)
    assert set(folded(lrec, "--short-names")) == set(names)
    for option, caption in [("-q", "std::basic_string::append"), ("--no-short-names", text[:20])]:
        lrec("profile", option, "--flamegraph", "out.svg")
        assert frames("out.svg")[next(iter(names))][1].text.startswith(caption)


@pytest.mark.parametrize("theirs, ours", [
    ("--sort dso", "--by file"), ("--sort sym", "--by symbol"), ("--sort dso,sym", ""),
    ("--sort comm", "--by comm"), ("--by dso", "--by file"), ("--sort pid", "--by thread")])
def test_perfs_spellings(lrec, theirs, ours):
    made.capture("other", PHASES)
    assert rows(lrec, "-i", "other", *theirs.split()) == rows(lrec, *ours.split(), "other")
