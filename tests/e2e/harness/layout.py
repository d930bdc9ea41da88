"""The structures inside a perf.data, decoded from the kernel's ABI and nothing of lrec's."""
import struct
from types import SimpleNamespace

RECORD_NAMES = dict(enumerate(
    "MMAP LOST COMM EXIT THROTTLE UNTHROTTLE FORK READ SAMPLE MMAP2 AUX ITRACE_START LOST_SAMPLES "
    "SWITCH SWITCH_CPU_WIDE NAMESPACES KSYMBOL BPF_EVENT CGROUP TEXT_POKE AUX_OUTPUT_HW_ID"
    .split(), 1))
RECORD_NAMES.update(enumerate(
    "HEADER_ATTR HEADER_EVENT_TYPE HEADER_TRACING_DATA HEADER_BUILD_ID FINISHED_ROUND ID_INDEX "
    "AUXTRACE_INFO AUXTRACE AUXTRACE_ERROR THREAD_MAP CPU_MAP STAT_CONFIG STAT STAT_ROUND "
    "EVENT_UPDATE TIME_CONV HEADER_FEATURE COMPRESSED FINISHED_INIT".split(), 64))
SAMPLE_BITS = (
    "IP TID TIME ADDR READ CALLCHAIN ID CPU PERIOD STREAM_ID RAW BRANCH_STACK REGS_USER STACK_USER "
    "WEIGHT DATA_SRC IDENTIFIER TRANSACTION REGS_INTR PHYS_ADDR AUX CGROUP DATA_PAGE_SIZE "
    "CODE_PAGE_SIZE WEIGHT_STRUCT").split()
READ_BITS = "TOTAL_TIME_ENABLED TOTAL_TIME_RUNNING ID GROUP LOST".split()
ATTR_FLAGS = (
    "disabled inherit pinned exclusive exclude_user exclude_kernel exclude_hv exclude_idle mmap "
    "comm freq inherit_stat enable_on_exec task watermark precise_ip precise_high mmap_data "
    "sample_id_all exclude_host exclude_guest exclude_callchain_kernel exclude_callchain_user "
    "mmap2 comm_exec use_clockid context_switch write_backward namespaces ksymbol bpf_event "
    "aux_output cgroup text_poke build_id inherit_thread remove_on_exec sigtrap").split()
TRAILER = ("TID", "TIME", "ID", "STREAM_ID", "CPU", "IDENTIFIER")


class FormatError(AssertionError):
    """The file breaks a rule of the format."""


def require(condition, message):
    if not condition:
        raise FormatError(message)


class Cursor:
    """Reads forward through bytes that must be used up exactly."""

    def __init__(self, data, what, exact=True):
        self.data, self.what, self.exact, self.at = data, what, exact, 0

    @property
    def left(self):
        return len(self.data) - self.at

    def take(self, size):
        if not 0 <= size <= self.left:
            raise FormatError(f"{self.what}: wants {size} bytes at {self.at}, has {self.left}")
        self.at += size
        return self.data[self.at - size:self.at]

    def unpack(self, layout):
        return struct.unpack("=" + layout, self.take(struct.calcsize("=" + layout)))

    def u32(self):
        return self.unpack("I")[0]

    def u64(self):
        return self.unpack("Q")[0]

    def u64s(self, count):
        return list(struct.unpack(f"={count}Q", self.take(count * 8)))

    def into(self, target, layout, names):
        vars(target).update(zip(names.split(), self.unpack(layout), strict=True))
        return target

    def padded(self, size, multiple):
        """Text, a NUL, and zeros up to the next multiple."""
        text, nul, padding = bytes(self.take(size)).partition(b"\0")
        require(nul, f"{self.what}: unterminated string")
        if self.exact:
            require(not any(padding), f"{self.what}: bytes after the end of {text}")
            require(size % multiple == 0 and len(padding) < multiple,
                    f"{self.what}: {text} is padded to {size} bytes")
        return text.decode(errors="surrogateescape")

    def end(self):
        require(not self.left or not self.exact, f"{self.what}: {self.left} spare bytes")


def _bit_names(bits, names, what):
    require(bits >> len(names) == 0, f"unknown {what} bits in {bits:#x}")
    return {name for bit, name in enumerate(names) if bits >> bit & 1}


def parse_attr(raw):
    """The fields and flags under the kernel's names; `sample` and `read` are sets of names."""
    attr = Cursor(bytes(raw).ljust(128, b"\0"), "attr").into(
        SimpleNamespace(raw=bytes(raw), ids=[], name=None), "IIQQQQQIIQQQQIiQIH",
        "type size config sample_period sample_type read_format flags wakeup bp_type config1 "
        "config2 branch_sample_type sample_regs_user sample_stack_user clockid sample_regs_intr "
        "aux_watermark sample_max_stack")
    require(attr.size == len(raw), f"attr.size is {attr.size} in a slot of {len(raw)}")
    flags = _bit_names(attr.flags, ATTR_FLAGS, "attr flag")
    vars(attr).update({name: int(name in flags) for name in ATTR_FLAGS})
    attr.precise_ip += 2 * attr.precise_high
    attr.sample_freq = attr.sample_period
    attr.sample = _bit_names(attr.sample_type, SAMPLE_BITS, "sample_type")
    attr.read = _bit_names(attr.read_format, READ_BITS, "read_format")
    attr.is_dummy = (attr.type, attr.config) == (1, 9)
    return attr


