"""`lrec gate --source valgrind`: exact counts of instructions, with no PMU."""
import json
import os
import platform
import shlex
from pathlib import Path

import pytest

from harness import needs
from harness.standin import script

# Valgrind takes a good part of a second to start, so most tests make one run of each side.
ONCE = ("--runs", 1, "--max-runs", 1, "--warmup", 0)


@pytest.fixture
def counted(workload):
    return lambda steps: [workload("counted"), *steps.split()]


@pytest.fixture
def gate(lrec):
    needs.program("valgrind")

    def run(*args, **options):
        report = lrec("gate", "--source", "valgrind", "--json", "-", *args, **options).json()
        return {**report, **{figure["event"]: figure for figure in report["figures"]}}
    return run


def rise(figure):
    return figure["now"]["median"] - figure["baseline"]["median"]


def test_two_equal_runs_decide_where_counters_are_refused(gate, counted, workload):
    personality = {"x86_64": 135, "aarch64": 92}[platform.machine()]
    Path("100%p").mkdir()
    report = gate("--max-increase", "instructions=1", "--max-increase", "faults=50", "--versus",
                  shlex.join(counted("spin 1000")), *counted("spin 1001"), status=1,
                  via=[workload("refuse"), f"perf_event_open,{personality}"],
                  env={"TMPDIR": "100%p"})
    figure = report["instructions"]
    assert (figure["source"], len(figure["now"]["values"])) == ("valgrind", 2)
    assert (figure["change"]["low"], figure["change"]["high"]) == (2, 2)
    assert report["page-faults"]["source"] == "wait4"
    assert report["page-faults"]["now"]["median"] < 500
    assert report["cpu_checked"] and not os.listdir("100%p")


def test_each_instruction_counts_once_through_fork_and_exec(gate, counted):
    """Each place has a digit of its own in the difference, which says how often it was counted."""
    steps = "spin {:07} fork spin {:07} exec spin {:07} fork exec spin {:07} spawn spin {:07}"
    report = gate(*ONCE, "--versus", shlex.join(counted(steps.format(0, 0, 0, 0, 0))),
                  *counted(steps.format(5, 50, 500, 5000, 50000)), status=3)
    assert rise(report["instructions"]) == 111110
    assert report["conditions"]["valgrind_tool"] == "callgrind" and not report["warnings"]


def test_threads_count(gate, counted):
    """Whether a join has to wait is chance."""
    report = gate(*ONCE, "--versus", shlex.join(counted("thread 100000")),
                  *counted("thread 200000"), status=3)
    assert rise(report["instructions"]) == pytest.approx(200000, abs=500)


def test_a_fork_that_valgrind_cannot_see_is_not_counted_twice(gate, counted):
    error = gate(*ONCE, *counted("spin 1000 raw-fork"), status=2)["error"]
    assert "forks" in error["message"] and "C library" in error["hint"]


def test_a_baseline_holds_the_pins_and_brings_its_source(lrec, gate, counted):
    saved = gate("--save", "b", "--runs", 7, *counted("spin 9000000"))
    assert saved["conditions"]["valgrind"][0].isdigit()
    assert all(pin in saved["conditions"]["pinned"] for pin in ("PYTHONHASHSEED=0", "GLIBC_TUN"))
    job = {"LANG": "de_DE.UTF-8", **{f"JOB_{n}": "x" * n for n in range(50)}}
    again = lrec("gate", "--baseline", "b", "--max-increase", "faults=50", "--json", "-",
                 *counted("spin 9000000"), env=job).json()
    assert abs(again["figures"][0]["change"]["estimate"]) < 0.01 and not again["warnings"]

    assert "has instructions" in lrec("gate", "--baseline", "b", "--source", "wait4", "true",
                                      status=2).stderr
    Path("pmu").write_text(Path("b").read_text().replace('"source": "valgrind"',
                                                         '"source": "perf_event"'))
    assert "counts differently" in gate("--baseline", "pmu", "true", status=2)["error"]["message"]


def test_counts_that_differ_get_more_runs(gate, counted):
    script("varying", 'read n <turns; while [ "$n" -gt 0 ]; do n=$((n - 1)); done')
    report = gate("--runs", 3, "--setup", "echo 0 >turns", "--prepare",
                  "read n <turns; echo $((n + 1)) >turns", "./varying")
    assert len(set(report["instructions"]["now"]["values"])) == 3
    assert "3 runs that differ" in report["notes"][-1]


@pytest.mark.parametrize("allowed, status, runs", [("1%", 0, 2), ("50", 3, 3)])
def test_counts_that_all_but_repeat_decide_far_from_the_threshold(gate, counted, allowed, status,
                                                                  runs):
    script("varying", f'read n <turns; exec {counted("")[0]} spin $((2000000 + n))')
    report = gate("-e", "instructions", "--max-increase", allowed, "--runs", 3, "--max-runs", 3,
                  "--setup", "echo 10 >turns", "--prepare", "read n <turns; echo $((n + 1)) >turns",
                  "--versus", "./varying", "./varying", status=status)
    assert len(set(report["instructions"]["now"]["values"])) == runs


def test_the_explanation_is_exact(gate, counted):
    gate("--explain", "why", "--runs", 2, "-e", "instructions", "--save", "b",
         *counted("spin 100000 work 100000"))
    report = gate("--explain", "why", "--baseline", "b", *counted("spin 100000 work 123456"),
                  status=1)
    found = report["instructions"]["explanation"]
    assert [(row["name"], row["now"] - row["before"]) for row in found["functions"]] \
        == [("spin", 2 * 23456)]
    assert "work" in Path(found["flame_graph"]).read_text() and found["capture"] is None
    stored = json.loads(Path("b").read_text())["benchmarks"]["default"]["figures"]["instructions"]
    assert sum(stored["functions"].values()) == stored["values"][0]


@pytest.mark.parametrize("step, cause, fix", [
    ("unknown", "does not know, in be_unknown", "-march"), ("crash", "signal 11", "by hand")])
def test_a_crash_is_2_even_if_the_command_expects_to_fail(gate, counted, step, cause, fix):
    error = gate(*ONCE, "--expect-status", "0,1", *counted(f"fork {step}"), status=2)["error"]
    assert cause in error["message"] and fix in error["hint"]


def test_without_valgrind_it_says_how_to_get_it(lrec, counted):
    nothing = {"PATH": "/nonexistent"}
    assert "apt install valgrind" in lrec("gate", "--source", "valgrind", *counted(""),
                                          env=nothing, status=2).stderr
    check = lrec("doctor", "--json", env=nothing).json()["checks"]["gate"]
    assert needs.has_pmu() or "--source valgrind" in check["fix"]


@pytest.mark.parametrize("option, steps", [
    (["--region", "work"], "spin {0} work {1} spin {0} work {1}"),
    (["--markers"], "spin {0} begin spin {1} end spin {0} begin fork spin {1}")])
def test_a_region_leaves_the_rest_out(gate, counted, option, steps):
    report = gate(*ONCE, *option, "--versus", shlex.join(counted(steps.format(100000, 1000))),
                  *counted(steps.format(900000, 1010)), status=3)
    assert rise(report["instructions"]) == 40 and report["instructions"]["now"]["median"] < 50000
    assert report["page-faults"]["verdict"] == "measured"


@pytest.mark.parametrize("option", [["--region", "work"], ["--markers"]])
def test_a_region_that_is_never_entered_is_2(gate, counted, option):
    assert "never entered" in gate(*ONCE, *option, *counted("end"), status=2)["error"]["message"]
