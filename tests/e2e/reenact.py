"""Runs a command of the manual in a scratch folder, with short durations and stand-ins.

Only the programs named here are on its PATH, and it may name no path outside that folder.
"""
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

import manual
from harness import needs
from harness.production import segments, start_ready
from harness.standin import script

# A command with one of these programs in it is skipped, for this reason.
NEVER_RUN = {
    r"sudo|sysctl|setcap|systemctl|journalctl|apt|apt-get|dpkg|docker": "it changes the host",
    r"git|curl|wget|scp|ssh|cargo|kubectl|skopeo|rclone": "it needs a network",
    r"(scripts|\.ci|build[\w-]*)/.*|cmake|cpack|ctest|.*python3": "it works on the checkout",
}
TOOLS = ["cat", "date", "grep", "head", "hostname", "ln", "ls", "mkdir", "mktemp", "mv", "nice",
         "rm", "sleep", "sort", "tail", "valgrind"]
PERF_READERS = {"report", "script", "evlist", "inject", "annotate", "diff", "buildid-list"}
# What the commands record, as the arguments of fixed_work: faults, system calls and turns.
APPS = {"app": "400 100 2000000", "new/app": "400 100 2000000", "old/app": "200 100 2000000",
        "server": "0 0 20000000", "demo": "0 0 20000000"}
UPLOADERS = ["curl", "rclone"]
REWRITES = {
    r"^sudo (?=lrec )": "",
    r"\bsleep \d+\w?": "sleep 0.2",
    # Valgrind takes seconds over a stand-in, and its own tests run it often enough.
    r"(?<=--source valgrind )": "--runs 1 --max-runs 1 ",
    r"--duration[ =]\S+": "--duration=300ms",
    r"(?<=--switch-output=)\d+[smhd]\b": "200ms",
    r"/var/lib/lrec/|/usr/local/bin/(?=send-)": "",
}
READS_A_CAPTURE = re.compile(r"\b(lrec (inspect|prune|repair|profile)|^perf)\b")
RECORDS = re.compile(r"^lrec( record)?(?= -)")
HAS_AN_END = re.compile(r" (--|\./\S+|sleep|--duration\S*|--help|--version)( |$)")
GATE_VERDICTS = (0, 1, 3)


def simple_commands(line):
    """The words of each command in a list or a pipeline, less any assignments before them."""
    line = line.replace("$(command -v lrec)", "lrec")
    lexer = shlex.shlex(line, posix=True, punctuation_chars="|&;")
    lexer.whitespace_split, lexer.commenters = True, ""
    commands = [[]]
    for word in lexer:
        if not word.strip("|&;"):
            commands.append([])
        elif commands[-1] or not re.match(r"\w+=", word):
            commands[-1].append(word)
    return [words for words in commands if words]


def is_known(words):
    if words[0] == "perf":
        return bool(PERF_READERS.intersection(words))
    return (words[0] in ("lrec", "echo", *TOOLS) or words[0].removeprefix("./") in APPS
            or words == ["kill", "-USR2", "$!"])


def screen(line):
    """Skips a command that must not run here, and fails one that might do anything."""
    commands = simple_commands(line)
    for programs, reason in NEVER_RUN.items():
        needs.that(not any(re.fullmatch(programs, words[0]) for words in commands), reason)
    advice = f"in {Path(__file__).name}, add it to TOOLS, APPS, REWRITES or NEVER_RUN"
    for words in commands:
        if not is_known(words):
            pytest.fail(f"`{line}` runs {words[0]}, which this test does not know: {advice}")
    outside = re.search(r"(?<![\w.~/-])(/(?!dev/null)\w\S*|\.\./\S*)", line)
    if outside:
        pytest.fail(f"`{line}` names {outside[0]}, outside its scratch folder: {advice}")


def check_needs(line):
    needs.recording()
    if re.search(r"(^|\| )perf ", line):
        needs.perf()
    if re.search(r"\blrec (?!profile).*(?<= )-[aCG] ", line + " "):
        needs.system_wide()
    if " -m " in line:
        needs.root()  # to lock that much memory
    if re.search(r"--source valgrind|--suite", line):
        needs.program("valgrind")
    elif re.search(r"\b(cycles|instructions|branches)\b", line):
        needs.pmu()


