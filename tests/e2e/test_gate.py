"""`lrec gate`: what it measures and decides. test_gate_files.py has the baseline and reports."""
import json
import os
import platform
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import needs, wait_until
from harness.process import alive

SYSCALLS = "raw_syscalls:sys_enter"
FAULTS = ("-e", "page-faults")
ONCE = ("--runs", 1, "--warmup", 0)


@pytest.fixture
def gate(lrec):
    """Gives the JSON report, with its figures by event."""
    def run(*args, **options):
        report = lrec("gate", "--json", "-", *args, **options).json()
        return {**report, **{figure["event"]: figure for figure in report["figures"]}}
    return run


@pytest.fixture
def work(workload):
    return workload("fixed_work")


@pytest.fixture
def docker(workload):
    """Refuses what Docker's default profile does: counters, and turning ASLR off."""
    personality = {"x86_64": 135, "aarch64": 92}[platform.machine()]
    return [workload("refuse"), f"perf_event_open,{personality}"]


def median(figure):
    return figure["now"]["median"]


def test_counts_are_exact_and_cover_children(gate, work):
    needs.kernel_samples()
    report = gate("--runs", 7, "--versus", f"sh -c '{work} 100 100; {work} 100 100'",
                  "sh", "-c", f"{work} 150 100; {work} 150 107", status=1, tracefs=True)
    assert report["page-faults"]["now"]["median"] - report["page-faults"]["baseline"]["median"] \
        == pytest.approx(100, abs=2)
    assert median(report[SYSCALLS]) == report[SYSCALLS]["baseline"]["median"] + 7
    assert report[SYSCALLS]["source"] == "perf_event"
    assert [report[name]["verdict"] for name in ("wall-time", "cpu-time", "peak-rss")] \
        == ["measured"] * 3


@pytest.mark.parametrize("events", ["syscalls", "syscalls:u", "{faults,syscalls}",
                                    "{syscalls, faults}:u", "wall-time, syscalls/name=calls/"])
def test_system_calls_are_exact_however_they_are_written(gate, work, events):
    needs.kernel_samples()
    calls = gate("-e", events, "--runs", 7, "--versus", f"{work} 0 100", work, 0, 107, status=1,
                 tracefs=True)[SYSCALLS]
    assert set(calls["now"]["values"]) == {calls["baseline"]["median"] + 7}


def test_rules_and_tracepoints_that_start_with_syscalls(gate, work):
    needs.kernel_samples()
    report = gate("-e", "syscalls:u,syscalls:sys_enter_getppid", "--limit", "syscalls:u=50", *ONCE,
                  work, 0, 51, status=1, tracefs=True)
    assert report[SYSCALLS]["runs_over_limit"] == 1
    assert median(report["syscalls:sys_enter_getppid"]) == 51


@pytest.mark.parametrize("rule, status", [
    ("1%", 1), ("3%", 0), ("faults=1%", 1), ("page-faults=2.5%", 0), ("15", 1), ("25", 0)])
def test_thresholds(gate, work, rule, status):
    gate(*FAULTS, "--runs", 7, "--versus", f"{work} 1000", "--max-increase", rule, work, 1020,
         status=status)


def test_under_seccomp_it_gates_from_wait4(gate, work, docker):
    saved = gate("--save", "b", "--runs", 10, work, 2000, via=docker)
    assert {saved[name]["source"] for name in ("page-faults", "context-switches")} == {"wait4"}
    assert "seccomp" in saved["missing"][0]["reason"] and "wait4" in saved["notes"][0]
    assert "ASLR cannot be turned off" in saved["warnings"][0]
    assert saved["peak-rss"]["now"]["median"] > 2000 * resource.getpagesize()
    assert gate("--baseline", "b", work, 2000, via=docker)["verdict"] == "pass"
    risen = gate("--baseline", "b", work, 2042, via=docker, status=1)
    assert risen["page-faults"]["change"]["allowed"] == 1
    assert risen["context-switches"]["verdict"] == "measured"
    assert "seccomp" in gate("-e", "cycles", "true", via=docker, status=2)["error"]["message"]
    gate("-e", "page-faults:u", "true", via=docker, status=2)
    gate(*FAULTS, "--source", "perf_event", "true", via=docker, status=2)


