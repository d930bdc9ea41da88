"""Captures made byte by byte, in shapes that the installed perf cannot write."""
import struct
import zlib

import zstandard

ID = 77
SAMPLE_TYPE = 0x10107  # IDENTIFIER, IP, TID, TIME and PERIOD
SAMPLE_ID_ALL, COMM_FLAG = 1 << 18, 1 << 9
SAMPLE_SIZE = 48
ROUND = struct.pack("=IHH", 68, 0, 8)


def record(kind, body=b"", misc=0):
    return struct.pack("=IHH", kind, misc, 8 + len(body)) + body


def attr(size=128, kind=1, config=0):
    fields = struct.pack("=IIQQQQQ", kind, size, config, 1000, SAMPLE_TYPE, 0,
                         SAMPLE_ID_ALL | COMM_FLAG)
    return fields.ljust(size, b"\0")


def sample(number, pid=100):
    return record(9, struct.pack("=QQIIQQ", ID, 0x400000 + number, pid, pid, 1000 + number, 7), 2)


def samples(start, stop):
    return b"".join(map(sample, range(start, stop)))


def comm(pid, name):
    body = struct.pack("=II", pid, pid) + name.ljust(len(name) // 8 * 8 + 8, b"\0")
    return record(3, body + struct.pack("=IIQQ", pid, pid, 1, ID))


def string(text):
    return struct.pack("=I", 64) + text.ljust(64, b"\0")


def compressed(data, kind=81, piece=1001):
    """One frame that never ends, as perf writes it, cut without regard to the records inside."""
    stream = zstandard.ZstdCompressor().compressobj()
    out = b""
    for at in range(0, len(data), piece):
        packed = stream.compress(data[at:at + piece])
        packed += stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
        if kind == 83:
            packed = struct.pack("=Q", len(packed)) + packed + bytes(-len(packed) % 8)
        out += record(kind, packed)
    return out


def file(data, features=None, event=None, header_size=104, magic=b"PERFILE2", others=()):
    """`features` maps a bit to its body. `others` are more attrs, with the ids after ID."""
    events = [event or attr(), *others]
    features = dict(sorted((features or {}).items()))
    ids = struct.pack(f"={len(events)}Q", *range(ID, ID + len(events)))
    entries = b"".join(event + struct.pack("=QQ", header_size + 8 * index, 8)
                       for index, event in enumerate(events))
    data_at = header_size + len(ids) + len(entries)
    header = magic + struct.pack("=8Q", header_size, len(entries) // len(events),
                                 header_size + len(ids), len(entries), data_at, len(data), 0, 0)
    header += sum(1 << bit for bit in features).to_bytes(32, "little")
    table, at = b"", data_at + len(data) + 16 * len(features)
    for body in features.values():
        table += struct.pack("=QQ", at, len(body))
        at += len(body)
    return b"".join([header[:header_size], ids, entries, data, table, *features.values()])


def appendix(sections, version=1):
    """What may follow a file that has features. `sections` maps a type to its body."""
    body = b"".join(struct.pack("=II", kind, len(part)) + part for kind, part in sections.items())
    header = b"\x89LRECAPX" + struct.pack("=III", version, len(body), zlib.crc32(body))
    return header + struct.pack("=I", zlib.crc32(header)) + body


def pipe(data, event=None):
    opening = record(64, (event or attr()) + struct.pack("=Q", ID))
    return b"PERFILE2" + struct.pack("=Q", 16) + opening + data
