"""Long captures: kills, compression, rotation and flat memory."""
import json
import os
import random
import re
import shutil
import signal
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Mapping, Sequence

from bench import CAPTURE, FLOOR, LREC, TUNED_PERF, Bench, Figures, print_table, row, workload
from measure import measure, memory
from rows_record import COST, DWARF, busy_python, busy_pythons, timed

COMPRESSED = "floor: zstd at level 1"
KILLS = 200
BESIDE = 4  # recorders that run at once, to save time; it also makes the machine busy


def opens(file: str) -> bool:
    """Whether stock perf reads samples from it, with their names and without complaint."""
    done = subprocess.run(["perf", "script", "-F", "event,ip,sym", "-i", file], text=True,
                          capture_output=True)
    return done.returncode == 0 and not done.stderr and bool(
        re.search(r"page-faults:u: +\w+ touch_page", done.stdout))


def kill_some(options: Sequence[str], chance: random.Random) -> list[str]:
    """Kills recorders at random moments of the second after their first samples are due."""
    files = [f"killed{index}.data" for index in range(BESIDE)]
    kills = []
    for file in files:
        Path(file).unlink(missing_ok=True)
        recorder = subprocess.Popen(
            [LREC, "-q", "-o", file, "-e", "page-faults:u", "-c", "1", *options,
             workload("paced_faults"), "10000000", "5"], start_new_session=True)
        kills.append((time.monotonic() + 1.1 + chance.random(), recorder.pid, recorder))
    for moment, pid, recorder in sorted(kills):
        time.sleep(max(0, moment - time.monotonic()))
        os.killpg(pid, signal.SIGKILL)
        recorder.wait()
    return files


