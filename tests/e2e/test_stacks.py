"""Trimmed stacks, and stacks that are unwound while recording or by lrec prune."""
import os
import platform
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest

from harness import BUILD, chains, needs, perfdata, scenes

CLOCK = ("-e", "cpu-clock", "-c", 500000)
UNWIND = (*CLOCK, "--call-graph", "unwind")
DWARF = (*CLOCK, "--call-graph", "dwarf,16384")
USER, KERNEL = 2 ** 64 - 512, 2 ** 64 - 128
TO_MAIN = r" main (\S+ ){1,2}_start"
PLAIN = "burn middle shape_plain" + TO_MAIN
FOR_EVER = 600000
PYTHON = (sys.executable, "-c", "import json, re, zlib\n"
          "for n in range(150): zlib.compress(re.sub(r'\\d', 'x', json.dumps([{'a': [n] * 9}] * n))"
          ".encode())")


@pytest.fixture(autouse=True)
def recording():
    needs.recording()


@pytest.fixture
def shapes(workload):
    return workload("stack_shapes")


@pytest.fixture
def built(workload):
    """Another build of the same program, by the end of its name."""
    def find(build):
        needs.that(build != "_static" or (BUILD / "tests/workloads/stack_shapes_static").exists(),
                   "no static C library to link with")
        return workload("stack_shapes" + build)
    return find


def unwound(lrec, *args, **options):
    """Records, and returns the process and the summary's figures."""
    done = lrec("--summary", "summary.json", *args, **options)
    return done, figures()


def figures():
    return scenes.summary()["stacks"]["unwound"]


def read_chains(perf, **options):
    return chains.parse(perf.script(*chains.SCRIPT_OPTIONS, **options))


def stacks(perf, leaf="burn", **options):
    """The user stacks that end in `leaf`, as strings of names."""
    every = map(chains.user_names, read_chains(perf, **options).values())
    return [" ".join(names) for names in every if names[:1] == [leaf]]


def assert_all(found, pattern, least=20):
    assert len(found) >= least
    assert [stack for stack in found if not re.fullmatch(pattern, stack)] == []


def assert_rooted(counts, share=0.9):
    """The rest were taken in exec or exit, or while the stack was being faulted in."""
    ends = {end: count for end, count in counts["ended_by"].items() if count}
    assert set(ends) <= {"root", "in_exec", "not_copied", "no_cfi"}, ends
    assert ends["root"] >= share * counts["stacks"], ends
    assert sum(ends.values()) == counts["stacks"]


def user_part(sample):
    return sample.callchain[sample.callchain.index(USER) + 1:] if USER in sample.callchain else []


def record_until_unwound(lrec, *args, **options):
    """The workload stays alive until a checkpoint shows that its files have been looked at."""
    recorder = lrec.start(*UNWIND, "--summary", "summary.json", "--checkpoint", "50ms", *args,
                          **options)
    recorder.wait_for(lambda: Path("ready").exists() and Path("perf.data").exists(), "the workload")
    recorder.wait_for(lambda: checkpointed_samples() > 200, "samples")
    recorder.stop()
    return figures()


def checkpointed_samples():
    try:
        return len(perfdata.load(unfinished=True).samples)
    except (FileNotFoundError, perfdata.FormatError):  # too early, or across a checkpoint
        return 0


# Trimming


