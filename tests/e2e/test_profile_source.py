"""Inlined functions and lines. debuginfo/ has the other compilers and forms of DWARF."""
import json
import shutil
import struct
from pathlib import Path

import inlined
import pytest
from harness import locations, needs
from inlined import FAULTS, IN_HANDLE, IN_TOUCH, LINES, SOURCE, rows


@pytest.fixture
def app(lrec, workload):
    shutil.copy(workload("inlined"), "app")
    inlined.record(lrec, "./app")
    return Path("app")


def test_frames_and_lines(lrec, app):
    inlined.check(lrec)


def test_without_the_option_rows_stay_and_it_is_suggested(lrec, app):
    done = lrec("profile", "--flamegraph", "out.svg", "--folded", "out.txt")
    assert "(inlined)" not in done.stdout + Path("out.txt").read_text()
    assert "75% of the top row" in done.stderr and "--inline" in done.stderr
    assert "checksum (inlined)" in Path("out.svg").read_text()
    assert rows(lrec)["handle"]["self"] == FAULTS
    assert not lrec("profile", "--no-inline", "--flamegraph", "out.svg").stderr
    assert "(inlined)" not in Path("out.svg").read_text()


def test_the_other_views(lrec, app):
    inlined.record(lrec, "./app", "-o", "base.data", faults=FAULTS // 2)
    first = lrec("profile", "--inline", "--versus", "base.data", "--top", 1).stdout
    assert " 150 " in first and " 300 " in first and "touch (inlined)" in first
    tree = lrec("profile", "--inline", "--callers", "checksum").stdout.splitlines()
    assert [line.split(" app ")[1].strip() for line in tree if " app " in line] == [
        "checksum (inlined)", "handle", "serve (inlined)", "main"]
    assert rows(lrec, "--ignore", "touch")["handle"]["self"] == IN_HANDLE
    assert rows(lrec, "--focus", "checksum")["handle"]["self"] == IN_TOUCH
    assert "touch (inlined)" in lrec("profile", "--inline", "--timeline=100h", "--speedscope",
                                     "out.json").stdout
    assert "touch (inlined)" in Path("out.json").read_text()


def test_a_listing(lrec, app):
    listing = lrec("profile", "--focus", "handle", "--source", "handle").stdout
    shares = {text.split("/* ")[1].split()[0]: text.split()[:3]
              for text in listing.splitlines() if "/* HANDLE" in text}
    assert shares == {"HANDLE_CALLS": ["75.00%", "0.00%", str(LINES["HANDLE_CALLS"])],
                      "HANDLE_OWN": ["25.00%", "25.00%", str(LINES["HANDLE_OWN"])]}
    assert "no function named" in lrec("profile", "--source", "handl", status=255).stderr


@pytest.mark.parametrize("option", ["--callers", "--source"])
def test_a_function_that_cannot_be_named_is_not_denied(lrec, workload, app, option):
    app.unlink()
    shutil.copy(workload("minor_faults"), app)
    said = lrec("profile", option, "handle", status=255).stderr
    assert "among the unknown symbols" in said and str(app.absolute()) in said


def test_a_listing_takes_a_pattern_and_says_what_its_shares_are_of(lrec, app):
    listing = lrec("profile", "--focus", "touch", "--source", "hand*").stdout
    assert f"page-faults:u: {IN_TOUCH} samples" in listing and "% of all)" in listing
    assert "100.00%" in listing


def test_a_listing_doubts_a_program_of_unknown_age(lrec, workload):
    needs.recording()
    shutil.copy(workload("inlined"), "app")
    lrec("-q", "-e", "page-faults:u", "-c", 1, "./app", FAULTS)
    assert "lines may have moved" not in lrec("profile", "--source", "touch").stdout
    Path("app").unlink()
    assert "cached copy, so its lines may have moved" in lrec("profile", "--source", "touch").stdout


def test_a_tree_says_that_it_lacks_inlined_calls(lrec, app):
    assert "that were inlined" in lrec("profile", "--callers", "[hc]*e*").stderr
    assert "that were inlined" not in lrec("profile", "--callers", "[hc]*e*", "--inline").stderr
    assert "that were inlined" not in lrec("profile", "--callers", "handle").stderr


def test_a_program_without_dwarf_is_warned_of(lrec, shell, app):
    shell.run(needs.program("objcopy"), "-g", "-R", ".note.gnu.build-id", app, "bare")
    inlined.record(lrec, "./bare", "-o", "base.data")
    for option in "--inline", "--flamegraph=out.svg", "--by=line":
        assert "the base has no debug" in lrec("profile", "--versus=base.data", option).stderr
    assert "no debug" not in lrec("profile", "--versus=base.data", "--no-inline").stderr
    assert "no debug information, such as" in lrec("profile", "--inline", "base.data").stderr
    assert "no debug" not in lrec("profile", "--flamegraph=out.svg", "base.data").stderr
    said = lrec("profile", "--versus=perf.data", "--by=line").stderr
    assert "no debug" not in said and "has moved" not in said


def test_pprof_has_addresses_lines_and_build_ids(lrec, shell, app):
    lrec("profile", "-q", "--pprof", "out.gz")
    (found,) = [place for place in locations.load("out.gz") if place.lines[0].function == "touch"]
    assert found.lines == [(name, str(SOURCE), LINES[line]) for name, line in (
        ("touch", "TOUCH"), ("checksum", "CHECKSUM"), ("handle", "HANDLE_CALLS"))]
    assert f"Build ID: {found.build_id}\n" in shell.run(needs.program("readelf"), "-n", app).stdout
    assert shell.run(needs.program("addr2line"), "-e", app, hex(found.address)).stdout.split()[
        0].endswith(f"inlined.c:{LINES['TOUCH']}")


def test_damage_and_limits_give_plain_names(lrec, shell, app):
    inlined.check_plain(lrec, "--dwarf-limit allows more", "--dwarf-limit", "1us")
    Path("junk").write_bytes(struct.pack("=IHBBI", 60, 5, 1, 8, 0) + b"\x7f" * 52)
    shell.run(needs.program("objcopy"), "--update-section", ".debug_info=junk", app)
    inlined.check_plain(lrec, "its DWARF is damaged")


def test_a_gate_blames_the_inlined_function(lrec, workload):
    def grown():
        done = lrec(*gate, "--baseline", "base.json", "--json", "gate.json", "--",
                    workload("inlined"), 2 * FAULTS, status=1)
        found = json.loads(Path("gate.json").read_text())["figures"][0]["explanation"]
        return done.stdout, [(row["name"], row["inlined"], round(row["now"] - row["before"], -2))
                             for row in found["functions"]]

    needs.recording()
    gate = ("gate", "-e", "page-faults", "--runs", 6, "--warmup", 0, "--explain", "why")
    lrec(*gate, "--save", "base.json", "--", workload("inlined"), FAULTS)
    text, functions = grown()
    assert functions[:2] == [("touch", True, IN_TOUCH), ("handle", False, IN_HANDLE)]
    assert "touch (inlined)" in text
    assert "checksum (inlined)" in Path("why/default.page-faults.svg").read_text()
    # As an older lrec stored it.
    Path("base.json").write_text(Path("base.json").read_text().replace("source_functions", "x"))
    text, functions = grown()
    assert functions[0] == ("handle", False, FAULTS) and "does not list them" in text
