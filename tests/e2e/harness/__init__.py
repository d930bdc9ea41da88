"""What the end-to-end tests share. docs/testing.md describes it."""
import os
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("LREC_BUILD", ROOT / "build")).resolve()
TIMEOUT = 60


def wait_until(condition, what="the condition", timeout=TIMEOUT):
    """Polls until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + timeout
    pause = 0.001
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.02)
    return value
