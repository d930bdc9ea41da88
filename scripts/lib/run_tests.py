"""Runs the tests of the builds that scripts/test has made, and adds up their results."""
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterable
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[2]
WORKERS = min(max(len(os.sched_getaffinity(0)), 2), 8)
PROGRAM_TIMEOUT = 120
FUZZ_SECONDS = int(os.environ.get("LREC_FUZZ_SECONDS", 0))
# Each build's folder, and the markers of the end-to-end tests that it runs.
BUILDS = {
    "plain": (ROOT / "build", "smoke or plain"),
    "asan": (ROOT / "build-asan", "smoke or not plain"),
    "tsan": (ROOT / "build-tsan", "smoke or threads"),
}
PYTEST_FAILED, PYTEST_FOUND_NOTHING = 1, 5
CMOCKA_TEST = re.compile(r"^\[ RUN +\] (.*?)\n(.*?)\[ +(OK|FAILED|SKIPPED|ERROR) +\] \1$",
                         re.M | re.S)


@dataclass
class Result:
    outcome: str  # passed, failed or skipped
    name: str
    reason: str = ""


def launcher(build: str) -> list[str]:
    """Sanitizers older than LLVM 18 crash at random where addresses have 32 random bits."""
    try:
        harmless = int(Path("/proc/sys/vm/mmap_rnd_bits").read_text()) <= 28
    except OSError:
        harmless = False
    if build == "plain" or harmless or execute(["setarch", "-R", "true"])[0] != 0:
        return []
    return ["setarch", "-R"]


def execute(argv: list[str], cwd: Path | None = None, seconds: int = 0) -> tuple[int, str]:
    """Runs a program in a scratch folder and HOME. Returns its status and all its output."""
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile() as output:
        environment = {**os.environ, "HOME": home, "CMOCKA_MESSAGE_OUTPUT": "STDOUT"}
        try:
            status = subprocess.call(argv, cwd=cwd or home, env=environment, stdout=output,
                                     stderr=output, stdin=subprocess.DEVNULL,
                                     timeout=PROGRAM_TIMEOUT + seconds)
        except (OSError, subprocess.TimeoutExpired) as error:
            status = -1
            output.write(f"{error}\n".encode())
        output.seek(0)
        return status, output.read().decode(errors="replace")


def judge_cmocka(program: str, status: int, output: str) -> list[Result]:
    """A program that crashed, leaked or ran nothing adds a failure of its own."""
    outcomes = {"OK": "passed", "SKIPPED": "skipped"}
    results = [Result(outcomes.get(word, "failed"), f"{program}::{name}", text.strip())
               for name, text, word in CMOCKA_TEST.findall(output)]
    complete = 0 < len(results) == output.count("[ RUN ")
    if not complete or (status != 0 and all(r.outcome != "failed" for r in results)):
        results.append(Result("failed", program, f"status {status}\n{output[-4000:]}"))
    return results


def judge_pytest(status: int, report: Path, may_be_empty: bool) -> list[Result]:
    results = []
    for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
        name = f"{case.get('classname')}::{case.get('name')}"
        skip = case.find("skipped")
        if case.find("failure") is not None or case.find("error") is not None:
            results.append(Result("failed", name))
        elif skip is not None:
            results.append(Result("skipped", name, skip.get("message", "")))
        else:
            results.append(Result("passed", name))
    if any(result.outcome == "failed" for result in results):
        sound = status == PYTEST_FAILED
    elif status == PYTEST_FOUND_NOTHING:
        sound = may_be_empty
    else:
        sound = status == 0 and bool(results)
    return results if sound else [*results, Result("failed", "pytest", f"status {status}")]


def for_each(pattern: str, run: Callable[[Path], list[Result]]) -> list[Result]:
    """Goes by the sources, so that a program that is missing fails and a stale one is ignored."""
    with ThreadPoolExecutor(WORKERS) as pool:
        results = [r for part in pool.map(run, sorted(ROOT.glob(pattern))) for r in part]
    return results or [Result("failed", pattern, "no such tests")]


