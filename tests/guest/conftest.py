"""The fixtures of the guest tests. docs/guest.md describes them."""
import sys

import pytest

from image import GUEST_ROOT, ROOT
from machine import Machine

sys.path.insert(0, str(ROOT / "tests/e2e"))
pytest.register_assert_rewrite("harness")

from harness.process import Shell  # noqa: E402
from harness.readers import Perf  # noqa: E402


def pytest_collection_modifyitems(items):
    """The large guest comes last, so that it does not slow the other tests while it idles."""
    items.sort(key=lambda item: "large_guest" in item.fixturenames)


@pytest.fixture(scope="session")
def booted(tmp_path_factory):
    """Gives a guest of the size asked for. Only one runs at a time."""
    running = []

    def boot(cpus, counts_instructions):
        if running and running[0].cpus != cpus:
            running.pop().close()
        if not running:
            running.append(Machine(tmp_path_factory.mktemp("qemu"), cpus, counts_instructions))
        running[0].reset()
        return running[0]

    yield boot
    for machine in running:
        machine.close()


@pytest.fixture
def guest(booted):
    return booted(2, counts_instructions=True)


@pytest.fixture
def large_guest(booted):
    return booted(72, counts_instructions=False)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


class GuestPerf(Perf):
    """The host's perf, finding symbols in the guest's files."""

    def read(self, *args, **options):
        symbols = [] if args[0] == "evlist" else ["--symfs", GUEST_ROOT]
        # It says this for each process, whether or not there are stacks to unwind.
        options["allow"] = r"\A(unwind: target platform=arm64 is not supported\n)+\Z"
        return super().read(*args, *symbols, **options)


@pytest.fixture
def perf(tmp_path_factory):
    shell = Shell(tmp_path_factory.mktemp("logs"))
    yield GuestPerf(shell)
    shell.close()
