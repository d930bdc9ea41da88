"""Standard input that the gate cannot keep for every run."""
import subprocess
from pathlib import Path


def test_input_that_never_ends_is_refused_at_the_timeout(lrec):
    done = lrec("gate", "--source=wait4", "--timeout=10ms", "--", "touch", "ran",
                stdin=subprocess.PIPE, status=2)
    assert "did not end within --timeout" in done.stderr and "/dev/null" in done.stderr
    assert not Path("ran").exists()
