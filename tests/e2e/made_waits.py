"""Captures of known waits, in lrec's form and in both of perf's. Debian's perf cannot record them.

The process has the threads `server` and `worker`, and maps call_tree for its functions' names.
"""
import re
import struct
from pathlib import Path

import handmade
import made_profile as made
from handmade import ID, record
from harness import needs

MS = 10 ** 6
START = 1000 * MS
SERVER, WORKER = 100, 101
BASE = 0x550000000000
RAW, FREQ = 0x400, 1 << 10
TIMELESS = 2 ** 64 - 2 ** 32
PERFS_FORMS = ["older", "newer"]
EVENTS = {"running": ID, "blocked": ID + 1, "runnable": ID + 2}

# The thread, its state, the functions from the root, and the start and length in ms. Each thread
# lives for a second.
SCENE = [(SERVER, "running", "main go_left", 0, 100),
         (SERVER, "blocked", "main go_left touch", 100, 700),
         (SERVER, "running", "main go_right", 800, 200),
         (WORKER, "blocked", "main go_right", 0, 300),
         (WORKER, "runnable", "main go_right", 300, 100),
         (WORKER, "blocked", "main touch", 400, 600)]


def attr(kind, config, last_field=made.CALLCHAIN, frequency=False):
    fields = bytearray(handmade.attr(kind=kind, config=config))
    struct.pack_into("=Q", fields, 24, handmade.SAMPLE_TYPE | made.CPU | last_field)
    struct.pack_into("=Q", fields, 40, handmade.SAMPLE_ID_ALL | FREQ * frequency)
    return bytes(fields)


def sample(state, ip, tid, time, period, rest, mode=made.USER):
    return record(9, struct.pack("=QQIIQIIQ", EVENTS[state], ip, SERVER, tid, time, 0, 0, period)
                  + rest, mode)


def packed(ids, period, chain, time):
    """The outer fields are those of the task that was leaving the CPU as the wait ended."""
    raw = struct.pack("=IIQ", *ids, period) + chain + struct.pack("=Q", 0) + bytes(4)
    return sample("blocked", made.CODE, 0, time, 1, struct.pack("=I", len(raw)) + raw, made.KERNEL)


def task(kind, tid, time):
    return record(kind, struct.pack("=IIIIQ", SERVER, SERVER, tid, SERVER, time)
                  + made.trailer(SERVER, time))


class Waits:
    def __init__(self, shell, program):
        needs.program("nm")
        self.program = program
        identity = re.search(r"Build ID: (\w+)", shell.run("readelf", "-n", program).stdout)[1]
        self.build_id = record(0, struct.pack("=i24s", -1, bytes.fromhex(identity))
                               + made.padded(program), made.USER)
        self.addresses = {words[2]: BASE + int(words[0], 16) + 1
                          for words in map(str.split, shell.run("nm", program).stdout.splitlines())
                          if len(words) == 3}

    def _samples(self, form, scene):
        """Those that have times, and the sums that perf writes last."""
        timed, sums = [], []
        for tid, state, functions, start, length in scene:
            frames = [self.addresses[name] for name in reversed(functions.split())]
            chain = struct.pack(f"={len(frames) + 2}Q", len(frames) + 1, made.CONTEXT[made.USER],
                                *frames)
            ip, begin, end = [*frames, 0][0], START + start * MS, START + (start + length) * MS
            if state == "running":
                timed += [(time, sample(state, ip, tid, time, MS, chain))
                          for time in range(begin, end, MS)]
            elif form == "lrec":
                timed.append((end, sample(state, ip, tid, end, length * MS, chain)))
            elif state == "runnable":
                pass
            elif form == "older":
                sums.append(sample(state, ip, tid, TIMELESS + len(sums), length * MS, chain))
            elif length > 500:  # perf's BPF program writes the thread's id first
                timed.append((end, packed((tid, SERVER), length * MS, chain, end)))
            else:
                sums.append(packed((SERVER, tid), length * MS, chain, TIMELESS + len(sums)))
        return [item for _, item in sorted(timed)], sums

    def write(self, path="perf.data", form="lrec", scene=SCENE, cycles=False, extra=b"",
              exits=True):
        events = {"cycles": attr(0, 0, frequency=True)} if cycles else {"cpu-clock": attr(1, 0)}
        events["offcpu-time"] = attr(1, 10, RAW if form == "newer" else made.CALLCHAIN)
        if form == "lrec":
            events["offcpu-runnable"] = attr(1, 10)
        timed, sums = self._samples(form, scene)
        end = START + 1001 * MS
        data = b"".join([
            made.comm(SERVER, "server", 1), made.mmap(SERVER, BASE, 1 << 20, self.program, time=2),
            task(7, WORKER, 3),
            record(3, struct.pack("=II", SERVER, WORKER) + made.padded("worker")
                   + made.trailer(SERVER, 4)),
            *timed, extra, exits * (task(4, WORKER, end) + task(4, SERVER, end)),
            3 * handmade.ROUND, *sums])
        names = struct.pack("=II", len(events), 128) + b"".join(
            event + struct.pack("=I", 1) + handmade.string(name.encode()) + struct.pack("=Q", id)
            for id, (name, event) in enumerate(events.items(), ID))
        span = struct.pack("=QQ", START, TIMELESS if sums else end)
        first, *others = events.values()
        features = {2: self.build_id, 12: names, 21: span}
        Path(path).write_bytes(handmade.file(data, features, first, others=others))
        return path
