"""The fixtures of the end-to-end tests. docs/testing.md describes them."""
import os
import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import BUILD  # noqa: E402
from harness.process import Lrec, Shell  # noqa: E402
from harness.readers import Perf  # noqa: E402


@pytest.fixture(scope="session")
def public():
    """A folder that any user can reach. /tmp is often in memory, where no fault is major."""
    folder = Path(tempfile.mkdtemp(prefix="lrec-", dir=os.environ.get("LREC_TMP", "/var/tmp")))
    folder.chmod(0o755)
    yield folder.resolve()
    shutil.rmtree(folder, ignore_errors=True)


def publish(built, public):
    """Copies a built file out of the checkout, which other users may be unable to enter."""
    copy = public / built.name
    if not copy.exists():
        assert built.exists(), f"{built} is not built; set LREC_BUILD to the build folder"
        shutil.copy(built, copy)
        copy.chmod(0o755)
    return copy


@pytest.fixture(scope="session")
def workload(public):
    """workload("spin") is the path of the program built from tests/workloads/spin.c."""
    built = BUILD / "tests/workloads"
    for library in built.glob("*.so"):
        publish(library, public)
    return lambda name: str(publish(built / name, public))


@pytest.fixture(autouse=True)
def shell(public, monkeypatch):
    """Gives each test its own current folder and HOME, and ends whatever it started."""
    root = Path(tempfile.mkdtemp(prefix="t", dir=public))
    root.chmod(0o755)
    for name in ("cwd", "home", "logs"):
        (root / name).mkdir()
        (root / name).chmod(0o777)
    monkeypatch.chdir(root / "cwd")
    monkeypatch.setenv("HOME", str(root / "home"))
    monkeypatch.setenv("LC_ALL", "C")
    for name in ("PERF_BUILDID_DIR", "PERF_CONFIG", "DEBUGINFOD_URLS", "NOTIFY_SOCKET"):
        monkeypatch.delenv(name, raising=False)
    instance = Shell(root / "logs")
    yield instance
    try:
        instance.close()
    finally:
        shutil.rmtree(root, ignore_errors=True)


@pytest.fixture
def scratch(shell):
    """The test's current folder, empty at first."""
    return shell.logs.parent / "cwd"


@pytest.fixture
def lrec(shell, public):
    return Lrec(shell, str(publish(BUILD / "lrec", public)))


@pytest.fixture
def perf(shell):
    return Perf(shell)