def test_dwarf_stacks_are_trimmed_by_default(lrec, perf, shapes):
    done, summary, data = scenes.summarized(lrec, *DWARF, shapes, "plain", 40)
    assert all(len(s.stack) == (s.dyn_size + 7) // 8 * 8 for s in data.samples)
    assert "trimmed" in data.features["VERSION"] and "trimming left out" in done.stderr
    assert summary["stacks"]["bytes_trimmed"] > 0
    assert_all(stacks(perf), PLAIN)


@pytest.mark.parametrize("recorder", ["lrec", "perf"])
def test_prune_trims_and_perf_unwinds_it_identically(lrec, perf, shapes, recorder):
    options = (*CLOCK, "--call-graph", "dwarf,64000", "-m", 2048, "-W", "--", shapes, "thread", 30)
    if recorder == "lrec":
        lrec("--no-trim", "-o", "theirs.data", *options)
        assert "trimmed" not in perfdata.load("theirs.data").features["VERSION"]
    else:
        perf.record(*options)
    lrec("prune", "theirs.data", "-o", "perf.data")
    lrec("prune", "--no-trim", "theirs.data", "-o", "whole.data")
    before, after, whole = (perfdata.load(name, foreign=True)
                            for name in ("theirs.data", "perf.data", "whole.data"))
    assert {len(s.stack) for s in whole.samples} - {0} == {64000}
    assert after.size < before.size / 3

    def content(data):
        return [(s.time, s.regs_user, bytes(s.stack[:s.dyn_size]), s.data_src)
                for s in data.samples]
    assert content(after) == content(before)
    assert perf.script("--no-inline") == perf.script("--no-inline", file="theirs.data")


# Unwinding while recording


@pytest.mark.smoke
def test_the_file_is_a_g_capture_without_the_secrets(lrec, perf, shapes):
    secret = b"password-%d" % (7 * 1000003)
    lrec(*DWARF, "-o", "dwarf.data", shapes, "secret", 20, 7)
    assert secret in Path("dwarf.data").read_bytes()
    done, counts = unwound(lrec, *UNWIND, shapes, "secret", 40, 7)
    assert secret not in Path("perf.data").read_bytes()
    lrec(*CLOCK, "-g", "-o", "g.data", "true")
    data, like = perfdata.load(), perfdata.load("g.data").events[0]
    assert data.events[0].sample == like.sample - {"REGS_USER"}
    assert (data.events[0].flags, data.events[0].sample_stack_user) == (like.flags, 0)
    assert data.features["VERSION"].split()[1:] == ["pruned", "unwound"]
    assert counts["stacks"] + counts["without_registers"] == len(data.samples)
    assert counts["frames"] == sum(len(user_part(sample)) for sample in data.samples)
    assert re.search(r"unwound [\d,]+ stacks; [\d.]+% reached their root", done.stderr)
    perf.check()


@pytest.mark.parametrize("build, shape, pattern", [
    ("", "signal", r"burn handler \S+ interrupted shape_signal" + TO_MAIN),
    ("", "altstack", r"burn handler \S+ interrupted"),
    ("", "last_call", "burn never_returns shape_last_call" + TO_MAIN),
    ("", "aligned", "burn shape_aligned" + TO_MAIN),
    ("", "thread", r"burn in_thread \S+ \S+"),
    ("", "jit", r"burn \[unknown\] shape_jit" + TO_MAIN),
    ("", "deep", "burn (descend ){300}shape_deep" + TO_MAIN),
    ("_static", "plain", PLAIN),
    ("_static", "signal", r"burn handler \S+ interrupted shape_signal" + TO_MAIN),
    ("_debug_frame", "plain", PLAIN),
    ("_no_cfi", "plain", PLAIN),
])
def test_each_stack_is_the_known_one(lrec, perf, built, build, shape, pattern):
    _, counts = unwound(lrec, *UNWIND, built(build), shape, 50, 300)
    # An interrupt may find `interrupted` still inside the call that arms the timer.
    assert_all(stacks(perf), pattern.replace("interrupted", r"(\S+ )*interrupted"))
    if shape == "altstack":
        assert counts["ended_by"]["not_copied"] >= 20
    else:
        assert_rooted(counts, 0.8)


@pytest.mark.parametrize("build", ["", "_static"])
def test_prologues_epilogues_and_plt_stubs(lrec, perf, built, build):
    program = built(build)
    lrec("-e", "cpu-clock:u", "-c", 100000, "--call-graph", "unwind,16384", program, "calls", 200)
    every = read_chains(perf).values()
    inside = [frames for frames in every if {"tiny", "shape_calls"} & {f.name for f in frames}]
    assert len(inside) > 0.95 * len(every)
    assert_all([" ".join(f.name for f in frames) for frames in inside],
               r"((\S+ ){0,4}tiny |(?!.*strlen)(\S+ )*)shape_calls" + TO_MAIN, least=500)
    assert len({frames[0].address for frames in inside if frames[0].name == "tiny"}) >= 8
    assert any(frames[1].name == "tiny" and frames[0].file == str(program) for frames in inside)


def test_the_vdso(lrec, perf, shapes):
    lrec("-e", "cpu-clock:u", "-c", 500000, "--call-graph", "unwind", shapes, "vdso", 60)
    inside = [" ".join(chains.user_names(frames)) for frames in read_chains(perf).values()
              if frames[0].file == "[vdso]"]
    assert_all(inside, r"(\S+ )+\S*clock_gettime\S* (used_ms )?shape_vdso" + TO_MAIN, least=5)


def test_a_library_that_takes_anothers_place(lrec, perf, shapes, workload):
    small, large = workload("libstack_plugin.so"), workload("libstack_plugin_large.so")
    lrec(*UNWIND, shapes, "dlopen", 25, small, large, small)
    assert len({r.start for r in perfdata.load().of("MMAP2") if "plugin" in r.filename}) == 1
    found = stacks(perf)
    assert_all(found, "burn plugin_(small|large) plugin_enter shape_dlopen" + TO_MAIN)
    assert len(set(found)) == 2


@pytest.mark.parametrize("section_headers", [True, False])
def test_a_stripped_program(lrec, built, section_headers):
    shutil.copy(built("_stripped"), "mine")
    if not section_headers:
        image = bytearray(Path("mine").read_bytes())
        image[0x28:0x30], image[0x3c:0x40] = bytes(8), bytes(4)
        Path("mine").write_bytes(image)
    _, counts = unwound(lrec, *UNWIND, "./mine", "deep", 40, 50)
    assert_rooted(counts, 0.8)
    assert sum(len(user_part(s)) == 56 for s in perfdata.load().samples) >= 20


def test_code_with_no_cfi_and_no_frame_pointer_gets_no_callers(lrec, perf, built):
    done, counts = unwound(lrec, *UNWIND, built("_no_clue"), "plain", 40)
    assert_all(stacks(perf), "burn")
    assert counts["ended_by"]["no_cfi"] >= 20 and "neither CFI nor a frame pointer" in done.stderr


@pytest.mark.parametrize("change", ["rm mine", "cp /bin/sh new; mv new mine"])
def test_a_program_that_is_deleted_or_replaced_while_it_runs(lrec, shapes, change):
    shutil.copy(shapes, "mine")
    assert_rooted(record_until_unwound(lrec, "./mine", "after", FOR_EVER, f"{change}; : >ready"))


def test_a_program_in_another_mount_namespace(lrec, shapes):
    needs.mount_namespace()
    Path("inside").mkdir()
    shutil.copy("/bin/sh", "inside/mine")
    script = f"mount -t tmpfs tmp inside; cp {shapes} inside/mine; exec inside/mine \"$@\""
    assert_rooted(record_until_unwound(lrec, "unshare", "-m", "sh", "-c", script, "-", "after",
                                       FOR_EVER, ": >ready"), 0.8)


def test_a_program_that_is_written_over_is_read_again(lrec, shapes, built):
    script = (f"cp {built('_no_clue')} mine; ./mine plain 100; cat {shapes} >mine; "
              f"exec ./mine after {FOR_EVER} ': >ready'")
    recorder = lrec.start("-e", "cpu-clock:u", "-c", 2000000, "--call-graph", "unwind",
                          "--checkpoint", "50ms", "sh", "-c", script)
    recorder.wait_for(lambda: Path("ready").exists() and checkpointed_samples() > 120, "samples")
    recorder.stop()
    assert [len(user_part(sample)) for sample in perfdata.load().samples[-20:]].count(7) >= 15


def test_a_file_that_is_gone_ends_the_stack_and_is_named(lrec, perf, shapes):
    shutil.copy(shapes, "mine")
    done = scenes.run_while_stopped(lrec, *CLOCK, "--call-graph", "unwind,8192", "--summary",
                                    "summary.json", command="./mine after 40 'rm mine'")
    assert figures()["ended_by"]["unreadable_file"] >= 20
    assert figures()["unreadable_paths"] == [os.path.abspath("mine")]
    assert "mine: deleted" in done.stderr


def test_a_short_copy_suggests_a_size_that_is_enough(lrec, perf, shapes):
    done, counts = unwound(lrec, *CLOCK, "--call-graph", "unwind,1024", shapes, "deep", 30, 200)
    assert_all(stacks(perf), "burn( descend)+")
    assert counts["ended_by"]["copy_too_short"] >= 20
    advice = re.search(r"record with --call-graph (\S+)", done.stderr)[1]
    assert advice == f"unwind,{counts['suggested_size']}"
    assert_rooted(unwound(lrec, *CLOCK, "--call-graph", advice, shapes, "deep", 30, 200)[1], 0.8)


def test_the_depth_is_bounded(lrec, shapes):
    _, counts = unwound(lrec, *UNWIND, shapes, "deep", 30, 1200)
    assert max(len(user_part(sample)) for sample in perfdata.load().samples) == 1024
    assert counts["ended_by"]["too_deep"] >= 20


def test_kernel_frames_are_kept_and_samples_in_exec_get_no_callers(lrec, perf, workload):
    needs.kernel_samples()
    _, counts = unwound(lrec, "-e", "cpu-clock", "-c", 200000, "--call-graph", "unwind,16384",
                        workload("execs"), 60)
    assert counts["ended_by"]["in_exec"] > 0
    assert counts["ended_by"]["no_mapping"] + counts["ended_by"]["bad_cfi"] == 0
    assert any(s.callchain[0] == KERNEL and s.callchain.index(USER) > 3 and len(user_part(s)) > 3
               for s in perfdata.load().samples if USER in s.callchain)
    for frames in read_chains(perf).values():
        if "setup_arg_pages" in {frame.name for frame in frames}:
            assert len(chains.user_names(frames)) == 1


def test_a_process_that_was_already_running(lrec, shell, shapes):
    running = shell.start(shapes, "after", FOR_EVER, ": >ready")
    running.wait_for(Path("ready").exists, "the workload")
    _, counts = unwound(lrec, *UNWIND, "-p", running.pid, "--synth", "no", "--duration", "300ms")
    assert_rooted(counts)


@pytest.mark.parametrize("options", [["--no-sideband"], ["--sideband", "comm"], ["--no-prune"],
                                     ["--sideband", "mmap"], ["-z"], ["--io", "sync"],
                                     ["--per-thread"], ["--buildid-mmap"], ["-d", "-R"]],
                         ids=" ".join)
def test_other_options_do_not_get_in_the_way(lrec, shapes, options):
    _, counts = unwound(lrec, *UNWIND, *options, shapes, "deep", 30, 20)
    data = perfdata.load()
    assert sum(len(user_part(sample)) == 26 for sample in data.samples) >= 20
    assert_rooted(counts, 0.7)
    if "sideband" in options[0]:
        written = {r.name for r in data.of("MMAP2", "COMM", "FORK", "EXIT") if r.pid > 0}
        assert written == {"comm": {"COMM"}, "mmap": {"MMAP2"}}.get(options[-1], set())


def test_a_pipe(lrec, perf, shapes):
    Path("pipe.data").write_bytes(lrec(*UNWIND, "-o", "-", shapes, "plain", 40).stdout_bytes)
    perfdata.load("pipe.data")
    with open("pipe.data", "rb") as pipe:
        assert_all(stacks(perf, file="-", stdin=pipe), PLAIN)


def test_each_event_has_its_own_mode(lrec, shapes):
    lrec("-e", "cpu-clock/call-graph=unwind/,task-clock/call-graph=dwarf/", "-c", 500000,
         "--no-sideband", shapes, "deep", 30, 20)
    data = perfdata.load()
    chained, copied = ([s for s in data.samples if s.attr is attr] for attr in data.events)
    assert sum(len(user_part(sample)) == 26 for sample in chained) >= 20
    assert "STACK_USER" not in data.events[0].sample and any(s.dyn_size for s in copied)


@pytest.mark.threads
def test_rotation_loses_and_misplaces_nothing(lrec, perf, shapes):
    script = f"for n in 1 2 3 4 5 6; do {shapes} plain 30; done"
    _, counts = unwound(lrec, *UNWIND, "--switch-output=80ms", "sh", "-c", script)
    files = sorted(Path().glob("perf.data.*"))
    times = [[sample.time for sample in perfdata.load(file).samples] for file in files]
    every = [time for part in times for time in part]
    assert len(files) > 1 and every == sorted(every)
    assert len(every) == counts["stacks"] + counts["without_registers"]
    assert len(every) == scenes.summary()["samples"]
    found = [stack for file, part in list(zip(files, times))[:4] if part
             for stack in stacks(perf, file=file)]
    assert_all(found, PLAIN, least=1)


def test_a_snapshot_of_the_flight_recorder(lrec, perf, shapes):
    recorder, _ = scenes.start_waiting(lrec, *UNWIND, "--overwrite", "--switch-output",
                                       before=f"{shapes} plain 40")
    recorder.send_signal(signal.SIGUSR2)
    snapshot, = recorder.wait_for(lambda: list(Path().glob("perf.data.2*")), "the snapshot")
    recorder.stop()
    assert_all(stacks(perf, file=snapshot), PLAIN, least=60)


def test_a_checkpoint_survives_a_kill(lrec, perf, shapes):
    recorder, _ = scenes.start_waiting(lrec, *UNWIND, "--checkpoint", "50ms",
                                       before=f"{shapes} plain 40")
    recorder.wait_for(lambda: checkpointed_samples() >= 70, "a checkpoint")
    recorder.stop(signal.SIGKILL)
    lrec("repair", "perf.data", "-o", "mended.data")
    assert_all(stacks(perf, file="mended.data"), PLAIN)


def test_mappings_that_were_lost_are_read_from_proc(lrec, shapes):
    needs.lost_counts()
    os.mkfifo("go")
    recorder, _ = scenes.start_waiting(
        lrec, *CLOCK, "--call-graph", "unwind,16384", "-m", 64, "--checkpoint", "50ms",
        then=f"read line <go; exec taskset -c {min(os.sched_getaffinity(0))} sh -c \""
             f"{shapes} plain 40; for n in \\$(seq 50); do /bin/true; done; "
             f"exec {shapes} after {FOR_EVER} ': >ready'\"")
    recorder.send_signal(signal.SIGSTOP)
    Path("go").write_text("\n")
    recorder.wait_for(Path("ready").exists, "the workload")
    recorder.send_signal(signal.SIGCONT)
    recorder.wait_for(lambda: checkpointed_samples() > 120, "samples")
    assert "sideband was lost" in recorder.stop().stderr
    assert [len(user_part(s)) for s in perfdata.load().samples[-20:]].count(7) >= 15


@pytest.mark.plain
def test_under_overload_every_sample_is_accounted_for(lrec, shapes):
    _, counts = unwound(lrec, "-e", "cpu-clock", "-c", 10000, "--call-graph", "unwind", "-m", 128,
                        shapes, "deep", 100, 1000)
    assert counts["stacks"] + counts["without_registers"] == scenes.summary()["samples"] > 0
    assert sum(counts["ended_by"].values()) == counts["stacks"]


@pytest.mark.parametrize("option, fix", [("--user-regs=sp", "--call-graph dwarf"),
                                         ("--kernel-callchains", "use -g")])
def test_options_that_contradict_unwinding(lrec, option, fix):
    assert fix in lrec("--call-graph", "unwind", option, "true", status=129).stderr


@pytest.mark.plain
def test_libdw_is_loaded_only_to_unwind(lrec):
    def loads_it(*options):
        return "libdw" in lrec(*options, "sh", "-c", "cat /proc/$PPID/maps").stdout
    assert loads_it(*UNWIND) and not loads_it(*DWARF)


# Unwinding an existing capture


@pytest.mark.parametrize("program", ["python", "server", "signal", "vdso"])
def test_perf_finds_the_same_frames(lrec, perf, shell, shapes, workload, program):
    """No shell in between: perf keeps mappings across exec, and then often cannot unwind."""
    needs.that(re.search(r"unwind: \[ on", shell.run("perf", "version", "--build-options").stdout),
               "this perf was built without an unwinder")
    command = {"python": PYTHON, "server": [workload("stack_server"), 300]}.get(
        program, [shapes, program, 200])
    perf.record("-e", "cpu-clock", "-c", 1000000, "--call-graph", "dwarf,64000", "-m", 4096,
                "--", *command)
    lrec("prune", "--unwind", "theirs.data", "-o", "perf.data")
    theirs, ours = (read_chains(perf, file=file, allow="lost") for file in ("theirs.data",
                                                                            "perf.data"))
    assert theirs.keys() == ours.keys()
    rooted, different = chains.compare(theirs, ours)
    needs.that(rooted >= 20, f"perf itself took only {rooted} of {len(theirs)} stacks to the root")
    assert len(different) <= max(1, 0.005 * rooted), different[0]
    assert sum(map(chains.reaches_root, ours.values())) >= rooted


@pytest.mark.parametrize("form", [[], ["-z"], ["-o", "-"]], ids=["file", "compressed", "pipe"])
def test_prune_takes_only_a_file_with_the_right_build_id(lrec, perf, shapes, built, form):
    shutil.copy(shapes, "mine")
    done = lrec(*DWARF, "-o", "dwarf.data", *form, "./mine", "plain", 40)
    if done.stdout_bytes:
        Path("dwarf.data").write_bytes(done.stdout_bytes)

    def prune(*options):
        said = lrec("prune", "--unwind", "dwarf.data", "-o", "perf.data", *options).stderr
        return said, sum(len(user_part(s)) == 7 for s in perfdata.load().samples)
    os.remove("mine")
    shutil.copy(shapes, "mine")
    assert prune("--buildid-dir", "empty")[1] >= 20
    shutil.copy(built("_no_cfi"), "mine")
    said, whole = prune("--buildid-dir", "empty")
    assert "mine: it is no longer the file that ran" in said and whole < 10
    assert prune()[1] >= 20
    assert_all(stacks(perf), PLAIN)


def test_prune_refuses_what_it_cannot_unwind(lrec):
    lrec(*CLOCK, "-g", "true")
    done = lrec("prune", "--unwind", "perf.data", "-o", "out", status=255)
    assert "has no stacks to unwind" in done.stderr and not Path("out").exists()
    lrec(*DWARF, "true")
    machine = platform.machine().encode()
    other = Path("perf.data").read_bytes().replace(machine + b"\0", b"s390x".ljust(len(machine) + 1,
                                                                                   b"\0"))
    Path("other.data").write_bytes(other)
    assert "it is of s390x" in lrec("prune", "--unwind", "other.data", "-o", "out",
                                    status=255).stderr


@pytest.mark.parametrize("rate, size", [(99, "2.0 MiB"), (997, "8.0 MiB")])
def test_the_default_ring_follows_the_rate(lrec, rate, size):
    needs.root()
    needs.that(os.cpu_count() <= 32, "the rings of so many CPUs are smaller")
    assert f"rings of {size}" in lrec("-v", "-F", rate, "--call-graph", "unwind", "true").stderr
