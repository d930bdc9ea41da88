"""promtool on the example alerts, and on the metrics that they read."""
import re
from pathlib import Path

from harness import ROOT, needs
from harness.production import read_metrics
from harness.scenes import FAULTS
from servers import tool

RULES = ROOT / "scripts/deploy/alerts.yaml"
CASES = Path(__file__).with_name("alerts_test.yaml")


def test_each_alert_fires_when_it_should_and_only_then(shell):
    shell.run(tool("promtool"), "check", "rules", RULES)
    shell.run(tool("promtool"), "test", "rules", CASES)
    assert set(re.findall(r"alert: (\w+)", RULES.read_text())) == set(
        re.findall(r'alertname="(\w+)"', CASES.read_text()))


def test_the_metrics_are_well_formed_and_have_all_that_the_alerts_name(lrec, shell):
    needs.recording()
    lrec(*FAULTS, "--ship=true", "--metrics=lrec.prom", "true")
    with open("lrec.prom") as metrics:
        shell.run(tool("promtool"), "check", "metrics", stdin=metrics)
    assert set(re.findall(r"\blrec_\w+", RULES.read_text())) <= {
        name.partition("{")[0] for name in read_metrics()}
