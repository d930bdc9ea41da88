"""Captures with known stacks, for the tests of `lrec profile`."""
import struct
from pathlib import Path

import handmade
from handmade import ID, record

CALLCHAIN, CPU = 0x20, 0x80
KERNEL, USER = 1, 2
CONTEXT = {KERNEL: 2 ** 64 - 128, USER: 2 ** 64 - 512}
CODE = 0xffffffffc0000000
HOSTILE = ['<script>alert(1)</script>&amp;"]]>', "semi;colon 7", "\x1b[31mred\x9b\x07",
           "two\nlines", "%s%n|`*", "é" * 300]


def trailer(pid=0, time=0):
    return struct.pack("=IIQIIQ", pid, pid, time, 0, 0, ID)


def padded(text):
    data = text.encode(errors="surrogateescape")
    return data.ljust(len(data) // 8 * 8 + 8, b"\0")


def comm(pid, name, time=0):
    return record(3, struct.pack("=II", pid, pid) + padded(name) + trailer(pid, time))


def mmap(pid, start, size, path, offset=0, mode=USER, time=0):
    body = struct.pack("=IIQQQ", pid, pid, start, size, offset) + padded(path)
    return record(1, body + trailer(pid, time), mode)


def fork(pid, parent, time=0):
    return record(7, struct.pack("=IIIIQ", pid, parent, pid, parent, time) + trailer(pid, time))


def build_id(path, identity):
    return record(0, struct.pack("=i24s", -1, identity) + path.encode().ljust(64, b"\0"), KERNEL)


def ksymbol(address, size, name):
    return record(17, struct.pack("=QIHH", address, size, 1, 0) + padded(name) + trailer())


def sample(addresses, weight=1, pid=100, time=1000, cpu=0, mode=KERNEL, chain=None):
    """The leaf is first. `chain`, with its markers, is for one that does not start at the leaf."""
    body = struct.pack("=QQIIQIIQ", ID, addresses[0], pid, pid, time, cpu, 0, weight)
    chain = chain or [CONTEXT[mode], *addresses]
    return record(9, body + struct.pack(f"={len(chain) + 1}Q", len(chain), *chain), mode)


def write(path, data, features=None, precise=0, defers=False):
    attr = bytearray(handmade.attr(config=2))
    struct.pack_into("=Q", attr, 24, handmade.SAMPLE_TYPE | CALLCHAIN | CPU)
    attr[42] |= precise >> 1
    attr[41] |= (precise & 1) << 7
    attr[44] |= 0xc0 * defers
    Path(path).write_bytes(handmade.file(data, features, bytes(attr)))
    return path


def capture(path, stacks, name="app", extra=b""):
    """`stacks` holds (root-to-leaf names, weight, options of sample()). The functions are kernel
    code that the capture itself names, so nothing of this host is read."""
    names = sorted({function for frames, *_ in stacks for function in frames})
    address = {function: CODE + 256 * index for index, function in enumerate(names)}
    data = comm(100, name) + extra
    for function in names:
        data += ksymbol(address[function], 256, function)
    data += b"".join(sample([address[function] + 8 for function in reversed(frames)], weight,
                            **(options[0] if options else {}))
                     for frames, weight, *options in stacks)
    return write(path, data)


def rows(lrec, *args, event=0):
    """From name to row, in the table's order."""
    found = lrec("profile", "--json", "--top", 0, *args).json()["events"][event]["rows"]
    return {row["name"]: row for row in found}


def column(lrec, key, *args):
    return {name: row[key] for name, row in rows(lrec, *args).items()}


def folded(lrec, *args):
    """From root-to-leaf names, joined by semicolons, to weight."""
    lines = lrec("profile", "--folded", "-", *args).stdout.splitlines()
    return {stack.partition(";")[2]: int(weight)
            for stack, weight in (line.rsplit(" ", 1) for line in lines)}


def warnings(lrec, *args):
    return "\n".join(lrec("profile", "--json", *args).json()["warnings"])
