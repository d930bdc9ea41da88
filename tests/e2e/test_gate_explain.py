"""`lrec gate --explain`: the function that grew is named."""
import json
import shlex

import pytest
from harness import needs

GATE = ("gate", "-e", "page-faults", "--runs", 6, "--warmup", 0, "--json", "gate.json")


@pytest.fixture
def before(workload):
    needs.recording()
    return [workload("planted"), "faults", "10"]


def explanation(scratch):
    return json.loads((scratch / "gate.json").read_text())["figures"][0]["explanation"]


def test_with_versus(lrec, scratch, before):
    done = lrec(*GATE, "--explain", "why", "--markdown", "gate.md", "--name", "../a b",
                "--versus", shlex.join(before), "--", *before, 1, 60, status=1)
    found = explanation(scratch)
    first = found["functions"][0]
    assert first["name"] == "step_1" and 40 <= first["now"] - first["before"] <= 80
    assert "grew most" in done.stdout and "  step_1\n" in done.stdout
    assert "| step\\_1 | +" in (scratch / "gate.md").read_text()
    assert (scratch / found["flame_graph"]).parent == scratch / "why"
    assert "Red grew" in (scratch / found["flame_graph"]).read_text()
    assert "step_1" in lrec("profile", "--top", 0, found["capture"]).stdout


def test_a_filtered_tracepoint_is_charged_to_its_caller(lrec, scratch, workload):
    needs.root()
    calls = [workload("planted"), "calls", "10"]
    lrec("gate", "-e", "syscalls", "--filter", "id != 1", "--json", "gate.json", "--explain", "why",
         "--versus", shlex.join(calls), "--", *calls, 3, 90, status=1, tracefs=True)
    assert explanation(scratch)["functions"][0]["name"] == "step_3"


def test_with_a_baseline(lrec, scratch, before):
    lrec(*GATE, "--explain", "saved", "--save", "base.json", "--", *before)
    lrec(*GATE, "--explain", "why", "--baseline", "base.json", "--", *before)
    assert not list((scratch / "why").iterdir())
    lrec(*GATE, "--explain", "why", "--baseline", "base.json", "--", *before, 2, 60, status=1)
    assert explanation(scratch)["functions"][0]["name"] == "step_2"


def test_a_baseline_from_another_compiler_blames_only_what_grew(lrec, scratch, before):
    lrec(*GATE, "--explain", "saved", "--save", "base.json", "--", *before)
    document = json.loads((scratch / "base.json").read_text())
    (benchmark,) = document["benchmarks"].values()
    costs = benchmark["figures"]["page-faults"]["functions"]
    costs["step_9.constprop.0"] = costs.pop("step_9")
    costs["step_8.part.0"] = costs["step_8.cold"] = costs.pop("step_8") / 2
    (scratch / "base.json").write_text(json.dumps(document))
    lrec(*GATE, "--explain", "why", "--baseline", "base.json", "--", *before, 2, 60, status=1)
    first, *others = explanation(scratch)["functions"]
    assert first["name"] == "step_2"
    assert all(other["now"] - other["before"] < 30 for other in others)


def test_a_baseline_without_functions_gives_the_heaviest(lrec, scratch, before):
    lrec(*GATE, "--save", "base.json", "--", *before)
    done = lrec(*GATE, "--explain", "why", "--baseline", "base.json", "--", *before, 0, 200,
                status=1)
    assert "save it with --explain" in done.stdout
    first = explanation(scratch)["functions"][0]
    assert (first["name"], first["before"]) == ("step_0", None)


def test_a_failed_recording_leaves_the_verdict(lrec, scratch, before):
    (scratch / "why/default.page-faults.data").mkdir(parents=True)
    needs.kernel_samples()  # or the figure has another name
    done = lrec(*GATE, "--explain", "why", "--limit", "page-faults=1", "--", *before, status=1)
    assert "--explain could not record page-faults" in done.stdout
    assert explanation(scratch) is None


def test_where_recording_is_refused_it_says_why_in_one_line(lrec, workload):
    done = lrec(*GATE, "--explain", "why", "--limit", "page-faults=1", "true", status=1,
                via=[workload("refuse"), "perf_event_open"])
    (line,) = [line for line in done.stdout.splitlines() if "could not record" in line]
    assert "the recorder exited" in line and "seccomp" in line and "\\x0a" not in line


def test_a_bad_folder_is_refused_before_any_run(lrec, scratch):
    (scratch / "file").touch()
    assert "--explain" in lrec("gate", "--explain", "file", "--", "touch", "ran", status=2).stderr
    assert not (scratch / "ran").exists()
