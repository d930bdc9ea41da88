"""What real PMUs demand, imitated by libfakepmu.so and a made-up /sys/bus/event_source."""
import json
import os
import re
from pathlib import Path

import pytest

from harness import needs, perfdata

# The preloaded stand-in for a PMU cannot come before a sanitizer's runtime.
pytestmark = pytest.mark.plain

SAPPHIRE_RAPIDS = {
    "cpu/type": 4, "cpu/format/event": "config:0-7", "cpu/format/umask": "config:8-15",
    "cpu/format/ldlat": "config1:0-15", "cpu/events/slots": "event=0x00,umask=0x4",
    "cpu/events/topdown-retiring": "event=0x00,umask=0x80",
    "cpu/events/topdown-mem-bound": "event=0x00,umask=0x87",
    "cpu/events/mem-loads": "event=0xcd,umask=0x1,ldlat=3",
    "cpu/events/mem-loads-aux": "event=0x03,umask=0x82",
}


@pytest.fixture
def machine(workload, scratch):
    """Gives the options that start a program on a machine with those traits and sysfs files."""
    needs.kernel_samples()

    def make(traits, files=None):
        for name, text in (files or {}).items():
            path = scratch / "devices" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{text}\n")
        return {"env": {"LD_PRELOAD": str(workload("libfakepmu.so")), "FAKE_PMU": traits},
                "mounts": ["mount --bind devices /sys/bus/event_source/devices"] if files else []}
    return make


@pytest.fixture
def big_little():
    """The first CPU that the tests may use is little, and the others are big."""
    little, *big = needs.cpus(2)
    alike = {"format/event": "config:0-15", "events/cpu_cycles": "event=0x0011",
             "events/inst_retired": "event=0x0008"}
    return {"armv8_big/type": 9, "armv8_big/cpus": ",".join(map(str, big)),
            "armv8_little/type": 8, "armv8_little/cpus": little,
            **{f"armv8_{kind}/{name}": text for name, text in alike.items()
               for kind in ("big", "little")}}


def on_both_kinds(workload, ms):
    spins = [f"taskset -c {cpu} {workload('spin')} {ms}" for cpu in needs.cpus(2)[:2]]
    return "sh", "-c", "; ".join(spins)


@pytest.mark.parametrize("traits, configs", [("", [9 << 32, 8 << 32]), ("old-arm", [0, 0])])
def test_each_kind_of_core_is_sampled_once(lrec, perf, workload, machine, big_little, traits,
                                           configs):
    lrec("--sample-cpu", *on_both_kinds(workload, 20), **machine(traits, big_little))
    attrs = [attr for attr in perfdata.load("perf.data").attrs if not attr.is_dummy]
    assert [(attr.type, attr.config) for attr in attrs] == [(0, config) for config in configs]
    little = big_little["armv8_little/cpus"]
    seen = {(event.rstrip(":"), int(cpu.strip("[]")) == little)
            for cpu, event in perf.fields("cpu,event")}
    assert seen == {("armv8_big/cycles/", False), ("armv8_little/cycles/", True)}


def test_doctor_and_the_lists_agree_without_the_extended_type(lrec, machine, big_little):
    old = machine("old-arm", big_little)
    checks = lrec("doctor", "--json", "true", **old).json()["checks"]
    assert checks["pmu"]["status"] == "ok"
    assert "would record armv8_big/cycles/" in checks["recording"]["detail"]
    assert re.search(r"^instructions +hardware +sampled",
                     lrec("events", "instructions", **old).stdout, re.M)
    assert "instructions" in lrec("list", "hw", **old).stdout


def test_doctor_does_not_take_a_listed_pmu_on_trust(lrec, machine, big_little):
    needs.no_pmu()
    mounts = machine("", big_little)["mounts"]
    pmu = lrec("doctor", "--json", mounts=mounts, status=None).json()["checks"]["pmu"]
    assert pmu["status"] == "limited" and "cannot open armv8_big/cycles/" in pmu["detail"]


def test_a_counter_that_follows_a_thread_takes_each_pmus_own_event(lrec, machine, big_little):
    old = machine("old-arm", big_little)
    lrec("--per-thread", "true", **old)
    attrs = [attr for attr in perfdata.load("perf.data").attrs if not attr.is_dummy]
    assert [(attr.type, attr.config) for attr in attrs] == [(9, 0x11), (8, 0x11)]
    report = lrec("gate", "-e", "instructions", "--runs", 2, "--json", "-", "true", **old).json()
    assert report["figures"][0]["name"] == "instructions" and not report["figures"][0]["noisy"]
    assert min(report["figures"][0]["now"]["values"]) > 0


@pytest.mark.parametrize("options, status", [(["--per-thread"], 255), (["gate"], 2)])
def test_one_kind_of_core_is_never_counted_for_both(lrec, machine, big_little, options, status):
    done = lrec(*options, "-e", "branches", "true", status=status, **machine("old-arm", big_little))
    assert "before Linux 6.6" in done.stderr


def summarize(lrec, *args, **options):
    done = lrec("--summary", "summary", *args, **options)
    return done.stderr, json.loads(Path("summary").read_text())["events"]


@pytest.mark.parametrize("options", [["-e", "cycles"], ["-e", "cycles", "--running-time"],
                                     ["-e", "cycles", "--per-thread"], ["-a", "-e", "cycles"],
                                     ["-e", "{cycles,instructions}:S"],
                                     ["-e", "cycles", "-i", "--no-sideband"]])
