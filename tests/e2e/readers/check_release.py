"""The two promises to users of the last release: their scripts work, and their files open whole."""
import json
import re
from pathlib import Path

import pytest

from harness import needs, perfdata
from harness.production import checkpointed_bytes, segments, start_ready
from harness.scenes import FAULTS

SUBCOMMANDS = ["record", "doctor", "events", "inspect", "prune", "repair", "gate", "profile",
               "version"]


@pytest.fixture(autouse=True)
def can_record():
    needs.kernel_samples()


def fields(value, path=""):
    """Each path into a JSON document, with the type found there. A null may become anything."""
    found = {(path, "number" if type(value) in (int, float) else type(value).__name__)}
    if isinstance(value, dict):
        found.update(*(fields(item, f"{path}.{key}") for key, item in value.items()))
    elif isinstance(value, list):
        found.update(*(fields(item, f"{path}[]") for item in value))
    return {(path, "present")} | (found if value is not None else set())


def assert_keeps_fields(old, new):
    assert len(fields(old)) > 6 and not fields(old) - fields(new)


@pytest.mark.parametrize("subcommand", SUBCOMMANDS)
def test_every_option_still_exists(lrec, released, subcommand):
    def options(program):
        rows = re.findall(r"^ +((?:-\w, )?-[-\w]+)", program(subcommand, "--help").stdout, re.M)
        return {name for row in rows for name in row.split(", ")}

    assert options(released) and not options(released) - options(lrec)


@pytest.mark.parametrize("line", [
    "true", "false", "./missing", "--no-such-option", "-e no-such-event true", "inspect missing",
    "prune", "repair missing -o out", "profile missing", "gate --baseline missing true",
    "gate --no-such-option", "--max-size=1K true", "--dry-run true", "version"])
def test_exit_statuses_are_the_same(lrec, released, line):
    lrec(*line.split(), status=released(*line.split(), status=None).returncode)


@pytest.mark.parametrize("line", [
    "--summary out -e page-faults -c 1 WORK",
    "--summary out -e page-faults -c 1 --call-graph unwind --switch-output --on-segment : WORK",
    "--summary out -e page-faults -c 1 --call-graph dwarf -z --overwrite WORK",
    "doctor --json", "events --json", "inspect --json old",
    "profile --json old", "profile --json --versus old old",
    "gate -e page-faults --runs 3 --save out WORK",
    "gate -e page-faults --runs 6 --baseline base --json out WORK"])
def test_every_json_field_still_exists(lrec, released, workload, line):
    work = [workload("minor_faults"), 300]
    released(*FAULTS, "-g", "-k", "monotonic", "-o", "old", *work)
    released("gate", "-e", "page-faults", "--runs", 6, "--save", "base", *work)
    args = [part for word in line.split() for part in (work if word == "WORK" else [word])]

    def document(program):
        Path("out").unlink(missing_ok=True)
        done = program(*args, status=None)
        return json.loads(Path("out").read_text()) if "out" in args else done.json()

    assert_keeps_fields(document(released), document(lrec))


def test_every_metric_still_exists(lrec, released):
    def names(program):
        program(*FAULTS, "--metrics", "metrics", "true")
        return set(re.findall(r"^lrec_\w+", Path("metrics").read_text(), re.M))

    old = names(released)
    assert old and not old - names(lrec)


@pytest.mark.parametrize("options", [
    "-e page-faults -g", "-e page-faults -z", "-e page-faults -o -", "-e page-faults -z -o -",
    "-e page-faults --call-graph dwarf", "-e page-faults --call-graph unwind,4096",
    "-e page-faults --switch-output", "-e page-faults --overwrite", "-e page-faults --buildid-mmap",
    "-e {page-faults,minor-faults}:S -i", "-e page-faults,syscalls:sys_enter_madvise"])
def test_its_captures_open_whole(lrec, released, workload, options):
    done = released("-c", 1, "-m", "4M", *options.split(), workload("minor_faults"), 300,
                    tracefs="syscalls" in options)
    if "-o -" in options:
        Path("perf.data").write_bytes(done.stdout_bytes)
    file, = segments() or ["perf.data"]
    for view in ("--samples", "--dump"):
        now = lrec("inspect", view, file)
        assert now.stdout == released("inspect", view, file).stdout and not now.stderr
    assert "touch_page" in lrec("profile", file).stdout
    old = released("inspect", "--json", file).json()
    for rewrite in ("prune", "repair"):
        lrec(rewrite, file, "-o", "out")
        new = lrec("inspect", "--json", "out").json()
        assert new["build_ids"] == old["build_ids"] or "-o -" in options
        for key in ("name", "samples", "period"):
            assert [event[key] for event in new["events"]] == [e[key] for e in old["events"]]


def test_its_spare_features_are_found(lrec, released, workload):
    recorder = start_ready(released, *FAULTS, "--checkpoint=50ms", "sh", "-c",
                           f"{workload('minor_faults')} 300; exec sleep 60")

    def whole_copy():
        content = Path("perf.data").read_bytes()
        return (checkpointed_bytes() > 300 * 32 and any(content[72:104])
                and content == Path("perf.data").read_bytes() and content)

    content = recorder.wait_for(whole_copy)
    recorder.close()
    Path("bare").write_bytes(content[:72] + bytes(32) + content[104:])
    assert "spare copy" in lrec("repair", "bare", "-o", "out").stderr
    old, new = perfdata.load(content, unfinished=True, foreign=True), perfdata.load("out")
    assert set(new.features) == set(old.features) and len(new.samples) >= len(old.samples) > 0


def test_its_baseline_still_gates(lrec, released, workload):
    def gate(program, faults, *options, status=0):
        program("gate", "-e", "page-faults", "--runs", 6, *options, workload("fixed_work"), faults,
                status=status)

    gate(released, 1000, "--save", "base")
    saved = json.loads(Path("base").read_text())["benchmarks"]["default"]
    gate(lrec, 1000, "--baseline", "base")
    gate(lrec, 1100, "--baseline", "base", status=1)
    gate(lrec, 10, "--save", "base", "--name", "other")
    assert json.loads(Path("base").read_text())["benchmarks"]["default"] == saved


@pytest.mark.parametrize("options", [
    "--b base", "--baseline base --max-increase 20%", "--baseline base -e faults --limit faults=5",
    "--baseline base --source wait4", "--baseline base --name other", "--baseline short",
    "--baseline base --mark out --ex why", "--versus true --source wait4", "--r 3", "--s base"])
def test_its_gates_keep_their_verdicts(lrec, released, workload, options):
    def verdicts(program):
        done = program("gate", "--json", "-", *options.split(), work, 1100, status=None)
        report = done.json() if done.returncode != 129 else {"figures": []}
        return done.returncode, [(row["name"], row["verdict"]) for row in report["figures"]]

    work = workload("fixed_work")
    released("gate", "--save", "base", work, 1000)
    released("gate", "--runs", 1, "--save", "short", work, 1000)
    assert verdicts(lrec) == verdicts(released)
