"""`lrec repair`: every whole record comes back, and none is invented."""
import os
import random
import struct
from pathlib import Path

import handmade as made
import pytest
from harness import needs, perfdata

AT = 256  # of the data in a handmade file
SPARE_MAGIC = struct.pack("=Q", 0x525053634552ec89)
FEATURES = {3: made.string(b"host"), 6: made.string(b"riscv64")}
WHOLE = made.file(made.samples(0, 1000), FEATURES)
END = AT + 1000 * made.SAMPLE_SIZE


def repair(lrec, content):
    """Returns what lrec said, and the result, which must be a plain finished file."""
    Path("cut").write_bytes(content)
    said = lrec("repair", "cut", "-o", "out").stderr
    assert Path("cut").read_bytes() == content
    return said, perfdata.load("out")


def numbers(parsed):
    return [sample.ip - 0x400000 for sample in parsed.samples]


def with_data_size(content, size):
    return content[:48] + struct.pack("=Q", size) + content[56:]


def test_a_cut_anywhere(lrec):
    cuts = random.Random(1).sample(range(AT + made.SAMPLE_SIZE, END), 6)
    for cut in (*cuts, END, END + 20, END + 40, len(WHOLE) - 1, len(WHOLE)):
        _, out = repair(lrec, WHOLE[:cut])
        assert numbers(out) == list(range((min(cut, END) - AT) // made.SAMPLE_SIZE)), cut
        assert ("HOSTNAME" in out.features) == (cut >= len(WHOLE) - 1)


def test_a_cut_pipe(lrec):
    said, out = repair(lrec, made.pipe(made.samples(0, 10))[:-5])
    assert numbers(out) == list(range(9))
    assert "last 43 bytes" in said


@pytest.mark.parametrize("kind", [81, 83])
def test_a_cut_in_compressed_data(lrec, kind):
    content = made.file(made.compressed(made.samples(0, 1000), kind, piece=4801))
    _, out = repair(lrec, with_data_size(content, 0)[:-3])
    assert numbers(out) == list(range(9 * 4801 // made.SAMPLE_SIZE))


def test_a_hole_is_skipped_with_the_records_that_it_tore(lrec):
    said, out = repair(lrec, WHOLE[:8192] + bytes(4096) + WHOLE[12288:])
    kept = [n for n in range(1000)
            if not 8192 - made.SAMPLE_SIZE < AT + n * made.SAMPLE_SIZE < 12288]
    assert numbers(out) == kept
    assert f"skipped {(1000 - len(kept)) * made.SAMPLE_SIZE:,} bytes" in said


def test_compressed_data_resumes_at_the_next_frame_after_a_hole(lrec):
    frames = [made.compressed(made.samples(n, n + 5000), piece=4800) for n in (0, 5000)]
    content = made.file(b"".join(frames))
    assert AT + len(frames[0]) > 12288
    said, out = repair(lrec, content[:4096] + bytes(4096) + content[8192:])
    found = numbers(out)
    assert found == [*range(len(found) - 5000), *range(5000, 10000)] and len(found) > 5000
    assert "cannot be decoded" in said


@pytest.mark.plain
def test_lrecs_own_compressed_data_has_such_frames(lrec, scratch):
    """They begin every 32 MiB."""
    (scratch / "in").write_bytes(made.file(made.samples(0, 1000) * 750 + made.sample(1000)))
    lrec("prune", "-z", "in", "-o", "packed")
    content = (scratch / "packed").read_bytes()
    (scratch / "cut").write_bytes(content[:4096] + bytes(4096) + content[8192:])
    lrec("repair", "cut", "-o", "out")
    assert lrec("inspect", "--json", "out").json()["last_sample"]["ns"] == 2000


@pytest.mark.parametrize("spare_bytes, packed", [(2000, False), (0, True)])
def test_a_look_alike_does_not_begin_a_run(lrec, spare_bytes, packed):
    fake = made.record(4, bytes(24 + spare_bytes) + struct.pack("=IIQQ", 1, 1, 5000, made.ID))
    first, rest = made.samples(0, 10), made.samples(10, 20)
    if packed:
        first, rest = made.compressed(first), made.compressed(rest)
    _, out = repair(lrec, made.file(first + b"\xff" * 16 + fake + rest))
    assert numbers(out) == list(range(20))
    assert not out.of("EXIT")


def test_reserved_space_is_dropped(lrec):
    _, out = repair(lrec, with_data_size(WHOLE, 0)[:8192] + bytes(1 << 20))
    assert numbers(out) == list(range((8192 - AT) // made.SAMPLE_SIZE))
    assert os.stat("out").st_blocks * 512 < 65536


def test_an_old_header_on_a_finished_file(lrec):
    said, out = repair(lrec, with_data_size(WHOLE, 10 * made.SAMPLE_SIZE))
    assert numbers(out) == list(range(1000))
    assert "HOSTNAME" in out.features
    assert "architecture" not in said


def test_a_table_that_does_not_check_out_gives_nothing(lrec):
    said, out = repair(lrec, WHOLE[:-68] + b"\xff" * 68)
    assert "HOSTNAME" not in out.features
    assert "assumed this host's architecture" in said


def test_nothing_to_recover(lrec, scratch):
    (scratch / "cut").write_bytes(WHOLE[:AT + 20])
    assert "no whole record" in lrec("repair", "cut", "-o", "out", status=255).stderr
    assert os.listdir() == ["cut"]


@pytest.mark.parametrize("options", [["-e", "page-faults"], ["-e", "page-faults", "-z"],
                                     ["-e", "syscalls:sys_enter_madvise"]], ids=" ".join)
def test_perf_killed(lrec, shell, perf, workload, options):
    needs.recording()
    tracefs = ":" in options[1]
    running = shell.start("perf", "record", "--no-bpf-event", "-m", 4, "-c", 1, *options,
                          workload("minor_faults"), 10 ** 9, tracefs=tracefs)
    running.wait_for(lambda: os.path.exists("perf.data") and os.stat("perf.data").st_size > 30000)
    running.close()
    assert "lrec repair" in lrec("inspect", status=255).stderr
    said = lrec("repair", "perf.data", "-o", "out", tracefs=tracefs).stderr
    assert ("tracepoint formats" in said) == tracefs
    lines = perf.fields("comm,event", file="out", allow="lost")
    assert len(lines) == lrec("inspect", "--json", "out").json()["records"]["SAMPLE"]["count"] > 50
    assert lines[-1] == ["minor_faults", options[1] + ":"]


def data_end(content):
    return sum(struct.unpack_from("=QQ", content, 40))


def identities(parsed):
    return [(sample.time, sample.ip) for sample in parsed.samples]


@pytest.mark.parametrize("options", [[], ["-z"]], ids=["plain", "compressed"])
def test_the_states_of_a_checkpoint(lrec, workload, options):
    """Each state is put together from two real checkpoints of one recording."""
    needs.recording()
    running = lrec.start("-N", "--checkpoint", "50ms", "-e", "cpu-clock", "-F", 4000, *options,
                         workload("spin"), 60000)

    def checkpoint_past(offset):
        content = Path("perf.data").read_bytes() if os.path.exists("perf.data") else b""
        if len(content) < 104 or data_end(content) <= offset or not any(content[72:104]):
            return None
        spare = content.find(SPARE_MAGIC, data_end(content))
        if spare < 0 or struct.unpack_from("=QQ", content.ljust(spare + 32), spare + 16) != (
                len(content) - spare, data_end(content)):
            return None  # the next checkpoint has begun
        return content if Path("perf.data").read_bytes() == content else None

    old = running.wait_for(lambda: checkpoint_past(3000))
    hole_end = -len(old) // 4096 * -4096
    new = running.wait_for(lambda: checkpoint_past(hole_end + 2000))
    running.close()
    before, everything = (identities(perfdata.load(c, unfinished=True)) for c in (old, new))

    bare = old[:72] + bytes(32)
    for name, content in {"slow copy": old[:104] + new[104:], "bare": bare + new[104:]}.items():
        said, out = repair(lrec, content)
        assert identities(out)[:len(everything)] == everything, name
        assert "spare copy" in said
        assert "assumed" not in said

    if old[72:104] == new[72:104]:
        torn = new.index(SPARE_MAGIC, data_end(new)) + 100
        said, out = repair(lrec, old[:104] + new[104:torn])
        assert identities(out) == everything
        assert "assumed" not in said

    said, out = repair(lrec, old.ljust(hole_end, b"\0") + new[hole_end:data_end(new)] + bytes(9999))
    found = identities(out)
    assert found[:len(before)] == before
    assert set(found) <= set(everything)
    assert len(set(found)) == len(found)
    assert "skipped" in said or options
    assert found[-1] == everything[-1] or options
