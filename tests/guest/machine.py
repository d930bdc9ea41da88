"""A booted arm64 guest that runs shell scripts."""
import base64
import json
import os
import re
import select
import subprocess
import tarfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from image import KERNELS, WORK

TIMEOUT = 300
MEMORY_MIB = 1024
ANSWER = re.compile(rb"@@ (\d+) (\S*) (\S*)\r?\n")
FOLDER = "/tmp/work"


@dataclass
class Done:
    returncode: int
    stdout: str
    stderr: str


@dataclass(frozen=True)
class Spec:
    cpus: int = 2
    nodes: int = 1
    counts_instructions: bool = True
    model: str = "cortex-a57"
    kernel: str = "host"


def numa_options(spec: Spec) -> list[str]:
    """Nodes take turns, four CPUs at a time, so that none is one range."""
    options = []
    for node in range(spec.nodes) if spec.nodes > 1 else ():
        cpus = "".join(f",cpus={n}" for n in range(spec.cpus) if n // 4 % spec.nodes == node)
        options += ["-object", f"memory-backend-ram,id=m{node},size={MEMORY_MIB // spec.nodes}M",
                    "-numa", f"node,memdev=m{node}{cpus}"]
    return options


def disk_options(path: Path) -> list[str]:
    with open(path, "wb") as disk:
        disk.truncate(1 << 30)
    return ["-drive", f"file={path},format=raw,if=none,id={path.name},cache=unsafe",
            "-device", f"virtio-blk-device,drive={path.name}"]


class Machine:
    def __init__(self, folder: Path, spec: Spec) -> None:
        self.spec = spec
        self._disk = folder / "out"
        kernel, = KERNELS[spec.kernel].rglob("vmlinuz-*")
        # Only -icount gives an instruction counter. Below shift=2, its overflows get lost.
        self._qemu = subprocess.Popen([
            "qemu-system-aarch64", "-accel", "tcg,thread=single", "-M", "virt,gic-version=3",
            "-cpu", f"{spec.model},pmu=on", "-smp", str(spec.cpus), "-m", str(MEMORY_MIB),
            *numa_options(spec), *(["-icount", "shift=2"] if spec.counts_instructions else []),
            "-nic", "none", "-display", "none", "-monitor", "none", "-serial", "stdio",
            "-no-reboot", "-kernel", str(kernel), "-initrd", str(WORK / "initrd"),
            "-append", "console=ttyAMA0 loglevel=1 panic=-1 cryptomgr.notests",
            *disk_options(folder / "tmp"), *disk_options(self._disk),  # the last is /dev/vda
        ], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self._answer()

    def close(self) -> None:
        with self._qemu:
            self._qemu.kill()

    def _answer(self) -> Done:
        assert self._qemu.stdout
        console = b""
        deadline = time.monotonic() + TIMEOUT
        while not (answer := ANSWER.search(console)):
            left = max(deadline - time.monotonic(), 0)
            ready = select.select([self._qemu.stdout], [], [], left)[0]
            more = os.read(self._qemu.stdout.fileno(), 65536) if ready else b""
            if not more:
                self.close()
                raise AssertionError(f"the guest gave no answer: {console[-2000:]!r}")
            console += more
        out, err = (base64.b64decode(answer[n]).decode(errors="replace") for n in (2, 3))
        return Done(int(answer[1]), out, err)

    def run(self, script: str, user: str = "root", status: int | None = 0) -> Done:
        """Runs `script` under sh -e in the test's folder, as root, user or other."""
        assert self._qemu.stdin
        lines = base64.encodebytes(f"mkdir -p {FOLDER}; cd {FOLDER}\n{script}\n".encode())
        self._qemu.stdin.write(lines + f". {user}\n".encode())
        done = self._answer()
        assert status in (None, done.returncode), f"{script}\n{done}"
        return done

    def fetch(self, *names: str) -> None:
        """Copies files from the test's folder in the guest to the current folder here."""
        self.run(f"tar cf /dev/vda {' '.join(names)}; sync")
        with tarfile.open(self._disk) as archive:
            for name in names:
                content = archive.extractfile(name)
                assert content
                Path(name).write_bytes(content.read())

    def json(self, script: str) -> Any:
        return json.loads(self.run(script).stdout)

    def stacks(self, *files: str) -> Counter[str]:
        """What the guest's lrec profile reads: each stack's weight, from main on if it has one."""
        stacks: Counter[str] = Counter()
        for line in self.run(f"lrec profile --folded - {' '.join(files)}").stdout.splitlines():
            stack, weight = line.rsplit(" ", 1)
            stacks[re.sub(".*;main;", "main;", stack)] += int(weight)
        return stacks

    def reset(self) -> None:
        """Undoes what a test may change. The settings are the kernel's own defaults."""
        self.run(f"""
            rm -rf {FOLDER}; mkdir -m 777 {FOLDER}
            sysctl -q -w kernel.perf_event_paranoid=2 kernel.kptr_restrict=0 \\
                kernel.perf_event_mlock_kb=516 kernel.perf_cpu_time_max_percent=0
            for switch in $(grep -l 0 /sys/devices/system/cpu/cpu*/online); do
                echo 1 >$switch
            done
        """)
