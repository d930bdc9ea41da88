"""What perf's options add to a capture survives pruning, compression and rotation."""
import signal
import struct
from collections import Counter
from pathlib import Path

import pytest

from harness import needs, perfdata
from harness.layout import ATTR_FLAGS, SAMPLE_BITS
from harness.scenes import FAULTS, start_waiting

HITS = 100
FIELDS = ("-g -d --phys-data --data-page-size --code-page-size --sample-cpu --sample-identifier "
          "-P -R -W --transaction -Isp --user-regs=sp -k raw")
RECORDS = "--switch-events --namespaces --all-cgroups -s --buildid-mmap --timestamp-boundary"
SHOWN = "comm,ip,sym,addr,phys_addr,data_page_size,code_page_size,iregs,uregs,weight"


@pytest.fixture(params=["", "-z --threads=2", "--switch-output", "--switch-output -z"])
def capture(request, lrec, workload):
    """capture(OPTIONS) runs the workload twice, with any switch between. It returns the files."""
    needs.system_wide()
    needs.root()
    way = ["-N", *request.param.split()]
    faults = f"{workload('minor_faults')} {HITS}"

    def run(options):
        recorder, _ = start_waiting(lrec, *FAULTS, *options.split(), *way, before=faults,
                                    then=f"until test -e go; do sleep 0.01; done; {faults}")
        if "--switch-output" in way:
            recorder.send_signal(signal.SIGUSR2)
            recorder.wait_for(lambda: list(Path().glob("perf.data.2*")), "the switch")
        Path("go").touch()
        recorder.wait()
        files = sorted(Path().glob("perf.data*"))
        assert len(files) == 1 + ("--switch-output" in way)
        return files
    return run


def test_sample_fields(capture, perf):
    total = 0
    for file in capture(FIELDS):
        assert "pruned" in perfdata.load(file).features["VERSION"]
        hits = [words for words in perf.fields(SHOWN, file=file) if "touch_page" in words]
        total += len(hits)
        for words in hits:
            assert words[0] == "minor_faults" and int(words[1], 16)
            assert sum(word.startswith("SP:0x") for word in words) == 2
        # Only a data mapping can name these addresses.
        assert "anon" in perf.script("-G", "-F", "addr,dso", "--comms=minor_faults", file=file)
    assert total == 2 * HITS


def test_other_records(capture):
    counts = Counter()
    for file in capture(RECORDS):
        data = perfdata.load(file)
        counts += data.counts
        times = [sample.time for sample in data.samples]
        assert tuple(data.features["SAMPLE_TIME"]) == (min(times), max(times))
        assert {s.cgroup for s in data.samples} <= {r.cgroup for r in data.of("CGROUP")}
        assert {s.pid for s in data.samples} <= {r.pid for r in data.of("NAMESPACES")}
        assert data.of("SWITCH")
        programs = [r for r in data.of("MMAP2") if r.filename.endswith("/minor_faults")]
        assert programs and all(record.build_id for record in programs)
    assert counts["READ"] >= 2


def made_up_branches(count):
    """A pipe-format capture of two processes. One has samples, each with a branch to /lib."""
    def record(kind, body, misc=2):
        return struct.pack("=IHH", kind, misc, 8 + len(body)) + body

    fields = sum(1 << SAMPLE_BITS.index(name) for name in ("IP", "TID", "TIME", "BRANCH_STACK"))
    flags = sum(1 << ATTR_FLAGS.index(name) for name in ("mmap", "comm", "sample_id_all"))
    attr = struct.pack("=IIQQQQQ24xQ48x", 0, 128, 0, 1000, fields, 0, flags, 8)
    data = b"PERFILE2" + struct.pack("=Q", 16) + record(64, attr + struct.pack("=Q", 1), 0)
    for pid in (10, 11):
        trailer = struct.pack("=iiQ", pid, pid, pid)
        data += record(3, struct.pack("=ii8s", pid, pid, b"app") + trailer)
        data += record(1, struct.pack("=iiQQQ8s", pid, pid, 0x1000, 0x1000, 0, b"/app") + trailer)
        data += record(1, struct.pack("=iiQQQ8s", pid, pid, 0x5000, 0x1000, 0, b"/lib") + trailer)
    for i in range(count):
        branches = struct.pack("=QQQQ", 1, 0x1000 + i, 0x5000, 2)
        data += record(9, struct.pack("=QiiQ", 0x1000, 10, 10, 100 + i) + branches)
    return data


@pytest.mark.parametrize("compression", [[], ["-z"]])
def test_branch_stacks(lrec, perf, compression):
    """Few hosts can record branches, so these go through the same stages from a file."""
    Path("made").write_bytes(made_up_branches(HITS))
    lrec("prune", *compression, "-o", "pruned", "made")
    assert {record.pid for record in perfdata.load("pruned").of("MMAP", "MMAP2", "COMM")} == {10}
    before, after = (perf.script("-F", "comm,ip,sym,brstack,dso", file=file)
                     for file in ("made", "pruned"))
    assert before == after and after.count("(/app)/0x5000(/lib)") == HITS
