"""Two builds that share a path and an inode, under each Debian suite's perf."""
from pathlib import Path

import pytest

from harness import needs


@pytest.mark.parametrize("options", [[], ["--no-buildid-mmap"], ["-o", "-"]], ids=" ".join)
def test_each_build_has_its_own_names(lrec, other_perf, workload, options):
    """The second is still at the path, which is all that perf 5.10 can go by."""
    needs.recording()
    script = ("cp {} app; ./app 50; until [ -e ~/.debug$PWD/app/*/elf ]; do sleep 0.01; done; "
              "cp {} app; ./app 50").format(workload("spin"), workload("spin_twin"))
    done = lrec("-e", "cpu-clock:u", *options, "sh", "-c", script)
    if done.stdout_bytes:
        Path("perf.data").write_bytes(done.stdout_bytes)
    names = {}
    for pid, *_, symbol in other_perf.fields("pid,ip,sym"):
        if symbol.endswith("_inner"):
            names.setdefault(pid, set()).add(symbol)
    assert list(names.values()) == [{"spin_inner"}, {"twin_inner"}]