def test_two_sources_are_never_compared(gate, work, docker):
    needs.recording()
    gate(*FAULTS, "--save", "counters", "--runs", 5, work, 2000)
    gate(*FAULTS, "--save", "rusage", "--runs", 10, work, 2000, via=docker)
    for file, via in (("counters", docker), ("rusage", [])):
        error = gate("--baseline", file, work, 2000, via=via, status=2)["error"]
        assert "perf_event" in error["message"] and "wait4" in error["message"]
    gate("--baseline", "rusage", "--source", "wait4", work, 2000)


@pytest.mark.plain
@pytest.mark.parametrize("source", ["auto", "wait4"])
def test_faults_depend_neither_on_lrec_nor_on_the_environments_size(gate, source):
    """The least of each gate: a page that another process has locked costs one more fault."""
    counts = {min(gate(*FAULTS, "--source", source, "--runs", 5, "true",
                       env={"MESSAGE": "x" * size})["page-faults"]["now"]["values"])
              for size in range(0, 4096, 256)}
    assert len(counts) == 1


def test_other_privilege_levels_are_refused(gate):
    needs.root()
    needs.paranoid(2)
    saved = gate(*FAULTS, "--save", "b", "--runs", 7, "true", nobody=True)
    assert saved["page-faults"]["name"] == "page-faults:u"
    assert "privilege levels" in gate("--baseline", "b", "true", status=2)["error"]["message"]
    gate("--baseline", "b", "-e", "faults:u", "--max-increase", 20, "true")


def test_a_counter_that_cannot_count_is_not_zero(gate):
    needs.recording()
    for event in ("sched:sched_process_exit:u", "context-switches:u"):
        error = gate("--limit", f"{event}=0", "true", status=2, tracefs=True)["error"]
        assert "only in the kernel" in error["message"]


def test_faults_at_no_level_that_has_them_pass_no_limit(gate):
    needs.recording()
    assert "cannot count" in gate("--limit", "faults:h=0", "true", status=2)["error"]["message"]


def test_missing_events_are_named_and_never_pass_a_gate(gate):
    needs.no_pmu()
    missing = {row["name"]: row["reason"] for row in gate(*ONCE, "true")["missing"]}
    assert "no PMU" in missing["instructions"] and "cycles" in missing
    gate("--versus", "true", "--max-increase", "instructions=0.5%", "true", status=2)


def test_a_baselines_event_that_is_gone_fails(gate):
    needs.kernel_samples()
    gate("--save", "b", "--runs", 5, "true", tracefs=True)
    error = gate("--baseline", "b", "true", nobody=True, tracefs=True, status=2)["error"]
    assert "baseline has" in error["message"]
    gate("-e", "syscalls", "--save", "c", "--runs", 5, "true", tracefs=True)
    error = gate("--baseline", "c", "true", nobody=True, tracefs=True, status=2)["error"]
    assert f"{SYSCALLS}, which cannot be counted here" in error["message"]


def test_a_filter_counts_only_its_hits_and_is_stored(gate, work):
    needs.kernel_samples()
    getppid = {"x86_64": 110, "aarch64": 173}[platform.machine()]
    saved = gate("-e", "syscalls", "--filter", f"id == {getppid}", "--save", "b", "--runs", 7,
                 work, 0, 0, tracefs=True)
    assert median(saved[SYSCALLS]) == 0
    risen = gate("--baseline", "b", "--max-increase", "999%", work, 0, 1, tracefs=True, status=1)
    assert median(risen[SYSCALLS]) == 1 and risen[SYSCALLS]["change"]["estimate"] is None


def test_a_setuid_command_is_not_counted_as_zero(gate):
    needs.root()
    needs.recording()
    shutil.copy(shutil.which("true"), "setuid")
    os.chown("setuid", 65534, 65534)
    os.chmod("setuid", 0o4755)
    needs.that(not os.statvfs(".").f_flag & os.ST_NOSUID, "the folder is mounted nosuid")
    assert "setuid" in gate(*FAULTS, "./setuid", status=2)["error"]["message"]