def run_units(build: str) -> list[Result]:
    def run(source: Path) -> list[Result]:
        program = BUILDS[build][0] / "tests/unit" / source.stem
        if build == "tsan" and program.exists() and b"pthread_create" not in program.read_bytes():
            return []  # With one thread there is no race to find.
        return judge_cmocka(source.stem, *execute([*launcher(build), str(program)]))
    return for_each("tests/unit/test_*.c", run)


def run_e2e(build: str) -> list[Result]:
    folder, markers = BUILDS[build]
    results = []
    for alone in (False, True):
        report = folder / ("pytest-alone.xml" if alone else "pytest.xml")
        report.unlink(missing_ok=True)
        status = subprocess.call(
            [*launcher(build), sys.executable, "-m", "pytest", "-qq", "-rN", "--tb=short",
             "-m", f"({markers}) and {'' if alone else 'not '}alone", f"--junitxml={report}",
             "-n", "0" if alone else str(WORKERS), str(ROOT / "tests/e2e")],
            env={**os.environ, "LREC_BUILD": str(folder)}, stdin=subprocess.DEVNULL)
        results += judge_pytest(status, report, may_be_empty=alone)
    return results


def run_fuzzer(source: Path) -> list[Result]:
    """From the seeds alone, with a fixed random seed. A crash leaves its input in the build."""
    program = ROOT / "build-fuzz/tests/fuzz" / source.stem
    corpus = program.with_suffix(".corpus")
    shutil.rmtree(corpus, ignore_errors=True)
    corpus.mkdir()
    seeds = source.parent / "corpus" / source.stem.removeprefix("fuzz_")
    if seeds.is_dir():
        shutil.copytree(seeds, corpus, dirs_exist_ok=True)
    if source.with_suffix(".seed").exists():
        status, output = execute([str(source.with_suffix(".seed")), str(ROOT / "build")], corpus)
        if status != 0:
            return [Result("failed", f"{source.stem}.seed", output)]
    options = [f"-max_total_time={FUZZ_SECONDS or 8}", "-timeout=20",
               f"-artifact_prefix={program}-"]
    if not FUZZ_SECONDS:
        # Addresses reach the mutator through traced comparisons, and time through reloading.
        options += ["-seed=1", "-runs=50000", "-use_cmp=0", "-reload=0"]
    if source.with_suffix(".dict").exists():
        options.append(f"-dict={source.with_suffix('.dict')}")
    status, output = execute([*launcher("fuzz"), str(program), *options, str(corpus)],
                             seconds=FUZZ_SECONDS)
    passed = status == 0 and re.search(r"^Done [1-9]\d* runs", output, re.M)
    return [Result("passed" if passed else "failed", source.stem, output[-4000:])]


def totals(results: Iterable[Result]) -> str:
    count = Counter(result.outcome for result in results)
    return f"{count['passed']} passed, {count['failed']} failed, {count['skipped']} skipped"


def main(builds: list[str]) -> int:
    stages: list[tuple[str, str, Callable[[str], list[Result]]]] = []
    for build in builds:
        if build == "fuzz":
            stages.append((build, "runs", lambda _: for_each("tests/fuzz/fuzz_*.c", run_fuzzer)))
        else:
            stages += [(build, "unit", run_units), (build, "e2e", run_e2e)]
    results = []
    for build, kind, run in stages:
        start = time.monotonic()
        part = run(build)
        results += [Result(r.outcome, f"[{build}] {r.name}", r.reason) for r in part]
        print(f"{build} {kind} ({time.monotonic() - start:.0f} s): {totals(part)}", flush=True)
    for outcome in ("skipped", "failed"):
        for result in results:
            if result.outcome == outcome:
                print(f"{outcome.upper()} {result.name}: {result.reason or 'see above'}")
    print(totals(results))
    return int(any(result.outcome == "failed" for result in results))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
