"""How well `lrec gate --source valgrind` sees CPU work in real programs, and what that costs."""
import json
import os
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Callable, Sequence

from bench import LREC, Bench, Figures, row, workload
from measure import BenchError
from rows_gate import CPUS, spinners

QUERY = ("create table t(a, b); with recursive c(x) as (select 1 union all select x + 1 from c "
         "where x < {}) insert into t select x, x * 7919 % 10007 from c; create index i on t(b); "
         "select count(*), sum(a) from t group by b % 13")
SCRIPT = "d = {{}}\nfor i in range({}): d[str(i % 5000)] = i * i"
# Of 100 gates. Valgrind is slowest to start on the last two.
SHARES = {"sqlite3": 40, "zstd": 40, "python": 10, "pipeline": 10}
THRESHOLD = ["--max-increase", "instructions=0.1%"]
PLANT = ["--env", f"LD_PRELOAD={workload('libextra_work.so')}"]

Report = dict[str, Any]


def programs(size: int = 1, folder: Path = Path()) -> dict[str, list[str]]:
    (folder / "numbers").write_text("".join(f"{n * 7919 % 100003}\n" for n in range(20000 * size)))
    return {"sqlite3": ["sqlite3", "-init", "/dev/null", ":memory:", QUERY.format(2000 * size)],
            "zstd": ["zstd", "-5", "-c", "--single-thread", "--no-asyncio", "numbers"],
            "python": ["/usr/bin/python3", "-S", "-c", SCRIPT.format(5000 * size)],
            "pipeline": ["sh", "-c", "sort --parallel=1 -S 64M numbers | cksum"]}


def gate(*args: object, lrec: str = LREC, **options: Any) -> Report:
    done = subprocess.run([lrec, "gate", "--source", "valgrind", "--json", "-", *map(str, args)],
                          stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False,
                          **options)
    if done.returncode not in (0, 1, 3):
        raise BenchError(done.stderr)
    return dict(json.loads(done.stdout))


def instructions(report: Report) -> float:
    return float(report["figures"][0]["now"]["median"])


def hundred(bench: Bench, what: str, succeeds: Callable[[str], bool]) -> None:
    total = 0
    with ThreadPoolExecutor(len(CPUS)) as pool:
        for name, share in SHARES.items():
            count = sum(pool.map(succeeds, [name] * share))
            bench.note(f"{name}, of {share}", count)
            total += count
    bench.at_least(what, total, 100)


@row("gate-valgrind-unchanged")
def unchanged(bench: Bench) -> None:
    """100 gates at 0.1% on unchanged real programs, with a spinner on every core"""
    commands = programs()

    def passes(name: str) -> bool:
        report = gate("--name", name, "--baseline", "base", *THRESHOLD, *commands[name])
        return bool(report["verdict"] == "pass")

    with spinners():
        for name, command in commands.items():
            gate("--name", name, "--save", "base", *command)
        hundred(bench, "passes", passes)


@row("gate-valgrind-rise")
def risen(bench: Bench) -> None:
    """100 gates at 0.1% on a planted rise of 0.2%, with a spinner on every core"""
    commands = programs()
    turns: dict[str, int] = {}

    def run(name: str, extra: int, *args: str) -> Report:
        return gate("--name", name, "--explain", "why", *PLANT, "--env", f"EXTRA_TURNS={extra:09}",
                    *args, *commands[name])

    def is_caught(name: str) -> bool:
        # Where a pipeline's count varies too much for two runs, each is made under Valgrind too.
        report = run(name, turns[name], "--baseline", "base", "--runs", "4", *THRESHOLD)
        figure = report["figures"][0]
        return bool(figure["verdict"] == "regression" and
                    figure["explanation"]["functions"][0]["name"] == "planted_work")

    with spinners():
        for name in commands:
            processes = 3 if name == "pipeline" else 1
            total = instructions(run(name, 0, "--save", "base"))
            turns[name] = round(0.002 * total / 2 / processes)
        hundred(bench, "caught, with the function ranked first", is_caught)


@row("gate-valgrind-elsewhere")
def elsewhere(bench: Bench) -> None:
    """the same programs from another folder, as another user, and with another environment"""
    job = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/bin:/bin", "HOME": "/home/runner",
           "LANG": "de_DE.UTF-8", "TZ": "Asia/Tokyo",
           **{f"RUNNER_DETAIL_{n}": "v" * (n * 37 % 200) for n in range(60)}}
    user = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory(prefix="a-job-with-a-longer-name-") as folder, spinners():
        os.chmod(folder, 0o755)
        lrec = shutil.copy(LREC, folder)
        programs(5, Path(folder))
        for name, command in programs(5).items():
            here = instructions(gate("--runs", 1, *command))
            there = instructions(gate("--runs", 1, *command, lrec=lrec, cwd=folder, env=job,
                                      **user))
            bench.at_most(f"{name}, % apart", abs(100 * (there - here) / here), 0.01)


@row("gate-valgrind-region")
def region(bench: Bench) -> None:
    """a rise of 1% in a region that is a hundredth of the run, at 0.5%"""
    counted = f"{workload('counted')} spin 9900000"
    script = ("import os, sys\n"
              "def spin(n):\n    for _ in range(n): pass\n"
              "spin(990000); open(os.environ['LREC_BEGIN']).close()\n"
              "spin(int(sys.argv[1])); open(os.environ['LREC_END']).close()\n")
    Path("script.py").write_text(script)
    cases: dict[str, tuple[Sequence[str], str, int]] = {
        "C, by its function": (["--region", "work"], counted + " work {}", 100000),
        "C, by markers": (["--markers"], counted + " begin spin {} end", 100000),
        "Python, by markers": (["--markers"], "/usr/bin/python3 -S script.py {}", 10000)}
    with spinners():
        for name, (options, command, turns) in cases.items():
            report = gate(*options, "--max-increase", "0.5%", "--versus", command.format(turns),
                          *command.format(turns * 101 // 100).split())
            bench.check(f"caught in {name}: {report['figures'][0]['change']['estimate']:+.3f}%",
                        report["verdict"] == "regression")


@row("gate-valgrind-time")
def duration(bench: Bench) -> None:
    """a gate against a baseline, beside one run of Cachegrind, with a spinner on every core"""
    def cost(*argv: str) -> Figures:
        before, start = os.times(), time.monotonic()
        # The scheduler may share by session, and each of a gate's runs has its own.
        subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
                       stderr=subprocess.DEVNULL, check=True, start_new_session=True)
        return {"wall s": time.monotonic() - start,
                "CPU s": sum(os.times()[2:4]) - sum(before[2:4])}

    with spinners():
        for name, command in programs(5).items():
            gate("--save", "base", *command)
            # No partials of lrec: cost() does not go through measure(), so no peer can stand in.
            taken = bench.compare({
                f"{name}: gate": lambda: cost(LREC, "gate", "--baseline", "base", *command),
                "native runs": lambda: cost(LREC, "gate", "--source", "wait4", *command),
                "Cachegrind": partial(cost, "valgrind", "--tool=cachegrind", "--cache-sim=no",
                                      "--trace-children=yes", "--cachegrind-out-file=/dev/null",
                                      *command)})
            ratios = {key: (taken[f"{name}: gate"][key] - taken["native runs"][key]) /
                      taken["Cachegrind"][key] for key in ("wall s", "CPU s")}
            bench.at_most(f"{name}, wall time beyond the native runs / Cachegrind's",
                          ratios["wall s"], 2.5)
            bench.note("the same in CPU time", ratios["CPU s"])
