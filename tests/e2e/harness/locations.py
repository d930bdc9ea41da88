"""The locations of a pprof file, and what llvm-symbolizer has at their addresses."""
import gzip
import json
import os
import re
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import Any, Iterable, NamedTuple


class Line(NamedTuple):
    function: str
    file: str
    number: int


class Location(NamedTuple):
    image: str
    build_id: str
    address: int
    lines: list[Line]  # the innermost first


def fields(message: bytes) -> dict[int, list[Any]]:
    """Of a protobuf message that has only varints and bytes."""
    found: dict[int, list[Any]] = defaultdict(list)
    at = 0

    def varint() -> int:
        nonlocal at
        value = shift = 0
        while True:
            value |= (message[at] & 127) << shift
            at, shift = at + 1, shift + 7
            if message[at - 1] < 128:
                return value

    while at < len(message):
        key, value = varint(), varint()
        found[key >> 3].append(message[at:at + value] if key & 7 else value)
        at += value if key & 7 else 0
    return found


def load(path: str) -> list[Location]:
    profile = fields(gzip.decompress(Path(path).read_bytes()))
    strings = [text.decode() for text in profile[6]]
    mappings, functions = ({item[1][0]: item for item in map(fields, profile[number])}
                           for number in (3, 5))

    def text(message: dict[int, list[Any]], number: int) -> str:
        return str(strings[sum(message[number])])

    def line(message: dict[int, list[Any]]) -> Line:
        function = functions[message[1][0]]
        return Line(text(function, 2), text(function, 4), sum(message[2]))

    return [Location(text(mappings[place[2][0]], 5), text(mappings[place[2][0]], 6), sum(place[3]),
                     [line(fields(one)) for one in place[4]]) for place in map(fields, profile[4])]


def symbolize(image: str, addresses: Iterable[int]) -> list[list[Line]]:
    """The names are left mangled."""
    output = subprocess.run(["llvm-symbolizer", "--output-style=JSON", "--no-demangle",
                             "-e", image],
                            input="".join(f"{address:#x}\n" for address in addresses),
                            capture_output=True, text=True, check=True).stdout
    return [[Line(frame["FunctionName"], frame["FileName"], frame["Line"])
             for frame in json.loads(answer)["Symbol"]] for answer in output.splitlines()]


def same_function(ours: str, mangled: str, demangled: str) -> bool:
    """lrec drops return types and Rust's hashes, and qualifies a name that has no mangled form."""
    if mangled == demangled:
        return ours == mangled or ours.endswith(f"::{mangled}")
    theirs = re.sub(r"::h[0-9a-f]{16}$|\[[0-9a-f]{8,16}\]", "", demangled)
    return f" {theirs}".endswith(f" {ours}")


def disagreements(locations: list[Location], image: str) -> list[tuple[Location, list[Line]]]:
    """In any frame's file or line, or any inlined function. The outermost has its symbol's name."""
    answers = symbolize(image, [location.address for location in locations])
    names = sorted({line.function for lines in answers for line in lines})
    plain = dict(zip(names, subprocess.run(
        ["c++filt", "-i"], input="".join(f"{name}\n" for name in names), capture_output=True,
        text=True, check=True).stdout.splitlines(), strict=True))

    def positions(lines: list[Line]) -> list[tuple[str, int]]:
        # Without a line, llvm-symbolizer takes a file's name from the symbol table. And in DWARF 5
        # it puts a unit's relative folder twice.
        return [(re.sub(r"^([^/].*/)\1", r"\1", os.path.normpath(line.file)) if line.number else "",
                 line.number) for line in lines]

    return [(ours, theirs) for ours, theirs in zip(locations, answers, strict=True)
            if positions(ours.lines) != positions(theirs)
            or not all(same_function(a.function, b.function, plain[b.function])
                       for a, b in zip(ours.lines[:-1], theirs))]
