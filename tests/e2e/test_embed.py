"""--embed-symbols: a file names its own samples, when all that ran has gone."""
import os
import re
import shutil
import signal
import struct
from pathlib import Path

import handmade
import made_profile as made
import pytest
from harness import needs, perfdata
from harness.process import state_of
from harness.production import switch
from harness.scenes import summarized
from made_profile import column, rows, warnings
from waiting import while_it_runs

EMBED = ("--embed-symbols", "-N", "-e", "cpu-clock:u", "-F", 499)


@pytest.fixture(autouse=True)
def may_record():
    needs.recording()


def container(script):
    """A command with pids and a /tmp of its own, which go with it."""
    needs.mount_namespace()
    return ("unshare", "--mount", "--pid", "--fork", "--kill-child", "sh", "-c",
            f"mount -t tmpfs none /tmp && {script}")


@pytest.fixture
def contain(workload):
    """The same, for one of the workloads, which is copied to /tmp/app."""
    def command(name, *args, before=":"):
        shutil.copy(name if "/" in str(name) else workload(name), "source")
        return container(f"cp source /tmp/app && {before} && "
                         f"exec /tmp/app {' '.join(map(str, args))}")
    return command


def share(lrec, name, *args):
    samples = column(lrec, "self", *args)
    return samples.get(name, 0) / sum(samples.values())


@pytest.fixture
def without_id(shell, workload):
    needs.program("objcopy")
    shell.run("objcopy", "-R", ".note.gnu.build-id", workload("spin"), "plain")
    return "./plain"


@pytest.mark.parametrize("options", [(), ("-g", "-z"), ("--call-graph", "unwind"), ("--compact",),
                                     ("--overwrite",), ("--no-buildid-mmap",)])
def test_a_container_is_named_after_it_has_gone(lrec, contain, options):
    lrec(*EMBED, *options, "--", *contain("spin", 300))
    assert share(lrec, "spin_inner") > 0.8


def test_an_image_with_no_id_at_the_path_of_one_that_has(lrec, contain, without_id, shell):
    shell.run("objcopy", "--redefine-sym", "spin_inner=other_inner", without_id)
    first = contain("spin", 300)
    lrec(*EMBED, "--", "sh", "-c", '"$@" && cp plain source && "$@"', "sh", *first)
    assert share(lrec, "spin_inner") > 0.35 and share(lrec, "other_inner") > 0.35


def test_it_has_the_names_that_the_files_give_and_no_others(lrec, workload):
    _, summary, capture = summarized(lrec, "--embed-symbols", "-N", "-e", "page-faults:u", "-c", 10,
                                     "-g", workload("call_tree"), 2000)
    embedded = made.folded(lrec)
    data = Path("perf.data").read_bytes()
    Path("perf.data").write_bytes(data[:data.rindex(b"\x89LRECAPX")])
    assert capture.appendix[3] and made.folded(lrec) == embedded
    functions = {name for stack in embedded for name in stack.split(";")}
    assert summary["embedded"]["names"] <= 2 * len(functions)


def test_the_kernel_is_named_for_a_reader_without_kallsyms(lrec):
    needs.kernel_samples()
    lrec("--embed-symbols", "-N", "-e", "context-switches", "-c", 1, "-g", "sleep", "0.01")
    needs.that(perfdata.load().of("MMAP")[0].start, "kernel addresses are hidden")
    done = lrec("profile", "--folded", "-", mounts=["mount --bind /dev/null /proc/kallsyms"])
    assert "schedule" in done.stdout and "[unknown] [kernel]" not in done.stdout


def test_a_module_is_named_for_a_reader_that_lacks_it(lrec):
    """This kallsyms gives the scheduler to a module."""
    needs.kernel_samples()
    lines = Path("/proc/kallsyms").read_text().splitlines()
    address = next(line.split()[0] for line in lines if line.endswith(" schedule"))
    needs.that(int(address, 16), "kernel addresses are hidden")
    text = [line for line in lines if line.endswith((" _text", " _stext"))]
    Path("kallsyms").write_text("\n".join([
        *text, f"{int(text[0].split()[0], 16) + 4096:x} T _etext", f"{address} t nap\t[lazy]", ""]))
    lrec("--embed-symbols", "-N", "-e", "context-switches", "-c", 1, "-g", "sleep", "0.01",
         mounts=["mount --bind kallsyms /proc/kallsyms"])
    assert rows(lrec)["nap"]["file"] == "[lazy]"


