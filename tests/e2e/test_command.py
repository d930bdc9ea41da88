"""The recorded command: its status, what it inherits, and how signals end it and lrec."""
import os
import resource
import signal
import time
from pathlib import Path

import pytest

from harness import needs, perfdata, wait_until
from harness.process import alive
from harness.scenes import FAULTS, IO_MODES, start_waiting

NOTE_TERM = "trap 'touch terminated; exit 9' TERM"
IDLE = "while :; do sleep 0.05; done"


@pytest.fixture(autouse=True)
def recording():
    needs.recording()


@pytest.mark.parametrize("status", [0, 1, 42, 127])
def test_the_status_is_the_commands(lrec, status):
    lrec(*FAULTS, "sh", "-c", f"exit {status}", status=status)
    assert perfdata.load().samples


def test_a_command_killed_by_a_signal_shows_in_the_status(lrec):
    done = lrec(*FAULTS, "sh", "-c", "kill -USR1 $$", status=None)
    assert done.returncode in (-signal.SIGUSR1, 128 + signal.SIGUSR1)
    assert perfdata.load().samples


def test_a_recording_failure_is_255(lrec, workload):
    lrec("touch", "ran", status=255, via=[workload("refuse"), "perf_event_open"])
    assert not os.listdir()


def test_the_command_keeps_its_descriptors(lrec, shell):
    Path("input").write_text("hello\n")
    script = ["sh", "-c", "cat; ls /proc/$$/fd; echo to-stderr >&2"]
    with open("input") as direct, open("input") as recorded, open("extra", "w") as extra:
        expected = shell.run(*script, stdin=direct, pass_fds=[extra.fileno()])
        done = lrec("-q", *FAULTS, *script, stdin=recorded, pass_fds=[extra.fileno()])
    assert (done.stdout, done.stderr) == (expected.stdout, "to-stderr\n")


@pytest.mark.plain
def test_closed_descriptors_stay_closed_and_spoil_nothing(lrec):
    lrec(*FAULTS, "sh", "-c", "! test -e /proc/$$/fd/0 -o -e /proc/$$/fd/1 -o -e /proc/$$/fd/2",
         via=["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"])
    assert perfdata.load().samples


@pytest.mark.plain
def test_the_command_keeps_its_limits(lrec, shell):
    limits = {resource.RLIMIT_NOFILE: (200, 900), resource.RLIMIT_MEMLOCK: (32768, 65536)}
    command = ["cat", "/proc/self/limits"]
    assert lrec(*command, limits=limits).stdout == shell.run(*command, limits=limits).stdout


@pytest.mark.parametrize("ignore", [
    [], [signal.SIGINT, signal.SIGHUP, signal.SIGPIPE, signal.SIGCHLD, signal.SIGTERM]])
def test_the_command_keeps_its_signal_dispositions(lrec, shell, ignore):
    command = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
    assert lrec(*command, ignore=ignore).stdout == shell.run(*command, ignore=ignore).stdout


@pytest.mark.threads
@pytest.mark.parametrize("io", IO_MODES)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_finishes_the_file_and_is_raised_again(lrec, number, io):
    recorder, pid = start_waiting(lrec, f"--io={io}", *FAULTS, before=NOTE_TERM, then=IDLE)
    recorder.stop(number)
    assert perfdata.load().samples and "page-faults" in recorder.stderr
    assert Path("terminated").exists() and not alive(pid)


def test_control_c_reaches_both(lrec):
    recorder, _ = start_waiting(lrec, *FAULTS)
    os.killpg(recorder.pid, signal.SIGINT)
    recorder.wait(-signal.SIGINT)
    assert perfdata.load().samples


def test_nohup_is_honoured(lrec):
    recorder, _ = start_waiting(lrec, *FAULTS, via=["nohup"],
                                then="until test -e go; do sleep 0.05; done; exit 7")
    recorder.send_signal(signal.SIGHUP)
    time.sleep(0.2)
    Path("go").touch()
    recorder.wait(7)


def test_sigint_works_in_a_background_job(lrec):
    recorder, _ = start_waiting(lrec, *FAULTS, ignore=[signal.SIGINT, signal.SIGQUIT])
    recorder.stop(signal.SIGINT)
    assert perfdata.load().samples


def test_duration_ends_the_command_and_gives_0(lrec):
    done = lrec(*FAULTS, "--duration", "100ms", "sleep", 600)
    assert "still running" not in done.stderr
    assert not any(alive(sample.pid) for sample in perfdata.load().samples)


def test_a_stubborn_command_is_named_and_left(lrec):
    recorder, pid = start_waiting(lrec, *FAULTS, before="trap '' TERM")
    start = time.monotonic()
    recorder.stop(signal.SIGTERM)
    assert time.monotonic() - start >= 5
    assert str(pid) in recorder.stderr and alive(pid)
    assert perfdata.load().samples


def test_a_stopped_command_has_not_ended(lrec):
    recorder, pid = start_waiting(lrec, *FAULTS, then="kill -STOP $$; exit 5")
    wait_until(lambda: "\nState:\tT" in Path(f"/proc/{pid}/status").read_text())
    time.sleep(0.1)
    assert recorder.running()
    os.kill(pid, signal.SIGCONT)
    recorder.wait(5)


def test_the_commands_orphans_are_not_awaited(lrec):
    assert alive(int(lrec(*FAULTS, "sh", "-c", "sleep 100 & echo $!").stdout))
