"""Containers under crun, each in a cgroup of the test's own, and a pod's spec as one of them."""
import json
import os
import re
import signal
import uuid
from pathlib import Path

from harness import needs, wait_until

# As container runtimes have them.
READ_ONLY = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"]
MASKED = ["/proc/acpi", "/proc/kcore", "/proc/keys", "/proc/timer_list", "/sys/firmware"]
# What one runtime's default seccomp profile or another refuses, of the calls that lrec makes.
REFUSED = ["io_uring_setup", "io_uring_enter", "io_uring_register", "bpf", "name_to_handle_at",
           "clone3"]


def bind(source, destination, read_only=True):
    return {"type": "bind", "source": str(Path(source).absolute()), "destination": destination,
            "options": ["bind", "ro" if read_only else "rw"]}


def tmpfs(destination):
    return {"type": "tmpfs", "source": "tmpfs", "destination": destination,
            "options": ["nosuid", "mode=755"]}


def container_spec(root, args, *, env=(), capabilities=(), mounts=(), user=0, host_pid=False):
    """It shares the network namespace of the tests, and can write nothing but its mounts."""
    held = [f"CAP_{name}" for name in capabilities]
    return {
        "ociVersion": "1.0.0",
        "root": {"path": str(Path(root).absolute()), "readonly": True},
        "hostname": "container",
        "process": {"args": list(map(str, args)), "cwd": "/", "env": list(env),
                    "user": {"uid": user, "gid": user}, "noNewPrivileges": True,
                    "rlimits": [{"type": "RLIMIT_CORE", "soft": 0, "hard": 0}],
                    "capabilities": dict.fromkeys(["bounding", "permitted", "effective"], held)},
        "mounts": [{"type": "proc", "source": "proc", "destination": "/proc"}, tmpfs("/dev"),
                   {"type": "sysfs", "source": "sysfs", "destination": "/sys", "options": ["ro"]},
                   *mounts],
        "linux": {"namespaces": [{"type": kind} for kind in
                                 ["mount", "ipc", "uts", "cgroup", *["pid"] * (not host_pid)]],
                  "readonlyPaths": READ_ONLY, "maskedPaths": MASKED},
    }


class Node:
    """What a kubelet and its runtime do, by hand. crun is left no cgroup to manage, since it would
    turn on controllers in the machine's own."""

    name = "node-1"

    def __init__(self, shell):
        needs.mount_namespace()
        needs.system_wide()
        needs.program("crun")
        mounts = Path("/proc/mounts").read_text()
        found = re.search(r"^\S+ (\S+) cgroup2 rw", mounts, re.M)
        needs.that(found and "perf_event" not in mounts, "perf_event is not in cgroup v2")
        self.shell, self.cgroups = shell, Path(found[1])
        own = re.search(r"^0::/(.*)", Path("/proc/self/cgroup").read_text(), re.M)[1]
        self.top = self.cgroups / own / f"lrec-test-{uuid.uuid4()}"
        self.top.mkdir()
        self.state = Path("crun").absolute()
        self.files = Path("node").absolute()  # stands for the node's root
        for folder in "pods", "containers":
            (self.files / "var/log" / folder).mkdir(parents=True)

    def seen_by_crun(self, cgroup):
        """crun knows only a plain cgroup v2 mount, so a hybrid host is shown as one."""
        return Path("/sys/fs/cgroup", cgroup.relative_to(self.cgroups))

    def _crun(self, *args, cgroup):
        return self.shell.start(
            "crun", "--root", self.state, "--cgroup-manager=disabled", *args,
            via=["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"',
                 self.seen_by_crun(cgroup)],
            mounts=[f"mount --bind {self.cgroups} /sys/fs/cgroup"])

    def run(self, spec, cgroup):
        """Returns crun's process, which ends with the container and passes signals on."""
        name = uuid.uuid4().hex
        cgroup.mkdir(parents=True, exist_ok=True)
        Path(name).mkdir()
        Path(name, "config.json").write_text(json.dumps(spec))
        process = self._crun("run", "--no-new-keyring", "--bundle", name, "--pid-file",
                             Path(name, "pid").absolute(), name, cgroup=cgroup)
        process.container = name
        return process

    @staticmethod
    def pid(process):
        path = Path(process.container, "pid")
        return int(process.wait_for(lambda: path.exists() and path.read_text()))

    def enter(self, process, *args, status=0):
        outside = self.top / "exec"
        outside.mkdir(exist_ok=True)
        return self._crun("exec", process.container, *args, cgroup=outside).wait(status)

    def run_pod(self, namespace, pod, container, spec):
        uid, identity = uuid.uuid4(), os.urandom(32).hex()
        logs = f"/var/log/pods/{namespace}_{pod}_{uid}/{container}"
        Path(f"{self.files}{logs}").mkdir(parents=True)
        link = self.files / f"var/log/containers/{pod}_{namespace}_{container}-{identity}.log"
        link.symlink_to(f"{logs}/0.log")
        return self.run(spec, self.top / f"kubepods/burstable/pod{uid}/{identity}")

    def spec_of_pod(self, pod, image, secrets):
        """The OCI spec of a pod's one container, but for its limits and its LSM labels."""
        container, = pod["containers"]
        security = container["securityContext"]
        assert security["capabilities"]["drop"] == ["ALL"] and security["readOnlyRootFilesystem"]
        assert not security["allowPrivilegeEscalation"] and not security.get("privileged")
        env = dict(word.split("=", 1) for word in image.env)
        for source in container["envFrom"]:
            env |= secrets[source["secretRef"]["name"]]
        for variable in container["env"]:
            env[variable["name"]] = variable.get("value") or {"spec.nodeName": self.name}[
                variable["valueFrom"]["fieldRef"]["fieldPath"]]
        args = [re.sub(r"\$\((\w+)\)", lambda name: env[name[1]], arg) for arg in container["args"]]
        volumes = {volume["name"]: self._host_path(**volume["hostPath"])
                   for volume in pod["volumes"]}
        spec = container_spec(
            image.root, [*image.entrypoint, *args], env=map("=".join, env.items()),
            capabilities=security["capabilities"]["add"], user=security["runAsUser"],
            host_pid=pod["hostPID"],
            mounts=[bind(volumes[mount["name"]], mount["mountPath"], mount.get("readOnly", False))
                    for mount in container["volumeMounts"]])
        spec["linux"]["seccomp"] = {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [
            {"names": REFUSED, "action": "SCMP_ACT_ERRNO", "errnoRet": 38}]}
        return spec

    def _host_path(self, path, type):
        if path == "/sys/fs/cgroup":
            return self.seen_by_crun(self.cgroups)
        folder = Path(f"{self.files}{path}")
        if type == "DirectoryOrCreate":
            folder.mkdir(parents=True, exist_ok=True)
        return folder

    def close(self):
        """Ends what is left in the test's cgroups, and removes them."""
        def emptied():
            for procs in self.top.rglob("cgroup.procs"):
                for pid in procs.read_text().split():
                    try:
                        os.kill(int(pid), signal.SIGKILL)
                    except ProcessLookupError:
                        pass
            return "populated 0" in (self.top / "cgroup.events").read_text()
        wait_until(emptied, "the containers to end")
        for folder, _, _ in os.walk(self.top, topdown=False):
            os.rmdir(folder)
