"""Which sideband a capture holds, and that perf resolves the same samples with less of it."""
import json
import os
import signal
from collections import Counter
from itertools import combinations
from pathlib import Path

import pytest
from harness import needs, perfdata
from harness.process import state_of
from waiting import until_it_has_run, while_it_runs

TYPES = {"mmap": {"MMAP2"}, "comm": {"COMM"}, "task": {"FORK", "EXIT"}}
LISTS = [kinds for count in range(4) for kinds in combinations(TYPES, count)]
FAULTS = ("-e", "page-faults", "-c", 1)


def summary():
    return json.loads(Path("summary.json").read_text())["sideband"]


def names(data):
    return {record.comm for record in data.of("COMM")}


@pytest.mark.parametrize("extra", [(), ("--no-prune", "-a"), ("--call-graph", "dwarf,512")],
                         ids=["plain", "all-unpruned", "dwarf"])
def test_the_file_holds_exactly_the_kinds_asked_for(lrec, workload, extra):
    needs.system_wide()
    for kinds in LISTS:
        option = "--sideband=" + ",".join(kinds) if kinds else "--no-sideband"
        done = lrec("-N", "-e", "major-faults" if "-a" in extra else "page-faults", "-c", 1,
                    option, *extra, workload("family"))
        data = perfdata.load()
        assert set(data.counts) & set().union(*TYPES.values()) == set().union(
            *(TYPES[kind] for kind in kinds))
        text, *modules = data.of("MMAP")
        assert text.filename.startswith("[kernel.kallsyms]_") and text.start == text.pgoff
        assert "mmap" in kinds or not (modules or data.of("KSYMBOL", "BPF_EVENT"))
        assert not data.of("FINISHED_INIT")
        for kind in TYPES:
            assert any(getattr(attr, kind) for attr in data.attrs) == (kind in kinds)
        assert "mmap" in kinds or not any(attr.mmap_data or attr.mmap2 for attr in data.attrs)
        assert done.stderr.count("sideband: ") == (len(kinds) < 3)


def test_a_mistyped_kind_is_named(lrec):
    assert "mmap" in lrec("--sideband=comm,mmaps", "true", status=129).stderr


def test_user_space_alone_needs_no_kernel_record(lrec, workload):
    needs.recording()
    lrec("-e", "page-faults:u", "-c", 1, workload("family"))
    assert not perfdata.load().of("MMAP")


@pytest.mark.plain
@pytest.mark.parametrize("options", [("-g",), pytest.param(("-a",), marks=pytest.mark.alone)])
def test_every_sample_resolves_as_in_perfs_own_capture(lrec, perf, workload, options):
    """perf records lrec recording, so both files have the very same faults."""
    needs.system_wide()
    needs.root()  # for rings that hold the whole capture
    perf.record("-B", "-N", "-m", "8M", *FAULTS, *(o for o in options if o != "-a"), "--",
                lrec.path, "-m", "8M", *FAULTS, *options, "sh", "-c", f"{workload('family')}; :")
    data = perfdata.load("theirs.data", foreign=True)
    family = {r.pid for r in data.of("COMM") if r.comm in ("family", "child")}
    family |= {r.pid for r in data.of("FORK") if r.ppid in family}

    def resolved(file):
        text = perf.script("-F", "comm,pid,tid,ip,sym,symoff,dso",
                           "--pid", ",".join(map(str, family)), file=file)
        return Counter(text.split("\n\n" if "-g" in options else "\n"))

    ours = resolved("perf.data")
    assert ours == resolved("theirs.data")
    for word in ("fault_once", "renamed", "child", "[kernel.kallsyms]"):
        assert any(word in sample for sample in ours)


@pytest.mark.smoke
def test_only_sampled_processes_are_described(lrec, perf, workload):
    needs.system_wide()
    needs.root()  # for rings that hold what the rest of the machine does meanwhile
    done = lrec("-a", "-m", "8M", "-e", "major-faults", "-c", 1, "--summary", "summary.json",
                "sh", "-c", f"echo $$ > pid; exec {workload('execs')} 200 10")
    data, pid = perfdata.load(), int(Path("pid").read_text())
    children = {record.pid for record in data.of("FORK") if record.ppid == pid}
    assert children <= {sample.pid for sample in data.samples}
    symbols = [(f[0], f[-1]) for f in perf.fields("comm,ip,sym", "--pid", pid)]
    assert symbols.count(("execs", "read_cold_page")) == 10
    assert "pruned" in data.features["VERSION"] and "pruning left out" in done.stderr
    assert summary()["records_left_out"] > 1000


