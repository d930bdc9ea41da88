"""The fixtures of the guest tests. docs/guest.md describes them."""
import sys

import pytest

from image import GUEST_ROOT, KERNELS, ROOT
from machine import Machine, Spec

sys.path.insert(0, str(ROOT / "tests/e2e"))
pytest.register_assert_rewrite("harness")

from harness.process import Shell  # noqa: E402
from harness.readers import Perf  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--kernel", choices=KERNELS, default="host",
                     help="the Debian suite whose kernel boots, where a test names none")


def pytest_collection_modifyitems(items):
    """The large guest comes last, so that it does not slow the other tests while it idles."""
    items.sort(key=lambda item: "large_guest" in item.fixturenames)


@pytest.fixture(scope="session")
def booted(tmp_path_factory, pytestconfig):
    """Gives a guest with those fields of a Spec. Only one runs at a time."""
    running = []

    def boot(**fields):
        spec = Spec(**{"kernel": pytestconfig.getoption("kernel"), **fields})
        if running and running[0].spec != spec:
            running.pop().close()
        if not running:
            running.append(Machine(tmp_path_factory.mktemp("qemu"), spec))
        running[0].reset()
        return running[0]

    yield boot
    for machine in running:
        machine.close()


@pytest.fixture
def guest(booted):
    return booted()


@pytest.fixture
def large_guest(booted):
    return booted(cpus=72, counts_instructions=False)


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
