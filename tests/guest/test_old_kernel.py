"""Debian bullseye's Linux 5.10, which has no build ids in mappings.

Its updates have brought PERF_FORMAT_LOST and the io_uring of 5.15. Debian no longer serves a build
without them, so AS_RELEASED refuses both through seccomp.
"""
import json
import re
from collections import Counter
from pathlib import Path

import pytest

from harness import perfdata, waits

FAULTS = "-e page-faults:u -c 1"
PRODUCTION = "-a -e cpu-clock -g -F 99 -z"
SPIN = "main;spin_outer;spin_inner"
AS_RELEASED = "lesser_kernel lost refuse io_uring_setup"
# QEMU gives a busy CPU a whole turn for each page that another unmaps, which holds lrec up for a
# second. So tests that need it to be on time leave the other CPU idle.
ONE_CPU = "taskset -c 0"
both_ways = pytest.mark.parametrize("via", ["", AS_RELEASED], ids=["updated", "as_released"])


@pytest.fixture
def guest(booted):
    return booted(kernel="bullseye")


def record(guest, arguments, user="root", via=""):
    """Returns the summary, and what lrec said."""
    done = guest.run(f"{via} lrec --summary summary {arguments} >&2; cat summary", user)
    return json.loads(done.stdout), done.stderr


def milliseconds(guest, *files):
    """By stack."""
    return Counter({stack: ns / 1e6 for stack, ns in guest.stacks(*files).items()})


def weight(perf, function):
    return sum(int(row[0]) for row in perf.fields("period,ip,sym") if row[-1] == function)


def segments(guest):
    return guest.run("ls perf.data.[0-9]*").stdout.split()


@both_ways
def test_rare_faults_without_sideband(guest, perf, via):
    assert guest.run("uname -r").stdout.startswith("5.10.")
    summary, said = record(guest, "-a -e major-faults -c 1 --no-sideband execs 50 100", via=via)
    guest.fetch("perf.data")
    capture = perfdata.load()
    assert len(capture.samples) == summary["events"][0]["count"] == 100
    assert len(perf.fields("tid,ip")) == 100
    assert not capture.of("COMM", "MMAP2", "FORK", "EXIT")
    assert Path("perf.data").stat().st_size < 10_000
    assert summary["lost"] == {"records": 0, "samples": 0, "sideband": 0, "exact": True}
    assert summary["recorder"]["io"] == ("sync" if via else "uring") and "kernel" not in said


def test_rare_faults_are_named_among_many_execs(guest, perf):
    record(guest, "-a -e major-faults -c 1 execs 50 100")
    guest.fetch("perf.data")
    assert [(row[0], row[-1]) for row in perf.fields("comm,ip,sym")] == [
        ("execs", "read_cold_page")] * 100
    assert len(perfdata.load().of("COMM", "MMAP2", "FORK", "EXIT")) < 10


@both_ways
def test_the_gate(guest, via):
    guest.run(f"{via} lrec gate -e instructions:u,page-faults:u --runs 5 --save b minor_faults 500",
              "user")
    gate = f"{via} lrec gate --json - --baseline b --runs 5 --max-increase 10% minor_faults"
    guest.run(f"{gate} 500", "user")
    figures = json.loads(guest.run(f"{gate} 1000", "user", status=1).stdout)["figures"]
    faults, = (figure for figure in figures if figure["name"] == "page-faults:u")
    assert faults["verdict"] == "regression" and faults["source"] != "wait4"
    assert 1000 < min(faults["now"]["values"]) < 1100


def test_the_gate_explains_a_regression(guest):
    """The faults fit in a ring, since after loss the gate would sample only some."""
    done = guest.run("lrec gate -e page-faults --runs 5 --explain why "
                     "--versus 'minor_faults 20' minor_faults 120", "user", status=1)
    assert re.search(r"\+100\b.*touch_page", done.stdout), done.stdout


@both_ways
def test_each_segment_stands_alone_and_none_loses_a_sample(guest, perf, via):
    summary, _ = record(guest, f"{PRODUCTION} --switch-output=300ms spin 1200",
                        via=f"{ONE_CPU} {via}")
    names = segments(guest)
    guest.fetch(*names)
    assert len(names) == summary["segments"]["written"] >= 4
    assert sum(len(perfdata.load(name).samples) for name in names) == summary["samples"]
    for name in names[1:3]:
        assert re.search(r"spin_inner.*\n.*spin_outer.*\n.*main", perf.script(file=name))
    assert milliseconds(guest, *names)[SPIN] == pytest.approx(1200, rel=0.25)