def test_sampled_children_do_not_repeat_their_parents_mappings(lrec, perf, workload):
    needs.recording()
    lrec("-e", "page-faults:u", "-c", 1, workload("forks"), 50)
    data = perfdata.load()
    assert len({sample.pid for sample in data.samples}) == 51
    assert len({record.pid for record in data.of("MMAP2")}) == 1
    assert "([unknown])" not in perf.script()


def test_no_prune_writes_everything(lrec, workload):
    needs.recording()
    lrec("--no-prune", "-e", "major-faults", workload("execs"), 20)
    data = perfdata.load()
    assert data.counts["FORK"] == 20 and {"perf-exec", "true"} <= names(data)
    assert "pruned" not in data.features["VERSION"]


def test_a_capture_without_a_sampling_event_is_not_pruned(lrec, workload):
    needs.recording()
    done = lrec("-v", "-e", "dummy", workload("execs"), 5)
    assert "not pruned, because it has no sampling event" in done.stderr
    assert perfdata.load().counts["FORK"] == 5


def test_sched_tracepoints_keep_every_name(lrec, workload):
    needs.tracefs()
    lrec("-e", "sched:sched_process_wait", workload("execs"), 5, tracefs=True)
    data = perfdata.load()
    assert "true" in names(data)
    assert not any(record.filename.endswith("/true") for record in data.of("MMAP2"))


def test_switch_records_count_as_samples(lrec):
    needs.recording()
    lrec("-e", "alignment-faults", "--switch-events", "sleep", "0.01")
    data = perfdata.load()
    assert data.of("SWITCH") and not data.samples and "sleep" in names(data)


def test_a_running_process_is_read_from_proc(lrec, perf, shell, workload):
    needs.recording()
    spin = shell.start(workload("spin"), 60000)
    target = ("-e", "cpu-clock", *while_it_runs(spin.pid))
    for options in ((), ("--tail-synthesize",)):
        lrec(*options, *target)
        assert ["spin", "spin_inner"] in [f[::2] for f in perf.fields("comm,ip,sym")]
        assert workload("spin") in [e.path for e in perfdata.load().features["BUILD_ID"]]
    lrec("--synth=task", *target)
    data = perfdata.load()
    assert names(data) == {"spin"} and not data.of("MMAP2")
    lrec("--synth=no", *target)
    assert not perfdata.load().of("COMM", "MMAP2", "FORK")


@pytest.mark.plain
@pytest.mark.parametrize("options", [(), ("--synth=task",), ("--synth=no",), ("--no-sideband",)])
def test_the_unwinder_and_the_file_share_one_scan(lrec, shell, workload, options):
    needs.system_wide()
    spin = shell.start(workload("spin"), 60000)
    shell.run("sh", "-c", until_it_has_run(spin.pid))
    lrec("-a", "-B", "-e", "cpu-clock:u", "-F", 200, "--call-graph", "unwind,2048", *options,
         "sh", "-c", until_it_has_run(spin.pid),
         via=[needs.program("strace"), "-o", "calls", "-e", "openat"])
    calls = Path("calls").read_text()
    assert calls.count('"/proc",') == calls.count(f'"/proc/{spin.pid}/maps"') == 1
    data = perfdata.load()
    assert max(len(s.callchain) for s in data.samples if s.pid == spin.pid) > 3
    assert any(r.pid == spin.pid for r in data.of("MMAP2")) == (not options)


def test_code_is_described_alike_with_and_without_data_mappings(lrec, shell, workload):
    """A new kernel is asked for code alone. With -d, all is read from the text of its maps."""
    needs.recording()
    spin = shell.start(workload("spin"), 60000)
    shell.run("sh", "-c", until_it_has_run(spin.pid))

    def code(*options):
        lrec("-B", "--no-prune", "-e", "cpu-clock", *options, "-p", spin.pid, "--", "true")
        return [(r.filename, r.misc, r.start, r.len, r.pgoff, r.maj, r.min, r.ino, r.prot, r.flags)
                for r in perfdata.load().of("MMAP2") if r.prot & 4 and r.filename != "[vsyscall]"]

    found = code()
    assert found == code("-d") and {workload("spin"), "[vdso]"} < {entry[0] for entry in found}


def test_an_unreadable_process_is_named_only_if_it_was_sampled(lrec, shell, workload):
    needs.recording()
    spin = shell.start(workload("spin"), 60000)
    hidden = [f"mount --bind /proc/$$/mem /proc/{spin.pid}/maps"]  # reading it fails
    for event in ("cpu-clock", "alignment-faults"):
        done = lrec("-e", event, "--summary", "summary.json", *while_it_runs(spin.pid),
                    mounts=hidden)
        assert summary()["unreadable_processes"] == 1
        assert (f"1 (pid {spin.pid})" in done.stderr) == (event == "cpu-clock")


