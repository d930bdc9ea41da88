"""What `cmake --install` installs. The packages are checked by scripts/test --packages."""
import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from harness import BUILD, ROOT, needs

sys.path.append(str(ROOT / "scripts/lib"))

import man_options  # noqa: E402

pytestmark = pytest.mark.plain
SUBCOMMANDS = re.findall(r'\{ "(\w+)", \w+_main,', (ROOT / "recorder/main.c").read_text())
SECTIONS = ["NAME", "SYNOPSIS", "DESCRIPTION", "OPTIONS", "EXIT STATUS", "FILES", "EXAMPLES",
            "SEE ALSO"]
FRAMEWORK = Path("/usr/share/bash-completion/bash_completion")
TAB, INSERT_ALL = "\t", "\033*"


def install(shell, prefix, destdir=""):
    """Naming the only component spares install_manifest.txt, which may list a real installation."""
    shell.run("cmake", "--install", BUILD, "--prefix", prefix, "--component", "Unspecified",
              env={"DESTDIR": destdir})


@pytest.fixture
def installed(shell, scratch):
    install(shell, "/opt/x", f"{scratch}/to")
    return scratch / "to/opt/x"


def test_the_layout(shell, scratch, installed):
    files = {str(path.relative_to(installed)) for path in (scratch / "to").rglob("*")
             if path.is_file() and "share/doc/lrec/" not in str(path)}
    assert len(SUBCOMMANDS) >= 10 and files - {"libexec/lrec/perf"} == {
        "bin/lrec", "lib/systemd/system/lrec.service", "share/bash-completion/completions/lrec",
        "share/man/man1/lrec.1", *(f"share/man/man1/lrec-{name}.1" for name in SUBCOMMANDS)}
    asked = "LREC_PERF_LINK:BOOL=ON" in (BUILD / "CMakeCache.txt").read_text()
    assert ("libexec/lrec/perf" in files) == asked
    assert shell.run(installed / "bin/lrec", "version").stdout.startswith("lrec ")
    unit = (installed / "lib/systemd/system/lrec.service").read_text()
    assert "\nExecStart=/opt/x/bin/lrec --output=" in unit


def test_the_unit_follows_an_awkward_prefix(shell, scratch):
    install(shell, "100% mine")
    unit = scratch / "100% mine/lib/systemd/system/lrec.service"
    assert f'\nExecStart="{scratch}/100%% mine/bin/lrec" --output=' in unit.read_text()


def test_the_man_pages_have_the_option_table(lrec):
    assert set(man_options.with_options(lrec.path)) == set(SUBCOMMANDS) - {"list"}
    assert (man_options.FOLDER / "subcommands.roff").read_text() == \
        man_options.render_subcommands(lrec.path), "run scripts/update-man"
    for name in man_options.with_options(lrec.path):
        rendered = man_options.render(lrec.path, name)
        assert (man_options.FOLDER / f"{name}.roff").read_text() == rendered, \
            "an option or its help has changed: run scripts/update-man"
        assert f"@OPTIONS_{name}@" in (ROOT / f"docs/man/lrec-{name}.1.in").read_text()
        read = {long for option in man_options.read_help(lrec.path, name)
                for long in option.names if long.startswith("--")}
        assert read | {"--help"} == set(lrec(name, "--list-opts").stdout.split())


def test_the_man_pages_are_whole_and_clean(lrec, shell, installed):
    pages = sorted(installed.glob("share/man/man1/*"))
    options = {option for name in man_options.with_options(lrec.path)
               for option in lrec(name, "--list-opts").stdout.split()}
    for page in pages:
        text = page.read_text().replace(r"\-", "-")
        assert [title for title in re.findall(r"^\.SH (.*)", text, re.M)
                if title in SECTIONS] == SECTIONS, page
        assert set(re.findall(r"--[a-z][\w-]+", text)) <= {
            *options, "--no-sideband", "--no-checkpoint", "--no-"}, page
    assert all(rf"lrec\-{name}" in pages[-1].read_text() for name in SUBCOMMANDS)
    lint = shell.run(needs.program("mandoc"), "-Tlint", "-Wwarning", *pages)
    assert not lint.stdout + lint.stderr


@pytest.fixture
def typed(lrec, shell):
    """Types each line into one interactive bash, and returns what each became."""
    needs.that(FRAMEWORK.exists(), "bash-completion is not installed")

    def type_in(*lines, folder=Path(lrec.path).parent):
        Path("../rc").write_text(
            f". {FRAMEWORK}; . {shlex.quote(str(ROOT))}/scripts/packaging/completion.bash\n"
            """bind -x '"\\C-t": echo "$READLINE_LINE"; READLINE_LINE='\n""")
        Path("../keys").write_text("".join(f"{line}\x14" for line in lines) + "exit\n")
        with open("../keys") as keys:
            done = shell.run("bash", "--rcfile", "../rc", "-i", stdin=keys, status=None, env={
                "PATH": f"{folder}:{os.environ['PATH']}", "TERM": "dumb",
                "INPUTRC": "/dev/null", "BASH_COMPLETION_COMPAT_DIR": "/nonexistent"})
        assert len(done.stdout.splitlines()) == len(lines), done
        return [line.rstrip() for line in done.stdout.splitlines()]
    return type_in


