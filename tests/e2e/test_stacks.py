"""Trimmed stacks, and stacks that are unwound while recording or by lrec prune.

The samples are page faults, so that their number and their places are exact. The rings have room
for a whole run, so none is lost however late lrec drains them. A program also faults its own code
and stack in, at places that vary, so each test counts only the faults of one instruction.
"""
import os
import platform
import re
import shutil
import signal
import sys
from collections import Counter
from pathlib import Path

import pytest

from harness import BUILD, chains, needs, perfdata, scenes, wait_until
from harness.process import state_of

FAULTS = ("-e", "page-faults:u", "-c", 1, "-m", "16M")
UNWIND = (*FAULTS, "--call-graph", "unwind,16384")
DWARF = (*FAULTS, "--call-graph", "dwarf,16384")
WATCHED = (*UNWIND, "--checkpoint", "50ms")
COUNT = 50  # of the faults under a known stack: more than any one place in a start-up takes
USER, KERNEL = 2 ** 64 - 512, 2 ** 64 - 128
TO_MAIN = r" main (\S+ ){1,2}_start"
PLAIN = "burn middle shape_plain" + TO_MAIN
PLAIN_DEPTH = 7
SIGNAL_RETURN = "__restore_rt" if platform.machine() == "x86_64" else r"\S+"
PYTHON = (sys.executable, "-c", "import json, re, zlib")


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


def faulting(program, shape, *args):
    return (program, "--faults", shape, COUNT, *args)


def in_shell(program, shape="plain"):
    return " ".join(map(str, faulting(program, shape)))


def stepping(program):
    needs.that(platform.machine() == "x86_64", "only on x86-64 can a program step through itself")
    return (program, "--faults", "steps", 1)


def unwound(lrec, *args, **options):
    """Records, and returns the process and the summary's figures."""
    done = lrec("--summary", "summary.json", *args, **options)
    return done, figures()


def figures():
    return scenes.summary()["stacks"]["unwound"]


def read_chains(perf, **options):
    return chains.parse(perf.script(*chains.SCRIPT_OPTIONS, **options))


def planted(every, place="burn"):
    """The user stacks of the instruction that faults most often in a function or a file."""
    user = [[f for f in frames if f.address < chains.KERNEL_START] for frames in every]
    inside = [frames for frames in user
              if frames and (frames[0].name.endswith(place) or frames[0].file == place)]
    (leaf, _), = Counter(frames[0] for frames in inside).most_common(1)
    return [frames for frames in inside if frames[0] == leaf]


def named(every):
    return [" ".join(frame.name for frame in frames) for frames in every]


def stacks(perf, place="burn", files=("perf.data",), **options):
    every = {}
    for file in files:
        every.update(read_chains(perf, file=file, **options))
    return named(planted(every.values(), place))


def assert_all(found, pattern, count=COUNT):
    assert [stack for stack in found if not re.fullmatch(pattern, stack)] == []
    assert len(found) == count


def assert_rooted(counts):
    assert counts["ended_by"]["root"] >= COUNT
    assert sum(counts["ended_by"].values()) == counts["stacks"]


def user_part(sample):
    return sample.callchain[sample.callchain.index(USER) + 1:] if USER in sample.callchain else []


def depths(samples=None):
    """Of the chains that occur as often as a known stack does. This needs no symbols."""
    samples = perfdata.load().samples if samples is None else samples
    found = Counter(tuple(user_part(sample)) for sample in samples)
    return [len(chain) for chain, count in found.items() if count == COUNT]


def checkpointed():
    try:
        return perfdata.load(unfinished=True).samples
    except (FileNotFoundError, perfdata.FormatError):  # too early, or across a checkpoint
        return []


def await_depth(recorder, depth):
    recorder.wait_for(lambda: depth in depths(checkpointed()), f"stacks of {depth} frames")


# Trimming


