"""--overwrite: the flight recorder."""
import os
import signal

import pytest

from harness import needs, perfdata
from harness.production import Control, segments, start_ready
from harness.scenes import FAULTS, start_waiting, summary

FLIGHT = (*FAULTS, "--overwrite", "-m", 16, "--summary", "summary.json")


@pytest.fixture(autouse=True)
def can_record():
    needs.recording()


def names(perf, path):
    return [line[::2] for line in perf.fields("comm,ip,sym", file=path, allow="lost")]


@pytest.mark.threads
@pytest.mark.parametrize("options", [[], ["-z"], ["--no-prune"]])
def test_a_snapshot_has_the_latest_samples_and_names_the_dead(lrec, perf, workload, options):
    count = 5000 * os.cpu_count()
    recorder, _ = start_waiting(lrec, *FLIGHT, *options,
                                before=f"{workload('paced_faults')} {count} 40")
    assert os.path.getsize("perf.data") < 20000
    recorder.send_signal(signal.SIGUSR2)
    recorder.wait_for(segments)
    recorder.stop()
    seen = names(perf, segments()[0])
    assert 1000 < seen.count(["paced_faults", "touch_page"]) < count * 0.7
    assert {name for name, _ in seen} <= {"paced_faults", "sh", "sleep"}
    figures = summary()
    event, = figures["events"]
    written = len(perfdata.load(segments()[0]).samples) + len(perfdata.load().samples)
    assert written + figures["samples_overwritten"] + event["lost"] == event["count"]


def test_every_snapshot_names_a_process_that_goes_on(lrec, perf, workload):
    control = Control()
    recorder = start_ready(lrec, *FLIGHT, control.option, "--metrics=metrics", "sh", "-c",
                           f"{workload('paced_faults')} 100000000 20; true")

    def snapshot_with_samples():
        made = len(segments())
        control.send("snapshot\n")
        recorder.wait_for(lambda: len(segments()) > made)
        return ["paced_faults", "touch_page"] in names(perf, segments()[-1])

    for _ in range(3):
        recorder.wait_for(snapshot_with_samples)
    control.send("stop\n")
    recorder.wait()
    times = [sample.time for path in [*segments(), "perf.data"]
             for sample in perfdata.load(path).samples]
    assert len(times) == len(set(times))
    assert all(["paced_faults", "[unknown]"] not in names(perf, path) for path in segments()[1:])


def test_an_event_takes_a_snapshot(lrec, perf, workload):
    recorder, _ = start_waiting(
        lrec, *FLIGHT, "--switch-output-event",
        "major-faults", before=f"{workload('minor_faults')} 100; {workload('major_faults')} 1")
    recorder.wait_for(lambda: any("read_cold_page" in perf.script(file=path)
                                  for path in segments()))
    recorder.stop()
    assert sum(perf.script(file=path).count("touch_page") for path in segments()) == 100


@pytest.mark.parametrize("output", ["perf.data", "-"])
def test_the_exit_writes_one_file(lrec, workload, output):
    done = lrec(*FLIGHT, "-o", output, workload("paced_faults"), 5000 * os.cpu_count(), 40)
    capture = perfdata.load(done.stdout_bytes if output == "-" else output)
    assert len(capture.samples) == summary()["samples"] > 1000
    assert "paced_faults" in {record.comm for record in capture.of("COMM")}
    assert summary()["samples_overwritten"] and not segments()
