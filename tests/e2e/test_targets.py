"""What is recorded: CPUs, running processes and threads, users and cgroups."""
import os
import re
import resource
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from harness import needs, perfdata
from harness.production import start_ready

FAULTS = ["-e", "page-faults", "-c", 1, "-d"]
PAGES = 3  # that each of many_threads' threads touches
COMPLETE = "lrec: attached to"  # said with -v, once no thread can be in a fork begun earlier


@pytest.fixture(autouse=True)
def recording():
    needs.recording()


class Threads:
    """A running many_threads."""

    def __init__(self, shell, workload, *args, **options):
        self.process = shell.start(workload("many_threads"), *args, stdin=subprocess.PIPE,
                                   **options)
        self.process.wait_for(lambda: self.process.stdout)
        self.pid = self.process.pid

    def tids(self):
        return sorted(int(name) for name in os.listdir(f"/proc/{self.pid}/task")
                      if int(name) != self.pid)

    def finish(self):
        self.process.popen.stdin.close()
        self.count, self.low, self.high = map(int, self.process.wait().stdout.split()[1:])

    def faults(self, capture):
        return Counter(s.tid for s in capture.samples
                       if s.pid == self.pid and self.low <= s.addr < self.high)

    def assert_each_sampled_once(self, capture):
        assert Counter(self.faults(capture).values()) == {PAGES: self.count}


@pytest.fixture
def threads(shell, workload):
    return lambda *args, **options: Threads(shell, workload, *args, **options)


@pytest.fixture
def attach(lrec):
    """Starts lrec, and waits until it is recording."""
    return lambda *args, **options: start_ready(lrec, *args, **options)


@pytest.mark.parametrize("options", [[], ["--no-sideband"],
                                     ["-e", "{cpu-clock/period=10000000/,major-faults}"]])
def test_threads_born_during_the_attach_are_sampled_exactly_once(threads, attach, options):
    target = threads(100, 1200, 700)
    recorder = attach(*FAULTS, *options, "-v", "-m", 1024, "-p", target.pid)
    recorder.wait_for(lambda: COMPLETE in recorder.stderr)
    target.finish()
    assert "missed" not in recorder.wait(0).stderr
    capture = perfdata.load("perf.data")
    for kind in ("FORK", "EXIT"):
        tids = Counter(record.tid for record in capture.of(kind) if record.id)
        assert set(tids.values()) <= (set() if "--no-sideband" in options else {1})
    target.assert_each_sampled_once(capture)


class HeldFork:
    """A running held_fork, in the middle of its fork."""

    def __init__(self, shell, workload):
        self.process = shell.start(workload("held_fork"), stdin=subprocess.PIPE)
        self.process.wait_for(lambda: self.process.stdout or self.process.stderr)
        needs.that(self.process.stdout, "userfaultfd cannot report forks here")

    def release(self):
        self.process.popen.stdin.write(b"\n")
        self.process.popen.stdin.flush()
        return int(self.process.wait_for(lambda: self.process.stdout.split()[1:])[0])

    def finish(self):
        self.process.popen.stdin.close()
        return range(*map(int, self.process.wait().stdout.split()[2:]))


@pytest.mark.parametrize("options", [[], ["--no-sideband"], ["-o", "-"]])
def test_a_fork_held_up_across_the_attach_is_found_and_named(shell, workload, attach, options):
    target = HeldFork(shell, workload)
    recorder = attach(*FAULTS, *options, "-v", "-p", target.process.pid)
    assert COMPLETE not in recorder.stderr
    child = target.release()
    recorder.wait_for(lambda: COMPLETE in recorder.stderr)
    pages = target.finish()
    assert f"thread {child} may have been begun before lrec" in recorder.wait(0).stderr
    capture = perfdata.load(recorder.stdout_bytes or "perf.data")
    assert [s.tid for s in capture.samples if s.addr in pages] == [child] * PAGES


