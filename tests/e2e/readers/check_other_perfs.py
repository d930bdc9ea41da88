"""Every kind of lrec's output under each Debian suite's perf, and theirs under lrec."""
import signal
from collections import Counter
from pathlib import Path

import pytest

from harness import needs, perfdata
from harness.production import checkpointed_bytes, segments, start_ready

FAULTS = "-e page-faults:u -c 1"
GROUP = "-e {page-faults:u,minor-faults:u}:S -c 1 -i"
TRACEPOINT = "-e syscalls:sys_enter_madvise"
COUNT = 300


@pytest.fixture(autouse=True)
def can_record():
    needs.kernel_samples()


@pytest.fixture
def command(workload):
    return [workload("minor_faults"), COUNT]


def needs_zstd(perf):
    options = perf.shell.run(perf.program, "version", "--build-options").stdout
    needs.that("zstd: [ on" in options, "this perf was built without zstd")


def check_read(perf, file, unfinished=False):
    """With no complaint, it sees each sample under its event's name."""
    capture = perfdata.load(file, unfinished=unfinished)
    if capture.compressed:
        needs_zstd(perf)
    seen = Counter(name for name, in perf.fields("event", file=file))
    held = Counter(sample.attr.name + ":" for sample in capture.samples)
    if "READ" in capture.attrs[0].sample:
        assert set(seen) == {attr.name + ":" for attr in capture.events}
        seen = Counter({name: seen[name] for name in held})
    assert seen == held and held
    report = perf.report("--header", "-I", file=file)
    assert "minor_faults" in report
    if capture.attrs[0].type != 2:
        assert "touch_page" in report or "[k]" in report


def record(lrec, options, command, pipe):
    done = lrec(*options.split(), "-o", "-" if pipe else "perf.data", *command,
                tracefs="syscalls" in options)
    if pipe:
        Path("perf.data").write_bytes(done.stdout_bytes)


@pytest.mark.parametrize("pipe", [False, True], ids=["file", "pipe"])
@pytest.mark.parametrize("options", [
    "-e cpu-clock -F 20000 -g", f"{FAULTS} -z", f"{FAULTS} -z --threads", TRACEPOINT, GROUP,
    f"{GROUP} -g -s --running-time", "-e {page-faults:u,minor-faults:u} -c 1",
    f"{FAULTS} --call-graph dwarf", f"{FAULTS} --call-graph unwind,4096",
    f"{FAULTS} --buildid-mmap",
    f"{FAULTS} -k monotonic -d -s --sample-cpu --switch-events --namespaces --all-cgroups",
    f"{FAULTS} -a"])
def test_they_read_a_recording(lrec, other_perf, workload, options, pipe):
    if "-a" in options.split():
        needs.system_wide()
    count = 3000 if options == TRACEPOINT else COUNT
    record(lrec, options + " -m 4M", [workload("minor_faults"), count], pipe)
    check_read(other_perf, "perf.data")


def test_they_read_a_live_pipe(lrec, shell, other_perf, command):
    done = shell.run("sh", "-c", f'perf=$1; shift; "$0" -q {FAULTS} -o - "$@" | '
                     '"$perf" report --stdio -i -', lrec.path, other_perf.program, *command)
    assert "touch_page" in done.stdout and not done.stderr


def test_they_read_the_values_of_a_group(lrec, other_perf, command):
    lrec(*GROUP.split(), *command)
    totals = Counter()
    for period, event in other_perf.fields("period,event"):
        totals[event] += int(period)
    assert len(totals) == 2 and min(totals.values()) >= COUNT


@pytest.mark.parametrize("option", ["--switch-output", "--overwrite"])
def test_they_read_segments_and_snapshots(lrec, other_perf, workload, option):
    script = f"while :; do {workload('minor_faults')} 50; echo >>ran; sleep 0.05; done"
    recorder = start_ready(lrec, *FAULTS.split(), option, "sh", "-c", script)

    def runs():
        return Path("ran").stat().st_size if Path("ran").exists() else 0

    for count in (1, 2):
        before = runs()
        recorder.wait_for(lambda: runs() > before + 1)
        recorder.send_signal(signal.SIGUSR2)
        recorder.wait_for(lambda: len(segments()) == count)
    recorder.stop()
    for path in segments()[:2]:
        check_read(other_perf, path)