def test_a_limit_applies_to_every_run(gate, work):
    script = f'echo >>runs; test "$(wc -l <runs)" != 3 || {work} 5000'
    report = gate(*FAULTS, "--limit", "page-faults=3000", "--runs", 4, "sh", "-c", script, status=1)
    assert report["page-faults"]["runs_over_limit"] == 1 and median(report["page-faults"]) < 3000
    report = gate(*FAULTS, "--limit", "wall-time=1m", "--limit", "peak-rss=1G", *ONCE, "true")
    assert (report["wall-time"]["limit"], report["peak-rss"]["limit"]) == (60e9, 1 << 30)


def test_noise_gets_more_runs_and_then_is_inconclusive(gate, work):
    script = f"read n <$0; echo $((n + 1)) >$0; exec {work} $((100 + n % 4 * 100))"
    for counter in "ab":
        Path(counter).write_text("0\n")
    report = gate(*FAULTS, "--runs", 4, "--max-runs", 12, "--versus", f"sh -c '{script}' a",
                  "sh", "-c", script, "b", status=3)
    change = report["page-faults"]["change"]
    assert report["runs"] == 12 and change["low"] < 1 < change["high"]


def test_a_baseline_too_short_to_decide_is_not_run_in_vain(gate):
    assert "too short" in gate(*FAULTS, "--save", "b", *ONCE, "true")["warnings"][-1]
    report = gate("--baseline", "b", "true", status=3)
    assert report["runs"] == 10 and "never decide" in report["notes"][-1]


def test_noisy_figures_are_gated_only_when_named(gate, workload):
    spin = workload("spin")
    gate("-e", "task-clock", "--save", "b", "--runs", 7, spin, 1)
    stored = json.loads(Path("b").read_text())
    stored["benchmarks"]["default"]["figures"]["task-clock"]["values"] = [10 ** 6] * 7
    Path("b").write_text(json.dumps(stored))  # a busy host can stretch the real ones
    assert "nothing is gated" in gate("--baseline", "b", spin, 20, status=2)["error"]["message"]
    report = gate("--baseline", "b", "--max-increase", "task-clock=5%", spin, 20, status=1)
    assert report["cpu-time"]["verdict"] == "measured"


def test_order_of_prepare_warm_up_and_turns(gate):
    gate(*FAULTS, "--runs", 3, "--max-runs", 3, "--prepare", "printf . >>log",
         "--versus", "sh -c 'printf A >>log'", "sh", "-c", "printf B >>log", status=3)
    assert Path("log").read_text() == ".A.B" + ".A.B.B.A.A.B"


def test_aslr_is_off_unless_asked_for(gate):
    needs.that(needs.sysctl("kernel.randomize_va_space"), "this host has no ASLR")
    for file, options, layouts in (("off", [], 1), ("on", ["--aslr"], 3)):
        report = gate(*FAULTS, *options, "--runs", 2, "sh", "-c",
                      f"grep stack /proc/self/maps >>{file}")
        needs.that(not report["warnings"], "ASLR cannot be turned off")
        assert len(set(Path(file).read_text().splitlines())) == layouts
        assert report["conditions"]["aslr"] == file


def test_each_run_gets_the_same_input(lrec):
    arguments = ("gate", *FAULTS, "--runs", 2, "--prepare", "cat >>log", "sh", "-c", "cat >>log")
    process = lrec.start(*arguments, stdin=subprocess.PIPE)
    with process.popen.stdin as pipe:
        pipe.write(b"pipe ")
    process.wait()
    Path("input").write_text("not this: file ")
    with open("input", "rb", buffering=0) as file:
        file.seek(10)
        lrec(*arguments, stdin=file)
    assert Path("log").read_text() == "pipe " * 3 + "file " * 3


