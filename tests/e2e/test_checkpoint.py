"""A file that is valid at all times: kill -9, power loss, and copies taken meanwhile."""
import itertools
import os
import signal
import struct
from collections import Counter
from pathlib import Path

import pytest

from harness import needs, perfdata, wait_until
from harness.process import state_of
from harness.production import checkpointed_bytes, disk, start_ready
from harness.scenes import FAULTS, start_waiting


@pytest.fixture(autouse=True)
def can_record():
    needs.recording()


def kill_once(recorder, condition):
    """Kills lrec at a moment when `condition` holds of its file, and no commit is half done."""
    def holds_while_stopped():
        recorder.send_signal(signal.SIGSTOP)
        wait_until(lambda: all(state_of(task) in ("T", None) for task in
                               os.listdir(f"/proc/{recorder.pid}/task")), "lrec to stop")
        if any(Path("perf.data").read_bytes()[72:104]) and condition():
            return True
        recorder.send_signal(signal.SIGCONT)
        return False

    recorder.wait_for(lambda: checkpointed_bytes() and holds_while_stopped(), "a checkpoint")
    recorder.stop(signal.SIGKILL)


def faults_so_far():
    """A workload takes its faults at one instruction. Starting it takes others, spread about."""
    places = Counter((s.pid, s.ip) for s in perfdata.load(unfinished=True).samples)
    return max(places.values(), default=0)


@pytest.mark.threads
@pytest.mark.parametrize("options", [[], ["-z"], ["--io=sync"], ["--fsync", "-g"]])
def test_stock_perf_reads_all_that_was_checkpointed_with_symbols(lrec, perf, workload, options):
    recorder, _ = start_waiting(lrec, *FAULTS, "--checkpoint=50ms", *options,
                                before=f"{workload('minor_faults')} 3000")
    kill_once(recorder, lambda: faults_so_far() == 3000)
    perf.check()
    lines = [line[::2] for line in perf.fields("comm,ip,sym")]
    assert lines.count(["minor_faults", "touch_page"]) == 3000


def test_the_default_interval_saves_a_rare_sample(lrec, perf, workload):
    recorder, _ = start_waiting(lrec, "-e", "major-faults", "-c", 1,
                                before=f"{workload('major_faults')} 30")
    kill_once(recorder, lambda: faults_so_far() == 30)
    assert perf.script().count("read_cold_page") == 30


def test_a_killed_tracepoint_capture_opens(lrec, perf):
    needs.root()
    recorder, _ = start_waiting(lrec, "-e", "sched:sched_process_exec", "-z", "--checkpoint=50ms",
                                before="/bin/true", tracefs=True)
    kill_once(recorder, lambda: any(b"/bin/true" in bytes(sample.raw)
                                    for sample in perfdata.load(unfinished=True).samples))
    assert "filename=/bin/true" in perf.script()


def test_the_file_is_valid_from_the_moment_it_has_its_name(lrec, perf):
    start_ready(lrec, *FAULTS, "--no-checkpoint", "sleep", 60).stop(signal.SIGKILL)
    assert perf.evlist()
    assert "EVENT_DESC" in perfdata.load(unfinished=True).features


@pytest.mark.plain
def test_a_kill_leaves_bounded_space_reserved_and_repair_trims_it(lrec, workload):
    recorder, _ = start_waiting(lrec, *FAULTS, "--call-graph", "dwarf", "--no-trim", "-m", "32M",
                                before=f"{workload('paced_faults')} 3000 50")
    kill_once(recorder, lambda: checkpointed_bytes() > 3000 * 8192 and faults_so_far() == 3000)
    assert os.path.getsize("perf.data") <= checkpointed_bytes() + (200 << 20)
    lrec("repair", "perf.data", "-o", "mended.data")
    assert len(perfdata.load("mended.data").samples) >= 3000
    assert os.stat("mended.data").st_blocks * 512 < os.path.getsize("mended.data") + (1 << 20)
    assert os.path.getsize("mended.data") < checkpointed_bytes() + (4 << 20)


