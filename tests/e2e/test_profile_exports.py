"""Flame graphs, folded stacks, speedscope and pprof, and that names stay text in every output."""
import base64
import gzip
import html
import json
import os
import re
from xml.etree import ElementTree

import made_profile as made
import pytest
from harness import ROOT, needs

SVG = "{http://www.w3.org/2000/svg}"
STACKS = [(["main", "parse", "scan"], 30), (["main", "parse"], 10), (["main", "draw", "scan"], 20),
          (["main", "draw"], 40)]
CONTROL = re.compile("[\0-\t\x0b-\x1f\x7f-\x9f]")

# Added to a copy of the picture. It uses it as a person would, and leaves what it saw.
DRIVER = """<script><![CDATA[
const find = name => [...document.querySelectorAll('#frames g')]
  .find(group => group.firstChild.textContent.startsWith(name + '\\n'));
const width = name => Math.round(find(name).children[1].getBoundingClientRect().width);
const status = () => document.getElementById('status').textContent;
const seen = { start: width('parse') }, input = document.querySelector('input');
find('parse').dispatchEvent(new MouseEvent('click'));
seen.zoomed = [width('parse'), width('draw'), width('main')];
input.value = 'SCAN';
input.dispatchEvent(new Event('input'));
seen.search = [document.querySelectorAll('.found').length, status()];
find('draw').dispatchEvent(new MouseEvent('mouseenter'));
seen.hover = status();
window.dispatchEvent(new KeyboardEvent('keydown', { key: 'Escape' }));
seen.reset = [width('parse'), document.querySelectorAll('.found').length];
seen.scripts = document.querySelectorAll('script').length;
seen.spills = [...document.querySelectorAll('#frames g')].filter(group =>
  group.children[2].getBBox().width > group.children[1].getBBox().width).length;
document.documentElement.setAttribute('data-seen', JSON.stringify(seen));
]]></script></svg>"""


def frames(path):
    """From name to the elements of its last frame."""
    groups = ElementTree.parse(path).find(f"{SVG}g[@id='frames']")
    return {title.text.split("\n")[0]: (rect, text) for title, rect, text in groups}


def test_folded(lrec):
    made.capture("perf.data", STACKS)
    assert lrec("profile", "--folded", "-").stdout == (
        "app;main;draw 40\napp;main;draw;scan 20\napp;main;parse 10\napp;main;parse;scan 30\n")


def test_the_flame_graph_is_complete_without_its_script(lrec, scratch):
    made.capture("perf.data", STACKS)
    assert not lrec("profile", "-q", "--flamegraph", "out.svg").stdout
    assert {name: (float(rect.get("x")), float(rect.get("width")), text.text)
            for name, (rect, text) in frames("out.svg").items() if name in ("draw", "parse")} == {
                "draw": (10, 708, "draw"), "parse": (718, 472, "parse")}
    assert not re.search("href|src=|url\\(|@import", (scratch / "out.svg").read_text())


def test_an_empty_profile_exports(lrec, scratch):
    made.capture("perf.data", [])
    lrec("profile", "--flamegraph", "out.svg", "--folded", "out.txt", "--pprof", "out.gz")
    assert frames("out.svg") == {} and not (scratch / "out.txt").read_text()
    assert b"page_faults" in gzip.decompress((scratch / "out.gz").read_bytes())


def test_a_difference_is_coloured(lrec):
    made.capture("base", [(["main", "up"], 10), (["main", "down"], 50), (["main", "same"], 30)])
    made.capture("perf.data", [(["main", "up"], 50), (["main", "down"], 10),
                               (["main", "same"], 30)], name="renamed")
    lrec("profile", "--versus", "base", "--flamegraph", "out.svg")
    fills = {name: bytes.fromhex(rect.get("fill")[1:])
             for name, (rect, _) in frames("out.svg").items()}
    assert fills["up"][0] > fills["up"][2] + 100 and fills["down"][2] > fills["down"][0] + 100
    assert len(set(fills["same"])) == 1


