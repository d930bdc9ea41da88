"""Reads the README and the pages of docs/: their blocks, commands, code spans and links."""
import re
from dataclasses import dataclass
from pathlib import Path

from harness import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.M | re.S)
COMMENT = re.compile(r"""('[^']*'|"[^"]*")|(?:^|\s)#.*""")


@dataclass
class Block:
    page: Path
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    @property
    def script_name(self):
        """A block that is a whole script gives its name in the comment after its first line."""
        found = re.match(r"#!.*\n# ([\w-]+)", self.text)
        return found and found[1]

    @property
    def commands(self):
        """Each line of `sh`, what follows a prompt in `console`, and lrec's lines in `yaml`."""
        text = re.sub(r"\\\n\s*", "", self.text)
        if self.language == "console":
            lines = re.findall(r"^\$ (.*)", text, re.M)
        elif self.language == "yaml":
            folded = re.sub(r"\n\s+(?=--)", " ", text)
            lines = re.findall(r"(?:^|[ /])(lrec gate .*)", folded, re.M)
        elif self.language in ("sh", "bash", "shell") and not self.script_name:
            lines = text.splitlines()
        else:
            lines = []
        bare = (COMMENT.sub(r"\1", line).strip() for line in lines)
        return [line for line in bare if line]


def blocks(page):
    text = page.read_text()
    return [Block(page, text.count("\n", 0, found.start()) + 1, found[2],
                  re.sub(rf"^{found[1]}", "", found[3], flags=re.M))
            for found in FENCE.finditer(text)]


def prose(page):
    return FENCE.sub("", page.read_text())


def spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


def links(page):
    return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]+`", "", prose(page)))


def anchors(page):
    """As GitHub makes them from the headings."""
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", prose(page), re.M)}
