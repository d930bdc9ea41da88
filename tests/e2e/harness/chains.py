"""Call chains as perf script prints them, and their comparison. The benchmarks use this too."""
import re
from typing import NamedTuple

SCRIPT_OPTIONS = ("--no-inline", "--max-stack", "2000", "--ns", "-F", "tid,time,ip,sym,dso")
KERNEL_START = 1 << 63
ROOTS = re.compile(r"_start|_dl_start_user|(__GI_)?_*clone3?|thread_start")


class Frame(NamedTuple):
    address: int
    name: str
    file: str


Stack = list[Frame]
Samples = dict[tuple[str, ...], Stack]


def _frame(line: str) -> Frame:
    found = re.fullmatch(r"\s*(\w+) (.*?) \((/.*|\[.*)\)", line)
    assert found, line
    return Frame(int(found[1], 16), found[2], found[3])


def parse(text: str) -> Samples:
    """Each sample's frames, leaf first, by its thread and time."""
    samples = {}
    for block in text.split("\n\n"):
        head, *lines = block.strip().splitlines() or [""]
        if head:
            samples[tuple(head.split())] = [_frame(line) for line in lines]
    return samples


def user_names(frames: Stack) -> list[str]:
    return [frame.name for frame in frames if frame.address < KERNEL_START]


def reaches_root(frames: Stack) -> bool:
    return bool(frames and ROOTS.fullmatch(frames[-1].name))


def compare(theirs: Samples, ours: Samples) -> tuple[int, list[tuple[Stack, Stack | None]]]:
    """How many stacks perf unwound to their root, and the pairs of those that differ in ours."""
    rooted = [key for key, frames in theirs.items() if reaches_root(frames)]
    return len(rooted), [(theirs[key], ours.get(key)) for key in rooted
                         if theirs[key] != ours.get(key)]
