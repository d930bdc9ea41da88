"""The DaemonSet: its manifest on a real control plane, and its pod's image under crun."""
import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest
import yaml

from containers import container_spec
from harness import ROOT, needs, perfdata
from harness.production import read_metrics
from made_profile import column
from servers import START_TIMEOUT, Cluster, Store

MANIFEST = ROOT / "scripts/deploy/daemonset.yaml"


def template():
    _, daemonset = yaml.safe_load_all(MANIFEST.read_text())
    return daemonset["spec"]["template"]["spec"]


class Recorder:
    """The DaemonSet's pod on the node."""

    def __init__(self, node, image, *more, pod=None):
        spec = node.spec_of_pod(pod or template(), image, {"lrec-store": Store.SECRET})
        spec["process"]["args"] += more
        self.folder, self.prom = node.files / "var/lib/lrec", node.files / "run/lrec/lrec.prom"
        self.prom.unlink(missing_ok=True)
        self.process = node.run_pod("lrec", "lrec-abcde", "lrec", spec)
        self.pid = node.pid(self.process)
        self.process.wait_for(self.prom.exists, "the recording")

    def metric(self, name):
        return read_metrics(self.prom)[f"lrec_{name}"]

    def switch(self):
        before = self.process.stderr.count("lrec: wrote ")
        os.kill(self.pid, signal.SIGUSR2)
        self.process.wait_for(lambda: self.process.stderr.count("lrec: wrote ") > before)

    def ship_all(self):
        self.switch()
        self.process.wait_for(
            lambda: all(path.stat().st_mode & 0o1000 for path in self.folder.glob("perf.data.*")),
            "every segment to be shipped", START_TIMEOUT)

    def segments(self):
        return {path.name: path.read_bytes() for path in self.folder.glob("perf.data.*")}


def start_app(node, shell, pod, milliseconds):
    """A pod of another user's, whose one file is its program, with a function named after it."""
    Path(pod).mkdir()
    shell.run(needs.program("cc"), "-O1", "-static", "-fno-omit-frame-pointer", "-D_GNU_SOURCE",
              f"-Dspin_inner=work_of_{pod}", "-o", f"{pod}/app", ROOT / "tests/workloads/spin.c")
    os.chown(f"{pod}/app", 1000, 1000)
    os.chmod(f"{pod}/app", 0o500)
    return node.run_pod("shop", pod, "app", container_spec(pod, ["/app", milliseconds], user=1000))


def fetch(store):
    store.rclone("copy", "store:profiles/node-1", "fetched")
    return {path.name: path.read_bytes() for path in Path("fetched").iterdir()}


def test_a_control_plane_makes_a_pod_for_each_node_and_that_pod_ships(shell, node, image, store):
    cluster = Cluster(shell)
    for name, system, taints in [(node.name, "linux", []), ("windows", "windows", []), (
            "control", "linux", [{"key": "node-role.kubernetes.io/control-plane",
                                  "effect": "NoSchedule"}])]:
        Path("node.json").write_text(json.dumps({
            "apiVersion": "v1", "kind": "Node", "spec": {"taints": taints},
            "metadata": {"name": name, "labels": {"kubernetes.io/os": system}}}))
        cluster.kubectl("create", "-f", "node.json")
    cluster.kubectl("apply", "--validate=strict", "--warnings-as-errors", "-f", MANIFEST)

    def pods():
        found = cluster.kubectl("-n", "lrec", "get", "pods", "-o", "json").json()["items"]
        return len(found) >= 2 and found
    made = cluster.controllers.wait_for(pods, "the pods", START_TIMEOUT)
    assert sorted(re.search(r'"values": \["(.*?)"', json.dumps(pod["spec"]["affinity"]))[1]
                  for pod in made) == ["control", node.name]
    assert made[0]["status"]["qosClass"] == "Burstable"
    assert made[0]["spec"]["containers"][0]["resources"]["limits"].keys() == {"cpu", "memory"}

    recorder = Recorder(node, image, pod=made[0]["spec"])
    recorder.ship_all()
    assert fetch(store) == recorder.segments() != {}


