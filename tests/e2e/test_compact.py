"""--compact, for `lrec record` and `lrec prune`."""
import gzip
import os
import platform
import re
import signal
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from harness import needs, perfdata
from harness.folding import (MERGED, UNKNOWN, check_reports, known_rows, periods, scene,
                             self_periods)
from harness.production import checkpointed_bytes, segments
from harness.scenes import start_waiting, summarized, summary
from test_profile_jit import COUNT_DOWN, FORKING_JIT

FAULTS = ("-e", "page-faults:u", "-c", 1)
TOUCHED = ("minor_faults", "touch_page")


@pytest.fixture(autouse=True)
def can_record():
    needs.recording()


def both(lrec, *args, interval="1h"):
    """Makes full.data, and perf.data from it."""
    lrec("-o", "full.data", *args)
    lrec("prune", f"--compact={interval}", "full.data", "-o", "perf.data")
    return perfdata.load("full.data"), perfdata.load()


@pytest.mark.parametrize("interval", ["10ms", "1h"])
@pytest.mark.parametrize("options", [
    "-g -e page-faults -c 1", "-e page-faults:u -c 3", "--no-prune -g -e cpu-clock -F 10000",
    "-e page-faults:u -c 1 --call-graph unwind,4096", "-a -g -e cpu-clock,page-faults -F 3000"])
def test_perf_reports_the_same_to_the_last_digit(lrec, perf, workload, options, interval):
    if "-a" in options.split():
        needs.system_wide()
    full, compact = both(lrec, *options.split(), *scene(workload), interval=interval)
    assert len(compact.samples) < len(full.samples)
    assert compact.compressed and "compact" in compact.features["VERSION"].split()
    perf.check(allow="lost")
    check_reports(perf, "full.data", "perf.data")


def test_perfs_own_capture_and_folding_again(lrec, perf, workload):
    perf.record("-g", *FAULTS, *scene(workload))
    lrec("prune", "--compact=10ms", "theirs.data", "-o", "once.data")
    done = lrec("prune", "--compact", "once.data", "-o", "twice.data")
    assert "folded samples into" in done.stderr
    assert len(perfdata.load("twice.data", foreign=True).samples) < len(
        perfdata.load("once.data", foreign=True).samples)
    check_reports(perf, "theirs.data", "twice.data")


def test_stack_copies_fold_once_they_are_unwound(lrec, perf, workload):
    lrec("-o", "dwarf.data", *FAULTS, "--call-graph", "dwarf,2048", workload("call_tree"), 100)
    done = lrec("prune", "--compact", "dwarf.data", "-o", "perf.data", status=129)
    assert "stack copies" in done.stderr and "--unwind" in done.stderr
    assert not Path("perf.data").exists()
    lrec("prune", "--unwind", "dwarf.data", "-o", "full.data")
    done = lrec("prune", "--unwind", "--compact", "dwarf.data", "-o", "perf.data")
    assert "data addresses" in done.stderr
    check_reports(perf, "full.data", "perf.data")


def test_annotate_gives_each_instruction_its_share(lrec, perf, workload):
    needs.program("objdump")
    both(lrec, "-e", "cpu-clock:u", "-F", 10000, "sh", "-c", '"$0" 30; "$0" 30', workload("spin"))
    full, compact = (re.findall(r"^ +(\d+\.\d\d) +: +(\w+):", perf.read(
        "annotate", "--stdio", "-s", "spin_inner", file=file), re.M)
        for file in ("full.data", "perf.data"))
    assert compact == full and sum(float(share) for share, _ in full) > 99


def test_an_image_has_one_address_and_strays_are_one_unknown(lrec, workload):
    full, compact = both(lrec, "-g", *FAULTS, *scene(workload))
    bases, spans = defaultdict(set), defaultdict(list)
    for mapping in compact.of("MMAP2"):
        bases[mapping.filename].add(mapping.start - mapping.pgoff)
        spans[mapping.pid].append(range(mapping.start, mapping.start + mapping.len))
    assert workload("call_tree") in bases and all(len(base) == 1 for base in bases.values())
    strays = {caller for sample in compact.samples for caller in sample.callchain[2:]
              if caller < 2**64 - 4096 and not any(caller in span for span in spans[sample.pid])}
    assert strays == {UNKNOWN}
    stacks = [(sample.tid, sample.ip, *sample.callchain) for sample in compact.samples
              if sample.pid >= MERGED]
    assert len(stacks) == len(set(stacks))


