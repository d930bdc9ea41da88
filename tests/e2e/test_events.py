"""Real captures of each kind of event, read by perf."""
import os
import re
import time

import pytest

from harness import needs, perfdata

CALL = "syscalls:sys_enter_getpgid"


@pytest.fixture
def traced(lrec, workload):
    """Records 100 calls of getpgid(N), with tracefs mounted."""
    needs.tracefs()
    needs.kernel_samples()

    def record(*args, **options):
        return lrec(*args, workload("watched"), 100, tracefs=True, **options)
    return record


def arguments(perf, **options):
    return [int(pid, 16) for pid in re.findall(r"pid: (0x\w+)", perf.script(**options))]


def test_a_tracepoint_is_read_without_tracefs(traced, perf):
    traced("-e", CALL)
    assert perfdata.load("perf.data").attrs[0].name == CALL
    assert arguments(perf) == list(range(100))
    perf.check()


def test_a_filter_covers_its_own_list(traced, perf):
    traced("-e", "sys*:sys_enter_getpgi[d]", "--filter", "pid >= 97", "--exclude-perf",
           "-e", "syscalls:sys_exit_getpgi?,sched:sched_process_exec")
    assert arguments(perf) == [97, 98, 99]
    events = [words[0] for words in perf.fields("event")]
    assert events.count("syscalls:sys_exit_getpgid:") == 100
    assert events.count("sched:sched_process_exec:") == 1


def test_a_period_thins_a_tracepoint_and_keeps_its_total(traced, perf):
    traced("-e", CALL, "-c", 10, via=["taskset", "-c", str(needs.cpus(1)[0])])
    assert perf.fields("period") == [["10"]] * 10


def test_tracepoints_go_through_a_pipe(traced, perf, scratch):
    (scratch / "piped").write_bytes(traced("-e", CALL, "-o", "-").stdout_bytes)
    with open("piped", "rb") as stream:
        assert arguments(perf, file="-", stdin=stream) == list(range(100))


def test_a_mistyped_tracepoint_is_marked_and_mended(traced):
    stderr = traced("-e", "cs,sched:sched_swich", status=129).stderr
    assert re.search(r"^( *)cs,sched:sched_swich\n\1   \^$", stderr, re.M), stderr
    assert "did you mean sched:sched_switch?" in stderr


@pytest.mark.parametrize("mount, words", [
    ("mount -t tmpfs none /sys/kernel", ["not mounted", "mount -t tracefs"]),
    ("mount -t tmpfs -o mode=700 none /sys/kernel/tracing", ["Permission denied", "remount"]),
])
def test_a_tracefs_out_of_reach_names_its_fix(lrec, mount, words):
    needs.tracefs()
    stderr = lrec("-e", CALL, "-o", "/dev/null", "true", mounts=[mount], nobody=True,
                  status=255).stderr
    assert all(word in stderr for word in words), stderr


def test_a_breakpoint_catches_every_write(lrec, shell, perf, workload):
    needs.recording()
    event = f"mem:{shell.run(workload('watched')).stdout.strip()}/8:w:u"
    probe = shell.run("perf", "stat", "-e", event, "true", status=None)
    needs.that(probe.returncode == 0 and "not supported" not in probe.stderr, "no breakpoints")
    lrec("-e", event, workload("watched"), 25)
    assert [words[-1] for words in perf.fields("ip,sym")] == ["write_word"] * 25


def test_a_leader_reads_its_group(lrec, perf, workload):
    needs.recording()
    lrec("-e", "both{page-faults/period=50/,minor-faults}:Su", workload("minor_faults"), 2000)
    assert perfdata.load("perf.data").features["GROUP_DESC"] == [("both", 0, 2)]
    counted = sum(int(period) for period, event in perf.fields("period,event")
                  if event.startswith("minor-faults"))
    assert 2000 - 50 * os.cpu_count() <= counted < 2200
    assert "of events 'both {" in perf.report("--group")


def test_a_member_reads_its_group(lrec, perf, workload):
    needs.recording()
    done = lrec("-e", "{major-faults,page-faults:S}:u", "-c", 1, workload("minor_faults"), 20)
    assert "does not follow new threads" in done.stderr
    assert "touch_page" in perf.script()


def test_a_renamed_tracepoint_is_known_to_fire_in_user_space(traced):
    assert "cannot fire" not in traced("-e", f"{CALL}/name=mine/u").stderr


def test_a_clock_period_below_the_timers_is_said(lrec):
    needs.recording()
    assert "sampled every 10000 ns, not 9999" in lrec("-e", "cpu-clock", "-c", 9999, "true").stderr
    assert "sampled every" not in lrec("-e", "cpu-clock", "-c", 10000, "true").stderr


@pytest.mark.parametrize("options, cause", [
    (["-e", "{cs/no-inherit/,faults}"], "both or neither must inherit"),
    (["-a", "-e", "{cs,faults}", "-G", "a,b"], "need one cgroup")])
def test_a_group_that_disagrees_is_refused(lrec, options, cause):
    assert cause in lrec(*options, "true", status=129).stderr


def test_a_clock_times_the_samples(lrec, perf, workload):
    needs.recording()
    before = time.clock_gettime_ns(time.CLOCK_REALTIME)
    lrec("-e", "faults:u", "-c", 1, "-k", "CLOCK_REALTIME", workload("minor_faults"), 10)
    after = time.clock_gettime_ns(time.CLOCK_REALTIME)
    data = perfdata.load("perf.data")
    assert data.samples and all(before < sample.time < after for sample in data.samples)
    assert before < data.features["CLOCK_DATA"].wall_ns < after
    assert "clockid: realtime (0)" in perf.header()


def test_added_fields_and_records_reach_perf(lrec, perf, workload):
    needs.kernel_samples()
    lrec("-e", "faults:u", "-c", 1, "-d", "--data-page-size", "--user-regs=sp", "--switch-events",
         "-s", "sh", "-c", f"sleep 0.01; {workload('minor_faults')} 10; true")
    lines = perf.script("-F", "addr,ip,sym,data_page_size,uregs").splitlines()
    touches = [line for line in lines if "touch_page" in line]
    assert len(touches) == 10 and all("SP:0x" in line for line in touches)
    assert len({line.split()[0] for line in touches}) == 10
    counts = perfdata.load("perf.data").counts
    assert counts["SWITCH"] and counts["READ"]
    perf.check()
