"""An S3 store and a Kubernetes control plane on the tests' own loopback, with fixed credentials."""
import json
import os
import socket
from pathlib import Path

from harness import ROOT, needs

WORK = Path(os.environ.get("LREC_FLEET", ROOT / "build-fleet"))
START_TIMEOUT = 180


def tool(name):
    found = [path for path in (WORK / "tools/bin" / name, WORK / "promtool/usr/bin" / name)
             if path.exists()]
    needs.that(found, f"{name} has not been downloaded")
    return found[0]


def isolation():
    needs.that([name for _, name in socket.if_nameindex()] == ["lo"],
               "not in a network namespace of its own, which scripts/test --fleet makes as root")


def bare(**variables):
    """A launcher that passes on no proxy, credential or configuration of the user's."""
    return ["env", "-i", "PATH=/usr/bin:/bin", f"HOME={os.environ['HOME']}",
            *(f"{name}={value}" for name, value in variables.items())]


class Store:
    """SeaweedFS's S3, and the image's rclone as its client."""

    SECRET = {"BUCKET": "profiles", "RCLONE_CONFIG_STORE_PROVIDER": "SeaweedFS",
              "RCLONE_CONFIG_STORE_ENDPOINT": "http://127.0.0.1:8333",
              "RCLONE_CONFIG_STORE_ACCESS_KEY_ID": "lrec-test",
              "RCLONE_CONFIG_STORE_SECRET_ACCESS_KEY": "lrec-test-secret"}

    def __init__(self, shell, image):
        isolation()
        self.shell, self.program, self.server = shell, image.root / "usr/bin/rclone", None
        Path("weed").mkdir()
        Path("s3.json").write_text(json.dumps({"identities": [{
            "name": "test", "actions": ["Admin", "Read", "Write", "List"],
            "credentials": [{"accessKey": "lrec-test", "secretKey": "lrec-test-secret"}]}]}))
        self.start()

    def rclone(self, *args, status=0):
        return self.shell.run(self.program, "--retries=1", "--low-level-retries=1", *args,
                              status=status, via=bare(RCLONE_CONFIG="/dev/null",
                                                      RCLONE_CONFIG_STORE_TYPE="s3", **self.SECRET))

    def start(self):
        self.server = self.shell.start(
            tool("weed"), "server", "-dir=weed", "-ip=127.0.0.1", "-ip.bind=127.0.0.1",
            "-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=64",
            "-volume.max=32", "-volume.preStopSeconds=0", "-s3", "-s3.config=s3.json",
            "-s3.port.iceberg=0", via=bare(TMPDIR=Path("weed").absolute()))

        def takes_files():
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", 8333)):
                    return False
            return not self.rclone("copyto", "-I", "s3.json", "store:profiles/probe",
                                   status=None).returncode
        self.server.wait_for(takes_files, "the store", START_TIMEOUT)

    def stop(self):
        self.server.close()


class Cluster:
    """etcd, the API server, and the controllers that turn a DaemonSet into pods. No kubelet."""

    def __init__(self, shell):
        isolation()
        needs.program("openssl")
        self.shell = shell
        shell.run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test",
                  "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "key", "-out", "cert")
        Path("tokens").write_text("lrec-test,admin,admin,system:masters\n")
        Path("kubeconfig").write_text(json.dumps({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": "https://127.0.0.1:6443",
                                                      "certificate-authority": "cert"}}],
            "users": [{"name": "test", "user": {"token": "lrec-test"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]}))
        etcd = "http://127.0.0.1:2379"
        shell.start(tool("etcd"), "--data-dir=etcd", f"--listen-client-urls={etcd}",
                    f"--advertise-client-urls={etcd}", "--listen-peer-urls=http://127.0.0.1:2380",
                    via=bare())
        self.server = shell.start(
            tool("kube-apiserver"), f"--etcd-servers={etcd}", "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
            "--tls-cert-file=cert", "--tls-private-key-file=key", "--token-auth-file=tokens",
            "--authorization-mode=RBAC", "--service-account-issuer=test",
            "--service-account-key-file=cert", "--service-account-signing-key-file=key",
            "--service-cluster-ip-range=10.0.0.0/24", via=bare())

        def ready():
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", 6443)):
                    return False
            return not self.kubectl("get", "--raw=/readyz", status=None).returncode
        self.server.wait_for(ready, "the API server", START_TIMEOUT)
        self.controllers = shell.start(
            tool("kube-controller-manager"), "--kubeconfig=kubeconfig", "--leader-elect=false",
            "--secure-port=0", "--controllers=daemonset,serviceaccount",
            "--flex-volume-plugin-dir=plugins", via=bare())

    def kubectl(self, *args, status=0):
        return self.shell.run(tool("kubectl"), "--kubeconfig=kubeconfig", *args, status=status,
                              via=bare())
