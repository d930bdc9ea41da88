import pytest
from harness import needs
from inlined import SOURCE


@pytest.fixture
def build(shell):
    """build("gcc -flto") makes ./app of the workload `inlined`."""
    def run(command="gcc", output="app"):
        compiler, *flags = command.split()
        shell.run(needs.program(compiler), "-O2", "-g", "-fno-omit-frame-pointer",
                  "-mno-omit-leaf-frame-pointer", "-fno-optimize-sibling-calls", *flags, SOURCE,
                  "-o", output)
    return run
