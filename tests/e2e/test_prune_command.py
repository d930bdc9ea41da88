"""`lrec prune`, on perf's own captures."""
import os
import pty
import resource
import signal
import struct
import subprocess

import handmade as made
import pytest
from harness import needs, perfdata

SMALL = made.file(made.comm(100, b"work") + made.comm(5, b"idle") + made.samples(0, 3000))


def test_perf_script_prints_the_same_in_every_form(lrec, perf, scratch, workload):
    needs.recording()
    theirs = perf.record("-e", "major-faults", "-c", 1, "-g", workload("execs"), 100, 5)
    before, expected = perfdata.load(theirs, foreign=True), perf.script(file=theirs)
    assert expected

    assert "left out" in lrec("prune", theirs, "-o", "plain").stderr
    lrec("prune", theirs, "-z", "-o", "packed")
    lrec("prune", "packed", "-o", "still-packed")
    (scratch / "piped").write_bytes(lrec("prune", theirs, "-o", "-").stdout_bytes)
    with open("piped", "rb") as piped:
        lrec("prune", "-", "-o", "unpiped", stdin=piped)
    for name in ("plain", "packed", "still-packed", "piped", "unpiped"):
        assert perf.script(file=name) == expected, name
        after = perfdata.load(name, foreign=True)
        assert after.counts["MMAP2"] < before.counts["MMAP2"] / 4
        assert bool(after.compressed) == ("packed" in name)

    assert os.stat("plain").st_mode & 0o777 == 0o600
    old, new, unpiped = (lrec("inspect", "--json", name).json()
                         for name in (theirs, "plain", "unpiped"))
    assert new["features"].pop("VERSION")["value"] == (
        old["features"].pop("VERSION")["value"] + " pruned")
    new["features"]["EVENT_DESC"]["bytes"] += sum(
        was["attr"]["size"] - now["attr"]["size"] for was, now in zip(old["events"], new["events"]))
    assert new["features"] == old["features"]
    assert unpiped["build_ids"] == old["build_ids"]


def test_the_input_is_never_changed(lrec, scratch):
    (scratch / "in").write_bytes(SMALL)
    os.symlink("in", "link")
    for output in ("in", "./in", "link"):
        assert "is the input" in lrec("prune", "in", "-o", output, status=129).stderr
    with open("in", "ab") as out:
        lrec("prune", "in", "-o", "-", stdout=out, status=129)
    assert (scratch / "in").read_bytes() == SMALL


@pytest.mark.parametrize("content, limits, message", [
    (made.pipe(made.samples(0, 9))[:-1], {}, "cut short"),
    (made.pipe(made.record(71, struct.pack("=5Q", 8, 0, 0, 0, 0)) + bytes(8)), {}, "AUX traces"),
    (made.file(made.sample(1), event=made.attr(512)[:-1] + b"\1"), {}, "more than 256 bytes"),
    (SMALL, {resource.RLIMIT_FSIZE: 65536}, "File too large"),
], ids=["cut", "aux", "attr", "full"])
def test_a_failure_leaves_the_old_output(lrec, scratch, content, limits, message):
    (scratch / "in").write_bytes(content)
    (scratch / "out").write_text("old")
    assert message in lrec("prune", "in", "-o", "out", limits=limits, status=255).stderr
    assert (scratch / "out").read_text() == "old"
    assert sorted(os.listdir()) == ["in", "out"]


def test_progress_shows_and_a_signal_leaves_nothing(lrec):
    terminal, theirs = pty.openpty()
    running = lrec.start("prune", "-", "-o", "out", stdin=subprocess.PIPE, stderr=theirs,
                         env={"TERM": "xterm"})
    os.close(theirs)
    running.popen.stdin.write(made.pipe(made.samples(0, 100)))
    running.popen.stdin.flush()
    assert b"written" in os.read(terminal, 1000)
    assert "out" not in os.listdir()
    running.stop(signal.SIGINT)
    os.close(terminal)
    assert not os.listdir()


def without_names(pipe):
    """As a pipe from perf before 4.13, which sent neither features nor names."""
    parts, at = [pipe[:16]], 16
    while at < len(pipe):
        kind, _, size, extra = struct.unpack("=IHHI", pipe[at:at + 12].ljust(12))
        size += extra if kind == 66 else 0
        parts.append(b"" if kind in (78, 80) else pipe[at:at + size])
        at += size
    return b"".join(parts)


@pytest.mark.parametrize("events", ["page-faults:u,minor-faults", "syscalls:sys_enter_madvise"])
def test_unnamed_events_are_not_renamed(lrec, perf, scratch, workload, events):
    needs.kernel_samples()
    done = lrec("-e", events, "-c", 1, "-o", "-", workload("minor_faults"), 2000,
                tracefs=events.startswith("syscalls"))
    (scratch / "in").write_bytes(without_names(done.stdout_bytes))
    expected = perf.fields("event", file="in")
    assert len({name for name, in expected}) == len(events.split(","))
    for command in ("prune", "repair"):
        lrec(command, "in", "-o", "file")
        (scratch / "pipe").write_bytes(lrec(command, "in", "-o", "-").stdout_bytes)
        for name in ("file", "pipe"):
            assert perf.fields("event", file=name) == expected, (command, name)
            shown = [event["name"] for event in lrec("inspect", "--json", name).json()["events"]]
            assert shown[:len(events.split(","))] == events.split(",")


def test_names_that_follow_the_first_records_are_kept(lrec, scratch):
    update = made.record(78, struct.pack("=QQ", 2, made.ID) + b"mine\0\0\0\0")
    (scratch / "in").write_bytes(made.pipe(made.sample(1) + update + made.sample(2)))
    lrec("prune", "in", "-o", "out")
    assert perfdata.load("out", foreign=True).attrs[0].name == "mine"