def test_dwarf_stacks_are_trimmed_by_default(lrec, perf, shapes):
    done, summary, data = scenes.summarized(lrec, *DWARF, *faulting(shapes, "plain"))
    assert all(len(s.stack) == (s.dyn_size + 7) // 8 * 8 for s in data.samples)
    assert "trimmed" in data.features["VERSION"] and "trimming left out" in done.stderr
    assert summary["stacks"]["bytes_trimmed"] > 0
    assert_all(stacks(perf), PLAIN)


@pytest.mark.parametrize("recorder", ["lrec", "perf"])
def test_prune_trims_and_perf_unwinds_it_identically(lrec, perf, shapes, recorder):
    options = (*FAULTS, "--call-graph", "dwarf,64000", "-W", "--", *faulting(shapes, "thread"))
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
    assert all(len(s.stack) < s.dyn_size + 8 for s in after.samples)
    assert after.size < before.size

    def content(data):
        return [(s.time, s.regs_user, bytes(s.stack[:s.dyn_size]), s.data_src)
                for s in data.samples]
    assert content(after) == content(before)
    assert perf.script("--no-inline") == perf.script("--no-inline", file="theirs.data")


# Unwinding while recording


@pytest.mark.smoke
def test_the_file_is_a_g_capture_without_the_secrets(lrec, perf, shapes):
    secret = b"password-%d" % (7 * 1000003)
    lrec(*DWARF, "-o", "dwarf.data", *faulting(shapes, "secret", 7))
    assert secret in Path("dwarf.data").read_bytes()
    done, counts = unwound(lrec, *UNWIND, *faulting(shapes, "secret", 7))
    assert secret not in Path("perf.data").read_bytes()
    lrec(*FAULTS, "-g", "-o", "g.data", "true")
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
    ("", "context", r"burn middle \S+"),
    ("_static", "context", r"burn middle _*start_?context"),
    ("", "jit", r"burn \[unknown\] shape_jit" + TO_MAIN),
    ("", "deep", "burn (descend ){300}shape_deep" + TO_MAIN),
    ("_static", "signal", f"burn handler {SIGNAL_RETURN} interrupted shape_signal" + TO_MAIN),
    ("_debug_frame", "plain", PLAIN),
    ("_no_cfi", "plain", PLAIN),
])
def test_each_stack_is_the_known_one(lrec, perf, built, build, shape, pattern):
    _, counts = unwound(lrec, *UNWIND, *faulting(built(build), shape, 300))
    assert_all(stacks(perf), pattern)
    if shape == "altstack":
        assert counts["ended_by"]["not_copied"] >= COUNT
    else:
        assert_rooted(counts)


@pytest.mark.parametrize("build", ["", "_static"])
def test_every_instruction_of_prologues_epilogues_and_plt_stubs(lrec, perf, built, build):
    """The dynamic build also steps through the lazy binding of strlen."""
    program = built(build)
    lrec(*UNWIND, "-m", "32M", *stepping(program))
    steps = [frames[3:] for frames in planted(read_chains(perf).values())]
    assert_all(named(steps), r"((\S+ )*tiny |set_flags |)shape_steps" + TO_MAIN, len(steps))
    in_tiny = [frames[0].address for frames in steps if frames[0].name == "tiny"]
    assert len(in_tiny) >= 8 and in_tiny == sorted(set(in_tiny))
    assert any(frames[1].name == "tiny" and frames[0].file == str(program) for frames in steps)


@pytest.mark.parametrize("keeps_pointer", [0, 1])
def test_the_trampolines_of_python(lrec, perf, shapes, keeps_pointer):
    shutil.copy(shapes, "python3.12")
    _, counts = unwound(lrec, *UNWIND, *faulting("./python3.12", "trampoline", keeps_pointer))
    assert_all(stacks(perf), r"burn (evaluate \[unknown\] ){2}evaluate shape_trampoline" + TO_MAIN)
    assert_rooted(counts)


def test_another_programs_generated_code_is_not_taken_for_them(lrec, perf, shapes):
    needs.that(platform.machine() == "x86_64", "arm64's trampolines keep a frame pointer")
    _, counts = unwound(lrec, *UNWIND, *faulting(shapes, "trampoline"))
    assert_all(stacks(perf), r"burn evaluate \[unknown\]")
    assert counts["ended_by"]["no_cfi"] >= COUNT


