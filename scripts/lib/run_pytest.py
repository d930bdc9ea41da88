"""run_pytest.py REPORT ARGUMENT...: runs pytest, and ends with the totals line of scripts/test."""
import subprocess
import sys
from pathlib import Path

from run_tests import judge_pytest, totals

if __name__ == "__main__":
    report = Path(sys.argv[1])
    report.unlink(missing_ok=True)
    status = subprocess.call([sys.executable, "-m", "pytest", "-q", "-rs", "--tb=short",
                              f"--junitxml={report}", *sys.argv[2:]])
    results = judge_pytest(status, report, may_be_empty=False)
    print(totals(results))
    sys.exit(any(result.outcome == "failed" for result in results))
