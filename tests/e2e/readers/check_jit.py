"""What each suite's `perf inject --jit` writes, under `lrec profile`."""
from harness import needs


def test_injected_code_has_its_name(lrec, shell, other_perf, workload):
    needs.recording()
    lrec("-k", 1, "-e", "cpu-clock:u", workload("jit"))
    shell.run(other_perf.program, "inject", "--jit", "-i", "perf.data", "-o", "jit.data")
    (event,) = lrec("profile", "--json", "jit.data").json()["events"]
    assert event["rows"][0]["name"] == "jitted_loop"
