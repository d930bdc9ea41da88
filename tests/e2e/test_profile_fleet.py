"""Whose a sample is, and when: containers, wall-clock times, and many files of several hosts."""
import gzip
import re
from pathlib import Path

import pytest

import handmade
import made_profile as made
from harness import needs
from made_fleet import epoch, segment
from made_profile import column, warnings

ID, OTHER = "ab12" * 16, "cd34" * 16
SHORT = ID[:12]
UID, HASH = "0a1b2c3d-1111-2222-3333-444455556666", "e5" * 16
SLICE = f"kubepods-burstable-pod{UID.replace('-', '_')}.slice"
SYSTEMD, CGROUPFS = f"/kubepods.slice/kubepods-burstable.slice/{SLICE}", f"/kubepods/pod{UID}"
NAMES = [(UID, "shop", "web-1", ""), (HASH, "kube-system", "etcd", ""),
         (ID, "shop", "web-1", "app")]
NAMED, NO_POD = ("shop/web-1/app", "shop/web-1"), "[no pod]"
LAYOUTS = {
    f"{SYSTEMD}/cri-containerd-{ID}.scope": NAMED, f"{CGROUPFS}/{ID}": NAMED,
    f"/system.slice/containerd.service/{SLICE}:cri-containerd:{ID}": NAMED,
    f"{SYSTEMD}/crio-{ID}.scope/container": NAMED, f"{CGROUPFS}/crio-{ID}": NAMED,
    f"{SYSTEMD}/docker-{ID}.scope": NAMED,
    f"/docker/{OTHER}/kubelet{CGROUPFS}/{ID}": NAMED,
    f"{SYSTEMD}/crio-conmon-{ID}.scope": (f"crio-conmon-{ID}.scope", "shop/web-1"),
    f"/kubepods/burstable/pod{HASH}/{OTHER}": (f"kube-system/etcd/{OTHER[:12]}",
                                               "kube-system/etcd"),
    **dict.fromkeys([
        f"/system.slice/docker-{OTHER}.scope", f"/docker/{OTHER}/init.scope", f"/default/{OTHER}",
        f"/machine.slice/libpod-{OTHER}.scope/container", f"/libpod_parent/libpod-{OTHER}",
        f"/user.slice/user@1000.service/user.slice/libpod-{OTHER}.scope",
        f"/system.slice/db.service/libpod-payload-{OTHER}"], (OTHER[:12], NO_POD)),
    **dict.fromkeys([f"/machine.slice/machine-libpod_pod_{'f' * 64}.slice/libpod-{OTHER}.scope",
                     f"/libpod_parent/{'f' * 64}/libpod-{OTHER}"],
                    (f"{'f' * 12}/{OTHER[:12]}", "f" * 12)),
    "/system.slice/nginx.service/workers": ("nginx.service", NO_POD), "/": ("/", NO_POD)}


def total(lrec, *args, zone="UTC"):
    return lrec("profile", "--json", *args, env={"TZ": zone}).json()["events"][0]["samples"]


def test_each_runtimes_layout(lrec):
    for path, (container, pod) in LAYOUTS.items():
        segment("perf.data", cgroups=[path], names=NAMES)
        assert column(lrec, "samples", "--by", "container") == {container: 1}, path
        assert column(lrec, "samples", "--by", "pod") == {pod: 1}, path


def test_filters_combine_and_say_what_they_miss(lrec):
    segment("perf.data", names=NAMES, cgroups=[
        f"{CGROUPFS}/{ID}", f"{CGROUPFS}/{ID}/docker/{OTHER}", f"{CGROUPFS}/{'9' * 64}",
        "/system.slice/a\\x2db.service", "/system.slice-not", None])
    for words, count in {
            "--container app": 2, "--container web-1/app": 2, f"--container {OTHER[:8]}": 1,
            f"--container containerd://{ID}": 2, "--container a\\x2db,app": 3, "--container ab": 0,
            "--pod web-1": 3, "--pod shop/web-*": 3, f"--pod {UID}": 3, "--pod other/web-1": 0,
            "--pod web-1 --container app --tid 100": 2, "--tid 7": 0, "--cgroup /": 6,
            "--cgroup system.slice/": 1, "--cgroup /sys/fs/cgroup/kubepods": 3,
            "--co app --ti 1,": 6}.items():
        assert total(lrec, *words.split()) == count, words
    assert column(lrec, "samples", "--by", "cpu", "--pod", "web-1") == {"0": 3}
    assert made.rows(lrec, "--by", "container")["shop/web-1/app"]["id"] == SHORT
    said = warnings(lrec, "--pod", "web-1,wbe")
    assert "the pod 'wbe'" in said and "'web-1'" not in said and "found no name" in said


