"""`lrec inspect`, and through it the reader."""
import os
import re
import struct
import time
from datetime import datetime

import handmade as made
import pytest
from harness import needs, perfdata

DATA = made.comm(100, b"work") + made.samples(0, 50) + made.ROUND + made.samples(50, 100)
AT = 256  # of the data, with the default attr


def inspect(lrec, scratch, content, *args, **options):
    (scratch / "perf.data").write_bytes(content)
    return lrec("inspect", *args, **options)


@pytest.mark.parametrize("form", ["", "-z", "pipe"])
def test_counts_match_a_strict_parse_of_perfs_capture(lrec, shell, scratch, workload, form):
    needs.recording()
    needs.perf()
    done = shell.run("perf", "record", "--no-bpf-event", "-N", "-e", "page-faults,cs", "-c", 1,
                     "-g", *{"-z": ["-z"], "pipe": ["-o", "-"]}.get(form, []),
                     workload("execs"), 20)
    if form == "pipe":
        (scratch / "perf.data").write_bytes(done.stdout_bytes)
    parsed = perfdata.load(foreign=True)
    report = lrec("inspect", "--json", "perf.data").json()
    rows = report["records"]
    for name, count in parsed.counts.items():
        assert rows[name]["count"] == count, name
        assert rows[name]["bytes"] == sum(record.size for record in parsed.of(name)), name
    assert rows["COMPRESSED"]["count"] == len(parsed.compressed)
    assert (rows["MMAP2"]["flag"], rows["MMAP2"]["flag_value"]) == ("mmap2", 1)
    assert (rows["SWITCH"]["count"], rows["SWITCH"]["flag_value"]) == (0, 0)
    assert [(event["name"], event["samples"]) for event in report["events"]] == [
        (attr.name, sum(sample.attr is attr for sample in parsed.samples)) for attr in parsed.attrs]
    assert report["processes"][0]["name"] == "true"
    assert not lrec("inspect").stderr
    piped = shell.run("sh", "-c", 'cat perf.data | "$0" inspect --json -', lrec.path).json()
    assert piped == {**report, "file": "standard input"}


@pytest.mark.parametrize("content", [
    *(made.file(DATA, event=made.attr(size)) for size in (64, 72, 112, 136, 512)),
    made.file(DATA, header_size=72, event=made.attr(64), magic=b"PERFFILE"),
    made.file(made.compressed(DATA, 81)),
    made.file(made.compressed(DATA, 83)),
    made.file(made.compressed(DATA[:-480]) + DATA[-480:]),
    made.file(made.record(74, b"\0\0\1\0\0\0") + DATA),
    made.file(DATA, {200: b"from the future"}),
    made.pipe(DATA, made.attr(96)),
    made.pipe(made.compressed(DATA, 83)),
], ids=lambda content: str(len(content)))
def test_every_form_gives_the_same_samples(lrec, scratch, content):
    report = inspect(lrec, scratch, content, "--json").json()
    assert report["records"]["SAMPLE"]["bytes"] == 100 * made.SAMPLE_SIZE
    assert [report["events"][0][key] for key in ("name", "samples", "period")] == [
        "cpu-clock", 100, 700]
    lines = lrec("inspect", "--samples").stdout.splitlines()[1:]
    assert [int(line.split()[5], 16) for line in lines] == [0x400000 + n for n in range(100)]


def test_samples_of_a_hardware_cache_event_are_listed(lrec, scratch):
    content = made.file(made.sample(1), event=made.attr(kind=3, config=0x10000))
    line = inspect(lrec, scratch, content, "--samples").stdout.splitlines()[1]
    assert line.split() == "0.000001001 100 100 - 7 400001 L1-dcache-load-misses".split()


def test_dump_gives_each_record_its_offset(lrec, scratch):
    lines = inspect(lrec, scratch, made.file(DATA), "--dump").stdout.splitlines()[1:]
    assert [line.split()[:3] for line in lines] == [
        [str(record.offset), str(record.size), record.name]
        for record in perfdata.load(foreign=True).records]


def test_report_tells_none_from_never_asked_from_left_out(lrec, scratch):
    text = inspect(lrec, scratch, made.file(DATA, {5: made.string(b"6.12 pruned")})).stdout
    assert re.search(r"^COMM +1 .* comm=1 \(pruned\)$", text, re.M)
    assert re.search(r"^CGROUP +0 .* cgroup=0$", text, re.M)
    assert re.search(r"^LOST +0 .* always on$", text, re.M)
    assert "(pruned)" not in inspect(lrec, scratch, made.file(DATA)).stdout


def test_loss_and_throttling_are_summed(lrec, scratch):
    trailer = struct.pack("=IIQQ", 1, 1, 5, made.ID)
    data = (made.record(2, struct.pack("=QQ", made.ID, 30) + trailer) * 2
            + made.record(13, struct.pack("=Q", 61) + trailer)
            + made.record(5, struct.pack("=QQQ", 5, made.ID, made.ID) + trailer))
    report = inspect(lrec, scratch, made.file(data), "--json").json()
    assert [report[key] for key in ("lost_records", "lost_samples", "throttles")] == [60, 61, 1]