def test_the_vdso(lrec, perf, shapes):
    lrec(*UNWIND, *faulting(shapes, "vdso"))
    assert_all(stacks(perf, "[vdso]"), r"(\S+ )+\S*clock_gettime\S* shape_vdso" + TO_MAIN)


def test_a_library_that_takes_anothers_place(lrec, perf, shapes, workload):
    small, large = workload("libstack_plugin.so"), workload("libstack_plugin_large.so")
    lrec(*UNWIND, *faulting(shapes, "dlopen", small, large, small))
    assert len({r.start for r in perfdata.load().of("MMAP2") if "plugin" in r.filename}) == 1
    found = stacks(perf)
    assert_all(found, "burn plugin_(small|large) plugin_enter shape_dlopen" + TO_MAIN, 3 * COUNT)
    assert sum("plugin_large" in stack for stack in found) == COUNT


def test_a_compressed_debug_frame(lrec, perf, shapes, workload):
    lrec(*UNWIND, *faulting(shapes, "dlopen", workload("libstack_plugin_compressed.so")))
    assert_all(stacks(perf), "burn plugin_small plugin_enter shape_dlopen" + TO_MAIN)


def test_a_debug_frame_in_a_debug_package(lrec, shell, built):
    needs.mount_namespace()
    needs.that(Path("/usr/lib/debug").is_dir(), "there is no /usr/lib/debug to mount over")
    program = built("_debug_frame")
    notes = shell.run(needs.program("readelf"), "-n", program).stdout
    first, rest = re.search(r"Build ID: (..)(\w+)", notes).groups()
    Path("debug/.build-id", first).mkdir(parents=True)
    shell.run("objcopy", "--only-keep-debug", program, f"debug/.build-id/{first}/{rest}.debug")
    shell.run("objcopy", "--strip-all", program, "mine")
    lrec(*UNWIND, *faulting("./mine", "plain"))
    assert depths() == [1]
    lrec(*UNWIND, *faulting("./mine", "plain"), mounts=["mount --bind debug /usr/lib/debug"])
    assert depths() == [PLAIN_DEPTH]


@pytest.mark.parametrize("with_id", [True, False])
def test_a_debug_frame_behind_a_debug_link(lrec, shell, built, with_id):
    removal = [] if with_id else ["-R", ".note.gnu.build-id"]
    shell.run(needs.program("objcopy"), *removal, built("_debug_frame"), "whole")
    shell.run("objcopy", "--only-keep-debug", "whole", "mine.debug")
    shell.run("objcopy", "--strip-all", "--add-gnu-debuglink=mine.debug", "whole", "mine")
    lrec(*UNWIND, *faulting("./mine", "plain"))
    assert depths() == [PLAIN_DEPTH]
    lrec(*DWARF, "-o", "dwarf.data", *faulting("./mine", "plain"))
    lrec("prune", "--unwind", "dwarf.data", "-o", "perf.data")
    assert depths() == [PLAIN_DEPTH]


def test_a_debug_frame_in_the_cache(lrec, shell, built):
    needs.perf()
    shell.run(needs.program("objcopy"), "--only-keep-debug", built("_debug_frame"), "mine.debug")
    shell.run("objcopy", "--strip-all", built("_debug_frame"), "mine")
    shell.run("perf", "--buildid-dir", Path("cache").absolute(), "buildid-cache", "-a",
              "mine.debug")
    lrec(*UNWIND, "--buildid-dir", "cache", *faulting("./mine", "plain"))
    assert depths() == [PLAIN_DEPTH]


