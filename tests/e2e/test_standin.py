"""lrec in perf's place: its forms, the hand-over, and perf's rules for a command line."""
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import ROOT, needs, perfdata
from harness.process import NOBODY
from harness.scenes import FAULTS
from harness.standin import NO_PERF, Link, path_with, script

PAGE = (ROOT / "docs/compatibility.md").read_text()
ECHO = 'printf "[%s]" "$@"; exit 7'


@pytest.fixture
def link(lrec):
    return Link(lrec)


def piped(shell, program, *args):
    """Runs with a pipe as standard output, and returns the process and what came through."""
    process = program.start(*args, stdout=subprocess.PIPE)
    reader = shell.start("cat", stdin=process.popen.stdout)
    return process.wait(), reader.wait().stdout_bytes


def test_only_perfs_forms_follow_a_piped_output(lrec, link, shell):
    needs.recording()
    for program in (lrec, link):
        done, data = piped(shell, program, "record", *FAULTS, "echo", "said")
        assert perfdata.load(data).pipe and not Path("perf.data").exists()
        assert "standard output is a pipe" in done.stderr and "said\n" in done.stderr
    for args in ([], ["record", "-o", "perf.data"]):
        done, data = piped(shell, lrec, *args, *FAULTS, "echo", "said")
        assert data == b"said\n" and "pipe" not in done.stderr and perfdata.load().samples


def test_probes_need_no_perf(lrec, link):
    version = lrec("--version").stdout
    assert lrec("version", env=NO_PERF).stdout == version
    for args in (["version"], ["--version"], ["-v"], ["--no-pager", "version"]):
        said = link(*args, env=NO_PERF).stdout
        assert said == f"perf version 6.12.lrec-{version.split()[1]}\n"
    abilities = link("-vv", env=NO_PERF).stdout
    assert abilities == link("version", "--build-options", env=NO_PERF).stdout
    assert "bpf_skeletons: [ OFF ]" in abilities and "debuginfod: [ OFF ]" in abilities
    vendor = lrec("--dry-run", "--pfm-events", "PERF_COUNT_SW_CPU_CLOCK", "true", status=None)
    assert ("libpfm4: [ on  ]" in abilities) == (vendor.returncode == 0)
    usage = link("record", "--help", env=NO_PERF).stdout
    assert usage == lrec("help").stdout and "--aio" in usage and "--kcore" not in usage


def test_list_has_what_this_host_has(link):
    needs.recording()
    text = link("list", env=NO_PERF).stdout
    assert re.search(r"^  page-faults OR faults +\[Software event\]$", text, re.M)
    assert ("[Hardware event]" in text) == needs.has_pmu()
    assert set(re.findall(r"\[(.*)\]", link("list", "sw").stdout)) == {"Software event"}
    assert link("list", "sched:*_switch", tracefs=True).stdout.split()[0] == "sched:sched_switch"


@pytest.mark.parametrize("args", [["report", "-i", "a b", ""], ["list", "--json"],
                                  ["help", "stat"]])
def test_subcommands_go_to_the_real_perf(lrec, link, args):
    script("real/perf", ECHO)
    for program in (lrec, link):
        done = program(*args, status=7, env=path_with("bin", "real"))
        assert done.stdout == "".join(f"[{arg}]" for arg in args)


def test_the_link_hands_on_what_it_does_not_know(link):
    script("real/perf", ECHO)
    env = path_with("bin", "real")
    assert link("--no-pager", "future", status=7, env=env).stdout == "[--no-pager][future]"
    assert link(status=7, env=env).stdout == "[]"


def test_perfs_own_options_before_record(link):
    needs.recording()
    link("--no-pager", "--buildid-dir", "cache", "record", *FAULTS, "true", "x")
    assert "lrec" in perfdata.load().features["VERSION"] and Path("cache/.build-id").exists()
    assert "--debug" in link("--debug", "verbose=1", "record", "true", status=129).stderr


def test_the_hand_over_never_ends_at_lrec(lrec, link):
    Path("copy").mkdir()
    shutil.copy(lrec.path, "copy/perf")
    script("wrapper/perf", f'{os.path.abspath("copy/perf")} "$@"')
    script("real/perf", ECHO)
    decoys = ":".join(map(os.path.abspath, ["bin", "copy", "wrapper", "copy"]))
    assert link("top", status=7, env={"PATH": f"{decoys}:real"}).stdout == "[top]"
    assert "there is none on PATH" in link("top", status=127, env={"PATH": decoys}).stderr
    script("wrapper/perf", 'exec bin/perf "$@" more')
    assert "leading back to lrec" in lrec("top", status=127, env={"PATH": "wrapper"}).stderr