def parse_words(cursor, record, attr, order):
    """Those of the 8-byte fields in `order` that the attr asks for."""
    for name in order:
        if name not in attr.sample:
            continue
        if name == "TID":
            record.pid, record.tid = cursor.unpack("ii")
        elif name == "CPU":
            record.cpu = cursor.unpack("II")[0]
        else:
            setattr(record, "id" if name == "IDENTIFIER" else name.lower(), cursor.u64())


def _read_values(cursor, attr):
    times = len(attr.read & {"TOTAL_TIME_ENABLED", "TOTAL_TIME_RUNNING"})
    extras = len(attr.read & {"ID", "LOST"})
    if "GROUP" not in attr.read:
        return cursor.u64s(1 + times + extras)[:1]
    count = cursor.u64s(1 + times)[0]
    return cursor.u64s(count * (1 + extras))[::1 + extras]


def _registers(cursor, mask):
    return cursor.u64s(mask.bit_count()) if cursor.u64() else []


def parse_sample(cursor, record, attr):
    has = attr.sample
    parse_words(cursor, record, attr, ("IDENTIFIER", "IP", "TID", "TIME", "ADDR", "ID",
                                       "STREAM_ID", "CPU", "PERIOD"))
    if "READ" in has:
        record.values = _read_values(cursor, attr)
    if "CALLCHAIN" in has:
        record.callchain = cursor.u64s(cursor.u64())
    if "RAW" in has:
        record.raw = cursor.take(cursor.u32())
    if "BRANCH_STACK" in has:
        record.branches = cursor.u64s(3 * cursor.u64() + (attr.branch_sample_type >> 17 & 1))
    if "REGS_USER" in has:
        record.regs_user = _registers(cursor, attr.sample_regs_user)
    if "STACK_USER" in has:
        record.stack = cursor.take(cursor.u64())
        record.dyn_size = cursor.u64() if record.stack else 0
        require(record.dyn_size <= len(record.stack), f"{cursor.what}: dyn_size beyond the stack")
    parse_words(cursor, record, attr, ("WEIGHT", "WEIGHT_STRUCT", "DATA_SRC", "TRANSACTION"))
    if "REGS_INTR" in has:
        record.regs_intr = _registers(cursor, attr.sample_regs_intr)
    parse_words(cursor, record, attr, ("PHYS_ADDR", "CGROUP", "DATA_PAGE_SIZE", "CODE_PAGE_SIZE"))
    if "AUX" in has:
        record.aux = cursor.take(cursor.u64())


# The fixed fields of each kind, and the name of the string that follows them.
_TASK = ("iiiiQ", "pid ppid tid ptid task_time", None)
_THROTTLE = ("QQQ", "throttle_time id stream_id", None)
_BODIES = {
    "MMAP": ("iiQQQ", "pid tid start len pgoff", "filename"),
    "MMAP2": ("iiQQQIIQQII", "pid tid start len pgoff maj min ino generation prot flags",
              "filename"),
    "COMM": ("ii", "pid tid", "comm"),
    "FORK": _TASK, "EXIT": _TASK, "THROTTLE": _THROTTLE, "UNTHROTTLE": _THROTTLE,
    "LOST": ("QQ", "id lost", None),
    "LOST_SAMPLES": ("Q", "lost", None),
    "SWITCH": ("", "", None),
    "SWITCH_CPU_WIDE": ("ii", "other_pid other_tid", None),
    "KSYMBOL": ("QIHH", "addr len ksym_type flags", "symbol"),
    "BPF_EVENT": ("HHI8s", "bpf_type flags program tag", None),
    "CGROUP": ("Q", "cgroup", "path"),
}


def parse_body(cursor, record, attr):
    """What lies between the header and the trailer of a kernel record that is no sample."""
    if record.name in _BODIES:
        layout, names, text = _BODIES[record.name]
        cursor.into(record, layout, names)
        if text:
            setattr(record, text, cursor.padded(cursor.left, 8))
        if record.name == "MMAP2" and record.misc & 0x4000:
            require(cursor.data[32] <= 20, f"{cursor.what}: build id too long")
            record.build_id = cursor.data[36:36 + cursor.data[32]].hex()
    elif record.name == "READ":
        cursor.into(record, "ii", "pid tid")
        record.values = _read_values(cursor, attr)
    elif record.name == "NAMESPACES":
        cursor.into(record, "ii", "pid tid")
        record.namespaces = cursor.u64s(2 * cursor.u64())
    else:
        cursor.take(cursor.left)