def test_a_debug_file_of_another_build_is_not_used(lrec, shell, built):
    """It is the right file in all but its id, so using it would show."""
    needs.mount_namespace()
    needs.that(Path("/usr/lib/debug").is_dir(), "there is no /usr/lib/debug to mount over")
    program = built("_debug_frame")
    notes = shell.run(needs.program("readelf"), "-n", program).stdout
    first, rest = re.search(r"Build ID: (..)(\w+)", notes).groups()
    shell.run("objcopy", "--only-keep-debug", program, "mine.debug")
    build_id = bytes.fromhex(first + rest)
    debug = Path("mine.debug")
    debug.write_bytes(debug.read_bytes().replace(build_id, build_id[::-1]))
    shell.run("objcopy", "--strip-all", "--add-gnu-debuglink=mine.debug", program, "mine")
    Path("debug/.build-id", first).mkdir(parents=True)
    shutil.copy("mine.debug", f"debug/.build-id/{first}/{rest}.debug")
    lrec(*UNWIND, *faulting("./mine", "plain"), mounts=["mount --bind debug /usr/lib/debug"])
    assert depths() == [1]


@pytest.mark.parametrize("section_headers", [True, False])
def test_a_stripped_program(lrec, built, section_headers):
    shutil.copy(built("_stripped"), "mine")
    if not section_headers:
        image = bytearray(Path("mine").read_bytes())
        image[0x28:0x30], image[0x3c:0x40] = bytes(8), bytes(4)
        Path("mine").write_bytes(image)
    assert_rooted(unwound(lrec, *UNWIND, *faulting("./mine", "deep", 50))[1])
    assert depths() == [56]


def test_code_with_no_cfi_and_no_frame_pointer_gets_no_callers(lrec, perf, built):
    done, counts = unwound(lrec, *UNWIND, *faulting(built("_no_clue"), "plain"))
    assert_all(stacks(perf), "burn")
    assert counts["ended_by"]["no_cfi"] >= COUNT
    assert "neither CFI nor a frame pointer" in done.stderr


@pytest.mark.parametrize("change", ["rm mine", "cp /bin/sh new; mv new mine"])
def test_a_program_that_is_deleted_or_replaced_while_it_runs(lrec, shapes, change):
    """lrec is stopped until then, so that it cannot read the file too early."""
    shutil.copy(shapes, "mine")
    os.mkfifo("go")
    recorder, _ = scenes.start_waiting(
        lrec, *WATCHED, then=f"read line <go; exec ./mine --stay --faults after {COUNT} "
                             f"'{change}; : >ready'")
    run_unseen_until_ready(recorder)
    await_depth(recorder, PLAIN_DEPTH)
    recorder.stop()


def run_unseen_until_ready(recorder):
    recorder.send_signal(signal.SIGSTOP)
    wait_until(lambda: state_of(recorder.pid) == "T", "lrec to stop")
    Path("go").write_text("\n")
    recorder.wait_for(Path("ready").exists, "the workload")
    recorder.send_signal(signal.SIGCONT)


def test_a_program_in_another_mount_namespace(lrec, shapes):
    needs.mount_namespace()
    Path("inside").mkdir()
    shutil.copy("/bin/sh", "inside/mine")
    script = f"mount -t tmpfs tmp inside; cp {shapes} inside/mine; exec inside/mine --stay \"$@\""
    recorder = lrec.start(*WATCHED, "unshare", "-m", "sh", "-c", script, *faulting("-", "deep", 50))
    await_depth(recorder, 56)
    recorder.stop()


def test_a_program_that_is_written_over_is_read_again(lrec, shapes, built):
    shutil.copy(built("_no_clue"), "mine")
    os.mkfifo("go")
    recorder = lrec.start(*WATCHED, "sh", "-c",
                          f"{in_shell('./mine')}; read line <go; {in_shell('./mine')}")
    await_depth(recorder, 1)
    shutil.copyfile(shapes, "mine")
    Path("go").write_text("\n")
    recorder.wait()
    assert depths() == [1, PLAIN_DEPTH]


