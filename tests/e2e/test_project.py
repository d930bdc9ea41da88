"""The build and the scripts."""
import os
import re
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest

from harness import ROOT, needs

sys.path += [str(ROOT / "scripts/lib"), str(ROOT / "tests/bench")]

import measure  # noqa: E402
import run_tests  # noqa: E402

pytestmark = pytest.mark.plain


def levels():
    """The folders of each level, lowest first, as the manual's picture has them."""
    picture = (ROOT / "docs/architecture.md").read_text().split("## The levels")[1].split("```")[1]
    rows = [re.findall(r"(\S+)/(?=\s|$)", line) for line in picture.splitlines()]
    return [[str(path.relative_to(ROOT)) for name in row
             for path in [*ROOT.glob(name), *ROOT.glob(f"recorder/{name}")]]
            for row in reversed(rows) if row]


def test_levels_hold_and_need_no_cmocka(shell, scratch):
    """One configuration serves both checks, since it takes a second or two."""
    needs.program("ninja")
    for folder in ("common", "writer", "recorder", "scripts/packaging"):
        shutil.copytree(ROOT / folder, folder)
    shutil.copy(ROOT / "CMakeLists.txt", ".")
    level = {folder: number for number, row in enumerate(levels()) for folder in row}
    sources = [path for top in ("common", "writer", "recorder")
               for path in Path(top).rglob("*.[ch]")]
    assert {str(path.parent) for path in sources} == {*level, "recorder"}
    assert [path for path in sources if re.search(r'#include ["<]\.\./', path.read_text())] == []
    for folder in level:
        Path(folder, "probe.h").write_text("")
        Path(folder, "probe.c").write_text("".join(
            f'#if __has_include("{other}/probe.h")\n#pragma message "{folder} sees {other}."\n'
            '#endif\n' for other in level))
    Path("recorder/tasks/upward.c").write_text('#include "recorder/sideband/probe.h"\n')
    shell.run("cmake", "-S", ".", "-B", "build", "-G", "Ninja", "-DBUILD_TESTING=OFF",
              "-DCMAKE_C_COMPILER_LAUNCHER=")
    for made in ("CMakeCache.txt", "build.ninja"):
        text = (scratch / "build" / made).read_text().lower()
        assert "cmocka" not in text.replace("(needs cmocka)", "")

    said = shell.run("ninja", "-C", "build", *(f"{scratch}/{folder}/probe.c^" for folder in level))
    assert set(re.findall(r'([\w/]+) sees ([\w/]+)\.', said.stdout)) == {
        (folder, other) for folder in level for other in level
        if other == folder or level[other] < level[folder]}
    refused = shell.run("ninja", "-C", "build", f"{scratch}/recorder/tasks/upward.c^", status=1)
    assert "recorder/sideband/probe.h" in refused.stdout


def test_a_struct_tag_means_one_thing():
    tags = Counter(tag for top in ("common", "writer", "recorder")
                   for path in (ROOT / top).rglob("*.[ch]")
                   for tag in re.findall(r"\b(?:struct|union|enum) (\w+) \{", path.read_text()))
    assert [tag for tag, count in tags.items() if count > 1] == []


def test_nothing_below_the_command_line_prints():
    below = [folder for row in levels()[:-3] for folder in row]
    printing = r"\b(?:v?printf|puts|putchar|perror|getopt\w*)\(|(?<!/)\bstd(?:out|err)\b"
    assert "recorder/engine" in below and "recorder/cli" not in below
    assert [path for folder in below for path in (ROOT / folder).glob("*.[ch]")
            if re.search(printing, path.read_text())] == []


def test_other_distributions_get_a_list(shell, scratch):
    (scratch / "os-release").write_text("ID=arch\n")
    hidden = {"OS_RELEASE": "os-release", "PKG_CONFIG_LIBDIR": "/none", "PKG_CONFIG_PATH": ""}
    done = shell.run(ROOT / "scripts/run", "--version", status=1, env=hidden)
    assert "liburing-dev " in done.stderr and "liburing-devel " in done.stderr
    assert "cmake" not in done.stderr


PASS = "[ RUN      ] a\n[       OK ] a\n"


@pytest.mark.parametrize("status, output, outcomes", [
    (0, PASS, ["passed"]),
    (0, "", ["failed"]),
    (1, PASS + "ERROR: LeakSanitizer", ["passed", "failed"]),
    (0, PASS + "[ RUN      ] b\n", ["passed", "failed"]),
    (1, "[ RUN      ] a\n[  ERROR   ] --- 1 != 2\n[  FAILED  ] a\n[  FAILED  ] a\n", ["failed"]),
    (0, "[ RUN      ] a\nno PMU\n[  SKIPPED ] a\n", ["skipped"]),
], ids=["pass", "empty", "leak", "cut", "fail", "skip"])
def test_unit_results_are_counted(status, output, outcomes):
    assert [r.outcome for r in run_tests.judge_cmocka("t", status, output)] == outcomes


@pytest.mark.parametrize("status", [0, 2, 5, -11])
def test_a_pytest_that_ran_nothing_fails(scratch, status):
    results = run_tests.judge_pytest(status, scratch / "none.xml", may_be_empty=False)
    assert [r.outcome for r in results] == ["failed"]


def test_bench_counts_threads_but_not_children(workload):
    script = ("import os, subprocess, sys, threading, time\n"
              "def burn():\n"
              "    while time.thread_time() < 0.2: pass\n"
              "thread = threading.Thread(target=burn)\n"
              "thread.start(), thread.join()\n"
              "subprocess.run([sys.argv[1], '1000'])\n"
              "subprocess.run([sys.executable, '-c', 'b\"x\" * 100_000_000'])\n"
              "print(time.process_time())")
    cost = measure.measure([sys.executable, "-c", script, workload("spin")], rss=os.geteuid() == 0)
    assert 0.2 < float(cost.output) <= cost.cpu < float(cost.output) + 0.9
    assert os.geteuid() != 0 or 2e6 < cost.rss < 50e6
