"""The recorder keeps labels, and the kubelet's names for real cgroups that are soon gone."""
import os
import shutil
import sys
import uuid
from pathlib import Path

import pytest

from harness import needs, perfdata
from harness.appendix import CONTAINERS
from made_profile import column

# Arguments: the cgroup of all pods, a pod's uid, its name, a container's id, and the command.
KUBELET = """set -e
top=cg/$1 pod=cg/$1/pod$2 folder=log/pods/shop_$3_$2 link=log/containers/$3_shop_app-$4.log id=$4
shift 4
trap 'rmdir $pod/$id $pod $top' EXIT
mkdir -p $pod/$id $folder
sh -c 'echo $$ >$0/cgroup.procs && exec "$@"' $pod/$id "$@"
ln -s $folder/app/0.log $link
[ -n "$KEEP" ] || rm -r $link $folder
"""


@pytest.fixture
def record(lrec, workload):
    needs.root()
    needs.recording()
    mounts = Path("/proc/mounts").read_text()
    needs.that("cgroup2" in mounts and "perf_event" not in mounts, "perf_event is not in cgroup v2")
    Path("kubelet").write_text(KUBELET)
    Path("cg").mkdir()

    def run(*options, between="true", command=None, **more):
        pods = [f"sh kubelet lrec-test-{uuid.uuid4()} {uuid.uuid4()} {name} {os.urandom(32).hex()} "
                f"{workload('minor_faults')} 300" for name in ("web-1", "web-2")]
        script = f"mkdir -p log/containers && {pods[0]} && {between} && {pods[1]}"
        # A ring holds every sample, however late it is drained.
        return lrec("-m", "4M", "--all-cgroups", "--kubelet-logs", "log", "-e", "page-faults:u",
                    "-c", 1, *options, *(command or ["sh", "-c", script]),
                    mounts=["mount -t cgroup2 none cg"], **more)
    return run


def make_logs():
    Path("log/pods/other_idle_1234").mkdir(parents=True)
    Path("log/containers").mkdir()


def assert_named(lrec, *files):
    shutil.rmtree("log", ignore_errors=True)
    found = column(lrec, "samples", "--by", "container", "--pod", "shop/*", *files)
    assert found.keys() == {"shop/web-1/app", "shop/web-2/app"} and min(found.values()) >= 300


@pytest.mark.threads
@pytest.mark.parametrize("options", [[], ["-z", "--call-graph", "unwind,128"], ["--overwrite"]])
def test_names_outlive_their_pods(lrec, perf, record, options):
    make_logs()
    Path("out").mkdir()
    record(*options, "-o", "out/perf.data")
    assert_named(lrec, "out")
    for path in Path("out").iterdir():
        assert b"idle" not in perfdata.load(path).appendix[CONTAINERS]
        perf.report(file=path)


def test_each_segment_has_its_own(lrec, record):
    make_logs()
    Path("out").mkdir()
    record("--switch-output", "-o", "out/p", "--label", "zone=a", "--label", "zone=b=c",
           between="kill -USR2 $PPID && until [ -e out/p.2* ]; do sleep 0.05; done")
    first, second = sorted(Path("out").iterdir())
    for path, pod, other in (first, b"web-1", b"web-2"), (second, b"web-2", b"web-1"):
        names = perfdata.load(path).appendix[CONTAINERS]
        assert pod in names and other not in names
        assert lrec("inspect", "--json", path).json()["labels"] == {"zone": "b=c"}
    assert_named(lrec, "out")


# Arguments: the cgroup of a pod's container, and the command to run there once more cgroups have
# come and gone than lrec remembers, and a new segment has begun.
CHURN = """import os, pathlib, signal, subprocess, sys, time
own = pathlib.Path(sys.argv[1])
own.mkdir(parents=True)
try:
    for number in range(6200):
        os.mkdir(f"{own}/brief{number}")
        os.rmdir(f"{own}/brief{number}")
    os.kill(os.getppid(), signal.SIGUSR2)
    while not list(pathlib.Path("out").glob("p.2*")):
        time.sleep(0.05)
    subprocess.run(["sh", "-c", 'echo $$ >$0/cgroup.procs && exec "$@"', *sys.argv[1:]])
finally:
    for cgroup in own, own.parent, own.parent.parent:
        cgroup.rmdir()
"""


def test_a_pod_keeps_its_name_while_other_cgroups_come_and_go(lrec, record, workload):
    uid, container = uuid.uuid4(), os.urandom(32).hex()
    make_logs()
    Path(f"log/pods/shop_old_{uid}").mkdir()
    Path(f"log/containers/old_shop_app-{container}.log").touch()
    Path("out").mkdir()
    record("--switch-output", "-o", "out/p", command=[
        sys.executable, "-c", CHURN, f"cg/lrec-test-{uid}/pod{uid}/{container}",
        workload("minor_faults"), 300])
    last = max(Path("out").iterdir())
    assert column(lrec, "samples", "--by", "container", last).get("shop/old/app", 0) >= 300
    assert 2048 <= sum("/brief" in record.path
                       for record in perfdata.load(last).of("CGROUP")) <= 4096


def test_a_pipe_is_named_by_its_end(lrec, shell, record):
    make_logs()
    Path("pipe").write_bytes(record("-z", "-o", "-").stdout_bytes)
    assert_named(lrec, "pipe")
    done = shell.run("sh", "-c", 'cat pipe | "$0" profile --by pod --container app -', lrec.path)
    assert "shop/web-1" in done.stdout and "shop/web-2" in done.stdout


@pytest.mark.threads
def test_a_kubelet_that_starts_later(lrec, record):
    record(env={"KEEP": "1"})
    assert_named(lrec)


def test_missing_logs_are_reported(record):
    assert "will lack names" in record("--kubelet-logs", "absent").stderr


@pytest.mark.parametrize("label", ["zone", "zone=", "=a", "a-b=c", "1a=b", "pod=x"])
def test_bad_labels(lrec, label):
    lrec("--label", label, "true", status=129)
