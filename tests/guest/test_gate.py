"""The gate on a real PMU driver: exact instruction counts, and more events than counters."""
import json

import pytest


@pytest.fixture
def guest(booted):
    """QEMU has one instruction count for all its CPUs, so another's work would leak in."""
    return booted(cpus=1)


def gate(guest, arguments, status, user="root"):
    report = json.loads(guest.run(f"lrec gate --json - {arguments}", user, status).stdout)
    return report, {figure["name"]: figure for figure in report["figures"]}


def test_a_rise_of_a_thousandth_in_instructions_is_caught(guest):
    guest.run("lrec gate -e instructions:u --runs 7 --save b count_down 1000000", "user")
    options = "--baseline b --runs 5 --max-increase 0.05%"
    gate(guest, f"{options} count_down 1000000", 0, "user")
    _, figures = gate(guest, f"{options} count_down 1001000", 1, "user")
    assert figures["instructions:u"]["change"]["estimate"] == pytest.approx(0.1, abs=0.01)


def test_the_defaults_gate_instructions_and_only_show_cycles(guest):
    report, figures = gate(guest, "--runs 7 --versus 'loop 10' loop 10", 0)
    assert not report["missing"]
    assert figures["instructions"]["verdict"] == "pass"
    assert figures["cycles"]["verdict"] == "measured"


def test_too_many_events_are_split_over_runs_and_never_scaled(guest):
    events = [f"armv8_pmuv3/event=8,name=copy{n}/u" for n in range(9)]
    pmu = guest.run("ls /sys/bus/event_source/devices | grep armv8").stdout.strip()
    selector = ",".join(events).replace("armv8_pmuv3", pmu)
    report, figures = gate(guest, f"-e {selector} --runs 2 loop 10", 0)
    assert any("split over further runs" in note for note in report["notes"])
    for n in range(9):
        assert figures[f"copy{n}"]["now"]["values"] == pytest.approx([10e6] * 2, rel=0.01)


def test_debians_default_paranoia_falls_back_to_wait4(guest):
    guest.run("sysctl -w kernel.perf_event_paranoid=3")
    arguments = "--runs 7 --versus 'minor_faults 500' minor_faults 510"
    report, figures = gate(guest, arguments, 1, "user")
    assert figures["page-faults"]["source"] == "wait4"
    assert "paranoid" in report["missing"][0]["reason"]