@pytest.mark.parametrize("ids", ["from the kernel", "from lrec", "none"])
def test_the_next_containers_program_is_read_again(lrec, shell, shapes, built, workload, ids):
    """Its device, inode, generation, size and time are those of the first."""
    needs.mount_namespace()
    needs.that("overlay" in Path("/proc/filesystems").read_text(), "the kernel has no overlayfs")
    removal = ["-R", ".note.gnu.build-id"] if ids == "none" else []
    for name, program in (("one", built("_no_clue")), ("two", shapes)):
        shell.run(needs.program("objcopy"), *removal, program, name)
        os.truncate(name, 1 << 20)
        os.utime(name, (1, 1))
    os.mkdir("root")
    os.mkdir("layers")
    os.mkfifo("go")
    script = ("for build in one two; do mount -t tmpfs none layers; mkdir layers/a layers/b; "
              "cp -p $build layers/a/mine; "
              "mount -t overlay -o lowerdir=layers/a:layers/b none root; "
              f"{in_shell('root/mine --stay')} & read line <go; kill $!; wait; "
              "for each in root layers; do until umount $each; do sleep 0.01; done; done; done")
    recorder = lrec.start(*WATCHED, "unshare", "-m", "sh", "-ec", script,
                          via=[workload("lesser_kernel"), "build_id"] if ids == "from lrec" else [])
    for depth in (1, PLAIN_DEPTH):
        await_depth(recorder, depth)
        Path("go").write_text("\n")
    recorder.wait()
    assert depths() == [1, PLAIN_DEPTH]


def test_a_file_that_is_gone_ends_the_stack_and_is_named(lrec, shapes):
    shutil.copy(shapes, "mine")
    done = scenes.run_while_stopped(lrec, *UNWIND, "--summary", "summary.json",
                                    command=f"{in_shell('./mine', 'after')} 'rm mine'")
    assert figures()["ended_by"]["unreadable_file"] >= COUNT
    assert figures()["unreadable_paths"] == [os.path.abspath("mine")]
    assert "mine: deleted" in done.stderr


def test_a_short_copy_suggests_a_size_that_is_enough(lrec, shapes):
    command = faulting(shapes, "deep", 200)
    done, counts = unwound(lrec, *FAULTS, "--call-graph", "unwind,1024", *command)
    assert 1 < depths()[0] < 200 and counts["ended_by"]["copy_too_short"] >= COUNT
    advice = re.search(r"record with --call-graph (\S+)", done.stderr)[1]
    assert advice == f"unwind,{counts['suggested_size']}"
    lrec(*FAULTS, "--call-graph", advice, *command)
    assert depths() == [206]


@pytest.mark.parametrize("fields", [["-W", "-d", "--phys-data", "--all-cgroups"], ["-I"]])
def test_the_default_copy_leaves_room_for_the_fields_after_it(lrec, shapes, fields):
    needs.root()
    _, counts = unwound(lrec, *FAULTS, *fields, "--call-graph", "unwind",
                        *faulting(shapes, "deep", 200))
    assert counts["ended_by"]["root"] >= COUNT and depths() == [206]


def test_frame_pointers_go_on_where_the_copy_ends(lrec, built):
    lrec(*FAULTS, "--call-graph", "unwind,1024", *faulting(built("_no_cfi"), "deep", 100))
    assert depths()[0] > 100


@pytest.mark.threads
def test_workers_write_the_file_that_one_thread_does(lrec):
    needs.cpus(2)
    lrec(*FAULTS[:4], "-m", "64M", "--call-graph", "dwarf,8192", "sh", "-c",
         'for i in 1 2 3; do "$@"; done', "-", *PYTHON)
    one_cpu = ["taskset", "-c", min(os.sched_getaffinity(0))]
    chains_by = {}
    for via in (one_cpu, []):
        done = lrec("prune", "--unwind", "perf.data", "-o", f"{len(via)}.data", via=via)
        chains_by["threads shared the unwinding" in done.stderr] = [
            (sample.time, sample.callchain) for sample in perfdata.load(f"{len(via)}.data").samples]
    assert chains_by[True] == chains_by[False]


def test_the_depth_is_bounded(lrec, shapes):
    _, counts = unwound(lrec, *FAULTS, "--call-graph", "unwind", *faulting(shapes, "deep", 1200))
    assert depths() == [1024] and counts["ended_by"]["too_deep"] >= COUNT


