"""Runs the guest tests, and ends with the same totals line as the other tests."""
import subprocess
import sys

from image import HERE, ROOT, WORK

sys.path.insert(0, str(ROOT / "scripts/lib"))

from run_tests import judge_pytest, totals  # noqa: E402


def main(arguments: list[str]) -> int:
    report = WORK / "pytest.xml"
    report.unlink(missing_ok=True)
    status = subprocess.call([sys.executable, "-m", "pytest", "-q", "-rs", "--tb=short",
                              f"--junitxml={report}", *arguments], cwd=HERE)
    results = judge_pytest(status, report, may_be_empty=False)
    print(totals(results))
    return int(any(result.outcome == "failed" for result in results))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
