"""Go's runtime works on stacks of its own, and its CFI does not lead back from them."""
import platform
import re
from bisect import bisect

import pytest

from harness import ROOT, needs, perfdata, scenes

FROM_MAIN = r" main\.main runtime\.main runtime\.goexit"
THROUGH = [r".* runtime\.systemstack .*main\.allocate" + FROM_MAIN,
           r".* runtime\.morestack .*main\.descend main\.grow\.func1 runtime\.goexit",
           r".* runtime\.mcall .*main\.grow" + FROM_MAIN,
           r".*runtime\.sigtramp runtime\.sigreturn\w* .*main\.signal" + FROM_MAIN]


@pytest.mark.parametrize("stripped", [False, True])
def test_the_runtimes_work_has_its_goroutine_for_a_caller(lrec, shell, stripped):
    needs.recording()
    needs.that(platform.machine() == "x86_64", "arm64's kernel follows no pointer downwards")
    go = needs.program("go")
    shell.run(go, "build", "-o", "work", ROOT / "tests/workloads/go_work.go")
    functions = re.findall(r"^(\w+) [Tt] (.+?)(?:\.abi0)?$", shell.run("nm", "-n", "work").stdout,
                           re.M)
    starts = [int(address, 16) for address, _ in functions]
    if stripped:
        shell.run("strip", "work")
    lrec("-e", "cpu-clock:u", "-F", 4000, "-m", "32M", "--call-graph", "unwind,8192", "--summary",
         "summary.json", "./work", 150)
    stacks = [" ".join(functions[bisect(starts, frame) - 1][1] for frame in sample.callchain[1:])
              for sample in perfdata.load().samples]

    # Later versions clear the frame pointer when they leave a goroutine for good.
    old = re.search(r"go1\.(1\d|20)\b", shell.run(go, "version").stdout)
    for pattern in THROUGH if old else THROUGH[::3]:
        assert any(re.fullmatch(pattern, stack) for stack in stacks), pattern
    leaves = {stack for stack in stacks if stack.startswith("main.leaf ")}
    assert leaves and all(re.fullmatch(r"main\.leaf" + r" main\.compute" * (not stripped)
                                       + FROM_MAIN, stack) for stack in leaves)
    ends = scenes.summary()["stacks"]["unwound"]["ended_by"]
    assert ends["root"] >= 0.97 * len(stacks)
    assert sum(stack.endswith("runtime.systemstack") for stack in stacks) <= 0.01 * len(stacks)