def tasks(perf, file="perf.data"):
    """The pids and tids that each name has."""
    ids = defaultdict(set)
    for name, pair, *_ in perf.fields("comm,pid,tid", file=file):
        ids[name].add(tuple(map(int, pair.split("/"))))
    return ids


def test_brief_processes_are_merged_by_name_and_image(lrec, perf, shell, workload):
    Path("other").mkdir()
    shell.run("cp", workload("call_tree"), "other/minor_faults")
    lrec("--compact=1h", *FAULTS, "sh", "-c",
         'echo $$ >pid; for i in 1 2 3 4; do "$0" 50; other/minor_faults 50; done; :',
         workload("minor_faults"))
    ids, pid = tasks(perf), int(Path("pid").read_text())
    assert len(ids["minor_faults"]) == 2 and min(ids["minor_faults"])[0] >= MERGED
    assert (pid, pid) in ids["sh"]
    assert self_periods(perf, "perf.data")[TOUCHED] == 200


LONG_LIVED = """
import ctypes, mmap, os, threading, time
def work(name, seconds):
    ctypes.CDLL(None).prctl(15, name)
    mmap.mmap(-1, 1 << 20).write(bytes(1 << 20))
    time.sleep(seconds)
    print(name.decode(), os.getpid(), threading.get_native_id())
for name, seconds in [(b"stays", 1.2)] + [(b"brief", 0)] * 20:
    thread = threading.Thread(target=work, args=(name, seconds))
    thread.start()
    thread.join()
"""


def test_what_outlives_the_interval_keeps_its_ids_and_names(lrec, perf):
    done = lrec("--compact=1s", *FAULTS, "sh", "-c", '"$@"; :', "sh", sys.executable, "-c",
                LONG_LIVED)
    pid, tid = map(int, done.stdout.split()[1:3])
    ids = tasks(perf)
    assert ids["stays"] == {(pid, tid)}
    assert {process for process, _ in ids["brief"]} == {pid} and len(ids["brief"]) < 10


def test_a_process_whose_one_sample_is_at_its_end_keeps_its_pid(lrec, perf, workload):
    """Pruning first tells of it just before that sample."""
    script = f"sleep 0.3; exec {workload('major_faults')} 1"
    done = lrec("-o", "full.data", "-e", "major-faults:u", "-c", 1, "sh", "-c",
                f"({script}) & echo $!; wait")
    lrec("prune", "--compact=200ms", "full.data", "-o", "perf.data")
    assert tasks(perf)["major_faults"] == {(int(done.stdout),) * 2}


def test_jit_code_keeps_its_pid_its_address_and_its_makers_map(lrec, perf):
    done = lrec("--compact=1h", "-g", "-e", "cpu-clock:u", "sh", "-c", '"$@"; :', "sh",
                sys.executable, "-c", FORKING_JIT, COUNT_DOWN[platform.machine()])
    maker, start = done.stdout.split()
    symbols = Path(f"/tmp/perf-{maker}.map")
    symbols.write_text(f"{start} 10 count_down\n")
    try:
        pids = {int(pid) for pid, _, name, *_ in perf.fields("pid,ip,sym") if name == "count_down"}
        assert len(pids) == 1 and int(maker) != min(pids) < MERGED
        assert "count_down" in lrec("profile").stdout
    finally:
        symbols.unlink()


def test_a_jitdump_is_injected_first(lrec, perf, shell, workload):
    assert "perf inject --jit" in lrec("--compact", "-k", 1, "-e", "cpu-clock:u",
                                       workload("jit")).stderr
    lrec("-o", "raw.data", "-k", 1, "-e", "cpu-clock:u", workload("jit"))
    shell.run("perf", "inject", "--jit", "-f", "-i", "raw.data", "-o", "full.data")
    lrec("prune", "--compact", "full.data", "-o", "perf.data")
    assert any("jitted_loop" in row[-1] for row in known_rows(perf, "perf.data", False))
    check_reports(perf, "full.data", "perf.data")