@pytest.mark.parametrize("traits, share", [("", 1), ("shared", 0.5)])
def test_multiplexing_is_reported(lrec, workload, machine, options, traits, share):
    if "-a" in options:
        needs.system_wide()
    said, events = summarize(lrec, *options, workload("spin"), 50, **machine(traits))
    for event in events:
        assert event["running_ns"] / event["enabled_ns"] == pytest.approx(share, abs=0.02)
        assert event["multiplexed"] is (share < 1)
    assert len(re.findall(r"count \S+ in [45]\d% of the time", said)) == len(events) * (share < 1)
    assert ("events took turns" in said) == (share < 1)


@pytest.mark.parametrize("event, share", [("task-clock", 1), ("cycles", 0.5)])
def test_the_times_are_those_of_all_children_on_all_cpus(lrec, workload, machine, event, share):
    _, (clock,) = summarize(lrec, "-e", event, *on_both_kinds(workload, 20), **machine("shared"))
    assert clock["enabled_ns"] == pytest.approx(clock["count"], rel=0.02)
    assert clock["running_ns"] == pytest.approx(clock["count"] * share, rel=0.02)
    assert "TOTAL_TIME_ENABLED" not in perfdata.load("perf.data").attrs[0].read


@pytest.mark.parametrize("traits, options, multiplexed", [
    ("", [], False), ("shared", [], True), ("", ["--no-sideband"], None)])
def test_time_on_another_kind_of_core_is_not_multiplexing(lrec, workload, machine, big_little,
                                                          traits, options, multiplexed):
    needs.that(len(needs.cpus(2)) == os.cpu_count(), "some CPUs are not ours")
    _, events = summarize(lrec, *options, *on_both_kinds(workload, 50),
                          **machine(traits, big_little))
    assert [event["multiplexed"] for event in events] == [multiplexed] * 2


@pytest.mark.parametrize("traits", ["", "shared"])
def test_time_while_disabled_is_not_multiplexing(lrec, workload, machine, traits):
    os.mkfifo("ctl")
    os.mkfifo("ack")
    script = "".join(f"echo {word} >ctl; read answer <ack; {workload('spin')} 40; "
                     for word in ("ping", "enable", "disable", "enable"))
    _, events = summarize(lrec, "-e", "{cycles,instructions}", "-D", -1, "--control=fifo:ctl,ack",
                          "sh", "-c", script, **machine(traits))
    for event in events:
        assert event["enabled_ns"] == pytest.approx(event["count"], rel=0.02)
        assert event["multiplexed"] is bool(traits)


def test_times_that_cannot_be_read_are_null(lrec, machine):
    _, (event,) = summarize(lrec, "-i", "-e", "cycles:S", "true", **machine("shared"))
    assert [event[key] for key in ("enabled_ns", "running_ns", "multiplexed")] == [None] * 3


def test_a_pinned_event_that_lost_its_counter_is_named(lrec, machine):
    said, (event,) = summarize(lrec, "-e", "cycles:D", "true", **machine("shared"))
    assert "cycles:D is pinned, but found no free counter" in said and "this kernel" not in said
    assert event["multiplexed"] is True and event["lost"] is None


@pytest.mark.parametrize("group, names, sampler", [
    ("{slots,cycles,topdown-retiring}:S", "slots cycles topdown-retiring", "cycles"),
    ("{slots,topdown-mem-bound,cycles}:Spp", "slots topdown-mem-bound cycles", "cycles"),
    ("top{cycles,topdown-retiring,slots}:S", "slots cycles topdown-retiring", "cycles"),
    ("{r400,cycles,r8000}:S", "r400 cycles r8000", "cycles"),
    ("{cycles,slots}:S", "cycles slots", "cycles"),
    ("{mem-loads-aux,mem-loads,cycles}:SP", "mem-loads-aux mem-loads cycles", "mem-loads"),
])
def test_a_leader_that_cannot_sample_leaves_it_to_a_member(lrec, perf, workload, machine, group,
                                                           names, sampler):
    _, events = summarize(lrec, "-d", "-e", group, workload("spin"), 20,
                          **machine("intel", SAPPHIRE_RAPIDS))
    assert [event["name"] for event in events] == names.split()
    assert [event["name"] for event in events if event["samples"]] == [sampler]
    assert [a.name for a in perfdata.load("perf.data").attrs if a.sample_period] == [sampler]
    assert {words[0].rstrip(":") for words in perf.fields("event")} == set(names.split())
    assert "spin_inner" in lrec("profile", "perf.data").stdout


def test_those_codes_are_ordinary_on_another_pmu(lrec, machine):
    lrec("-e", "{r400,cycles}:S", "true", **machine("", {"cpu/type": 4}))
    assert [a.name for a in perfdata.load("perf.data").attrs if a.sample_period] == ["r400"]


@pytest.mark.parametrize("events", ["topdown-retiring", "{slots,topdown-retiring}:S",
                                    "{slots,cycles,topdown-retiring}", "mem-loads:P"])
def test_a_missing_leader_is_refused_with_a_form_that_works(lrec, machine, events):
    intel = machine("intel", SAPPHIRE_RAPIDS)
    fix = re.search("-e '(.*)'", lrec("-d", "-e", events, "true", status=255, **intel).stderr)[1]
    assert events.strip("{}:SP").split(",")[-1] in fix
    lrec("-d", "-e", fix, "true", **intel)
