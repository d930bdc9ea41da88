"""A strict perf.data parser. It shares nothing with writer/, and refuses what perf forgives."""
import struct
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from . import appendix
from .features import parse_feature
from .layout import (RECORD_NAMES, TRAILER, Cursor, FormatError, parse_attr, parse_body,
                     parse_sample, parse_words, require)

__all__ = ["FormatError", "PerfData", "Record", "load"]

UNALIGNED = ("HEADER_TRACING_DATA", "HEADER_FEATURE", "COMPRESSED")


def load(source="perf.data", *, unfinished=False, foreign=False):
    """Parses and checks a path, or bytes, in file or pipe format.

    `unfinished` allows the gaps and the tail of a checkpointed file. `foreign` also allows the
    loose padding and ordering of perf's own files.
    """
    data = source if isinstance(source, bytes) else Path(source).read_bytes()
    return PerfData(data, unfinished, foreign)


class Record(SimpleNamespace):
    """`name`, `type`, `misc`, `size`, `offset`, `attr`, and the fields of its kind."""

    time = 0
    id = 0
    attr = None


class PerfData:
    """`attrs`, `features` by name, `appendix` by type, and `records` in file order, unpacked."""

    def __init__(self, data, unfinished, foreign):
        self.bytes = memoryview(data)
        self.size = len(data)
        self.attrs, self.records, self.compressed = [], [], []
        self.features, self.appendix = {}, {}
        self._pieces = b""
        self._exact = not foreign
        self._by_id = {}
        self._sections = []
        self._decoder, self._pending = None, b""
        require(data[:8] == b"PERFILE2", "bad magic")
        header_size = Cursor(data[8:16], "header").u64()
        require(header_size in (16, 104), f"header size {header_size}")
        self.pipe = header_size == 16
        if self.pipe:
            self.data_offset, self.data_size = 16, self.size - 16
        else:
            self._parse_header()
            self._check_layout(plain=not (unfinished or foreign))
        self._parse_data()
        self._check_attrs()
        self._check_features()
        if not foreign:
            self._check_rounds()

    def __repr__(self):
        return f"<perf.data of {self.size} bytes: {dict(self.counts)}>"

    def of(self, *names):
        """The records of the given kinds: of("MMAP", "MMAP2")."""
        return [record for record in self.records if record.name in names]

    @property
    def samples(self):
        return self.of("SAMPLE")

    @property
    def counts(self):
        return Counter(record.name for record in self.records)

    @property
    def events(self):
        """The attrs, less the dummy that carries sideband."""
        return [attr for attr in self.attrs if not attr.is_dummy]

    def _section(self, what, offset, size):
        require(offset + size <= self.size, f"{what} ends past the file, at {offset + size}")
        self._sections.append((offset, size, what))
        return self.bytes[offset:offset + size]

    def _add_attr(self, raw, ids):
        attr = parse_attr(raw)
        require(len(ids) % 8 == 0, "an id array is not a whole number of ids")
        attr.ids = Cursor(ids, "ids").u64s(len(ids) // 8)
        for number in attr.ids:
            require(number not in self._by_id, f"id {number} appears twice")
            self._by_id[number] = attr
        self.attrs.append(attr)

    def _parse_header(self):
        header = Cursor(self._section("header", 0, 104)[16:], "header")
        entry, attrs_at, attrs_size, self.data_offset, self.data_size, *types = header.u64s(7)
        bitmap = sum(word << 64 * i for i, word in enumerate(header.u64s(4)))
        require(types == [0, 0], "the event_types section is not empty")
        require(entry >= 80 and attrs_size and attrs_size % entry == 0, "bad attr section size")
        attrs = Cursor(self._section("attrs", attrs_at, attrs_size), "attrs")
        while attrs.left:
            self._add_attr(attrs.take(entry - 16), self._section("ids", *attrs.u64s(2)))
        require(self.data_offset % 8 == 0, "the data is not aligned")
        self._section("data", self.data_offset, self.data_size)
        bits = [bit for bit in range(256) if bitmap >> bit & 1]
        table_at = self.data_offset + self.data_size
        table = Cursor(self._section("feature table", table_at, 16 * len(bits)), "feature table")
        end = self.size
        for bit in bits:
            offset, size = table.u64s(2)
            parse_feature(self.features, bit, self._section(f"feature {bit}", offset, size),
                          self._exact)
            end = offset + size
        if self.bytes[end:end + 8] == appendix.MAGIC:
            size = appendix.measure(self.bytes[end:])
            self.appendix = appendix.parse(self._section("feature appendix", end, size))

    def _check_layout(self, plain):
        """Nothing overlaps. In the plain layout only zeros that align the data lie between."""
        end = 0
        for offset, size, what in sorted(s for s in self._sections if s[1] or s[2] == "data"):
            require(offset >= end, f"{what} at {offset} overlaps what precedes it")
            if plain:
                aligning = what == "data" and not any(self.bytes[end:offset])
                require(offset == end or aligning, f"{offset - end} stray bytes before {what}")
                require(what.startswith("feature") == (offset >= self.data_offset)
                        or what == "data", f"{what} is on the wrong side of the data")
            end = offset + size
        require(not plain or end == self.size, f"{self.size - end} stray bytes at the end")

    def _parse_data(self):
        data = Cursor(self.bytes[self.data_offset:self.data_offset + self.data_size], "data")
        while data.left:
            self._parse_record(data, self.data_offset + data.at)
        require(not self._pending, "the compressed data ends inside a record")

    def _parse_record(self, data, offset):
        kind, misc, size = data.unpack("IHH")
        require(kind in RECORD_NAMES, f"unknown record type {kind} at {offset}")
        record = Record(name=RECORD_NAMES[kind], type=kind, misc=misc, size=size, offset=offset)
        what = f"{record.name} at {offset}"
        require(size >= 8 and (size % 8 == 0 or record.name in UNALIGNED), f"{what}: size {size}")
        body = Cursor(data.take(size - 8), what, self._exact)
        if record.name == "COMPRESSED":
            self._unpack(record, body.data)
            return
        if kind < 64:
            self._parse_kernel_record(record, body)
        else:
            self._parse_tool_record(record, body, data)
        body.end()
        self.records.append(record)

    def _attr_of(self, record, body):
        require(self.attrs, f"{body.what}: precedes every attr")
        first = self.attrs[0]
        has = first.sample
        sample = record.name == "SAMPLE"
        if not has & {"IDENTIFIER", "ID"} or not (sample or first.sample_id_all):
            return first
        if "IDENTIFIER" in has:
            word = 0 if sample else -1
        elif sample:
            word = len(has & {"IP", "TID", "TIME", "ADDR"})
        else:
            word = -1 - len(has & {"STREAM_ID", "CPU"})
        number = Cursor(body.data[word * 8:], body.what).u64()
        require(number in self._by_id or not (number or sample), f"{body.what}: stray id {number}")
        return self._by_id.get(number, first)

    def _parse_kernel_record(self, record, body):
        attr = record.attr = self._attr_of(record, body)
        if record.name == "SAMPLE":
            parse_sample(body, record, attr)
            return
        trailer = 8 * len(attr.sample.intersection(TRAILER)) * attr.sample_id_all
        fields = Cursor(body.take(body.left - trailer), body.what, self._exact)
        if trailer:
            parse_words(body, record, attr, TRAILER)
        parse_body(fields, record, attr)
        fields.end()

    def _parse_tool_record(self, record, body, data):
        require(record.name != "FINISHED_INIT" or not self._exact, f"{body.what}: 5.10 fails at it")
        require(self.pipe or not record.name.startswith("HEADER_"), f"{body.what}: not in a pipe")
        if record.name == "HEADER_ATTR":
            self._add_attr(body.take(Cursor(body.data[4:], body.what).u32()), body.take(body.left))
        elif record.name == "HEADER_FEATURE":
            bit = body.u64()
            require(bit < 31 or not self._exact, f"{body.what}: perf 5.10 fails at feature {bit}")
            if bit == 3 and appendix.MAGIC in bytes(body.data):
                self._take_piece(body)
            elif bit != 32:  # the end mark
                parse_feature(self.features, bit, body.take(body.left), self._exact, 8)
        elif record.name == "HEADER_TRACING_DATA":
            parse_feature(self.features, 1, data.take(body.u32()), self._exact, 8)
        elif record.name == "ID_INDEX":
            record.ids = body.u64s(4 * body.u64())[::4]
            require(set(record.ids) <= set(self._by_id), f"{body.what}: stray id")
            body.take(body.left)
        elif record.name not in ("FINISHED_ROUND", "FINISHED_INIT"):
            record.body = body.take(body.left)

    def _take_piece(self, body):
        host, _, padding = bytes(body.take(body.u32())).partition(b"\0")
        require(host.decode() == self.features.get("HOSTNAME", ""), f"{body.what}: another host")
        piece = Cursor(padding, body.what)
        require(piece.take(8) == appendix.MAGIC and piece.u32() == len(self._pieces),
                f"{body.what}: a piece of the appendix is out of place")
        self._pieces += bytes(piece.take(piece.u32()))
        if len(self._pieces) == appendix.measure(self._pieces):
            self.appendix, self._pieces = appendix.parse(self._pieces), b""

    def _unpack(self, record, payload):
        """As perf does: one decoder for the file, and at most one frame's end in a record."""
        zstandard = pytest.importorskip("zstandard")

        what = f"COMPRESSED at {record.offset}"
        require("COMPRESSED" in self.features, f"{what}: the feature is missing")
        if not self._decoder or self._decoder.eof:
            self._decoder = zstandard.ZstdDecompressor().decompressobj()
        try:
            plain = self._decoder.decompress(payload)
        except zstandard.ZstdError as error:
            raise FormatError(f"{what}: {error}") from None
        require(not self._decoder.unused_data, f"{what}: bytes after the end of a frame")
        require(0 < len(plain) <= self.features["COMPRESSED"].mmap_len,
                f"{what}: unpacks to {len(plain)} bytes")
        self.compressed.append(record)
        inner = Cursor(memoryview(self._pending + plain), what)
        while inner.left >= 8:
            kind, _, size = struct.unpack_from("=IHH", inner.data, inner.at)
            if size > inner.left:
                break
            require(kind < 64 or not self._exact, f"{what}: holds a record of type {kind}")
            self._parse_record(inner, record.offset)
        self._pending = bytes(inner.take(inner.left))

    def _check_attrs(self):
        require(self.attrs, "no attrs")
        described = self.features.get("EVENT_DESC")
        if described is not None:
            require([(a.raw, a.ids) for a in described] == [(a.raw, a.ids) for a in self.attrs]
                    or not self._exact, "EVENT_DESC differs from the attrs")
            for attr, description in zip(self.attrs, described):
                attr.name = description.name
        if not self._exact:
            return
        for attr in self.attrs:
            usual = 128 if self.pipe else 120
            require(attr.size == usual or any(any(a.raw[usual:]) for a in self.attrs),
                    f"attr.size is {attr.size}")
        shapes = {(a.sample_id_all, *sorted(a.sample.intersection(TRAILER))) for a in self.attrs}
        require(len(shapes) == 1, f"the attrs disagree on the trailer: {shapes}")
        require(len(self.attrs) == 1 or self.attrs[0].sample & {"ID", "IDENTIFIER"},
                "several attrs, and no id to tell their records apart")

    def _check_features(self):
        require("TRACING_DATA" in self.features or all(a.type != 2 for a in self.attrs),
                "a tracepoint without TRACING_DATA")
        cpus = self.features.get("NRCPUS")
        if cpus:
            require(0 < cpus.online <= cpus.available, f"NRCPUS is {cpus}")
            require(all(getattr(s, "cpu", 0) < cpus.available for s in self.samples),
                    "a sample's CPU is beyond NRCPUS")

    def _check_rounds(self):
        """Nothing after marker N+1 may be older than anything before marker N."""
        released = before_marker = newest = 0
        for record in self.records:
            if record.name == "FINISHED_ROUND":
                released, before_marker = before_marker, newest
            elif 0 < record.time < 2 ** 64 - 1:
                require(record.time >= released, f"{record.name} at {record.offset} is "
                        f"{released - record.time} ns older than a finished round")
                newest = max(newest, record.time)
