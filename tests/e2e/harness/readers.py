"""The real perf, as the reader that lrec's files must satisfy."""
import re

from . import needs

WARNING = re.compile(r"^(?!#).*(warning|failed|out of order|incompatible|invalid)", re.I | re.M)
# Newer kernels count the samples that a late timer skipped as lost. A full ring loses "chunks" too.
LATE_TIMER = re.compile(r"Warning:\nProcessed \d+ samples and lost [\d.]+%!")


class Perf:
    def __init__(self, shell, program="perf"):
        if program == "perf":
            needs.perf()
        self.shell = shell
        self.program = program

    def read(self, *args, file="perf.data", allow=None, **options):
        """Returns a reader's output. Anything on its stderr fails, unless it matches `allow`."""
        force = [] if file == "-" else ["-f"]
        done = self.shell.run(self.program, *args, *force, "-i", file, **options)
        if not (allow and re.search(allow, done.stderr)):
            said = done.stderr
            if LATE_TIMER.search(said) and file != "-" and "-clock" in self.shell.run(
                    self.program, "evlist", *force, "-i", file).stdout:
                said = LATE_TIMER.sub("", said)
            assert not said.strip(), done
        return done.stdout

    def report(self, *args, **options):
        return self.read("report", "--stdio", *args, **options)

    def header(self, **options):
        return self.report("--header-only", "-I", **options)

    def evlist(self, **options):
        return self.read("evlist", "-v", **options).splitlines()

    def script(self, *args, **options):
        return self.read("script", *args, **options)

    def fields(self, names, *args, **options):
        """One list of words for each sample, without call chains: fields("comm,ip,sym")."""
        return [line.split() for line in self.script("-G", "-F", names, *args, **options)
                .splitlines() if line.strip()]

    def check(self, file="perf.data", **options):
        """Has every stock reader open a file that holds samples."""
        assert self.evlist(file=file, **options)
        assert self.script(file=file, **options)
        report = self.report("--header", "-I", file=file, **options)
        assert "# Samples:" in report
        assert not WARNING.search(report.partition("# Samples:")[0]), report

    def record(self, *args, file="theirs.data", **options):
        """Makes perf's own capture, to compare with."""
        self.shell.run(self.program, "record", "--no-bpf-event", "-o", file, *args, **options)
        return file