class Reenactment:
    """The commands of one block, which share a folder."""

    def __init__(self, lrec, workload, page):
        self.lrec, self.shell, self.workload = lrec, lrec.shell, workload
        self.background = None
        self.bin = Path(os.environ["HOME"], "bin")
        self.bin.mkdir()
        (self.bin / "lrec").symlink_to(lrec.path)
        self._make_stand_ins(page)

    def _make_stand_ins(self, page):
        for name, arguments in APPS.items():
            script(name, f"exec {self.workload('fixed_work')} {arguments}")
        # Some distributions' perf is a script, which needs the whole PATH.
        script("tools/perf", f'PATH={shlex.quote(os.environ["PATH"])} exec perf "$@"')
        for name in filter(shutil.which, TOOLS):
            Path("tools", name).symlink_to(shutil.which(name))
        for name in UPLOADERS:
            script(f"tools/{name}", "exit 0")
        for block in manual.blocks(page):
            if block.script_name:
                script(f"tools/{block.script_name}", "").write_text(block.text)
            if block.text.startswith("# bench.yaml"):
                Path("bench.yaml").write_text(block.text)
                Path("data").mkdir()

    def _make_capture(self, name, *options):
        self.lrec("-q", "-N", "-e", "page-faults:u", "-c", 1, "--call-graph=dwarf", "-o", name,
                  *options, self.workload("minor_faults"), 20)

    def _make_inputs(self, line):
        """Makes the captures and baselines that the page takes for granted."""
        if READS_A_CAPTURE.search(line):
            if re.search(r"\.data\.[*\d[]", line) and not segments():
                self._make_capture("perf.data", "--timestamp-filename")
            for name in re.findall(r"(?<!-o) ([\w-]+\.data)(?= |$)", line) or ["perf.data"]:
                if "--unwind" in line or not os.path.exists(name):
                    self._make_capture(name)
        baseline = re.search(r"--baseline (\S+)", line)
        if baseline and not os.path.exists(baseline[1]):
            self._run(line.replace("--baseline", "--save"))

    def _fill_in(self, line):
        if re.search(r"-p \d+", line):
            target = self.shell.start(self.workload("spin"), 60000)
            line = re.sub(r"-p \d+", f"-p {target.pid}", line)
        if "$!" in line:
            needs.that(self.background, "the command before it did not run")
            line = line.replace("$!", str(self.background.pid))
        if not HAS_AN_END.search(line):
            line = RECORDS.sub(r"\g<0> --duration=300ms", line)
        return re.sub(r"perf\.data\.\d{16}", lambda _: str(segments()[0]), line)

    def _run(self, line):
        environment = {"PATH": f"{self.bin}:{Path('tools').absolute()}", "PYROSCOPE_URL": "none",
                       "GITHUB_STEP_SUMMARY": "summary.md"}
        done = self.shell.run(shutil.which("bash"), "-o", "pipefail", "-c", line, status=None,
                              env=environment, tracefs=bool(re.search(r"-e '?\w+:\w{4}", line)))
        assert done.returncode in (GATE_VERDICTS if "lrec gate" in line else (0,)), done
        assert not re.search(r"(the hook for|shipping) .* failed", done.stderr), done

    def run(self, line):
        for pattern, replacement in REWRITES.items():
            line = re.sub(pattern, replacement, line)
        screen(line)
        check_needs(line)
        self._make_inputs(line)
        if line.endswith("&") and RECORDS.match(line):
            self.background = start_ready(self.lrec, *shlex.split(RECORDS.sub("", line[:-1])))
        else:
            self._run(self._fill_in(line))

    def finish(self):
        """Ends what is still recording, and reads every capture that was made."""
        if self.background:
            self.background.stop()
        for capture in [*Path().glob("*.data"), *segments()]:
            self.lrec("inspect", capture)
