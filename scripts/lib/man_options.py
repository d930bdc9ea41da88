"""Turns lrec's --help into the lists of options in docs/man/options/.

The lists are committed, since a build for another machine cannot run the lrec that it makes.
"""
import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[2] / "docs/man/options"
SUBCOMMANDS = ("record", "doctor", "events", "gate", "inspect", "profile", "prune", "repair",
               "version")
ROW = re.compile(r"  (?:(-\w)|  )(?:[, ] (--[\w-]+))?(\[=\S+\]| \S+)?(?: {2,}(.*))?")
CONTINUATION = " " * 30


@dataclass
class Option:
    group: str
    names: list[str]
    value: str  # as it follows the name: " FILE", "[=LEVEL]" or nothing
    help: str


def read_help(lrec: str, subcommand: str) -> list[Option]:
    options: list[Option] = []
    group = ""
    for line in subprocess.check_output([lrec, subcommand, "--help"], text=True).splitlines():
        if line.startswith(("  -", "      --")):
            row = ROW.fullmatch(line)
            if not row:
                raise ValueError(f"cannot read this line of --help: {line}")
            names = [name for name in row.group(1, 2) if name]
            options.append(Option(group, names, row[3] or "", row[4] or ""))
        elif line.startswith(CONTINUATION):
            options[-1].help = f"{options[-1].help} {line.strip()}".strip()
        elif line.endswith(":"):
            group = line[:-1]
    return options


def escape(text: str) -> str:
    """An option must keep its ASCII hyphens, and a quoted command its straight quotes."""
    text = text.replace("\\", r"\e").replace("~", r"\(ti")
    text = re.sub(r"(?<!\w)'([^']*)'", r"\\(aq\1\\(aq", text)
    text = re.sub(r"(?<![\w-])--?[a-zA-Z][\w-]*", r"\\fB\g<0>\\fR", text)
    return text.replace("-", r"\-")


def entry(option: Option) -> list[str]:
    value = re.sub(r"[^\[\]= ]+", r"\\fI\g<0>\\fR", option.value)
    lines = textwrap.wrap(escape(option.help), 78, break_long_words=False, break_on_hyphens=False)
    return [".TP", escape(", ".join(option.names)) + value,
            *(re.sub(r"^(?=[.'])", r"\\&", line) for line in lines)]


def render(lrec: str, subcommand: str) -> str:
    options = read_help(lrec, subcommand)
    if subcommand == "doctor":  # its page refers to lrec(1) for the rest
        recording = read_help(lrec, "record")
        options = [option for option in options if option not in recording]
    lines = [r'.\" scripts/update-man writes this list from the option table.']
    titled = len({option.group for option in options}) > 1
    for before, option in zip([None, *options], options):
        if titled and (not before or before.group != option.group):
            lines.append(f".SS {option.group}")
        lines += entry(option)
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    for name in SUBCOMMANDS:
        (FOLDER / f"{name}.roff").write_text(render(sys.argv[1], name))