def test_other_pods_are_named_elsewhere_after_they_are_gone(lrec, perf, shell, node, image, store):
    early = start_app(node, shell, "early", 600000)
    node.pid(early)
    recorder = Recorder(node, image)
    start_app(node, shell, "late", 500).wait()
    recorder.ship_all()
    os.kill(node.pid(early), signal.SIGKILL)
    os.kill(recorder.pid, signal.SIGTERM)
    recorder.process.wait(128 + signal.SIGTERM)
    assert fetch(store) == recorder.segments() and len(recorder.segments()) == 2
    for gone in "early", "late", node.files:
        shutil.rmtree(gone)

    assert column(lrec, "self", "--by", "host", "fetched").keys() == {node.name}
    assert column(lrec, "self", "--by", "container", "--pod", "shop/*", "fetched").keys() == {
        "shop/early/app", "shop/late/app"}
    for pod, other in ("early", "late"), ("late", "early"):
        functions = column(lrec, "self", "--pod", f"shop/{pod}", "fetched")
        assert functions[f"work_of_{pod}"] > 0 and f"work_of_{other}" not in functions
    for segment in Path("fetched").iterdir():
        perf.report(file=segment, allow=".")

    lrec("profile", "--pod", "shop/*", "--pprof", "out.gz", "fetched")
    pprof = [needs.program("go"), "tool", "pprof", "-symbolize=none"]
    top = shell.run(*pprof, "-top", "-tagfocus=pod=late", "out.gz").stdout
    assert "work_of_late" in top and "work_of_early" not in top
    assert node.name in shell.run(*pprof, "-tags", "out.gz").stdout


def test_every_segment_arrives_though_the_store_is_down_and_lrec_is_killed(node, image, store):
    recorder = Recorder(node, image)
    recorder.ship_all()
    store.stop()
    for _ in range(10):
        recorder.switch()
    os.kill(recorder.pid, signal.SIGKILL)
    recorder.process.wait(128 + signal.SIGKILL)
    recorder = Recorder(node, image)
    for _ in range(9):
        recorder.switch()
    recorder.process.wait_for(lambda: recorder.metric("segments_unshipped") == 20 and
                              recorder.metric("hooks_failed_total"), "the metrics to tell")
    store.start()
    recorder.ship_all()
    arrived = fetch(store)
    assert len(arrived) == 22 and arrived == recorder.segments()
    assert all(perfdata.load(data, unfinished=True).attrs for data in arrived.values())
    assert recorder.metric("segments_deleted_before_hook_total") == 0


def test_the_command_that_ships_has_no_capabilities(node, image):
    recorder = Recorder(node, image, '--ship=grep ^Cap /proc/self/status >&2; : "$1"')
    recorder.ship_all()
    held = dict(re.findall(r"^Cap(\w+):\t(\w+)", recorder.process.stderr, re.M))
    assert [int(held[name], 16) for name in ("Inh", "Prm", "Eff", "Amb")] == [0] * 4


def test_the_probe_tells_a_recorder_that_hangs(node, image):
    probe = template()["containers"][0]["livenessProbe"]["exec"]["command"]
    recorder = Recorder(node, image)
    node.enter(recorder.process, *probe)
    os.kill(recorder.pid, signal.SIGSTOP)
    recorder.process.wait_for(lambda: all(
        ") T " in path.read_text() for path in Path(f"/proc/{recorder.pid}/task").glob("*/stat")))
    os.utime(recorder.prom, (0, 0))
    node.enter(recorder.process, *probe, status=1)


@pytest.mark.parametrize("capability", ["PERFMON", "SETUID", "SETGID"])
def test_it_refuses_to_start_without(node, image, capability):
    pod = template()
    pod["containers"][0]["securityContext"]["capabilities"]["add"].remove(capability)
    spec = node.spec_of_pod(pod, image, {"lrec-store": Store.SECRET})
    assert capability in node.run_pod("lrec", "lrec", "lrec", spec).wait(255).stderr.upper()
