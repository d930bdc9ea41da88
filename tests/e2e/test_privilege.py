"""Recording without privilege, with file capabilities, and where nothing is allowed."""
import errno
import os
import re
import resource
import shutil
from pathlib import Path

import pytest

from harness import needs, perfdata
from harness.process import NOBODY

SMALL_MEMLOCK = {resource.RLIMIT_MEMLOCK: 64 * 1024}
PERFMON_IPC_LOCK_SYSLOG = 1 << 38 | 1 << 14 | 1 << 34

# All of a user's captures draw on one allowance of locked memory.
pytestmark = pytest.mark.alone


@pytest.fixture
def unprivileged():
    needs.recording()
    needs.paranoid(2)


def capabilities(status):
    return {name: int(bits, 16) for name, bits in re.findall(r"Cap(\w+):\t(\w+)", status)}


@pytest.mark.parametrize("stacks", [[], ["-g"], ["--call-graph", "dwarf"]])
def test_own_command_is_recorded_in_user_space(unprivileged, lrec, perf, workload, stacks):
    done = lrec("-e", "cpu-clock", *stacks, workload("spin"), 30, nobody=True,
                limits=SMALL_MEMLOCK)
    assert done.stderr.count("recording user space only") == 1
    assert perf.evlist()[0].startswith("cpu-clock:u:")
    assert ["spin_inner"] in [words[1:] for words in perf.fields("ip,sym")]


def test_a_fallback_that_silences_an_event_is_said(unprivileged, lrec):
    assert "context-switches:u cannot fire" in lrec("-e", "context-switches", "true",
                                                    nobody=True).stderr


@pytest.mark.parametrize("options, cause, level", [
    (["-a"], "recording whole CPUs needs CAP_PERFMON", 0),
    (["-e", "cpu-clock:k"], "recording the kernel needs CAP_PERFMON", 1),
    (["--phys-data", "-e", "page-faults:u"], "recording physical addresses needs", 1),
])
def test_a_refusal_names_the_level_needed(unprivileged, lrec, options, cause, level):
    done = lrec(*options, "true", nobody=True, status=255)
    assert cause in done.stderr and "user space only" not in done.stderr
    assert f"sudo sysctl kernel.perf_event_paranoid={level}\n" in done.stderr
    assert f"setcap cap_perfmon,cap_ipc_lock,cap_syslog=p {lrec.path}\n" in done.stderr


@pytest.mark.parametrize("mode", [[], ["--per-thread"]])
def test_another_users_process_is_named(unprivileged, lrec, shell, mode):
    needs.root()
    theirs = shell.start("sleep", 60)
    done = lrec(*mode, "-p", theirs.pid, nobody=True, status=255)
    assert f"process {theirs.pid} belongs to another user (root)" in done.stderr
    assert "paranoid" not in done.stderr


def test_a_ring_that_is_too_large_shrinks_to_the_largest_that_fits(unprivileged, lrec, workload):
    def shrunk(size):
        said = lrec("-v", "-m", size, workload("spin"), 20, nobody=True,
                    limits=SMALL_MEMLOCK).stderr
        assert perfdata.load("perf.data").samples
        return re.search(r"locked-memory limit leaves room only for rings of (.*) \(-m (\d+)\), "
                         r"not (.*), so .*perf_event_mlock_kb=\d+\n(?s:.*) rings of \1\n", said)

    asked = shrunk("16M")
    assert asked[3].startswith("16")
    assert not shrunk(asked[2]) and shrunk(2 * int(asked[2]))[2] == asked[2]


def test_no_room_for_the_smallest_ring_is_an_error(unprivileged, lrec):
    needs.that(needs.sysctl("kernel.perf_event_mlock_kb") == 516, "perf_event_mlock_kb was changed")
    first = lrec.start("-o", "first", "sh", "-c", "touch began; sleep 60", nobody=True)
    first.wait_for(Path("began").exists)
    done = lrec("-m", 4096, "--call-graph", "dwarf,65528", "true", status=255, nobody=True,
                limits=SMALL_MEMLOCK)
    assert "locked-memory limit" in done.stderr and "'ulimit -l' (64" in done.stderr


def test_the_default_ring_shrinks_beside_another_capture(unprivileged, lrec, shell, workload):
    needs.that(needs.sysctl("kernel.perf_event_mlock_kb") == 516, "perf_event_mlock_kb was changed")
    first = lrec.start("-o", "first", "sh", "-c", "touch began; sleep 60", nobody=True)
    first.wait_for(Path("began").exists)
    done = lrec("-e", "cpu-clock", workload("spin"), 20, nobody=True,
                limits={resource.RLIMIT_MEMLOCK: 64 * 1024 * os.cpu_count()})
    assert "leaves room only for rings of 32" in done.stderr
    assert perfdata.load("perf.data").samples


