"""Other versions of perf, and the last release of lrec, as the `run` beside this has built them."""
import os
from pathlib import Path

import pytest

from harness import ROOT, needs
from harness.process import Lrec
from harness.readers import Perf

WORK = Path(os.environ.get("LREC_READERS", ROOT / "build-readers"))
SUITES = ["bullseye", "bookworm", "trixie", "sid"]


@pytest.fixture
def perf_of(shell):
    """perf_of("sid") is like the fixture `perf`."""
    def find(suite):
        program = WORK / suite / "bin/perf"
        needs.that(program.exists(), f"the perf of {suite} has not been downloaded")
        return Perf(shell, program)
    return find


@pytest.fixture(params=SUITES)
def other_perf(request, perf_of):
    """Each suite's perf in turn."""
    return perf_of(request.param)


@pytest.fixture
def released(shell):
    program = WORK / "released/build/lrec"
    needs.that(program.exists(), "the release has not been built")
    return Lrec(shell, str(program))