@pytest.mark.parametrize("options", [FAULTS, f"{FAULTS} -z"])
def test_they_read_an_unfinished_file_and_its_repair(lrec, other_perf, workload, options):
    recorder = start_ready(lrec, *options.split(), "--checkpoint=50ms", "sh", "-c",
                           f"{workload('minor_faults')} {COUNT}; exec sleep 60")

    def has_the_samples():
        """A copy that spans a checkpoint is damaged, and is taken again."""
        content = Path("perf.data").read_bytes()
        Path("unfinished").write_bytes(content)
        return (checkpointed_bytes("unfinished") and any(content[72:104])
                and content == Path("perf.data").read_bytes()
                and len(perfdata.load(content, unfinished=True).samples) > COUNT)

    recorder.wait_for(has_the_samples)
    recorder.close()
    lrec("repair", "unfinished", "-o", "repaired")
    check_read(other_perf, "unfinished", unfinished=True)
    check_read(other_perf, "repaired")


@pytest.mark.parametrize("options", ["", "-z", "--unwind", "-o -"])
def test_they_read_a_pruned_file(lrec, other_perf, command, options):
    lrec(*FAULTS.split(), "--call-graph=dwarf", "-m", "4M", "--no-prune", "--no-trim", *command)
    done = lrec("prune", "perf.data", "-o", "out", *options.split())
    if options == "-o -":
        Path("out").write_bytes(done.stdout_bytes)
    check_read(other_perf, "out")


def test_they_inject_into_a_file(lrec, shell, other_perf, command):
    lrec(*FAULTS.split(), *command)
    assert not shell.run(other_perf.program, "inject", "-b", "-i", "perf.data", "-o", "out").stderr
    assert other_perf.fields("ip,sym", file="out") == other_perf.fields("ip,sym")


def test_they_read_a_file_of_the_release_once_it_is_pruned(lrec, released, other_perf, command):
    released(*GROUP.split(), "-o", "old", *command)
    lrec("prune", "old", "-o", "perf.data")
    check_read(other_perf, "perf.data")


def check_lrec_reads(lrec, perf, file, warning="", allow=None):
    """It counts the samples that perf shows, and perf shows the same after a rewrite."""
    expected = perf.script(file=file, allow=allow)
    done = lrec("inspect", "--json", file)
    assert warning in done.stderr and bool(warning) == bool(done.stderr)
    leader = done.json()["events"][0]
    assert leader["samples"] == perf.fields("event", file=file, allow=allow).count(
        [leader["name"] + ":"]) > 0
    if leader["attr"]["type"] != 2:
        assert "touch_page" in lrec("profile", file).stdout
    for rewrite in ("prune", "repair"):
        lrec(rewrite, file, "-o", rewrite)
        assert perf.script(file=rewrite) == expected, rewrite


def their_pipe(perf, options, command, **settings):
    done = perf.shell.run(perf.program, "record", "--no-bpf-event", *options.split(), "-o", "-",
                          *command, **settings)
    Path("theirs.data").write_bytes(done.stdout_bytes)
    return done


@pytest.mark.parametrize("pipe", [False, True], ids=["file", "pipe"])
@pytest.mark.parametrize("options", [f"{FAULTS} -g", f"{FAULTS} -z", TRACEPOINT, GROUP,
                                     f"{FAULTS} --call-graph dwarf"])
def test_lrec_reads_theirs(lrec, other_perf, workload, options, pipe):
    tracefs = options == TRACEPOINT
    command = [workload("minor_faults"), 3000 if tracefs else COUNT]
    if "-z" in options:
        needs_zstd(other_perf)
    if pipe:
        their_pipe(other_perf, options + " -m 4M", command, tracefs=tracefs)
    else:
        other_perf.record(*options.split(), "-m", "4M", *command, tracefs=tracefs)
    check_lrec_reads(lrec, other_perf, "theirs.data")


def test_lrec_reads_their_pipe_with_its_closing_message(lrec, other_perf, command):
    said = their_pipe(other_perf, FAULTS, command).stderr
    with open("theirs.data", "a") as capture:
        capture.write(said[said.index("[ perf record"):])
    check_lrec_reads(lrec, other_perf, "theirs.data", "of text", allow="unexpected end")


@pytest.mark.parametrize("suite, output, warning", [
    ("bullseye", "-", ""), ("bookworm", "-", ""), ("trixie", "-", ""), ("sid", "-", ""),
    ("bookworm", "out", ""), ("trixie", "out", "BUILD_ID"), ("sid", "out", "BUILD_ID")])
def test_lrec_reads_what_they_inject_from_a_pipe(lrec, shell, perf_of, command, suite, output,
                                                 warning):
    """5.10 cannot read the file that it makes this way."""
    perf = perf_of(suite)
    their_pipe(perf, FAULTS, command)
    with open("theirs.data", "rb") as pipe:
        done = shell.run(perf.program, "inject", "-b", "-i", "-", "-o", output, stdin=pipe)
    if output == "-":
        Path("out").write_bytes(done.stdout_bytes)
    check_lrec_reads(lrec, perf, "out", warning, allow="missing HEADER_NRCPUS")