def test_a_missed_child_is_named_even_at_the_very_end(shell, workload, attach):
    target = HeldFork(shell, workload)
    recorder = attach(*FAULTS, "-p", target.process.pid)
    recorder.send_signal(signal.SIGSTOP)
    child = target.release()
    target.finish()
    recorder.send_signal(signal.SIGINT)
    recorder.send_signal(signal.SIGCONT)
    assert f"thread {child} may have been begun" in recorder.wait(None).stderr


def test_many_sleeping_threads_are_soon_known_not_to_be_forking(threads, attach):
    target = threads(400)
    recorder = attach(*FAULTS, "-v", "-p", target.pid)
    recorder.wait_for(lambda: f"{COMPLETE} 401 threads" in recorder.stderr)
    target.finish()
    recorder.wait(0)


def test_a_thread_that_never_sleeps_is_soon_known_not_to_be_forking(shell, workload, attach):
    busy = shell.start(workload("spin"), 60000)
    recorder = attach("-v", "-e", "cpu-clock", "-F", 99, "-p", busy.pid)
    recorder.wait_for(lambda: f"{COMPLETE} 1 threads" in recorder.stderr)
    busy.close()
    assert "may have been" not in recorder.wait(0).stderr


@pytest.mark.parametrize("events, runs", [("cpu-clock", 3), ("{cpu-clock,cs,faults,dummy}", 20)])
def test_threads_that_vanish_are_no_error(lrec, shell, events, runs):
    churn = ("import threading\nprint(flush=True)\n"
             "while True: threading.Thread(target=int).start()")
    target = shell.start("/usr/bin/python3", "-c", churn)
    target.wait_for(lambda: target.stdout)
    for _ in range(runs):
        done = lrec("-e", events, "-B", "-p", target.pid, "--duration", "1ms")
        assert "threads are left out" not in done.stderr


@pytest.mark.plain
def test_more_ids_than_a_pipe_can_declare(threads, attach, perf):
    count = 8200 // 2 // os.cpu_count() + 50
    needs.that(resource.getrlimit(resource.RLIMIT_NOFILE)[1] > 10000 + 200 * os.cpu_count(),
               "too few descriptors")
    target = threads(count)
    recorder = attach(*FAULTS, "-m", 1024, "-o", "-", "-p", target.pid)
    target.finish()
    Path("stream").write_bytes(recorder.wait(0).stdout_bytes)
    target.assert_each_sampled_once(perfdata.load("stream"))
    assert len(perf.fields("tid", file="stream")) >= PAGES * count


def test_only_the_chosen_threads_are_recorded(threads, attach):
    target = threads(5)
    chosen = target.tids()[1:3]
    recorder = attach(*FAULTS, "-t", ",".join(map(str, chosen)))
    target.finish()
    recorder.wait(0)
    assert target.faults(perfdata.load("perf.data")) == dict.fromkeys(chosen, PAGES)


def test_per_thread_rings(threads, attach):
    target = threads(5)
    recorder = attach(*FAULTS, "-v", "--per-thread", "-p", target.pid)
    target.finish()
    assert "6 rings of" in recorder.wait(0).stderr
    target.assert_each_sampled_once(perfdata.load("perf.data"))


@pytest.mark.parametrize("options, processes", [([], 2), (["-i"], 1), (["--per-thread"], 1)])
def test_children_are_followed_unless_told_not_to(lrec, workload, options, processes):
    lrec(*FAULTS, *options, "sh", "-c", f"{workload('minor_faults')} 10; true")
    assert len({sample.pid for sample in perfdata.load("perf.data").samples}) == processes


def test_the_end_is_noticed_without_pidfds(threads, attach, workload):
    target = threads(2)
    recorder = attach(*FAULTS, "-p", target.pid, via=[workload("refuse"), "pidfd_open"])
    target.finish()
    recorder.wait(0)
    target.assert_each_sampled_once(perfdata.load("perf.data"))


