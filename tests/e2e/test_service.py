"""lrec as a service: the unit, readiness, its parent, and metrics."""
import os
import re
import socket
import time
from pathlib import Path

import pytest

from harness import TIMEOUT, needs, perfdata, wait_until
from harness.process import NOBODY, alive, user_seconds
from harness.production import read_metrics, segments, start_ready
from harness.scenes import FAULTS, summary

UNIT = Path(__file__).resolve().parents[2] / "scripts/lrec.service"


@pytest.fixture(autouse=True)
def can_record():
    needs.recording()


def setting(name):
    return re.search(rf"^{name}=(.*)$", UNIT.read_text(), re.M)[1]


def test_systemd_accepts_the_unit(shell):
    needs.program("systemd-analyze")
    done = shell.run("systemd-analyze", "verify", "--man=no", UNIT)
    assert "lrec" not in done.stdout + done.stderr


@pytest.mark.plain
def test_the_units_capabilities_suffice_and_none_reaches_a_hook(lrec, perf, shell, workload):
    needs.root()
    needs.system_wide()
    names = setting("AmbientCapabilities").split()
    capabilities = ",".join("+" + name[4:].lower() for name in names)
    options = re.search(r'LREC_OPTIONS=([^"]*)', UNIT.read_text())[1].split()
    via = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "--no-new-privs",
           f"--inh-caps={capabilities}", f"--ambient-caps={capabilities}",
           f"--bounding-set=-all,{capabilities}"]
    busy = shell.start(workload("spin"), 600000)
    recorder = start_ready(lrec, *options, "--on-segment",
                           'grep ^Cap /proc/self/status >caps; : "$1"', via=via)
    enough = user_seconds(busy.pid) + 0.4
    recorder.wait_for(lambda: user_seconds(busy.pid) > enough)
    recorder.stop()
    mine = perf.script("--pid", busy.pid, "-F", "comm,ip,sym", file=segments()[0])
    assert "spin" in mine and "main" in mine
    held = dict(line.split(":\t") for line in Path("caps").read_text().splitlines())
    assert [int(held[name], 16) for name in ("CapInh", "CapPrm", "CapEff", "CapAmb")] == [0] * 4


@pytest.mark.parametrize("abstract", [False, True])
def test_the_manager_hears_of_readiness_and_only_from_lrec(lrec, scratch, abstract):
    name = str(scratch / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("\0" * abstract + name)
        manager.settimeout(TIMEOUT)
        recorder = lrec.start(*FAULTS, "sh", "-c", 'echo "[$NOTIFY_SOCKET]"; exec sleep 60',
                              env={"NOTIFY_SOCKET": "@" * abstract + name})
        assert manager.recv(64) == b"READY=1" and os.path.exists("perf.data")
        assert recorder.wait_for(lambda: recorder.stdout) == "[]\n"
        recorder.stop()
        assert manager.recv(64) == b"STOPPING=1"


@pytest.mark.parametrize("own", [True, False])
def test_the_watchdog_is_fed_if_it_is_lrecs(lrec, scratch, own):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("notify")
        manager.settimeout(TIMEOUT)
        recorder = lrec.start(*FAULTS, "sh", "-c", 'echo "[$WATCHDOG_USEC]"; exec sleep 60',
                              via=["sh", "-c", f'WATCHDOG_PID={"$$" if own else 1} exec "$@"',
                                   "sh"],
                              env={"NOTIFY_SOCKET": str(scratch / "notify"),
                                   "WATCHDOG_USEC": "150000"})
        if own:
            assert [manager.recv(64) for _ in range(4)].count(b"WATCHDOG=1") >= 3
            assert recorder.wait_for(lambda: recorder.stdout) == "[]\n"
        else:
            assert manager.recv(64) == b"READY=1"
            time.sleep(0.2)
            recorder.stop()
            assert manager.recv(64) == b"STOPPING=1"


def test_exit_with_parent_finishes_the_file(lrec, shell):
    parent = shell.run("sh", "-c", '"$@" & echo $!; until test -e perf.data; do sleep 0.01; done',
                       "sh", lrec.path, *FAULTS, "--exit-with-parent", "--summary=summary.json",
                       "sleep", 60)
    wait_until(lambda: not alive(int(parent.stdout)), "lrec to end")
    assert summary()["ended_by"] == "parent" and perfdata.load().samples


def test_a_parent_that_was_gone_at_the_start_is_noticed(lrec, shell):
    parent = shell.run("sh", "-c", '(until test -e go; do sleep 0.01; done; exec "$@") & echo $!',
                       "sh", lrec.path, *FAULTS, "--exit-with-parent", "--summary=summary.json",
                       "sleep", 600)
    Path("go").touch()
    wait_until(lambda: not alive(int(parent.stdout)), "lrec to end")
    assert summary()["ended_by"] == "parent"


@pytest.mark.parametrize("via", [[], ["sh", "-c", '"$@"; exit', "sh"]], ids=["leader", "member"])
def test_a_living_parent_is_not_taken_for_gone(lrec, via):
    lrec(*FAULTS, "--exit-with-parent", "--summary=summary.json", "--duration=1100ms", "sleep",
         600, via=via)
    assert summary()["ended_by"] == "duration"


def test_an_idle_capture_leaves_its_metrics_alone(lrec):
    recorder = start_ready(lrec, "-e", "dummy", "--no-sideband", "--metrics=lrec.prom",
                           "sleep", 600)
    recorder.wait_for(Path("lrec.prom").exists)

    def unchanged_over_a_tick():
        before = Path("lrec.prom").read_text()
        time.sleep(1.2)
        return Path("lrec.prom").read_text() == before

    recorder.wait_for(unchanged_over_a_tick)
    recorder.stop()
    assert read_metrics()["lrec_recording"] == 0


@pytest.mark.threads
def test_metrics_stay_current_and_are_replaced_whole(lrec, workload):
    recorder = start_ready(lrec, "-e", "page-faults/name='a\"b'/", "-c", 1, "--metrics=lrec.prom",
                           "--summary=summary.json", workload("paced_faults"), 10 ** 8, 2)
    recorder.wait_for(Path("lrec.prom").exists)
    samples = r'lrec_samples_total{event="a\"b",index="0"}'
    with open("lrec.prom") as first:
        text = first.read()
        recorder.wait_for(lambda: read_metrics()[samples] > 200)
        first.seek(0)
        assert first.read() == text
    assert read_metrics()["lrec_recording"] == 1
    recorder.stop()
    final = read_metrics()
    assert final["lrec_recording"] == final["lrec_lost_records_total"] == 0
    assert final[samples] == summary()["samples"]
    assert final["lrec_written_bytes_total"] == os.path.getsize("perf.data")
    assert final["lrec_cpu_seconds_total"] > 0 and final["lrec_resident_memory_bytes"] > 1e6