@row("kills")
def kills(bench: Bench) -> None:
    """200 kills at random moments, plain and -z"""
    chance = random.Random(1)
    for name, options in (("plain", "-z0"), ("-z", "-z1")):
        as_they_are = repaired = 0
        for _ in range(KILLS // BESIDE):
            for file in kill_some([options], chance):
                as_they_are += opens(file)
                measure([LREC, "repair", file, "-o", "mended.data"], status=None)
                repaired += opens("mended.data")
                Path("mended.data").unlink(missing_ok=True)
        bench.at_least(f"{name}: open as they are", as_they_are, KILLS - 2)
        bench.at_least(f"{name}: open after repair", repaired, KILLS)


def at_once(bench: Bench, recorders: Mapping[str, Sequence[object]],
            seconds: int) -> dict[str, Figures]:
    """All record the same load, each with a build-id cache of its own."""
    def run(length: float, number: int, recorder: Sequence[object]) -> Figures:
        file, home = Path(f"{CAPTURE}{number}"), Path(f"home{number}").absolute()
        home.mkdir(exist_ok=True)
        file.unlink(missing_ok=True)
        time.sleep(number / len(recorders))  # or one would wake to caches that another has warmed
        cost = measure([*recorder, "-o", file, "sleep", length], env={"HOME": str(home)})
        size = file.stat().st_size if recorder[0] != FLOOR else 0
        return {"CPU ms": cost.cpu * 1e3, "% of one core": 100 * cost.cpu / length,
                "file bytes": size, "MB a day": size / length * 86400 / 1e6}

    with ThreadPoolExecutor(len(recorders)) as pool:
        for length in 5, seconds:  # A service fills its cache once, not each minute.
            lines = dict(zip(recorders, pool.map(partial(run, length), range(len(recorders)),
                                                 recorders.values())))
    print_table(f"all at once, {seconds} s", lines)
    return bench.judge(list(lines), lines)


@row("production")
def production(bench: Bench) -> None:
    """-a -g -F 99 -z on a busy machine, 60 s"""
    load = [subprocess.Popen(["sh", "-c", 'while :; do "$@"; done', "sh", *command],
                             start_new_session=True)
            for command in [busy_python(1)] * (os.cpu_count() or 1)]
    options = ["-a", "-g", "-F", "99", "-z"]
    try:
        results = at_once(bench, {**bench.with_peers("lrec", [LREC, *options]),
                                  COMPRESSED: [FLOOR, "compressed", *options],
                                  **bench.with_peers("perf", ["perf", "record", *options])}, 60)
    finally:
        for process in load:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    ours, theirs = results["lrec"], results["perf"]
    bench.at_most_or_near("% of one core", ours["% of one core"], 0.05,
                          results[COMPRESSED]["% of one core"])
    bench.at_most("CPU / perf's", ours["CPU ms"] / theirs["CPU ms"], 1 / 3)
    bench.at_most("file / perf's", ours["file bytes"] / theirs["file bytes"], 1)


@row("dwarf-z")
def dwarf_compressed(bench: Bench) -> None:
    """-z -e cpu-clock -c 50000 --call-graph dwarf, a busy Python, 3 s"""
    command = busy_pythons(3)
    recorders = {"lrec": [LREC], "tuned perf": TUNED_PERF, COMPRESSED: [FLOOR, "compressed"]}
    ours, theirs, floor = bench.compare({name: partial(timed, recorder, ["-z", *DWARF], command)
                                         for name, recorder in recorders.items()}).values()
    bench.at_most_or_near("CPU for each sample / tuned perf's", ours[COST] / theirs[COST], 0.5,
                          floor[COST] / theirs[COST])
    bench.at_most("file for each sample / tuned perf's", ours["file bytes"] / ours["samples"]
                  / (theirs["file bytes"] / theirs["samples"]), 1)


def check_flat(bench: Bench, readings: Sequence[tuple[int, int]]) -> None:
    """Compares the last quarter of the readings with the second, once all has warmed up."""
    quarter = len(readings) // 4
    (early_rss, early_fds), (late_rss, late_fds) = (
        [statistics.median(column) for column in zip(*part)]
        for part in (readings[quarter:2 * quarter], readings[-quarter:]))
    bench.at_most("peak RSS MB", max(rss for rss, _ in readings) / 1e6, 16)
    bench.at_most("RSS, last quarter / second", late_rss / early_rss, 1.1)
    bench.at_most(f"descriptors gained, from {early_fds:g}", late_fds - early_fds, 0)


def watch(options: Sequence[object]) -> list[tuple[int, int]]:
    """Reads RSS and descriptors, and switches for each line that the command adds to `progress`."""
    readings: list[tuple[int, int]] = []

    def during(pid: int) -> None:
        switches = 0
        while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            try:
                readings.append((memory(pid, "VmHWM"), len(os.listdir(f"/proc/{pid}/fd"))))
            except (IndexError, OSError):
                return
            if Path("progress").stat().st_size > switches:
                switches += 1
                os.kill(pid, signal.SIGUSR2)
            time.sleep(0.1)

    Path("progress").write_text("")
    measure([LREC, "-g", "-z", "-o", CAPTURE, "--summary", "summary.json", *options],
            during=during)
    return readings[:-1]


def forks(count: int, batches: int) -> list[str]:
    return ["sh", "-c", f'for i in $(seq {batches}); do "$0" {count}; echo >>progress; done',
            workload("forks")]


@row("rotations")
def rotations(bench: Bench) -> None:
    """200,000 forks across 100 rotations"""
    check_flat(bench, watch(["-a", "-F", 999, "--switch-output", *forks(2000, 100)]))
    bench.at_least("segments", json.loads(Path("summary.json").read_text())["segments"]["written"],
                   100)


@row("soak", on_request=True)
def soak(bench: Bench) -> None:
    """30 minutes of -g -F 999 -z on a command that execs, with segments, a hook and metrics"""
    check_flat(bench, watch(["-F", 999, "--switch-output=10s", "--max-total=500K", "--duration=30m",
                             "--on-segment", "true", "--metrics", "lrec.prom", "sh", "-c",
                             'while :; do "$0" 20; sleep 1; done', workload("execs")]))


def cpu_for_a_switch(old_segments: int) -> Figures:
    """In a folder that is at its limit, so that each switch deletes a segment too."""
    folder = Path("segments")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    options = [LREC, "-q", "-N", "-e", "page-faults:u"]
    measure([*options, "-o", "model", "true"])
    model = Path("model").read_bytes()
    for index in range(old_segments):
        (folder / f"p.20010101{index:08}").write_bytes(model)
    readings = []

    def during(pid: int) -> None:
        for count in 20, 220:  # The first switches include listing the folder.
            while not Path("p.prom").exists() or int(re.findall(
                    r"^lrec_segments_total (\d+)", Path("p.prom").read_text(), re.M)[0]) < count:
                time.sleep(0.01)
            switches = re.findall(r"^lrec_(?:segments|cpu_seconds)_total (\S+)",
                                  Path("p.prom").read_text(), re.M)
            readings.append([float(value) for value in switches])
        os.kill(pid, signal.SIGTERM)

    Path("p.prom").unlink(missing_ok=True)
    measure([*options, "-o", folder / "p", "--metrics=p.prom", "--switch-output=20ms",
             f"--max-total={old_segments * len(model)}", "sleep", 600], during=during, status=None)
    (first, first_cpu), (last, last_cpu) = readings
    return {"CPU ms a switch": (last_cpu - first_cpu) * 1e3 / (last - first),
            "CPU ms to start": first_cpu * 1e3}


@row("many-segments")
def many_segments(bench: Bench) -> None:
    """a switch with 20,000 segments under --max-total, and with 200"""
    results = bench.compare({f"{count:,}": partial(cpu_for_a_switch, count)
                             for count in (200, 20_000)})
    bench.at_most("CPU with 20,000 / with 200",
                  results["20,000"]["CPU ms a switch"] / results["200"]["CPU ms a switch"], 1.25)
