"""Other readers take no notice of an appendix, in a file or in a pipe."""
from pathlib import Path

import pytest

import handmade as made
from harness import needs


@pytest.fixture
def forms(lrec, workload):
    """Writes one capture as "file" and "pipe", and with an appendix as "file+" and "pipe+"."""
    needs.recording()
    lrec("-e", "page-faults:u", "-c", 1, "-o", "file", workload("minor_faults"), 50)
    appendix = made.appendix({1: b"zone\0north\0", 9: b"x" * 150_001})
    Path("file+").write_bytes(Path("file").read_bytes() + appendix)
    for mark in "", "+":
        Path("pipe" + mark).write_bytes(lrec("repair", "file" + mark, "-o", "-").stdout_bytes)


@pytest.mark.parametrize("form", ["file", "pipe"])
def test_perf_reads_the_same(other_perf, forms, form):
    assert "touch_page" in other_perf.report(file=form + "+")
    assert other_perf.script(file=form + "+") == other_perf.script(file=form)


@pytest.mark.parametrize("form", ["file", "pipe"])
def test_the_release_reads_the_same(released, forms, form):
    assert (released("profile", "--folded", "-", form + "+").stdout
            == released("profile", "--folded", "-", form).stdout != "")


def test_perf_reads_a_file_with_embedded_names(other_perf, lrec, workload):
    needs.recording()
    lrec("--embed-symbols", "-e", "page-faults:u", "-c", 1, workload("minor_faults"), 50)
    assert "touch_page" in other_perf.report()