def test_a_script_that_clears_the_environment_is_passed_over(lrec):
    script("wrapper/perf", f'exec /usr/bin/env -i PATH="$PATH" "{lrec.path}" "$@"')
    script("real/perf", f"# not lrec\n{ECHO}")
    assert lrec("top", status=7, env={"PATH": "wrapper:real"}).stdout == "[top]"


def test_a_wrapper_that_hides_a_renamed_lrec_cannot_loop(lrec, scratch):
    copy = shutil.copy(lrec.path, scratch / "renamed")
    script("real/perf", ECHO)
    clear = 'exec /usr/bin/env -i PATH="$PATH"'
    script("wrapper/perf", f'{clear} "{copy}" "$@"')
    assert lrec("top", status=7, env={"PATH": "wrapper:real"}).stdout == "[top]"
    script("wrapper/perf", f'{clear} ./rename[d] "$@"')
    assert "leading back to lrec" in lrec("top", status=127, env={"PATH": "wrapper"}).stderr


def test_a_pager_option_marks_a_caller_of_perf(lrec):
    script("real/perf", ECHO)
    done = lrec("--no-pager", "report", status=7, env=path_with("real"))
    assert done.stdout == "[--no-pager][report]"
    assert lrec("--no-pager", "record", "--help").stdout == lrec("--help").stdout


def test_options_are_listed_as_perf_lists_them(link):
    names = link("record", "--list-opts").stdout.split()
    assert {*options_of("works"), *options_of("accepted")} <= set(names)
    assert not set(options_of("refused")) & set(names)
    assert link("record", "--list-cmds").stdout == "\n"


def test_a_program_under_the_real_perf_reaches_it_too(link):
    script("real/perf", 'case $1 in stat) shift; exec "$@";; esac; echo "real $1"')
    assert link("stat", "perf", "report", env=path_with("bin", "real")).stdout == "real report\n"


def test_without_a_real_perf(lrec):
    script("tools/diff", "")
    said = lrec("diff", status=127, env={"PATH": "tools"}).stderr
    assert "'perf diff' needs the real perf" in said and "lrec -- diff" in said


@pytest.mark.plain
@pytest.mark.parametrize("source", ["file", "ambient"])
def test_no_capability_reaches_the_real_perf(lrec, shell, scratch, source):
    needs.root()
    script("real/perf", "grep -E '^Cap(Inh|Prm|Eff|Amb)' /proc/$$/status")
    copy = shutil.copy(lrec.path, scratch / "lrec")
    launcher = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    if source == "file":
        shell.run(needs.program("setcap"), "cap_ipc_lock,cap_syslog=eip", copy)
        launcher += ["--inh-caps=+syslog"]
    else:
        launcher += ["--inh-caps=+syslog", "--ambient-caps=+syslog"]

    def held(*argv):
        text = shell.run(*launcher, *argv, env=path_with("real")).stdout
        return [int(bits, 16) for bits in text.split()[1::2]]

    assert any(held("perf"))
    assert held(copy, "report") == [0, 0, 0, 0]


@pytest.mark.parametrize("typed, meant", [("inspcet", "inspect"), ("recrod", "record"),
                                          ("reprot", "report")])
def test_a_mistyped_subcommand(lrec, typed, meant):
    needs.recording()
    assert f"did you mean 'lrec {meant}'?" in lrec(typed, status=127).stderr
    assert "did you mean" not in lrec("--", typed, status=127).stderr
    script(f"tools/{typed}", "echo ran")
    assert lrec(typed, env=path_with("tools")).stdout == "ran\n"


def options_of(fate):
    return [name for cell in re.findall(rf"^\| (.*?) \| {fate} \|", PAGE, re.M)
            for name in re.findall(r"`(--[\w-]+)", cell)]


def test_the_page_has_every_option_of_the_installed_perf(shell):
    needs.perf()
    theirs = shell.run("perf", "record", "--list-opts", status=None).stdout.split()
    assert len(theirs) > 60 and set(theirs) <= set(options_of(r"\w+"))


