"""line_coverage.py BUILD TITLE: prints what gcov has counted, by folder and for the worst files.

Every line that never ran goes into BUILD/uncovered.txt.
"""
import json
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import Iterator

ROOT = Path(__file__).resolve().parents[2]
LAYERS = ("common", "writer", "recorder")
WORST_FILES = 15

Lines = dict[Path, Counter[int]]


def read_counts(build: Path) -> tuple[Lines, Counter[tuple[Path, str]]]:
    """How often each line and each function ran. Those of a header add up over its users."""
    lines: Lines = defaultdict(Counter)
    calls: Counter[tuple[Path, str]] = Counter()
    notes = [str(path) for layer in LAYERS for path in (build / layer).rglob("*.gcno")]
    output = subprocess.run(["gcov", "--json-format", "--stdout", *notes], cwd=build, check=True,
                            capture_output=True, text=True).stdout
    for file in (file for unit in output.splitlines() for file in json.loads(unit)["files"]):
        source = (build / file["file"]).resolve()
        if not any(source.is_relative_to(ROOT / layer) for layer in LAYERS):
            continue
        path = source.relative_to(ROOT)
        for line in file["lines"]:
            lines[path][line["line_number"]] += line["count"]
        for function in file["functions"]:
            calls[path, function["name"]] += function["execution_count"]
    return lines, calls


def tally(*files: Counter[int]) -> tuple[int, int]:
    """The lines that ran, and all lines."""
    counts = [count for file in files for count in file.values()]
    return sum(map(bool, counts)), len(counts)


def row(name: object, *files: Counter[int]) -> str:
    ran, total = tally(*files)
    return f"  {str(name):40} {ran / total:6.1%}  {ran:6,} of {total:6,}"


def uncovered(lines: Lines) -> Iterator[str]:
    for path, counts in sorted(lines.items()):
        text = (ROOT / path).read_text().split("\n")
        yield from (f"{path}:{number}:{text[number - 1]}\n"
                    for number, count in sorted(counts.items()) if not count)


def main(build: Path, title: str) -> None:
    lines, calls = read_counts(build)
    print(f"{title}:")
    for folder in sorted({path.parent for path in lines}):
        print(row(folder, *(counts for path, counts in lines.items() if path.parent == folder)))
    print(row("all", *lines.values()))
    print("The least covered files:")
    shares = {path: ran / total for path in lines for ran, total in [tally(lines[path])]}
    for path in sorted(shares, key=shares.__getitem__)[:WORST_FILES]:
        print(row(path, lines[path]))
    print("Functions that never ran:")
    for path, name in sorted(function for function, count in calls.items() if not count):
        print(f"  {path}: {name}")
    (build / "uncovered.txt").write_text("".join(uncovered(lines)))
    print(f"The lines that never ran are in {build / 'uncovered.txt'}\n", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2])
