"""lrec doctor and lrec events."""
import os
import re

import pytest

from harness import needs

CHECKS = ["pmu", "paranoid", "capabilities", "locked_memory", "tracefs", "io_uring",
          "kernel_symbols", "container", "gate"]


def test_doctor_covers_every_check_in_both_forms(lrec):
    needs.recording()
    checks = lrec("doctor", "--json").json()["checks"]
    assert list(checks) == CHECKS
    assert (checks["pmu"]["status"] == "ok") == needs.has_pmu()
    text = lrec("doctor").stdout
    for check in checks.values():
        assert check["detail"] in text
        assert all(line in text for line in (check["fix"] or "").splitlines())


def test_doctor_gives_an_ordinary_user_fixes(lrec):
    needs.recording()
    needs.paranoid(2)
    checks = lrec("doctor", "--json", nobody=True).json()["checks"]
    assert "user space only" in checks["paranoid"]["detail"]
    assert "sysctl kernel.perf_event_paranoid=1" in checks["paranoid"]["fix"]
    assert "setcap" in checks["capabilities"]["fix"]
    assert checks["kernel_symbols"]["status"] == "missing"


def test_doctor_sees_what_a_seccomp_filter_refuses(lrec, workload):
    checks = lrec("doctor", "--json", via=[workload("refuse"), "perf_event_open,io_uring_setup"]
                  ).json()["checks"]
    assert checks["paranoid"]["status"] == "missing" and "--cap-add" in checks["paranoid"]["fix"]
    assert checks["io_uring"]["status"] == "limited"


def test_doctor_finds_tracefs(lrec):
    needs.system_wide()
    assert lrec("doctor", "--json", tracefs=True).json()["checks"]["tracefs"]["status"] == "ok"


@pytest.mark.parametrize("options, nobody, status, detail", [
    (["-e", "page-faults", "-m", 1, "touch", "ran"], True, 0, "would record page-faults:u"),
    (["-a"], True, 1, "whole CPUs needs CAP_PERFMON"),
    (["-C", 8191], False, 1, "CPU 8191 is not online"),
    (["-e", "page-fault", "true"], False, 1, "page-fault"),
    (["-e", "cpu-clock", "no-such-program"], False, 1, "no-such-program"),
    (["-e", "cpu-clock", "-o", "no/folder", "true"], False, 1, "no/folder"),
    (["-e", "cpu-clock", "--summary", "no/folder", "true"], False, 1, "--summary"),
    (["-e", "cpu-clock", "--control", "fifo:absent", "true"], False, 1, "absent"),
    (["-e", "cpu-clock", "--vmlinux", "/bin/sh", "true"], False, 1, "not the running kernel"),
    (["-e", "cpu-clock", "--buildid-dir=", "true"], False, 1, "--buildid-dir"),
    (["-e", "cpu-clock", "--buildid-dir=cache", "true"], False, 0, "would record"),
    (["-e", "cpu-clock", "-o", "-", "touch", "ran"], False, 0, "would record cpu-clock"),
    (["-e", "cpu-clock", "--switch-output=1s", "--metrics", "m", "true"], False, 0, "would record"),
])
def test_doctor_answers_for_a_recording_and_touches_nothing(lrec, options, nobody, status, detail):
    needs.recording()
    needs.paranoid(2)
    done = lrec("doctor", "--json", *options, nobody=nobody, status=status)
    assert detail in done.json()["checks"]["recording"]["detail"]
    assert not os.listdir() and not os.listdir(os.environ["HOME"])


@pytest.mark.parametrize("content", ["", "earlier"])
def test_doctor_leaves_an_existing_output_alone(lrec, scratch, content):
    needs.recording()
    (scratch / "perf.data").write_text(content)
    before = os.stat("perf.data")
    lrec("doctor", "--switch-output=1s", "--max-total=1M", "true")
    after = os.stat("perf.data")
    assert os.listdir() == ["perf.data"]
    assert (after.st_mode, after.st_ctime_ns) == (before.st_mode, before.st_ctime_ns)


def test_doctor_fails_a_recording_that_insists_on_a_refused_io_uring(lrec, workload):
    needs.recording()
    refused = [workload("refuse"), "io_uring_setup"]
    lrec("doctor", "true", via=refused)
    lrec("doctor", "--io=uring", "true", via=refused, status=1)


@pytest.mark.parametrize("dropped, user, fix", [
    ("-ipc_lock,-syslog", [], "docker run --cap-add IPC_LOCK --cap-add SYSLOG ..."),
    ("-cap_38", ["--reuid=65534"], "docker run --cap-add PERFMON ...\nand then, to allow it"),
])
@pytest.mark.plain
def test_a_container_is_told_the_capabilities_that_it_lacks(lrec, dropped, user, fix):
    needs.root()
    needs.plain_build()
    held = lrec("doctor", "--json").json()["checks"]["capabilities"]["status"] == "ok"
    needs.that(held, "this root lacks a capability already")
    done = lrec("doctor", "--json", via=["setpriv", f"--bounding-set={dropped}", *user])
    assert fix in done.json()["checks"]["capabilities"]["fix"]


def test_doctor_prints_no_error_about_options_that_it_understood(lrec):
    done = lrec("doctor", "-k", "raw", "--call-graph=dwarf,8K", "--switch-output=1M", "-C", 8191,
                status=1)
    assert not done.stderr


@pytest.mark.plain
def test_capabilities_do_not_count_in_a_user_namespace(lrec, shell):
    needs.recording()
    needs.paranoid(2)
    confined = [needs.program("unshare"), "--map-root-user"]
    needs.that(shell.run(*confined, "true", status=None).returncode == 0, "no user namespaces")
    checks = lrec("doctor", "--json", via=confined).json()["checks"]
    assert "lacks CAP_PERFMON" in checks["capabilities"]["detail"]
    assert "user namespace" in checks["capabilities"]["fix"]
    assert "perf_event_paranoid=0" in lrec("-a", "true", via=confined, status=255).stderr


def test_every_event_listed_as_sampled_can_be_recorded(lrec):
    needs.recording()
    events = lrec("events", "--json").json()["events"]
    names = [e["name"] for e in events if e["sampled"] and e["kind"] == "software"]
    assert {"cpu-clock", "page-faults"} <= set(names)
    assert any(e["name"] == "cycles" for e in events) == needs.has_pmu()
    lrec("-e", ",".join(names), "true")


def test_an_event_that_only_counts_is_told_apart(lrec):
    needs.system_wide()
    needs.that(os.path.exists("/sys/bus/event_source/devices/msr/events/tsc"), "no msr PMU")
    assert re.fullmatch(r"msr/tsc/ +pmu +counted only\n", lrec("events", "msr/tsc").stdout)
    assert "counted, but not sampled" in lrec("-e", "msr/tsc/", "true", status=255).stderr


def test_events_takes_a_part_or_a_glob(lrec):
    needs.system_wide()

    def names(pattern):
        return [line.split()[0]
                for line in lrec("events", pattern, tracefs=True).stdout.splitlines()]

    assert names("R-FAULTS") == ["minor-faults", "major-faults"]
    assert names("sched:sched_swi*") == ["sched:sched_switch"]
    assert "no event matches" in lrec("events", "nothing-like-it", status=1).stderr


def test_events_says_why_a_match_does_not_open(lrec):
    needs.no_pmu()
    assert "no PMU" in lrec("events", "instructions", status=1).stderr
