"""What follows the last feature body outlives prune and repair, and its loss is never silent."""
import random
from pathlib import Path

import pytest

import handmade as made
from harness import needs, perfdata

# One section is larger than a record, and of a type that lrec does not know.
SECTIONS = {1: b"zone\0north\0", 9: random.Random(1).randbytes(150_001)}


@pytest.fixture
def plain(lrec, workload):
    """The bytes of a real capture with no appendix."""
    needs.recording()
    lrec("-e", "page-faults:u", "-c", 1, workload("minor_faults"), 50)
    assert perfdata.load().appendix == {}
    return Path("perf.data").read_bytes()


@pytest.mark.parametrize("verb", ["prune", "repair"])
@pytest.mark.parametrize("packing", [[], ["-z"]])
def test_it_is_kept_from_file_to_pipe_and_back(lrec, perf, plain, verb, packing):
    Path("in").write_bytes(plain + made.appendix(SECTIONS))
    lrec(verb, "in", "-o", "file", *packing)
    Path("pipe").write_bytes(lrec(verb, "file", "-o", "-", *packing).stdout_bytes)
    Path("pipe2").write_bytes(lrec(verb, "pipe", "-o", "-").stdout_bytes)
    lrec(verb, "pipe2", "-o", "back")
    for name in "file", "pipe", "pipe2", "back":
        assert perfdata.load(name).appendix == SECTIONS
        assert "touch_page" in perf.report(file=name)
        assert lrec("inspect", name).stderr == ""


@pytest.mark.parametrize("kept", [1, 8, 24, 1000])
def test_a_cut_one_is_a_cut_file(lrec, plain, kept):
    Path("in").write_bytes(plain + made.appendix(SECTIONS)[:kept])
    assert "appendix" in lrec("inspect", "in", status=255).stderr
    assert "appendix of in is cut short" in lrec("repair", "in", "-o", "out").stderr
    mended, whole = perfdata.load("out"), perfdata.load(plain)
    assert (len(mended.samples), mended.features.keys()) == (len(whole.samples),
                                                             whole.features.keys())


@pytest.mark.parametrize("flipped", [8, 12, 16, 20, 24, 5000, None])
def test_a_damaged_or_later_one_is_left_out_with_a_warning(lrec, plain, flipped):
    appendix = bytearray(made.appendix(SECTIONS, version=1 if flipped else 2))
    if flipped:
        appendix[flipped] ^= 1
    Path("in").write_bytes(plain + appendix)
    warning = "appendix of in " + ("is damaged" if flipped else "needs a newer lrec")
    for words in ["inspect"], ["profile"], ["prune", "-o", "a"], ["repair", "-o", "b"]:
        assert warning in lrec(*words, "in").stderr
    assert perfdata.load("a").appendix == perfdata.load("b").appendix == {}