def test_hostile_names_stay_text(lrec, scratch):
    names = [*made.HOSTILE, "bad\udcffbyte"]
    made.capture("perf.data", [(["main", name], 1) for name in names], name="a;b<c>\x1b[2J")
    table = lrec("profile", "--flamegraph", "out.svg", "--folded", "out.txt", "--pprof", "out.gz")
    folded = (scratch / "out.txt").read_text(encoding="utf-8")
    for text in (table.stdout_bytes.decode(), lrec("profile", "--by", "thread").stdout, folded,
                 lrec("profile", "--json").stdout, (scratch / "out.svg").read_text("utf-8")):
        assert not CONTROL.search(text)
    assert [line.count(";") for line in folded.splitlines()] == [2] * len(names)
    assert "a\\x3bb<c>\\x1b[2J;main;semi\\x3bcolon 7 1\n" in folded
    assert set(made.HOSTILE) < set(made.rows(lrec))
    assert {names[0], names[1], "two\\x0alines", "bad\\xffbyte"} < set(frames("out.svg"))
    assert len(list(ElementTree.parse("out.svg").iter(f"{SVG}script"))) == 1
    assert b"\x1b[" not in gzip.decompress((scratch / "out.gz").read_bytes())


def browse(shell, address, *options):
    """The page as its scripts leave it. The browser can reach no host."""
    return shell.run(needs.program("chromium"), "--headless", "--disable-quic", "--no-first-run",
                     "--disable-background-networking", "--disable-component-update",
                     "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server",
                     f"--user-data-dir={os.getcwd()}/browser", *options,
                     *(["--no-sandbox"] if os.geteuid() == 0 else []), "--dump-dom", address)


@pytest.mark.plain
def test_the_flame_graph_in_a_browser(lrec, shell, scratch):
    made.capture("perf.data", [*STACKS, *((["other", name], 20) for name in made.HOSTILE[1:]),
                               (["other", made.HOSTILE[0]], 200)])
    lrec("profile", "--flamegraph", "out.svg")
    page = scratch / "driven.svg"
    page.write_bytes((scratch / "out.svg").read_bytes().replace(b"</svg>", DRIVER.encode()))
    done = browse(shell, page.as_uri(), "--disable-gpu")
    assert json.loads(ElementTree.fromstring(done.stdout_bytes).get("data-seen")) == {
        "start": 118, "zoomed": [1180, 0, 1180], "search": [2, "Matched 12.50% of the whole."],
        "hover": "Total 60 (15.00%), Self 40 (10.00%)  draw", "reset": [118, 0], "scripts": 2,
        "spills": 0}


@pytest.mark.plain
def test_the_real_speedscope_agrees(lrec, shell, scratch):
    """It is opened as speedscope's own command does it. Only the sandwich view is text."""
    page = ROOT / "build-npm/node_modules/speedscope/dist/release/index.html"
    needs.that(page.exists(), "speedscope is not installed: scripts/test does that, given npm")
    made.capture("perf.data", [(["light"], 1, {"pid": 7}), *STACKS,
                               (["main", made.HOSTILE[0]], 7), (["main", "é"], 3)])
    export = base64.b64encode(lrec("profile", "--speedscope", "-").stdout_bytes).decode()
    (scratch / "load.js").write_text(f"speedscope.loadFileFromBase64('out.json', '{export}')")
    shown = browse(shell, f"{page.as_uri()}#localProfilePath={scratch}/load.js&view=sandwich",
                   "--enable-unsafe-swiftshader", "--virtual-time-budget=20000").stdout
    cells = [[html.unescape(re.sub("<.*?>", "", cell)) for cell in re.findall("<td.*?</td>", line)]
             for line in re.findall("<tr.*?</tr>", shown) if "%)" in line]
    assert {name: (int(total.split()[0]), int(own.split()[0]))
            for total, own, name in cells} == {
        name: (row["total"], row["self"]) for name, row in made.rows(lrec, "--pid", 100).items()}
    assert "app 100" in shown


def test_the_real_pprof_agrees(lrec, shell):
    go = needs.program("go")
    made.capture("perf.data", [*STACKS, (["other", made.HOSTILE[1]], 7)])
    lrec("profile", "--pprof", "out.gz")
    done = shell.run(go, "tool", "pprof", "-top", "-symbolize=none", "out.gz")
    found = re.findall(r"^ *(\d+) +\S+% +\S+% +(\d+) +\S+% +(.+)$", done.stdout, re.M)
    assert {name: (int(total), int(own)) for own, total, name in found} == {
        name: (row["total"], row["self"]) for name, row in made.rows(lrec).items()}
    assert "Type: page_faults" in done.stdout  # Pyroscope refuses a dash
    assert "app" in shell.run(go, "tool", "pprof", "-tags", "-symbolize=none", "out.gz").stdout