def test_cgroups_are_kept_apart(lrec, perf, workload):
    needs.system_wide()
    both(lrec, "--all-cgroups", "-g", *FAULTS, *scene(workload))
    check_reports(perf, "full.data", "perf.data", sort="cgroup,comm,dso,sym")
    lrec("--compact", "--all-cgroups", *FAULTS, workload("minor_faults"), 10)
    full, live = (lrec("profile", "--by", "cgroup", "--json", file).json()["events"][0]["rows"]
                  for file in ("full.data", "perf.data"))
    assert live[0]["name"] == full[0]["name"] and live[0]["name"].startswith("/")


@pytest.mark.smoke
@pytest.mark.parametrize("options", [
    "-g", "--call-graph unwind,4096", "-g -e minor-faults:u", "--compression-level=0",
    "--per-thread", "--io=sync -z3"])
def test_recording_keeps_every_period(lrec, perf, workload, options):
    done, figures, capture = summarized(lrec, "--compact=20ms", *FAULTS, *options.split(),
                                        workload("paced_faults"), 400, 4)
    assert periods("perf.data") == {event["name"]: event["count"] for event in figures["events"]}
    assert figures["samples"] == sum(event["count"] for event in figures["events"])
    assert figures["compact"]["folded_samples"] == len(capture.samples) < figures["samples"] / 2
    assert figures["compact"]["intervals"] > 1
    assert f"folded {figures['samples']:,} samples into {len(capture.samples)}" in done.stderr
    assert bool(capture.compressed) == ("level=0" not in options)
    assert not any("CPU" in attr.sample for attr in capture.attrs)
    assert self_periods(perf, "perf.data")["paced_faults",
                                           "touch_page"] == 400 * len(capture.events)


def test_the_whole_system(lrec, perf, workload):
    needs.system_wide()
    lrec("--compact=100ms", "-a", "-g", "-m", 1024, *FAULTS, "sh", "-c",
         f"cp {workload('minor_faults')} folded_faults; ./folded_faults 100; ./folded_faults 100")
    perf.check(allow="lost")
    assert self_periods(perf, "perf.data")["folded_faults", "touch_page"] == 200


def test_each_segment_stands_alone(lrec, perf, workload):
    lrec("--compact", "--switch-output=30ms", "--summary", "summary.json", "-g", *FAULTS, "sh",
         "-c",
         'for i in $(seq 8); do "$0" 100 4; done', workload("paced_faults"))
    files = [file for file in segments() if perfdata.load(file).samples]
    assert len(files) > 2
    assert periods(*files)["page-faults:u"] == summary()["events"][0]["count"]
    assert self_periods(perf, *files)["paced_faults", "touch_page"] == 800


def test_a_pipe(lrec, perf, workload):
    done = lrec("--compact=20ms", "-o", "-", "-g", *FAULTS, workload("paced_faults"), 300, 4)
    Path("pipe.data").write_bytes(done.stdout_bytes)
    assert "compact" in perfdata.load("pipe.data").features["VERSION"]
    assert self_periods(perf, "pipe.data")["paced_faults", "touch_page"] == 300


def test_snapshots(lrec, perf, workload):
    os.mkfifo("go")
    faults = workload("minor_faults")
    recorder, _ = start_waiting(lrec, "--compact", "--overwrite", "-g", *FAULTS,
                                before=f"{faults} 100", then=f"read line <go; {faults} 30")
    recorder.send_signal(signal.SIGUSR2)
    recorder.wait_for(segments)
    Path("go").write_text("\n")
    recorder.wait()
    assert self_periods(perf, *segments())[TOUCHED] == 100
    assert self_periods(perf, "perf.data")[TOUCHED] == 30


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_loses_nothing(lrec, perf, workload, number):
    recorder, _ = start_waiting(lrec, "--compact=1h", *FAULTS,
                                before=f"{workload('minor_faults')} 100")
    recorder.stop(number)
    assert self_periods(perf, "perf.data")[TOUCHED] == 100


