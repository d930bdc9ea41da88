"""The attrs in lrec's files, against those that the installed perf makes of the same options."""
import re

import pytest

from harness import layout, needs, perfdata

# The preloaded stand-in for a PMU cannot come before a sanitizer's runtime.
pytestmark = pytest.mark.plain

FIELDS = ("type config config1 config2 sample_period sample read bp_type branch_sample_type "
          "sample_regs_user sample_stack_user sample_regs_intr sample_max_stack clockid"
          .split() + layout.ATTR_FLAGS)
HARDWARE = ("cycles instructions cache-references cache-misses branches branch-misses bus-cycles "
            "stalled-cycles-frontend stalled-cycles-backend ref-cycles").split()
OPERATIONS = {"load": "loads", "store": "stores", "prefetch": "prefetches"}
CACHES = {"L1-dcache": OPERATIONS, "L1-icache": ["load", "prefetch"], "LLC": OPERATIONS,
          "dTLB": OPERATIONS, "iTLB": ["load"], "branch": ["load"], "node": OPERATIONS}
CACHE_EVENTS = [f"{cache}-{ending}" for cache, operations in CACHES.items()
                for operation in operations
                for ending in (OPERATIONS[operation], f"{operation}-misses")]


@pytest.fixture
def fake_pmu(workload):
    needs.kernel_samples()
    needs.lost_counts()
    return {"LD_PRELOAD": str(workload("libfakepmu.so"))}


def comparable(file, **options):
    """Each attr's fields, without the differences that docs/compatibility.md lists."""
    attrs = perfdata.load(file, **options).attrs
    shown = [{name: getattr(attr, name) for name in FIELDS} for attr in attrs]
    for attr, fields in zip(attrs, shown):
        del fields["build_id"]
        if "READ" in attr.sample:
            fields["read"] = attr.read - {"LOST"}
        if len(attrs) > 1:
            fields["sample"] = attr.sample - {"ID", "IDENTIFIER"}
        if attr.is_dummy:
            fields.update(exclude_kernel=1, exclude_hv=1, exclude_guest=1, freq=0,
                          sample_period=1, sample=fields["sample"] - {"PERIOD"})
    return {f"{index}.{name}": value for index, fields in enumerate(shown)
            for name, value in fields.items()}


@pytest.mark.parametrize("line", [
    "",
    "-e cycles:u,instructions:k,r1a8:ppp,cs:G,faults:uH,cpu-clock:I -F 99 -g",
    "-e {cycles,instructions:k}:uD,{cs,faults}:S -c 100000 --running-time",
    "-e cs/period=3,name=a/,faults/freq=5,call-graph=dwarf,stack-size=64/,cycles/max-stack=4/",
    "-e cs/no-inherit/,software/config=6/ -k raw --sample-cpu --all-user",
    "-e cycles --call-graph dwarf,4096 -g --user-callchains --sample-identifier",
    "-e cycles -d --phys-data --data-page-size --code-page-size -W --transaction -R -I",
    "-e cycles --user-regs=sp --no-period --switch-events --namespaces --all-cgroups -s",
    "-e cycles -n -j any_call,u --buildid-mmap",
    "-e cycles -n --call-graph lbr",
    "-e cycles --per-thread --call-graph fp,9",
    "-e cycles -i -D 1",
    "-a -e cycles -F 9 --call-graph dwarf",
])
def test_attrs_are_perfs(lrec, perf, fake_pmu, line):
    if "-a" in line.split():
        needs.system_wide()
    lrec("--no-bpf-event", *line.split(), "true", env=fake_pmu)
    theirs = perf.record("-B", "-N", "--synth=no", *line.split(), "true", env=fake_pmu)
    # perf 6.1 lets its default event count in guests on AMD alone.
    default = {} if "-e" in line.split() else {"0.exclude_guest": 0}
    assert comparable("perf.data") == comparable(theirs, foreign=True) | default


def test_hardware_and_cache_encodings_are_perfs(lrec, shell, perf, workload, fake_pmu):
    names = HARDWARE + CACHE_EVENTS
    options = ("-e", ",".join(names), "-c", 5000000)
    said = lrec("-vv", *options, workload("spin"), 40, env=fake_pmu).stderr
    assert "attr of LLC-store-misses: type=3 config=0x10102 size=128 sample_period=5000000" in said
    shown = shell.run("perf", "record", "-vv", "--no-bpf-event", "-B", "-N", "-o", "/dev/null",
                      *options, "true", env=fake_pmu).stderr

    def number(block, field):
        found = re.search(rf"^  {field} +(\w+)", block, re.M)
        return int(found[1], 0) if found else 0

    blocks = [block.partition("\n---")[0] for block in shown.split("perf_event_attr:")[1:]]
    theirs = [(number(block, "type"), number(block, "config")) for block in blocks]
    attrs = perfdata.load("perf.data").attrs
    assert [(attr.type, attr.config) for attr in attrs] == [code for code in theirs if code[0] != 1]
    assert [attr.name for attr in attrs] == names
    assert {words[0].rstrip(":") for words in perf.fields("event")} == set(names)