@pytest.fixture
def capable(unprivileged, lrec, shell, scratch):
    """A copy of lrec, set up by the recipe in docs/permissions.md."""
    needs.root()
    needs.plain_build()
    needs.system_wide()
    needs.that(not os.statvfs(scratch).f_flag & os.ST_NOSUID, "the folder is mounted nosuid")
    copy = shutil.copy(lrec.path, scratch / "lrec")
    os.chown(copy, 0, NOBODY)
    os.chmod(copy, 0o750)
    shell.run(needs.program("setcap"), "cap_perfmon,cap_ipc_lock,cap_syslog=p", copy)
    return copy


@pytest.mark.plain
@pytest.mark.parametrize("target", [[], ["-a"]])
def test_file_capabilities_are_used_lowered_and_kept_from_the_command(capable, shell, workload,
                                                                      perf, target):
    # Synthesis and the exec are over by the time the spinning is.
    script = f"{workload('spin')} 50; cat /proc/$$/status >child; cat /proc/$PPID/task/*/status"
    done = shell.run(capable, *target, "-e", "cpu-clock", "-m", 1024, "sh", "-c", script,
                     nobody=True, limits=SMALL_MEMLOCK)
    assert "user space only" not in done.stderr
    threads = [capabilities(status) for status in done.stdout.split("Name:")[1:]]
    assert (threads[0]["Prm"], threads[0]["Eff"]) == (PERFMON_IPC_LOCK_SYSLOG, 0)
    child = capabilities(Path("child").read_text())
    assert [child[name] for name in ("Inh", "Prm", "Eff", "Amb")] == [0] * 4
    assert "spin_inner" in perf.script("--comms=spin", "-F", "comm,ip,sym", allow=".")


@pytest.mark.plain
@pytest.mark.parametrize("args", ["inspect", "profile", "prune -o out", "repair -o out"])
def test_a_reader_sheds_its_capabilities_before_it_opens_anything(capable, shell, args):
    os.mkfifo("in")
    os.chmod("in", 0o666)
    reader = shell.start(capable, *args.split(), "in", nobody=True)
    with open("in", "wb"):
        held = capabilities(Path(f"/proc/{reader.pid}/status").read_text())
    assert [held[name] for name in ("Inh", "Prm", "Eff", "Amb")] == [0] * 4
    reader.wait(255)


@pytest.mark.plain
def test_prune_unwinds_only_through_what_its_user_may_read(capable, lrec, shell, workload):
    shell.run(needs.program("setcap"), "cap_dac_read_search,cap_sys_ptrace=p", capable)
    secret = shutil.copy(workload("spin"), "secret")
    os.chmod(secret, 0o700)
    lrec("-N", "-e", "cpu-clock:u", "--call-graph", "dwarf", "./secret", 20)
    os.chmod("perf.data", 0o644)
    said = shell.run(capable, "prune", "--unwind", "perf.data", "-o", "out", nobody=True).stderr
    assert "/secret" in said
    os.chmod(secret, 0o755)
    said = shell.run(capable, "prune", "--unwind", "perf.data", "-o", "out", nobody=True).stderr
    assert "/secret" not in said


@pytest.mark.plain
def test_ambient_capabilities_do_not_reach_the_command(unprivileged, lrec, workload):
    needs.root()
    needs.system_wide()
    service = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups",
               "--inh-caps=+cap_38,+ipc_lock", "--ambient-caps=+cap_38,+ipc_lock"]
    done = lrec("-a", "-e", "major-faults", "cat", "/proc/self/status", via=service)
    child = capabilities(done.stdout)
    assert [child[name] for name in ("Inh", "Prm", "Eff", "Amb")] == [0] * 4


@pytest.mark.parametrize("code", [errno.EPERM, errno.ENOSYS])
def test_a_seccomp_filter_gets_dockers_fix(lrec, workload, code):
    done = lrec("true", via=[workload("refuse"), f"perf_event_open={code}"], status=255)
    assert "seccomp filter" in done.stderr and "docker run --cap-add PERFMON" in done.stderr
    assert "paranoid" not in done.stderr


@pytest.mark.parametrize("level, distribution", [(3, "Debian"), (4, "Ubuntu")])
def test_a_distributions_level_gets_its_own_fix(lrec, workload, level, distribution):
    """The level is faked here. The guest tests run Debian's real kernel."""
    Path("level").write_text(f"{level}\n")
    done = lrec("true", via=[workload("refuse"), f"perf_event_open={errno.EACCES}"], status=255,
                mounts=["mount --bind level /proc/sys/kernel/perf_event_paranoid"])
    assert f"is {level}, {distribution}'s default" in done.stderr
    assert "sudo sysctl kernel.perf_event_paranoid=2\n" in done.stderr
    assert "setcap" not in done.stderr and "docker" not in done.stderr