def test_namespaces_and_cgroups_are_synthesized_and_kept(lrec, shell, workload):
    needs.system_wide()
    spin = shell.start(workload("spin"), 60000)
    lrec("-e", "cpu-clock", "--namespaces", "--all-cgroups", *while_it_runs(spin.pid))
    data = perfdata.load()
    record, = data.of("NAMESPACES")
    assert record.pid == spin.pid and record.namespaces[11] == os.stat("/proc/self/ns/mnt").st_ino
    if "cgroup" in Path("/proc/mounts").read_text():
        assert {s.cgroup for s in data.samples} <= {r.cgroup for r in data.of("CGROUP")}


def test_a_bpf_program_that_was_running_has_its_name(lrec, perf, shell, workload):
    needs.kernel_samples()
    spin = shell.start(workload("bpf_spin"))
    spin.wait_for(lambda: spin.stdout or not spin.running())
    symbols = [line.split()[2] for line in Path("/proc/kallsyms").read_text().splitlines()
               if "_lrec_spin" in line]
    needs.that(symbols, "no JIT-compiled BPF program can be loaded")
    lrec("-e", "cpu-clock", *while_it_runs(spin.pid))
    assert symbols[0] in perf.report()


def test_a_jit_dump_is_described_from_its_mapping_on(lrec, scratch):
    needs.recording()
    (scratch / "jit-1.dump").write_bytes(bytes(4096))
    lrec("-e", "alignment-faults", needs.program("python3"), "-Sc",
         "import mmap; f = open('jit-1.dump'); mmap.mmap(f.fileno(), 0, prot=5)")
    assert any(r.filename.endswith("/jit-1.dump") for r in perfdata.load().of("MMAP2"))


@pytest.mark.threads
def test_lost_sideband_is_mended_from_proc(lrec, perf, scratch, workload):
    needs.lost_counts()
    os.mkfifo("go")
    recorder = lrec.start(
        "-m", 2, "-e", "cpu-clock", "-F", 200, "--summary", "summary.json",
        "taskset", "-c", needs.cpus(1)[0], "sh", "-c",
        f"touch ready; read x < go; {workload('execs')} 100; {workload('spin')} 60000 & "
        "while [ $(cat /proc/$!/comm) != spin ]; do :; done; touch lost; read x < go; "
        f"{until_it_has_run('$!')}; kill $!")
    recorder.wait_for((scratch / "ready").exists)
    recorder.send_signal(signal.SIGSTOP)
    recorder.wait_for(lambda: state_of(recorder.pid) == "T")
    Path("go").write_text("\n")
    recorder.wait_for((scratch / "lost").exists)
    recorder.send_signal(signal.SIGCONT)
    mapped = os.fsencode(workload("spin")) + b"\0"  # in the command line a space follows
    recorder.wait_for(lambda: mapped in Path("perf.data").read_bytes())
    Path("go").write_text("\n")
    recorder.wait()
    assert "sideband was lost" in recorder.stderr and summary()["refreshes"]
    assert "spin_inner" in perf.script(allow="lost")


@pytest.mark.plain
def test_past_the_memory_cap_records_are_written_not_lost(lrec, perf, workload):
    needs.recording()
    done = lrec("-m", "16M", "-e", "major-faults", "-c", 1, workload("mappings"), 60000)
    assert "memory cap" in done.stderr
    assert "read_cold_page" in perf.script()


@pytest.mark.parametrize("options", [(), ("--no-prune",)])
def test_each_segment_has_its_own_names_and_ids(lrec, perf, scratch, workload, options):
    needs.recording()
    recorder = lrec.start("-e", "cpu-clock:u", "--switch-output=100ms", "--namespaces", *options,
                          "sh", "-c", f"{workload('spin')} 60000; true")

    def later_files():
        """A busy machine can leave a segment with few samples, or end it before an id is read."""
        closed = [(path, perfdata.load(path)) for path in sorted(scratch.glob("perf.data.2*"))]
        busy = [path for path, data in closed if len(data.samples) > 50]
        named = [path for path, data in closed
                 if workload("spin") in [entry.path for entry in data.features["BUILD_ID"]]]
        later = [path for path in busy if named and path > named[0]]
        return len(later) >= 2 and later[:2]

    files = recorder.wait_for(later_files)
    recorder.close()
    assert not Path(os.environ["HOME"], ".debug").exists()
    for path in files:
        data = perfdata.load(path)
        assert not data.of("FINISHED_INIT") and data.of("NAMESPACES")
        assert workload("spin") in [entry.path for entry in data.features["BUILD_ID"]]
        assert "[vdso]" not in [entry.path for entry in data.features["BUILD_ID"]]
        assert ["spin", "spin_inner"] in [f[::2] for f in perf.fields("comm,ip,sym", file=path)]