@pytest.mark.parametrize("prefix", ["--p", "--t"])
def test_a_prefix_of_two_older_options_is_ambiguous(lrec, prefix):
    assert "ambiguous" in lrec("profile", prefix, "1", status=129).stderr


def test_one_file_names_what_another_could_not(lrec):
    segment("1", cgroups=[f"{CGROUPFS}/{ID}"])
    segment("2", "2026-03-04T15:00:00Z", names=NAMES)
    assert column(lrec, "samples", "--by", "container", "1") == {f"{UID}/{SHORT}": 1}
    assert total(lrec, "--container", "app", "1", "2") == 1


@pytest.fixture
def store():
    """Two hosts, up for different times, sampled for two minutes around a midnight of UTC."""
    for host, uptime in ("a", 1000), ("b", 20):
        for index, start in enumerate(["2026-03-04T23:59:00Z", "2026-03-05T00:00:00Z"]):
            segment(f"store/{host}/perf.data.{index:016}", start, 60, host=host,
                    uptime=uptime + 60 * index, labels={"zone": "z" + host}, function=f"f{index}")
    Path("store/summary.json").write_text("{}")


def test_times_as_people_type_them(lrec, store):
    at = epoch("2026-03-04T23:59:50Z")
    for zone, span, seconds in [
            ("UTC", "23:59:50,00:00:10", 20), ("UTC", "23:59:50,+5s", 5), ("UTC", "00:00,", 60),
            ("UTC", ",23:59:30", 30), ("UTC", "23:00,", 120), ("UTC", "+50s,+65s", 15),
            ("EST5", "18:59:50, 19:00:00.5", 11), ("EST5", "6:59:50 pm,7:00pm EST", 10),
            ("EST5", "23:59:50,00:00:10Z", 20), ("EST5", f"@{at},@{at + 3}.5", 4),
            ("UTC", "2026-03-05T05:29:50+05:30,05:30:02", 12), ("UTC", "2026-03-05,", 60),
            ("EST5", "20260304T235950Z,2026-03-05 00:00:01 UTC", 11),
            ("UTC", "23:59:58,2026-03-05T00:00:01", 3)]:
        assert total(lrec, "--time", span, "store", zone=zone) == 2 * seconds, span


def test_a_missed_window_says_what_the_chosen_files_cover(lrec, store):
    segment("store/c/1", "2026-03-06T10:00:00Z", host="c")
    Path("store/0.data").write_bytes(handmade.file(made.comm(100, "app"),
                                                   {3: handmade.string(b"a")}))
    said = lrec("profile", "--host", "a", "--time", "2026-03-01,+1s", "store",
                env={"TZ": "UTC"}).stderr
    assert "0.data has no wall clock" in said
    assert "cover 2026-03-04T23:59:00+0000 to 2026-03-05T00:01:00+0000" in said


def test_doubtful_times_are_explained(lrec, store):
    segment("days/1", "2026-03-04T14:00:00Z")
    segment("days/2", "2026-03-05T14:00:00Z")
    segment("fold/1", "2026-10-25T00:30:00Z")
    segment("fold/2", "2026-10-25T01:30:00Z", 2)
    berlin = "CET-1CEST,M3.5.0,M10.5.0/3"
    for where, span, status, cause in [
            ("days", "15:00,15:01", 129, "several days"), ("fold", "02:30,02:31", 129, "twice"),
            ("days", "2026-03-29T02:30,", 129, "went forward"), ("days", "14:00 CST,", 129, "zone"),
            ("days", "03/04/2026 14:00,", 129, "day or the month"),
            ("days", "25:00,", 129, "not a"),
            ("days", "2026-02-30,", 129, "month lacks"), ("days", "15:05,15:03", 129, "not end"),
            ("days", "@1772632800000,", 129, "milliseconds"), ("days", "5,14:00", 129, "mixes"),
            ("days", "1772632800,", 0, "need an @"), ("store", "5,6", 0, "different boots"),
            ("days", "20:00,20:01", 0, "nothing from 2026-03-04T15:00:00+0100"),
            ("store", "12:00,12:01", 0, "cover 2026-03-05T00:59:00+0100 to 2026-03-05T01:01:00"),
            (made.capture("bare", [(["f"], 1)]), "14:00,", 255, "-k monotonic")]:
        said = lrec("profile", "--time", span, where, status=status, env={"TZ": berlin}).stderr
        assert cause in said, span
    assert total(lrec, "--time", "02:30 CET,02:31", "fold", zone=berlin) == 2


