"""Draining the rings, through io_uring and without it."""
import time
from pathlib import Path

import pytest

from harness import needs, perfdata, wait_until
from harness.scenes import FAULTS, IO_MODES, start_waiting, summarized


@pytest.fixture(autouse=True)
def recording():
    needs.recording()


@pytest.mark.smoke
@pytest.mark.parametrize("io, refused", [
    ("uring", None), ("sync", None), ("auto", "io_uring_setup"),
    ("auto", "io_uring_setup=ENOSYS"),
    ("auto", "io_uring_register,fallocate=EOPNOTSUPP")])
def test_every_way_records_the_same(lrec, perf, workload, io, refused):
    if io == "uring":
        needs.io_uring()
    lrec(f"--io={io}", *FAULTS, workload("minor_faults"), 5000,
         via=[workload("refuse"), refused] if refused else [])
    assert not perfdata.load().of("LOST", "LOST_SAMPLES")
    assert [line[-1] for line in perf.fields("ip,sym")].count("touch_page") == 5000


@pytest.mark.parametrize("io, count", [("auto", 1), ("uring", 1), ("sync", 0)])
def test_there_is_one_io_uring(lrec, io, count):
    needs.io_uring()
    # Workers open and close files meanwhile, and ls fails for one that has gone.
    done = lrec(f"--io={io}", "sh", "-c", "ls -l /proc/$PPID/fd; :")
    assert "[perf_event]" in done.stdout
    assert done.stdout.count("[io_uring]") == count


def test_asking_for_a_refused_io_uring_is_an_error(lrec, workload, scratch):
    done = lrec("--io=uring", "touch", "ran", status=255,
                via=[workload("refuse"), "io_uring_setup"])
    assert "io_uring" in done.stderr and "--io=" in done.stderr
    assert not list(scratch.iterdir())


@pytest.mark.threads
@pytest.mark.parametrize("io", IO_MODES)
def test_the_largest_records_wrap_whole(lrec, workload, io):
    """The ring holds only two such records, so every other one wraps."""
    _, _, data = summarized(lrec, f"--io={io}", "-e", "cpu-clock:u", "-F", 999, "-m", "128K",
                            "--call-graph", "dwarf,65528", workload("spin"), 200)
    assert data.events[0].sample_stack_user == 65528
    assert len(data.samples) > 4
    assert len({s.pid for s in data.samples}) == 1
    assert len({s.time for s in data.samples}) == len(data.samples)


@pytest.mark.smoke
@pytest.mark.parametrize("io", IO_MODES)
def test_a_heavy_capture_is_whole(lrec, workload, io):
    """Thousands of stack copies from short processes: each is written once, or counted lost."""
    needs.lost_counts()
    _, report, data = summarized(lrec, f"--io={io}", *FAULTS, "--no-sideband", "--call-graph=dwarf",
                                 "-m", "512K", "sh", "-c",
                                 f"for i in $(seq 100); do {workload('minor_faults')} 1; done")
    assert len({(s.time, s.pid) for s in data.samples}) == len(data.samples) > 50
    assert len(data.samples) + sum(r.lost for r in data.of("LOST_SAMPLES")) == \
        report["events"][0]["count"]


def wakeups(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("\nvoluntary_ctxt_switches:")[1]
               .split()[0])


@pytest.mark.plain
def test_an_idle_capture_wakes_once_a_second_and_keeps_rare_events(lrec):
    recorders = [start_waiting(lrec, f"--io={io}", "-o", io, *FAULTS)[0] for io in IO_MODES]
    for io, recorder in zip(IO_MODES, recorders):
        # Far below the watermark, so only a timer can have brought these out of the ring.
        recorder.wait_for(lambda: Path(io).exists() and any(Path(io).read_bytes()[48:56]),
                          "a checkpoint with data")

    def rests():
        start, before = time.monotonic(), [wakeups(r.pid) for r in recorders]
        time.sleep(2.5)
        return all(wakeups(recorder.pid) - count <= time.monotonic() - start + 1
                   for recorder, count in zip(recorders, before))

    time.sleep(1.2)  # Build ids may bring one more checkpoint.
    wait_until(rests, "lrec to wake only once a second")
    for recorder in recorders:
        recorder.stop()