def test_a_refusal_gives_a_reason_and_a_way(lrec):
    values = {"--setup-filter", "--clang-path", "--clang-opt"}
    for name in [*options_of("refused"), "-S", "-Se", "--no-data-mmap"]:
        said = lrec(name, *["1"] * (name in values), "touch", "ran", status=129).stderr
        reason, way = said.splitlines()
        assert name[:2] in reason and re.search("AUX|BPF|network|newer", reason)
        assert re.search("use |set ", way)
    assert "BPF" in lrec("-e", "cs", "--filter", "period > 9", "true", status=129).stderr
    assert not os.listdir()


@pytest.mark.parametrize("option, bad", [
    ("--aio=2", "--aio=x"), ("--affinity=node", "--affinity=rack"),
    ("--mmap-flush=16K", "--mmap-flush=x"), ("--proc-map-timeout=9", "--proc-map-timeout=-1"),
    ("--num-thread-synthesize=2", "--num-thread-synthesize=x"),
])
def test_an_accepted_option_is_checked_and_said(lrec, option, bad):
    name = option.partition("=")[0]
    assert f"{name} changes nothing" in lrec("--dry-run", option, "true").stderr
    assert name not in lrec("--dry-run", option, f"--no-{name[2:]}", "true").stderr
    assert name in lrec("--dry-run", bad, "true", status=129).stderr


@pytest.mark.threads
@pytest.mark.parametrize("workers", [1, 3])
def test_threads_compress_one_file_in_order(lrec, perf, workload, workers):
    needs.root()  # for rings that hold it all
    burst = (f"kill -STOP $PPID; {workload('minor_faults')} 4000; kill -CONT $PPID; "
             f"until [ $(cat /proc/$PPID/task/*/comm | grep -c zstd) -ge {min(2, workers)} ]; "
             "do sleep 0.05; done; cat /proc/$PPID/task/*/comm")
    # A further worker starts only while the first is busy, which at this level it long is.
    started = lrec(f"--threads={workers}", "-z15", "--no-trim", "-m", "16M", *FAULTS,
                   "--call-graph", "dwarf,2048", "sh", "-c", burst).stdout.count("lrec-zstd")
    assert min(2, workers) <= started <= workers
    assert os.listdir() == ["perf.data"] and len(perfdata.load().samples) > 4000
    assert [words[-1] for words in perf.fields("ip,sym")].count("touch_page") == 4000


def configure(text):
    Path(os.environ["HOME"], ".perfconfig").write_text(text)


def test_perfconfig_chooses_what_g_means(lrec):
    needs.recording()
    configure('# mine\n[call-graph]\n\tdump-size = 512 ; bytes\n[Record]\n call-graph = "dwarf"\n')
    for args, env, size in [(["-g"], {}, 512), ([], {}, 0), (["--call-graph=fp", "-g"], {}, 0),
                            (["-g"], {"PERF_CONFIG": "/dev/null"}, 0),
                            (["-g"], {"PERF_CONFIG_NOGLOBAL": "1"}, 0)]:
        lrec(*FAULTS, *args, "true", env=env)
        assert perfdata.load().events[0].sample_stack_user == size


@pytest.mark.parametrize("text, args, ids, cache", [
    ("[record]\nbuild-id=skip", [], False, None),
    ("[record]\nbuild-id=skip", ["--buildid"], True, "~/.debug"),
    ("[record]\nbuild-id=no-cache", [], True, None),
    ("[buildid]\ndir = kept here\n", [], True, "kept here"),
    ("[buildid]\ndir = /dev/null\n", [], True, None),
    ("[buildid]\ndir = /dev/null\n", ["--buildid-dir", "kept here"], True, "kept here"),
    ("[record]\nbuild-id=no-cache\n[buildid]\ndir=kept here", ["--buildid-cache"], True,
     "kept here"),
])
def test_perfconfig_chooses_build_ids(lrec, text, args, ids, cache):
    needs.recording()
    configure(text)
    lrec(*FAULTS, *args, "true")
    assert bool(perfdata.load().features.get("BUILD_ID")) == ids
    for folder in ("~/.debug", "kept here"):
        assert Path(folder, ".build-id").expanduser().exists() == (folder == cache)


def test_perfconfig_that_is_not_used_is_said(lrec):
    configure("[record]\nbuild-id = skp\ndebuginfod = system\n[\n=\n[x\n\\\n[tui]\nreport = off\n")
    first, second = lrec("--dry-run", "true").stderr.splitlines()
    assert ".perfconfig:2: record.build-id" in first and "record.debuginfod" in second
    needs.root()
    os.chown(Path("~/.perfconfig").expanduser(), NOBODY, NOBODY)
    assert "belongs to another user" in lrec("--dry-run", "true").stderr
