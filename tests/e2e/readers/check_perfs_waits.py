"""What only a newer perf writes: waits, for which handmade captures stand, and deferred chains."""
from collections import Counter

import made_waits
import pytest
from harness import needs, waits
from made_profile import folded


@pytest.mark.parametrize("suite, form", [("bookworm", "older"), ("sid", "older"), ("sid", "newer")])
def test_stacks_weigh_the_same(lrec, shell, perf_of, workload, suite, form):
    # In one thread that lives on, since perf takes the ids of a long wait the wrong way round, and
    # the newest forgets a task's mappings before it comes to the sums.
    scene = [(made_waits.SERVER, *rest) for _, *rest in made_waits.SCENE]
    made_waits.Waits(shell, workload("call_tree")).write(form=form, scene=scene, exits=False)
    theirs = Counter()
    for _, _, ns, stack in waits.scripted(perf_of(suite), allow="NRCPUS"):
        theirs[";".join([*reversed(stack), "[blocked]"])] += ns
    assert folded(lrec, "-e", "offcpu-time") == theirs


def test_deferred_chains_are_those_of_frame_pointers(lrec, perf_of, workload):
    needs.kernel_samples()
    found = {}
    for graph in ("fp", "fp,defer"):
        file = perf_of("sid").record("--call-graph", graph, "-e", "kmem:mm_page_alloc", "-c", 1,
                                     "-m", 1024, workload("call_tree"), 500, tracefs=True)
        found[graph] = {stack.partition(";touch;")[0]
                        for stack in folded(lrec, file) if ";touch;" in stack}
    needs.that("CALLCHAIN_DEFERRED" in lrec("inspect", file).stdout,
               "this kernel has no deferred call chains")
    assert found["fp,defer"] == found["fp"] and len(found["fp"]) > 100
