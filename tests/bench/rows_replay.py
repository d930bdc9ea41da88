"""What a machine of 256 CPUs asks of the stages: real samples, replayed from rings in memory."""
import json
from functools import partial
from typing import NamedTuple, Sequence

from bench import BUILD, CAPTURE, Bench, Figures, clear_captures, row
from measure import measure
from rows_stacks import python

HEADROOM = 0.5  # the share of its time that the draining thread may be busy
NAPS = "import time\nwhile True: time.sleep(0.001)"


class Mode(NamedTuple):
    options: Sequence[str]
    command: Sequence[str]
    most_workers: int  # that the calculation counts on


MODES = {
    "-g -z": Mode(["-g", "-z"], python(600), 16),
    "--compact": Mode(["-g", "--compact"], python(600), 1),
    # Its samples are mostly switches, and the file has only their sums.
    "--off-cpu": Mode(["-g", "--off-cpu"], ["/usr/bin/python3", "-c", NAPS], 1),
    "unwind": Mode(["--call-graph", "unwind"], python(600), 5),
}


def replay(workers: int, mode: Mode) -> Figures:
    clear_captures()
    output = measure([BUILD / "tests/bench/bench_replay", workers, "-F", 997, *mode.options,
                      "-o", CAPTURE, "--", *mode.command]).output
    return dict(json.loads(next(line for line in output.splitlines() if line.startswith("{"))))


@row("replay")
def replay_modes(bench: Bench) -> None:
    """256 rings in memory through all the stages, with one worker and two"""
    for name, mode in MODES.items():
        results = list(bench.compare({
            f"{name}, {workers} worker{'s' * (workers > 1)}": partial(replay, workers, mode)
            for workers in range(1, min(mode.most_workers, 2) + 1)},
            runs=7 if name == "unwind" else 3).values())
        one, last = results[0], results[-1]
        speed_up = last["samples/s"] / one["samples/s"]
        if name == "unwind":
            bench.at_least("two workers / one", speed_up, 1.7)
            bench.note("the same, calculated from the CPU time in which no worker has work",
                       2 / (1 + last["alone ns"] / last["CPU ns"]))
        elif mode.most_workers > 1:
            bench.note("two workers / one", speed_up)
        serial = last["serial ns"]
        bench.note("% of the CPU time that stays serial", 100 * serial / last["CPU ns"])
        rate = HEADROOM * 1e9 / (serial + (last["CPU ns"] - serial) / mode.most_workers)
        print(f"        calculated, with workers: {mode.most_workers}, and the draining thread "
              f"{HEADROOM:.0%} busy: {rate:,.0f} samples/s, or {rate / 997:,.0f} CPUs at 997 Hz, "
              f"or {rate / 256:,.0f} Hz on 256 CPUs")
