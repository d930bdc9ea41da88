"""The appendix of a capture, as docs/file-format.md describes it."""
import zlib

from .layout import Cursor, require

MAGIC = b"\x89LRECAPX"
LABELS, CONTAINERS, SYMBOLS = 1, 2, 3


def measure(data):
    return 24 + Cursor(data[12:16], "appendix").u32()


def parse(data):
    """The body of each section, by type."""
    cursor = Cursor(data, "appendix")
    magic, version, size, crc, header_crc = cursor.unpack("8sIIII")
    require((magic, version, size) == (MAGIC, 1, cursor.left), "appendix: bad header")
    require((header_crc, crc) == (zlib.crc32(data[:20]), zlib.crc32(data[24:])),
            "appendix: bad checksum")
    sections = {}
    while cursor.left:
        kind, size = cursor.unpack("II")
        require(size and kind < 16 and kind not in sections, f"appendix: bad section {kind}")
        sections[kind] = bytes(cursor.take(size))
    require(sections, "appendix: empty")
    return sections