def test_a_user_with_no_privilege_gets_names_too(lrec, workload):
    shutil.copy(workload("spin"), "app")
    lrec(*EMBED, "./app", 300, nobody=True)
    os.unlink("app")
    assert share(lrec, "spin_inner") > 0.8


def test_each_segment_stands_alone(lrec, contain, scratch):
    lrec(*EMBED, "--switch-output=1s", "--", *contain("spin", 1300))
    segments = sorted(scratch.glob("perf.data.2*"))
    assert len(segments) > 1
    for segment in segments:
        assert "[unknown] app" not in rows(lrec, segment)
    assert share(lrec, "spin_inner", *segments) > 0.9


def test_prune_repair_and_perf_keep_up(lrec, perf, contain, scratch):
    lrec(*EMBED, "--", *contain("spin", 300))
    lrec("prune", "--compact", "perf.data", "-o", "small.data")
    lrec("repair", "perf.data", "-o", "mended.data")
    assert share(lrec, "spin_inner", "small.data") > 0.8
    assert share(lrec, "spin_inner", "mended.data") > 0.8
    assert "app" in perf.report()


def test_a_killed_capture_has_the_names_of_its_checkpoint(lrec, contain):
    """It is stopped first, so that the kill is known not to fall within a checkpoint."""
    recorder = lrec.start(*EMBED, "--io=sync", "--", *contain("spin", 60000))

    def stopped_with_names():
        recorder.send_signal(signal.SIGSTOP)
        recorder.wait_for(lambda: all(state_of(int(tid)) == "T" for tid in
                                      os.listdir(f"/proc/{recorder.pid}/task")))
        return ("spin_inner" in lrec("profile", status=None).stdout
                or recorder.send_signal(signal.SIGCONT))

    recorder.wait_for(lambda: "spin_inner" in lrec("profile", status=None).stdout, "names")
    recorder.wait_for(stopped_with_names, "a moment between checkpoints")
    recorder.stop(signal.SIGKILL)
    assert "spin_inner" in rows(lrec)
    lrec("repair", "perf.data", "-o", "mended.data")
    assert "spin_inner" in rows(lrec, "mended.data")


@pytest.mark.parametrize("options, word", [
    (("-o", "-"), "pipe"), (("-B",), "-B"), (("--no-sideband",), "sideband"),
    (("--call-graph", "dwarf"), "--call-graph unwind")])
def test_what_cannot_carry_names_is_refused(lrec, options, word):
    said = lrec(*EMBED, *options, "true", status=129).stderr
    assert "--embed-symbols" in said and word in said


def test_root_that_cannot_leave_root_is_refused(lrec):
    needs.that(os.geteuid() == 0, "it takes root")
    done = lrec(*EMBED, "true", via=("setpriv", "--bounding-set=-setuid"), status=255)
    assert "CAP_SETUID" in done.stderr


@pytest.mark.parametrize("openat2", [True, False])
@pytest.mark.parametrize("inside", [True, False])
def test_a_link_to_a_debug_file_stays_in_its_container(lrec, shell, workload, contain, inside,
                                                       openat2):
    needs.program("objcopy")
    os.mkdir("host")
    shell.run("objcopy", "--only-keep-debug", workload("spin"), "host/app.debug")
    shell.run("objcopy", "-S", "--add-gnu-debuglink=host/app.debug", workload("spin"), "bare")
    target = "/tmp/kept" if inside else os.path.abspath("host/app.debug")
    before = ("cp host/app.debug /tmp/kept && mount -c -t tmpfs none host && "
              f"ln -s {target} /tmp/app.debug")
    lrec(*EMBED, "--", *contain("./bare", 300, before=before),
         via=[] if openat2 else [workload("refuse"), "openat2"])
    assert ("spin_inner" in rows(lrec)) == (inside and openat2)


