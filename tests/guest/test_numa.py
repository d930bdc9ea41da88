"""16 CPUs on two NUMA nodes: the readers of --threads, and the workers that unwind."""
import re
from collections import Counter

import pytest

from harness import perfdata

CPUS = range(16)
FAULTS = "-e page-faults:u -c 1"
NODES = ["0-3,8-11", "4-7,12-15"]
COPY_PAGES = 2 * 256  # of a ring of -m 256
# Shows each reader's CPUs and lrec's memory, once all the readers have gone to sleep.
LOOK = """cat >look <<'END'
readers=$(grep -l lrec-read /proc/$PPID/task/*/comm | sed s/comm/status/)
while grep -q '^State:.[RD]' $readers; do sleep 0.05; done
grep -h Cpus_allowed_list $readers; grep -v file= /proc/$PPID/numa_maps
END"""
one_kernel = pytest.mark.parametrize("kernel", ["host"], indirect=True)


@pytest.fixture(params=["host", "bullseye"], scope="module")
def kernel(request):
    return request.param


@pytest.fixture
def guest(booted, kernel):
    return booted(cpus=len(CPUS), nodes=len(NODES), kernel=kernel)


def look(guest, spec):
    """Returns where the readers may run, and lrec's memory on each node, in copies of a ring."""
    text = guest.run(f"{LOOK}\nlrec -a -e major-faults -m 256 --threads={spec} sh look").stdout
    pages = [sum(map(int, re.findall(rf" N{node}=(\d+)", "".join(
        re.findall(r".* anon=.*", text))))) for node in range(len(NODES))]
    return Counter(re.findall(r"list:\s+(\S+)", text)), [count / COPY_PAGES for count in pages]


@pytest.mark.parametrize("spec, readers", [
    ("numa", NODES), ("1", NODES), ("4", 2 * NODES), ("cpu", list(map(str, CPUS)))])
def test_readers_and_their_copies_are_on_their_rings_nodes(guest, spec, readers):
    found, copies = look(guest, spec)
    assert found == Counter(readers)
    assert min(copies) >= 8


@pytest.mark.parametrize("node", [0, 1])
def test_copies_lie_where_their_reader_runs(guest, node):
    found, copies = look(guest, f"0-15/{NODES[node]}")
    assert found == {NODES[node]: 1}
    assert copies[node] >= 16 > 8 > copies[1 - node]


@one_kernel
@pytest.mark.parametrize("options", ["-a --threads=numa -z", "--sample-cpu --threads"])
def test_readers_bring_every_cpus_samples(guest, perf, options):
    summary = guest.json(f"lrec {options} {FAULTS} -m 8 --summary summary sh -c "
                         "'for i in $(seq 0 15); do taskset -c $i minor_faults 500 & done; wait'\n"
                         "cat summary")
    guest.fetch("perf.data")
    assert summary["lost"]["records"] == 0
    assert len(perfdata.load().samples) == summary["events"][0]["count"]
    assert Counter(row[0] for row in perf.fields("cpu,ip,sym") if row[-1] == "touch_page") == {
        f"[{cpu:03}]": 500 for cpu in CPUS}


@one_kernel
def test_workers_join_in_and_each_chain_is_whole_or_said_to_be_cut(guest):
    """The CPUs take turns in QEMU, so while 16 are busy, lrec's has little time."""
    summary = guest.json(
        f"lrec {FAULTS} --call-graph unwind,4096 -m 4M --summary summary sh -c '"
        "shapes --faults deep 1 30; sleep 1; for i in $(seq 0 15); do "
        "taskset -c $i shapes --faults deep 600 30 & done; wait'; cat summary")
    assert summary["lost"]["records"] == 0
    unwound = summary["stacks"]["unwound"]
    assert unwound["workers"] > 1
    burns = Counter({stack: n for stack, n in guest.stacks().items() if stack.endswith("burn")})
    assert burns.total() == 1 + 16 * 600
    assert burns.pop("main;shape_deep;" + "descend;" * 30 + "burn") > 1000
    assert burns.total() <= unwound["ended_by"]["overload"]
    assert all(re.fullmatch("shapes(;descend)+;burn", stack) for stack in burns)
