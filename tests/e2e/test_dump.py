"""inspect --dump on a real capture, held against the strict parser."""
import pytest

from harness import needs, perfdata
from harness.scenes import FAULTS


@pytest.mark.parametrize("options", [[], ["--buildid-mmap"]])
def test_mappings_and_tasks_are_spelled_out(lrec, workload, options):
    needs.recording()
    lrec(*FAULTS, "-N", "--no-prune", *options, workload("minor_faults"), 1)
    dump, capture = lrec("inspect", "--dump").stdout, perfdata.load()
    assert capture.of("MMAP2") and capture.of("EXIT")
    for r in capture.of("MMAP2"):
        access = "".join(letter if r.prot >> bit & 1 else "-" for bit, letter in enumerate("rwx"))
        build_id = f"build_id={r.build_id} " if hasattr(r, "build_id") else ""
        assert (f" pid={r.pid} tid={r.tid} 0x{r.start:x}-0x{r.start + r.len:x} "
                f"offset=0x{r.pgoff:x} {access} {build_id}{r.filename}\n") in dump
    for r in capture.of("EXIT"):
        assert f" pid={r.pid} tid={r.tid} ppid={r.ppid} ptid={r.ptid}\n" in dump
