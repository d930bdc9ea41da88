"""A booted arm64 guest that runs shell scripts."""
import base64
import os
import re
import select
import subprocess
import tarfile
import time
from dataclasses import dataclass
from pathlib import Path

from image import WORK

TIMEOUT = 300
ANSWER = re.compile(rb"@@ (\d+) (\S*) (\S*)\r?\n")
FOLDER = "/tmp/work"


@dataclass
class Done:
    returncode: int
    stdout: str
    stderr: str


class Machine:
    def __init__(self, folder: Path, cpus: int, counts_instructions: bool,
                 model: str = "cortex-a57") -> None:
        self.cpus = cpus
        self._disk = folder / "disk"
        with open(self._disk, "wb") as disk:
            disk.truncate(1 << 30)
        kernel, = (WORK / "kernel").rglob("vmlinuz-*")
        # Only -icount gives an instruction counter. Below shift=2, its overflows get lost.
        self._qemu = subprocess.Popen([
            "qemu-system-aarch64", "-accel", "tcg,thread=single", "-M", "virt,gic-version=3",
            "-cpu", f"{model},pmu=on", "-smp", str(cpus), "-m", "1024",
            *(["-icount", "shift=2"] if counts_instructions else []),
            "-nic", "none", "-display", "none", "-monitor", "none", "-serial", "stdio",
            "-no-reboot", "-kernel", str(kernel), "-initrd", str(WORK / "initrd"),
            "-append", "console=ttyAMA0 loglevel=1 panic=-1 cryptomgr.notests",
            "-drive", f"file={self._disk},format=raw,if=none,id=out,cache=unsafe",
            "-device", "virtio-blk-device,drive=out",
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