@pytest.mark.parametrize("arguments, words", [
    (["sh", "-c", "echo broken >&2; exit 1"], ["status 1", "broken"]),
    (["sh", "-c", "kill -USR1 $$"], ["killed by signal"]),
    (["no-such-program"], ["command not found"]),
    (["--versus", "false", "true"], ["--versus: false exited"]),
    (["--prepare", "exit 4", "true"], ["--prepare command exited with status 4"]),
])
def test_a_failing_command_is_2_and_saves_nothing(lrec, arguments, words):
    stderr = lrec("gate", *FAULTS, "--save", "b", *arguments, status=2).stderr
    assert all(word in stderr for word in words) and not os.listdir()


def test_a_timeout_is_2(lrec):
    stderr = lrec("gate", *FAULTS, "--timeout", "50ms", "sleep", 600, status=2).stderr
    assert "sleep ran past the --timeout" in stderr


@pytest.mark.parametrize("shell_option", ["+m", "-m"])
def test_a_signal_ends_all_that_the_run_started(lrec, shell_option):
    """With -m, the grandchild is in a process group of its own."""
    process = lrec.start("gate", *FAULTS, "bash", "-c",
                         f"set {shell_option}; sh -c 'echo $$ >p; mv p pid; exec sleep 60' & wait")
    process.wait_for(Path("pid").exists)
    process.stop(signal.SIGINT)
    wait_until(lambda: not alive(int(Path("pid").read_text())), "the end of the grandchild")


def test_a_grandchild_that_will_not_end_is_named(lrec):
    """A second signal cuts the grace short. The grandchild lasts as long as its file."""
    Path("stubborn").write_text("trap ': >asked' TERM; echo $$ >p; mv p pid\n"
                                "while test -e pid; do sleep 0.05; done\n")
    process = lrec.start("gate", *FAULTS, "sh", "-c", "sh stubborn & wait")
    process.wait_for(Path("pid").exists)
    try:
        process.send_signal(signal.SIGINT)
        wait_until(Path("asked").exists, "SIGTERM")
        os.kill(process.pid, signal.SIGINT)
        assert f"{int(Path('pid').read_text())} (sh)" in process.wait(-signal.SIGINT).stderr
    finally:
        os.unlink("pid")


@pytest.mark.parametrize("arguments, words", [
    ("--save b", "no command"),
    ("-e page-fautls true", "page-faults"),
    ("--versus true --max-increase 0,5% true", "not a percentage"),
    ("--versus true --max-increase nan% true", "not a percentage"),
    ("--versus true --max-increase 1.5 true", "not a whole number"),
    ("--versus true --max-increase 1% --max-increase 2% true", "only one"),
    ("--max-increase 1% true", "needs --baseline"),
    ("--limit 5 true", "EVENT=5"),
    ("--limit faults=5% true", "not a percentage"),
    ("--limit faults=5ms true", "not a whole number"),
    ("--limit faults=5 --limit page-faults=6 true", "twice"),
    ("--versus a|b true", "no shell"),
    ("--versus $LREC_UNSET/a true", "unset variable"),
    ("--versus true --baseline b true", "choose one"),
    ("--runs 9 --max-runs 8 true", "below --runs"),
    ("--runs 1001 true", "up to 1000"),
    ("--json - --junit - true", "two files"),
    ("--json b --baseline ./b true", "two files"),
])
def test_usage_errors(lrec, arguments, words):
    assert words in lrec("gate", *arguments.split(), status=129).stderr


def test_guest_and_host_counts_are_different_figures(lrec):
    needs.recording()
    report = lrec("gate", "--json", "-", *ONCE, "-e", "faults:G,faults:H", "true").json()
    sides = [figure["levels"].partition(", ")[2] for figure in report["figures"]
             if figure["event"] == "page-faults"]
    assert sides == ["in guests", "on the host"]


def test_a_private_baseline_stays_private_and_stores_no_threshold(lrec):
    lrec("gate", *ONCE, *FAULTS, "--save", "base.json", "true")
    os.chmod("base.json", 0o600)
    done = lrec("gate", *ONCE, *FAULTS, "--save", "base.json", "--max-increase", "1%", "true")
    assert os.stat("base.json").st_mode & 0o777 == 0o600
    assert "stores no threshold" in done.stderr
