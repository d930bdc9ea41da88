"""The build and the scripts."""
import os
import shutil
import sys

import pytest

from harness import ROOT, needs

sys.path += [str(ROOT / "scripts/lib"), str(ROOT / "tests/bench")]

import measure  # noqa: E402
import run_tests  # noqa: E402

pytestmark = pytest.mark.plain


def test_layers_hold_and_need_no_cmocka(shell, scratch):
    """One configuration serves both checks, since it takes a second or two."""
    needs.program("ninja")
    for folder in ("common", "writer", "recorder", "scripts/packaging"):
        shutil.copytree(ROOT / folder, folder)
    shutil.copy(ROOT / "CMakeLists.txt", ".")
    includes = {("writer", "common/error.h"): True, ("recorder", "writer/writer.h"): True,
                ("common", "writer/writer.h"): False, ("common", "recorder/cli/say.h"): False,
                ("writer", "recorder/cli/say.h"): False}
    for number, (layer, header) in enumerate(includes):
        (scratch / layer / f"probe{number}.c").write_text(f'#include "{header}"\n')
    shell.run("cmake", "-S", ".", "-B", "build", "-G", "Ninja", "-DBUILD_TESTING=OFF")
    for made in ("CMakeCache.txt", "build.ninja"):
        text = (scratch / "build" / made).read_text().lower()
        assert "cmocka" not in text.replace("(needs cmocka)", "")
    for number, ((layer, header), allowed) in enumerate(includes.items()):
        done = shell.run("ninja", "-C", "build", f"{scratch}/{layer}/probe{number}.c^",
                         status=0 if allowed else 1)
        assert allowed or header in done.stdout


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
