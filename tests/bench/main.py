"""Measures lrec beside perf. The status is 1 if a target is missed or a row cannot run."""
import argparse
import importlib
import os
import sys
import tempfile
from pathlib import Path

from bench import LREC, ON_REQUEST, RELEASE, ROOT, ROWS, Bench
from measure import BenchError, measure, unwrapped

NEWEST_PERF = ROOT / "build-readers/sid/bin/perf"
LAST_RELEASE = ROOT / "build-readers/released/build/lrec"


def run_row(bench: Bench, name: str, base: str) -> None:
    print(f"\n{name}: {ROWS[name].__doc__}", flush=True)
    with tempfile.TemporaryDirectory(prefix="lrec-bench-", dir=base) as folder:
        os.chdir(folder)
        os.environ["HOME"] = folder
        try:
            ROWS[name](bench)
        except (BenchError, OSError) as error:
            bench.check(f"not measured: {error}", False)
        finally:
            os.chdir(base)


def find_peers(perfs: list[str] | None, release: str | None) -> dict[str, dict[str, list[str]]]:
    def programs(given: list[str] | None, default: Path) -> list[list[str]]:
        paths = [default] * default.exists() if given is None else map(Path, filter(None, given))
        return [unwrapped(path) for path in paths]

    def version(perf: list[str]) -> str:
        return measure([*perf, "--version"]).output.strip().replace(" version", "")

    peers = {"perf": {version(perf): perf for perf in programs(perfs, NEWEST_PERF)},
             LREC: {RELEASE: lrec for lrec in programs(
                 None if release is None else [release], LAST_RELEASE)}}
    print("Beside", ", ".join([f"the installed {version(['perf'])}", *peers["perf"], *peers[LREC]]))
    return peers


def main() -> int:
    for path in sorted(Path(__file__).parent.glob("rows_*.py")):
        importlib.import_module(path.stem)
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="all but the longest by default")
    parser.add_argument("--list", action="store_true", help="name the rows")
    parser.add_argument("--runs", type=int, default=5, metavar="N", help="runs of each case (5)")
    parser.add_argument("--perf", action="append", metavar="PATH",
                        help="a perf to measure as well as the installed one, or '' for none "
                        "(Debian sid's); targets are judged against the fastest")
    parser.add_argument("--release", metavar="PATH",
                        help="an earlier lrec to measure too, or '' for none (the last release)")
    options = parser.parse_args()
    if options.list:
        for name, function in ROWS.items():
            print(name.ljust(max(map(len, ROWS)) + 1),
                  f"{function.__doc__}{' (only when named)' * (name in ON_REQUEST)}")
        return 0
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    for name in options.rows:
        if name not in ROWS:
            parser.error(f"no row is named {name}; there are {', '.join(ROWS)}")
    base = os.path.abspath(os.environ.get("LREC_TMP", "/var/tmp"))
    filesystem = measure(["stat", "-f", "-c", "%T", base], status=None).output.strip()
    if filesystem in ("tmpfs", "ramfs") or not os.path.isdir(base):
        parser.error(f"{base} is not a folder on a disk; set LREC_TMP to one")
    host = os.uname()
    print(f"Linux {host.release} {host.machine}, {os.cpu_count()} CPUs, {filesystem}")
    try:
        bench = Bench(options.runs, find_peers(options.perf, options.release))
    except (BenchError, OSError) as error:
        parser.error(f"cannot run a peer: {error}")
    for name in options.rows or [name for name in ROWS if name not in ON_REQUEST]:
        run_row(bench, name, base)
    print(f"\n{bench.misses} missed")
    return int(bench.misses > 0)


if __name__ == "__main__":
    sys.exit(main())
