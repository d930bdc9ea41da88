"""The feature sections of a perf.data. Each must fill its section exactly."""
from types import SimpleNamespace

from .layout import Cursor, parse_attr, require

NAMES = dict(enumerate(
    "TRACING_DATA BUILD_ID HOSTNAME OSRELEASE VERSION ARCH NRCPUS CPUDESC CPUID TOTAL_MEM CMDLINE "
    "EVENT_DESC CPU_TOPOLOGY NUMA_TOPOLOGY BRANCH_STACK PMU_MAPPINGS GROUP_DESC AUXTRACE STAT "
    "CACHE SAMPLE_TIME MEM_TOPOLOGY CLOCKID DIR_FORMAT BPF_PROG_INFO BPF_BTF COMPRESSED "
    "CPU_PMU_CAPS CLOCK_DATA HYBRID_TOPOLOGY PMU_CAPS".split(), 1))


def _text(c):
    return c.padded(c.u32(), 64)


def _list(c, item):
    return [item(c) for _ in range(c.u32())]


def _pairs(c):
    return dict(_list(c, lambda c: (_text(c), _text(c))))


def _fields(layout, names):
    return lambda c: c.into(SimpleNamespace(), layout, names)


def _build_ids(c):
    entries = []
    while c.left:
        kind, misc, size, pid, digest, length, zeros = c.unpack("IHHi20sB3s")
        require(kind == 0 and misc & 7, "BUILD_ID: an entry has a type, or no cpumode")
        length = length if misc & 0x8000 else 20
        require(0 < length <= 20 and not any(digest[length:] + zeros), "BUILD_ID: bad length")
        path = c.padded(size - 36, 8 if (size - 36) % 64 else 64)
        entries.append(SimpleNamespace(path=path, id=digest[:length].hex(), misc=misc, pid=pid))
    return entries


def _event_desc(c):
    count, size = c.unpack("II")
    attrs = []
    for _ in range(count):
        attr = parse_attr(c.take(size))
        ids = c.u32()
        attr.name = _text(c)
        attr.ids = c.u64s(ids)
        attrs.append(attr)
    return attrs


def _cpu_topology(c, cpus):
    topology = SimpleNamespace(packages=_list(c, _text), cores=_list(c, _text), dies=[])
    topology.cpus = [c.unpack("ii") for _ in range(cpus)]
    if c.left:
        topology.dies = _list(c, _text)
        c.take(4 * cpus)
    return topology


def _tracing_data(c):
    """Returns the format texts of each system."""
    def name():
        return bytes(c.take(bytes(c.data[c.at:c.at + 256]).find(0) + 1))[:-1].decode()

    def blob(c):
        return bytes(c.take(c.u64())).decode()

    require(c.take(10) == b"\x17\x08\x44tracing" and name() == "0.6", "TRACING_DATA: bad magic")
    c.unpack("BBI")
    for header in ("header_page", "header_event"):
        require(name() == header and blob(c), f"TRACING_DATA: no {header}")
    systems = {"ftrace": _list(c, blob)}
    systems.update(_list(c, lambda c: (name(), _list(c, blob))))
    c.take(c.u32())
    c.take(c.u32())
    c.take(c.u64())
    return systems


_PARSERS = {
    **dict.fromkeys(("HOSTNAME", "OSRELEASE", "VERSION", "ARCH", "CPUDESC", "CPUID"), _text),
    "TRACING_DATA": _tracing_data,
    "BUILD_ID": _build_ids,
    "NRCPUS": _fields("II", "available online"),
    "TOTAL_MEM": Cursor.u64,
    "CMDLINE": lambda c: _list(c, _text),
    "EVENT_DESC": _event_desc,
    "NUMA_TOPOLOGY": lambda c: _list(c, lambda c: (*c.unpack("IQQ"), _text(c))),
    "BRANCH_STACK": lambda c: True,
    "PMU_MAPPINGS": lambda c: {name: n for n, name in _list(c, lambda c: (c.u32(), _text(c)))},
    "GROUP_DESC": lambda c: _list(c, lambda c: (_text(c), *c.unpack("II"))),
    "SAMPLE_TIME": lambda c: c.unpack("QQ"),
    "CLOCKID": Cursor.u64,
    "COMPRESSED": _fields("IIIII", "version type level ratio mmap_len"),
    "CPU_PMU_CAPS": _pairs,
    "CLOCK_DATA": _fields("IIQQ", "version clockid wall_ns clock_ns"),
    "HYBRID_TOPOLOGY": _pairs,
    "PMU_CAPS": lambda c: {name: caps for caps, name in _list(c, lambda c: (_pairs(c), _text(c)))},
}


def parse_feature(features, bit, body, exact, multiple=1):
    """Adds one feature to `features`. A pipe pads the body to a `multiple` of bytes."""
    require(bit in NAMES, f"unknown feature {bit}")
    name = NAMES[bit]
    require(name not in features, f"{name} appears twice")
    cursor = Cursor(body, name, exact)
    if name == "CPU_TOPOLOGY":
        require("NRCPUS" in features, "CPU_TOPOLOGY without NRCPUS")
        features[name] = _cpu_topology(cursor, features["NRCPUS"].available)
    else:
        features[name] = _PARSERS.get(name, lambda c: bytes(c.take(c.left)))(cursor)
    if cursor.left < multiple:
        require(not any(cursor.take(cursor.left)), f"{name}: padding is not zero")
    cursor.end()