@pytest.mark.plain
def test_a_finished_file_keeps_no_reserved_space(lrec, workload):
    lrec(*FAULTS, "--call-graph", "dwarf", "--no-trim", "-m", "16M", workload("paced_faults"),
         2000, 50)
    assert os.stat("perf.data").st_blocks * 512 < perfdata.load().size + (1 << 20)


def read_log(path):
    log, at = Path(path).read_bytes(), 0
    while at < len(log):
        kind, offset, size = struct.unpack_from("=3Q", log, at)
        yield chr(kind), offset, log[at + 24:at + 24 + size]
        at += 24 + size


def replay(image, steps):
    image = bytearray(image)
    for kind, offset, data in steps:
        image.extend(bytes(max(0, offset + len(data) - len(image))))
        image[offset:offset + len(data) if kind == "W" else None] = data
    return bytes(image)


def states_after_power_loss(log):
    """Every prefix of the log, and every choice of the writes that no sync has covered yet."""
    durable, unsynced = b"", []
    for step in [*log, ("S", 0, b"")]:
        if step[0] != "S":
            unsynced.append(step)
            continue
        for count in range(1, len(unsynced) + 1):
            for chosen in itertools.combinations(unsynced, count):
                yield durable, replay(durable, chosen)
        durable, unsynced = replay(durable, unsynced), []


@pytest.mark.plain
@pytest.mark.parametrize("options", [[], ["-z"]])
def test_fsync_outlasts_a_power_loss_at_any_write(lrec, workload, scratch, options):
    lrec(*FAULTS, "-g", "--fsync", "--io=sync", "--checkpoint=30ms", "-N", *options, "sh", "-c",
         f"{workload('paced_faults')} 40 1; {workload('paced_faults')} 500 10",
         env=disk(workload, log=scratch / "log"))
    log = list(read_log("log"))
    assert replay(b"", (step for step in log if step[0] != "S")) == Path("perf.data").read_bytes()
    whole = [sample.time for sample in perfdata.load().samples]
    kept = repairs = 0
    for durable, state in states_after_power_loss(log):
        if not any(durable[48:56]) and not any(state[48:56]):
            continue  # The file does not have its name yet.
        Path("state.data").write_bytes(state)
        if any(state[72:104]):
            capture = perfdata.load("state.data", unfinished=True)
        else:
            repairs += 1
            lrec("repair", "state.data", "-o", "mended.data")
            capture = perfdata.load("mended.data")
            assert {"EVENT_DESC", "HOSTNAME", "CMDLINE"} <= set(capture.features)
        times = [sample.time for sample in capture.samples]
        assert times[:kept] == whole[:kept] and set(times) <= set(whole)
        kept = len(times) if any(state[72:104]) and state[:104] != durable[:104] else kept
    assert kept == len(whole) and repairs


@pytest.mark.parametrize("options", [[], ["-z"]])
def test_a_slow_copy_is_mended_by_repair(lrec, perf, workload, options):
    recorder = start_ready(lrec, *FAULTS, "--checkpoint=30ms", *options,
                           workload("paced_faults"), 10 ** 7, 20)
    recorder.wait_for(lambda: checkpointed_bytes() > 10000)
    with open("perf.data", "rb", buffering=0) as source:
        start = source.read(4096)
        promised = struct.unpack_from("=Q", start, 48)[0]
        recorder.wait_for(lambda: checkpointed_bytes() > promised + 20000)
        Path("copy.data").write_bytes(start + source.read())
    recorder.stop()
    lrec("repair", "copy.data", "-o", "mended.data")
    whole, mended = perfdata.load(), perfdata.load("mended.data")
    times = {sample.time for sample in mended.samples}
    early = {s.time for s in whole.samples if s.offset < whole.data_offset + promised}
    assert early <= times <= {sample.time for sample in whole.samples}
    assert mended.features["CMDLINE"] == whole.features["CMDLINE"]
    assert "touch_page" in perf.report(file="mended.data")
