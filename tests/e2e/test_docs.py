"""Holds the README and docs/ to the program: their commands run, and what they name exists."""
import functools
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import manual
import reenact
from harness import BUILD, ROOT, needs, perfdata

sys.path.append(str(ROOT / "scripts/lib"))

import man_options  # noqa: E402

pytestmark = pytest.mark.plain
each_page = pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)

BLOCKS = [block for page in manual.PAGES for block in manual.blocks(page) if block.commands]
SUBCOMMANDS = man_options.with_options(str(BUILD / "lrec"))
OPTION = re.compile(r"(?<![^\s\[|])(--[a-z][a-z0-9-]*|-[a-zA-Z](?![a-zA-Z]{2}))")
# Named without their program, or as a pattern.
OTHERS_OPTIONS = {"--show-task-events", "--show-mmap-events", "--max-stack", "--exec-path",
                  "--debug", "--debug-file", "--debugfs-dir", "--no-", "--no-no-",
                  "--no-pager", "--paginate", "--prefix", "-X", "--perf-basic-prof",
                  "--interpreted-frames-native-stack", "--header-only", "--no-inline"}
SOURCE_FOLDERS = ("common", "writer", "recorder", "scripts", "tests", ".ci", "docs")


@pytest.mark.parametrize("block", BLOCKS, ids=str)
def test_commands_run(lrec, workload, block):
    scene = reenact.Reenactment(lrec, workload, block.page)
    skipped = {}
    for command in block.commands:
        try:
            scene.run(command)
        except pytest.skip.Exception as skip:
            skipped.setdefault(skip.msg, []).append(command)
    scene.finish()
    needs.that(not skipped, "; ".join(f"{len(commands)} of {len(block.commands)} commands not run: "
                                      f"{reason}" for reason, commands in skipped.items()))


@pytest.mark.parametrize("line, outcome", [
    ("sudo true", pytest.skip), ("echo 1 | sudo tee file", pytest.skip),
    ("A=b git status", pytest.skip), ("lrec version && unheard-of", pytest.fail),
    ("perf probe -l", pytest.fail), ("lrec -o /srv/perf.data ./app", pytest.fail),
    ("echo >../file", pytest.fail),
])
def test_other_commands_are_kept_from_running(line, outcome):
    with pytest.raises(outcome.Exception):
        reenact.screen(line)


@each_page
def test_links_lead_somewhere(page):
    for link in manual.links(page):
        path, _, anchor = link.partition("#")
        if "://" not in path:
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {link}"
            assert not anchor or anchor in manual.anchors(target), f"{page.name} links to {link}"


def test_the_readme_lists_every_page():
    listed = {ROOT / link.partition("#")[0] for link in manual.links(ROOT / "README.md")}
    assert set(manual.PAGES[1:]) <= listed


@functools.cache
def options_in_help(subcommand):
    text = subprocess.check_output([BUILD / "lrec", subcommand, "--help"], text=True)
    rows = re.findall(r"^  (?:(-\w)\b,?|   ) (--[\w-]+)?", text, re.M)
    return {"-h", "--help", *(name for row in rows for name in row if name)}


def exists(lrec, option, subcommands):
    forms = {option, re.sub(r"^--no-", "--", option), re.sub(r"^--", "--no-", option)}
    if any(forms & options_in_help(subcommand) for subcommand in subcommands):
        return True
    # The help leaves out prefixes, and the options of perf's that lrec knows only to refuse.
    return ("record" in subcommands and
            "unknown option" not in lrec("--dry-run", option, status=None).stderr)


def options_named(text):
    """Yields each of lrec's options in a span or a command, with the subcommands it may be of."""
    text = re.split(r" (?:--|\||\./\S+)(?: |$)", re.sub(r"'[^']*'", "", text))[0]
    words = text.removeprefix("sudo ").split() + [""]
    if words[0] == "lrec":
        subcommands = [words[1]] if words[1] in SUBCOMMANDS else ["record"]
    elif words[0] in SUBCOMMANDS or words[0].startswith("-"):
        subcommands = SUBCOMMANDS
    else:
        return
    for option in set(OPTION.findall(text)) - OTHERS_OPTIONS:
        yield option, tuple(subcommands)


@each_page
def test_options_exist(lrec, page):
    texts = manual.spans(page) + [line for b in manual.blocks(page) for line in b.commands]
    named = {pair for text in texts for pair in options_named(text)}
    unknown = [option for option, subcommands in named if not exists(lrec, option, subcommands)]
    assert not unknown, f"{page.name} names these; another program's go in OTHERS_OPTIONS"


def test_an_unknown_option_is_noticed(lrec):
    named = options_named("lrec -a --no-such-thing ./app --its-own")
    assert {option: exists(lrec, option, of) for option, of in named} == {
        "-a": True, "--no-such-thing": False}
    assert not exists(lrec, "--overwrite", ["inspect"])


@each_page
def test_source_files_exist(page):
    texts = manual.spans(page) + [line for b in manual.blocks(page) for line in b.commands]
    paths = {word for text in texts for word in text.split()
             if re.fullmatch(r"[\w.-]+/[\w./-]*", word) and word.split("/")[0] in SOURCE_FOLDERS}
    assert [path for path in paths if "NAME" not in path and not (ROOT / path).exists()] == []


def test_the_recipes_name_real_functions():
    sources = "".join(path.read_text() for folder in SOURCE_FOLDERS[:3]
                      for path in (ROOT / folder).rglob("*.c"))
    names = re.findall(r"`(\w+)\(", manual.prose(ROOT / "docs/architecture.md"))
    assert names and [name for name in names if f"{name}(" not in sources] == []


def test_all_that_a_recording_writes_is_described(lrec):
    needs.recording()
    lrec("-e", "page-faults:u", "-z", "-k", 1, "--summary=summary", "--metrics=metrics", "true")
    summary = json.loads(Path("summary").read_text())
    parts = [summary, summary["events"][0],
             *(summary[key] for key in ("lost", "bytes", "segments", "recorder"))]
    assert {key for part in parts for key in part} <= set(manual.spans(ROOT / "docs/recording.md"))
    metrics = set(re.findall(r"^lrec_(\w+)", Path("metrics").read_text(), re.M))
    assert metrics and metrics <= set(manual.spans(ROOT / "docs/production.md"))
    described = set(re.findall(r"\w+", manual.prose(ROOT / "docs/file-format.md")))
    assert set(perfdata.load().features) <= described