def test_hosts_labels_and_a_base_of_its_own(lrec, store):
    assert column(lrec, "samples", "--by", "host", "store") == {"a": 120, "b": 120}
    assert total(lrec, "--host", "b", "store") == total(lrec, "--label", "zone=za", "store") == 120
    for base in [], ["--versus", "store"]:
        assert column(lrec, "self_change", "--time", "00:00Z,+5s", "--base-time", "23:59Z,+2s",
                      *base, "store") == {"f1": 10, "f0": -4}
    hosts = lrec("inspect", "--json", "--by", "host", "store").json()["hosts"]
    assert [(h["host"], h["files"], h["samples"], h["labels"]) for h in hosts] == [
        ("a", 2, 120, {"zone": "za"}), ("b", 2, 120, {"zone": "zb"})]
    lines = lrec("inspect", "--samples", "--time", "23:59:59,00:00:01Z", "store").stdout
    assert lines.count("page-faults") == 4


def test_files_outside_the_window_are_not_read(lrec, store):
    path = Path("store/a/perf.data." + "0" * 16)
    data = bytearray(path.read_bytes())
    data[1000:2000] = b"\xff" * 1000
    path.write_bytes(data)
    result = lrec("profile", "--json", "--time", "00:00Z,", "store").json()
    assert (result["files"], result["warnings"]) == ({"read": 2, "skipped": 2, "bad": 0}, [])
    assert "only what came before" in warnings(lrec, "store")


@pytest.mark.parametrize("kept", [0, 5, 1000, -1, None])
def test_one_bad_file_among_many(lrec, store, kept):
    """None is a whole second copy."""
    Path("store/z.data").write_bytes(Path("store/a/perf.data." + "0" * 16).read_bytes()[:kept])
    assert total(lrec, "store") == total(lrec, *Path("store").glob("?/*"), "store/z.data") == 240
    assert re.search("store/z.data.*left out", warnings(lrec, "store"))
    rows = lrec("inspect", "--json", "store").json()["files"]
    assert [row.get("samples") for row in rows] == [60] * 4 + [None] and rows[4]["error"]
    assert re.search(r"\(left out\) .* store/z.data\n", lrec("inspect", "store").stdout)
    for command in ("profile", "inspect") * (kept is not None):
        lrec(command, "store/z.data", status=255)
        lrec(command, "store/z.data", "store/z.data", status=255)


def pprof(lrec, shell, *args):
    lrec("profile", "--pprof", "out.gz", *args)
    return shell.run(needs.program("go"), "tool", "pprof", "-raw", "-symbolize=none",
                     "out.gz").stdout


def test_pprof_has_labels(lrec, shell):
    segment("perf.data", cgroups=[f"{CGROUPFS}/{ID}", "/system.slice/a.service"], names=NAMES,
            labels={"zone": "north"})
    text = pprof(lrec, shell)
    assert "comm:[app] container:[app] host:[a] namespace:[shop] pod:[web-1] zone:[north]" in text
    assert "comm:[app] host:[a] unit:[a.service] zone:[north]" in text


@pytest.mark.parametrize("limit, stacks, size", [("", 16000, 4 << 20), ("=9000,64K", 9000, 65536),
                                                 ("=2", 2, 4 << 20)])
def test_pprof_fits_a_store_and_keeps_the_total(lrec, shell, limit, stacks, size):
    many = [([f"a{n % 140}", f"b{n // 140}", f"leaf{n % 3}"], 1 + n % 5) for n in range(17000)]
    made.capture("perf.data", many)
    weights = re.findall(r"^ +\d+ +(\d+): ", pprof(lrec, shell, "--pprof-limit" + limit), re.M)
    plain = len(gzip.decompress(Path("out.gz").read_bytes()))
    assert len(weights) <= stacks and plain <= size
    assert len(weights) > 0.9 * stacks or plain > 0.9 * size
    assert sum(map(int, weights)) == sum(weight for _, weight in many)