def test_more_processes_than_the_table_holds_add_up(lrec, scratch):
    data = b"".join(made.comm(pid, b"brief") for pid in range(200, 70200))
    report = inspect(lrec, scratch, made.file(DATA + data), "--json").json()
    assert [(p["name"], p["processes"]) for p in report["processes"]] == [
        ("brief", 70000), ("work", 1)]
    assert report["processes"][0]["bytes"] == len(data)
    assert "lrec prune" in report["advice"]


def test_names_stay_text(lrec, scratch):
    content = made.file(made.comm(100, b"a\x1b[2J\xff\n") + DATA[48:], {3: made.string(b"\x1b]0;")})
    for args in ([], ["--dump"], ["--json"]):
        assert b"\x1b" not in inspect(lrec, scratch, content, *args).stdout_bytes
    assert r"a\x1b[2J\xff\x0a" in lrec("inspect").stdout


def test_wall_clock_times(lrec, workload):
    needs.recording()
    start = time.time()
    lrec("-k", "monotonic", "-e", "page-faults", "-c", 1, workload("minor_faults"), 10)
    utc = lrec("inspect", "--json").json()["first_sample"]["utc"]
    assert start <= datetime.strptime(utc, "%Y-%m-%dT%H:%M:%S.%f%z").timestamp() <= time.time()
    assert utc in lrec("inspect").stdout
    assert utc in lrec("inspect", "--samples").stdout


def patched(content, offset, value):
    return content[:offset] + struct.pack("=Q", value) + content[offset + 8:]


WHOLE = made.file(DATA, {3: made.string(b"host")})


@pytest.mark.parametrize("content, message", [
    (b"", "is empty"),
    (b"#!/bin/sh\n" * 20, "not a perf.data file"),
    (b"2ELIFREP" + WHOLE[8:], "other byte order"),
    (made.file(DATA, {24: struct.pack("=Q", 1)}), "directory capture"),
    (WHOLE[:50], "ends at offset 50"),
    (WHOLE[:1000], "ends at offset 1000"),
    (WHOLE[:-1], f"ends at offset {len(WHOLE) - 1}"),
    (made.pipe(DATA)[:-1], f"record at offset {len(made.pipe(DATA)) - made.SAMPLE_SIZE}"),
    (patched(WHOLE, 48, 0), "did not finish"),
    (patched(WHOLE, 32, 144 << 50), "offset 112"),
    (patched(WHOLE, AT + 48, 9), f"damaged at offset {AT + 48}"),
    (patched(WHOLE, AT + len(DATA), 1 << 60), f"damaged at offset {AT + len(DATA)}"),
    (made.file(made.record(81, b"not zstd")), f"damaged at offset {AT}"),
    (made.pipe(made.record(66, struct.pack("=I", 2 ** 32 - 8))), "tracing data at offset"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_bad_input_is_named(lrec, scratch, content, message):
    assert message in inspect(lrec, scratch, content, status=255).stderr


def test_a_directory_is_refused(lrec):
    os.mkdir("perf.data")
    assert "directory captures" in lrec("inspect", status=255).stderr


def test_a_full_output_is_an_error(lrec, scratch):
    for args in ([], ["--dump"], ["--json"]):
        with open("/dev/full", "wb") as full:
            done = inspect(lrec, scratch, WHOLE, *args, stdout=full, status=255)
        assert "No space left" in done.stderr


@pytest.mark.parametrize("text", [b"[ perf record: Woken up 1 times to write data ]\n", b"ok\n"])
@pytest.mark.parametrize("data", [DATA, made.compressed(DATA)], ids=["plain", "compressed"])
def test_a_closing_message_after_a_pipe_is_passed_over(lrec, shell, scratch, data, text):
    stored = inspect(lrec, scratch, made.pipe(data) + text, "--json")
    piped = shell.run("sh", "-c", 'cat perf.data | "$0" inspect --json -', lrec.path)
    for done in (stored, piped):
        assert done.json()["events"][0]["samples"] == 100
        assert f"ends with {len(text)} B of text" in done.stderr


def test_text_among_the_records_of_a_pipe_is_damage(lrec, scratch):
    content = made.pipe(DATA + b"a warning from perf\n" + DATA)
    assert "is damaged" in inspect(lrec, scratch, content, status=255).stderr


def test_attrs_written_over_a_feature_cost_only_that_feature(lrec, scratch):
    """As perf inject leaves a file that it made from a pipe."""
    content = bytearray(made.file(DATA, {2: b"\xff" * 200, 3: made.string(b"host")}))
    body = AT + len(DATA) + 32
    content[body:body + 144] = content[112:AT]
    done = inspect(lrec, scratch, patched(bytes(content), 24, body), "--json")
    assert "has lost its feature BUILD_ID" in done.stderr and "unfinished" not in done.stderr
    assert list(done.json()["features"]) == ["HOSTNAME"]
    assert done.json()["events"][0]["samples"] == 100