def test_kernel_frames_are_kept_and_samples_in_exec_get_no_callers(lrec, perf, shapes):
    """An exec takes a fault where it clears the rest of the last page of data."""
    needs.kernel_samples()
    _, counts = unwound(lrec, "-e", "page-faults", *UNWIND[2:], "env", *faulting(shapes, "kernel"))
    assert_all(stacks(perf, "uname"), r"\S*uname shape_kernel" + TO_MAIN)
    in_kernel = [s for s in perfdata.load().samples if s.callchain[0] == KERNEL]
    assert depths(in_kernel) == [6] and all(s.callchain.index(USER) > 2 for s in in_kernel)
    assert 0 < counts["ended_by"]["in_exec"] <= sum(len(user_part(s)) == 1 for s in in_kernel)


def test_a_process_that_was_already_running(lrec, shell, shapes):
    os.mkfifo("go")
    running = shell.start(*faulting(shapes, "after", ": >ready; read line <go"))
    running.wait_for(Path("ready").exists, "the workload")
    recorder = lrec.start(*UNWIND, "-p", running.pid, "--synth", "no")
    recorder.wait_for(Path("perf.data").exists, "the recording to begin")
    Path("go").write_text("\n")
    running.wait()
    recorder.wait()
    assert depths() == [PLAIN_DEPTH]


@pytest.mark.parametrize("options", [["--no-sideband"], ["--sideband", "comm"], ["--no-prune"],
                                     ["--sideband", "mmap"], ["-z"], ["--io", "sync"],
                                     ["--per-thread"], ["--buildid-mmap"], ["-d", "-R"]],
                         ids=" ".join)
def test_other_options_do_not_get_in_the_way(lrec, shapes, options):
    assert_rooted(unwound(lrec, *UNWIND, *options, *faulting(shapes, "deep", 20))[1])
    data = perfdata.load()
    assert depths(data.samples) == [26]
    if "sideband" in options[0]:
        written = {r.name for r in data.of("MMAP2", "COMM", "FORK", "EXIT") if r.pid > 0}
        assert written == {"comm": {"COMM"}, "mmap": {"MMAP2"}}.get(options[-1], set())


def test_a_pipe(lrec, perf, shapes):
    Path("pipe.data").write_bytes(lrec(*UNWIND, "-o", "-", *faulting(shapes, "plain")).stdout_bytes)
    perfdata.load("pipe.data")
    with open("pipe.data", "rb") as pipe:
        assert_all(stacks(perf, files=["-"], stdin=pipe), PLAIN)


def test_each_event_has_its_own_mode(lrec, shapes):
    lrec("-e", "page-faults/call-graph=unwind/u,minor-faults/call-graph=dwarf/u", *FAULTS[2:],
         "--no-sideband", *faulting(shapes, "deep", 20))
    data = perfdata.load()
    chained, copied = ([s for s in data.samples if s.attr is attr] for attr in data.events)
    assert depths(chained) == [26]
    assert "STACK_USER" not in data.events[0].sample and any(s.dyn_size for s in copied)


@pytest.mark.threads
def test_rotation_loses_and_misplaces_nothing(lrec, perf, shapes):
    """Each switch races with a run of the workload. On one CPU, no sample can come late."""
    os.mkfifo("go")
    recorder, _ = scenes.start_waiting(
        lrec, *UNWIND, "--switch-output", "--summary", "summary.json",
        via=["taskset", "-c", needs.cpus(1)[0]],
        then=f"while read line; do {in_shell(shapes)}; done <go")
    recorder.wait_for(lambda: list(Path().glob("perf.data*")), "the recording to begin")
    with open("go", "w") as go:
        for closed in range(2):
            print(file=go, flush=True)
            recorder.send_signal(signal.SIGUSR2)
            recorder.wait_for(lambda: len(list(Path().glob("perf.data.2*"))) > closed, "a switch")
    recorder.wait()
    files = sorted(Path().glob("perf.data.*"))
    times = [[sample.time for sample in perfdata.load(file).samples] for file in files]
    every = [time for part in times for time in part]
    assert len(files) == 3 and every == sorted(every)
    assert len(every) == figures()["stacks"] == scenes.summary()["samples"]
    assert_all(stacks(perf, files=[file for file, part in zip(files, times) if part]), PLAIN,
               2 * COUNT)