@pytest.mark.plain
def test_the_draining_thread_closes_no_file_of_a_container(lrec, contain):
    """The last close unmounts what has been detached, and overlayfs then syncs the disk."""
    needs.program("strace")
    recorder = lrec.start(*EMBED, "--", *contain("mapped_jit", 300, "mapped", "."),
                          via=["strace", "-fy", "-o", "calls", "-e", "trace=execve,close"])
    recorder.wait_for(lambda: "mapped" in lrec("profile", status=None).stdout.split(), "the name")
    Path("go").touch()
    recorder.wait()
    calls = Path("calls").read_text()
    drainer = calls.split()[0]
    closers = re.findall(r"^(\d+) +close\(\d+<(?:/tmp)?/(?:app|perf-1.map)\b", calls, re.M)
    assert closers and drainer not in closers


def with_symbols(source, count, names):
    """Makes ./odd, which runs as `source` does, with `count` copies of a function's symbol."""
    data = bytearray(Path(source).read_bytes())
    table_at, sections = struct.unpack_from("=Q", data, 40)[0], struct.unpack_from("=H", data,
                                                                                   60)[0]
    header = next(at for at in range(table_at, table_at + 64 * sections, 64)
                  if struct.unpack_from("=I", data, at + 4)[0] == 2)
    start, size, link = struct.unpack_from("=QQI", data, header + 24)
    symbol = next(data[at:at + 24] for at in range(start, start + size, 24)
                  if data[at + 4] & 15 == 2 and data[at + 6])
    data += bytes(-len(data) % 8)
    for at, contents in (header, (b"\1\0\0\0" + symbol[4:]) * count), (table_at + 64 * link, names):
        struct.pack_into("=QQ", data, at + 24, len(data), len(contents))
        data += contents
    Path("odd").write_bytes(data)
    Path("odd").chmod(0o755)
    return "./odd"


def helpers_of(pid, image):
    found = []
    try:
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            found += [child for child in children.read_text().split()
                      if "Seccomp:\t2" in Path(f"/proc/{child}/status").read_text()
                      and Path(f"/proc/{child}/comm").read_text() == "lrec-symbols\n"
                      and os.path.realpath(f"/proc/{child}/fd/0").endswith(f"/{image}")]
    except OSError:
        pass
    return found


@pytest.mark.parametrize("ending, said", [(signal.SIGSEGV, "its helper"),
                                          (signal.SIGALRM, "reading it took too long")])
def test_a_helper_is_confined_and_its_end_costs_one_image(lrec, workload, ending, said):
    """Each of this file's symbols has 4 MB of names to be searched, so it is very slow."""
    needs.that(os.geteuid() == 0, "only root may look into a helper")
    odd = with_symbols(workload("spin"), 400_000, b"\0\0" + b"x" * (4 << 20))
    shutil.copy(workload("spin"), "good")
    recorder = lrec.start(*EMBED, "sh", "-c", f"{odd} 200; ./good 200; touch ran; exec sleep 600")
    helper, = recorder.wait_for(lambda: helpers_of(recorder.pid, "odd"), "the helper")
    status = Path(f"/proc/{helper}/status").read_text()
    assert "Uid:\t65534\t65534\t65534\t65534" in status and "NoNewPrivs:\t1" in status
    assert all(f"Cap{kind}:\t{0:016}" in status for kind in ("Inh", "Prm", "Eff", "Amb"))
    assert sorted(os.listdir(f"/proc/{helper}/fd")) == ["0", "1"]
    assert "Max cpu time              4 " in Path(f"/proc/{helper}/limits").read_text()
    os.kill(int(helper), ending)
    recorder.wait_for(lambda: Path("ran").exists() and "odd are not" in recorder.stderr, "both")
    assert said in recorder.stop().stderr
    os.unlink("odd")
    os.unlink("good")
    assert {"spin_inner", "[unknown] odd"} <= {
        stack.split(";")[-1] for stack in made.folded(lrec)}