def offered(typed, *beginnings):
    """All that bash offers after each beginning of a line."""
    lines = typed(*(beginning + INSERT_ALL for beginning in beginnings))
    return [set(line[beginning.rindex(" "):].split())
            for beginning, line in zip(beginnings, lines)]


def test_completion_of_single_words(typed):
    Path("folder").mkdir()
    Path("found.data").touch()
    cases = {
        "lrec insp": "ect", "lrec help ga": "te", "lrec --call-g": "raph",
        "lrec -ag --call-graph un": "wind", "lrec --call-graph=un": "wind",
        "lrec record -F99 -e major-f": "aults", "lrec -ae cs,minor-f": "aults",
        "lrec --event=cs:u,minor-f": "aults", "lrec gate -e wall": "-time",
        "lrec --sideband mmap,c": "omm", "lrec --threads=pa": "ckage",
        "lrec inspect --json fou": "nd.data", "lrec --summary=fou": "nd.data",
        "lrec --buildid-dir fo": "lder/", "lrec -c fou": "", "lrec events major": "-faults",
        "lrec -z --io=sync -- dirnam": "e", "lrec gate --runs 3 dirnam": "e", "lrec dirnam": "e",
        "lrec --io=sync ls --call-g": "", "lrec -e cs:u cat fou": "nd.data",
    }
    assert typed(*(line + TAB for line in cases)) == [line + rest for line, rest in cases.items()]


def test_completion_has_the_option_table(lrec, typed):
    names = man_options.with_options(lrec.path)
    subcommands, *options = offered(typed, "lrec ", *(f"lrec {name} --" for name in names))
    assert subcommands == {"help", *SUBCOMMANDS}
    for name, words in zip(names, options):
        assert words - {"--no-sideband", "--no-checkpoint"} == set(
            lrec(name, "--list-opts").stdout.split())


def test_completion_has_the_words_that_lrec_takes(lrec, typed):
    options = ["record --io", "record --call-graph", "record --affinity", "record --sideband",
               "record --synth", "record -j", "gate --source", "profile --by", "profile --sort"]
    *choices, clocks = offered(typed, *(f"lrec {option} " for option in [*options, "-k"]))
    for option, words in zip(options, choices):
        refusal = lrec(*option.split(), "zzz", status=129).stderr
        assert words == set(re.search("not one of (.*)", refusal)[1].split(", ")), option
    assert clocks
    for clock in clocks:
        lrec("-k", clock, "--help")


HELLO = """
static int hello_main(int argc, char **argv, struct error *err)
{
    static const struct option_spec spec = { 0, "loudly", NULL, option_flag, 0, "in capitals" };
    static const struct option_group group = { "Options", &spec, 1 };
    static const struct option_section section = { &group, 0 };
    static const struct option_table table = { "lrec hello", "[--loudly]", "Greets.",
                                               .sections = &section, .section_count = 1 };

    return MIN(options_parse(&table, &(bool){ 0 }, argc, argv, &argc, err), 0);
}
"""


def test_a_subcommand_takes_one_row(shell, scratch, typed):
    needs.that((BUILD / "build.ninja").exists(), "this build is not Ninja's")
    table = "static const struct subcommand subcommands[] = {"
    Path("main.c").write_text((ROOT / "recorder/main.c").read_text().replace(
        table, f'{HELLO}{table} {{ "hello", hello_main, "greet someone" }},'))
    link = shell.run("ninja", "-C", BUILD, "-t", "commands", "-s", "lrec").stdout.split()
    libraries = [BUILD / word if word.startswith(("recorder/", "writer/", "common/")) else word
                 for word in link if re.match(r"-l|-pthread|.*\.(a|so)$", word)]
    shell.run("cc", "-D_GNU_SOURCE", "-I", ROOT, "-include", "recorder/cli/option.h", "main.c",
              "-o", "lrec", *libraries)

    assert "  hello     greet someone\n" in shell.run("./lrec", "--help").stdout
    assert typed("lrec hell\t", "lrec hello --lo\t", folder=scratch) == [
        "lrec hello", "lrec hello --loudly"]
    Path("man/options").mkdir(parents=True)
    man_options.update("./lrec", Path("man/options"))
    assert "Greet someone." in Path("man/options/subcommands.roff").read_text()
    assert "in capitals" in Path("man/options/hello.roff").read_text()
    page = Path("man/lrec-hello.1.in").read_text()
    assert re.findall(r"^\.SH (.*)", page, re.M) == SECTIONS and "Greets." in page
