"""Asking a folder of segments about one moment."""
import json
import struct
from functools import partial
from pathlib import Path

from bench import LREC, Bench, row, workload
from measure import measure
from rows_profile import output_of
from rows_reading import cost

SEGMENTS, HOSTS, STEP = 2000, 4, 60


@row("window")
def window(bench: Bench) -> None:
    """ten seconds out of 2,000 segments of four hosts"""
    measure([LREC, "-q", "-k", "monotonic", "--all-cgroups", "--label", "zone=a", "-g",
             "-e", "page-faults", "-c", 1, "-o", "one", workload("call_tree"), 2000])
    data = Path("one").read_bytes()
    report = json.loads(output_of(LREC, "inspect", "--json", "one"))
    # The copies differ in their wall clock alone. CLOCK_DATA begins with its version and clock.
    at = data.rindex(struct.pack("=II", 1, 1), 0, data.rindex(b"\x89LRECAPX") - 16) + 8
    (wall,) = struct.unpack_from("=Q", data, at)
    for index in range(SEGMENTS):
        path = Path(f"store/{index % HOSTS}/perf.data.{index:016}")
        path.parent.mkdir(parents=True, exist_ok=True)
        moved = wall + index // HOSTS * STEP * 10 ** 9 + index % HOSTS
        path.write_bytes(data[:at] + struct.pack("=Q", moved) + data[at + 8:])
    query = [LREC, "profile", "--time", f"@{wall // 10 ** 9 + 250 * STEP},+10s"]
    found = json.loads(output_of(*query, "--json", "store"))
    bench.check("one segment of each host is read, in full", found["files"]["read"] == HOSTS
                and found["events"][0]["samples"] == HOSTS * report["events"][0]["samples"])
    results = bench.compare({"lrec": partial(cost, query, Path("store"))}, runs=3)
    bench.at_most("wall ms", results["lrec"]["wall ms"], 1000)
