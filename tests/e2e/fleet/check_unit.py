"""lrec.service under a live systemd, which is process 1 of a container.

That has the machine's /usr to read, and namespaces and a cgroup of its own. It cannot write to
/proc/sys or /sys, has no capability for the clock, modules or devices, and loads no unit but these.
"""
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from containers import bind, container_spec, tmpfs
from harness import ROOT, needs
from harness.production import read_metrics
from made_profile import column
from servers import isolation

UNIT = ROOT / "scripts/lrec.service"
SYSTEMD = "/lib/systemd/systemd"
MANAGER_CAPABILITIES = ["SYS_ADMIN", "SETUID", "SETGID", "SETPCAP", "CHOWN", "FOWNER", "KILL",
                        "DAC_OVERRIDE", "SYS_CHROOT"]
LOG = "[Service]\nStandardOutput=append:/var/lib/log\nRestartSec=100ms\nLimitCORE=0\n"
BUSY = "[Service]\nExecStart=/usr/local/bin/spin 600000\nUser=1000\n"


class Machine:
    def __init__(self, node, programs, drop_in):
        isolation()
        needs.that(os.path.exists(SYSTEMD), "systemd is not installed")
        for folder in "root/etc/units/lrec.service.d", "local/bin", "lib", "run":
            Path(folder).mkdir(parents=True)
        for name in "bin", "sbin", "lib", "lib64":
            Path("root", name).symlink_to(f"usr/{name}")
        for program in programs:
            shutil.copy(program, "local/bin")
        files = {"machine-id": "1" * 32 + "\n",
                 "passwd": "root:x:0:0::/:/bin/sh\nbusy:x:1000:1000::/:/bin/sh\n",
                 "group": "root:x:0:\n", "units/lrec.service": UNIT.read_text(),
                 "units/lrec.service.d/test.conf": LOG + drop_in, "units/busy.service": BUSY,
                 **{f"units/{name}.target": "[Unit]\nDescription=Nothing\n"
                    for name in ("sysinit", "basic", "default")}}
        for name, text in files.items():
            Path("root/etc", name).write_text(text)
        cgroup = node.top / "machine"
        own = re.search(r"^AmbientCapabilities=(.*)", UNIT.read_text(), re.M)[1]
        spec = container_spec(
            "root", [SYSTEMD, "--system", "--log-target=null"],
            env=["container=test", "PATH=/usr/bin", "SYSTEMD_UNIT_PATH=/etc/units",
                 "SYSTEMD_GENERATOR_PATH=/none", "SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/none"],
            capabilities=[*MANAGER_CAPABILITIES, *own.replace("CAP_", "").split()],
            mounts=[bind("/usr", "/usr"), bind("local", "/usr/local"), tmpfs("/tmp"),
                    tmpfs("/var"), tmpfs("/var/tmp"), bind("lib", "/var/lib", False),
                    bind("run", "/run", False),
                    bind(node.seen_by_crun(cgroup), "/sys/fs/cgroup", False)])
        self.node, self.cgroup = node, cgroup
        self.process = node.run(spec, cgroup)
        self.process.wait_for(Path("run/systemd/private").exists, "systemd")

    def systemctl(self, *args):
        done = self.node.enter(self.process, "systemctl", *args, status=None)
        assert done.returncode == 0, "\n".join([repr(done), self.log(), self.node.enter(
            self.process, "systemctl", "status", "lrec", status=None).stdout])
        return done.stdout

    def show(self, name):
        return self.systemctl("show", "--value", "-p", name, "lrec").strip()

    def pid(self):
        """lrec's, as seen from outside."""
        pids = (self.cgroup / "system.slice/lrec.service/cgroup.procs").read_text().split()
        return next(int(pid) for pid in pids if Path(f"/proc/{pid}/comm").read_text() == "lrec\n")

    @staticmethod
    def log():
        return Path("lib/log").read_text() if os.path.exists("lib/log") else ""

    @staticmethod
    def segments():
        return sorted(Path("lib/private/lrec").glob("perf.data.*"))


@pytest.fixture
def boot(node, lrec, workload):
    return lambda drop_in="": Machine(node, [lrec.path, workload("spin")], drop_in)


def test_it_records_units_by_name_within_its_sandbox(boot, lrec):
    machine = boot()
    machine.systemctl("start", "lrec", "busy")
    status = Path(f"/proc/{machine.pid()}/status").read_text()
    assert "Seccomp:\t2" in status and "NoNewPrivs:\t1" in status and "Uid:\t0" not in status
    assert machine.show("MemoryMax").isdigit() and machine.show("CPUQuotaPerSecUSec") != "infinity"

    def has_worked():
        usage = (machine.cgroup / "system.slice/busy.service/cpu.stat").read_text().split()[1]
        return int(usage) > 500_000
    machine.process.wait_for(has_worked)
    machine.systemctl("reload", "lrec")
    machine.process.wait_for(machine.segments)
    assert read_metrics("run/lrec/lrec.prom")["lrec_recording"] == 1
    machine.systemctl("stop", "lrec", "busy")
    assert machine.show("Result") == "success" and len(machine.segments()) == 2
    assert "not permitted" not in machine.log()
    shutil.rmtree("local/bin")
    assert column(lrec, "self", "--container", "busy.service", *machine.segments())["spin_inner"]


def test_the_watchdog_spares_a_recorder_that_runs_and_restarts_one_that_hangs(boot):
    machine = boot("WatchdogSec=3\nTimeoutAbortSec=1\n")
    machine.systemctl("start", "lrec")
    began = int(machine.show("ActiveEnterTimestampMonotonic"))
    machine.process.wait_for(lambda: int(machine.show("WatchdogTimestampMonotonic")) > began + 4e6)
    assert machine.show("NRestarts") == "0"
    os.kill(machine.pid(), signal.SIGSTOP)
    machine.process.wait_for(lambda: "kept the unfinished file" in machine.log())
    assert machine.show("NRestarts") == "1" and len(machine.segments()) == 1


def test_rclone_ships_from_inside_the_sandbox(boot, image, store):
    """With the drop-in of docs/production.md."""
    documented = re.search(r"```ini\n(.*?)```", (ROOT / "docs/production.md").read_text(), re.S)[1]
    machine = boot(documented)
    shutil.copy(image.root / "usr/bin/rclone", "local/bin")
    Path("root/etc/lrec-store.env").write_text("".join(
        f"{name}={value}\n" for name, value in {"RCLONE_CONFIG_STORE_TYPE": "s3",
                                                **store.SECRET}.items()))
    machine.systemctl("start", "lrec")
    machine.systemctl("reload", "lrec")
    machine.process.wait_for(lambda: any(path.stat().st_mode & 0o1000
                                         for path in machine.segments()), "a shipped segment")
    assert store.rclone("lsf", "store:profiles/container").stdout.split() == [
        machine.segments()[0].name]
