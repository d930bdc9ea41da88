"""No mistake costs an earlier capture, and only regular files are ever replaced."""
import contextlib
import os
import signal
import stat
from pathlib import Path

import pytest

from harness import needs, perfdata
from harness.production import disk
from harness.scenes import FAULTS


@pytest.fixture(autouse=True)
def recording():
    needs.recording()


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def identity(path):
    status = os.lstat(path)
    return status.st_ino, status.st_mode, status.st_rdev


def test_the_earlier_file_becomes_old(lrec):
    Path("perf.data").write_text("earlier")
    Path("perf.data.old").write_text("earliest")
    lrec(*FAULTS, "false", status=1)
    assert sorted(contents()) == ["perf.data", "perf.data.old"]
    assert contents()["perf.data.old"] == b"earlier" and perfdata.load().samples


@pytest.mark.parametrize("command, status", [
    ("no-such-program", 127), ("./missing", 127), ("./text", 126), ("/", 126), ("./script", 127)])
def test_a_command_that_cannot_start_costs_nothing(lrec, command, status):
    for name in ("perf.data", "perf.data.old", "text", "summary.json"):
        Path(name).write_text(name)
    Path("script").write_text("#!/no/such/interpreter\n")
    Path("script").chmod(0o755)
    before = contents()
    for _ in range(2):
        assert command in lrec("--summary", "summary.json", command, status=status).stderr
    assert contents() == before


@pytest.mark.parametrize("option", ["-o", "--summary"])
@pytest.mark.parametrize("path, cause", [("folder", "directory|folder"), ("none/x", "No such")])
def test_an_unusable_output_is_refused_before_the_command(lrec, option, path, cause):
    os.mkdir("folder")
    done = lrec(option, path, "touch", "ran", status=None)
    assert done.returncode in (129, 255) and path in done.stderr
    assert any(word in done.stderr.replace(path, "", 1) for word in cause.split("|"))
    assert os.listdir() == ["folder"] and not os.listdir("folder")


def test_the_summary_cannot_overwrite_the_capture(lrec):
    done = lrec("--summary", "./perf.data", "true", status=129)
    assert "--summary" in done.stderr and not os.listdir()


@pytest.mark.parametrize("option", ["-o", "--summary"])
@pytest.mark.parametrize("name", ["null", "link"])
def test_a_device_is_written_and_left_alone(lrec, option, name):
    needs.root()
    os.mknod("null", stat.S_IFCHR | 0o644, os.makedev(1, 3))
    os.symlink("null", "link")
    before = identity("null"), identity("link")
    lrec(option, name, "true")
    assert (identity("null"), identity("link")) == before
    assert set(os.listdir()) <= {"null", "link", "perf.data"}


@pytest.mark.parametrize("option, start", [("-o", b"PERFILE2"), ("--summary", b"{")])
def test_a_fifo_is_written_and_left_alone(lrec, shell, option, start):
    os.mkfifo("fifo", 0o644)
    before = identity("fifo")
    reader = shell.start("cat", "fifo")
    lrec(*FAULTS, option, "fifo", "true")
    assert reader.wait().stdout_bytes.startswith(start)
    assert identity("fifo") == before and not os.path.lexists("fifo.old")


@pytest.mark.parametrize("option, start", [("-o", b"PERFILE2"), ("--summary", b"{")])
@pytest.mark.parametrize("dangling", [False, True])
def test_a_symlink_stays(lrec, option, start, dangling):
    if not dangling:
        Path("target").write_text("earlier")
    os.symlink("target", "link")
    before = identity("link")
    lrec(option, "link", "true")
    assert identity("link") == before and contents()["target"].startswith(start)
    assert dangling or option != "-o" or b"earlier" in contents().values()


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: os.symlink("other", path)],
                         ids=["fifo", "folder", "symlink"])
def test_an_old_that_is_no_regular_file_stays(lrec, make):
    Path("perf.data").write_text("earlier")
    Path("other").write_text("other")
    make("perf.data.old")
    before = identity("perf.data.old")
    assert "perf.data.old" in lrec("true", status=None).stderr
    assert identity("perf.data.old") == before
    assert contents()["other"] == b"other" and b"earlier" in contents().values()


@pytest.mark.plain
def test_a_kill_during_the_start_leaves_nothing_behind(lrec, workload, scratch):
    try:
        os.close(os.open(".", os.O_TMPFILE | os.O_RDWR))
    except OSError:
        pytest.skip("the filesystem has no O_TMPFILE")
    Path("stall").touch()
    recorder = lrec.start(*FAULTS, "--io=sync", "true", env=disk(workload, stall=scratch / "stall"))

    def has_its_file():
        with contextlib.suppress(FileNotFoundError):  # descriptors come and go
            return any(os.readlink(fd).startswith(f"{scratch}/")
                       for fd in Path(f"/proc/{recorder.pid}/fd").iterdir())

    recorder.wait_for(has_its_file)
    recorder.stop(signal.SIGKILL)
    assert os.listdir() == ["stall"]


@pytest.mark.plain
def test_files_are_replaced_where_they_cannot_start_unnamed(lrec):
    for name in ("perf.data", "summary.json"):
        Path(name).write_text("earlier")
    lrec(*FAULTS, "--summary=summary.json", "true", mounts=["mount -t tmpfs none /proc/$$/fd"])
    assert sorted(contents()) == ["perf.data", "perf.data.old", "summary.json"]
    assert perfdata.load().samples and contents()["summary.json"].startswith(b"{")
