"""`lrec gate --suite`, and what every report says at its end."""
import json
import os
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness.standin import script

GATE = ("gate", "--source", "wait4", "-e", "faults", "--runs", 7, "--max-increase", 200)
REPORTS = ("--json", "j", "--markdown", "m", "--junit", "x", "--bencher", "h",
           "--github-benchmark", "g")
BLIND = "CPU regressions are not being checked: add --source valgrind"


def read(name):
    return json.loads(Path(name).read_text())


def verdicts():
    return {row["name"]: row["verdict"] for row in read("j")["benchmarks"]}


def test_one_report_and_the_worst_status(lrec, workload):
    def write(last, pages, broken):
        Path("s.yaml").write_text(f"""
benchmarks:
  broken: {broken}
  grown: {workload("fixed_work")} {pages}
  allowed:
    command: [{workload("fixed_work")}, {pages}]
    max-increase: 5000
  {last}: "true"
""")
    write("gone", 100, "true")
    lrec(*GATE, "--suite", "s.yaml", "--save", "b")
    write("fresh", 1100, "false")
    table = lrec(*GATE, "--suite", "s.yaml", "--baseline", "b", *REPORTS, status=2).stdout
    assert verdicts() == {"broken": "error", "grown": "regression", "allowed": "pass",
                          "fresh": "measured"}
    assert (read("j")["new"], read("j")["vanished"]) == (["fresh"], ["gone"])
    assert [line.split()[-1] for line in table.splitlines()[2:7]] \
        == ["verdict", "error", "regression", "pass", "new"]
    assert "error: broken: false exited with status 1" in table and "vanished: gone" in table
    assert Path("m").read_text().count("| benchmark |") == 1
    suites = ElementTree.parse("x").getroot()
    assert [(suite.get("errors"), suite.get("failures")) for suite in suites] \
        == [("0", "0"), ("1", "0"), ("0", "1"), ("0", "0"), ("0", "0")]

    values = read("j")["benchmarks"][1]["figures"][0]["now"]
    assert list(read("h")) == ["grown", "allowed", "fresh"]
    assert read("h")["grown"]["faults"] == {"value": values["median"],
                                            "lower_value": min(values["values"]),
                                            "upper_value": max(values["values"])}
    assert {"name": "grown: faults", "unit": "count", "value": values["median"]}.items() \
        <= read("g")[0].items()

    lrec(*GATE, "--suite", "s.yaml", "--baseline", "b", "--only", "[af]*", "--only", "grown",
         "--json", "j", status=1)
    assert list(verdicts()) == ["grown", "allowed", "fresh"] and not read("j")["vanished"]
    assert "it has: broken" in lrec(*GATE, "--suite", "s.yaml", "--only", "z*", status=2).stderr


def test_each_has_its_own_folder_variables_set_up_and_status(lrec):
    Path("tree/sub").mkdir(parents=True)
    Path("tree/s.yaml").write_bytes("""
defaults: {env: {A: default, B: default, C: default}, runs: 5, warmup: 0}
benchmarks:
  - name: first
    directory: sub
    env: [C=own]
    setup: echo setup >>log
    prepare: echo prepare >>log
    command: echo $A $B $C >>log; exit 3
    expect-status: [1, 3]
  - name: second
    command: echo $C >>log
""".replace("\n", "\r\n").encode("utf-8-sig"))
    lrec("gate", "--suite", "tree/s.yaml", "--env", "B=line", "--env", "C=line", "--runs", 2)
    assert Path("tree/sub/log").read_text() == "setup\n" + "prepare\ndefault line own\n" * 2
    assert Path("tree/log").read_text() == "line\n" * 2


def test_against_an_old_build(lrec, workload):
    for tree, pages, other in (("old", 100, "gone"), ("new", 1100, "fresh")):
        script(f"{tree}/app", f"exec {workload('fixed_work')} {pages}")
        Path(tree, "s.yaml").write_text(f"benchmarks: {{app: ./app, {other}: ./app}}")
    lrec(*GATE, "--suite", "new/s.yaml", "--versus", "old", "--json", "j", status=1)
    assert verdicts() == {"app": "regression", "fresh": "measured"}
    assert read("j")["vanished"] == ["gone"]
    assert "cannot enter" in lrec(*GATE, "--suite", "new/s.yaml", "--versus", "no", status=2).stderr


