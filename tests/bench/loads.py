"""Real programs that keep a machine busy while it is recorded."""
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Iterator, Sequence

from bench import ROOT
from measure import BenchError

# lrec's own sources, with the scripts and filters that a large build runs around its compiler.
MAKEFILE = """\
SOURCES := $(wildcard {root}/common/*.c {root}/writer/*.c)
VPATH := {root}/common {root}/writer
all: $(notdir $(SOURCES:.c=.done))
%.done: %.c
\tcc -O2 -g -D_GNU_SOURCE -DLREC_VERSION='"0"' -I{root} -c $< -o $*.o
\tnm $*.o | awk '{{ print $$NF }}' | sort | sed 's/^/symbol /' > $*.symbols
\tobjdump -d $*.o | gzip > $*.s.gz
\tperl -ne '$$seen{{$$_}}++ for /\\w+/g; END {{ print "$$_\\n" for sort keys %seen }}' $< > $*.words
\t{python} -c 'import json, re, sys; print(json.dumps(re.findall(r"\\w+\\(", sys.stdin.read())))' \\
\t\t< $< > $*.json
"""


@contextmanager
def running(argv: Sequence[object], executable: str | None = None) -> Iterator[int]:
    """Runs a program, and all that it starts, for as long as the block does. Gives its pid."""
    process = subprocess.Popen([str(word) for word in argv], executable=executable,
                               stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
                               stderr=subprocess.DEVNULL, start_new_session=True)
    try:
        yield process.pid
        if process.poll() is not None:
            raise BenchError(f"{argv[0]} ended early, with {process.returncode}")
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def build() -> Iterator[None]:
    """A parallel build, over and over."""
    Path("objects").mkdir()
    Path("objects/Makefile").write_text(
        MAKEFILE.format(root=ROOT, python=sys.executable))
    with running(["sh", "-c", f"while make -C objects -j{os.cpu_count()}; do :; done"]):
        yield


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def await_listener(port: int) -> None:
    for _ in range(200):
        with socket.socket() as client:
            if not client.connect_ex(("127.0.0.1", port)):
                return
        time.sleep(0.05)
    raise BenchError(f"no server came up on port {port}")


@contextmanager
def redis() -> Iterator[int]:
    """Redis on loopback, with a client that never rests. Gives the server's pid."""
    # Debian's server is a link to this program, in a package that would also start a service.
    program = shutil.which("redis-server") or shutil.which("redis-check-rdb")
    if not program:
        raise BenchError("Redis is not installed")
    port = free_port()
    with running(["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""],
                 program) as pid:
        await_listener(port)
        with running(["redis-benchmark", "-h", "127.0.0.1", "-p", port, "-l", "-q", "-r", 10000,
                      "-t", "set,get,incr,hset,zadd"]):
            yield pid


@contextmanager
def servers() -> Iterator[None]:
    """The same, and Python's web server with such a client."""
    with redis(), ExitStack() as stack:
        port = free_port()
        stack.enter_context(running([sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-p",
                                     "HTTP/1.1", "-d", ROOT / "docs", port]))
        await_listener(port)
        stack.enter_context(running(["wrk", "-t1", "-c4", "-d1h", f"http://127.0.0.1:{port}/"]))
        yield