def test_an_image_whose_helper_was_killed_is_read_again_for_the_next_segment(lrec, workload):
    needs.that(os.geteuid() == 0, "only root may look into a helper")
    odd = with_symbols(workload("spin"), 400_000, b"\0\0" + b"x" * (4 << 20))
    recorder = lrec.start(*EMBED, "--switch-output", odd, 60000)
    first, = recorder.wait_for(lambda: helpers_of(recorder.pid, "odd"), "the helper")
    os.kill(int(first), signal.SIGKILL)
    recorder.wait_for(lambda: "odd are not embedded" in recorder.stderr)
    second, = recorder.wait_for(lambda: helpers_of(recorder.pid, "odd") or not switch(recorder),
                                "another helper")
    os.kill(int(second), signal.SIGKILL)


def test_an_image_past_the_cap_costs_only_its_own_names(lrec, workload):
    odd = with_symbols(workload("spin"), 40, b"\0" + b"x" * (1 << 20) + b"\0")
    done = lrec(*EMBED, "--embed-memory", "16M", "sh", "-c", f"{odd} 200")
    assert "odd are not embedded" in done.stderr and "--embed-memory" in done.stderr


def test_damaged_names_are_not_used(lrec):
    lrec("-N", "-e", "page-faults:u", "-c", 1, "true")
    with open("perf.data", "ab") as file:
        file.write(handmade.appendix({3: b"nonsense"}))
    assert "names that a capture carries are damaged" in warnings(lrec)


@pytest.mark.parametrize("options", [(), ("-g", "--compact"), ("--overwrite",)])
def test_two_containers_have_the_same_pid_and_address(lrec, contain, options):
    one = contain("mapped_jit", 300, "$NAME")
    lrec(*EMBED, *options, "--", "sh", "-c", 'NAME=one "$@"; NAME=two "$@"', "sh", *one)
    assert share(lrec, "one") > 0.35 and share(lrec, "two") > 0.35


def test_a_reused_address_has_the_name_that_it_had_then(lrec, contain):
    recorder = lrec.start(*EMBED, "--", *contain("mapped_jit", 300, "old", ".", "new"))
    recorder.wait_for(lambda: "old" in lrec("profile", status=None).stdout.split(), "the name")
    Path("go").touch()
    recorder.wait()
    assert share(lrec, "old") > 0 and share(lrec, "new") > 0.35
    lrec("prune", "--compact", "perf.data", "-o", "small.data")
    assert not {"old", "new"} & set(rows(lrec, "small.data"))


def test_a_map_that_is_written_at_the_exit(lrec, contain):
    lrec(*EMBED, "--", *contain("mapped_jit", 300, "-", "+late"))
    assert share(lrec, "late") > 0.8


LINE = "echo 10000000 10 secret"


@pytest.mark.parametrize("before, cause", [
    (f"{LINE} >outside && ln -s /proc/self/cwd/outside /tmp/perf-1.map",
     "a link or no regular file"),
    ("mkfifo /tmp/perf-1.map", "a link or no regular file"),
    (f"{LINE} >/tmp/perf-1.map && truncate -s 1G /tmp/perf-1.map", "too large"),
    (f"{LINE} >/tmp/perf-1.map && touch -d yesterday /tmp/perf-1.map", "older than the process"),
    (f"{LINE} >/tmp/perf-1.map && chown 1234 /tmp/perf-1.map", "another user's")])
def test_a_map_that_is_not_to_be_trusted(lrec, contain, before, cause):
    done = lrec(*EMBED, "--", *contain("mapped_jit", 300, "-", before=before))
    assert cause in done.stderr and "secret" not in rows(lrec)


def test_a_running_container_is_named_with_nothing_embedded(lrec, shell, contain):
    box = shell.start(*contain("mapped_jit", 60000, "live_code"))
    pid = box.child()
    box.wait_for(Path(f"/proc/{pid}/root/tmp/perf-1.map").exists, "the map")
    lrec("-e", "cpu-clock:u", "-N", *while_it_runs(pid))
    assert "live_code" in rows(lrec)