def test_retention_keeps_the_newest_that_fit(guest):
    summary, _ = record(guest, f"{PRODUCTION} --switch-output=200ms --max-total=16K spin 1600",
                        via=ONE_CPU)
    names = segments(guest)
    guest.fetch(*names)
    assert 8192 < sum(Path(name).stat().st_size for name in names) <= 16384
    assert summary["segments"]["deleted"] == summary["segments"]["written"] - len(names) > 0
    assert names[-1] == summary["output"]


def test_unwinding_without_frame_pointers(guest):
    summary, _ = record(guest, "-a -e cpu-clock -F 99 --call-graph unwind shapes plain 600",
                        via=ONE_CPU)
    ends = summary["stacks"]["unwound"]["ended_by"]
    assert ends["root"] > 0.85 * sum(ends.values()), ends
    burning = {stack: ms for stack, ms in milliseconds(guest).items() if stack.endswith("burn")}
    assert burning == {"main;shape_plain;middle;burn": pytest.approx(600, rel=0.25)}


def test_compact_keeps_every_fault(guest, perf):
    summary, _ = record(guest, f"-a -g {FAULTS} --compact "
                               "sh -c 'minor_faults 300; minor_faults 200'")
    guest.fetch("perf.data")
    assert weight(perf, "touch_page") == 500
    assert summary["compact"]["folded_samples"] < 300


def test_embedded_names_outlive_the_program(guest):
    guest.run("cp /bin/spin app")
    record(guest, f"{PRODUCTION} -N --embed-symbols ./app 500", via=ONE_CPU)
    guest.run("rm -rf app ~/.debug; chmod 644 perf.data")
    assert milliseconds(guest)[SPIN] == pytest.approx(500, rel=0.25)
    rows = json.loads(guest.run("lrec profile --json --top 0", "user").stdout)["events"][0]["rows"]
    assert "do_idle" in {row["name"] for row in rows}  # which this user cannot read from kallsyms


CONTAINER = """cat >container <<'END'
rm -rf lower upper work; mkdir -p lower upper work root; cp /bin/$1 lower/app
exec unshare -m -p -f sh -ec "
    mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none root
    $2
    exec chroot root /app ${3-700}"
END"""


@pytest.mark.parametrize("options, copy_up", [
    ("-g", ""), ("--call-graph unwind", "chmod 700 root/app"),
    ("-g -N --embed-symbols --compact", "")])
def test_two_builds_at_one_path_in_containers(guest, options, copy_up):
    guest.run(f"rm -rf ~/.debug\n{CONTAINER}")
    both = f'sh container spin "{copy_up}"; sh container twin "{copy_up}"'
    summary, _ = record(guest, f"-a -e cpu-clock:u -F 99 {options} sh -c '{both}'", via=ONE_CPU)
    guest.run("rm -r lower upper")
    stacks = milliseconds(guest)
    for name in ("spin_inner", "twin_inner"):
        assert stacks[f"main;spin_outer;{name}"] == pytest.approx(700, rel=0.25), stacks
    assert summary["sideband"]["images"]["unread"] == 0


def test_a_container_that_was_running_before(guest):
    guest.run(f"rm -rf ~/.debug\n{CONTAINER}\n"
              f"{ONE_CPU} sh container twin 'chmod 700 root/app' 99999 &\n"
              "until pidof app; do sleep 0.01; done\n"
              f"{ONE_CPU} lrec -a -e cpu-clock:u -F 99 --call-graph unwind --duration 1s\n"
              "kill -9 $(pidof app); wait; rm -r lower upper")
    assert milliseconds(guest)["main;spin_outer;twin_inner"] > 500


@pytest.mark.parametrize("options", ["", "--call-graph unwind --embed-symbols"])
def test_kill_9_leaves_the_last_checkpoint(guest, perf, options):
    guest.run(f"{ONE_CPU} lrec {PRODUCTION} {options} --checkpoint 200ms sh -c "
              "'spin 900; sleep 0.1; kill -STOP $PPID; sleep 0.1; kill -9 $PPID'", status=137)
    guest.fetch("perf.data")
    perfdata.load(unfinished=True)
    ours = guest.stacks()[SPIN]
    assert ours > 400e6
    assert ours == weight(perf, "spin_inner")
    guest.run("lrec repair perf.data -o repaired")
    assert guest.stacks("repaired")[SPIN] >= ours