@pytest.mark.parametrize("text, words", [
    ("  b:\n    comand: x", ["line 4", "did you mean command"]),
    ("  b:\n    command: x\n    max-increase: 0,5%", ["line 5", "not a percentage"]),
    ("  b:\n    command: x\n    save: f", ["line 5", "command line"]),
    ("  b:\n    runs: 3", ["line 3", "no command"]),
    ("  b:\n    command: x\n    markers: maybe", ["line 5", "neither true"]),
    ("  b: echo 'open", ["line 3", "open quote"]),
    ("  b: !grep x", ["line 3", "quotes"]),
    ("  a: again", ["line 3", "already on line 2"]),
    ("\tb: x", ["line 3", "indent with spaces"]),
    ("  b: caf\udce9 x", ["line 3", "UTF-8"]),
    ("  b: &loop [*loop]", ["line 3"]),
    ("default: {}", ["line 3", "did you mean defaults"]),
    ("---\nbenchmarks: {}", ["line 3", "second document"]),
])
def test_a_mistake_names_its_line_before_anything_runs(lrec, text, words):
    Path("s.yaml").write_text(f"benchmarks:\n  a: touch ran\n{text}\n", errors="surrogateescape")
    stderr = lrec("gate", "--suite", "s.yaml", *REPORTS, status=2).stderr
    assert all(word in stderr for word in words) and not Path("ran").exists()
    assert read("j")["verdict"] == "error" and ElementTree.parse("x").find(".//error") is not None


def test_a_command_may_fail_by_design(lrec):
    lrec(*GATE[:-2], "--expect-status", 1, "grep", "x", "/dev/null")
    assert "status 0, and --expect-status is 1" in lrec("gate", "--expect-status", 1, "true",
                                                        status=2).stderr
    lrec("gate", "--expect-status", 256, "true", status=129)


def test_a_gate_that_is_blind_to_cpu_work_ends_by_saying_so(lrec):
    table = lrec(*GATE, *REPORTS, "--save", "b", "true").stdout
    assert BLIND in table.splitlines()[-1]
    stored = read("b")
    stored["benchmarks"]["default"]["figures"]["cpu-time"]["values"] = [1] * 7
    Path("b").write_text(json.dumps(stored))
    table = lrec(*GATE, *REPORTS, "--baseline", "b", "true").stdout
    ends = [table, Path("m").read_text(), ElementTree.parse("x").find("testsuite/system-out").text,
            read("j")["caution"]]
    for last in (text.strip().splitlines()[-1] for text in ends):
        assert BLIND in last and "cpu-time has clearly risen" in last
    assert table.splitlines()[-1].startswith("pass: ") and not read("j")["cpu_checked"]
    assert "not being checked" not in lrec(*GATE[:-2], "--limit", "cpu-time=1m", "true").stdout


@pytest.mark.parametrize("mistake", ["--runs=0", "--unheard-of 5", "-e page-fautls",
                                     "--baseline=b --versus=true"])
def test_a_usage_error_leaves_no_earlier_pass_standing(lrec, mistake):
    lrec("gate", "-e", "faults", "--limit", "faults=9999", "--runs", 1, *REPORTS, "true")
    lrec("gate", *mistake.split(), *REPORTS, "--", "true", status=129)
    assert read("j")["verdict"] == "error" and (read("h"), read("g")) == ({}, [])
    assert Path("m").read_text().startswith("### lrec gate, default: error")
    assert ElementTree.parse("x").find(".//error") is not None


def test_a_usage_error_overwrites_nothing_but_reports(lrec):
    lrec("gate", "-e", "faults", "--runs", 1, "--save", "j", "true")
    for name in "mxhg":
        Path(name).write_text('{"notes": "mine"}')
    before = {name: Path(name).read_text() for name in os.listdir()}
    lrec("gate", *REPORTS, "--baseline", "j", "true", status=129)
    lrec("gate", "--bencher", "j", "--json", "absent", status=129)
    assert {name: Path(name).read_text() for name in os.listdir()} == before


def test_abbreviations_keep_their_meaning(lrec):
    lrec(*GATE, "--sa", "b", "true")
    lrec(*GATE, "--b", "b", "--mark", "m", "--ex", "why", "true")
    assert Path("m").exists() and Path("why").is_dir()
