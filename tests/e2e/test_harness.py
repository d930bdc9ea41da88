"""The harness itself: a parser or a workload that is wrong would hide lrec's faults."""
import os
import struct

import pytest

from harness import needs, perfdata, wait_until
from harness.process import alive


def sample(time):
    return struct.pack("=IHHQ", 9, 2, 16, time)


ROUND = struct.pack("=IHH", 68, 0, 8)


def small_file(data, body=struct.pack("=I64s", 64, b"host")):
    """One event whose samples hold only a time, and the HOSTNAME feature."""
    attr = struct.pack("=IIQQQ", 1, 120, 0, 1, 4).ljust(120 + 16, b"\0")
    header = struct.pack("=8s12Q", b"PERFILE2", 104, 136, 104, 136, 240, len(data), 0, 0,
                         1 << 3, 0, 0, 0)
    return header + attr + data + struct.pack("=QQ", 240 + len(data) + 16, len(body)) + body


def test_parser_reads_a_valid_file():
    data = perfdata.load(small_file(sample(5) + ROUND + sample(4) + ROUND + sample(5)))
    assert [s.time for s in data.samples] == [5, 4, 5]
    assert data.features == {"HOSTNAME": "host"}
    assert perfdata.load(small_file(sample(5)) + b"tail", unfinished=True).samples


@pytest.mark.parametrize("complaint, data", [
    ("older than a finished round", small_file(sample(5) + ROUND + ROUND + sample(4))),
    ("stray bytes at the end", small_file(sample(5)) + b"\0"),
    ("past the file", small_file(sample(5))[:-1]),
    ("wants 8 bytes", small_file(sample(5)[:8])),
    ("spare bytes", small_file(struct.pack("=IHHQQ", 9, 2, 24, 5, 0))),
    ("unknown record type", small_file(struct.pack("=IHH", 200, 0, 8))),
    ("padded to 8", small_file(b"", struct.pack("=I8s", 8, b"host"))),
    ("spare bytes", small_file(b"", struct.pack("=I65s", 64, b"host"))),
], ids=lambda value: value if isinstance(value, str) else "")
def test_parser_refuses(complaint, data):
    with pytest.raises(perfdata.FormatError, match=complaint):
        perfdata.load(data)


@pytest.mark.parametrize("options", [["-z", "-g"], ["--call-graph=dwarf,512", "-e", "cs"]])
def test_parser_and_perf_agree_on_perfs_file(perf, workload, options):
    needs.recording()
    file = perf.record("-N", "-e", "page-faults", "-c1", *options, workload("minor_faults"), 300)
    symbols = [line[-1] for line in perf.fields("ip,sym", file=file)]
    assert symbols.count("touch_page") == 300
    assert len(perfdata.load(file, foreign=True).samples) == len(symbols)


def test_major_faults_are_exact(perf, workload):
    needs.recording()
    file = perf.record("-BN", "-e", "major-faults", "-c1", workload("execs"), 10, 25)
    assert [line[-1] for line in perf.fields("ip,sym", file=file)].count("read_cold_page") == 25


def test_a_sanitizer_report_fails_the_test(shell):
    process = shell.start("sh", "-c", "echo '==1==ERROR: AddressSanitizer: x' >&2")
    with pytest.raises(AssertionError, match="AddressSanitizer"):
        process.wait()
    os.truncate(shell.logs / "0.err", 0)


def test_closing_ends_grandchildren(shell):
    process = shell.run("sh", "-c", "sleep 60 & echo $!", nobody=True)
    assert alive(int(process.stdout))
    process.close()
    wait_until(lambda: not alive(int(process.stdout)))


def test_tracefs_is_mounted_in_private(shell):
    assert "sched" in shell.run("ls", "/sys/kernel/tracing/events", tracefs=True).stdout
