"""The finished file: its bytes, and what stock perf makes of it."""
import os
import stat
from collections import Counter

import pytest

from harness import needs, perfdata
from harness.scenes import FAULTS

FEATURES = """HOSTNAME OSRELEASE VERSION ARCH NRCPUS CPUDESC CPUID TOTAL_MEM CMDLINE EVENT_DESC
    CPU_TOPOLOGY NUMA_TOPOLOGY PMU_MAPPINGS SAMPLE_TIME""".split()


@pytest.fixture(autouse=True)
def recording():
    needs.recording()


def test_features_describe_the_host_and_the_run(lrec, perf):
    args = ["-e", "page-faults", "-c", "1", "true", "two words", "", "é" * 40]
    lrec(*args)
    data = perfdata.load()
    ours = data.features
    theirs = perfdata.load(perf.record("-BN", *FAULTS, "true"), foreign=True).features
    assert set(ours) >= set(FEATURES) & set(theirs)
    for name in "HOSTNAME OSRELEASE ARCH NRCPUS CPUDESC CPUID TOTAL_MEM PMU_MAPPINGS".split():
        assert name not in theirs or ours[name] == theirs[name], name
    for part in ("packages", "cores", "cpus"):
        assert getattr(ours["CPU_TOPOLOGY"], part) == getattr(theirs["CPU_TOPOLOGY"], part)
    if "NUMA_TOPOLOGY" in theirs:
        assert [n[::3] for n in ours["NUMA_TOPOLOGY"]] == [n[::3] for n in theirs["NUMA_TOPOLOGY"]]
    assert ours["CMDLINE"] == [lrec.path, *args]
    assert "lrec" in ours["VERSION"]
    times = [s.time for s in data.samples]
    assert ours["SAMPLE_TIME"] == (min(times), max(times))


@pytest.mark.parametrize("umask", [0, 0o277])
def test_mode_is_0600(lrec, scratch, umask):
    (scratch / "perf.data").write_text("earlier")
    (scratch / "perf.data").chmod(0o666)
    lrec("-N", "true", umask=umask)
    assert stat.S_IMODE(os.stat("perf.data").st_mode) == 0o600


@pytest.mark.parametrize("options", [
    "", "-g", "--call-graph=dwarf", "--io=sync", "-e cpu-clock,page-faults -e cs", "--no-sideband",
    "-a -e cpu-clock -F 499", "-C 0 -e cpu-clock -F 499"])
def test_stock_readers_give_no_warning(lrec, perf, workload, options):
    if options.startswith(("-a", "-C")):
        needs.system_wide()
    lrec(*options.split(), "taskset", "-c", 0, workload("spin"), 30)
    data = perfdata.load()
    perf.check()
    assert len(perf.fields("tid")) == len(data.samples) > 0
    assert [line.split(": ")[0] for line in perf.evlist()] == [attr.name for attr in data.attrs]


def test_an_empty_capture_is_valid(lrec, perf):
    lrec("-e", "alignment-faults", "true")
    assert not perfdata.load().samples
    assert perf.evlist()[0].startswith("alignment-faults")
    assert perf.script() == ""


def test_symbols_are_those_of_perfs_own_capture(lrec, perf, workload):
    """The kernel takes a fault as it fills the fresh buffer that dd reads into."""
    needs.kernel_samples()
    command = [*FAULTS, "sh", "-c", f"{workload('minor_faults')} 100; "
               "dd if=/dev/zero of=/dev/null bs=256K count=1 status=none"]
    lrec(*command)
    ours, theirs = (Counter((line[0], *line[2:]) for line in perf.fields("comm,ip,sym,dso", file=f))
                    for f in ("perf.data", perf.record("-BN", *command)))
    hot = [place for place, count in theirs.items() if count >= 30]
    assert {place[-1] for place in hot} >= {"([kernel.kallsyms])", f"({workload('minor_faults')})"}
    for place in hot:
        # Where the libraries land moves the faults of starting a program.
        assert theirs[place] / 2 <= ours[place] <= theirs[place] * 2, place
    assert ours["minor_faults", "touch_page", f"({workload('minor_faults')})"] == 100


@pytest.mark.threads
def test_rounds_hold_with_every_cpu_busy(lrec, perf, workload):
    needs.cpus(2)
    faults = workload("minor_faults")
    lrec(*FAULTS, "-m", 16, "sh", "-c", f"{faults} 20000 & {faults} 20000 & {faults} 20000; wait")
    assert perfdata.load().counts["FINISHED_ROUND"] >= 2
    assert "out of order" not in perf.shell.run("perf", "script", "-F", "tid").stderr
