"""What the closing report says of call graphs that will not be of use, and when it says nothing.

The samples are page faults, most of them in one place under a known stack.
"""
import platform
import re
import shutil
from pathlib import Path

import pytest

from harness import needs

FAULTS = ("-e", "page-faults:u", "-c", 1, "-m", "16M")
COUNT = 600  # many times what a start-up takes
ADVICE = re.compile(r"record with|run it with|need frame pointers")


@pytest.fixture(autouse=True)
def recording():
    needs.recording()


@pytest.fixture
def advised(lrec, workload):
    """Records a shape, from a copy of the program if it is given a name. Gives the advice."""
    def run(mode, shape, *args, build="", name=None, options=(), via=(), env=None):
        program = workload("stack_shapes" + build)
        if name:
            program = shutil.copy(program, f"./{name}")
        said = lrec(*FAULTS, "--call-graph", mode, *options, *via, program, "--faults", shape,
                    COUNT, *args, env=env or {}).stderr
        return "\n".join(line for line in said.splitlines() if ADVICE.search(line))
    return run


@pytest.mark.parametrize("options", [[], ["--no-prune"], ["--overwrite"], ["--per-thread"]],
                         ids=" ".join)
def test_g_without_frame_pointers(advised, options):
    said = advised("fp", "careless_jit", options=options)
    assert "no frame pointers: record with --call-graph unwind" in said
    assert 80 <= int(re.search(r"about (\d+)%", said)[1]) <= 100


def test_g_on_a_program_built_without_them(advised):
    needs.that(platform.machine() == "x86_64", "on arm64 the C library's frame pointer is left")
    assert "--call-graph unwind" in advised("fp", "plain")
    assert advised("unwind,16384", "plain") == ""


@pytest.mark.parametrize("mode", ["fp", "fp,1"])
def test_sound_chains_get_no_advice(advised, mode):
    assert advised(mode, "deep", 3, build="_no_cfi") == ""


@pytest.mark.parametrize("shape", ["deep", "deep_thread"])
def test_a_short_dwarf_copy_suggests_a_size_that_is_enough(advised, shape):
    said = advised("dwarf,4096", shape, 400)
    assert "--call-graph dwarf,16384, or with --call-graph unwind" in said
    assert advised("dwarf,16384", shape, 300) == ""


@pytest.mark.parametrize("shape", ["deep", "deep_thread"])
def test_a_copy_that_is_full_of_what_lies_past_the_stack_gets_none(advised, shape):
    assert advised("dwarf", shape, 3, env={"FILLER": "x" * 20000}) == ""


def test_past_the_largest_copy_only_frame_pointers_help(advised):
    assert "need frame pointers and -g" in advised("dwarf,65528", "deep", 5000)


@pytest.mark.parametrize("mode", ["fp", "unwind,16384"])
def test_the_flags_that_java_lacks(advised, mode):
    said = advised(mode, "careless_jit", name="libjvm.so")
    assert "-XX:+PreserveFramePointer" in said and "-XX:+DumpPerfMapAtExit" in said
    assert "--call-graph" not in said


def test_the_flag_that_node_lacks(advised):
    assert "run it with --perf-basic-prof" in advised("unwind,16384", "careless_jit", name="node")
    with_map = ("sh", "-c", 'echo $$ >pid; : >/tmp/perf-$$.map; exec "$@"', "-")
    try:
        assert advised("unwind,16384", "careless_jit", name="node", via=with_map) == ""
    finally:
        Path(f"/tmp/perf-{int(Path('pid').read_text())}.map").unlink()


@pytest.mark.parametrize("mode", ["unwind,16384", "dwarf,16384"])
def test_the_flag_that_python_lacks(advised, mode):
    assert "run it with -X perf" in advised(mode, "plain", name="python3.13")
    assert advised(mode, "trampoline", name="python3.13") == ""
    assert advised(mode, "plain", name="python3.11") == ""
