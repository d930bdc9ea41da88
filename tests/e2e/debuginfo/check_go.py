"""A stripped Go program has the names of the same program with its symbols."""
import os

import inlined
import pytest
from harness import BUILD, ROOT, locations, needs

MADE_UP = "runtime.systemstack_switch"


@pytest.mark.parametrize("mode, link", [
    ("exe", "internal"), ("pie", "internal"), ("exe", "external"), ("pie", "external"),
    ("pie", "external -extldflags=-fuse-ld=lld")])
def test_names(lrec, shell, mode, link):
    needs.recording()
    if "lld" in link:
        needs.program("ld.lld")
    shell.run(needs.program("go"), "build", f"-buildmode={mode}", f"-ldflags=-linkmode={link}",
              "-o", "whole", ROOT / "tests/workloads/go_work.go",
              env={"GOCACHE": str(BUILD / "go-cache"), "CGO_ENABLED": "1", "CC": "gcc"})
    shell.run("strip", "-o", "app", "whole")
    lrec("-q", "-N", "-e", "cpu-clock:u", "-g", "--embed-symbols", "-o", "embedded.data",
         "./app", 300)
    lrec("-q", "-N", "-e", "cpu-clock:u", "-g", "./app", 300)
    lrec("profile", "-q", "--pprof", "out.gz")
    listed = [line.split(None, 3) for line in shell.run("nm", "-S", "whole").stdout.splitlines()]
    spans = {}
    for start, size, _, name in (words for words in listed if len(words) == 4):
        spans.setdefault(name.removesuffix(".abi0"), []).append((int(start, 16), int(size, 16)))
    named = [(place.lines[0].function, place.address) for place in locations.load("out.gz")
             if place.image.endswith("/app") and place.lines[0].function in spans]
    assert len(named) > 20 and "main.main" in dict(named)
    # The runtime makes up this caller at its first byte, and pprof has a caller's address less one.
    spans[MADE_UP] = [(start - 1, size + 1) for start, size in spans[MADE_UP]]
    assert not [(name, hex(address), spans[name]) for name, address in named
                if not any(start <= address < start + size for start, size in spans[name])]
    os.remove("app")
    assert "main.main" in inlined.rows(lrec, "embedded.data")