def test_recording_lasts_until_the_last_process_exits(threads, attach):
    first, second = threads(1), threads(1)
    recorder = attach(*FAULTS, "-p", f"{first.pid},{second.pid},{first.pid}")
    first.finish()
    second.finish()
    recorder.wait(0)
    for target in (first, second):
        target.assert_each_sampled_once(perfdata.load("perf.data"))


def test_a_users_processes(threads, attach):
    needs.root()
    user = 2_000_000_000 + os.getpid()
    mine, theirs = threads(2), threads(2, via=["setpriv", f"--reuid={user}"])
    recorder = attach(*FAULTS, "-u", user)
    mine.finish()
    theirs.finish()
    recorder.wait(0)
    capture = perfdata.load("perf.data")
    theirs.assert_each_sampled_once(capture)
    assert {sample.pid for sample in capture.samples} == {theirs.pid}


def test_a_list_of_cpus_samples_there_and_names_tasks_from_everywhere(lrec, workload):
    needs.system_wide()
    elsewhere, there = needs.cpus(2)[:2]
    lrec("-e", "cpu-clock", "-C", there, "--no-prune", "sh", "-c",
         f"taskset -c {elsewhere} {workload('minor_faults')} 1; "
         f"taskset -c {there} {workload('spin')} 20")
    capture = perfdata.load("perf.data")
    assert {sample.cpu for sample in capture.samples} == {there}
    assert any(r.comm == "minor_faults" and r.cpu == elsewhere for r in capture.of("COMM"))


def test_a_filter_keeps_only_what_matches(lrec, perf):
    needs.kernel_samples()
    options = ["-e", "sched:sched_process_exec", "--filter"]
    lrec(*options, 'filename ~ "*true"', "sh", "-c", "/bin/true; /bin/echo; /bin/true",
         tracefs=True)
    assert re.findall(r"filename=(\S+)", perf.script()) == ["/bin/true"] * 2
    assert "rejects the filter 'no == 1'" in lrec(*options, "no == 1", "true", tracefs=True,
                                                  status=129).stderr


def test_the_soft_descriptor_limit_is_raised_for_lrec_alone(threads, lrec):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    done = lrec("-p", threads(30).pid, "sh", "-c", "ulimit -n",
                limits={resource.RLIMIT_NOFILE: (40, hard)})
    assert done.stdout == "40\n"


def test_the_descriptors_needed_are_stated(threads, lrec):
    needs.paranoid(2)
    options = ["-m", 1, "-p", threads(30, nobody=True).pid, "--duration", "1ms"]
    done = lrec(*options, nobody=True, limits={resource.RLIMIT_NOFILE: 40}, status=255)
    needed = int(re.search(r"needs (\d+) file descriptors.* limit is 40", done.stderr)[1])
    lrec(*options, nobody=True, limits={resource.RLIMIT_NOFILE: needed})


@pytest.mark.parametrize("options, status, message", [
    (["-C", "0,8191"], 129, "CPU 8191 is not online"),
    (["-C", ""], 129, "empty"),
    (["-p", "1,x"], 129, "'x' is not a process id"),
    (["-t", "0"], 129, "'0' is not a thread id"),
    (["-p", 2**31 - 1], 255, "there is no process 2147483647"),
    (["-u", "no such"], 129, "there is no user 'no such'"),
    (["-u", 1_999_999_999], 255, "has no running process"),
    (["-a", "-e", "cpu-clock", "-G", "no/such"], 255, "cgroup"),
])
def test_a_bad_target_is_named(lrec, options, status, message):
    assert message in lrec(*options, status=status).stderr
    assert not Path("perf.data").exists()


def test_a_clash_of_targets_is_said(threads, lrec):
    assert "-p overrides -a" in lrec("-a", "-p", threads(1).pid, "--duration", "1ms").stderr
