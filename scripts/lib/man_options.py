"""Turns lrec's --help into the lists of subcommands and options in docs/man/options/, and into a
first page for a subcommand that has none.

The lists are committed, since a build for another machine cannot run the lrec that it makes.
"""
import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[2] / "docs/man/options"
HEADING = r'.\" scripts/update-man writes this list from the {} table.'
ROW = re.compile(r"  (?:(-\w)|  )(?:[, ] (--[\w-]+))?(\[=\S+\]| \S+)?(?: {2,}(.*))?")
CONTINUATION = " " * 30


@dataclass
class Option:
    group: str
    names: list[str]
    value: str  # as it follows the name: " FILE", "[=LEVEL]" or nothing
    help: str


def read_subcommands(lrec: str) -> dict[str, str]:
    """Each one's summary, by its name."""
    text = subprocess.check_output([lrec, "--help"], text=True)
    rows = text.split("\nSubcommands:\n")[1].split("\n\n")[0]
    return dict(re.findall(r"^  (\S+) +(.*)", rows, re.M))


def with_options(lrec: str) -> list[str]:
    """The options of `list`, --help among them, go to the real perf."""
    return [name for name in read_subcommands(lrec) if name != "list"]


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
    lines = [HEADING.format("option")]
    titled = len({option.group for option in options}) > 1
    for before, option in zip([None, *options], options):
        if titled and (not before or before.group != option.group):
            lines.append(f".SS {option.group}")
        lines += entry(option)
    return "\n".join(lines) + "\n"


def render_subcommands(lrec: str) -> str:
    lines = [HEADING.format("subcommand")]
    for name, summary in read_subcommands(lrec).items():
        lines += [".TP", rf".BR lrec\-{name} (1)", escape(f"{summary[0].upper()}{summary[1:]}.")]
    return "\n".join(lines) + "\n"


def first_page(lrec: str, name: str) -> str:
    usage, about, *rest = subprocess.check_output([lrec, name, "--help"], text=True).split("\n\n")
    statuses = [text.removeprefix("Exit status: ") for text in rest if text.startswith("Exit")]
    sections = {
        "NAME": rf"lrec\-{name} \- {escape(read_subcommands(lrec)[name])}",
        "SYNOPSIS": escape(usage.removeprefix("Usage: ")),
        "DESCRIPTION": escape(about),
        "OPTIONS": f"@OPTIONS_{name}@",
        "EXIT STATUS": escape("".join(statuses)) or "0; 129 usage; 255 failure.",
        "FILES": "Those that the command line names.",
        "EXAMPLES": f".EX\nlrec help {name}\n.EE",
        "SEE ALSO": ".BR lrec (1)",
    }
    title = rf'.TH LREC\-{name.upper()} 1 @DATE@ "lrec @PROJECT_VERSION@" "lrec Manual"'
    return "".join([title, "\n",
                    *(f".SH {key}\n{text.strip()}\n" for key, text in sections.items())])


def update(lrec: str, folder: Path) -> None:
    (folder / "subcommands.roff").write_text(render_subcommands(lrec))
    for name in with_options(lrec):
        (folder / f"{name}.roff").write_text(render(lrec, name))
        page = folder.parent / f"lrec-{name}.1.in"
        if not page.exists():
            page.write_text(first_page(lrec, name))


if __name__ == "__main__":
    update(sys.argv[1], FOLDER)
