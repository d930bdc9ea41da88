"""Debian's kernel at each paranoid level, and whether each fix that lrec prints really works."""
import json
import re

import pytest

from harness import perfdata

NEEDS = {  # the highest level that allows each recording
    "-e cycles:u loop 1": 2,
    "-e cycles:k loop 1": 1,
    "-a -e cycles loop 1": 0,
    "-a -e sched:sched_switch true": -1,
}


def fixes(text):
    """Each line's command, which follows its purpose."""
    return re.findall(r"(?:^\s*|: )(sudo .*)", text, re.M)


def set_level(guest, level):
    guest.run(f"sysctl kernel.perf_event_paranoid={level}")


@pytest.fixture
def readable_tracefs(guest):
    guest.run("mount -o remount,mode=755,gid=1000 /sys/kernel/tracing")
    yield
    guest.run("mount -o remount,mode=700,gid=0 /sys/kernel/tracing")


@pytest.mark.parametrize("level", [4, 3, 2, 1, 0, -1])
def test_each_level_allows_its_share_and_the_sysctl_fix_the_rest(guest, readable_tracefs, level):
    for options, needed in NEEDS.items():
        set_level(guest, level)
        allowed = level <= needed
        done = guest.run(f"lrec {options}", "user", status=0 if allowed else 255)
        if not allowed:
            assert fixes(done.stderr)[0] == f"sudo sysctl kernel.perf_event_paranoid={needed}"
            guest.run(fixes(done.stderr)[0])
            guest.run(f"lrec {options}", "user")


def test_debians_default_refuses_even_the_capability(guest):
    set_level(guest, 3)
    guest.run("cp /bin/lrec .; setcap cap_perfmon,cap_ipc_lock,cap_syslog=p lrec")
    done = guest.run("./lrec loop 1", "user", status=255)
    assert "Debian's default" in done.stderr and "setcap" not in done.stderr
    assert fixes(done.stderr)[0] == "sudo sysctl kernel.perf_event_paranoid=2"
    guest.run(fixes(done.stderr)[0])
    guest.run("./lrec -a loop 1", "user")
    guest.run("rm perf.data; lrec loop 1")


def test_call_chains_without_privilege(guest, perf):
    done = guest.run("ulimit -l 64; lrec -g spin 50; lrec -g -e cycles:u -o asked true", "user")
    assert done.stderr.count("user space only") == 1
    guest.fetch("perf.data")
    assert "spin_outer" in perf.script()


@pytest.mark.parametrize("options", ["-a loop 5", "-p 1 --duration 10ms"])
def test_the_setcap_fix_works_for_one_group(guest, options):
    guest.run("cp /bin/lrec 'odd name'")
    command = f"ulimit -l 64; './odd name' {options}"
    guest.run(fixes(guest.run(command, "user", status=255).stderr)[-1])
    assert "user space only" not in guest.run(command, "user").stderr
    guest.run(command, "other", status=126)
    status = guest.run("'./odd name' -a cat /proc/self/status", "user").stdout
    assert {int(bits, 16) for bits in re.findall(r"Cap(?:Inh|Prm|Eff|Amb):\t(\w+)", status)} == {0}


def test_the_locked_memory_fix_works(guest):
    command = "ulimit -l 64; lrec -m 1024 loop 1"
    done = guest.run(command, "user")
    assert "(-m 128), not 4" in done.stderr
    guest.run(fixes(done.stderr)[0])
    assert "locked-memory" not in guest.run(command, "user").stderr


def test_the_descriptor_fix_works(guest):
    done = guest.run("ulimit -n 20; lrec true", "user", status=255)
    guest.run(f"ulimit -n 20; {fixes(done.stderr)[0]}; su user -c 'lrec true'")


def test_the_tracefs_fix_works(guest):
    set_level(guest, -1)
    command = "lrec -e sched:sched_switch true"
    try:
        guest.run(fixes(guest.run(command, "user", status=255).stderr)[0])
        guest.run(command, "user")
    finally:
        guest.run("mount -o remount,mode=700,gid=0 /sys/kernel/tracing")


@pytest.mark.parametrize("restriction", [0, 1, 2])
@pytest.mark.parametrize("program, user", [("lrec", "root"), ("lrec", "user"), ("./lrec", "user")])
def test_kernel_addresses_at_each_restriction(guest, restriction, program, user):
    def kernel_is_mapped():
        guest.run(f"{program} -e page-faults -c 1 true", user)
        guest.fetch("perf.data")
        return any(record.start for record in perfdata.load("perf.data").of("MMAP"))

    guest.run("cp /bin/lrec .; setcap cap_perfmon,cap_ipc_lock,cap_syslog=p lrec\n"
              f"sysctl kernel.kptr_restrict={restriction} kernel.perf_event_paranoid=1")
    visible = restriction <= (0 if (program, user) == ("lrec", "user") else 1)
    check = json.loads(guest.run(f"{program} doctor --json", user).stdout)["checks"]
    assert (check["kernel_symbols"]["status"] == "ok") == visible == kernel_is_mapped()
    if not visible:
        guest.run(fixes(check["kernel_symbols"]["fix"])[0])
        assert kernel_is_mapped()
