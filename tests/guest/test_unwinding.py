"""Unwinding on arm64, on a CPU that signs return addresses."""
import json
import re
from pathlib import Path

import pytest

from harness import chains, perfdata

UNWIND = "lrec -e cpu-clock -c 2000000 --call-graph unwind,16384"
TO_MAIN = r" main (\S+ ){1,2}_start"
SHAPES = {
    "plain": "burn middle shape_plain" + TO_MAIN,
    "signal": r"burn handler \S+ (\S+ )*interrupted shape_signal" + TO_MAIN,
    "last_call": "burn never_returns shape_last_call" + TO_MAIN,
    "aligned": "burn shape_aligned" + TO_MAIN,
    "thread": r"burn in_thread \S+ \S+",
    "jit": r"burn \[unknown\] shape_jit" + TO_MAIN,
    "context": r"burn middle __startcontext",
    "calls": "tiny shape_calls" + TO_MAIN,
}


@pytest.fixture
def signing_guest(booted):
    return booted(model="max,pauth-impdef=on,sve=off")


def stacks(perf, file):
    text = perf.script(*chains.SCRIPT_OPTIONS, file=file, allow=".")
    return [" ".join(chains.user_names(frames)) for frames in chains.parse(text).values()]


def ends(file):
    return json.loads(Path(file).read_text())["stacks"]["unwound"]["ended_by"]


def test_each_stack_is_the_known_one(signing_guest, perf):
    for shape, pattern in SHAPES.items():
        signing_guest.run(f"{UNWIND} -o {shape} shapes {shape} 200")
        signing_guest.fetch(shape)
        found = [stack for stack in stacks(perf, shape) if stack.startswith(pattern.split()[0])]
        assert len(found) >= 10, shape
        assert [stack for stack in found if not re.fullmatch(pattern, stack)] == []


def test_the_trampolines_of_python(signing_guest, perf):
    signing_guest.run("cp $(which shapes) python3.12\n"
                      f"{UNWIND} --summary summary ./python3.12 trampoline 200")
    signing_guest.fetch("summary", "perf.data")
    user = 2 ** 64 - 512
    depths = [len(s.callchain) - s.callchain.index(user) - 1 for s in perfdata.load().samples
              if user in s.callchain]
    assert depths.count(11) >= 10 and ends("summary")["root"] >= 0.9 * len(depths), depths


def test_the_whole_system_with_distribution_binaries_and_the_vdso(signing_guest):
    """lrec is among what is sampled, and its own stack is about 16 KiB deep."""
    signing_guest.run(f"{UNWIND} --call-graph unwind,32768 -a --summary summary sh -c "
                      "'perf list >/dev/null; shapes vdso 200; shapes calls 200; sleep 0.2'")
    signing_guest.fetch("summary", "perf.data")
    counts = ends("summary")
    assert counts["root"] > 0.85 * sum(counts.values()), counts
    assert counts["bad_cfi"] + counts["no_mapping"] <= 0.01 * counts["root"], counts
    user = 2 ** 64 - 512
    idle = [sample for sample in perfdata.load().samples if sample.pid == 0]
    assert idle and all(len(s.callchain) > 1 and user not in s.callchain for s in idle)


def test_return_addresses_are_really_signed_and_prune_unwinds_them(signing_guest, perf):
    signing_guest.run("lrec -e cpu-clock:u -F 500 --call-graph dwarf -o dwarf shapes plain 100\n"
                      "lrec prune --unwind dwarf -o unwound")
    signing_guest.fetch("dwarf", "unwound")
    words = perfdata.load("dwarf").samples[-10].stack.cast("Q")
    assert any(word >> 48 and 0x400000 < word % 2 ** 48 < 0x500000 for word in words)
    assert sum(bool(re.fullmatch(SHAPES["plain"], s)) for s in stacks(perf, "unwound")) >= 10


@pytest.mark.parametrize("kernel", ["host", "bullseye"])
def test_two_hardware_counters_take_turns_to_copy_stacks(booted, kernel):
    guest = booted(kernel=kernel)
    guest.run("lrec -v -e cycles:u -c 1000000 --call-graph unwind --summary summary "
              "shapes growing 10 2>said &\n"
              "until grep -q 'KiB of each is copied' said; do sleep 0.2; done; sleep 2; >grow\n"
              "until grep -q 'all of each is copied' said; do sleep 0.2; done; sleep 0.3; >end\n"
              "wait $!")
    guest.fetch("summary")
    summary = json.loads(Path("summary").read_text())
    unwound, (event,) = summary["stacks"]["unwound"], summary["events"]
    assert 0 < ends("summary")["shallow_copy"] < unwound["shallow_copies"] - 100
    assert ends("summary")["root"] > 0.9 * unwound["stacks"]
    assert event["running_ns"] > 0.9 * event["enabled_ns"]
    assert event["samples"] + event["lost"] == pytest.approx(event["count"] / 1e6, rel=0.01)
