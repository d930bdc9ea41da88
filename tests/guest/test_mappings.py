"""Mapping records as Debian's kernel writes them, which is not as the newest does."""
import json
from pathlib import Path

import pytest

from harness import needs, perfdata

CLOCK = "-e cpu-clock:u -c 2000000"


def mappings(file, name, foreign=False):
    found = [record for record in perfdata.load(file, foreign=foreign).of("MMAP2")
             if record.filename.endswith(name)]
    assert found
    return found


def test_a_profiler_beside_lrec_keeps_its_inodes(guest):
    guest.run(f"perf record -B -N {CLOCK} -o other.data -- lrec -N {CLOCK} spin 100")
    guest.fetch("other.data", "perf.data")
    assert not any(hasattr(record, "build_id") for record in mappings("other.data", "/spin", True))
    assert all(record.build_id for record in mappings("perf.data", "/spin"))


def test_a_profiler_that_asks_for_ids_does_not_mislabel_lrecs_records(guest):
    guest.run(f"lrec -N {CLOCK} -- perf record --buildid-mmap -B -N {CLOCK} -o other.data spin 100")
    guest.fetch("other.data", "perf.data")
    assert ({record.build_id for record in mappings("perf.data", "/spin")} ==
            {record.build_id for record in mappings("other.data", "/spin", True)})


@pytest.mark.parametrize("options", ["", "--no-buildid-mmap"])
def test_a_file_that_was_copied_up(guest, options):
    guest.run("mkdir lower upper work root; cp /bin/spin lower/app; "
              "mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none root")
    try:
        inode = guest.run(f"chmod 700 root/app; stat -c %i root/app; "
                          f"lrec {CLOCK} {options} --call-graph unwind --summary s.json "
                          f"root/app 200; lrec profile --json >profile.json").stdout
    finally:
        guest.run("umount root")
    guest.fetch("perf.data", "s.json", "profile.json")
    summary = json.loads(Path("s.json").read_text())
    assert summary["sideband"]["images"]["unread"] == 0
    assert summary["stacks"]["unwound"]["unreadable_paths"] == []
    assert "spin_inner" in Path("profile.json").read_text()
    if options:
        needs.that(mappings("perf.data", "/app")[0].ino != int(inode),
                   "this kernel's records agree with stat")
