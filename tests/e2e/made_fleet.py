"""Handmade segments with a host, a wall clock, cgroups and the kubelet's names."""
import struct
from datetime import datetime
from pathlib import Path

import handmade
import made_profile as made

CGROUP = 1 << 21
SECOND = 10 ** 9


def epoch(text):
    return int(datetime.fromisoformat(text).timestamp())


def texts(*words):
    return b"".join(word.encode() + b"\0" for word in words)


def segment(path, start="2026-03-04T14:00:00Z", seconds=1, *, host="a", uptime=1000, cgroups=("/",),
            names=(), labels=None, function="work"):
    """Each second has a sample of weight 1 in each cgroup. A cgroup of None has no path."""
    data = made.comm(100, "app") + made.ksymbol(made.CODE, 256, function)
    for number, cgroup in enumerate(cgroups, 1):
        if cgroup:
            data += handmade.record(19, struct.pack("=Q", number) + made.padded(cgroup)
                                    + made.trailer())
    times = [(uptime + second) * SECOND for second in range(seconds)]
    for time in times:
        for number in range(1, len(cgroups) + 1):
            body = made.sample([made.CODE], time=time)[8:] + struct.pack("=Q", number)
            data += handmade.record(9, body, made.KERNEL)
    attr = bytearray(handmade.attr(config=2))
    struct.pack_into("=Q", attr, 24, handmade.SAMPLE_TYPE | made.CALLCHAIN | made.CPU | CGROUP)
    features = {3: handmade.string(host.encode()), 21: struct.pack("=QQ", times[0], times[-1]),
                29: struct.pack("=IIQQ", 1, 1, epoch(start) * SECOND, times[0])}
    sections = {1: texts(*sum((labels or {}).items(), ())), 2: texts(*sum(names, ()))}
    sections = {kind: body for kind, body in sections.items() if body}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(handmade.file(data, features, bytes(attr))
                           + (handmade.appendix(sections) if sections else b""))
    return path
