"""--debuginfod, against a real server of the test's own."""
import os
import shutil
from pathlib import Path

import inlined
import pytest
from harness import needs

URL = "http://127.0.0.1:8002"


@pytest.fixture
def server(lrec, shell, build, scratch):
    """It has the stripped ./app, its debug file and dwz's part. Gives the options that reach it."""
    needs.root()
    needs.program("ip")
    program = needs.program("debuginfod")
    os.mkdir("store")
    for name in ("app", "twin"):
        build(output=name)
    shell.run(needs.program("dwz"), "-m", "store/common", "-M", "/nowhere/common", "app", "twin")
    shell.run("objcopy", "--only-keep-debug", "app", "store/app.debug")
    shell.run("strip", "app")
    shutil.copy("app", "store")
    inlined.record(lrec, "./app")
    # It listens on every address, so it gets a network that has only loopback.
    process = shell.start("unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh",
                          program, "-F", "-d", "index", "-c", 1, scratch / "store",
                          env={"DEBUGINFOD_URLS": ""})
    process.wait_for(lambda: Path(f"/proc/{process.pid}/comm").read_text() == "debuginfod\n")
    inside = {"via": ["nsenter", "--net", "-t", process.pid],
              "env": {"DEBUGINFOD_URLS": URL, "no_proxy": "127.0.0.1"}}

    def has(kind, file):
        shutil.rmtree("probe", ignore_errors=True)
        identity = shell.run("readelf", "-n", file, status=None).stdout.split("Build ID: ")[1]
        return not shell.run("debuginfod-find", kind, identity.split()[0], via=inside["via"],
                             env={**inside["env"], "DEBUGINFOD_CACHE_PATH": "probe"},
                             status=None).returncode

    process.wait_for(lambda: has("executable", "app") and has("debuginfo", "app")
                     and has("debuginfo", "store/common"))
    return inside


def test_it_fetches_when_asked_and_then_uses_the_cache(lrec, server):
    assert "handle" not in lrec("profile", "--inline", **server).stdout
    assert not list(Path(os.environ["HOME"]).rglob("debuginfo"))
    done = lrec("profile", "--inline", "--debuginfod", **server)
    assert "touch (inlined)" in done.stdout and "asking debuginfod about " in done.stderr
    inlined.check(lrec)


def test_it_fetches_a_program_that_is_gone(lrec, server):
    os.remove("app")
    inlined.check(lrec, "--debuginfod", **server)


def test_a_server_that_is_down_or_lacks_it(lrec, server):
    assert "/app was not fetched: Connection refused" in lrec(
        "profile", "--debuginfod=http://127.0.0.1:8003", **server).stderr
    os.remove("store/app.debug")
    assert "/app was not fetched: no server has it" in lrec("profile", "--debuginfod",
                                                            **server).stderr


def test_it_fetches_source(lrec, shell, server):
    os.utime("app", (1, 1))  # so that the source here is newer
    listing = lrec("profile", "--debuginfod", "--source", "touch", **server).stdout
    assert "/* TOUCH */" in listing and "is newer" not in listing
    assert list(Path(os.environ["HOME"]).rglob("source*inlined.c"))


def test_it_needs_a_server(lrec):
    assert "DEBUGINFOD_URLS" in lrec("profile", "--debuginfod", env={"DEBUGINFOD_URLS": ""},
                                     status=129).stderr
