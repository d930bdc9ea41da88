"""`lrec gate --region` and `--markers`: with counters, and from other languages than C."""
import os
import pwd
import sys
from pathlib import Path

import pytest

from harness import needs

ONCE = ("--runs", 1, "--max-runs", 1, "--warmup", 0)

# Each takes a number of pages to touch as set-up, and another to touch in its region.
RUST = """
fn touch(pages: usize) {
    let mut memory = Vec::<u8>::with_capacity(1 << 30);
    for i in 0..pages {
        unsafe { memory.as_mut_ptr().add(i << 16).write_volatile(1) }
    }
}
#[inline(never)]
fn measured(pages: usize) { touch(pages) }
fn main() {
    let pages: Vec<usize> = std::env::args().skip(1).map(|word| word.parse().unwrap()).collect();
    touch(pages[0]);
    let _ = std::env::var("LREC_BEGIN").map(std::fs::File::open);
    measured(pages[1]);
    let _ = std::env::var("LREC_END").map(std::fs::File::open);
    touch(pages[0]);
}
"""
PYTHON = """
import mmap, os, sys
def touch(pages):
    memory = mmap.mmap(-1, 1 << 30)
    for i in range(pages):
        memory[i << 16] = 1
touch(int(sys.argv[1]))
open(os.environ.get("LREC_BEGIN", os.devnull)).close()
touch(int(sys.argv[2]))
open(os.environ.get("LREC_END", os.devnull)).close()
"""


def count(lrec, *args, **options):
    report = lrec("gate", *ONCE, "--json", "-", *args, **options).json()
    return report["figures"][0]["now"]["median"]


@pytest.mark.parametrize("option, steps", [
    ("--region=work", "faults 900 touch 100 faults 900 touch 100"),
    ("--region=work", "faults 900 nest 200 faults 900"),
    ("--region=work", "faults 900 fork exec faults 900 aside 100 spawn touch 100"),
    ("--region=getenv", "faults 900 begin"),
    ("--markers", "end faults 900 begin faults 100 end faults 900 begin begin faults 100")])
def test_counters_see_only_the_region(lrec, workload, option, steps):
    needs.recording()
    wanted = 0 if "getenv" in option else 200
    assert wanted <= count(lrec, "-e", "faults:u", option, workload("counted"), *steps.split(),
                           nobody=True) <= wanted + 20


@pytest.mark.parametrize("option", ["--region=work", "--markers"])
def test_a_region_must_be_entered_and_be_the_baselines(lrec, workload, option):
    needs.recording()
    gate = ("gate", *ONCE, "-e", "faults")
    assert "never entered" in lrec(*gate, option, workload("counted"), status=2).stderr
    assert "--source valgrind" in lrec(*gate, "--source=wait4", option, "true", status=2).stderr
    lrec(*gate, option, "--save", "b", workload("counted"), "begin", "work", 1)
    assert "no region" in lrec(*gate, "--baseline", "b", "true", status=2).stderr


def test_a_traced_command_still_gets_its_signals_and_its_timeout(lrec):
    needs.recording()
    gate = ("gate", "-e", "faults", "--region", "malloc")
    assert "killed by signal" in lrec(*gate, "sh", "-c", "kill -TRAP $$", status=2).stderr
    stderr = lrec(*gate, "--timeout", "200ms", "sleep", 600, status=2).stderr
    assert "ran past" in stderr and "still running" not in stderr


@pytest.mark.plain
@pytest.mark.parametrize("source", [["-e", "faults:u"], ["--source", "valgrind"]], ids=str)
@pytest.mark.parametrize("language", ["rust", "python"])
def test_other_languages(lrec, shell, language, source):
    needs.program("valgrind") if "valgrind" in source else needs.recording()
    command, options = [sys.executable, "-S", "-c", PYTHON], ["--markers"]
    if language == "rust":
        Path("app.rs").write_text(RUST)
        # rustup's stand-in looks for the compiler below HOME, which a test has changed.
        toolchains = os.environ.get("RUSTUP_HOME", f"{pwd.getpwuid(os.getuid()).pw_dir}/.rustup")
        shell.run(needs.program("rustc"), "-O", "app.rs", env={"RUSTUP_HOME": toolchains})
        command, options = ["./app"], ["--markers", "--region=app::measured"]
    for option in options:
        few, many = (count(lrec, *source, option, *command, *pages)
                     for pages in ((9000, 1000), (1000, 3000)))
        assert 1.5 * few < many < 3.1 * few
