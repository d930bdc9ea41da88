"""Many CPUs, CPUs that come and go, and cgroups: what a test may not arrange on its host."""
import json
import re
from collections import Counter
from pathlib import Path

import pytest

from harness import perfdata

SWITCH = "/sys/devices/system/cpu/cpu1/online"
FAULT_ON_1 = "taskset -c 1 minor_faults 200"
# The pause is for lrec to hear of the CPU.
COME_BACK = f"echo 1 >{SWITCH}; sleep 0.3"


def faults_by_cpu(perf):
    return Counter(int(row[0].strip("[]")) for row in perf.fields("cpu,ip,sym")
                   if row[-1] == "touch_page")


@pytest.mark.parametrize("target", ["-a", "-C 1", "--sample-cpu"])
@pytest.mark.parametrize("starts_online", [True, False])
def test_a_cpu_that_comes_online_is_sampled(guest, perf, target, starts_online):
    if not starts_online:
        guest.run(f"echo 0 >{SWITCH}")
    if not starts_online and target == "-C 1":
        assert "CPU 1 is not online" in guest.run("lrec -C 1 true", status=129).stderr
        return
    first = FAULT_ON_1 if starts_online else f"{COME_BACK}; {FAULT_ON_1}"
    guest.run(f"lrec {target} -e page-faults:u,major-faults:u -c 1 --summary summary "
              f"sh -c '{first}; echo 0 >{SWITCH}; {COME_BACK}; {FAULT_ON_1}'")
    guest.fetch("perf.data", "summary")
    capture = perfdata.load("perf.data")
    assert faults_by_cpu(perf) == {1: 400}
    assert json.loads(Path("summary").read_text())["events"][0]["count"] >= len(capture.samples)


def test_an_ordinary_user_keeps_the_capability_for_a_cpu_that_comes_back(guest, perf):
    guest.run("cp /bin/lrec .; setcap cap_perfmon,cap_ipc_lock,cap_syslog=p lrec\n"
              f"echo 0 >{SWITCH}; mkfifo -m 666 began back\n"
              f"su user -c \"./lrec -a -e cycles:u sh -c 'echo >began; cat back; "
              "taskset -c 1 loop 20'\" &\n"
              f"cat began; {COME_BACK}; echo >back; wait $!")
    guest.fetch("perf.data")
    perfdata.load("perf.data")
    assert {row[0] for row in perf.fields("cpu,ip,sym") if row[-1] == "known_loop"} == {"[001]"}


def test_other_uevents_do_not_wake_an_idle_capture(guest):
    switches = "grep ^voluntary /proc/$PPID/status"
    done = guest.run(f"lrec -a -e major-faults --no-sideband sh -c 'sleep 0.2; {switches}; "
                     "for i in $(seq 40); do echo change >/sys/class/mem/null/uevent; sleep 0.01; "
                     f"done; {switches}'")
    before, after = map(int, re.findall(r"\d+", done.stdout))
    assert after - before < 10


def test_a_cgroup(guest, perf):
    command = ("lrec -a -e page-faults:u -c 1 -G inside sh -c 'minor_faults 100; "
               "echo $$ >/sys/fs/cgroup/inside/cgroup.procs; minor_faults 30'")
    assert "mount -t cgroup2" in guest.run(command, status=255).stderr
    guest.run("mount -t cgroup2 none /sys/fs/cgroup; mkdir /sys/fs/cgroup/inside")
    guest.run(re.search("hand it down: (.*)", guest.run(command, status=255).stderr)[1])
    guest.run(command)
    guest.fetch("perf.data")
    assert faults_by_cpu(perf).total() == 30


@pytest.mark.parametrize("user, target", [("root", "-a"), ("user", "--sample-cpu")])
def test_72_cpus(large_guest, perf, user, target):
    large_guest.run(f"ulimit -l 64; ulimit -Sn 64; lrec {target} -e cycles:u -F 50 "
                    "-e minor-faults/period=1/u "
                    "sh -c 'for i in $(seq 0 71); do taskset -c $i minor_faults 20; done'", user)
    large_guest.fetch("perf.data")
    assert not perfdata.load("perf.data").of("LOST")
    rows = perf.fields("cpu,event,ip,sym")
    assert Counter(row[0] for row in rows if "minor" in row[1] and row[-1] == "touch_page") == {
        f"[{cpu:03}]": 20 for cpu in range(72)}
