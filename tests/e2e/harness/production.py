"""What the tests of long captures share: segments, readiness and the control channel."""
import os
import re
import select
import signal
import struct
from pathlib import Path

from . import TIMEOUT, wait_until


def segments(name="perf.data"):
    pattern = re.compile(re.escape(name) + r"\.\d{16}")
    return sorted(path for path in Path().iterdir() if pattern.fullmatch(path.name))


def checkpointed_bytes(path="perf.data"):
    """The size of the data that the header on disk points to."""
    try:
        with open(path, "rb") as file:
            return struct.unpack_from("=Q", file.read(104), 48)[0]
    except (FileNotFoundError, struct.error):
        return 0


def read_within(fd, size):
    assert select.select([fd], [], [], TIMEOUT)[0], "nothing came"
    return os.read(fd, size)


def start_ready(lrec, *args, pass_fds=(), **options):
    """Starts lrec, and returns once it says that it is recording."""
    ours, theirs = os.pipe()
    recorder = lrec.start("--ready-fd", theirs, *args, pass_fds=[theirs, *pass_fds], **options)
    os.close(theirs)
    try:
        assert read_within(ours, 8) == b"\n", recorder
    finally:
        os.close(ours)
    return recorder


def switch(recorder):
    """Returns the segment that SIGUSR2 makes."""
    before = recorder.stderr.count("lrec: wrote ")
    recorder.send_signal(signal.SIGUSR2)
    recorder.wait_for(lambda: recorder.stderr.count("lrec: wrote ") > before, "a segment")
    return Path([line for line in recorder.stderr.splitlines() if "lrec: wrote " in line][-1]
                .split(" ", 2)[2].rpartition(": ")[0])


def read_metrics(path="lrec.prom"):
    wait_until(Path(path).exists, "the metrics, which a worker writes")
    text = Path(path).read_text()
    assert text.endswith("\n")
    values = {}
    for line in text.splitlines():
        if not line.startswith("#"):
            name, labels, value = re.fullmatch(
                r'(\w+)(\{(?:\w+="(?:[^"\\]|\\["\\])*",?)*\})? (\d+(?:\.\d+)?)', line).groups()
            assert f"# TYPE {name} " in text
            values[name + (labels or "")] = float(value)
    return values


class Control:
    """A pair of FIFOs for --control."""

    option = "--control=fifo:ctl,ack"

    def __init__(self):
        for name in ("ctl", "ack"):
            os.mkfifo(name)
        self.ctl, self.ack = (open(name, "r+b", buffering=0) for name in ("ctl", "ack"))

    def send(self, text):
        self.ctl.write(text.encode())
        assert read_within(self.ack.fileno(), 64) == b"ack\n\0"


def disk(workload, **settings):
    """The environment that puts tests/workloads/libdisk.c under lrec."""
    return {"LD_PRELOAD": workload("libdisk.so"),
            **{f"DISK_{key.upper()}": str(value) for key, value in settings.items()}}
