"""`lrec profile` on generated code: JIT maps as runtimes write them."""
import os
from pathlib import Path

import made_profile as made
import pytest
from made_profile import column

PID = 2 ** 23 + 4 * os.getpid()  # above any real one, and with room for descendants


@pytest.fixture
def jit_map():
    """Gives the path of a process's map, and removes the file afterwards."""
    paths = []

    def path_of(pid=PID):
        paths.append(Path(f"/tmp/perf-{pid}.map"))
        return paths[-1]

    yield path_of
    for path in paths:
        path.unlink(missing_ok=True)


def sampled(weights, before=b"", pid=PID):
    """`weights` is by address, in memory that PID mapped."""
    made.write("perf.data", made.mmap(PID, 0x1000, 0x10000, "//anon", time=1) + before + b"".join(
        made.sample([address], weight, pid=pid, mode=made.USER)
        for address, weight in weights.items()))


def test_a_jit_map_whose_later_line_wins(lrec, jit_map):
    sampled({0x1008: 1, 0x1108: 1, 0x1800: 1, 0x1808: 1})
    jit_map().write_text(
        "1000 10 old\nnonsense\n0x1100 0x20 Lcom/a;::b (c)\n1000 10 new\n1800 8 last")
    assert column(lrec, "self") == {"new": 1, "Lcom/a;::b (c)": 1, "last": 1, "[unknown]": 1}
    assert f"line 2 of /tmp/perf-{PID}.map is not START SIZE NAME" in lrec("profile").stderr


@pytest.mark.parametrize("text", [
    "1000\t10\tone two\n1100\t10\tthree\n", "1000 10 one two\r\n1100 10 three\r\n",
    "1000 10 one two\n1100 10 three", "\ufeff1000 10 one two\n\n \n  0X1100   0010 three \t\n\n"])
def test_a_map_is_the_same_however_it_is_spaced(lrec, jit_map, text):
    sampled({0x1008: 1, 0x1108: 2})
    jit_map().write_bytes(text.encode())
    assert column(lrec, "self") == {"one two": 1, "three": 2}
    assert not lrec("profile").stderr


def test_code_of_another_size_replaces_only_what_it_covers(lrec, jit_map):
    sampled({0x1008: 1, 0x1048: 2, 0x10f0: 4, 0x2008: 8, 0x2048: 16, 0x20f0: 32})
    jit_map().write_text("1000 100 large\n1040 10 small\n2040 10 freed\n2000 100 larger\n")
    assert column(lrec, "self") == {"large": 5, "small": 2, "larger": 56}


def test_a_map_that_is_not_read_is_named(lrec, jit_map, scratch):
    sampled({0x1008: 1})
    (scratch / "other").write_text("1000 10 secret\n")
    jit_map().symlink_to(scratch / "other")
    done = lrec("profile")
    assert f"perf-{PID}.map is not read" in done.stderr and "secret" not in done.stdout


def test_a_forked_child_has_its_parents_code_and_its_own(lrec, jit_map):
    sampled({0x1008: 1, 0x1108: 2}, made.fork(PID + 1, PID, time=2), pid=PID + 1)
    jit_map().write_text("1000 10 inherited\n1100 10 made_by_the_parent_later\n")
    jit_map(PID + 1).write_text("1100 10 own\n")
    assert column(lrec, "self") == {"inherited": 1, "own": 2}