def test_a_kill_loses_only_the_last_interval_even_when_idle(lrec, perf, workload):
    recorder, _ = start_waiting(lrec, "--compact=300ms", *FAULTS,
                                before=f"{workload('minor_faults')} 100")

    def is_on_disk():
        try:
            return checkpointed_bytes() and any(
                record.comm == "sleep" for record in perfdata.load(unfinished=True).of("COMM"))
        except perfdata.FormatError:  # read across a checkpoint
            return False

    recorder.wait_for(is_on_disk)
    recorder.close()
    lrec("repair", "perf.data", "-o", "mended.data")
    assert self_periods(perf, "mended.data")[TOUCHED] == 100


@pytest.mark.plain
def test_a_full_table_ends_the_interval_early(lrec, workload):
    _, figures, _ = summarized(lrec, "--compact=1h", "-g", *FAULTS, workload("new_stacks"), 20000,
                               40)
    assert figures["compact"]["ended_early"] >= 1
    assert periods("perf.data")["page-faults:u"] == figures["samples"]
    assert figures["recorder"]["peak_rss_bytes"] < 32e6


@pytest.mark.parametrize("options, named", [
    ("-R", "raw data"), ("--call-graph dwarf", "stack copies"), ("-d", "data addresses"),
    ("--call-graph unwind -d", "data addresses"), ("--phys-data", "data addresses"),
    ("-I", "registers"), ("--user-regs", "registers"), ("-b", "branch stacks"),
    ("--call-graph lbr", "branch stacks"), ("-W", "weights"), ("--code-page-size", "page sizes"),
    ("-e {cs,faults}:S -i", "counter values"), ("--switch-events", "--switch-events"),
    ("--namespaces", "--namespaces"), ("--sample-cpu", "--sample-cpu"),
    ("--no-sideband", "--sideband"), ("--no-prune", "--no-prune"),
    ("--tail-synthesize", "--tail-synthesize"), ("--no-timestamp", "--no-timestamp"),
    ("--compact=0", "10ms or more"), ("--compact=soon", "not a duration")])
def test_what_cannot_be_folded_is_refused_by_name(lrec, options, named):
    done = lrec("--compact", *FAULTS, *options.split(), "touch", "ran", status=129)
    assert named in done.stderr and not os.listdir()


def test_profile_has_the_same_weights_and_claims_no_count(lrec, workload):
    both(lrec, "-g", *FAULTS, *scene(workload))
    full, compact = (lrec("profile", "--json", "--top", 0, file).json()
                     for file in ("full.data", "perf.data"))
    weights = [{(row["name"], row["file"]): (row["total"], row["self"])
                for row in report["events"][0]["rows"] if row["name"] != "[unknown]"}
               for report in (full, compact)]
    assert weights[0] == weights[1] and len(weights[0]) > 10
    assert compact["compact"] and not full["compact"]
    event, = compact["events"]
    assert event["weight"] == full["events"][0]["samples"]
    assert {event["samples"], *(row["samples"] for row in event["rows"])} == {None}

    table = lrec("profile", "--pprof", "out.pb.gz", "--flamegraph", "out.svg")
    for text in (lrec("profile").stdout, Path("out.svg").read_text(), table.stdout):
        assert not re.search(r"\d samples|Samples", text)
    assert "folded samples" in lrec("profile").stdout
    assert b"samples" not in gzip.decompress(Path("out.pb.gz").read_bytes())
    assert "whole intervals" in lrec("profile", "--time", "+0s,+1s").stderr
    assert "made-up ids" in lrec("profile", "--pid", 1).stderr


def test_inspect_says_so_and_the_file_spans_the_same_time(lrec, workload):
    both(lrec, "-g", *FAULTS, *scene(workload))
    text = lrec("inspect").stdout
    assert re.search(r"folded samples over .*, compact", text)
    assert not re.search(r"\d samples|Samples", text)
    full, compact = (lrec("inspect", "--json", file).json() for file in ("full.data", "perf.data"))
    assert compact["compact"] and compact["events"][0]["samples"] is None
    assert compact["events"][0]["period"] == full["events"][0]["samples"]
    assert re.search(r" compact .* perf.data", lrec("inspect", "full.data", "perf.data").stdout)
    theirs, ours = (sorted(sample.time for sample in perfdata.load(file).samples)
                    for file in ("full.data", "perf.data"))
    assert 0 <= ours[0] - theirs[0] < 100 and ours[-1] == theirs[-1]
