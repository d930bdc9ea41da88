"""What tests/workloads/inlined.c must give, however it is built."""
import re

from harness import ROOT, needs

SOURCE = ROOT / "tests/workloads/inlined.c"
FAULTS, IN_TOUCH, IN_HANDLE = 400, 300, 100
LINES = {text.split("/* ")[1].split()[0]: number
         for number, text in enumerate(SOURCE.read_text().splitlines(), 1) if "; /* " in text}
STACK = "main;serve (inlined);handle;checksum (inlined);touch (inlined)"


def record(lrec, program, *options, faults=FAULTS):
    needs.recording()
    lrec("-q", "-N", "-e", "page-faults:u", "-c", 1, "-g", *options, program, faults)


def rows(lrec, *options, **how):
    """By name, with the mark that the table has."""
    found = lrec("profile", "--json", "--top", 0, *options, **how).json()["events"][0]["rows"]
    return {row["name"] + " (inlined)" * row.get("inlined", False): row for row in found}


def check(lrec, *options, **how):
    """Every frame and line is right, and nothing is warned of."""
    done = lrec("profile", "--inline", "--folded", "-", *options, **how)
    plain = re.sub(r"\(char[^)]*\)", "", done.stdout)
    assert f";{STACK} {IN_TOUCH}\n" in plain
    assert f";main;serve (inlined);handle {IN_HANDLE}\n" in plain
    assert "inlined functions" not in done.stderr
    lines = rows(lrec, "--by", "line", *options, **how)
    assert {name: (lines[f"{SOURCE}:{number}"]["total"], lines[f"{SOURCE}:{number}"]["self"])
            for name, number in LINES.items()} == {
        "TOUCH": (IN_TOUCH, IN_TOUCH), "CHECKSUM": (IN_TOUCH, 0), "HANDLE_CALLS": (IN_TOUCH, 0),
        "HANDLE_OWN": (IN_HANDLE, IN_HANDLE), "SERVE": (FAULTS, 0), "MAIN": (FAULTS, 0)}


def check_plain(lrec, warning, *options, **how):
    """It warns, and gives the functions of the symbol table."""
    done = lrec("profile", "--inline", "--folded", "-", *options, **how)
    assert f";main;handle {FAULTS}\n" in done.stdout and warning in done.stderr
