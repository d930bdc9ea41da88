"""Call chains as perf script prints them, and their comparison. The benchmarks use this too."""
import re
from collections import namedtuple

SCRIPT_OPTIONS = ("--no-inline", "--max-stack", "2000", "--ns", "-F", "tid,time,ip,sym,dso")
KERNEL_START = 1 << 63
ROOTS = re.compile(r"_start|_dl_start_user|(__GI_)?_*clone3?|thread_start")

Frame = namedtuple("Frame", "address name file")


def parse(text):
    """Each sample's frames, leaf first, by its thread and time."""
    samples = {}
    for block in text.split("\n\n"):
        head, *lines = block.strip().splitlines() or [""]
        frames = (re.fullmatch(r"\s*(\w+) (.*?) \((/.*|\[.*)\)", line) for line in lines)
        if head:
            samples[tuple(head.split())] = [Frame(int(f[1], 16), f[2], f[3]) for f in frames]
    return samples


def user_names(frames):
    return [frame.name for frame in frames if frame.address < KERNEL_START]


def reaches_root(frames):
    return bool(frames and ROOTS.fullmatch(frames[-1].name))


def compare(theirs, ours):
    """How many stacks perf unwound to their root, and the pairs of those that differ in ours."""
    rooted = [key for key, frames in theirs.items() if reaches_root(frames)]
    return len(rooted), [(theirs[key], ours.get(key)) for key in rooted
                         if theirs[key] != ours.get(key)]
