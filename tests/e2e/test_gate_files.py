"""`lrec gate`: the baseline file and the reports."""
import json
import os
import pty
from pathlib import Path
from xml.etree import ElementTree

import pytest

BASE = Path("base.json")
HOSTILE = "a|b <i>&\"*x* \x1b[2J\n@me"


@pytest.fixture
def gate(lrec, workload):
    def run(*args, faults=1000, **options):
        return lrec("gate", "--runs", 6, *args, workload("fixed_work"), faults, **options)
    return run


@pytest.fixture
def saved(gate):
    gate("-e", "page-faults", "--save", BASE)
    return json.loads(BASE.read_text())


def benchmarks():
    return json.loads(BASE.read_text())["benchmarks"]


def test_a_baseline_holds_each_run_and_the_conditions(saved):
    benchmark = saved["benchmarks"]["default"]
    assert saved["version"] == 1 and os.uname().release in benchmark["conditions"]["kernel"]
    assert len(benchmark["figures"]["wall-time"]["values"]) == 6
    assert benchmark["figures"]["cpu-time"]["source"] == "wait4"


def test_benchmarks_saved_at_once_are_all_kept(lrec, gate, saved):
    savers = [lrec.start("gate", "-e", "faults", "--runs", 1, "--save", BASE, "--name", n, "true")
              for n in "abcdef"]
    for saver in savers:
        saver.wait()
    assert set(benchmarks()) == {"default", *"abcdef"} and os.listdir() == [BASE.name]
    assert benchmarks()["default"] == saved["benchmarks"]["default"]
    assert "default" in gate("--baseline", BASE, "--name", "other", status=2).stderr


def test_only_a_pass_replaces_the_baseline(gate, saved):
    gate("--baseline", BASE, "--save", BASE, faults=1100, status=1)
    assert benchmarks() == saved["benchmarks"]
    gate("--baseline", BASE, "--save", BASE, faults=500)
    gate("--baseline", BASE, faults=1000, status=1)


def test_it_loads_after_an_editor(gate, saved):
    text = json.dumps(json.loads(BASE.read_text(), parse_int=float), indent="\t", sort_keys=True)
    BASE.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    gate("--baseline", BASE)
    gate("--baseline", BASE, faults=1030, status=1)
    gate("-e", "faults", "--save", BASE, "--name", "second")
    assert set(benchmarks()) == {"default", "second"}


def test_damage_is_2_and_is_never_overwritten(gate, saved):
    text = BASE.read_text()
    whole_file = {
        text[:len(text) // 2]: "line", "[]": "format", text + text: "line",
        text.replace('"version": 1', '"version": 2'): "upgrade",
        text.replace('"version": 1', '"version": "1"'): "not the number 1",
        text.replace('"noisy"', '"noisy": true, "noisy"', 1): "duplicate"}
    one_figure = {
        "": "empty", text.replace('"values": [', '"values": [-1,', 1): "value 1",
        text.replace('"values": [', '"values": ["7",', 1): "value 1",
        text.replace('"values": [', '"values": [], "old": [', 1): "values",
        text.replace('"levels"', '"level"', 1): "levels",
        text.replace('"clock"', '"sundial"'): "sundial"}
    for damaged, word in {**whole_file, **one_figure}.items():
        BASE.write_text(damaged)
        stderr = gate("--baseline", BASE, status=2).stderr
        assert word in stderr and BASE.name in stderr
        if damaged in whole_file:
            gate("--save", BASE, status=2)
            assert BASE.read_text() == damaged
    BASE.write_text(text, "utf-16")
    assert "UTF-8" in gate("--baseline", BASE, status=2).stderr
    assert "--save" in gate("--baseline", "absent", status=2).stderr


def test_other_events_are_2_and_another_host_is_a_warning(gate, saved):
    assert "without major-faults" in gate("--baseline", BASE, "-e", "major-faults", status=2).stderr
    gate("--baseline", BASE, "--limit", "major-faults=1000")
    saved["benchmarks"]["default"]["conditions"].update(cpu="Z80", kernel="2.6.32")
    BASE.write_text(json.dumps(saved))
    table = gate("--baseline", BASE).stdout
    assert "warning: the kernel differs: '2.6.32'" in table
    assert "warning: the CPU model differs: 'Z80'" in table


def test_every_report_tells_the_same_and_keeps_text_as_text(gate):
    gate("-e", "page-faults", "--save", BASE, "--name", HOSTILE)
    table = gate("--baseline", BASE, "--name", HOSTILE, "--json", "j", "--markdown", "m",
                 "--junit", "x", faults=1100, status=1, env={"LC_ALL": "de_DE.UTF-8"}).stdout
    report = json.loads(Path("j").read_text())
    change = f"+{report['figures'][0]['change']['estimate']:.2f}%"
    assert (report["name"], report["verdict"]) == (HOSTILE, "regression")
    assert table.splitlines()[2].split() == [
        "event", "baseline", "now", "change", "interval", "allowed", "verdict"]
    assert change in table.splitlines()[3] and "\x1b" not in table

    markdown = Path("m").read_text()
    assert f"| {change} |" in markdown and "| **regression** |" in markdown
    assert not any(raw in markdown for raw in ("a|b", "<i>", "*x*", "\x1b", "@me"))

    suite = ElementTree.parse("x").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("skipped")) == ("4", "1", "3")
    assert "a|b <i>&\"*x*" in suite.get("name")
    assert "+1% is allowed" in suite.find("testcase/failure").get("message")


def test_an_error_replaces_earlier_reports(gate):
    Path("x").write_text("an earlier pass")
    done = gate("--baseline", "absent", "--junit", "x", "--markdown", "-", status=2)
    assert "absent" in ElementTree.parse("x").find(".//error").get("message")
    assert done.stdout.startswith("### lrec gate, default: error")


def test_a_bad_path_for_one_report_leaves_no_other_stale(gate):
    Path("x").write_text("an earlier pass")
    assert gate("--json", "no/folder", "--junit", "x", status=2).stderr.count("no/folder") == 1
    assert "no/folder" in ElementTree.parse("x").find(".//error").get("message")


def test_a_report_that_cannot_be_written_is_2(lrec, gate):
    lrec("gate", "--json", "no/folder", "touch", "ran", status=2)
    assert not os.listdir()
    assert "No space" in gate("-e", "faults", "--junit", "/dev/full", status=2).stderr


def test_the_commands_output_stays_out_of_the_reports(lrec):
    arguments = ("-e", "faults", "--runs", 1, "--json", "-", "sh", "-c", "echo $((6 * 7))x")
    hidden, shown = lrec("gate", *arguments), lrec("gate", "--show-output", *arguments)
    assert hidden.json()["runs"] == shown.json()["runs"] == 1
    assert "42x" not in hidden.stderr and shown.stderr.count("42x") == 2
    assert "wall-time" in hidden.stderr


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_progress_and_colour(gate, saved, no_color):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb"):
        gate("--baseline", BASE, stdout=theirs, stderr=theirs,
             env={"TERM": "xterm", "NO_COLOR": no_color})
        shown = b""
        while b"what is allowed" not in shown:
            shown += screen.read(65536)
    assert b"run 6 of 6" in shown and (b"\x1b[32mpass" in shown) == (not no_color)