def test_a_snapshot_of_the_flight_recorder(lrec, perf, shapes):
    """A sample is in a snapshot only once its files have been read, so this may take several."""
    recorder, _ = scenes.start_waiting(lrec, *UNWIND, "--overwrite", "--switch-output",
                                       before=in_shell(shapes))
    snapshots, samples = set(), {}
    while PLAIN_DEPTH not in depths(samples.values()):
        assert len(snapshots) < 100
        recorder.send_signal(signal.SIGUSR2)
        new, = recorder.wait_for(lambda: set(Path().glob("perf.data.2*")) - snapshots, "a snapshot")
        snapshots.add(new)
        samples.update((sample.time, sample) for sample in perfdata.load(new).samples)
    recorder.stop()
    assert_all(stacks(perf, files=[s for s in snapshots if perfdata.load(s).samples]), PLAIN)


def test_a_checkpoint_survives_a_kill(lrec, perf, shapes):
    recorder, _ = scenes.start_waiting(lrec, *WATCHED, before=in_shell(shapes))
    await_depth(recorder, PLAIN_DEPTH)
    recorder.stop(signal.SIGKILL)
    lrec("repair", "perf.data", "-o", "mended.data")
    assert_all(stacks(perf, files=["mended.data"]), PLAIN)


def test_mappings_that_were_lost_are_read_from_proc(lrec, shapes):
    """The samples of 50 programs fill the ring, and their mappings the last of its room."""
    needs.lost_counts()
    os.mkfifo("go")
    recorder, _ = scenes.start_waiting(
        lrec, "-e", "cpu-clock", "-c", 500000, "--call-graph", "unwind,8192", "-m", 16,
        "--checkpoint", "50ms", via=["taskset", "-c", needs.cpus(1)[0]],
        then=f"read line <go; for n in $(seq 50); do {shapes} deep 1 20; done; "
             f"exec {shapes} after 600000 ': >ready'")
    run_unseen_until_ready(recorder)
    recorder.wait_for(lambda: sum(len(user_part(sample)) == PLAIN_DEPTH
                                  for sample in checkpointed()) > 20, "whole stacks")
    assert "sideband was lost" in recorder.stop().stderr


@pytest.mark.plain
def test_under_overload_every_sample_is_accounted_for(lrec, shapes):
    _, counts = unwound(lrec, "-e", "page-faults:u", "-c", 1, "--call-graph", "unwind", "-m", 128,
                        shapes, "--faults", "deep", 4000, 1000)
    assert counts["stacks"] == scenes.summary()["samples"] > 0
    assert counts["stacks"] + scenes.summary()["lost"]["records"] >= 4000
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


# Precise events


@pytest.fixture
def with_pmu(workload):
    needs.kernel_samples()
    return {"env": {"LD_PRELOAD": str(workload("libfakepmu.so"))}}


@pytest.mark.plain
@pytest.mark.parametrize("mode, precision", [("unwind", 0), ("dwarf", 0), ("fp", 3)])
def test_the_default_event_is_not_precise_when_stacks_are_copied(lrec, with_pmu, mode, precision):
    said = lrec("-vv", "--call-graph", mode, "true", **with_pmu).stderr
    event = perfdata.load().events[0]
    assert (event.type, event.config, event.precise_ip) == (0, 0, precision)
    assert ("precise_ip" in said) == bool(precision) and "is precise" not in said


@pytest.mark.plain
@pytest.mark.parametrize("event, precision", [("cycles:upp", 2), ("cycles:uP", 3)])
def test_precision_that_is_asked_for_is_kept_with_a_warning(lrec, with_pmu, shapes, event,
                                                            precision):
    options = ("-e", event, "-F", 499, "--call-graph")
    done, counts = unwound(lrec, *options, "unwind", shapes, "plain", 30, **with_pmu)
    assert f"{event} is precise" in done.stderr and counts["precise"] == counts["stacks"] > 0
    assert perfdata.load().events[0].precise_ip == precision
    assert "is precise" in lrec(*options, "dwarf", shapes, "plain", 30, **with_pmu).stderr
    assert "of a precise event" in lrec("prune", "--unwind", "perf.data", "-o", "out").stderr
    assert "precise" not in lrec(*options, "fp", "true", **with_pmu).stderr


