"""Real PMU interrupts, on a loop of a known length. QEMU takes 4 cycles for an instruction."""
import json
import re
from collections import Counter
from pathlib import Path

import pytest

from harness import perfdata

MILLIONS = 40
EXPECTED = {"instructions": MILLIONS, "cycles": 4 * MILLIONS}
PERF_RECORD = "perf record --no-bpf-event -B -N"


def samples_in_loop(perf, file):
    rows = perf.fields("event,ip,sym", file=file)
    return Counter(row[0].split(":")[0] for row in rows if row[-1] == "known_loop")


@pytest.mark.parametrize("events", ["cycles:u", "instructions:u", "{cycles,instructions}:u",
                                    "{cycles,instructions}:Su"])
def test_samples_match_the_loop_and_perfs(guest, perf, events):
    options = f"-e '{events}' -c 1000000"
    guest.run(f"lrec {options} -o ours loop {MILLIONS}\n"
              f"{PERF_RECORD} {options} -o theirs loop {MILLIONS}")
    guest.fetch("ours", "theirs")
    perfdata.load("ours")
    ours, theirs = samples_in_loop(perf, "ours"), samples_in_loop(perf, "theirs")
    assert set(ours) == set(re.findall("cycles|instructions", events))
    for name, count in ours.items():
        # With :S the leader takes the samples, and each holds both values.
        assert count == pytest.approx(EXPECTED["cycles" if "S" in events else name], rel=0.05)
        assert count == pytest.approx(theirs[name], rel=0.05)


def test_totals_are_the_loops(guest):
    guest.run(f"lrec -e '{{cycles,instructions}}:u' --summary summary loop {MILLIONS}")
    guest.fetch("summary")
    counts = [event["count"] for event in json.loads(Path("summary").read_text())["events"]]
    assert counts == pytest.approx([4e6 * MILLIONS, 1e6 * MILLIONS], rel=0.02)


def test_the_default_is_cycles_with_call_chains(guest, perf):
    assert "cpu-clock" not in guest.run("lrec -g spin 100").stderr
    guest.fetch("perf.data")
    assert perf.evlist()[0].startswith("cycles")
    assert re.search(r"spin_inner.*\n.*spin_outer.*\n.*main", perf.script())


def test_events_lists_what_the_pmu_has(guest):
    rows = json.loads(guest.run("lrec events --json '[ci]*s'").stdout)["events"]
    sampled = {row["name"] for row in rows if row["sampled"]}
    assert {"cycles", "instructions"} <= sampled and "cache-misses" not in sampled
    assert "PMU has no such event" in guest.run("lrec -e cache-misses true", status=255).stderr


def test_a_sysfs_alias_samples(guest, perf):
    guest.run(f"lrec -e inst_retired:u -c 1000000 loop {MILLIONS}")
    guest.fetch("perf.data")
    assert samples_in_loop(perf, "perf.data").total() == pytest.approx(MILLIONS, rel=0.05)


def test_a_group_larger_than_the_pmu_is_refused_unless_weak(guest):
    group = "{" + ",".join(["instructions"] * 9) + "}"
    assert "does not fit" in guest.run(f"lrec -e '{group}' true", status=255).stderr
    assert "each is on its own" in guest.run(f"lrec -e '{group}:W' loop").stderr


@pytest.mark.parametrize("copies, multiplexed", [(2, False), (12, True)])
def test_more_events_than_counters_are_said_to_take_turns(guest, copies, multiplexed):
    selector = ",".join(f"inst_retired/name=copy{n}/u" for n in range(copies))
    said = guest.run(f"lrec -e {selector} -c 10000000 --summary summary loop 100").stderr
    guest.fetch("summary")
    assert ("events took turns" in said) == multiplexed
    for event in json.loads(Path("summary").read_text())["events"]:
        assert event["multiplexed"] is multiplexed
        scaled = event["count"] * event["enabled_ns"] / event["running_ns"]
        assert scaled == pytest.approx(100e6, rel=0.15)