def overflow(guest, options, after, user="root"):
    """lrec is stopped while both rings overflow. A helper wakes it once the command has gone."""
    guest.run("cat >command <<'END'\nkill -STOP $PPID\n"
              "taskset -c 0 minor_faults 2000; taskset -c 1 minor_faults 2000\n"
              f"{after}\nEND")
    return record(guest, f"{options} {FAULTS} --no-sideband -m 1 sh command", user, AS_RELEASED)


AT_THE_END = "(sleep 0.2; kill -CONT $PPID) &"
ON_THE_WAY = "kill -CONT $PPID; sleep 0.2; minor_faults 20"


@pytest.mark.parametrize("after", [AT_THE_END, ON_THE_WAY], ids=["at_the_end", "on_the_way"])
@pytest.mark.parametrize("target, user", [("-a", "root"), ("--threads", "user")])
def test_samples_and_loss_add_up_to_the_count(guest, target, user, after):
    summary, said = overflow(guest, target, after, user)
    guest.fetch("perf.data")
    capture, lost = perfdata.load(), summary["lost"]["records"]
    assert lost > 3000 and len(capture.samples) + lost == summary["events"][0]["count"]
    assert sum(record.lost for record in capture.of("LOST")) == lost
    assert guest.json("lrec profile --json")["lost"] == lost
    assert f"  {lost:,} records lost" in said and "lower bound" not in said


def test_loss_is_a_lower_bound_where_lrec_may_not_run(guest):
    _, said = record(guest, f"-a {FAULTS} -m 1 taskset -c 1 minor_faults 500",
                     via=f"taskset -c 0 {AS_RELEASED}")
    assert "at least" in said and "lower bound" in said


@both_ways
def test_direct_writes_into_reserved_space(guest, via):
    summary, _ = record(guest, f"{FAULTS} --call-graph dwarf,4096 --no-trim -m 32M "
                               "minor_faults 4000", via=via)
    guest.fetch("perf.data")
    assert Path("perf.data").stat().st_size > 4 << 20
    assert len(perfdata.load().samples) == summary["events"][0]["count"] > 4000


def test_attaching_ends_with_the_target(guest):
    summary = guest.json("spin 900 & lrec -e cpu-clock -g -F 99 -p $! --summary s; cat s")
    assert summary["ended_by"] == "target" and milliseconds(guest)[SPIN] > 100


@pytest.mark.parametrize("options, via", [
    ("", ""), ("-a -z", AS_RELEASED), ("--call-graph unwind", AS_RELEASED)])
def test_planted_waits_are_under_their_functions(guest, perf, options, via):
    summary, said = record(guest, f"--off-cpu -e cpu-clock -F 99 {options} waits calm 600", via=via)
    guest.fetch("perf.data")
    measured, found = waits.measured(said), waits.scripted(perf)
    assert set(measured) == {"sleep", "hold", "pipe"}
    assert {name: waits.under(found, f"plant_{name}") for name in measured} == pytest.approx(
        measured, rel=0.1)
    assert summary["off_cpu"]["dropped"] == summary["lost"]["records"] == 0


def test_a_deadlock_from_before_the_capture(guest, perf):
    guest.run("mkfifo out; waits deadlock >out & read stuck <out; sleep 0.2\n"
              "lrec --off-cpu --call-graph unwind -p $! --duration 500ms; kill $!")
    guest.fetch("perf.data")
    found = waits.scripted(perf)
    for function in ("plant_left", "plant_right"):
        assert waits.under(found, function, waits.BLOCKED) == pytest.approx(500e6, rel=0.2), found


def test_doctor(guest):
    checks = guest.json(f"lrec doctor --json {PRODUCTION}")["checks"]
    assert {check["status"] for check in checks.values()} == {"ok"}


def test_page_sizes_are_refused_by_name(guest):
    done = guest.run("lrec --data-page-size touch ran", status=255)
    assert "leave out --data-page-size" in done.stderr and not guest.run("ls").stdout


def test_call_chains_are_whole_though_they_cannot_be_deferred(guest):
    _, said = record(guest, "-e cpu-clock -F 99 --call-graph fp,defer spin 300")
    assert "defer" in said and milliseconds(guest)[SPIN] > 200


def test_lrec_finds_the_build_ids_that_the_kernel_cannot(guest):
    _, said = record(guest, "--buildid-mmap spin 50")
    assert "cannot put build ids in mapping records" in said
    guest.fetch("perf.data")
    assert all(record.build_id for record in perfdata.load().of("MMAP2")
               if record.filename == "/bin/spin")