# Unwinding an existing capture


@pytest.mark.parametrize("program", ["python", "steps", "vdso"])
def test_perf_finds_the_same_frames(lrec, perf, shell, shapes, program):
    """No shell in between: perf keeps mappings across exec, and then often cannot unwind."""
    needs.that(re.search(r"unwind: \[ on", shell.run("perf", "version", "--build-options").stdout),
               "this perf was built without an unwinder")
    command = (PYTHON if program == "python" else stepping(shapes) if program == "steps" else
               faulting(shapes, program))
    perf.record(*FAULTS, "--call-graph", "dwarf,32768", "--", *command)
    lrec("prune", "--unwind", "theirs.data", "-o", "perf.data")
    theirs, ours = (read_chains(perf, file=file, allow="lost") for file in ("theirs.data",
                                                                            "perf.data"))
    assert theirs.keys() == ours.keys()
    if program == "steps":
        # With libunwind, perf takes a signal's trampoline for a return address, and steps back.
        for key, frames in theirs.items():
            if len(frames) > 2 and frames[1].name == "on_step" and len(ours[key]) > 2:
                assert ours[key][2].address - frames[2].address in (0, 1)
                frames[2] = ours[key][2]
    rooted, different = chains.compare(theirs, ours)
    needs.that(rooted >= 20, f"perf itself took only {rooted} of {len(theirs)} stacks to the root")
    if program == "python":
        # Where a library's start-up code has no CFI, each unwinder makes its own guess.
        assert len(different) <= max(3, 0.005 * rooted), different[0]
    else:
        known = planted(ours.values(), "[vdso]" if program == "vdso" else "burn")
        assert [pair for pair in different if pair[1] in known] == []


@pytest.mark.parametrize("form", [[], ["-z"], ["-o", "-"]], ids=["file", "compressed", "pipe"])
def test_prune_takes_only_a_file_with_the_right_build_id(lrec, perf, shapes, built, form):
    shutil.copy(shapes, "mine")
    done = lrec(*DWARF, "-o", "dwarf.data", *form, *faulting("./mine", "plain"))
    if done.stdout_bytes:
        Path("dwarf.data").write_bytes(done.stdout_bytes)

    def prune(*options):
        said = lrec("prune", "--unwind", "dwarf.data", "-o", "perf.data", *options).stderr
        return said, depths()
    os.remove("mine")
    shutil.copy(shapes, "mine")
    assert prune("--buildid-dir", "empty")[1] == [PLAIN_DEPTH]
    shutil.copy(built("_no_cfi"), "mine")
    said, found = prune("--buildid-dir", "empty")
    assert "mine: it is no longer the file that ran" in said and found == [1]
    assert prune()[1] == [PLAIN_DEPTH]
    assert_all(stacks(perf), PLAIN)


def test_prune_refuses_what_it_cannot_unwind(lrec):
    lrec(*FAULTS, "-g", "true")
    done = lrec("prune", "--unwind", "perf.data", "-o", "out", status=255)
    assert "has no stacks to unwind" in done.stderr and not Path("out").exists()
    lrec(*DWARF, "true")
    machine = platform.machine().encode()
    other = Path("perf.data").read_bytes().replace(machine + b"\0", b"s390x".ljust(len(machine) + 1,
                                                                                   b"\0"))
    Path("other.data").write_bytes(other)
    assert "it is of s390x" in lrec("prune", "--unwind", "other.data", "-o", "out",
                                    status=255).stderr


@pytest.mark.parametrize("rate, size", [(99, "4.0 MiB"), (997, "8.0 MiB")])
def test_the_default_ring_follows_the_rate(lrec, rate, size):
    needs.root()
    needs.that(os.cpu_count() <= 32, "the rings of so many CPUs are smaller")
    assert f"rings of {size}" in lrec("-v", "-F", rate, "--call-graph", "unwind", "true").stderr
